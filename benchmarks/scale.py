"""How srlang scales: with rows and with evaluations.

python benchmarks/scale.py rows | long
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from broad import run_operon_default
from broad_problems import make_law_problem
from peers import Result, warm_up

import srlang

LAW = 35  # a held-out one, in 5 inputs
ACCURATE = 0.5  # test NMSE in percent


def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run_in_subprocess(function, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def measure_wall_seconds(function, *args, **kwargs):
    start_time = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start_time


def time_to_accuracy(rows, seed):
    """Seconds of a whole `fit` and `best`, with the least budget that is accurate."""
    warm_up()
    problem, evaluations = make_law_problem(LAW, 0.1, 0, rows), 1000
    while True:
        start_time = time.process_time()
        options = {"evaluations": evaluations, "seed": seed, "workers": 1, "progress": False}
        best = srlang.fit(problem.X, problem.y, **options).best
        result = Result(time.process_time() - start_time, best.size, best.formula, best.predict)
        if result.nmse(problem.test_X, problem.test_y) < ACCURATE:
            return (
                result.seconds,
                get_peak_megabytes(),
                (problem.X.nbytes + problem.y.nbytes) / 2**20,
            )
        evaluations *= 2
        del best, result  # or the next fit's peak would include this one's copy of the data


def rows():
    for count in 10_000, 100_000, 1_000_000:
        runs = [run_in_subprocess(time_to_accuracy, count, seed) for seed in range(3)]
        seconds, peak, data = np.median(runs, axis=0)[0], *np.max(runs, axis=0)[1:]
        print(f"{count:,} rows ({data:.0f} MB): {seconds:.1f} s, peak {peak:.0f} MB", flush=True)
        problem = make_law_problem(LAW, 0.1, 0, count)
        theirs = run_operon_default(problem.X, problem.y, max(round(4 * seconds), 1), 0)
        nmse = theirs.nmse(problem.test_X, problem.test_y)
        print(f"  pyoperon after {theirs.seconds:.1f} s: NMSE {nmse:.2g}% (needs {ACCURATE}%)")


def long():
    warm_up()
    problem = make_law_problem(LAW, 0.1, 0)
    search = srlang.Search(problem.X, problem.y, workers=1, progress=False)
    seconds = [measure_wall_seconds(search.run, 50_000) for _ in range(20)]
    print(f"evaluations a second over the first 50,000: {50_000 / seconds[0]:,.0f}")
    print(f"over the million: {seconds[0] / np.mean(seconds):.0%} of that")
    print(f"over its last 100,000: {seconds[0] / np.mean(seconds[-2:]):.0%} of that")
    print(f"peak memory: {get_peak_megabytes():.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rows, long)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
