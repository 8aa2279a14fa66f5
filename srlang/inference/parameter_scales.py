"""The widths of the parameters' priors, stated in the scale of the data.

A parameter's *argument* is the nearest enclosing argument of a nonlinear operator, or the whole
formula. Its width is the change that moves that argument by its natural scale. So a pole placed on
one row, a very high frequency, and large terms that cancel are all improbable, in any units.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op
from srlang.expr.operators import OPERATORS, UnitRule

PURE_SCALE = 1.5  # of an exponent, or of the argument of a function such as exp or sin
_SCALE_FREE = (Op.LOG, Op.LOGABS)


class ParameterRoles(NamedTuple):
    """Arrays over the parameters, in the order of `form.names(Op.SHARED)`."""

    widths: Array  # NaN where the argument is the whole formula, whose scale is the target's
    is_coefficient: Array  # of a term of the outermost sum, which is linear in all these together
    is_intercept: Array


@np.errstate(all="ignore")
def find_parameter_roles(form: Expr, values: Array, columns: Mapping[str, Array]) -> ParameterRoles:
    """Return the roles of the parameters, which have `values`, on the rows in `columns`."""
    names = form.get_names(Op.SHARED)
    leaves = {Op.VARIABLE: columns, Op.SHARED: dict(zip(names, values, strict=True))}
    node_values: dict[int, Array] = {}
    has_outer_parameter: dict[int, bool] = {}
    for node in form.iter_nodes():
        if node.args:
            value = OPERATORS[node.op].value(*(node_values[id(arg)] for arg in node.args))
        else:
            value = leaves[node.op][node.name] if node.op in leaves else np.float64(node.value)
        is_outer = node.op == Op.SHARED or any(
            has_outer_parameter[id(a)] for a in _get_linear_args(node)
        )
        node_values[id(node)], has_outer_parameter[id(node)] = value, is_outer

    widths, uses = np.full(len(names), np.nan), np.zeros(len(names))
    is_coefficient, is_intercept = np.zeros((2, len(names)), bool)
    # Each entry: a node, its argument's scale and derivative by it, and whether that is fixed.
    pending: list[tuple[Expr, float, Any, bool]] = [(form, np.nan, np.float64(1.0), True)]
    while pending:
        node, scale, slope, is_term = pending.pop()
        if node.op == Op.SHARED:
            index, size = names.index(node.name), slope.std() if slope.ndim else 0.0
            widths[index] = np.fmin(widths[index], scale / (size or np.abs(slope).max()))
            uses[index] += 1
            is_coefficient[index] = is_term and slope.ndim > 0
            is_intercept[index] = is_term and slope.ndim == 0
        for position, arg in enumerate(node.args):
            other = node.args[position - 1]
            if not arg.args and arg.op != Op.SHARED:
                continue
            if position >= len(_get_linear_args(node)):
                scale_of_arg = _get_natural_scale(node.op, position, node_values[id(arg)])
                pending.append((arg, scale_of_arg, np.float64(1.0), False))
            elif node.op == Op.MUL:
                is_fixed = is_term and not has_outer_parameter[id(other)]
                pending.append((arg, scale, slope * node_values[id(other)], is_fixed))
            else:
                divisor = node_values[id(other)] if node.op == Op.DIV else 1.0
                pending.append((arg, scale, slope / divisor, is_term))
    widths[~(widths > 0) | np.isinf(widths)] = np.nan
    return ParameterRoles(widths, is_coefficient & (uses == 1), is_intercept & (uses == 1))


def _get_linear_args(node: Expr) -> tuple[Expr, ...]:
    """Return the arguments in each of which `node` is linear."""
    if node.op in (Op.ADD, Op.SUB, Op.NEG, Op.MUL):
        return node.args
    return node.args[:1] if node.op == Op.DIV else ()


def _get_natural_scale(op: Op, position: int, argument: Array) -> float:
    size = float(np.hypot.reduce(np.ravel(argument)) / np.sqrt(argument.size))
    if OPERATORS[op].units == UnitRule.PURE and op not in _SCALE_FREE:
        return float(np.hypot(PURE_SCALE, argument.std()))
    return float(np.hypot(PURE_SCALE, size)) if op in (Op.POW, Op.POWABS) and position else size
