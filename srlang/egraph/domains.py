"""A pattern's domain as a set of conditions, for comparing the two sides of a rule.

The comparison is conservative: syntactically different conditions count as different.
"""

from collections.abc import Iterable, Iterator

from srlang.expr.expression import Expr, Op
from srlang.expr.operators import NONNEGATIVE, OPERATORS, REALS, A, B, UnitRule, substitute
from srlang.language.statements import Guard, GuardTest

Condition = tuple[str, Expr]

_ZERO_WITH_FIRST_ARGUMENT = {
    *(Op.NEG, Op.ABS, Op.SQUARE, Op.CUBE, Op.SQRT, Op.CBRT, Op.SQRTABS),
    *(Op.DIV, Op.AQ, Op.SINH, Op.TANH, Op.ASINH, Op.ATAN, Op.ERF, Op.SIGN),
}
# `param` counts as nonzero: a single parameter value does not restrict a family's domain.
_NEVER_ZERO = {Op.RECIP, Op.EXP, Op.COSH, Op.SIGMOID, Op.PARAM}
_NEVER_NEGATIVE = {op for op, operator in OPERATORS.items() if operator.image[0] >= 0}


def may_widen_domain(left: Expr, right: Expr, guards: Iterable[Guard]) -> bool:
    """Whether `right` might be defined somewhere that the guards hold and `left` is not."""
    known = {condition for guard in guards for condition in _iter_guard_conditions(guard)}
    known |= _collect_conditions(right, set())
    return not _collect_conditions(left, known) <= known


def _collect_conditions(pattern: Expr, known: set[Condition]) -> set[Condition]:
    return {
        condition
        for node in pattern.iter_nodes()
        for condition in _iter_node_conditions(node, known)
    }


def _iter_node_conditions(node: Expr, known: set[Condition]) -> Iterator[Condition]:
    if node.op == Op.HOLE:
        yield "defined", node
    if (operator := OPERATORS.get(node.op)) is None:
        return
    if operator.units is UnitRule.POWER:
        yield from _iter_power_conditions(node, known)
    elif operator.poles not in (None, A, B) or operator.domain not in (REALS, NONNEGATIVE):
        yield "defined", node
    else:
        if operator.poles:
            yield from _require_nonzero(substitute(operator.poles, node))
        if operator.domain == NONNEGATIVE:
            yield from _require_nonnegative(node.args[0])


def _iter_power_conditions(power: Expr, known: set[Condition]) -> Iterator[Condition]:
    base, exponent = power.args
    is_number = exponent.op == Op.NUMBER
    if is_number and exponent.value < 0:
        yield from _require_nonzero(base)
    elif not is_number and not set(_require_nonzero(base)) <= known:
        for _, factor in _require_nonzero(base):
            yield "no pole", Expr(Op.POWABS, (factor, exponent))
    if power.op == Op.POW and is_number and not exponent.value.is_integer():
        yield from _require_nonnegative(base)
    elif power.op == Op.POW and not is_number and ("integer", exponent) not in known:  # noqa: SIM102
        if not set(_require_nonnegative(base)) <= known:
            yield "real", power


def _require_nonzero(expr: Expr) -> Iterator[Condition]:
    pending = [expr]
    while pending:
        node = pending.pop()
        is_power = node.op in (Op.POW, Op.POWABS) and node.args[1].op == Op.NUMBER
        if node.op == Op.MUL:
            pending += node.args
        elif node.op in _ZERO_WITH_FIRST_ARGUMENT or (is_power and node.args[1].value > 0):
            pending.append(node.args[0])
        elif node.op == Op.SUB:  # the same condition either way round
            yield "nonzero", Expr(Op.SUB, tuple(sorted(node.args, key=str)))
        elif node.op not in _NEVER_ZERO and not (node.op == Op.NUMBER and node.value):
            yield "nonzero", node


def _require_nonnegative(expr: Expr) -> Iterator[Condition]:
    if expr.op not in _NEVER_NEGATIVE and not (expr.op == Op.NUMBER and expr.value >= 0):
        yield "nonnegative", expr


def _iter_guard_conditions(guard: Guard) -> Iterator[Condition]:
    if guard.test in (GuardTest.INTEGER, GuardTest.EVEN):
        yield "integer", guard.left
    if guard.right is None:
        yield "defined", guard.left
    elif guard.right.op == Op.NUMBER and guard.right.value == 0:
        if guard.test != GuardTest.AT_LEAST:
            yield from _require_nonzero(guard.left)
        if guard.test != GuardTest.UNEQUAL:
            yield from _require_nonnegative(guard.left)
