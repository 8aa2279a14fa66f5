"""A short unguided search on a few rows and inputs."""

from collections.abc import Callable, Collection, Generator, Mapping
from typing import Protocol

import numpy as np

from srlang.compiled import Array
from srlang.data import Data
from srlang.expr.expression import Expr, Op
from srlang.expr.operators import OPERATORS
from srlang.expr.tape import from_tape
from srlang.fitting.exactness import get_negligible_loss
from srlang.problem.options import Options
from srlang.problem.problem import Problem
from srlang.search.guides.sample import LawSample
from srlang.search.view import SearchView

_MAX_SIZE = 20
_YIELD_INTERVAL = 500  # evaluations


class UnguidedSearch(Protocol):
    """What a guide needs of an engine, which it cannot import, since the engine imports it."""

    view: SearchView

    @property
    def is_exhausted(self) -> bool: ...

    def advance(self, limit: float, should_stop: Callable[[], bool]) -> None: ...


type SearchFactory = Callable[[Problem], UnguidedSearch]


def estimate_evaluation_cost(rows: int) -> float:
    """Return the cost of one evaluation on `rows` rows, in nominal microseconds."""
    return 20 + 0.035 * rows


def run_subsearch(
    create_search: SearchFactory,
    sample: LawSample,
    columns: Mapping[str, Array],
    y: Array,
    sigma: Array,
    operators: Collection[Op],
    evaluations: int,
    seed: int,
) -> Generator[None, None, list[Expr]]:
    """Return the Pareto front, simplest first, or only the exact formula if found."""
    names = tuple(OPERATORS[op].name for op in sorted(operators))
    options = Options.create(operators=names, max_size=_MAX_SIZE, loss="mse", seed=seed)
    data = Data(tuple(columns), "g", np.array(list(columns.values())).T, y, sigma)
    problem = Problem.build(data, None, options)
    engine, exact = create_search(problem), get_negligible_loss(problem.all_rows)
    sample.add_work(4000, 0)
    history = engine.view.history
    while history.count < evaluations and not engine.is_exhausted:
        engine.advance(history.count + _YIELD_INTERVAL, bool)
        sample.work += _YIELD_INTERVAL * estimate_evaluation_cost(len(y))
        if engine.view.best_objective <= exact:
            evaluations = min(evaluations, history.count + 2 * _YIELD_INTERVAL)
        yield None
    front, best_loss = [], np.inf
    champions = engine.view.get_champions()
    for index in champions[
        np.lexsort([history.entries[k][champions] for k in ("loss", "complexity")])
    ]:
        if exact < best_loss > (loss := history.entries["loss"][index]):
            best_loss = loss
            front.append(from_tape(history.copy_tape(index), data.features))
    return front[-1:] if best_loss <= exact else front
