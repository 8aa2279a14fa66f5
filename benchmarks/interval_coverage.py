"""How often each kind of 95% interval covers the truth, at 8, 25 and 200 rows.

Usage: python benchmarks/interval_coverage.py [DRAWS [SCENARIO ...]]
"""

import math
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import srlang

ROW_COUNTS, TRIALS = (8, 25, 200), 40
DECAY = "a*exp(-k*x)", {"a": 60.0, "k": 0.5}, lambda x: 60 * np.exp(-0.5 * x)
LOGISTIC = "1/(1 + exp(-k*(x - a)))", {"a": 2.0, "k": 1.2}, lambda x: expit(1.2 * (x - 2))


class Scenario(NamedTuple):
    law: tuple
    draw: Callable  # (random, mean) -> the target
    options: dict
    derives: bool = False  # whether to estimate the derived quantities too


def draw_normal(random, mean):
    return random.normal(mean, 3)


def draw_proportional(random, mean):
    return random.normal(mean, 0.05 * mean)


def draw_heavy_tailed(random, mean):
    return mean + 2 * random.standard_t(3, len(mean))


def draw_overdispersed_counts(random, mean):
    return random.poisson(random.gamma(mean / 2, 2))  # three times Poisson's variance


def draw_overdispersed_successes(random, mean):
    return random.binomial(TRIALS, random.beta(18.5 * mean, 18.5 * (1 - mean)))  # three times too


BINOMIAL = {"loss": "binomial", "trials": TRIALS}
SCENARIOS = {
    "auto": Scenario(DECAY, draw_normal, {}, derives=True),
    "sigma": Scenario(DECAY, draw_normal, {"sigma": 3.0}),
    "relative": Scenario(DECAY, draw_proportional, {"loss": "relative"}),
    "log": Scenario(DECAY, lambda r, mean: mean * r.lognormal(0, 0.2, len(mean)), {"loss": "log"}),
    "huber": Scenario(DECAY, draw_heavy_tailed, {"loss": "huber"}),
    "mae": Scenario(DECAY, draw_heavy_tailed, {"loss": "mae"}),
    "poisson": Scenario(DECAY, lambda r, mean: r.poisson(mean), {"loss": "poisson"}),
    "poisson-overdispersed": Scenario(DECAY, draw_overdispersed_counts, {"loss": "poisson"}),
    "negative-binomial": Scenario(
        DECAY, lambda r, mean: r.poisson(r.gamma(5, mean / 5)), {"loss": "negative_binomial"}
    ),
    "binomial": Scenario(LOGISTIC, lambda r, mean: r.binomial(TRIALS, mean), BINOMIAL),
    "binomial-overdispersed": Scenario(LOGISTIC, draw_overdispersed_successes, BINOMIAL),
}


def measure_draw(scenario, row_count, random):
    """Return, for each kind of interval, the share of one table's intervals that cover."""
    (formula, truth, curve), x = scenario.law, np.linspace(0, 4, row_count)
    data = pd.DataFrame({"x": x, "y": scenario.draw(random, curve(x))})
    model = srlang.refit(formula, data, params=truth, fit_starts=1, **scenario.options)
    covered = {}
    for method in "profile", "wald":
        table = model.parameter_table(method=method)
        covered[method] = pd.Series(truth)[table.index].between(table.low, table.high).mean()
    x = random.uniform(0, 4, 50)
    new = scenario.draw(random, curve(x)) / scenario.options.get("trials", 1)
    for kind, values in ("confidence", curve(x)), ("prediction", new):
        low, high = model.predict_interval(x, kind=kind)
        covered[kind] = np.mean((low <= values) & (values <= high))
    if scenario.derives:
        for kind, estimate, value in (
            ("quantity", model.estimate_quantity("log(2)/k"), math.log(2) / 0.5),
            ("inverse", model.predict_inverse(20), math.log(3) / 0.5),
            ("integral", model.estimate_integral("x", 0, math.inf), 120),
        ):
            covered[kind] = estimate.low <= value <= estimate.high
        estimate = model.predict_inverse(
            scenario.draw(random, curve(np.ones(1)))[0], kind="prediction"
        )
        covered["calibration"] = estimate.low <= 1 <= estimate.high
    return covered


def main(draw_count="1000", *names):
    warnings.simplefilter("ignore")
    for name in names or SCENARIOS:
        for row_count in ROW_COUNTS:
            random, shares = np.random.default_rng(row_count), defaultdict(list)
            for _ in range(int(draw_count)):
                for kind, share in measure_draw(SCENARIOS[name], row_count, random).items():
                    shares[kind].append(share)
            cells = [f"{kind} {100 * np.mean(each):.1f}" for kind, each in shares.items()]
            print(f"{name:23}{row_count:4} rows:", ", ".join(cells), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
