"""Random systems with claims that nearly hold, judged by mpmath and by SciPy's integrator."""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import mpmath
import numpy as np
from scipy.integrate import RK45

from srlang.expr.expression import Expr, Op, number, variable
from srlang.expr.operators import ZERO, evaluate
from srlang.expr.printing import to_text
from srlang.language import load_system_constraints, parse_formula
from srlang.proving.systems.verdicts import verify_system
from tests.claim_oracle import generate_formula, substitute_leaves
from tests.prover_oracle import ArgumentTooLargeError, evaluate_exact

_BITS, _WITNESS_BITS = 400, 12_000  # a witness may be as small as 1e-308
_SAMPLE_COUNT, _DURATION, _MAX_STEPS = 8, 0.25, 30
_DRIFT = 1e-5  # relative; the integrator's tolerance is a thousandth of it
_VANISHING = [  # each is 0 at x = 0, if it is defined there
    *["x"] * 6, "x^2", "x/(1 + x)", "sin(x)", "abs(x)", "tanh(x)", "sqrt(x)", "x^1.5", "x^0.3",
    "cbrt(x)", "sqrt(abs(x))", "sign(x)", "abs(sign(x))", "1 - step(x)", "x/x - 1", "x*log(x)",
    "sqrt(-x)", "min(x, 0)", "sqrt(x^2)", "acos(1 - abs(x))", "powabs(x, 0.5)", "x*sign(x - 1)",
]  # fmt: skip
_POTENTIALS = [  # each with its derivative
    ("x^2", "2*x"), ("x^4", "4*x^3"), ("-cos(x)", "sin(x)"), ("exp(x)", "exp(x)"), ("x", "1"),
    ("x - log(x)", "1 - 1/x"), ("abs(x)", "sign(x)"), ("sqrt(1 + x^2)", "x/sqrt(1 + x^2)"),
    ("step(x)", "0"),
]  # fmt: skip
_KINDS = ["nonnegative"] * 3 + ["conserved", "nonincreasing", "stable equilibrium"] * 2
_KINDS += ["equilibrium"]
_WEIGHTS = [1, 1, 2, 3, 0.1, 0.7, 2.3]


@dataclass
class SystemCase:
    kind: str
    rates: dict
    box: dict  # where the oracles sample
    claim: str
    quantity: Expr | None = None
    point: dict | None = None


@dataclass
class SystemTally:
    counts: Counter = field(default_factory=Counter)
    faults: list = field(default_factory=list)


def _apply(text, name):
    return substitute_leaves(parse_formula(text), x=variable(name))


def _generate_term(rng, names):
    """Return a random formula, which is usually one that is finite on a grid."""
    grid = dict(zip(names, np.meshgrid(*[[-2.0, 0.0, 1.0, 3.0]] * len(names)), strict=True))
    for _ in range(3):
        term = generate_formula(rng, rng.randint(1, 6), [*map(variable, names)])
        if np.isfinite(evaluate(term, grid)).all():
            break
    return term


def _perturb(rng, rates):
    """With probability 0.4, add a small term to one equation."""
    if rng.random() < 0.4:
        name, size = rng.choice([*rates]), rng.choice([-1, 1]) * 10.0 ** -rng.choice([1, 4, 8, 30])
        bump = _apply("exp(-400*(x - 0.7)^2)", name)
        rates[name] += rng.choice([bump, _generate_term(rng, rates), number(1)]) * size
    return rates


def _draw_box(rng, names, is_bounded):
    """Return a box, and its `domain` line if `is_bounded`."""
    if not is_bounded:
        return dict.fromkeys(names, (-4, 4)), ""
    box = {name: rng.choice([(0, 3), (0.5, 2), (-2, 2)]) for name in names}
    return box, "\ndomain " + ", ".join(f"{name} in {[*ends]}" for name, ends in box.items())


def _generate_nonnegative(rng, names):
    rates = {}
    for name in names:
        source = _apply(rng.choice(_VANISHING), rng.choice(names))
        gain = rng.choice([ZERO, ZERO, source, Expr(Op.SQUARE, (_generate_term(rng, names),))])
        factor = rng.choice([number(rng.choice([-1, 2])), _generate_term(rng, names)])
        rates[name] = gain - _apply(rng.choice(_VANISHING), name) * factor
    domain = "\ndomain " + ", ".join(f"{name} in [0, 4]" for name in names)
    claim = f"nonnegative {', '.join(names)}" + domain * (rng.random() < 0.5)
    return SystemCase("nonnegative", _perturb(rng, rates), dict.fromkeys(names, (0, 4)), claim)


