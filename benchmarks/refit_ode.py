"""`refit_ode` without starting values: published fits, ODEBench's forms, coverage and scale.

Usage: python benchmarks/refit_ode.py (published DATA | odebench DATA [STRIDE [FIRST]]
| coverage [DRAWS [SCENARIO ...]] | scale)
"""

import itertools
import re
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

import srlang

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from ode_systems import PREDATION, add_noise, solve_system

PUBLISHED = {"alpha_pinene": 19.8721, "gas_oil": 5.2366e-3, "methanol": 9.02229e-3}
ABSORPTION = {"gut": "-ka*gut", "conc": "ka*gut - ke*conc"}, {"ka": 1.5, "ke": 0.3}
LOGISTIC = {"n": "r*n*(1 - n/K)"}, {"r": 0.8, "K": 5.0}
OSCILLATOR = {"x": "v", "v": "m*(1 - x^2)*v - w*x"}, {"m": 0.5, "w": 4.0}
# The system, its initial state, the measured states, rows, noise, and whether that is proportional
SCENARIOS = {
    "logistic, 10 rows": (LOGISTIC, [0.3], ["n"], 10, 0.1, False),
    "hidden state, 15 rows": (ABSORPTION, [10, 0.1], ["conc"], 15, 0.15, False),
    "predation, 20 rows, proportional": (PREDATION, [3, 1], ["x", "y"], 20, 0.05, True),
    "predation, 100 rows": (PREDATION, [3, 1], ["x", "y"], 100, 0.3, False),
}


def fit_timed(formulas, table, **options):
    started = time.process_time()
    return srlang.refit_ode(formulas, table, **options), time.process_time() - started


def report_published(data_directory):
    directory = Path(data_directory) / "dynamics" / "measured"
    models = pd.read_csv(directory / "index.csv", index_col="name")["accepted_model"]
    for name, published in PUBLISHED.items():
        formulas = dict(text.split("' = ") for text in models[name].split(" | "))
        nonnegative = dict.fromkeys(re.findall(r"k\d", models[name]), (0, None))
        for label, options in (
            ("defaults", {}),
            ("as published", {"loss": "mse", "bounds": nonnegative}),
        ):
            fits = [
                fit_timed(formulas, directory / f"{name}.csv", seed=seed, **options)
                for seed in range(3)
            ]
            squares = ", ".join(f"{(fit.residuals**2).sum(axis=None):.6g}" for fit, _ in fits)
            print(f"{name}, {label}: {squares} (published {published}), {fits[-1][1]:.2f} s")


def parametrise(equations):
    """Return the formulas with a parameter for each number but an integer, and their values."""
    values = {}

    def name_number(match):
        values[name := f"c_{len(values)}"] = float(match[0])
        return name

    texts = re.sub(r"\d+\.\d+(e-?\d+)?", name_number, equations).split("|")
    return {f"x{index}": text for index, text in enumerate(texts)}, values


def report_odebench(data_directory, stride=1, first=0):
    """A fit succeeds if its error is at most 1.02 times that of the true solution."""
    systems, results = pd.read_csv(Path(data_directory) / "dynamics" / "odebench.csv"), []
    for row in systems[int(first) :: int(stride)].itertuples():
        formulas, values = parametrise(row.equations)
        initial, states = np.array(row.init1.strip("[]").split(","), float), [*formulas]
        truth = solve_system(formulas, values, initial, np.linspace(0, 10, 512), tolerance=1e-9)
        table = add_noise(truth, states, 0.05, row.id, is_proportional=True)
        system, seconds = fit_timed(formulas, table)
        errors = system.residuals, (table - truth)[states]
        fitted, true = (np.mean((error / truth[states].std()) ** 2) ** 0.5 for error in errors)
        results.append((fitted < 1.02 * true, seconds))
        if not results[-1][0] or seconds > 3:
            print(
                f"{row.id} {row.name}: {fitted / true:.3g} times the error, {seconds:.1f} s",
                flush=True,
            )
    successes, seconds = np.transpose(results)
    print(f"{successes.sum():.0f} of {len(results)} reach the true solution's error")
    print(f"median {np.median(seconds):.2f} s, at most {seconds.max():.1f} s")


def report_coverage(draw_count=200, *names):
    for name in names or SCENARIOS:
        (formulas, values), initial, states, rows, sigma, is_relative = SCENARIOS[name]
        times = np.linspace(0, 10, rows)
        truth = solve_system(formulas, values, initial, np.append(times, [12, 14]))
        covered = []
        for seed in range(int(draw_count)):
            table = add_noise(truth[["t", *states]][:rows], states, sigma, seed, is_relative)
            system = srlang.refit_ode(formulas, table)
            estimates, true = system.parameter_table(), pd.Series(values)[[*system.params]]
            low, high = (side[states].to_numpy() for side in system.simulate_interval(truth["t"]))
            is_inside = (low <= truth[states].to_numpy()) & (truth[states].to_numpy() <= high)
            has_parameter = true.between(estimates["low"], estimates["high"])
            covered.append((has_parameter.mean(), is_inside[:rows].mean(), is_inside[rows:].mean()))
        print(
            "{}: parameters {:.1%}, band {:.1%}, beyond the data {:.1%}".format(
                name, *np.mean(covered, axis=0)
            ),
            flush=True,
        )


def report_scale():
    """Denser sampling of 6 periods, and longer records with 100 rows for each period."""
    formulas, values = OSCILLATOR
    start = add_noise(
        solve_system(formulas, values, [1, 0], np.linspace(0, 20, 200)), "xv", 0.05, 0
    )
    generator = srlang.refit_ode(formulas, start, bounds={x: (v, v) for x, v in values.items()})
    for is_longer, rows in itertools.product((False, True), (10_000, 100_000)):
        times = np.linspace(0, rows / 32 if is_longer else 20, rows)
        table = add_noise(generator.simulate(times, [1, 0]).reset_index(), "xv", 0.05, 0)
        tracemalloc.start()
        system, seconds = fit_timed(formulas, table)
        errors = np.abs(system.parameter_table().eval("value") - pd.Series(values))
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        worst = (errors / pd.Series(system.standard_errors)).max()
        label = f"{'longer' if is_longer else 'denser'}, {rows:,} rows"
        print(f"{label}: {seconds:.2f} s, {megabytes:.0f} MB, {worst:.1f} standard errors off")


if __name__ == "__main__":
    reports = report_published, report_odebench, report_coverage, report_scale
    {report.__name__.removeprefix("report_"): report for report in reports}[sys.argv[1]](
        *sys.argv[2:]
    )
