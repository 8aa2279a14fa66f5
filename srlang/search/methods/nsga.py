"""NSGA-II and NSGA-III with one objective for each constraint.

After "Shape-constrained Symbolic Regression with NSGA-III". As published, a formula's
numbers evolve, its output is scaled linearly, and one interval pass measures its violations. By
default it goes through the e-graph, the fitter and the prover, and complexity is an objective too.
"""

import math
from dataclasses import replace

import numpy as np

from srlang.compiled import Array, kernel
from srlang.expr.expression import Expr, Op
from srlang.expr.tape import put_tokens
from srlang.fitting import presets
from srlang.fitting.losses import CORE
from srlang.problem.problem import Problem
from srlang.proving.constraints.interval_penalties import PenaltyTable, compute_interval_penalties
from srlang.search.batch import Batch
from srlang.search.evaluator import EvaluationPolicy
from srlang.search.formula_list import Feasibility, get_tape, get_values, write_values
from srlang.search.methods.generations import Generational
from srlang.search.methods.survival import (
    Survivors,
    build_directions,
    run_tournaments,
    select_by_crowding,
    select_by_niching,
)
from srlang.search.variation import MIXED_MOVES, Move, build_move_table

_PUBLISHED_MOVES = build_move_table(
    {Move.RECOMBINE: 1}, {Move.CHANGE_NODE: 0.125, Move.PERTURB: 0.125}
)


class NSGA2(Generational):
    def set_up(self) -> None:
        super().set_up()
        problem = self.problem
        constraints = problem.constraints.probed
        self.move_table = _PUBLISHED_MOVES if self.published else MIXED_MOVES
        self.objective_names = ["NMSE (%)", *(c.text for c in constraints)]
        if self.published:
            self._hard = np.array([c.weight is None for c in constraints], bool)
            self._table = (
                PenaltyTable(self.archive.checker.prover)
                if problem.constraints.constraints
                else None
            )
        else:
            self.objective_names.append("complexity")

    @classmethod
    def make_policy(cls, problem: Problem) -> EvaluationPolicy:
        if not problem.options.as_published:
            return replace(super().make_policy(problem), screens_all=True)
        most, stretched = problem.options.max_params, CORE * Expr(Op.PARAM, value=1)
        scaled = CORE if most == 0 else stretched if most == 1 else stretched + Expr(Op.PARAM)
        return EvaluationPolicy(
            presets.for_linear_scaling(),
            problem.loss.apply_link(scaled),
            uses_graph=False,
            evolves_numbers=True,
            probes=False,
            refined=False,
        )

    def get_objectives(self) -> Array:
        """Return the population's objectives (members × objectives)."""
        return self.population.objectives.reshape(-1, len(self.objective_names))

    def get_population(self) -> tuple[list[str], Array, Array]:
        return self.objective_names, self.get_objectives(), self.population.rank

    def select_parents(self, count: int, random: np.random.Generator) -> Array:
        population = self.population
        survivors = Survivors(population.members, population.rank, population.crowding)
        return run_tournaments(survivors, count, random)

    def on_fitted(self, batch: Batch) -> None:
        if self.published and self._table:
            scratch, one_view = self.proposer.breeder.subtree, np.zeros(len(self._hard))
            new = slice(batch.committed, batch.fitted_count)
            _measure_violations(self._table, batch, new.stop, scratch, one_view)
            entries = batch.formulas.entries[new]
            proved = ~self._get_shortfalls(batch)[new, self._hard].any(axis=1)
            # The interval pass skips the other claims, which the archive proves later.
            is_all = len(self._hard) == len(self.problem.constraints.constraints)
            passed = Feasibility.PROVED if is_all else Feasibility.UNCHECKED
            entries["feasibility"] = np.where(proved, passed, Feasibility.UNKNOWN)
            entries["objective"][~proved] = math.inf

    def _get_shortfalls(self, batch: Batch) -> Array:
        count = len(self.problem.constraints.probed)
        return batch.violations.reshape(batch.capacity, count)[: batch.formulas.count]

    def on_committed(self, batch: Batch) -> None:
        self._update_population(
            batch.first_index + np.arange(batch.formulas.count), self._get_shortfalls(batch)
        )

    def on_imported(self, first_index: int) -> None:
        indices = self.archive.get_best_indices()
        indices = indices[indices >= first_index]
        feasibility = self.archive.history.entries["feasibility"][indices]
        failed = (feasibility == Feasibility.VIOLATED) | (feasibility == Feasibility.UNKNOWN)
        self._update_population(
            indices, np.outer(failed, np.ones(len(self.problem.constraints.probed)))
        )

    def _update_population(self, indices: Array, shortfalls: Array) -> None:
        """Merge the formulas at indices with the population, and keep the survivors."""
        if not len(indices):
            return
        entries, population = self.archive.history.entries, self.population
        with np.errstate(over="ignore"):
            error = 100 * entries["held_out_loss"][indices] / self.problem.all_rows.baseline
        sizes = [] if self.published else [entries["complexity"][indices]]
        offspring = np.column_stack([error, shortfalls, *sizes])
        offspring[~np.isfinite(error)] = math.inf
        objectives = np.concatenate([self.get_objectives(), offspring])
        members = np.append(population.members, indices)
        count = min(self.problem.options.population, len(members))
        elite = None if self.published else int(entries["objective"][members].argmin())
        survivors = self.select_survivors(objectives, count, elite)
        population.members = members[survivors.indices]
        population.objectives = objectives[survivors.indices]
        population.rank, population.crowding = survivors.rank, survivors.crowding

    def select_survivors(self, objectives: Array, count: int, elite: int | None) -> Survivors:
        return select_by_crowding(objectives, count, elite)


class NSGA3(NSGA2):
    def set_up(self) -> None:
        super().set_up()
        problem = self.problem
        self._directions = build_directions(len(self.objective_names), problem.options.population)

    def select_survivors(self, objectives: Array, count: int, elite: int | None) -> Survivors:
        return select_by_niching(objectives, count, self._directions, self.make_rng(), elite)


@kernel
def _measure_violations(
    table: PenaltyTable, batch: Batch, end: int, scratch: Array, one_view: Array
) -> None:
    """Write each formula's penalty for each constraint, maximised over the views."""
    formulas, out = batch.formulas, batch.violations
    for index in range(batch.committed, end):
        tape = scratch[: put_tokens(scratch, 0, get_tape(formulas, index))]
        entry, penalties = formulas.entries[index], out[index * len(one_view) :]
        for view in range(formulas.views if entry.loss < math.inf else 0):
            write_values(tape, get_values(formulas, index)[view * entry.parameters :])
            compute_interval_penalties(table, tape, one_view)
            for constraint in range(len(one_view)):
                penalties[constraint] = max(penalties[constraint], one_view[constraint])