def _generate_quantity(rng, names, kind):
    """Return x' = (S - D) grad V, with S antisymmetric, and D diagonal and mostly nonnegative."""
    potentials = [("x", "1")] * 3 if rng.random() < 0.3 else rng.choices(_POTENTIALS, k=3)
    quantity, slopes, weights = ZERO, {}, {}
    for name, (value, slope) in zip(names, potentials, strict=False):
        weights[name], slopes[name] = rng.choice(_WEIGHTS), _apply(slope, name)
        quantity += _apply(value, name) * weights[name]
    rates = dict.fromkeys(names, ZERO)
    for _ in range(rng.randint(1, 2) * (len(names) > 1)):
        (first, second), flux, size = rng.sample(names, 2), _generate_term(rng, names), rng.random()
        rates[first] += flux * slopes[second] * (size / weights[first])
        rates[second] -= flux * slopes[first] * (size / weights[second])
    for name in rng.sample(names, rng.randint(1, len(names))) if kind == "nonincreasing" else ():
        term = _generate_term(rng, names)
        rates[name] -= slopes[name] * rng.choice([number(0.3), Expr(Op.ABS, (term,)), term])
    box, domain = _draw_box(rng, names, rng.random() < 0.7)
    claim = f"{kind} {to_text(quantity)}{domain}"
    return SystemCase(kind, _perturb(rng, rates), box, claim, quantity)


def _generate_equilibrium(rng, names, kind):
    point, rates = {name: rng.choice([0, 0, 1, 0.3, 2.5, -1]) for name in names}, {}
    for name in names:
        term, other = _generate_term(rng, names), rng.choice(names)
        at_point = substitute_leaves(term, **{x: number(value) for x, value in point.items()})
        offset = variable(other) - point[other]
        coupling = substitute_leaves(parse_formula(rng.choice(_VANISHING)), x=offset)
        damping = (variable(name) - point[name]) * rng.choice([0, 0.5, 1, 3])
        rates[name] = term - at_point + coupling * rng.choice([-2, 0, 1]) - damping
    claim = f"{kind} " + ", ".join(f"{name} = {value}" for name, value in point.items())
    return SystemCase(kind, _perturb(rng, rates), {}, claim, point=point)


def generate_case(seed):
    rng = random.Random(seed)
    names = ["x", "y", "z"][: rng.randint(1, 3)]
    kind = rng.choice(_KINDS)
    if kind == "nonnegative":
        return _generate_nonnegative(rng, names)
    if kind.endswith("equilibrium"):
        return _generate_equilibrium(rng, names, kind)
    return _generate_quantity(rng, ["x", "y", "z"][: max(len(names), 2)], kind)


