"""The operator table: each operator is described here, once, and other tables derive from it.

To add one, give it a member of `Op`, an entry here, and its two kernels: an interval extension in
`srlang.interval` and a loop in `srlang.fitting.interpreter`. Tests hold all three against mpmath.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.special import erf

from srlang.expr.expression import Expr, Op, call, hole, number

REALS, NONNEGATIVE, UNIT_RANGE = (-math.inf, math.inf), (0.0, math.inf), (-1.0, 1.0)


class UnitRule(Enum):
    PURE = auto()  # dimensionless arguments and result
    SAME = auto()  # the arguments and the result have one dimension
    PRODUCT = auto()
    QUOTIENT = auto()
    FIXED_POWER = auto()  # the argument's dimension, to the operator's `power`
    POWER = auto()  # the first argument's dimension, to the second, which is dimensionless
    ANY = auto()  # any argument dimension, dimensionless result


@dataclass(frozen=True)
class Operator:
    """An operator's properties. `poles`, `kinks` and `jumps` are zero at those points, or None.

    Everywhere else in its domain the operator is analytic. For a power these fields give the worst
    case: which of them apply depends on the exponent.
    """

    op: Op
    name: str
    numpy: str  # its value, as NumPy source over {0} and {1}
    value: Callable[..., Any]
    sympy: Callable[..., Any]  # takes the sympy module, then the arguments
    partials: tuple[Expr, ...]  # over the arguments A and B and the result Y
    _: KW_ONLY
    aliases: str  # what NumPy, SymPy, PySR and Operon call it, space-separated
    units: UnitRule
    domain: tuple[float, float]  # of the first argument, poles included
    poles: Expr | None
    kinks: Expr | None  # corners and infinite slopes
    jumps: Expr | None  # unless it is a power, it jumps upwards as this rises through zero
    image: tuple[float, float] = REALS  # contains all its values
    power: Fraction = Fraction(1)  # of the unit rule FIXED_POWER
    corner: int = 0  # 1 if its kinks are convex corners between analytic pieces, -1 if concave
    expansion: Expr | None = None  # how the fitter computes it from simpler operators
    public: bool = True

    @property
    def arity(self) -> int:
        return len(self.partials)

    @property
    def margin(self) -> Expr | None:
        """Zero wherever the operator is not analytic, and negative outside a limited domain."""
        return self.poles or self.kinks or self.jumps


A, B, Y = hole("a"), hole("b"), hole("y")
ZERO, ONE = number(0), number(1)
PURE, SAME, PRODUCT, QUOTIENT, FIXED_POWER, POWER, ANY = UnitRule

recip, square, sqrt = partial(call, Op.RECIP), partial(call, Op.SQUARE), partial(call, Op.SQRT)
abs_slope, logabs = partial(call, Op.ABS_SLOPE), partial(call, Op.LOGABS)


def _make_unary(op: Op, derivative: Expr, numpy_name: str = "", **fields: Any) -> Operator:
    """Return the entry for a unary function that both NumPy and SymPy provide."""
    name = op.name.lower()
    numpy_name = numpy_name or name
    source, value = f"np.{numpy_name}({{0}})", getattr(np, numpy_name)
    return Operator(
        op, name, source, value, lambda sp, a: getattr(sp, name)(a), (derivative,), **fields
    )


def _erf(a: Any) -> Any:
    return erf(a)


_MAGNITUDE_OF_POWER = call(Op.EXP, call(Op.POWER_LOG, B, logabs(A)))
_IF_A_IS_LARGER, _IF_B_IS_LARGER = (ONE + abs_slope(A - B)) * 0.5, (ONE - abs_slope(A - B)) * 0.5
_ONE_MINUS_A2 = ONE - square(A)
_HALF_PI = math.nextafter(math.pi / 2, math.inf)
_SMOOTH: dict[str, Any] = {"domain": REALS, "poles": None, "kinks": None, "jumps": None}

# fmt: off
_TABLE = [
    Operator(Op.ADD, "+", "{0} + {1}", np.add, lambda sp, a, b: a + b, (ONE, ONE),
             aliases="add plus", units=SAME, **_SMOOTH),
    Operator(Op.SUB, "-", "{0} - {1}", np.subtract, lambda sp, a, b: a - b, (ONE, -ONE),
             aliases="sub subtract minus −", units=SAME, **_SMOOTH),
    Operator(Op.MUL, "*", "{0}*{1}", np.multiply, lambda sp, a, b: a * b, (B, A),
             aliases="mul mult multiply times × ·", units=PRODUCT, **_SMOOTH),
    Operator(Op.DIV, "/", "{0}/{1}", np.divide, lambda sp, a, b: a / b, (recip(B), -(Y * recip(B))),
             aliases="div divide ÷", units=QUOTIENT, domain=REALS, poles=B, kinks=None, jumps=None),
    Operator(Op.POW, "^", "np.power({0}, {1})", np.power, lambda sp, a, b: a**b,
             (B * call(Op.POW, A, B - 1), Y * call(Op.LOG, A)), aliases="** pow power safe_pow",
             units=POWER, domain=NONNEGATIVE, poles=A, kinks=A, jumps=A,
             expansion=call(Op.POWER_SIGN, A, B) * _MAGNITUDE_OF_POWER),
    Operator(Op.POWABS, "powabs", "np.power(np.abs({0}), {1})",
             lambda a, b: np.power(np.abs(a), b), lambda sp, a, b: sp.Abs(a) ** b,
             (B * call(Op.POWABS, A, B - 1) * abs_slope(A), Y * logabs(A)), aliases="",
             units=POWER, domain=REALS, poles=A, kinks=A, jumps=A, image=NONNEGATIVE,
             expansion=_MAGNITUDE_OF_POWER),
    Operator(Op.AQ, "aq", "np.divide({0}, np.sqrt(1 + np.square({1})))",
             lambda a, b: a / np.sqrt(1 + np.square(b)), lambda sp, a, b: a / sp.sqrt(1 + b**2),
             (call(Op.AQ, 1, B), -(Y * B / (square(B) + 1))), aliases="", units=PURE, **_SMOOTH,
             expansion=A / sqrt(square(B) + 1)),
    Operator(Op.MIN, "min", "np.minimum({0}, {1})", np.minimum, lambda sp, a, b: sp.Min(a, b),
             (_IF_B_IS_LARGER, _IF_A_IS_LARGER), aliases="minimum fmin", units=SAME,
             domain=REALS, poles=None, kinks=A - B, jumps=None, corner=-1),
    Operator(Op.MAX, "max", "np.maximum({0}, {1})", np.maximum, lambda sp, a, b: sp.Max(a, b),
             (_IF_A_IS_LARGER, _IF_B_IS_LARGER), aliases="maximum fmax", units=SAME,
             domain=REALS, poles=None, kinks=A - B, jumps=None, corner=1),
    Operator(Op.NEG, "neg", "-{0}", np.negative, lambda sp, a: -a, (-ONE,),
             aliases="", units=SAME, **_SMOOTH),
    Operator(Op.RECIP, "recip", "np.divide(1, {0})", lambda a: np.divide(1, a),
             lambda sp, a: 1 / a, (-square(Y),), aliases="inv reciprocal", units=FIXED_POWER,
             power=Fraction(-1), domain=REALS, poles=A, kinks=None, jumps=None),
    Operator(Op.ABS, "abs", "np.abs({0})", np.abs, lambda sp, a: sp.Abs(a), (abs_slope(A),),
             aliases="fabs", units=SAME, domain=REALS, poles=None, kinks=A, jumps=None,
             image=NONNEGATIVE, corner=1),
    Operator(Op.SQUARE, "square", "np.square({0})", np.square, lambda sp, a: a**2, (A * 2,),
             aliases="", units=FIXED_POWER, power=Fraction(2), **_SMOOTH, image=NONNEGATIVE),
    Operator(Op.CUBE, "cube", "np.power({0}, 3)", lambda a: np.square(a) * a, lambda sp, a: a**3,
             (square(A) * 3,), aliases="", units=FIXED_POWER, power=Fraction(3), **_SMOOTH,
             expansion=square(A) * A),
    Operator(Op.CBRT, "cbrt", "np.cbrt({0})", np.cbrt,
             lambda sp, a: sp.sign(a) * sp.cbrt(sp.Abs(a)), (recip(square(Y) * 3),),
             aliases="", units=FIXED_POWER, power=Fraction(1, 3),
             domain=REALS, poles=None, kinks=A, jumps=None),
    Operator(Op.SQRTABS, "sqrtabs", "np.sqrt(np.abs({0}))", lambda a: np.sqrt(np.abs(a)),
             lambda sp, a: sp.sqrt(sp.Abs(a)), (abs_slope(A) * recip(Y * 2),),
             aliases="sqrt_abs", units=FIXED_POWER, power=Fraction(1, 2), domain=REALS, poles=None,
             kinks=A, jumps=None, image=NONNEGATIVE, expansion=sqrt(call(Op.ABS, A))),
    Operator(Op.LOGABS, "logabs", "np.log(np.abs({0}))", lambda a: np.log(np.abs(a)),
             lambda sp, a: sp.log(sp.Abs(a)), (recip(A),), aliases="log_abs", units=PURE,
             domain=REALS, poles=A, kinks=None, jumps=None),
    _make_unary(Op.SQRT, recip(Y * 2), aliases="safe_sqrt", units=FIXED_POWER, power=Fraction(1, 2),
              domain=NONNEGATIVE, poles=None, kinks=A, jumps=None, image=NONNEGATIVE),
    _make_unary(Op.EXP, Y, aliases="", units=PURE, **_SMOOTH, image=NONNEGATIVE),
    _make_unary(Op.LOG, recip(A), aliases="ln safe_log", units=PURE,
              domain=NONNEGATIVE, poles=A, kinks=None, jumps=None),
    _make_unary(Op.SIN, call(Op.COS, A), aliases="", units=PURE, **_SMOOTH, image=UNIT_RANGE),
    _make_unary(Op.COS, -call(Op.SIN, A), aliases="", units=PURE, **_SMOOTH, image=UNIT_RANGE),
    _make_unary(Op.TAN, square(Y) + 1, aliases="", units=PURE,
              domain=REALS, poles=call(Op.COS, A), kinks=None, jumps=None),
    _make_unary(Op.ASIN, recip(sqrt(_ONE_MINUS_A2)), "arcsin", aliases="arcsin", units=PURE,
              domain=UNIT_RANGE, poles=None, kinks=_ONE_MINUS_A2, jumps=None,
              image=(-_HALF_PI, _HALF_PI)),
    _make_unary(Op.ACOS, -recip(sqrt(_ONE_MINUS_A2)), "arccos", aliases="arccos", units=PURE,
              domain=UNIT_RANGE, poles=None, kinks=_ONE_MINUS_A2, jumps=None,
              image=(0.0, 2 * _HALF_PI)),
    _make_unary(Op.ATAN, recip(square(A) + 1), "arctan", aliases="arctan", units=PURE, **_SMOOTH,
              image=(-_HALF_PI, _HALF_PI)),
    _make_unary(Op.SINH, call(Op.COSH, A), aliases="", units=PURE, **_SMOOTH),
    _make_unary(Op.COSH, call(Op.SINH, A), aliases="", units=PURE, **_SMOOTH,
                image=(1.0, math.inf)),
    _make_unary(Op.TANH, ONE - square(Y), aliases="", units=PURE, **_SMOOTH, image=UNIT_RANGE),
    _make_unary(Op.ASINH, recip(sqrt(square(A) + 1)), "arcsinh", aliases="arcsinh", units=PURE,
              **_SMOOTH),
    _make_unary(Op.ACOSH, recip(sqrt(square(A) - 1)), "arccosh", aliases="arccosh", units=PURE,
              domain=(1.0, math.inf), poles=None, kinks=A - 1, jumps=None),
    _make_unary(Op.ATANH, recip(_ONE_MINUS_A2), "arctanh", aliases="arctanh", units=PURE,
              domain=UNIT_RANGE, poles=_ONE_MINUS_A2, kinks=None, jumps=None),
    _make_unary(Op.SIGN, ZERO, aliases="sgn", units=ANY,
              domain=REALS, poles=None, kinks=None, jumps=A, image=UNIT_RANGE),
    Operator(Op.STEP, "step", "np.heaviside({0}, 1.0)", lambda a: np.heaviside(a, 1.0),
             lambda sp, a: sp.Heaviside(a, 1), (ZERO,), aliases="", units=ANY,
             domain=REALS, poles=None, kinks=None, jumps=A, image=(0.0, 1.0)),
    Operator(Op.ERF, "erf", "np.vectorize(math.erf, otypes=[float])({0})", _erf,
             lambda sp, a: sp.erf(a), (call(Op.EXP, -square(A)) * 2 / sqrt(math.pi),),
             aliases="", units=PURE, **_SMOOTH, image=UNIT_RANGE),
    Operator(Op.SIGMOID, "sigmoid", "np.divide(1, 1 + np.exp(np.negative({0})))",
             lambda a: 1 / (1 + np.exp(-a)), lambda sp, a: 1 / (1 + sp.exp(-a)),
             (Y * call(Op.SIGMOID, -A),), aliases="expit logistic", units=PURE, **_SMOOTH,
             image=(0.0, 1.0)),
    # These occur only in derivatives and in the fitter's expansions.
    Operator(Op.ABS_SLOPE, "abs_slope", "", np.sign, lambda sp, a: sp.sign(a), (ZERO,), aliases="",
             units=ANY, domain=REALS, poles=A, kinks=None, jumps=None, public=False),
    Operator(Op.POWER_LOG, "power_log", "", lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b),
             lambda sp, a, b: a * b, (B, A), aliases="", units=PRODUCT, **_SMOOTH, public=False),
    Operator(Op.POWER_SIGN, "power_sign", "", lambda a, b: np.power(np.where(a < 0, -1.0, 1.0), b),
             lambda sp, a, b: sp.sign(a) ** b, (ZERO, ZERO), aliases="", units=PURE,
             domain=NONNEGATIVE, poles=None, kinks=None, jumps=A, public=False),
]
# fmt: on

OPERATORS: Mapping[Op, Operator] = {operator.op: operator for operator in _TABLE}
BY_NAME: Mapping[str, Operator] = {o.name: o for o in _TABLE if o.public}
BY_ALIAS: Mapping[str, Operator] = {word: o for o in _TABLE for word in o.aliases.split()}


def find_operator(word: str) -> Operator | None:
    """Return the operator whose name or alias is `word`, ignoring case, or None."""
    return BY_NAME.get(word.lower()) or BY_ALIAS.get(word.lower())


def tabulate_by_op(read: Callable[[Operator], Any]) -> np.ndarray:
    """Return an array of `read(operator)` indexed by `Op`, with zeros for leaves."""
    column = np.array([read(operator) for operator in _TABLE])
    table = np.zeros((len(Op), *column.shape[1:]), column.dtype)
    table[list(OPERATORS)] = column
    return table


def substitute(template: Expr, node: Expr) -> Expr:
    """Return `template`, such as `poles`, with A, B and Y bound to the arguments and `node`."""
    parts = {A: node.args[0], B: node.args[-1], Y: node}
    return template.map_leaves(lambda leaf: parts.get(leaf, leaf))


def evaluate(
    expr: Expr,
    values: Mapping[str, Any],
    parameters: Mapping[str, Any] | None = None,
    buffers: Sequence[np.ndarray] = (),
) -> Any:
    """Evaluate `expr` with NumPy, looking up variables and holes in `values`.

    Named parameters use their stored values unless `parameters` is given. With one of `buffers` per
    stack level, little is allocated, and the result may be the first buffer.
    """
    stack: list[Any] = []
    with np.errstate(all="ignore"):
        for node in expr.iter_nodes():
            if node.args:
                function, first = OPERATORS[node.op].value, len(stack) - len(node.args)
                args = stack[first:]
                in_place = (
                    buffers and isinstance(function, np.ufunc) and args[0].ndim + args[-1].ndim
                )
                stack[first:] = [
                    function(*args, out=buffers[first]) if in_place else function(*args)
                ]
            elif node.op in (Op.VARIABLE, Op.HOLE):
                stack.append(values[node.name])
            elif node.op == Op.SHARED and parameters is not None:
                stack.append(parameters[node.name])
            else:
                stack.append(np.float64(node.value))
    return stack[0]
