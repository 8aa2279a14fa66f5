"""Random (formula, constraint) pairs, and checks of the prover against the oracle."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from srlang.compiled import kernel
from srlang.expr.expression import Op, call, number, variable
from srlang.expr.operators import BY_NAME
from srlang.expr.tape import to_tape
from srlang.language import load_constraints, parse_formula
from srlang.proving.constraints.interval_penalties import PenaltyTable, compute_interval_penalties
from srlang.proving.constraints.prover import Prover
from tests.prover_oracle import confirm_witness, evaluate_grid, find_refutation, make_grid

# As the problems print it, Pagie_1 is undefined where u or v is 0.
REWRITTEN = {"Pagie_1": "u^4/(1 + u^4) + v^4/(1 + v^4)"}

_ARITHMETIC = [Op.ADD, Op.SUB, Op.MUL, Op.MUL, Op.DIV]
_EVERY_OPERATOR = [operator.op for operator in BY_NAME.values()] + 5 * _ARITHMETIC + [Op.POW] * 2
_SEARCH_OPERATORS = [Op.POWABS, Op.EXP, Op.LOG, Op.SQRT, Op.SQUARE, Op.ABS, *3 * _ARITHMETIC]
_PIECEWISE = [Op.MIN, Op.MAX, Op.SIGN, Op.STEP, Op.ABS, Op.NEG, Op.SQUARE, Op.SIGMOID, *_ARITHMETIC]
_ROUND_NUMBERS = [1, 1, 2, 2, 3, 4, 0.5, 1.5, 0.1, -1, -2, 0]


@kernel
def run_interval_pass(table, tape, out, repeats):
    for _ in range(repeats):
        compute_interval_penalties(table, tape, out)


def choose_random(rng, choices):
    return choices[rng.integers(len(choices))]


def generate_formula(rng, size, names, operators, fitted):
    """Return a random tree, with normally distributed numbers if `fitted`, else round ones."""
    if size == 1:
        if rng.random() < 0.65:
            return variable(choose_random(rng, names))
        return number(rng.normal(0.7, 1.5) if fitted else choose_random(rng, _ROUND_NUMBERS))
    op = choose_random(rng, [op for op in operators if size > 2 or op < Op.ADD])
    left = rng.integers(1, size - 1) if op >= Op.ADD else size - 1
    if op in (Op.POW, Op.POWABS) and rng.random() < 0.7:
        exponent = rng.normal(1, 1) if fitted else choose_random(rng, _ROUND_NUMBERS)
        return call(op, generate_formula(rng, size - 2, names, operators, fitted), exponent)
    sizes = [left, size - 1 - left] if op >= Op.ADD else [left]
    return call(op, *(generate_formula(rng, part, names, operators, fitted) for part in sizes))


def generate_range(rng):
    a, b = sorted(np.round(rng.uniform(0.1, 5, 2), rng.integers(1, 3)).tolist())
    bounded = [(a, b + 0.5), (a, b + 0.5), (1, 5), (0, b), (0, 1), (-a, b), (-1, 1), (-b, -a / 2)]
    special = [(0, math.inf), (a, math.inf), (-math.inf, math.inf), (0, 0), (a, a)]
    return choose_random(rng, special if rng.random() < 0.12 else bounded)


def generate_bounds(rng, values):
    """Return bounds just inside or outside the extrema of `values`, to test borderline cases."""
    values = values[np.isfinite(values) & (np.abs(values) < 1e100)]
    if len(values) == 0 or rng.random() < 0.3:
        return choose_random(rng, ["[0, inf]", "[-inf, 0]", "[0, 1]", "[-1, 1]"])
    low, high = values.min(), values.max()
    slack = (high - low + 1e-3 * abs(high) + 1e-6) * choose_random(
        rng, [-0.01, 0.001, 0.01, 0.1, 1]
    )
    ends = sorted([float(low - slack), float(high + slack)])
    return choose_random(rng, [f"{ends}", f"[{ends[0]}, inf]", f"[-inf, {ends[1]}]"])


def generate_pair(seed):
    """Return the text of a random formula, and of one constraint with its domain."""
    rng = np.random.default_rng(seed)
    fitted = rng.random() < 0.5
    names = ["x", "y", "z", "u", "v"][: rng.integers(1, 6 if fitted else 4)]
    operators = _SEARCH_OPERATORS if fitted else choose_random(rng, [_EVERY_OPERATOR, _PIECEWISE])
    expr = generate_formula(rng, rng.integers(3, 21 if fitted else 13), names, operators, fitted)
    region = {name: generate_range(rng) for name in expr.get_names() or ["x"]}
    x, y = choose_random(rng, list(region)), choose_random(rng, list(region))
    columns = make_grid(region, x, rng)
    values = evaluate_grid(expr, columns)
    with np.errstate(all="ignore"):
        slopes = np.diff(values) / np.diff(columns[x])
    strict = "strict " if rng.random() < 0.25 else ""
    claims = [
        *[f"bounds f in {generate_bounds(rng, values)}"] * 2,
        choose_random(rng, ["positive f", "negative f"]),
        *[f"{strict}{choose_random(rng, ['monotone_inc', 'monotone_dec'])}({x})"] * 4,
        *[f"{strict}{choose_random(rng, ['convex', 'concave'])}({x})"] * 2,
        f"bounds d(f, {x}) in {generate_bounds(rng, slopes)}",
        f"bounds d(f, {x}, {y}) in "
        + choose_random(rng, ["[0, inf]", "[-inf, 0]", "[-10, 10]", "(0, inf)"]),
    ]
    domain = ", ".join(f"{name} in {list(extent)}" for name, extent in region.items())
    return str(expr), f"domain {domain}\n{choose_random(rng, claims)}"


@dataclass
class ProofReport:
    counts: Counter = field(default_factory=Counter)
    failures: list = field(default_factory=list)
    undecided: list = field(default_factory=list)  # of the pairs that sampling does not refute
    seconds: list = field(default_factory=list)  # likewise: without parsing, and with it


def verify_pair(formula, constraints, seed, report):
    start = time.process_time()
    expr, loaded = parse_formula(formula), load_constraints(constraints)
    parsed, region = time.process_time(), loaded.domain
    prover = Prover(loaded, list(region), {})
    (verdict,) = prover.check(expr)
    seconds = time.process_time() - parsed, time.process_time() - start

    tape = to_tape(expr, list(region))
    quick, penalty = prover.find_unproved(tape) is None, np.empty(1)
    run_interval_pass(PenaltyTable(prover), tape, penalty, 1)
    rng, high_precision = np.random.default_rng(seed), verdict.status != "violated"
    refuted = find_refutation(expr, verdict.constraint, region, rng, high_precision)
    confirmed = verdict.status != "violated" or confirm_witness(expr, verdict, region)

    case = (seed, formula, constraints, verdict)
    if refuted and (verdict.status == "proved" or penalty[0] == 0):
        report.failures.append(("false proof", *case, refuted))
    if confirmed is False:
        report.failures.append(("false witness", *case, verdict.others))
    if (quick or penalty[0] == 0) and verdict.status != "proved":
        report.failures.append(("a cheaper pass proves more", *case))
    report.counts.update(pairs=1, witnesses_too_large_for_mpmath=confirmed is None)
    report.counts[f"{'refuted' if refuted else 'unrefuted'} {verdict.status}"] += 1
    if not refuted:
        report.counts.update(unrefuted=1, quick=quick, plain=int(penalty[0] == 0))
        report.seconds.append(seconds)
        if verdict.status == "unknown":
            report.undecided.append(case)


def verify_random_pairs(seeds):
    report = ProofReport()
    for seed in seeds:
        verify_pair(*generate_pair(seed), seed, report)
    return report
