"""The proposer: it breeds drafts for the methods, and adds the unvisited ones to a batch."""

from collections.abc import Sequence

import numpy as np

from srlang.compiled import Array
from srlang.egraph import Graph, create_graph
from srlang.errors import SrlangError
from srlang.expr.expression import Expr, Op
from srlang.expr.tape import to_tape
from srlang.language.language_error import LanguageError
from srlang.problem.compiled_template import Rejection
from srlang.problem.patterns import FIRST_FUNCTION, MORE_ARGS
from srlang.problem.problem import Problem
from srlang.problem.space import Space
from srlang.search.assembly import TemplateAssembler
from srlang.search.batch import Batch
from srlang.search.evaluator import EvaluationPolicy
from srlang.search.formula_list import FormulaList
from srlang.search.mutations import Breeder
from srlang.search.novelty import NoveltyFilter, filter_drafts
from srlang.search.variation import FAILURE_KEYS, MIXED_MOVES, NO_PARENT, breed_drafts

_TRIAL_DRAWS = 4000  # of random formulas, before a space counts as empty


class Proposer:
    """Fills batches. In a restricted space, drafts are parts that the assembler joins."""

    def __init__(self, problem: Problem, policy: EvaluationPolicy, history: FormulaList) -> None:
        self.problem, self._history, space = problem, history, problem.space
        self.wrapper, seed = space.resolve_wrapper(policy.wrapper), problem.options.seed
        _check_satisfiable(self.wrapper, space)
        self._suffix, self._drafts = to_tape(self.wrapper, ())[1:], FormulaList()
        self.assembler = None if space.is_unrestricted else TemplateAssembler(space, seed)
        self.variables = self.assembler.names if self.assembler else problem.data.features
        self.parts = self.assembler.parts if self.assembler else 1
        self._reset(policy)
        if self.assembler:
            self.assembler.require_nonempty(self._can_draw_formula)
            self._reset(policy)

    def _reset(self, policy: EvaluationPolicy) -> None:
        space = self.problem.space
        self.novelty = self.make_novelty_filter()
        self.novelty.disabled, self.novelty.marks = not policy.uses_graph, self.parts == 1
        symbols = self.assembler.buffers.symbols if self.assembler else len(self.variables)
        self.breeder = breeder = Breeder(space, symbols, self.novelty, self.problem.options.seed)
        breeder.operators = np.append(breeder.operators, self._call_ops)
        breeder.parameterises &= policy.refined
        breeder.constant = Op.NUMBER if policy.evolves_numbers else Op.PARAM

    @property
    def _call_ops(self) -> list[int]:
        return [FIRST_FUNCTION + index for index in range(len(self.problem.space.functions))]

    def _can_draw_formula(self) -> bool:
        batch = Batch(self.problem.views)
        batch.capacity = 1
        batch.formulas.reserve_formulas(1, self.problem.space.max_size)
        for count in 16, _TRIAL_DRAWS:
            if batch.free_slots:
                self.breed(np.full(2 * count, NO_PARENT), MIXED_MOVES, batch)
        return not batch.free_slots

    @property
    def enumerated_operators(self) -> list[int]:
        space = self.problem.space
        has_chains = any(len(function.arguments) > 2 for function in space.functions)
        return [*space.operators, *self._call_ops, *[MORE_ARGS] * has_chains]

    @property
    def max_enumerated_size(self) -> int:
        """The size limit of enumerated drafts: 3 if units or a form leave no alternatives."""
        is_free = self.assembler is None or self.assembler.has_alternatives
        return self.novelty.max_size if is_free else min(self.novelty.max_size, 3)

    def make_novelty_filter(self) -> NoveltyFilter:
        """Return a novelty filter over an empty e-graph."""
        space = self.problem.space
        max_size = space.max_size - len(self._suffix) - (space.template.skeleton.size - 1)
        return NoveltyFilter(self._make_draft_graph(), self._suffix, max_size, space.max_params)

    def _make_draft_graph(self) -> Graph:
        return self.assembler.make_graph(self.problem) if self.assembler else self.make_graph()

    def make_graph(self) -> Graph:
        """Return an empty e-graph for complete formulas."""
        problem, space = self.problem, self.problem.space
        features = problem.data.features
        return create_graph(problem.rules, features, problem.hull, space.max_size, space.operators)

    def submit(self, drafts: FormulaList, batch: Batch) -> None:
        """Add the unvisited drafts to batch, in minimal form, up to its capacity."""
        if self.assembler:
            self.assembler.begin_without_parents(self.novelty, drafts.count)
            self._finish_jobs(drafts, np.arange(drafts.count), batch)
        else:
            filter_drafts(self.novelty, drafts, batch.formulas, batch.first_index, batch.capacity)

    def _finish_jobs(self, drafts: FormulaList, jobs: Array, batch: Batch) -> None:
        assert self.assembler is not None
        self.assembler.finish_jobs(self.novelty, drafts, jobs, batch.formulas, batch.capacity)

    def breed(
        self, parents: Array, move_table: Array, batch: Batch, source: FormulaList | None = None
    ) -> None:
        """Submit a child of each pair of parents: indices into the history, or other drafts."""
        drafts, novelty = self.reset_drafts(len(parents) // 2), self.novelty
        if self.assembler is None or source is not None:
            breed_drafts(
                self.breeder, novelty, source or self._history, parents, move_table, drafts
            )
            self.submit(drafts, batch)
            return
        parents = np.array(parents, np.int64)
        parts = self.assembler.begin_jobs(novelty, self._history, parents)
        novelty.reserve("origins", len(parents) // 2)
        breed_drafts(self.breeder, novelty, parts, parents, move_table, drafts)
        self._finish_jobs(drafts, novelty.origins[: drafts.count].copy(), batch)

    def breed_unexhausted(self, parents: Array, move_table: Array, batch: Batch) -> None:
        """As `breed`, but mostly skip the moves that have stopped giving a parent new children."""
        novelty = self.novelty
        novelty.reserve("failures", self._history.count * FAILURE_KEYS)
        novelty.reserve("failure_keys", len(parents) // 2)
        novelty.counts_failures = self.assembler is None
        try:
            self.breed(parents, move_table, batch)
        finally:
            novelty.counts_failures = False

    def combine(self, source: FormulaList, tuples: Array, batch: Batch) -> None:
        """Submit a formula for each row of `tuples`, whose parts are those rows of `source`."""
        assert self.assembler is not None
        self.assembler.begin_without_parents(self.novelty, len(tuples))
        for part in range(self.parts - 1):
            self.assembler.set_part(part, self._strip_suffixes(source, tuples[:, part]))
        self._finish_jobs(
            self._strip_suffixes(source, tuples[:, -1]), np.arange(len(tuples)), batch
        )

    def _strip_suffixes(self, formulas: FormulaList, indices: Array) -> FormulaList:
        drafts = self.reset_drafts(0)
        drafts.extend(formulas, indices)
        drafts.entries["length"][: len(indices)] -= len(self._suffix)
        return drafts

    def reset_drafts(self, count: int) -> FormulaList:
        self._drafts.clear()
        self._drafts.reserve_formulas(count, self.novelty.max_size)
        return self._drafts

    def find_admissible(self, formulas: FormulaList) -> Array:
        """Return a mask of the formulas that satisfy the structural constraints."""
        if self.assembler is None:
            return self.match_suffix(formulas)
        faults = self.problem.space.check_tapes(
            formulas.tokens, formulas.get_ends(), len(self._suffix), True
        )
        return self.match_suffix(formulas) & (faults == Rejection.NONE)

    def match_suffix(self, formulas: FormulaList) -> Array:
        """Return a mask of the formulas that end in this search's suffix, such as its link."""
        fits = formulas.get_column("length") > len(self._suffix)
        for back, op in enumerate(self._suffix["op"][::-1].tolist(), 1):
            fits &= formulas.tokens["op"][np.maximum(formulas.get_ends() - back, 0)] == op
        return fits

    def mark_visited(self, formulas: FormulaList, indices: Array) -> None:
        """Mark formulas as visited without evaluating them."""
        for chunk in np.array_split(indices, len(indices) // 4096 + 1):
            if self.assembler:
                drafts = self.assembler.mark_and_split(self.novelty, formulas, chunk)
            else:
                drafts = self._strip_suffixes(formulas, chunk)
            passed, saved = FormulaList(), self.novelty.skipped
            passed.reserve_formulas(len(chunk), self.problem.space.max_size)
            filter_drafts(self.novelty, drafts, passed, 0, len(chunk))
            self.novelty.skipped = saved

    def prune(self, kept: Array, batches: Sequence[Batch]) -> None:
        """Rebuild the e-graph from only the history indices in kept and the given batches."""
        firings = self.novelty.graph.firings
        self.novelty.graph = self._make_draft_graph()
        self.mark_visited(self._history, kept)
        for batch in batches:
            self.mark_visited(batch.formulas, np.arange(batch.formulas.count))
        self.novelty.graph.firings = firings


def _check_satisfiable(wrapper: Expr, space: Space) -> None:
    form = space.vocabulary.form
    if form and form.body.size > space.max_size:
        raise LanguageError(
            form.location,
            f"This form has {form.body.size} nodes before anything is filled in, but max_size is "
            f"{space.max_size}. Raise max_size.",
        )
    for uses, name in ((each, name) for each in space.uses for name in each.inputs):
        if form and name not in form.get_names(Op.VARIABLE):
            cause = (
                f"A formula cannot use '{name}', since '{form.text}' leaves it out. Add it there."
            )
            raise LanguageError(uses.location, cause)
    if wrapper.size > space.max_size:
        raise SrlangError(
            f"Option 'max_size' must be at least {wrapper.size} here, since every "
            f"formula has the form {wrapper}."
        )
