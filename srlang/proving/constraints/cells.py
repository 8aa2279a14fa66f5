"""Cells: the interval and the fact flags of one step of a program on one box.

A derivative's formula may be undefined where the function itself is defined, as that of sqrt(x) is
at 0. There a step counts as *some* real number in its cell, and a step that is defined nowhere as
any real number. The chain rule then encloses the true derivative at all but a few points of every
line, which suffices for the mean value theorem on a continuous function.
"""

import numpy as np

from srlang.compiled import inline, inner, make_record_dtype
from srlang.expr.expression import Op
from srlang.expr.operators import REALS, A, B, UnitRule, tabulate_by_op
from srlang.interval.arithmetic import INF
from srlang.interval.extension import apply_interval

# `inputs` has a bit for each variable that the step depends on.
CELL = make_record_dtype(lo=np.float64, hi=np.float64, facts=np.int64, inputs=np.int64)
Cell = np.record

DEFINED = 1  # defined and continuous on the whole box, and so are all steps below it
ANALYTIC = 2  # and analytic inside it
NOWHERE = 4  # defined at no point of the box

# Where a step can be zero, which its interval does not say when it ends at 0. A *line* runs along
# the variable that the constraint is about.
NONZERO = 8
NONZERO_INSIDE = 16  # zero only on the box's faces
NONZERO_ON_LINES = 32  # zero only at the ends of a line, or on lines that do not matter
ISOLATED_ZEROS = 64  # on every line
RARELY_ZERO = 128  # on no part of the box that has a volume
NEVER_ZERO = NONZERO | NONZERO_INSIDE | NONZERO_ON_LINES | ISOLATED_ZEROS | RARELY_ZERO

JUMPS = 256  # it may jump, yet it counts as DEFINED; the steps above it do not inherit this
TIMES_PI = 512  # it is a product with the factor pi


def make_op_mask(*ops: Op) -> np.ndarray:
    return np.isin(np.arange(len(Op)), ops)


# The singularities that a proof must check come from the operator table.
IS_POWER = tabulate_by_op(lambda o: o.units is UnitRule.POWER)
HAS_LIMITED_DOMAIN = tabulate_by_op(lambda o: o.domain != REALS)
DOMAIN = tabulate_by_op(lambda o: o.domain)
HAS_POLES = tabulate_by_op(lambda o: o.poles is not None)
HAS_JUMPS = tabulate_by_op(lambda o: o.jumps is not None)
CORNER = tabulate_by_op(lambda o: o.corner)
_IS_NONSMOOTH = tabulate_by_op(lambda o: bool(o.kinks or o.jumps))
_AT_ZERO_A, _AT_ZERO_B, AT_TIES = (
    tabulate_by_op(lambda o, margin=margin: o.margin == margin)  # type: ignore[misc]
    for margin in (A, B, A - B)
)
_AT_ENDS = tabulate_by_op(lambda o: o.domain != REALS and o.margin != A)

# These only shorten proofs, so an operator may be left out.
_ODD = (Op.CBRT, Op.ASIN, Op.ATAN, Op.SINH, Op.TANH, Op.ASINH, Op.ATANH, Op.ERF, Op.SIGN)
_POWERS = (Op.ABS, Op.SQRT, Op.SQRTABS, Op.POW, Op.POWABS, Op.RECIP, Op.SQUARE, Op.CUBE)
KEEPS_SIGN = make_op_mask(*_ODD)
KEEPS_ZEROS = make_op_mask(*_ODD, *_POWERS, Op.NEG, Op.ABS_SLOPE, Op.AQ)


@inline
def has_facts(cell: Cell, facts: int) -> bool:
    return cell.facts & facts == facts


@inline
def get_sign(cell: Cell) -> int:
    """Return 1 if `cell` is nonnegative, -1 if it is nonpositive, and 0 if it may be either."""
    return 1 if cell.lo >= 0 else -1 if cell.hi <= 0 else 0


@inline
def is_integer(cell: Cell) -> bool:
    return cell.lo == cell.hi == np.floor(cell.lo)


