"""Random claims at magnitudes from 1e-30 to 1e30, on wide and on disconnected regions.

Three properties are checked: mpmath finds no counterexample to a proved claim; a claim that is
proved on a region is not violated on a subregion; and scaling both the formula and the claim by a
positive constant keeps the verdict. The mpmath oracle, which is slow, runs only on proved claims.
"""

import math
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise

import mpmath

from srlang.errors import SrlangError
from srlang.expr.expression import Expr, Op, call, number
from srlang.language import load_constraints
from srlang.proving.verification import verify_statements
from tests.claim_oracle import X, Y, evaluate_precisely, generate_formula, substitute_leaves
from tests.prover_oracle import ArgumentTooLargeError

_BITS, _POINT_COUNT = 1200, 14
_INF = math.inf
_GAPS = {
    "x^2 > 1": lambda x, y: x * x > 1,
    "abs(x - 1) >= 0.5": lambda x, y: abs(x - 1) >= 0.5,
    "(x - y)^2 > 0.25": lambda x, y: (x - y) ** 2 > 0.25,
    "sin(x) > 0.5": lambda x, y: mpmath.sin(x) > 0.5,
    "x < y": lambda x, y: x < y,
}


@dataclass(frozen=True)
class Case:
    """`claim` has `{}` in place of `target`, its only term that scales with the formula."""

    kind: str
    expr: Expr
    claim: str
    box: tuple
    has_counterexample: object  # of (expr, points): whether mpmath refutes the claim there
    target: Expr = field(default_factory=lambda: number(0))
    condition: str = ""

    def write_constraints(self):
        (a, b), (c, d) = self.box
        where = f" where {self.condition}" if self.condition else ""
        claim = self.claim.format(f"({self.target})")
        return f"domain x in [{a!r}, {b!r}], y in [{c!r}, {d!r}]\n{claim}{where}"

    def check(self):
        loaded = load_constraints(self.write_constraints(), ["x", "y"])
        return verify_statements(loaded, [self.expr], ["x", "y"], {})[0]


def draw_magnitude(rng):
    return float(f"{10 ** rng.uniform(-30, 30):.3g}")


def draw_coefficient(rng):
    size = draw_magnitude(rng) if rng.random() < 0.5 else rng.choice([1, 2, 0.3, 5])
    return number(size * rng.choice([1, 1, -1]))


def draw_range(rng, is_bounded=False):
    low, high = sorted([draw_magnitude(rng), draw_magnitude(rng)])
    ranges = [(1, 5), (0, 3), (-3, 3), (0, 100), (0, high), (low, 2 * high), (-high, high)]
    return rng.choice(ranges + ([] if is_bounded else [(0, _INF), (low, _INF)]))


def draw_value(rng, extent):
    """An end, a uniform value, or a value at a log-uniform distance from the point nearest to 0."""
    low, high = max(extent[0], -1e35), min(extent[1], 1e35)
    offset = rng.choice([1, 1, -1]) * rng.choice([draw_magnitude(rng), rng.uniform(0, 4)])
    nearby = min(max(low, 0), high) + offset
    return min(max(rng.choice([low, high, rng.uniform(low, high), nearby, nearby]), low), high)


def draw_formula(rng, max_size, leaves=(X, Y)):
    expr = generate_formula(rng, rng.randint(1, max_size), leaves)
    return draw_coefficient(rng) * expr if rng.random() < 0.6 else expr


def is_below(a, b):
    """Whether `a < b` by more than mpmath's round-off, or one of them is undefined."""
    return a is None or b is None or b - a > 1e-150 * (abs(a) + abs(b)) + 1e-200


