"""Convert users' start formulas to tapes, with their numbers fitted as `refit` would."""

from collections.abc import Iterable, Sequence

import numpy as np

from srlang.compiled import Array
from srlang.errors import SrlangError
from srlang.expr.expression import Expr, Op
from srlang.expr.tape import from_tape
from srlang.fitting.losses import CORE
from srlang.models.model import Model
from srlang.models.refit import fit_multistart
from srlang.problem.compiled_template import Rejection
from srlang.problem.feasibility import ConstraintChecker
from srlang.problem.problem import Problem
from srlang.problem.space import Space
from srlang.problem.user_formulas import parse_user_formula
from srlang.search.evaluator import EvaluationPolicy
from srlang.search.formula_list import FormulaList, get_tape, write_values


def parse_start(problem: Problem, policy: EvaluationPolicy, text: str) -> Expr:
    """Parse text to a formula with free parameters and no link. Raise if it is inadmissible."""
    space = problem.space
    written = space.strip_link(
        parse_user_formula(text, problem.data, (), space.vocabulary), problem.loss
    )
    core = written = space.bind_names(written)
    if problem.options.max_params is None:
        core = written.fold(_numbers_to_parameters)
    if not space.is_unrestricted and space.check_expr(core, any_operator=True):
        core = written  # its numbers may belong to the form, or to its units
    count = len(core.get_names(Op.SHARED)) + sum(node.op == Op.PARAM for node in core.iter_nodes())
    for option, needed, allowed in (
        ("max_size", core.size + space.resolve_wrapper(policy.wrapper).size - 1, space.max_size),
        ("max_params", count, space.max_params),
    ):
        if needed > allowed:
            raise SrlangError(
                f"The start formula '{text}' needs {option}={needed}, but it is {allowed}."
            )
    if fault := space.check_expr(core, any_operator=True):
        lines = {
            Rejection.FORM: [space.vocabulary.form or space.units],
            Rejection.UNITS: [space.units],
            Rejection.USES: space.uses,
        }
        violated = lines.get(fault, space.bans[fault - Rejection.FORBID :][:1])  # type: ignore[call-overload]
        raise SrlangError(
            f"The start formula '{text}' does not obey '{'; '.join(b.text for b in violated)}'. "
            "Write it so that it does, or leave it out."
        )
    return core


def _numbers_to_parameters(node: Expr, args: list[Expr]) -> Expr:
    if node.op == Op.POW and node.args[1].op == Op.NUMBER and node.args[1].value.is_integer():
        args[1] = node.args[1]  # a fitted exponent would lose the negative bases
    if node.op == Op.NUMBER and not node.name:
        return Expr(Op.PARAM, value=node.value)
    return Expr(node.op, tuple(args)) if args else node


class StartFormulas:
    """The user's formulas, from `start` or `inject`. Each has a row in the posterior."""

    def __init__(self, problem: Problem, policy: EvaluationPolicy) -> None:
        self._problem, self._policy = problem, policy
        self.texts = [*dict.fromkeys(problem.options.start or ())]
        self._models: dict[str, Model | None] = {}

    def add_texts(self, texts: Iterable[str]) -> None:
        self.texts = [*dict.fromkeys([*self.texts, *texts])]

    def inherit(self, earlier: StartFormulas) -> None:
        """Take the formulas of an earlier engine, and their fits if the space is the same."""
        self.add_texts(earlier.texts)
        if earlier._problem.space is self._problem.space:
            self._models |= earlier._models

    def get_model(self, text: str) -> Model | None:
        """Return the fit of `text`; None if revised statements no longer admit it."""
        if text not in self._models:
            try:
                self.fit_texts([text])
            except SrlangError:
                self._models[text] = None
        return self._models[text]

    def fit_texts(self, texts: Sequence[str]) -> FormulaList:
        """Fit each formula thoroughly, since a quick fit often ends in a local minimum."""
        problem, policy, space = self._problem, self._policy, self._problem.space
        formulas = FormulaList(problem.views)
        link, wrapper = map(space.resolve_wrapper, (problem.loss.link, policy.wrapper))
        for text in texts:
            tape = space.to_tape(apply_wrapper(link, parse_start(problem, policy, text)))
            given = np.tile(FormulaList(1, [tape]).get_view_values(0), (problem.views, 1))
            self._models[text] = model = fit_multistart(
                Model(problem, space.to_named_form(tape), given), formula_count=len(texts)
            )
            if policy.evolves_numbers and wrapper != link:  # it fits only what it wraps around them
                core = space.strip_link(model.view_exprs[0], problem.loss)
                formulas.add(space.to_tape(apply_wrapper(wrapper, core)))
            else:
                write_values(tape, model.values[0])
                formulas.add(tape, model.values)
        return formulas


def describe_unproved_starts(
    checker: ConstraintChecker, texts: tuple[str, ...], starts: FormulaList
) -> list[str]:
    """A note for each of the fitted `starts` that a hard constraint keeps off the front."""
    return [
        f"The start formula '{text}', as fitted, is not proved to meet "
        f"'{verdict.constraint.text}': {verdict.reason}. Only proved formulas join the front. "
        "Change the formula, narrow the constraint's region, or make the constraint soft."
        for index, text in enumerate(texts)
        if (verdict := checker.find_unproved(starts.copy_tapes(index))) is not None
    ]


def rename_parameters(formulas: FormulaList, indices: Array, old: Space, new: Space) -> None:
    """Give the parameters at indices the names that the new space declares for them."""
    if not new.vocabulary.parameters or old.vocabulary == new.vocabulary:
        return
    for index in indices.tolist():
        tape = get_tape(formulas, index)
        unnamed = tape.copy()
        for position in np.flatnonzero(tape["op"] == Op.SHARED):
            if (tape["symbol"][tape["op"] == Op.SHARED] == tape["symbol"][position]).sum() == 1:
                unnamed["op"][position] = Op.PARAM
        renamed = new.to_tape(new.bind_names(from_tape(unnamed, new.features)))
        if FormulaList(1, [renamed]).value_count == formulas.entries[index]["parameters"]:
            tape["op"], tape["symbol"] = renamed["op"], renamed["symbol"]


def apply_wrapper(wrapper: Expr, core: Expr) -> Expr:
    return wrapper.map_leaves(lambda leaf: core if leaf == CORE else leaf)
