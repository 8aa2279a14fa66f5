"""Random (formula, claim) pairs, verified independently of the prover by mpmath and SymPy."""

import math
import random
import signal
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import mpmath

import srlang
from srlang.expr.expression import Expr, Op, call, number, variable
from srlang.expr.operators import BY_NAME, OPERATORS
from tests.prover_oracle import ArgumentTooLargeError, evaluate_exact

X, Y = variable("x"), variable("y")
_NUMBERS = [1, 2, 3, -1, -2, 0.5, 1.5, -0.25, 0.3, 2.7]
_COMMON = ["+", "-", "*", "/"] * 7 + ["exp", "log", "sqrt", "square", "sin", "cos", "^"] * 2
_OPS = [BY_NAME[name] for name in [*BY_NAME, *_COMMON]]
_RANGES = [(1, 5), (0.5, 2), (0, 3), (-2, 2), (0.25, 1)]
_CONDITIONS = {
    "x < y": lambda x, y: x < y,
    "x >= y": lambda x, y: x >= y,
    "x + y <= 3": lambda x, y: x + y <= 3,
    "x*y > 0.5": lambda x, y: x * y > 0.5,
    "x^2 + y^2 <= 4": lambda x, y: x * x + y * y <= 4,
}
_TRIG_OPS = Op.SIN, Op.COS, Op.TAN
_BITS, _STEP = 600, mpmath.mpf(2) ** -150


def generate_formula(rng, size, leaves=(X, Y)):
    if size == 1:
        return number(rng.choice(_NUMBERS)) if rng.random() < 0.3 else rng.choice(leaves)
    operator = rng.choice([operator for operator in _OPS if operator.arity < size])
    first = size - 1 if operator.arity == 1 else rng.randint(1, size - 2)
    sizes = [first, size - 1 - first][: operator.arity]
    return Expr(operator.op, tuple(generate_formula(rng, each, leaves) for each in sizes))


def substitute_leaves(expr, **values):
    return expr.map_leaves(lambda leaf: values.get(leaf.name, leaf))


def evaluate_precisely(expr, x, y):
    """Evaluate `expr` at (x, y) in mpmath, with an exact `pi`; None where it is undefined."""
    named = expr.map_leaves(lambda leaf: variable("pi") if leaf == number(math.pi) else leaf)
    return evaluate_exact(named, {"x": x, "y": y, "pi": +mpmath.pi})


@dataclass
class ClaimCase:
    """A test case. `fails(x, y, tolerance)` tests the claim at a point, to a relative tolerance."""

    expr: Expr
    claim: str
    fails: object
    inside: object = lambda x, y: True
    pinned: dict = field(default_factory=dict)


def _exceeds(a, b, tolerance, strict=False):
    if a is None or b is None:
        return True
    return a - b > tolerance * (1 + abs(a) + abs(b)) or (strict and tolerance <= 0 and a >= b)


def generate_comparison(rng):
    f, bound = generate_formula(rng, rng.randint(1, 9)), generate_formula(rng, rng.randint(1, 4))
    if rng.random() < 0.3:
        bound = f + call(Op.SQUARE, generate_formula(rng, 3))  # it holds, and may touch
    side, strict = rng.choice(["f", "f", "d(f, x)", "x*d(f, x) + f"]), rng.random() < 0.3

    def fails(x, y, tolerance):
        actual, x = evaluate_precisely(f, x, y), mpmath.mpf(x)
        if actual is None or side == "f":
            return _exceeds(actual, evaluate_precisely(bound, x, y), tolerance, strict)
        neighbours = [(evaluate_precisely(f, x + step, y), step) for step in (_STEP, -_STEP)]
        slopes = [(shifted - actual) / step for shifted, step in neighbours if shifted is not None]
        sides = slopes if side == "d(f, x)" else [x * slope + actual for slope in slopes]
        found = [
            _exceeds(each, evaluate_precisely(bound, x, y), tolerance, strict) for each in sides
        ]
        return all(found) if tolerance > 0 else any(found) or not found

    return ClaimCase(f, f"{side} {'<' if strict else '<='} {bound}", fails)


def generate_conditional(rng):
    text, inside = rng.choice([*_CONDITIONS.items()])
    f = generate_formula(rng, rng.randint(1, 9), rng.choice([(X, Y), (X, Y, Y - X, X / Y)]))
    strict = rng.random() < 0.5
    claim = f"{'positive f' if strict else 'f >= 0'} where {text}"
    return ClaimCase(
        f,
        claim,
        lambda x, y, tolerance: _exceeds(0, evaluate_precisely(f, x, y), tolerance, strict),
        inside,
    )


