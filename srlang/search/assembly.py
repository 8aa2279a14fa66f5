"""Propose formulas within a template: vary one part of a parent, repair it, and reassemble."""

import math
from collections.abc import Callable
from copy import copy
from functools import cached_property

import numpy as np

from srlang.compiled import Array, Struct
from srlang.compiled.random import Random
from srlang.egraph import Graph, create_graph
from srlang.expr.expression import Expr, Op, number, variable
from srlang.expr.tape import get_arity, to_tape
from srlang.interval.expressions import enclose_expr
from srlang.language.language_error import LanguageError
from srlang.language.statements import Range
from srlang.problem.compiled_template import Rejection
from srlang.problem.groups import build_power_product
from srlang.problem.patterns import Patterns
from srlang.problem.problem import Problem
from srlang.problem.space import Space
from srlang.problem.template import Input
from srlang.search.formula_list import FormulaList
from srlang.search.novelty import NoveltyFilter, filter_drafts, mark_seen, reserve_seen
from srlang.search.parts import AssemblyBuffers, assemble_formulas, legalise_drafts, split_parents
from srlang.search.unit_repair import Bases
from srlang.search.variation import NO_PARENT

_PARAMETER = Expr(Op.PARAM, value=math.nan)
_JOIN_OPS = (Op.ADD, Op.SUB, Op.MUL, Op.DIV)
_SIMPLE_PARTS = 32  # per part, used as the other parts of a formula without a parent
_REALS = (-math.inf, math.inf)


