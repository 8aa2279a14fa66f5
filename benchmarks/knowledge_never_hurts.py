"""Whether true knowledge ever makes a search fail, or take more than twice the evaluations.

python benchmarks/knowledge_never_hurts.py DATA [--every 3] [--seeds 0 1 2] [--kinds form units]

DATA holds feynman.csv. Each law is searched for on exact rows with the default budget: plainly,
and with each kind of knowledge. A search solves a law if it stops at a formula that is exact on new
rows too. The exit status is 1 if a kind hurts, or if a form or units do not help in the median.
"""

import argparse
import math
import sys

import numpy as np
import pandas as pd
from srbench_laws import load

import srlang
from srlang.expr.expression import Op, number
from srlang.expr.printing import to_text
from srlang.problem.options import Options
from srlang.problem.problem import Problem

KINDS = ("form", "views", "units", "monotone")
MAX_RATIO = 2
SECOND_VIEW_SCALE = 1.7


def list_factors(formula, exponent=1):
    """Return the factors of a product, each with its exponent of 1 or -1."""
    if formula.op == Op.NEG:
        return [(number(-1), 1), *list_factors(formula.args[0], exponent)]
    if formula.op not in (Op.MUL, Op.DIV):
        return [(formula, exponent)]
    left, right = formula.args
    sign = 1 if formula.op == Op.MUL else -1
    return list_factors(left, exponent) + list_factors(right, sign * exponent)


def write_form(law):
    """Return a form that gives the law's first factor with an input; None if it is no product."""
    factors = [(factor, power) for factor, power in list_factors(law.formula) if factor.get_names()]
    if len(factors) < 2:
        return None
    (given, exponent), *others = factors
    inputs = dict.fromkeys(name for factor, _ in others for name in factor.get_names())
    unknown, known = f"unknown({', '.join(inputs)})", f"({to_text(given)})"
    return f"form {known}*{unknown}" if exponent > 0 else f"form {unknown}/{known}"


def write_units(law):
    """Return the table's units; None if the law contradicts them, as I.43.16 does."""
    problem = Problem.build(law.data(20), "target", Options.create(constraints=law.units))
    return law.units if problem.space.satisfies(law.formula) else None


def write_monotonicity(law):
    """Return a constraint for each input in which the law is monotone on 20,000 random rows."""
    X, lines = law.inputs(20_000, seed=0), []
    for name in X:
        changes = law.values(X.assign(**{name: X[name] + 1e-6})) - law.values(X)
        if changes.min() > 0 or changes.max() < 0:
            lines.append(f"monotone_{'inc' if changes.min() > 0 else 'dec'}({name})")
    return "\n".join(lines) or None


def build_table(law, kind, row_count, seed):
    """As two views, half of the rows have the law with another leading coefficient."""
    data = law.data(row_count, seed=seed)
    if kind != "views":
        return data
    view = np.arange(len(data)) % 2
    return data.assign(view=view, target=data["target"] * SECOND_VIEW_SCALE**view)


def count_evaluations(law, kind, row_count, seed):
    """Return the evaluations of a search: inf if it fails, and NaN if `kind` does not apply."""
    options = {"view": "view"} if kind == "views" else {}
    writers = {"form": write_form, "units": write_units, "monotone": write_monotonicity}
    if kind in writers:
        options["constraints"] = writers[kind](law)
        if options["constraints"] is None:
            return math.nan
    data, new_data = (build_table(law, kind, row_count, s) for s in (seed, seed + 1000))
    search = srlang.fit(data, "target", workers=1, progress=False, seed=seed, **options)
    if search.stop_reason != "solved":
        return math.inf
    errors = search.best.predict(new_data) - new_data["target"]
    is_exact = np.abs(errors.to_numpy()).max() < 1e-8 * new_data["target"].abs().max()
    return search.evaluations if is_exact else math.inf


def report_ratios(table, kinds):
    """Print each kind's evaluations relative to the plain search's. Return whether all pass."""
    solved, passes = table[table["plain"] < math.inf], True
    print(f"\nThe plain search solves {len(solved)} of {len(table)} runs.")
    for kind in kinds:
        ratios = (solved[kind] / solved["plain"]).dropna()
        failures = ratios[ratios > MAX_RATIO]
        print(
            f"{kind:9} solves {np.isfinite(ratios).sum()} of {len(ratios)}; "
            f"median ratio {ratios.median():.2f}; above {MAX_RATIO}: {failures.round(1).to_dict()}"
        )
        passes &= failures.empty and (kind not in ("form", "units") or ratios.median() < 1)
    return passes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--every", type=int, default=3, help="take every n-th law")
    parser.add_argument("--first", type=int, default=2, help="and begin with this index")
    parser.add_argument("--laws", nargs="+", help="take the laws of these names instead")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--rows", type=int, default=400)
    args = parser.parse_args()
    laws, results = load(args.directory, "feynman"), {}
    named = [law for law in laws if law.name in (args.laws or ())]
    for seed in args.seeds:
        for law in named or laws[args.first :: args.every]:
            counts = results[law.name, seed] = {
                "plain": count_evaluations(law, "plain", args.rows, seed)
            }
            for kind in args.kinds:
                is_solved = counts["plain"] < math.inf
                counts[kind] = (
                    count_evaluations(law, kind, args.rows, seed) if is_solved else math.nan
                )
            cells = "  ".join(f"{kind} {count:7.0f}" for kind, count in counts.items())
            print(f"{law.name:10} seed {seed}  {cells}", flush=True)
    sys.exit(not report_ratios(pd.DataFrame(results).T, args.kinds))


if __name__ == "__main__":
    main()
