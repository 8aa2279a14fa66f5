"""Models made from text, with its numbers as the fitted parameters."""

import numpy as np

from srlang.expr.expression import Expr, Op
from srlang.expr.operators import evaluate
from srlang.expr.printing import to_text
from srlang.fitting import presets
from srlang.fitting.formula_fit import fit_formula, form_to_tape
from srlang.language import parse_formula
from srlang.models.model import Model
from srlang.problem.options import Options
from srlang.problem.problem import Problem


def make_problem(law, rows=300, noise=0.0, seed=0, ranges=None, **options):
    """Sample `law` on `ranges` (default [1, 5]), with `noise` relative to the target's std."""
    random, law = np.random.default_rng(seed), parse_formula(law)
    ranges = dict.fromkeys(law.get_names(), (1, 5)) | (ranges or {})
    table = {name: random.uniform(*extent, rows) for name, extent in ranges.items()}
    y = evaluate(law, table) + np.zeros(rows)
    table["out"] = y + noise * y.std() * random.normal(size=rows)
    return Problem.build(table, "out", Options(**options))


def make_model(formula, problem):
    """Return `formula` as a Model with its numbers as parameters, except pi and powers 2 and 3."""
    expr, values = parse_formula(formula) if isinstance(formula, str) else formula, []
    exponents = [
        n.args[1] for n in expr.iter_nodes() if n.op == Op.POW and n.args[1].value in (2, 3)
    ]

    def to_parameter(leaf):
        if leaf.op != Op.NUMBER or leaf.value == np.pi or any(leaf is each for each in exponents):
            return leaf
        values.append(leaf.value)
        return Expr(Op.SHARED, name=f"p{len(values)}")

    form = expr.map_leaves(to_parameter)
    return Model(problem, form, np.array([values] * problem.views))


def fit_model(model):
    if not model.values.size:
        return model
    tape, rows = form_to_tape(model.form, model.features), model.problem.all_rows
    fit = fit_formula(rows, tape, model.values, presets.for_single_start(200))
    return Model(model.problem, model.form, fit.values)


def format_model(model, digits=4):
    return to_text(model.expr, digits, model.features)