def generate_equation(rng):
    g, x0, expected = (
        generate_formula(rng, rng.randint(1, 8)),
        rng.choice([0, 1, 2.5]),
        rng.choice([1, 0.3, 0]),
    )
    f = rng.choice(
        [
            g,
            (X - x0) * g + expected,
            g - substitute_leaves(g, x=number(x0)) + expected + rng.choice([0, 1e-9]),
        ]
    )

    def fails(x, y, tolerance):
        actual = evaluate_precisely(f, x, y)
        return actual is None or abs(actual - expected) > (1e-11 if tolerance > 0 else 0)

    return ClaimCase(f, f"f = {expected} where x = {x0}", fails, pinned={"x": x0})


def generate_symmetry(rng):
    g, h = generate_formula(rng, rng.randint(1, 7)), generate_formula(rng, rng.randint(1, 3))
    periodic_leaves = call(Op.SIN, X * 2 + 1), call(Op.COS, X), Y
    claim, transform, factor, likely = rng.choice(
        [
            (
                "symmetric(x, y)",
                lambda x, y: (y, x),
                1,
                [g + substitute_leaves(g, x=Y, y=X), substitute_leaves(g, x=X + Y, y=X * Y)],
            ),
            (
                "even(x)",
                lambda x, y: (-x, y),
                1,
                [g * substitute_leaves(g, x=-X), substitute_leaves(g, x=X * X)],
            ),
            (
                "odd(x)",
                lambda x, y: (-x, y),
                -1,
                [g - substitute_leaves(g, x=-X), X * substitute_leaves(g, x=call(Op.ABS, X))],
            ),
            (
                "periodic(x, 2*pi)",
                lambda x, y: (x + 2 * mpmath.pi, y),
                1,
                [generate_formula(rng, 7, periodic_leaves)],
            ),
            (
                "homogeneous(x, y) degree 1",
                None,
                None,
                [X * substitute_leaves(g, x=X / Y, y=Y / X)],
            ),
        ]
    )
    f = rng.choice([g, g, *likely, likely[0] + h])

    def fails(x, y, tolerance):
        x, y = mpmath.mpf(x), mpmath.mpf(y)
        images = (
            [(transform(x, y), factor)]
            if transform
            else [((k * x, k * y), k) for k in (2, 0.5, 16, 1 / 16)]
        )
        actual = evaluate_precisely(f, x, y)
        for image, scale in images:
            shifted = evaluate_precisely(f, *image)
            if actual is None or _exceeds(shifted, scale * actual, max(tolerance, 0)):
                return True
            if _exceeds(scale * actual, shifted, max(tolerance, 0)):
                return True
        return False

    return ClaimCase(f, claim, fails)


@dataclass
class ClaimReport:
    counts: Counter = field(default_factory=Counter)
    failures: list = field(default_factory=list)
    undecided: list = field(default_factory=list)

    def record(self, kind, case, verdict, is_refuted, is_wrong):
        self.counts.update([f"{kind} {verdict.status}", "pairs", *["unrefuted"] * (not is_refuted)])
        self.failures += [(*case, verdict)] * bool(is_wrong)
        self.undecided += [(*case, verdict)] * (verdict.status == "unknown" and not is_refuted)


def _verify_at_points(rng, make, box, report):
    pair = make(rng)
    lines = f"domain x in {list(box[0])}, y in {list(box[1])}\n{pair.claim}"
    (verdict,) = srlang.check(pair.expr, lines)
    draws = [
        [rng.choice([*ends, *(rng.uniform(*ends) for _ in range(4))]) for ends in box]
        for _ in range(30)
    ]
    points = [(pair.pinned.get("x", x), y) for x, y in draws]
    points += [
        (x, x + side * 1e-9) for x, _ in points[:4] for side in (1, -1) if box[1][0] < x < box[1][1]
    ]
    is_refuted = False
    for point in points:
        with suppress(ArgumentTooLargeError):
            is_refuted = is_refuted or (
                pair.inside(*map(mpmath.mpf, point)) and pair.fails(*point, 1e-30)
            )
    is_wrong = verdict.status == "proved" and is_refuted
    if verdict.status == "violated" and "pole" not in verdict.reason:
        x, y = verdict.witness["x"], verdict.witness["y"]
        is_in = (pair.pinned or box[0][0] <= x <= box[0][1]) and box[1][0] <= y <= box[1][1]
        with suppress(ArgumentTooLargeError):
            is_wrong = not (
                is_in and pair.inside(mpmath.mpf(x), mpmath.mpf(y)) and pair.fails(x, y, -1e-30)
            )
    report.record(make.__name__, (pair.expr, lines), verdict, is_refuted, is_wrong)


