"""An oracle for the prover, without intervals or derivatives: NumPy samples, mpmath confirms."""

import contextlib
import itertools
import math

import mpmath
import numpy as np

from srlang.expr.expression import Op, call
from srlang.expr.operators import OPERATORS, evaluate
from srlang.language.statements import Shape

_LINES, _POINTS_PER_LINE = 32, 128
_ENDPOINT_OFFSETS = 10.0 ** -np.arange(2.0, 8.0)
_BITS = 400
_MAX_ARGUMENT = 1e15  # mpmath would take long over exp, sin or a power of much more

_EXACT = {
    Op.ADD: lambda a, b: a + b,
    Op.SUB: lambda a, b: a - b,
    Op.MUL: lambda a, b: a * b,
    Op.DIV: lambda a, b: a / b,
    Op.POW: lambda a, b: a**b,
    Op.POWABS: lambda a, b: abs(a) ** b,
    Op.AQ: lambda a, b: a / mpmath.sqrt(1 + b * b),
    Op.MIN: min,
    Op.MAX: max,
    Op.STEP: lambda a: mpmath.mpf(a >= 0),
    Op.ABS_SLOPE: mpmath.sign,
    Op.NEG: lambda a: -a,
    Op.RECIP: lambda a: 1 / a,
    Op.ABS: abs,
    Op.SQUARE: lambda a: a * a,
    Op.CUBE: lambda a: a**3,
    Op.CBRT: lambda a: mpmath.sign(a) * mpmath.cbrt(abs(a)),
    Op.SQRTABS: lambda a: mpmath.sqrt(abs(a)),
    Op.LOGABS: lambda a: mpmath.log(abs(a)),
}
_KEEP_ZERO = (Op.ABS, Op.SQUARE, Op.CUBE, Op.SQRT, Op.CBRT, Op.SQRTABS, Op.DIV, Op.AQ, Op.NEG)
_SLOW = (
    Op.EXP,
    Op.SINH,
    Op.COSH,
    Op.TANH,
    Op.POW,
    Op.POWABS,
    Op.SIN,
    Op.COS,
    Op.TAN,
    Op.SIGMOID,
    Op.ERF,
)


class ArgumentTooLargeError(Exception):
    """An argument is too large for mpmath to evaluate in reasonable time."""


def apply_exact(op, args):
    """The operator's value in mpmath, or None where it is undefined over the reals."""
    try:
        value = (_EXACT.get(op) or getattr(mpmath, op.name.lower()))(*args)
    except ZeroDivisionError:
        return None
    return value if isinstance(value, mpmath.mpf) and mpmath.isfinite(value) else None


def evaluate_exact(expr, point):
    def combine(node, args):
        if not args:
            return mpmath.mpf(point[node.name] if node.op == Op.VARIABLE else node.value)
        if any(arg is None for arg in args):
            return None
        if node.op in _SLOW and abs(args[-1]) > _MAX_ARGUMENT:
            raise ArgumentTooLargeError
        return apply_exact(node.op, args)

    return expr.fold(combine)


def _is_nonzero(exponent, point):
    with contextlib.suppress(ArgumentTooLargeError):
        return bool((point or not exponent.get_names()) and evaluate_exact(exponent, point))


def find_divisors(expr, point=None):
    """The subexpressions that make the formula undefined by being zero, and their factors."""
    pending = []
    for node in expr.iter_nodes():
        is_power = node.op in (Op.POW, Op.POWABS)
        if node.op in (Op.DIV, Op.RECIP, Op.LOG, Op.LOGABS):
            pending.append(node.args[-1])
        elif node.op == Op.TAN:
            pending.append(call(Op.COS, *node.args))
        elif is_power and node.args[1].op == Op.NUMBER and node.args[1].value < 0:
            pending.append(node.args[0])
    for node in pending:
        keeps_zero = node.op in (Op.POW, Op.POWABS) and _is_nonzero(node.args[1], point)
        if node.op == Op.MUL:
            pending += node.args
        elif keeps_zero or node.op in _KEEP_ZERO:
            pending.append(node.args[0])
    return pending


def evaluate_grid(expr, columns):
    """Evaluate `expr` on `columns` with NumPy, giving NaN wherever any step is not finite."""

    def combine(node, args):
        if not args:
            return columns[node.name] if node.op == Op.VARIABLE else np.float64(node.value)
        value = OPERATORS[node.op].value(*args) + 0 * args[0] + 0 * args[-1]
        return value + 0 * value

    with np.errstate(all="ignore"):
        return expr.fold(combine) + np.zeros((_LINES, max(c.shape[1] for c in columns.values())))


def _map_to_range(lo, hi, fractions):
    """Map `fractions` in [0, 1] to [lo, hi]. An unbounded range is cut off at about 1e4."""
    if math.isfinite(lo) and math.isfinite(hi):
        return np.clip(lo + (hi - lo) * fractions, lo, hi)
    start, end = (np.arcsinh(np.clip(bound, -1e4, 1e4)) for bound in (lo, hi))
    return np.clip(np.sinh(start + (end - start) * fractions), lo, hi)


