"""Soundness and power on comparisons, conditions, equations, limits and symmetries; their cost.

python -m benchmarks.value_claims --pairs 100000 --evaluations 100000
"""

import argparse
import time

import numpy as np
import pandas as pd

import srlang
from srlang.expr.operators import evaluate
from srlang.language import parse_formula
from tests.claim_oracle import verify_random_claims

# A law, the range of its inputs, and something true of it.
LAWS = [
    ("3 - 2*x**-0.7", (0.5, 5), "f = 1 where x = 1"),
    ("1 + (x - 1)*sqrt(z)/x", (1, 5), "f = 1 where x = 1"),
    ("x**2.5 + 0.1*x**4", (0.5, 5), "2 <= x*d(f, x)/f <= 8"),
    ("1/x**2 - 1/z**2", (1, 5), "positive f where x < z"),
    ("1.74 + 2*x*exp(-0.6*x)", (0.5, 5), "limit f -> 1.74 as x -> inf"),
    ("0.8 + 2*x - 2*log(1 + exp(x))", (-4, 4), "limit f - 2*x -> 0.8 as x -> -inf"),
    ("x*z/(x + z) + 0.3*sin(x) + 0.3*sin(z)", (1, 5), "symmetric(x, z)"),
    ("exp(-x**2/4)*cos(2*x)", (0.5, 5), "even(x)"),
    ("2 + exp(sin(2*pi*x/24 - 1))", (0, 60), "periodic(x, 24)"),
    ("sqrt(x**2 + 3*z**2) + x**0.3*z**0.7", (1, 5), "homogeneous(x, z) degree 1"),
]


def report_random_pairs(seeds, show_undecided):
    totals = verify_random_claims(seeds)
    for case in totals.failures + totals.undecided * show_undecided:
        print(*(str(part).replace("\n", "; ") for part in case), sep=" | ")
    unrefuted = totals.counts["unrefuted"]
    print(dict(sorted(totals.counts.items())))
    print(f"{len(totals.failures)} faults in {totals.counts['pairs']} pairs")
    print(f"{1 - len(totals.undecided) / unrefuted:.1%} decided, of {unrefuted} unrefuted")


def time_search(table, constraints, evaluations):
    search = srlang.Search(table, "y", constraints=constraints, workers=1, seed=0, progress=False)
    search.run(evaluations=1)
    start = time.process_time()
    search.run(evaluations=evaluations)
    return search, (time.process_time() - start) / search.evaluations


def report_costs(evaluations):
    print(f"{'statement':<36} time  front  least loss  that without")
    for text, extent, statement in LAWS:
        random, law = np.random.default_rng(0), parse_formula(text)
        table = pd.DataFrame({name: random.uniform(*extent, 100) for name in law.get_names()})
        y = evaluate(law, table)
        table["y"] = y + 0.03 * y.std() * random.normal(size=len(y))
        (free, default), (bound, cost) = (
            time_search(table, c, evaluations) for c in (None, statement)
        )
        print(
            f"{statement:<36} {cost / default:.2f} {len(bound.front):>6}"
            f" {bound.front.loss.min():>11.3g} {free.front.loss.min():>13.3g}",
            bound.best.formula,
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--evaluations", type=int, default=0, help="of each search; 0 for none")
    parser.add_argument("--show-undecided", action="store_true")
    options = parser.parse_args()
    if options.pairs:
        seeds = range(options.first_seed, options.first_seed + options.pairs)
        report_random_pairs(seeds, options.show_undecided)
    if options.evaluations:
        report_costs(options.evaluations)


if __name__ == "__main__":
    main()
