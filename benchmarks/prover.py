"""The prover's soundness and power, on random pairs of formula and constraint and on true laws.

python -m benchmarks.prover --pairs 100000 --problems DIRECTORY
"""

import argparse
import time

import numpy as np

import srlang
from srlang.expr.tape import to_tape
from srlang.language import load_constraints, parse_formula
from srlang.proving.constraints.interval_penalties import PenaltyTable
from srlang.proving.constraints.prover import Prover
from tests.random_proofs import REWRITTEN, run_interval_pass, verify_random_pairs
from tests.shape_problems import load_problems


def report_random_pairs(totals, show_undecided):
    counts, unrefuted = totals.counts, totals.counts["unrefuted"]
    for case in totals.failures + totals.undecided * show_undecided:
        print(*(str(part).replace("\n", "; ") for part in case), sep=" | ")
    print(dict(sorted(counts.items())))
    print(f"{len(totals.failures)} faults in {counts['pairs']} pairs")
    print(f"Of the {unrefuted} that sampling does not refute:")
    print(f"  decided                   {1 - len(totals.undecided) / unrefuted:.1%}")
    print(f"  proved                    {counts['unrefuted proved'] / unrefuted:.1%}")
    print(f"  proved during a search    {counts['quick'] / unrefuted:.1%}")
    print(f"  proved by one plain pass  {counts['plain'] / unrefuted:.1%}")
    (median, with_parsing), slowest = (
        np.median(totals.seconds, axis=0) * 1e3,
        np.max(totals.seconds),
    )
    print(f"  median {median:.2f} ms ({with_parsing:.2f} ms with parsing), slowest {slowest:.2f} s")


def measure_microseconds(function, *arguments, repeats):
    start = time.process_time()
    for _ in range(repeats):
        function(*arguments)
    return (time.process_time() - start) / repeats * 1e6


def report_true_formulas(directory):
    print("problem     size  proved  plain  check ms  search µs  plain µs")
    for name, problem in load_problems(directory).items():
        if problem.formula is None:
            continue
        expr, names = parse_formula(REWRITTEN.get(name, problem.formula)), list(problem.domain)
        prover, tape = (
            Prover(load_constraints(problem.constraints), names, {}),
            to_tape(expr, names),
        )
        verdicts, table = prover.check(expr), PenaltyTable(prover)
        penalties = np.empty(len(verdicts))
        run_interval_pass(table, tape, penalties, 1)
        proved = sum(verdict.status == "proved" for verdict in verdicts)
        plain_pass = measure_microseconds(
            run_interval_pass, table, tape, penalties, 5000, repeats=1
        )
        print(
            f"{name:<10} {expr.size:>5} {proved:>4}/{len(verdicts):<2} {sum(penalties == 0):>6}"
            f" {measure_microseconds(prover.check, expr, repeats=3) / 1e3:>9.2f}"
            f" {measure_microseconds(prover.find_unproved, tape, repeats=100):>10.0f}"
            f" {plain_pass / 5000:>9.1f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--problems", help="the directory with problems.toml")
    parser.add_argument("--show-undecided", action="store_true")
    options = parser.parse_args()
    srlang.check("log(exp(x)*exp(x)) - x", "convex(x) on [0, 1]")  # loads every kernel
    if options.problems:
        report_true_formulas(options.problems)
    if options.pairs:
        seeds = range(options.first_seed, options.first_seed + options.pairs)
        report_random_pairs(verify_random_pairs(seeds), options.show_undecided)


if __name__ == "__main__":
    main()
