"""The base of the population methods: breed a generation, then select the survivors."""

from abc import abstractmethod

import numpy as np

from srlang.compiled import Array, ArrayField, Int, Struct
from srlang.search.batch import Batch
from srlang.search.methods.method import Method

_ROUNDS = 12  # of breeding, before random formulas fill a generation


class Population(Struct):
    members = ArrayField(np.int64)  # indices into the history
    objectives = ArrayField(np.float64)  # one row for each member
    rank = ArrayField(np.int64)
    crowding = ArrayField(np.float64)
    draws = Int()


class Generational(Method):
    move_table: Array

    def set_up(self) -> None:
        super().set_up()
        self.population = Population()

    def get_state(self) -> dict[str, Struct]:
        return super().get_state() | {"population": self.population}

    def get_batch_size(self, proposed: int) -> int:
        return self.problem.options.population

    def make_rng(self) -> np.random.Generator:
        """Return a new generator seeded by a counter, which is the only state to save."""
        self.population.draws += 1
        return np.random.default_rng([self.problem.options.seed, 6, self.population.draws])

    def propose(self, batch: Batch) -> None:
        members, random = self.population.members, self.make_rng()
        for _ in range(_ROUNDS if len(members) and not self.enumeration.is_started else 0):
            if batch.free_slots:
                self.proposer.breed(
                    members[self.select_parents(2 * batch.free_slots, random)],
                    self.move_table,
                    batch,
                )
        self.propose_random(batch)

    @abstractmethod
    def select_parents(self, count: int, random: np.random.Generator) -> Array:
        """Return the population indices of `count` parents."""