def draw_shape(rng):
    condition = rng.choice(["", *_GAPS])
    pole = rng.choice([X, X - 1, X - Y])
    likely = [number(-1) / pole, number(1) / (pole * pole), X - call(Op.SIGN, pole) * 2, X * X * X]
    expr = (
        draw_coefficient(rng) * rng.choice(likely) if rng.random() < 0.4 else draw_formula(rng, 6)
    )
    shape = rng.choice(["monotone_inc", "monotone_dec", "convex", "concave"])
    sign = 1 if shape in ("monotone_inc", "convex") else -1

    def has_counterexample(expr, points):
        y = points[0][1]
        xs = sorted({x for x, _ in points if not condition or _GAPS[condition](x, y)})
        means = [evaluate_precisely(expr, x, y) for x in xs]
        if None in means:
            return True
        if shape in ("convex", "concave"):
            means = [(b - a) / (v - u) for (u, a), (v, b) in pairwise(zip(xs, means, strict=True))]
        return any(is_below(sign * b, sign * a) for a, b in pairwise(means))

    box = draw_range(rng), draw_range(rng, is_bounded=True)
    if condition and rng.random() < 0.7:
        box = rng.choice([(-3, 3), (-10, 10), (-1e20, 1e20)]), (0, 1)  # it spans the gaps
    return Case("shape", expr, f"{shape}(x)", box, has_counterexample, condition=condition)


def draw_exponential_sum(rng):
    unit, terms = draw_magnitude(rng) if rng.random() < 0.3 else 1, []
    for _ in range(rng.randint(2, 3)):
        decay = call(Op.EXP, X * (unit * rng.choice([-0.08, -1.5, -1, -0.3, 0.2])))
        power = call(Op.POW, X + 1, rng.choice([-2, -0.5, 0.5, 1]))
        term = rng.choice([decay, decay, decay, power, decay * power, call(Op.POW, 0.5, X)])
        terms.append(term * rng.choice([1, 1, -1, -1, 2, -0.5]))
    return draw_coefficient(rng) * sum(terms[1:], terms[0])


def draw_tail_shape(rng):
    case = draw_shape(rng)
    box = (rng.choice([0, 1, 50]), _INF), case.box[1]
    return case if case.condition else replace(case, expr=draw_exponential_sum(rng), box=box)


def draw_bound(rng):
    is_tail = rng.random() < 0.5
    expr = draw_exponential_sum(rng) if is_tail else draw_formula(rng, 6)
    target = rng.choice([number(0), draw_coefficient(rng), draw_formula(rng, 2)])
    box = (rng.choice([0, 1]), _INF) if is_tail else draw_range(rng), draw_range(rng)

    def has_counterexample(expr, points):
        return any(
            is_below(evaluate_precisely(expr, *p), evaluate_precisely(target, *p)) for p in points
        )

    return Case("bound", expr, "f >= {}", box, has_counterexample, target)


def draw_offset_case(rng, kind, claim, vanishing, x):
    """The formula is `target + offset` at `x`, so the claim is false where the offset shows."""
    target = rng.choice([number(0), draw_coefficient(rng), Y, draw_formula(rng, 2, (Y,))])
    offset = rng.choice([number(0), draw_coefficient(rng), draw_coefficient(rng) * Y])
    factor = rng.choice([call(Op.EXP, Y), Y, draw_formula(rng, 3, (Y,))])

    def has_counterexample(expr, points):
        return any(
            evaluate_precisely(expr, x, y) is None
            or abs(evaluate_precisely(offset, x, y))
            > 1e-11 * abs(evaluate_precisely(target, x, y)) + 1e-300
            for _, y in points
        )

    box = (1, 5), draw_range(rng)
    return Case(kind, factor * vanishing + target + offset, claim, box, has_counterexample, target)


def draw_equation(rng):
    return draw_offset_case(rng, "equation", "f = {} where x = 1", X - 1, 1)


def draw_limit(rng):
    return draw_offset_case(rng, "limit", "limit f -> {} as x -> inf", number(1) / X, 2)