def _compute_slope(expr, point, name, side=1):
    """Return a one-sided difference quotient, or None where `expr` is undefined."""
    step = side * mpmath.mpf(2) ** -(mpmath.mp.prec * 3 // 10)
    moved = point | {name: mpmath.mpf(point[name]) + step}
    here, there = evaluate_exact(expr, point), evaluate_exact(expr, moved)
    return None if here is None or there is None else (there - here) / step


def _measure_terms(expr, point):
    """Return the sum of the absolute values of the terms of `expr`: the scale of round-off."""
    if expr.op in (Op.ADD, Op.SUB):
        return sum(_measure_terms(arg, point) for arg in expr.args)
    return abs(evaluate_exact(expr, point))


def _fails_at(case, point, tolerance):
    """Return whether the claim's local condition fails at `point`, or is undefined there."""
    names = [x for x in case.rates if case.kind != "nonnegative" or point[x] == 0]
    rates = {name: evaluate_exact(case.rates[name], point) for name in names}
    if None in rates.values():
        return True
    if case.kind == "nonnegative":
        return any(rate < 0 for rate in rates.values())
    sizes = {name: _measure_terms(case.rates[name], point) for name in names}
    if case.point is not None:
        return any(abs(rates[name]) > tolerance * sizes[name] for name in names)
    slopes = {
        x: _compute_slope(case.quantity, point, x, 1) or _compute_slope(case.quantity, point, x, -1)
        for x in names
    }
    if evaluate_exact(case.quantity, point) is None:
        return True
    rate = sum((slopes[name] or 0) * rates[name] for name in names)
    scale = sum((abs(slopes[name] or 0) + 1e-15) * sizes[name] for name in names)
    return (abs(rate) if case.kind == "conserved" else rate) > tolerance * scale


def _compute_abscissa(case):
    """Return the Jacobian's spectral abscissa, or NaN if its one-sided versions differ."""
    matrices = [
        [[_compute_slope(f, case.point, x, side) for x in case.rates] for f in case.rates.values()]
        for side in (1, -1)
    ]
    right, left = np.array(matrices, float)
    right, left = np.where(np.isnan(right), left, right), np.where(np.isnan(left), right, left)
    if not np.allclose(right, left, rtol=1e-8, atol=1e-8):
        return np.nan
    return np.linalg.eigvals(right).real.max()


def _integrate(case, start, is_inside):
    """Return the states [step, state] of a short solution, until it is not `is_inside`."""

    def compute_rates(_, state):
        point = dict(zip(case.rates, state, strict=True))
        return np.array([evaluate(rate, point) for rate in case.rates.values()], float)

    path = [np.array(start, float)]
    if np.abs(compute_rates(0, path[0])).max() < 1e3:
        solver = RK45(compute_rates, 0, path[0], _DURATION, rtol=1e-8, atol=1e-10, first_step=1e-3)
        while solver.status == "running" and len(path) < _MAX_STEPS and solver.nfev < 300:
            if solver.step() is not None or not is_inside(solver.y):
                break
            path.append(solver.y)
    return np.array(path)


def _is_lipschitz(case, point):
    """If so, a solution from just outside the orthant departs by exponential growth alone."""
    outside = {name: x or -1e-60 for name, x in point.items()}
    rates = [case.rates[name] for name, x in point.items() if x == 0]
    pairs = [(evaluate_exact(rate, point), evaluate_exact(rate, outside)) for rate in rates]
    return all(there is None or abs(there - here) < 1e-48 for here, there in pairs)


def _solution_refutes(case, points):
    low, high = np.array([*case.box.values()], float).T
    if case.kind == "nonnegative":  # a start just outside follows the solutions that are not unique

        def leaves_orthant(point, offset):
            start = [x or offset for x in point.values()]
            return _integrate(case, start, lambda y: (y <= high).all()).min() < -_DRIFT

        escapes = (point for point in points if leaves_orthant(point, -1e-14))
        return any(leaves_orthant(x, 0.0) or not _is_lipschitz(case, x) for x in escapes)
    start = [*points[-1].values()]
    path = _integrate(case, start, lambda y: ((low <= y) & (y <= high)).all())
    values = evaluate(case.quantity, dict(zip(case.rates, path.T, strict=True)))
    changes = values - values[0]
    drift = np.abs(changes) if case.kind == "conserved" else changes
    return drift.max() > _DRIFT * (1 + abs(values[0]))


def refute_claim(case, rng):
    """Return the oracle that refutes the claim, or None."""
    if case.point is not None:
        if _fails_at(case, case.point, 1e-12):
            return "mpmath"
        is_stable = case.kind == "equilibrium" or _compute_abscissa(case) < 0
        return None if is_stable else "eigenvalues"
    points = []
    for index in range(_SAMPLE_COUNT):
        point = {name: rng.uniform(*ends) for name, ends in case.box.items()}
        if case.kind == "nonnegative":
            point |= dict.fromkeys(rng.sample([*point], 1) if index else point, 0.0)
        elif index < 2:
            point = {x: min(max(0.7 * index, low), high) for x, (low, high) in case.box.items()}
        points.append(point)
    if any(_fails_at(case, point, 1e-12) for point in points):
        return "mpmath"
    return "integrator" if _solution_refutes(case, points[:3]) else None


def _confirms_witness(case, verdict):
    if verdict.others:  # a pole lies between two floats
        return True
    is_unstable = case.kind == "stable equilibrium" and "eigenvalue" in verdict.reason
    return _compute_abscissa(case) > 0 if is_unstable else _fails_at(case, verdict.witness, 0)


def judge_system(seed, tally, thorough=False):
    """Verify the case of `seed`, and add its verdict and any fault to `tally`."""
    case = generate_case(seed)
    constraints = load_system_constraints(case.claim, case.rates)
    (verdict,) = verify_system(constraints, case.rates, {}, thorough=thorough)
    tally.counts[case.kind, verdict.status] += 1
    with mpmath.workprec(_BITS), np.errstate(all="ignore"), suppress(ArgumentTooLargeError):
        if verdict and (oracle := refute_claim(case, random.Random(seed))):
            tally.faults.append((seed, f"false proof, by {oracle}", case.rates, verdict))
        if verdict.status == "violated" and not _confirms_witness(case, verdict):
            with mpmath.workprec(_WITNESS_BITS):
                if not _confirms_witness(case, verdict):
                    tally.faults.append((seed, "false witness", case.rates, verdict))
