"""Formulas that are built to meet a symmetry, a limit or a plateau, which mutation rarely finds."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, parameter, variable
from srlang.expr.tape import to_tape
from srlang.fitting import presets
from srlang.fitting.formula_fit import fit_starts
from srlang.language.claim_kinds import Limit, Symmetry, evaluate_constant, make_model_leaf
from srlang.language.statements import Claim, Constraint
from srlang.problem.problem import SAMPLE_ROWS
from srlang.proving.constraints.calculus import replace_variables
from srlang.search.guides.guide import Guide, Step
from srlang.search.guides.task import RegressionTask
from srlang.search.view import SearchView

_STARTS, _STEPS = 6, 40
_PARTS = 8  # of the best formulas so far, with or without the constraints, that a round builds on
_WORK_PER_START = 6  # in evaluations
_RATES = (3.0, 10.0)  # at which a part fades, in e-folds over the data's range
_UNKNOWN = parameter(math.nan)  # the optimiser guesses its starting value


class ConstructionGuide(Guide):
    initial_credit = 1500.0

    @classmethod
    def accepts_task(cls, task: RegressionTask) -> bool:
        return any(_is_constructible(claim, task) for claim in task.claims)

    def run_round(self, round_index: int) -> Iterator[Step]:
        task, features = self.task, self.task.space.features
        claims, probes = (
            [c for c in task.claims if _is_constructible(c, task)],
            task.create_probes(),
        )
        rows = task.build_observations(task.sample_rows(SAMPLE_ROWS, self.create_random(0)))
        parts = (
            [part for part, _ in task.incumbents]
            if round_index
            else _list_initial_parts(claims[0], task)
        )
        yield Step(50)
        for part, claim in product(parts, claims):
            for form in _construct_forms(part, claim, task):
                if form.size > task.space.max_size or not set() < set(form.get_names()) <= set(
                    features
                ):
                    continue
                initial = np.array(
                    [node.value for node in form.iter_nodes() if node.op == Op.PARAM]
                )
                tape, starts = to_tape(form, features), np.tile(initial, (_STARTS, 1, 1))
                starts[1:] *= np.exp(
                    0.5 * self.create_random(round_index).normal(size=starts[1:].shape)
                )
                values, results = fit_starts(
                    rows, tape, starts, presets.for_single_start(_STEPS), probes
                )
                best = np.lexsort([results["loss"], results["soft_factor"]])[0]
                yield Step(_STARTS * _WORK_PER_START, [assign_parameters(form, values[best, 0])])

    def select_incumbents(self, view: SearchView, seen: int) -> Array:
        """Return a sample of the loss-complexity front, feasible or not."""
        entries = view.history.entries[:seen]
        order = np.lexsort([entries["loss"], entries["complexity"]])
        losses = entries["loss"][order]
        front = order[losses < 0.95 * np.append(math.inf, np.fmin.accumulate(losses)[:-1])]
        return self.create_random(self.progress.round).permutation(front)[:_PARTS]


def assign_parameters(form: Expr, values: Array) -> Expr:
    remaining = iter(values.tolist())
    return form.map_leaves(lambda leaf: parameter(next(remaining)) if leaf.op == Op.PARAM else leaf)


def _is_constructible(claim: Constraint | Claim, task: RegressionTask) -> bool:
    return not claim.weight and (isinstance(claim, Symmetry) or bool(_find_plateau(claim, task)))


def _find_plateau(claim: Constraint | Claim, task: RegressionTask) -> tuple[str, int, Expr] | None:
    """Return the input, direction and level of the asymptote that `claim` implies."""
    if (
        isinstance(claim, Limit)
        and math.isinf(claim.point_value)
        and not math.isinf(claim.value.value)
    ):
        level = claim.value if (size := evaluate_constant(claim.value)) is None else parameter(size)
        if claim.subject.op == Op.SUB and claim.subject.args[0] == make_model_leaf():
            level = claim.subject.args[1] + level
        elif claim.subject != make_model_leaf():
            return None
        return (
            None
            if level.get_names(Op.HOLE)
            else (claim.by[0], 1 if claim.point_value > 0 else -1, level)
        )
    if isinstance(claim, Constraint) and not claim.by and math.isfinite(sum(claim.bounds)):
        for name, (low, high) in claim.region.items():
            data_min, data_max = task.ranges[name]
            if (low > data_min and high > data_max) or (low < data_min and high < data_max):
                return name, 1 if high > data_max else -1, parameter(sum(claim.bounds) / 2)
    return None


def _list_initial_parts(claim: Constraint | Claim, task: RegressionTask) -> list[Expr]:
    plateau = _find_plateau(claim, task)
    x = variable(plateau[0] if plateau else claim.by[0])
    line = _UNKNOWN * x + _UNKNOWN
    return [_UNKNOWN, line, line * x + _UNKNOWN]


def _construct_forms(part: Expr, claim: Constraint | Claim, task: RegressionTask) -> Iterator[Expr]:
    if isinstance(claim, Symmetry):
        yield from _symmetrise_part(part, claim)
    elif plateau := _find_plateau(claim, task):
        name, side, level = plateau
        x, (low, high) = variable(name), task.ranges[name]
        for rate in (side * folds / (high - low or 1.0) for folds in _RATES):
            growth = call(Op.EXP, parameter(rate) * x)
            yield level + part / (parameter(float(np.exp(rate * (low + high) / 2))) + growth)
        yield level + part * call(Op.EXP, parameter(-side / (high - low or 1.0)) * x)
        if side > 0 and low > 0:
            yield level + part / (parameter(high) + call(Op.POW, x, parameter(2)))


def _symmetrise_part(part: Expr, claim: Symmetry) -> Iterator[Expr]:
    """Yield variants of `part` that have the symmetry `claim` by construction."""
    first, *others = inputs = [variable(name) for name in claim.by]
    if claim.kind == "homogeneous":
        for unit in inputs[:2]:
            ratios = {x.name: parameter(1) if x is unit else x / unit for x in inputs}
            scale = unit if claim.amount_value == 1 else call(Op.POW, unit, claim.amount_value)
            yield (
                replace_variables(part, ratios) * scale
                if claim.amount_value
                else replace_variables(part, ratios)
            )
    elif claim.kind == "periodic":
        wave = call(Op.SIN, parameter(2 * math.pi / claim.amount_value) * first + _UNKNOWN)
        yield (
            _UNKNOWN * replace_variables(part, {first.name: parameter(1) * wave + parameter(2)})
            + _UNKNOWN
        )
    elif claim.kind != "symmetric":
        even = replace_variables(part, {first.name: first * first})
        yield even if claim.kind == "even" else first * even
    elif len(others) == 1:
        ((swap, _),), second = claim.get_transformations(), others[0]
        yield part + replace_variables(part, swap)
        yield part * replace_variables(part, swap)
        for a, b in (first + second, first * second), (first * second, first + second):
            yield replace_variables(part, {first.name: a, second.name: b})
