"""Symbols for a model's columns and known constants in typeset formulas."""

from collections import Counter

from srlang.expr.expression import Expr, Op, variable
lazy from srlang.data.tables import strip_unit
lazy from srlang.models.fitted_formula import FittedFormula


def get_column_symbols(model: FittedFormula) -> dict[str, str]:
    """Map each column to its name without units, if that is unambiguous."""
    short = {name: strip_unit(name) for name in (model.target, *model.features)}
    others = [*model.form.get_names(Op.SHARED), *model.problem.constraints.vocabulary.constants]
    uses = Counter([*short.values(), *others])
    return {name: symbol if uses[symbol] == 1 else name for name, symbol in short.items()}


def substitute_symbols(model: FittedFormula, expr: Expr) -> Expr:
    symbols = get_column_symbols(model)
    expr = expr.map_leaves(lambda x: variable(symbols[x.name]) if x.op == Op.VARIABLE else x)
    return model.problem.constraints.vocabulary.name_constants(expr)
