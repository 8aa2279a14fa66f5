"""How quickly the workbench answers, and what its live drawing costs the search.

python benchmarks/workbench.py [--rounds 5] [--evaluations 200000] [--workers N]

The widgets are driven from Python, so the times leave out the browser's own drawing.
"""

import argparse
import statistics
import time

import numpy as np
import pandas as pd

import srlang
from srlang.ui.notebook.warm_up import warm_up

CONSTRAINTS = "monotone_dec(flow) on [0, 12]\nmonotone_inc(speed)"


def make_pump_table():
    random = np.random.default_rng(0)
    flow, speed = random.uniform(1, 8, 300), random.uniform(0.7, 1.3, 300)
    head = 40 * speed**2 - 0.3 * flow**2 + random.normal(0, 0.4, 300)
    return pd.DataFrame({"flow": flow, "speed": speed, "head": head})


def time_until(action, condition):
    start_time = time.perf_counter()
    action()
    while not condition():
        assert time.perf_counter() - start_time < 60, "the workbench does not answer"
        time.sleep(0.002)
    return time.perf_counter() - start_time


def measure_response_times(options):
    """From Start to the first front, and from Pause to the button that says Continue."""
    bench = srlang.Workbench(make_pump_table(), seconds=60, **options)
    button = bench.toolbar.main
    first_front = time_until(button.click, lambda: bench.results.front.list.select.options)
    time.sleep(np.random.default_rng(options["seed"]).uniform(1, 3))
    pause = time_until(button.click, lambda: button.description == "Continue")
    bench.wait()
    return first_front, pause


def measure_times(action):
    start_time = np.array([time.perf_counter(), time.process_time()])
    action()
    return [time.perf_counter(), time.process_time()] - start_time


def measure_slowdown(options):
    """The wall and CPU time of a search in the workbench, over those of the same search alone."""

    def watch():
        bench.start()
        while bench.running:
            time.sleep(0.02)

    bench = srlang.Workbench(make_pump_table(), **options)
    standalone = measure_times(lambda: srlang.fit(make_pump_table(), progress=False, **options))
    watched = measure_times(watch)
    bench.wait()
    assert bench.search.evaluations == options["evaluations"] and not bench.message.value
    return watched / standalone


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--evaluations", type=int, default=200_000)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    warm_up().join()  # as happens while the user reads the forms
    common = {"constraints": CONSTRAINTS, "workers": arguments.workers}
    rounds = [common | {"seed": seed} for seed in range(arguments.rounds)]
    fronts, pauses = zip(*map(measure_response_times, rounds), strict=True)
    budget = {"evaluations": arguments.evaluations}
    walls, cpus = zip(*(measure_slowdown(options | budget) for options in rounds), strict=True)
    print(f"{'':28}{'median':>8}{'least':>8}{'most':>8}{'target':>8}")
    for name, values, target in (
        ("Start to first front (s)", fronts, 1),
        ("Pause (s)", pauses, 0.3),
        ("time, watched over alone", walls, 1.1),
        ("CPU, watched over alone", cpus, 1.1),
    ):
        figures = statistics.median(values), min(values), max(values), target
        print(f"{name:28}" + "".join(f"{figure:8.3f}" for figure in figures))


if __name__ == "__main__":
    main()