@inline
def is_goal_proved(cell: Cell, required: int) -> bool:
    """Return whether `cell` is nonnegative and has the zero facts in `required`."""
    return cell.lo >= 0 and has_facts(cell, required)


@inline
def is_goal_violated(cell: Cell, required: int) -> bool:
    """Return whether the point `cell` is negative, or zero while `required` restricts zeros."""
    return has_facts(cell, DEFINED) and cell.hi <= 0 and (required != 0 or has_facts(cell, NONZERO))


@inner
def is_defined_by_facts(op: int, a: Cell, b: Cell, required: int) -> bool:
    """Return whether `op` is undefined only at a zero argument, which has the facts `required`."""
    if HAS_LIMITED_DOMAIN[op] and not (a.lo >= 0 or (op == Op.POW and is_integer(b))):
        return False
    return (_AT_ZERO_A[op] and has_facts(a, required)) or (
        _AT_ZERO_B[op] and has_facts(b, required)
    )


@inner
def may_be_nonsmooth(op: int, a: Cell, b: Cell, required: int) -> bool:
    """Return whether the step may have a kink or a jump that `required` does not rule out."""
    if _AT_ZERO_A[op]:
        return _IS_NONSMOOTH[op] and not (
            has_facts(a, required) or (op == Op.POW and is_integer(b))
        )
    if _AT_ENDS[op]:
        return _IS_NONSMOOTH[op] and (a.lo <= DOMAIN[op, 0] or a.hi >= DOMAIN[op, 1] < INF)
    return _IS_NONSMOOTH[op] and not (AT_TIES[op] and (a.hi < b.lo or b.hi < a.lo))


@inline
def _infer_zero_facts(op: int, a: Cell, b: Cell) -> int:
    if op == Op.MUL or op == Op.DIV:
        return a.facts & b.facts & NEVER_ZERO
    if op == Op.ADD or op == Op.SUB:
        cannot_cancel = get_sign(a) * get_sign(b) == (1 if op == Op.ADD else -1)
        return (a.facts | b.facts) & NEVER_ZERO if cannot_cancel else 0
    if op == Op.EXP or op == Op.SIGMOID:
        return NEVER_ZERO
    return a.facts & NEVER_ZERO if KEEPS_ZEROS[op] else 0


@inline
def enclose_step(step: np.record, cells: np.ndarray) -> tuple[float, float, int]:
    """Return the interval and facts of an operator's `step`, from its arguments' `cells`."""
    op, a, b = step.op, cells[step.left], cells[step.right]
    same_args = step.left == step.right
    lo, hi, defined = apply_interval(
        Op.SQUARE.value if same_args and op == Op.MUL else op, a.lo, a.hi, b.lo, b.hi
    )
    facts = _infer_zero_facts(op, a, b) | ((a.facts | b.facts) & NOWHERE)
    if not defined or op == Op.ABS_SLOPE:
        defined = is_defined_by_facts(op, a, b, NONZERO)
        if lo > hi:
            lo, hi, facts = -INF, INF, NOWHERE
    if same_args and defined and (op == Op.SUB or op == Op.DIV):
        lo = hi = 1.0 if op == Op.DIV else 0.0
    return lo, hi, facts | (a.facts & b.facts & DEFINED if defined else 0)


@inline
def store_cell(cell: Cell, lo: float, hi: float, facts: int) -> None:
    cell.lo, cell.hi, cell.facts = lo, hi, facts | (NEVER_ZERO if lo > 0 or hi < 0 else 0)


@inline
def store_intersection(cell: Cell, known: Cell, lo: float, hi: float, facts: int) -> None:
    """Store a result intersected with `known`, the cell for the whole region.

    On a part of the region, only DEFINED, NOWHERE and NONZERO keep their meaning.
    """
    if lo <= known.hi and known.lo <= hi:
        lo, hi = max(lo, known.lo), min(hi, known.hi)
    store_cell(cell, lo, hi, facts | known.facts)
