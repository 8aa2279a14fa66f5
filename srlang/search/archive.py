"""A search's results: the history, the elite of parents, and the proved Pareto front."""

import math

import numpy as np

from srlang.compiled import Array, ArrayField, Int, Struct
from srlang.problem.feasibility import ConstraintChecker
from srlang.problem.problem import Problem
from srlang.search.batch import VIOLATION_COST, Batch
from srlang.search.elite import Elite, update_elite
from srlang.search.formula_list import Feasibility, FormulaList

_MIN_GAIN = 1e-9  # a champion must be better by more than round-off
_MIN_EXPENSIVE_GAIN = 3e-3  # and by this much, if its proof is slow
_UNPROVED_SHORTFALL = 1e-6  # for a violation that the probes missed


class Front(Struct):
    """The *champions*: feasible formulas that, when added, beat all that were no more complex."""

    champions = ArrayField(np.int64)
    count = Int()
    objectives = ArrayField(np.float64)  # for each complexity, the best objective there or below
    scores = ArrayField(np.float64)  # and the champions' best score

    def __init__(self, max_complexity: int) -> None:
        self.objectives, self.scores = np.full((2, max_complexity + 1), math.inf)

    def update_best(self, complexity: int, objective: float, score: float) -> None:
        np.minimum(self.objectives[complexity:], objective, out=self.objectives[complexity:])
        np.minimum(self.scores[complexity:], score, out=self.scores[complexity:])

    def publish(self, indices: list[int]) -> None:
        """Append champions. They must be in the history already, as other threads may read."""
        if indices:
            self.reserve("champions", self.count + len(indices))
            self.champions[self.count : self.count + len(indices)] = indices
            self.count += len(indices)

    def get_indices(self) -> Array:
        count = self.count
        return self.champions[:count]


class Archive:
    def __init__(self, problem: Problem, distinct: bool) -> None:
        self._space, self.checker = problem.space, ConstraintChecker(problem)
        self.history = FormulaList(problem.views)
        self.elite = Elite(self._space.max_complexity, distinct)
        self.front = Front(self._space.max_complexity)

    def get_best_indices(self) -> Array:
        """Return the history indices of the elite and the champions."""
        return np.union1d(self.elite.get_indices(), self.front.get_indices())

    def reset_batch(self, batch: Batch, first_index: int, capacity: int) -> None:
        """Clear batch, and copy into it the current cutoffs and front scores."""
        batch.formulas.clear()
        batch.formulas.reserve_formulas(capacity, self._space.max_size)
        batch.first_index, batch.capacity = first_index, capacity
        batch.committed = batch.injected = batch.next_index[0] = 0
        batch.cutoffs, batch.front_scores = self.elite.cutoffs.copy(), self.front.scores.copy()
        batch.violations = np.zeros(capacity * len(self.checker.constraints))

    def commit(self, batch: Batch, end: int) -> None:
        """Move the batch's formulas up to `end` to the history, and the best to elite and front."""
        first, front = batch.committed, self.front
        entries = batch.formulas.entries[first:end]
        beats_front = entries["objective"] < front.objectives[entries["complexity"]]
        candidates = (np.flatnonzero(beats_front) + first).tolist()
        champions = [index for index in candidates if self._try_add_champion(batch, index)]
        self.history.extend(batch.formulas, np.arange(first, end))
        front.publish([batch.first_index + index for index in champions])
        update_elite(self.elite, self.history, self.history.count - len(entries))
        batch.committed = end

    def _enforce_equations(self, formulas: FormulaList, index: int) -> bool:
        """Solve a formula's values for the equalities and update its losses. Return success."""
        if not self.checker.has_equations:
            return True
        entry, tape = formulas.entries[index], formulas.copy_tape(index)
        old = formulas.get_view_values(index).copy()
        new = self.checker.solve_equations(tape, old)
        if new is None or (new == old).all():
            return new is not None
        loss, held_out = self.checker.compute_loss_increase(tape, old, new)
        kept = formulas.unrepaired[entry["first_value"] :][: new.size]
        unrepaired = kept.copy() if entry["repaired"] else old.ravel()
        kept[:], entry["repaired"] = new.ravel(), True
        formulas.swap_repair(index)
        kept[:] = unrepaired
        entry["loss"], entry["held_out_loss"] = (
            entry["loss"] + loss,
            entry["held_out_loss"] + held_out,
        )
        for field in "objective", "score":
            entry[field] += max(held_out, 0.0)
        return True

    def _try_add_champion(self, batch: Batch, index: int) -> bool:
        """Return whether the formula improves the front and is proved; if so, record it."""
        entry = batch.formulas.entries[index]
        level, objective, score = entry["complexity"], entry["objective"], entry["score"]
        if not objective < self.front.objectives[level] * (1 - _MIN_GAIN):
            return False
        constraints = self.checker.constraints
        if constraints and entry["feasibility"] != Feasibility.PROVED:
            threshold = self.front.objectives[level] * (
                1 - _MIN_EXPENSIVE_GAIN * self.checker.is_expensive
            )
            is_solved = objective < threshold and self._enforce_equations(batch.formulas, index)
            objective, score = entry["objective"], entry["score"]
            if not objective < threshold:
                return False
            tapes = batch.formulas.copy_tapes(index)
            verdict = (
                self.checker.find_unproved(tapes)
                if is_solved
                else self.checker.make_unsolved_verdict()
            )
            if verdict is not None:
                self.checker.add_witness(verdict)
                number, best_score = constraints.index(verdict.constraint), self.front.scores[level]
                batch.violations[index * len(constraints) + number] += _UNPROVED_SHORTFALL
                violated = verdict.status == "violated"
                entry["feasibility"] = Feasibility.VIOLATED if violated else Feasibility.UNKNOWN
                entry["score"] = (
                    max(score, best_score if best_score < math.inf else 0) * VIOLATION_COST
                )
                entry["objective"] = math.inf
                return False
        entry["feasibility"] = Feasibility.PROVED
        self.front.update_best(level, objective, score)
        return True