def make_grid(region, along, rng):
    """Return columns that broadcast to lines in `along`, through corners, edges and interior."""
    columns = {}
    for name, (lo, hi) in region.items():
        if name == along:
            even = np.linspace(0, 1, _POINTS_PER_LINE)
            values = _map_to_range(
                lo, hi, np.concatenate([even, _ENDPOINT_OFFSETS, 1 - _ENDPOINT_OFFSETS])
            )
            columns[name] = np.unique([*values, np.clip(0, lo, hi)])[None, :]
        else:
            values = _map_to_range(lo, hi, np.clip(rng.uniform(-0.35, 1.35, _LINES), 0, 1))
            columns[name] = np.where(rng.random(_LINES) < 0.1, np.clip(0, lo, hi), values)[:, None]
    return columns


def _get_point(columns, row, column):
    return {name: float(c[row % c.shape[0], column % c.shape[1]]) for name, c in columns.items()}


def compute_divided_difference(expr, base, values):
    """Return the divided difference over `values` (a list per variable) and its error bound."""
    total = noise = mpmath.mpf(0)
    for chosen in itertools.product(*values.values()):
        weight = mpmath.mpf(1)
        for x, xs in zip(chosen, values.values(), strict=True):
            gaps = [mpmath.mpf(x) - other for other in xs if other != x]
            weight *= math.factorial(len(gaps)) / mpmath.fprod(gaps)
        value = evaluate_exact(expr, base | dict(zip(values, chosen, strict=True)))
        if value is None:
            return None, None
        total, noise = total + weight * value, noise + abs(weight) * (1 + abs(value))
    return total, noise * mpmath.mp.eps * 2**60


def violates_bounds(constraint, value, noise):
    """Return whether `value` violates the bounds: `noise` widens closed ones, narrows open."""
    low, high = constraint.bounds
    if value is None:
        return True
    if constraint.strict:
        return value <= low + noise or value >= high - noise
    return value < low - noise or value > high + noise


def _crosses_pole(expr, a, b, are_neighbours=False):
    for divisor in find_divisors(expr, a if are_neighbours else None):
        values = evaluate_exact(divisor, a), evaluate_exact(divisor, b)
        may_jump = any(node.op in (Op.SIGN, Op.STEP) for node in divisor.iter_nodes())
        if None in values or (values[0] * values[1] < 0 and not may_jump):
            return True
    return False


def _compute_grid_differences(constraint, y, columns, along):
    """The divided differences of neighbouring samples, and their rounding errors."""
    x, mean, noise = columns[along], y, np.abs(y) * 1e-15 + 1e-300
    for name in set(constraint.by) - {along}:
        gaps = np.diff(columns[name], axis=0)
        mean, noise = np.diff(mean, axis=0) / gaps, 2 * noise[1:] / np.abs(gaps)
    for step in range(1, constraint.by.count(along) + 1):
        gaps = (x[:, step:] - x[:, :-step]) / step
        mean, noise = np.diff(mean) / gaps, 2 * noise[:, 1:] / gaps
    return np.where(np.isfinite(mean), mean, np.nan), noise


