"""One round of the law guide: fit a surrogate, reduce the inputs, and solve for the rest."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call
from srlang.expr.operators import evaluate
from srlang.search.guides.beam_search import BeamSearch, Proposals
from srlang.search.guides.kernel_ridge import estimate_elasticities
from srlang.search.guides.relations import find_rational_laws
from srlang.search.guides.sample import ErrorScale, LawSample
from srlang.search.guides.subsearch import SearchFactory, run_subsearch
from srlang.search.guides.symmetries import Reduction, find_reductions, make_identity_reduction

_SUBSEARCH_ROWS, _NOISY_SUBSEARCH_ROWS, _SMOOTHED_ROWS = 128, 1000, 500
_EVALUATIONS = 12_000  # of a small search, for each unit of effort
_PARENTS_PER_EFFORT = 2  # formulas grown, for each unit of effort


class LawRound:
    def __init__(
        self,
        sample: LawSample,
        operators: Collection[Op],
        is_noisy: bool,
        random: np.random.Generator,
        create_search: SearchFactory,
    ) -> None:
        self._create_search = create_search
        self._sample, self._operators, self._random = sample, operators, random
        self._is_noisy, self.beam = is_noisy, BeamSearch(sample, operators, is_noisy, random)
        self._columns = dict(zip(sample.names, sample.X, strict=True))
        self._related: set[Reduction] = set()

    def run(
        self, champions: Iterable[Expr], known: Iterable[Reduction], effort: float, searches: bool
    ) -> Proposals:
        """Yield proposals. `known` are prior reductions. Zero `effort` skips growth."""
        for proposal in self._run_stages(champions, list(known), effort, searches):
            yield proposal
            if self.beam.is_exact:
                break
        if self.beam.is_exact and self.beam.best.depth > 3:  # it may be multiplied out
            for reduction in islice(self._reduce_best(), 1):
                yield from self._find_relations(reduction)

    def _run_stages(
        self, champions: Iterable[Expr], found: list[Reduction], effort: float, searches: bool
    ) -> Proposals:
        beam = self.beam
        yield from beam.seed_beam()
        for reduction in [*found, make_identity_reduction(self._sample)]:
            yield from self._find_relations(reduction)
        for champion in champions:
            yield from beam.add_formula(champion)
        if not effort:
            return
        yield from beam.grow_beam(round(_PARENTS_PER_EFFORT * effort))
        found += self._reduce_best()
        if len(self._columns) > 1 and (not found or self._random.random() < 0.5 * searches):
            subset = self._sample.take_rows(_SMOOTHED_ROWS)
            slopes = yield from estimate_elasticities(subset, self._is_noisy)
            found[1:1] = islice(find_reductions(subset, slopes, self._random), 1)
            self._sample.work += subset.work
        for reduction in found:
            yield from self._find_relations(reduction)
        if not searches:
            return
        distinct = {frozenset(reduction.groups): reduction for reduction in reversed(found)}
        for reduction in list(distinct.values())[::-1][:2] or [
            make_identity_reduction(self._sample)
        ]:
            yield from self._run_subsearch(reduction, effort)
        yield from beam.grow_beam(round(_PARENTS_PER_EFFORT * effort))

    def _reduce_best(self) -> Iterator[Reduction]:
        for slopes in self.beam.iter_elasticities():
            yield from islice(find_reductions(self._sample, slopes, self._random), 2)

    def _evaluate_formulas(self, formulas: Iterable[Expr]) -> Array:
        return np.array([evaluate(f, self._columns) + 0 * self._sample.y for f in formulas])

    def _find_relations(self, reduction: Reduction) -> Proposals:
        if self._is_noisy or reduction in self._related:
            return
        self._related.add(reduction)
        sample, has_waves = self._sample, Op.SIN in self._operators
        X, y = (
            self._evaluate_formulas(reduction.groups),
            sample.y / self._evaluate_formulas([reduction.scale])[0],
        )
        for law in find_rational_laws(sample, reduction.groups, X, y, has_waves):
            yield from self.beam.add_formula(reduction.scale * law) if law else [None]

    def _run_subsearch(self, reduction: Reduction, effort: float) -> Proposals:
        """Search for the function of the groups, or at random for a power of it."""
        sample, random = self._sample, self._random
        groups = reduction.groups + reduction.alternatives[: random.integers(3)]
        rows = slice(_NOISY_SUBSEARCH_ROWS if self._is_noisy else _SUBSEARCH_ROWS)
        X, scale = (
            self._evaluate_formulas(groups)[:, rows],
            self._evaluate_formulas([reduction.scale])[0, rows],
        )
        y, power = sample.y[rows] / scale, 1
        sigma = 1 / np.abs(sample.weights[rows] * scale)
        if sample.scale != ErrorScale.PLAIN:
            if sample.y.min() > 0 or sample.y.max() < 0:
                power = int(random.choice([1, 1, 2, -1, -2] if y.min() * y.max() > 0 else [2, -2]))
            y = y ** float(power)
            sigma = np.abs(y) + np.quantile(np.abs(y), 0.1 if y.min() * y.max() > 0 else 0.5)
        if not all(np.abs(part).max() < 1e100 for part in (X, y, sigma, 1 / sigma, 1 / y.std())):
            return
        inputs = {f"u{i}": group for i, group in enumerate(groups)}
        columns, seed = dict(zip(inputs, X, strict=True)), int(random.integers(1 << 32))
        evaluations = round(_EVALUATIONS * effort / (2 if self._is_noisy else 1))
        front = yield from run_subsearch(
            self._create_search, sample, columns, y, sigma, self._operators, evaluations, seed
        )
        for found in front[1:7] if self._is_noisy else front[-3:]:
            function = found.map_leaves(lambda leaf: inputs.get(leaf.name, leaf))
            yield from self.beam.add_formula(reduction.scale * _take_root(function, power))


def _take_root(formula: Expr, power: int) -> Expr:
    return formula if power == 1 else call(Op.POW, formula, 1 / power)
