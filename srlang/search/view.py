"""A read-only view of a search."""

import math

import numpy as np

from srlang.compiled import Array
from srlang.egraph import Graph, get_rule_counts
from srlang.fitting.exactness import may_be_exact
from srlang.search.archive import Archive
from srlang.search.methods.method import Method
from srlang.search.proposer import Proposer
from srlang.search.start_formulas import StartFormulas


class SearchView:
    """Read-only access to a search. Committed history rows are immutable, so thread-safe."""

    def __init__(self, archive: Archive, proposer: Proposer, method: Method, sampled: bool) -> None:
        self._archive, self._proposer, self._method = archive, proposer, method
        self.problem, self.history = proposer.problem, archive.history
        self.sampled = sampled  # most formulas were fitted to a subsample
        self.suffix = proposer.novelty.suffix  # the tokens that follow every searched formula
        self.evolves_numbers = method.policy.evolves_numbers
        self.start_formulas = StartFormulas(self.problem, method.policy)
        self._is_exact: dict[int, bool] = {}

    def get_entries(self) -> Array:
        count = self.history.count  # before the array, which grows before the count does
        return self.history.entries[:count]

    def get_champions(self) -> Array:
        return self._archive.front.get_indices()

    def find_exact_champion(self, before: float = math.inf) -> int | None:
        """The history index, below `before`, of the first of the simplest exact champions."""
        problem, champions = self.problem, self.get_champions()
        champions = champions[champions < before]
        entries = self.get_entries()[champions]
        order = np.lexsort([champions, entries["complexity"]])
        is_close = may_be_exact(problem.all_rows, entries["objective"][order])
        for index in champions[order[is_close]].tolist():
            if index not in self._is_exact:
                form = problem.space.to_named_form(self.history.copy_tape(index))
                values = self.history.get_view_values(index)
                self._is_exact[index] = problem.exactness.is_exact(form, values)
            if self._is_exact[index]:
                return index
        return None

    def get_elite(self) -> Array:
        return self._archive.elite.get_indices()

    def get_contender_mask(self) -> Array:
        """Return a mask of the champions and the formulas refitted on the larger sample."""
        mask = self.sampled & (self.get_entries()["objective"] < math.inf)
        mask[self.get_champions()] = True
        return mask

    @property
    def best_objective(self) -> float:
        return float(self._archive.front.objectives[-1])

    @property
    def fraction_enumerated(self) -> float:
        """The evaluated fraction of the enumeration; 0 if there is none."""
        total = len(self._method.enumeration.order)
        return self.history.count / total if total else 0.0

    def get_population(self) -> tuple[list[str], Array, Array] | None:
        """Return a multi-objective method's objective names, member values and ranks."""
        return self._method.get_population()

    @property
    def graph(self) -> Graph | None:
        """The search's e-graph; None if the method uses none, or it holds template parts."""
        return (
            None
            if self._proposer.novelty.disabled or self._proposer.assembler
            else self._proposer.novelty.graph
        )

    def make_graph(self) -> Graph:
        return self._proposer.make_graph()

    @property
    def rule_counts(self) -> dict[str, int]:
        return get_rule_counts(self._proposer.novelty.graph)

    @property
    def evaluations_saved(self) -> int:
        return self._proposer.novelty.skipped