def _iter_candidates(expr, constraint, columns, along):
    """Yield (point, values) pairs at which the constraint fails in float64."""
    y, x, order = evaluate_grid(expr, columns), columns[along][0], constraint.by.count(along)
    for row, column in np.argwhere(np.isnan(y))[:: max(1, np.isnan(y).sum() // 8)]:
        yield _get_point(columns, row, column), {}
    low, high = constraint.bounds
    with np.errstate(all="ignore"):
        mean, noise = _compute_grid_differences(constraint, y, columns, along)
        excess = np.nan_to_num(np.fmax(low - mean, mean - high), nan=-np.inf, neginf=-np.inf)
        significance = np.nan_to_num(excess / noise, nan=-np.inf)
    if mean.size == 0:
        return
    indices = [np.unravel_index(score.argmax(), mean.shape) for score in (excess, significance)]
    runs = [
        (row, x[column : column + order + 1]) for row, column in indices if excess[row, column] >= 0
    ]
    if constraint.strict and order:  # a tie looks like round-off, all along a line
        row = (np.abs(significance) < 10).sum(axis=1).argmax()
        runs.append((row, x[np.linspace(0, len(x) - 1, order + 1).astype(int)]))
    for row, run in runs:
        values = {name: columns[name][row : row + 2, 0].tolist() for name in constraint.by}
        values |= {along: run.tolist()} if order else {}
        if all(len(set(each)) == len(each) for each in values.values()):
            yield _get_point(columns, row, 0) | {along: float(run[0])}, values


def _is_refuted_at(expr, constraint, precisions, point, values):
    found = []
    for bits in precisions:
        with mpmath.workprec(bits):
            value, noise = compute_divided_difference(expr, point, values)
            found.append(value)
            if value is not None and len(values) < len(set(constraint.by)):
                return False  # a point that only overflowed
            if not violates_bounds(constraint, value, noise if values else 0):
                return False
            is_tie = value is not None and any(abs(value - b) <= noise for b in constraint.bounds)
    if None not in found and not is_tie and abs(found[0] - value) > abs(value) / 2:
        return False  # it shrinks with more bits: round-off, as in cbrt(log(x/x))
    return not is_tie or _is_moderate(expr, point)


def _is_moderate(expr, point):
    """Return whether all subexpressions are moderate, so a tie is not lost precision."""
    sizes = [abs(evaluate(node, point)) for node in expr.iter_nodes()]
    return all(size == 0 or 1e-100 < size < 1e3 for size in sizes)


def _is_refuted_nearby(expr, constraint, point):
    """Test a derivative bound by one-sided differences, for a variable with a single value."""

    def compute_excess(step):
        values = {
            name: [point[name] + k * step for k in range(constraint.by.count(name) + 1)]
            for name in constraint.by
        }
        value, noise = compute_divided_difference(expr, point, values)
        low, high = constraint.bounds
        return 0 if value is None else max(low - value, value - high) - noise

    # An excess that shrinks with the step is truncation error, as that of |x|^1.01 at 0.
    steps = [(sign * mpmath.mpf(2) ** -150, sign * mpmath.mpf(2) ** -100) for sign in (1, -1)]
    return any(
        compute_excess(short) > max(1e-3, 0.99 * compute_excess(long)) for short, long in steps
    )


def _iter_pole_brackets(expr, columns):
    for divisor in find_divisors(expr):
        y = np.nan_to_num(evaluate_grid(divisor, columns))
        if y.min() < 0 < y.max():
            yield [
                _get_point(columns, *np.unravel_index(i, y.shape)) for i in (y.argmin(), y.argmax())
            ]


def find_refutation(expr, constraint, region, rng, high_precision=True):
    """Return the arguments of a sampled violation of `constraint`, or None.

    A tie or a marginally undefined step may be round-off: `high_precision` retests with more bits.
    """
    precisions = (*range(_BITS, _BITS + 12), 20 * _BITS) if high_precision else (_BITS,)
    along = constraint.by[0] if constraint.by else max(region, key=expr.get_names().count)
    columns = make_grid(region, along, rng)
    trials = [
        (_is_refuted_at, constraint, precisions, *s)
        for s in _iter_candidates(expr, constraint, columns, along)
    ]
    trials += [(_crosses_pole, *ends) for ends in _iter_pole_brackets(expr, columns)]
    if constraint.shape == Shape.BOUNDS and any(len(set(region[n])) == 1 for n in constraint.by):
        trials += [
            (_is_refuted_nearby, constraint, _get_point(columns, i, 40 * i + 20)) for i in range(3)
        ]
    for trial, *arguments in trials:
        with mpmath.workprec(_BITS), contextlib.suppress(ArgumentTooLargeError):
            if trial(expr, *arguments):
                return arguments
    return None


def _fails_at_witness(expr, constraint, region, witness, others):
    if evaluate_exact(expr, witness) is None:
        return True
    if len(others) == 2 and _crosses_pole(expr, *others, are_neighbours=True):
        return True
    values = {}
    for name in set(constraint.by):
        x, order = mpmath.mpf(witness[name]), constraint.by.count(name)
        step = (abs(x) or 1) * mpmath.mpf(2) ** (-mpmath.mp.prec // 4)
        step = -step if region[name][0] < x == region[name][1] else step
        values[name] = [x + k * step for k in range(order + 1)]
        if others:
            ends = [x, *(mpmath.mpf(other[name]) for other in others)]
            values[name] = ends if len(ends) > order else [*ends, sum(ends) / 2]
            if len(set(values[name])) != order + 1:
                return False
    value, noise = compute_divided_difference(expr, witness, values)
    if constraint.strict and value is not None:
        # A derivative that touches an open bound is only met to within the step.
        slack = abs(step) ** 0.25 if constraint.shape == Shape.BOUNDS and constraint.by else 0
        return violates_bounds(constraint, value, noise + slack)
    return violates_bounds(constraint, value, 0 if mpmath.mp.prec > _BITS else noise)


def confirm_witness(expr, verdict, region):
    """Return whether mpmath confirms the violation in `verdict`, or None if undecidable."""
    points = (verdict.witness, *verdict.others)
    if not all(region[name][0] <= p[name] <= region[name][1] for p in points for name in p):
        return False
    for bits in (_BITS, 20 * _BITS):
        with mpmath.workprec(bits):
            try:
                if _fails_at_witness(expr, verdict.constraint, region, points[0], points[1:]):
                    return True
            except ArgumentTooLargeError:
                return None
    # No difference shows beside a value with more digits than mpmath was given.
    return None if abs(evaluate_exact(expr, points[0]) or 0) > 2 ** (10 * _BITS) else False