class TemplateAssembler:
    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._template = space, space.template
        self.names = self._name_inputs()
        self.buffers = buffers = AssemblyBuffers()
        buffers.template, buffers.work, buffers.bases = (
            space.compiled,
            space.make_workspace(),
            Bases(self._template),
        )
        buffers.random, buffers.pool = Random(seed, 7), FormulaList()
        buffers.failure_counts = np.zeros(Rejection.FORBID + len(space.bans))
        self._set_substitutions()
        self._set_required_inputs()
        self._parents, self._legal, self._simplified = FormulaList(), FormulaList(), FormulaList()
        self._add_simple_parts()

    @property
    def parts(self) -> int:
        return len(self._template.parts)

    def _name_inputs(self) -> list[str]:
        """Return the inputs' names. A column keeps its name, so that rules about it apply."""
        return [
            first.name if first.op == Op.VARIABLE and not others else f"\0{index}"
            for index, (first, *others) in enumerate(self._template.inputs)
        ]

    def get_state(self) -> dict[str, Struct]:
        return {"assembler": self.buffers.random}

    def make_graph(self, problem: Problem) -> Graph:
        """Return an empty e-graph whose variables are the parts' inputs."""
        inputs = zip(self.names, self._template.inputs, strict=True)
        hull = {name: _compute_range(expansions, problem) for name, expansions in inputs}
        return create_graph(
            problem.rules, self.names, hull, self._space.max_size, self._space.operators
        )

    def _set_substitutions(self) -> None:
        leaves, parts = [*map(variable, self.names)], self._template.parts
        groups = [self._build_groups(number, leaves) for number in range(len(parts))]
        self.buffers.symbols = symbols = len(leaves) + max(map(len, groups))
        exprs = []
        for part, own_groups in zip(parts, groups, strict=True):
            others = [*own_groups, *(leaves[i] for i in part.inputs)] or [_PARAMETER]
            exprs += [
                leaves[symbol]
                if symbol in part.inputs
                else others[(symbol - len(leaves)) % len(others)]
                for symbol in range(symbols)
            ]
        self.buffers.substitutions = Patterns([to_tape(expr, self.names) for expr in exprs])

    def _build_groups(self, part: int, leaves: list[Expr]) -> list[Expr]:
        if not self._template.bases:
            return []
        analysis = self._template.analyses[part]
        factors = [leaves[index] for index in self._template.parts[part].inputs]
        rows = analysis.find_simple_groups(len(analysis.dimensional))
        groups = (build_power_product(factors, sign * row) for row in rows for sign in (1, -1))
        allowed = self._space.operators
        return [
            g for g in groups if all(node.op in allowed for node in g.iter_nodes() if node.args)
        ]

    def _set_required_inputs(self) -> None:
        """Record the required columns that only one part can supply, to add to its drafts."""
        template, buffers, required, providers = self._template, self.buffers, [], []
        binary = [op for op in self._space.operators if get_arity(op) == 2]
        buffers.join_operators = np.array([op for op in binary if op in _JOIN_OPS] or binary)
        for column in self._space.required if binary else ():
            has_column = [
                any(column in each.get_names() for each in one) for one in template.inputs
            ]
            suppliers = [
                (n, i)
                for n, part in enumerate(template.parts)
                for i in part.inputs
                if has_column[i]
            ]
            if (
                len({part for part, _ in suppliers}) == 1
                and column not in template.skeleton.get_names()
            ):
                required.append(suppliers[0])
                providers.append(has_column)
        buffers.required_inputs, buffers.providers = np.array(required), np.array(providers)

    def _add_simple_parts(self) -> None:
        buffers, starts = self.buffers, [0]
        constant = _PARAMETER if self._space.max_params > buffers.template.named else number(1)
        for index, part in enumerate(self._template.parts):
            leaves = [constant, *(variable(self.names[i]) for i in part.inputs)]
            tapes = [to_tape(leaves[n % len(leaves)], self.names) for n in range(_SIMPLE_PARTS)]
            buffers.varied = np.array([index])
            legal = self._legalise(FormulaList(1, tapes), np.zeros(len(tapes), np.int64))
            buffers.pool.extend(legal, np.arange(legal.count))
            starts.append(buffers.pool.count)
        buffers.simple_starts = np.array(starts)
        self._base_counts = buffers.pool.count, buffers.pool.token_count, buffers.pool.value_count

    def _legalise(self, drafts: FormulaList, jobs: Array) -> FormulaList:
        self._legal.clear()
        self._legal.reserve_formulas(drafts.count, 2 * self._space.max_size)
        legalise_drafts(self.buffers, drafts, jobs, self._legal)
        return self._legal

    def begin_jobs(
        self, novelty: NoveltyFilter, history: FormulaList, parents: Array
    ) -> FormulaList:
        """Open a job per pair in parents, and reindex parents into the returned parts."""
        buffers, count, size = self.buffers, len(parents) // 2, self._space.max_size
        buffers.pool.count, buffers.pool.token_count, buffers.pool.value_count = self._base_counts
        buffers.pool.reserve_formulas(count * self.parts, size)
        buffers.reserve("varied", count)
        buffers.reserve("others", count * self.parts)
        buffers.reserve("values", count * buffers.template.named)
        self._parents.clear()
        self._parents.reserve_formulas(2 * count, 2 * size)
        split_parents(buffers, novelty, history, parents, self._parents)
        return self._parents

    def begin_without_parents(self, novelty: NoveltyFilter, count: int) -> None:
        self.begin_jobs(novelty, self._legal, np.full(2 * count, NO_PARENT))

    def set_part(self, part: int, drafts: FormulaList) -> None:
        """Give each open job its draft as this part, and vary the next part."""
        buffers, jobs = self.buffers, np.arange(drafts.count)
        buffers.varied[:] = part
        legal = self._legalise(drafts, jobs)
        others = buffers.others[part :: self.parts]
        others[:] = -1
        others[jobs[: legal.count]] = buffers.pool.count + np.arange(legal.count)
        buffers.pool.extend(legal, np.arange(legal.count))
        buffers.varied[:] = part + 1

    def finish_jobs(
        self,
        novelty: NoveltyFilter,
        drafts: FormulaList,
        jobs: Array,
        out: FormulaList,
        capacity: int,
    ) -> None:
        """Assemble each draft in its job, and append the new, admissible formulas to out."""
        legal, simplified, position = self._legalise(drafts, jobs), self._simplified, 0
        novelty.reserve("origins", legal.count)
        reserve_seen(novelty, legal.count)
        while True:
            simplified.clear()
            simplified.reserve_formulas(legal.count, 3 * self._space.max_size)
            filter_drafts(novelty, legal, simplified, 0, capacity - out.count, position)
            assemble_formulas(self.buffers, novelty, simplified, legal, jobs, out)
            position = novelty.position
            if position == legal.count or out.count >= capacity:
                return

    def mark_and_split(
        self, novelty: NoveltyFilter, formulas: FormulaList, indices: Array
    ) -> FormulaList:
        """Mark formulas as seen. For a one-part template, return the parts for the e-graph."""
        mark_seen(novelty, formulas, indices)
        parts, stock = FormulaList(), self.buffers.pool
        if novelty.marks:
            self.begin_jobs(novelty, formulas, np.repeat(indices, 2))
            parts.extend(stock, np.arange(self._base_counts[0], stock.count))
        return parts

    def require_nonempty(self, draw: Callable[[], bool]) -> None:
        """Raise unless `draw`, which proposes random formulas, finds an admissible one."""
        if draw():
            return
        space, faults = self._space, self.buffers.failure_counts.copy()
        faults[Rejection.NONE] = 0
        if faults[Rejection.FORBID :].any():
            ban = space.bans[int(faults[Rejection.FORBID :].argmax())]
            raise LanguageError(ban.location, "This leaves no formula to search for. Forbid less.")
        statement = next(filter(None, [self._template.form, self._template.units, *space.uses]))
        option = "max_params" if faults[Rejection.PARAMETERS] else "max_size"
        raise LanguageError(
            statement.location,
            f"No formula meets this with the operators at hand and {option}="
            f"{getattr(space, option)}. Raise {option}, or allow more operators.",
        )

    @cached_property
    def has_alternatives(self) -> bool:
        """False if there is no input, or units leave no dimensionless group."""
        template = self._template
        if not template.inputs:
            return False
        return not template.bases or any(len(a.vectors) > a.rank for a in template.analyses)


def compile_template_kernels(novelty: NoveltyFilter) -> None:
    """Compile the template kernels by calling each with empty arguments."""
    space, empty, no_indices = Space((Op.ADD,), 1, 1, False), FormulaList(), np.zeros(0, np.int64)
    buffers = TemplateAssembler(space, 0).buffers
    split_parents(buffers, novelty, empty, no_indices, empty)
    assemble_formulas(buffers, novelty, empty, empty, no_indices, empty)
    mark_seen(copy(novelty), empty, no_indices)
    space.check_tapes(empty.tokens, no_indices, 0, True)
    space.compute_complexities(empty.tokens, no_indices, 1)


def _compute_range(expansions: Input, problem: Problem) -> Range:
    ends: list[float] = []
    for expr in expansions:
        if expr.get_names(Op.SHARED):
            return _REALS
        low, high, _ = enclose_expr(
            expr, lambda x: problem.hull[x.name] if x.op == Op.VARIABLE else (x.value, x.value)
        )
        ends += [low, high] if low <= high else _REALS
    # The graph would take a variable with a single value for a plain number.
    low, high = min(ends), max(ends)
    if low == high and not expansions[0].get_names():
        return min(low / 2, 2 * low), max(low / 2, 2 * low)
    return low, high
