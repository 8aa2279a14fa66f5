"""Whether the answer, its probability and its band hold on small, imperfect tables.

python -m benchmarks.measured [--first-seed 2000] [--count 300] [--formulas]

Seeds below 2,000 were seen during development.
"""

import argparse
import time

import numpy as np
import pandas as pd

import srlang
from benchmarks.measured_problems import draw_problem
from srlang.expr.printing import to_text

HIGH_PROBABILITY = 0.8
AS_GOOD = 1.25  # times the test error without the outlier, noise included
EXPLOSION = 3  # times the range of the law


def run_search(problem):
    start_time = time.process_time()
    search = srlang.fit(problem.table, "y", workers=1, progress=False)
    str(search)
    return search, time.process_time() - start_time


def compute_test_error(problem, predictions, table):
    """Return the root mean square error on new noisy rows, in units of their noise."""
    sizes = problem.get_noise_sizes(table)
    sizes = np.maximum(sizes, 0.1 * np.median(sizes))
    return np.sqrt(1 + np.mean(((predictions - problem.predict(table)) / sizes) ** 2))


def compute_coverage(problem, model, table):
    low, high = model.predict_interval(table, kind="confidence")
    truth = problem.predict(table)
    return np.mean((low <= truth) & (truth <= high)), high - low


def is_true_form(problem, model):
    """Whether it has no spare parameter, and is exact once refitted to rows without noise."""
    if len(model.params) > len(problem.parameters):
        return False
    table = problem.draw_test_table(0.01, 2)[::4]
    table = table.assign(y=problem.predict(table))
    try:
        again = srlang.refit(model, table, "y", loss="mse", fit_starts=1)
    except srlang.SrlangError:
        return False
    return again.loss < 1e-12 * table.y.var()


@np.errstate(all="ignore")
def measure(problem, best):
    inside, beyond = problem.draw_test_table(0.002, 1), problem.draw_test_table(1, 1.5)
    true_fit, true_widths = problem.fit_true_form(inside)
    coverage, widths = compute_coverage(problem, best, inside)
    far, near = problem.draw_test_table(1, 2), problem.draw_test_table(0.002, 1.05)
    far_errors = (best.predict(far) - problem.predict(far)) / problem.get_noise_sizes(far)
    near_errors = np.abs(best.predict(near) - problem.predict(near))
    error = compute_test_error(problem, best.predict(inside), inside)
    truth = problem.predict(inside)
    return {
        "coverage": coverage,
        "coverage beyond": compute_coverage(problem, best, beyond)[0],
        "width": np.median(widths / true_widths),
        "probability": best.probability,
        "is right": np.sqrt(np.mean(far_errors**2)) < 2 or is_true_form(problem, best),
        "test error": error,
        "error ratio": error / compute_test_error(problem, true_fit, inside),
        "curve error ratio": np.std(best.predict(inside) - truth) / np.std(true_fit - truth),
        "explodes": not near_errors.max() < EXPLOSION * np.ptp(problem.predict(near)),
        "outliers": len(problem.outliers),
        "are named": best.outliers == problem.outliers,
    }


def summarise(table):
    sure, one = table[table["probability"] > HIGH_PROBABILITY], table[table["outliers"] == 1]
    print(
        f"{len(table)} problems\n"
        f"band covers {table['coverage'].mean():.1%} inside, "
        f"{table['coverage beyond'].mean():.1%} over the next half range; "
        f"median width {table['width'].median():.2f} times the true form's\n"
        f"best is right in {sure['is right'].mean():.1%} of the {len(sure)} that are sure\n"
        f"one outlier: named in {one['are named'].mean():.1%}, and as good as without it in "
        f"{(one['are named'] & one.get('is as good', True)).mean():.1%} of {len(one)}; "
        f"two: named in {table['are named'][table['outliers'] == 2].mean():.1%}\n"
        f"clean tables with none named: {table['are named'][table['outliers'] == 0].mean():.1%}\n"
        f"median test error {table['error ratio'].median():.3f} times the true form's "
        f"({table['curve error ratio'].median():.2f} without the noise); "
        f"poles or explosions {table['explodes'].mean():.1%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--formulas", action="store_true")
    arguments, rows = parser.parse_args(), []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        problem = draw_problem(seed)
        search, seconds = run_search(problem)
        row = measure(problem, best := search.best) | {"seconds": seconds}
        if len(problem.outliers) == 1:
            clean = measure(problem, run_search(problem.without_outliers())[0].best)
            row["is as good"] = row["test error"] < AS_GOOD * clean["test error"]
        rows.append(row)
        if arguments.formulas:
            print(
                seed, problem.law, f"p = {best.probability:.2f}", to_text(best.expr, 3), flush=True
            )
    summarise(table := pd.DataFrame(rows))
    print(f"median time {table['seconds'].median():.2f} s")


if __name__ == "__main__":
    main()
