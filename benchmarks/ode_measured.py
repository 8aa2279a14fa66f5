"""`fit_ode` on measured trajectories, and its time and memory on long ones.

python benchmarks/ode_measured.py measured DATA_DIRECTORY [NAME ...] | rows

DATA_DIRECTORY holds dynamics/measured/. Nothing was tuned to these sets.
"""

import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from odebench_judges import solve

import srlang

SECOND_ORDER = "silverbox", "emps"
START_ROWS = 50  # of a test set, from which a velocity that is not measured is estimated
OSCILLATOR = {"x": "y", "y": "0.7*y*(1 - x**2) - 1.6*x"}


def read_table(directory, name):
    return pd.read_csv(next(directory.glob(f"{name}.csv*")))


def compute_free_run_errors(system, table):
    """Return each state's RMSE in simulations of the runs of `table` from their first rows."""
    errors = []
    for _, run in table.groupby(table.get("run", np.zeros(len(table)))):
        times, initial = run.t.to_numpy(), run.iloc[0][[*system.states]].to_dict()
        for state, velocity in system.variables.velocities.items():
            elapsed = times[:START_ROWS] - times[0]
            start = np.polynomial.Chebyshev.fit(elapsed[:8], run[state][:8], 5)
            initial[velocity] = start.deriv()(0)
        with warnings.catch_warnings(action="ignore"):
            simulated = system.simulate(
                times, initial, {x: run[x].to_numpy() for x in system.inputs}
            )
        difference = simulated[[*system.states]].to_numpy() - run[[*system.states]].to_numpy()
        errors.append(difference[START_ROWS * (system.order - 1) :])
    return dict(
        zip(system.states, np.sqrt(np.mean(np.vstack(errors) ** 2, axis=0)).tolist(), strict=True)
    )


def report_measured(data_directory, *names):
    directory = Path(data_directory) / "dynamics/measured"
    index = pd.read_csv(directory / "index.csv", index_col="name").fillna("")
    for name in names or [name for name in index.index if not name.endswith("_test")]:
        table, entry, start_time = read_table(directory, name), index.loc[name], time.process_time()
        search = srlang.fit_ode(
            table,
            states=entry.states.split(),
            inputs=entry.inputs.split(),
            run="run" if "run" in table else None,
            order=2 if name in SECOND_ORDER else 1,
            workers=1,
            progress=False,
        )
        best = search.best
        print(
            f"{name}: {time.process_time() - start_time:.1f} s, probability {best.probability:.2f}"
        )
        print(f"  accepted: {entry.accepted_model}")
        print(f"  found:    {' | '.join(best.format_equations())}", flush=True)
        if f"{name}_test" in index.index:
            errors = compute_free_run_errors(best, read_table(directory, f"{name}_test"))
            print(f"  test RMSE {errors}; published: {index.reference[f'{name}_test']}", flush=True)


def measure_rows(row_count):
    """Fit a noisy oscillator with 100 rows for each unit of time."""
    times = np.arange(row_count) / 100
    noisy = np.random.default_rng(0).normal(solve(OSCILLATOR, [0.1, 0], times, 1e-11), 0.05)
    table = pd.DataFrame(noisy, columns=[*OSCILLATOR]).assign(t=times)
    srlang.fit_ode(table[:300], evaluations=300, workers=1, progress=False).best  # noqa: B018
    start_time, start_peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    best = srlang.fit_ode(table, workers=1, progress=False).best
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start_peak) / 1024
    seconds = time.process_time() - start_time
    return f"{row_count:,} rows: {seconds:.1f} s, +{megabytes:.0f} MB, {best!r}"


if __name__ == "__main__":
    if sys.argv[1:] == ["rows"]:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            print(*pool.map(measure_rows, [10_000, 100_000]), sep="\n")
    else:
        report_measured(*sys.argv[2:])
