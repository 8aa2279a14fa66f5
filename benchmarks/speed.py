"""What a user waits for, as ratios to a reference in the same run. Run it on an idle machine.

python benchmarks/speed.py command
python benchmarks/speed.py noisy OLD_CHECKOUT [--count 12]
python benchmarks/speed.py operon DATA/symregg [--sizes 10 12] [--seeds 3]
python benchmarks/speed.py workers [--evaluations 50000]
"""

import argparse
import json
import os
import subprocess
import sys
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import symregg_data
from broad_problems import make_law_problem
from measured_problems import draw_problem
from peers import compute_geometric_mean, warm_up
from scale import LAW, measure_wall_seconds

import srlang

ROOT = Path(__file__).resolve().parents[1]
REFERENCE_COMMAND = ["-c", "import numba, pandas, scipy.optimize, sympy"]
PUMP_ARGUMENTS = "notebooks/pump.csv", "--constraints", "notebooks/pump.constraints"
README_COMMAND = ["-m", "srlang", "fit", *PUMP_ARGUMENTS]
FIRST_SEED, MIN_ROWS = 1000, 25
# It runs in either checkout. The first table is run twice, so that no timing loads a kernel.
TIME_SEARCHES = """
import json, sys, time
import pandas as pd, srlang
tables, results = [pd.DataFrame(columns) for columns in json.load(sys.stdin)], []
for table in [tables[0], *tables]:
    start_time = time.perf_counter()
    search = srlang.fit(table, "y", progress=False)
    str(search)
    results.append([time.perf_counter() - start_time, search.evaluations])
print(json.dumps(results[1:]))
"""


def measure_command():
    def time_python(arguments, **environment):
        options = {"cwd": ROOT, "env": os.environ | environment, "capture_output": True}
        command = [sys.executable, *arguments]
        return measure_wall_seconds(subprocess.run, command, check=True, **options)

    time_python([*README_COMMAND[:3], "--help"])
    units = [time_python(REFERENCE_COMMAND) for _ in range(3)]
    with TemporaryDirectory() as cache:
        first, later = time_python(README_COMMAND, NUMBA_CACHE_DIR=cache), []
        for _ in range(5):
            later.append(time_python(README_COMMAND, NUMBA_CACHE_DIR=cache))
            units.append(time_python(REFERENCE_COMMAND))
    unit, later = np.median(units), np.median(later)
    print(f"the unit, `{REFERENCE_COMMAND[1]}`: {unit:.2f} s")
    print(f"first run: {first:.1f} s, {first / unit:.1f} units (target 8)")
    print(f"later runs: {later:.2f} s, {later / unit:.2f} units (target 1.5)")


def measure_noisy(old_checkout, table_count):
    problems = (draw_problem(seed) for seed in count(FIRST_SEED))
    tables = (
        problem.table.to_dict("list") for problem in problems if len(problem.table) >= MIN_ROWS
    )
    job, seconds = json.dumps(list(islice(tables, table_count))), {}
    for name, checkout in ("old", old_checkout.resolve()), ("new", ROOT):
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        command = [sys.executable, "-c", TIME_SEARCHES]
        output = subprocess.check_output(
            command, input=job, text=True, cwd=checkout, env=environment
        )
        seconds[name], evaluations = np.transpose(json.loads(output))
        print(
            f"{name}: {seconds[name].round(1)} s, median {np.median(evaluations):,.0f} evaluations"
        )
    ratios = seconds["old"] / seconds["new"]
    print(f"faster: {compute_geometric_mean(ratios):.1f}x (target 5), at least {ratios.min():.1f}x")


def measure_operon(directory, sizes, seeds):
    warm_up()
    ratios = []
    for (name, size), (optimum, _) in symregg_data.PUBLISHED.items():
        if size in sizes:
            X, y = symregg_data.load(directory, name)
            seconds, losses, _ = symregg_data.measure_srlang(X, y, size, seeds)
            ratios.append(symregg_data.run_table_1_operon(X, y, size, 0).seconds / seconds)
            quality = (losses / optimum).round(3)
            print(
                f"{name}, size {size}: {ratios[-1]:.1f}x; MSE over the optimum {quality}",
                flush=True,
            )
    mean = compute_geometric_mean(ratios)
    print(f"faster than pyoperon: {mean:.1f}x (target 20), at least {min(ratios):.1f}x (target 10)")


def measure_workers(evaluations):
    warm_up()
    for row_count in 100, 1000, 10_000, 100_000:
        problem = make_law_problem(LAW, 0.1, 0, row_count)
        searches = (srlang.Search(problem.X, problem.y, workers=n, progress=False) for n in (1, 2))
        one, two = (measure_wall_seconds(search.run, evaluations) for search in searches)
        print(
            f"{row_count:,} rows: {one:.1f} s, {one / two:.2f}x with two (target 1.8)", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(required=True)

    def add_part(name, function):
        part = parts.add_parser(name)
        part.set_defaults(function=function)
        return part

    add_part("command", measure_command)
    noisy, operon = add_part("noisy", measure_noisy), add_part("operon", measure_operon)
    noisy.add_argument("old_checkout", type=Path)
    noisy.add_argument("--count", dest="table_count", type=int, default=12)
    operon.add_argument("directory", type=Path)
    operon.add_argument("--sizes", type=int, nargs="+", default=[10, 12])
    operon.add_argument("--seeds", type=int, default=3)
    add_part("workers", measure_workers).add_argument("--evaluations", type=int, default=50_000)
    arguments = vars(parser.parse_args())
    arguments.pop("function")(**arguments)


if __name__ == "__main__":
    main()