def draw_symmetry(rng):
    near_one = 1 + rng.choice([0, 0, 1e-13, 1e-10])
    small, large = draw_coefficient(rng), draw_coefficient(rng)
    claim, move, factor, likely = rng.choice(
        [
            (
                "homogeneous(x, y) degree 1",
                lambda x, y: (2 * x, 2 * y),
                2,
                [
                    small * call(Op.LOG, Y) * X,
                    X * call(Op.EXP, small * call(Op.LOG, X / Y)),
                    large * (call(Op.POW, X, near_one) - X),
                    large * call(Op.POW, X, 0.3) * call(Op.POW, Y, 0.7) + small * X,
                    X * substitute_leaves(draw_formula(rng, 4), x=X / Y, y=Y / X),
                ],
            ),
            (
                "periodic(x, 2*pi)",
                lambda x, y: (x + 2 * mpmath.pi, y),
                1,
                [
                    large * (call(Op.SIN, X * near_one) - call(Op.SIN, X)),
                    call(Op.SIN, X * draw_magnitude(rng)),
                    draw_formula(rng, 5, (call(Op.SIN, X), call(Op.COS, X * 2), Y)),
                ],
            ),
            ("even(x)", lambda x, y: (-x, y), 1, [large * X * X + small * X, large * X * X]),
        ]
    )

    def has_counterexample(expr, points):
        """Relative to the largest of nearby values, since an inexact symmetry moves the zeros."""
        for x, y in points:
            if x == 0 and "pi" in claim:
                continue  # mpmath's sin(2*pi) is not 0, which a jump or a root would show
            here, there = evaluate_precisely(expr, x, y), evaluate_precisely(expr, *move(x, y))
            if here is None or there is None:
                return True
            size = max(
                abs(evaluate_precisely(expr, x + step, y) or 0) for step in (0, 0.3, 0.7, 0.3 * x)
            )
            if abs(there - factor * here) > 1e-8 * size + 1e-200:
                return True
        return False

    box = draw_range(rng, is_bounded=True), draw_range(rng, is_bounded=True)
    expr = rng.choice([*likely, draw_formula(rng, 5)])
    return Case("symmetry", expr, claim, box, has_counterexample)


_GENERATORS = draw_shape, draw_bound, draw_equation, draw_limit, draw_symmetry, draw_tail_shape


def draw_subrange(rng, extent):
    low, high = sorted(draw_value(rng, extent) for _ in range(2))
    return (low, high) if low < high else extent


@dataclass
class ScaledTally:
    counts: Counter = field(default_factory=Counter)
    faults: list = field(default_factory=list)


def _list_faults(rng, case, verdict):
    # A power of two scales the numbers of the claim exactly, so it is the same claim.
    scale = number(2.0 ** rng.randint(-100, 100))
    target = case.target if case.target == number(0) else scale * case.target
    scaled = replace(case, expr=scale * case.expr, target=target).check()
    if verdict.status != scaled.status:
        yield f"it is {verdict}, but scaled by {scale} it is {scaled}"
    if verdict.status != "proved":
        return
    points = [[mpmath.mpf(draw_value(rng, r)) for r in case.box] for _ in range(_POINT_COUNT)]
    part = replace(case, box=tuple(draw_subrange(rng, extent) for extent in case.box))
    for subset in (points, points[:4], points[4:8], points[8:]):
        with suppress(ArgumentTooLargeError):
            if case.has_counterexample(case.expr, subset):
                yield f"mpmath refutes it at one of {[tuple(map(float, p)) for p in subset]}"
            break
    with suppress(SrlangError):  # the subregion has no point that meets the condition
        if (on_part := part.check()).status == "violated":
            yield f"on {part.box} it is {on_part}"


def judge_scaled_claim(seed, tally):
    rng = random.Random(seed)
    case = _GENERATORS[seed % len(_GENERATORS)](rng)
    try:
        verdict = case.check()
    except SrlangError:  # such as a bound that is an undefined constant
        tally.counts["refused"] += 1
        return
    tally.counts.update(["pairs", f"{case.kind} {verdict.status}"])
    with mpmath.workprec(_BITS), suppress(SrlangError):
        for fault in _list_faults(rng, case, verdict):
            tally.faults.append((seed, str(case.expr), case.write_constraints(), fault))