def _sample_approach(expr, limit_point, y):
    """Return values of `expr` as x tends to `limit_point`: 0 from above, or an infinity."""
    values = []
    for power in 1, 2, 4, 8, 13, 30, 60:
        far = mpmath.mpf(10) ** power * 1.234
        with suppress(ArgumentTooLargeError):
            values.append(
                evaluate_precisely(
                    expr, 1 / far if limit_point == 0 else math.copysign(1, limit_point) * far, y
                )
            )
    return values


def _compute_sympy_limit(expr, limit_point, y):
    """Return SymPy's limit of `expr`, or None on a timeout or a non-numeric result."""
    import sympy

    t = sympy.Symbol("t", positive=True)
    given = {
        "x": 1 / t if limit_point == 0 else t if limit_point > 0 else -t,
        "y": sympy.Rational(y),
    }

    def combine(node, args):
        if args:
            return OPERATORS[node.op].sympy(sympy, *args)
        return given[node.name] if node.name else sympy.Rational(node.value)

    def raise_timeout(*_):
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGVTALRM, raise_timeout)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 1.0)
        return float(sympy.limit(expr.fold(combine), t, sympy.oo))
    except Exception, KeyboardInterrupt:
        return None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def _estimate_limit(values):
    """Return the limit of `values` if they converge or diverge, NaN if undefined, else None."""
    if len(values) < 5:
        return None
    if None in values[-2:]:
        return math.nan if values[-1] is values[-2] else None
    if abs(values[-1] - values[-2]) < 1e-14 * abs(values[-1]):
        return float(values[-1]) if abs(values[-1]) > 1e-20 else None
    if (
        None not in values[-3:]
        and abs(values[-1]) < 1e-14 < 1e9 * abs(values[-3] / (values[-1] or 1e-99)) * 1e-29
    ):
        return 0.0
    is_diverging = None not in values[-3:] and values[-1] / (values[-2] or 1) > 1e3 < abs(
        values[-2]
    )
    return (
        math.copysign(math.inf, values[-1])
        if is_diverging and values[-2] / (values[-3] or 1) > 1e3
        else None
    )


def _verify_limit(rng, report):
    """Check a random limit verdict against samples, and against SymPy if they disagree."""
    limit_point = rng.choice([math.inf, math.inf, -math.inf, 0])
    f = generate_formula(rng, rng.randint(2, 10), rng.choice([(X,), (X, X, Y)]))
    estimate = _estimate_limit(_sample_approach(f, limit_point, 1.5))
    expected = (
        rng.choice([0.0, 1.0, math.inf])
        if estimate is None or math.isnan(estimate) or rng.random() < 0.2
        else estimate
    )
    lines = f"domain x in [0, inf], y in [1, 2]\nlimit f -> {expected!r} as x -> {limit_point}"
    (verdict,) = srlang.check(f, lines)

    def differs(found):
        return found is not None and not math.isclose(found, expected, rel_tol=2e-12)

    ys = (
        [verdict.witness["y"]] if verdict.witness else [1.5, 1, 2][: 1 + 2 * ("y" in f.get_names())]
    )
    found = [_estimate_limit(_sample_approach(f, limit_point, y)) for y in ys]
    is_refuted = any(map(differs, found))
    if verdict.status != "unknown" and (None in found or is_refuted == bool(verdict)):
        exact_limits = [_compute_sympy_limit(f, limit_point, y) for y in ys]
        report.counts["limits put to SymPy"] += 1
        found = [a if b is None or a != a else b for a, b in zip(found, exact_limits, strict=True)]
        if verdict.status == "violated" and any(node.op in _TRIG_OPS for node in f.iter_nodes()):
            # Samples can agree by chance, and both oracles can miss a periodic function's poles.
            found = [None] if None in exact_limits or "undefined" in verdict.reason else found
        is_refuted = any(map(differs, found))
        report.counts["limits that no oracle decides"] += None in found
    is_false_witness = verdict.status == "violated" and None not in found and not is_refuted
    is_false_witness &= "undefined" not in verdict.reason or None not in _sample_approach(
        f, limit_point, ys[0]
    )
    report.record(
        "limit", (f, lines), verdict, is_refuted, is_false_witness or (verdict and is_refuted)
    )


def verify_random_claims(seeds):
    report, kinds = (
        ClaimReport(),
        [generate_comparison, generate_conditional, generate_equation, generate_symmetry, None],
    )
    with mpmath.workprec(_BITS):
        for seed in seeds:
            rng, make = random.Random(seed), kinds[seed % len(kinds)]
            if make is None:
                _verify_limit(rng, report)
                continue
            try:
                _verify_at_points(rng, make, (rng.choice(_RANGES), rng.choice(_RANGES)), report)
            except srlang.SrlangError:  # such as a bound that is an undefined constant
                report.counts["refused"] += 1
    return report
