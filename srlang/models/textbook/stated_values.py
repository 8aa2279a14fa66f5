"""Writing out a value that a constraint states, where units made the search factor it."""

from functools import reduce
from operator import add

import numpy as np

from srlang.expr.expression import Expr, Op, number
from srlang.expr.operators import evaluate
from srlang.models.model import Model
from srlang.models.prediction import to_open_form

_TOLERANCE = 1e-9  # relative


def extract_stated_value(model: Model) -> Model | None:
    """Return `A*(g + p)` as `20 + A*g` if `A*p` is a stated value 20 of the target, else None."""
    units = model.problem.space.units
    if not (units and units.target_values):
        return None
    terms, names = _expand_terms(model.form), model.form.get_names(Op.SHARED)
    varying = [term for term in terms if term.get_names()]
    offset = reduce(add, (term for term in terms if not term.get_names()), number(0))
    if not (varying and offset.get_names(Op.SHARED)):
        return None
    columns = dict(zip(names, model.values.T, strict=True))
    offsets = evaluate(to_open_form(offset), columns)
    for value in units.target_values:
        if np.allclose(offsets, value, _TOLERANCE, 0):
            form = reduce(add, varying, number(value))
            values = model.values[:, [*map(names.index, form.get_names(Op.SHARED))]]
            return Model(model.problem, form, values, model.bounds)
    return None


def _expand_terms(node: Expr) -> list[Expr]:
    """Return terms that add up to `node`, with factors that have no input multiplied in."""
    match node.op, node.args:
        case Op.ADD, (left, right):
            return [*_expand_terms(left), *_expand_terms(right)]
        case Op.SUB, (left, right):
            return [*_expand_terms(left), *(-term for term in _expand_terms(right))]
        case Op.NEG, (operand,):
            return [-term for term in _expand_terms(operand)]
        case Op.MUL, (left, right) if not left.get_names():
            return [left * term for term in _expand_terms(right)]
        case Op.MUL | Op.DIV, (left, right) if not right.get_names():
            return [Expr(node.op, (term, right)) for term in _expand_terms(left)]
    return [node]
