"""Free-form right-hand sides from the ordinary engine, which searches local averages of a slope."""

from collections.abc import Callable, Sequence

import numpy as np

from srlang.expr.expression import Expr, Op
from srlang.problem.problem import Problem
from srlang.search.engine import Engine
from srlang.search.formula_list import Feasibility, FormulaList

_PROPOSAL_COUNT = 24
_SCORE_TOLERANCE = 1e-3  # relative; spellings of one curve have one score
_COMPLEXITY_COST, _PARAMETER_COST = 1.2, 2.0  # nats


def search_formulas(
    problem: Problem,
    starts: Sequence[Expr],
    evaluations: int,
    should_stop: Callable[[], bool] = bool,
) -> tuple[list[Expr], int]:
    """Return the engine's most promising formulas with their values, and its evaluation count.

    The engine begins with `starts`. It is a pure function, which a Dask worker can run.
    """
    engine, space = Engine(problem), problem.space
    engine.warm_up()
    engine.inject(FormulaList(1, [space.to_tape(each) for each in starts]))
    engine.advance(evaluations, should_stop)
    entries = engine.view.get_entries()
    is_usable = (entries["feasibility"] != Feasibility.VIOLATED) & np.isfinite(entries["score"])
    indices, row_count = np.flatnonzero(is_usable), len(problem.data.y)
    if not len(indices):
        return [], engine.evaluations
    # The rows are smoothed, so a misfit far below their error bars is no evidence.
    misfits = np.log(entries["score"][indices] * problem.mean_weight + 0.05)
    costs = row_count / 8 * misfits + _COMPLEXITY_COST * entries["complexity"][indices]
    ranked = indices[
        np.argsort(costs + _PARAMETER_COST * entries["parameters"][indices], kind="stable")
    ]
    scores = np.round(np.log(entries["score"][ranked] + 1e-300) / _SCORE_TOLERANCE)
    ranked = ranked[np.sort(np.unique(scores, return_index=True)[1])][:_PROPOSAL_COUNT]
    chosen = dict.fromkeys([*ranked.tolist(), *engine.view.get_champions()[-8:].tolist()])
    return [_read_formula(engine, index) for index in chosen], engine.evaluations


def _read_formula(engine: Engine, index: int) -> Expr:
    space, history = engine.problem.space, engine.view.history
    form = space.to_named_form(history.copy_tape(index))
    values = dict(
        zip(form.get_names(Op.SHARED), history.get_view_values(index)[0].tolist(), strict=True)
    )

    def fill_leaf(leaf: Expr) -> Expr:
        if leaf.op != Op.SHARED:
            return leaf
        if leaf.name in space.vocabulary.parameters:
            return Expr(Op.SHARED, name=leaf.name, value=values[leaf.name])
        return Expr(Op.PARAM, value=values[leaf.name])

    return form.map_leaves(fill_leaf)
