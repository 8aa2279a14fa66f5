"""Assigning a problem's regression tasks to guides, and collecting their formulas."""

import math
from functools import cached_property

import numpy as np

from srlang.compiled import Struct
from srlang.expr.expression import Expr, Op
from srlang.expr.tape import to_tape
from srlang.fitting import presets
from srlang.fitting.formula_fit import fit_formula
from srlang.fitting.losses import CORE
from srlang.problem.problem import SAMPLE_ROWS, Problem
from srlang.search.formula_list import FormulaList
from srlang.search.guides.centred_source import CentredTaskSource
from srlang.search.guides.components import ComponentGuide
from srlang.search.guides.constructions import ConstructionGuide
from srlang.search.guides.guide import Guide, SearchStatus
from srlang.search.guides.implicit.relation_guide import ImplicitRelationGuide
from srlang.search.guides.laws import LawGuide
from srlang.search.guides.standard_curves import StandardCurveGuide
from srlang.search.guides.stepwise.regression import StepwiseRegression
from srlang.search.guides.subsearch import SearchFactory
from srlang.search.guides.task_source import JointTaskSource, TaskSource
from srlang.search.view import SearchView

_GUIDED_METHODS = ("symregg", "nsga2", "nsga3")


def assign_sources(problem: Problem) -> dict[str, tuple[type[Guide], list[TaskSource]]]:
    """Return each guide's class and task sources. Those that build sums need pure numbers."""
    template, link = problem.space.template, problem.space.resolve_wrapper(problem.loss.link)
    parts = [TaskSource(problem, part) for part in template.parts if part.sites]
    linked = [TaskSource(problem, template.parts[0], link)] if link != CORE else []
    shifted = (CentredTaskSource(problem, part) for part in template.parts if part.sites)
    centred = [source for source in shifted if source.origins and link == CORE]
    is_separable = len(parts) > 1 and all(len(part.sites) == 1 for part in template.parts)
    joint = [JointTaskSource(problem)] if is_separable else []
    dimensionless = [
        TaskSource(problem, part, link, groups)
        for index, part in enumerate(template.parts)
        if len(part.sites) == 1 and (groups := template.find_groups(index))
    ]
    return {
        "stepwise": (StepwiseRegression, dimensionless or linked or parts),
        "laws": (LawGuide, [*joint, *parts, *linked, *centred]),
        "relations": (ImplicitRelationGuide, [*joint, *parts]),
        "constructions": (ConstructionGuide, parts),
        "curves": (StandardCurveGuide, [*parts, *centred]),
        "components": (ComponentGuide, dimensionless or parts),
    }


class GuideScheduler:
    """`create_search` makes an unguided search. Without it, there are no guides."""

    def __init__(self, view: SearchView, create_search: SearchFactory | None) -> None:
        self._view, self._problem, options = view, view.problem, view.problem.options
        self.guides: dict[str, list[Guide]] = {}
        if create_search and options.method in _GUIDED_METHODS and not options.as_published:
            for name, (kind, sources) in assign_sources(view.problem).items():
                accepted = (each for each in sources if kind.accepts_task(each.initial_task))
                self.guides[name] = [kind(source, view, create_search) for source in accepted]

    def state(self) -> dict[str, Struct]:
        return {
            f"guide_{name}_{index}": guide.progress
            for name, guides in self.guides.items()
            for index, guide in enumerate(guides)
        }

    @property
    def lead_work(self) -> float:
        return sum(guide.progress.lead_work for guides in self.guides.values() for guide in guides)

    @cached_property
    def _constant_loss(self) -> float:
        rows, tape = self._problem.subsample(SAMPLE_ROWS), to_tape(Expr(Op.PARAM), ())
        start = np.full((self._problem.views, 1), self._problem.data.y.mean())
        loss = fit_formula(rows, tape, start, presets.for_refinement()).loss
        return loss if 0 < loss < math.inf else rows.baseline

    def collect_formulas(self) -> FormulaList | None:
        """Run one step of each guide, and return the proposed formulas."""
        if not any(self.guides.values()):
            return None
        problem, template = self._problem, self._problem.space.template
        has_free_units = bool(template.bases) and bool(np.isnan(template.part_vectors).any())
        status = SearchStatus(
            is_exact=self._view.find_exact_champion() is not None,
            unexplained=self._view.best_objective / (self._constant_loss or 1.0),
            is_constrained=bool(problem.constraints.probed) or has_free_units,
        )
        proposed = dict.fromkeys(
            formula
            for guides in self.guides.values()
            for guide in guides
            for formula in guide.run_step(status, len(guides))
        )
        if not proposed:
            return None
        formulas = FormulaList(problem.views, map(problem.space.to_tape, proposed))
        for values in map(formulas.get_view_values, range(formulas.count)):
            values[1:] = values[0]
        return formulas
