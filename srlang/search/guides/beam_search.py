"""A beam search over terms: grow, fit with real exponents, round them, and write the formula."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op
from srlang.search.guides.exponent_rounding import round_exponents
from srlang.search.guides.growth import AtomMatch, TermGrower, select_matches
from srlang.search.guides.sample import ErrorScale, LawSample
from srlang.search.guides.term_conversion import LogTermWriter, to_log_term
from srlang.search.guides.term_fit import EXACT, TermFit
from srlang.search.guides.terms import LogTerm, iter_pruned

_MAX_DEPTH = 8
# How many of a formula's children are tried, continued and finished: of those with one more
# monomial, and of those with more, which fit better whether they are right or not.
_QUOTAS = (14, 6, 3), (10, 4, 2)
_SMOOTH_ERRORS = 20  # effective sample size of residuals that are not noise

Proposals = Iterator[Expr | None]  # None only gives the caller a chance to pause


@dataclass
class _BeamEntry:
    score: float
    term: LogTerm
    is_grown: bool = False


class BeamSearch:
    def __init__(
        self,
        sample: LawSample,
        operators: Collection[Op],
        is_noisy: bool,
        random: np.random.Generator,
    ) -> None:
        self._sample, self._operators, self._random = sample, operators, random
        self._writer, self._is_noisy = LogTermWriter(sample, operators), is_noisy
        self._effective_rows = sample.rows if is_noisy else min(_SMOOTH_ERRORS, sample.rows)
        self._pool: list[list[_BeamEntry]] = [[] for _ in range(_MAX_DEPTH + 1)]  # by depth
        self._seen_keys: set[str] = set()
        self._depth, self._best_score = -1, math.inf
        self.best, self.is_exact = sample.fit_power_law(np.ones(sample.rows)), False

    def seed_beam(self) -> Proposals:
        """Seed the beam with the best power law."""
        sample = self._sample
        initial = self.best
        if sample.scale != ErrorScale.LOG and sample.y.min() < 0 < sample.y.max():
            self._pool[0].append(_BeamEntry(math.inf, TermFit(sample, initial).align_signs().term))
        if sample.scale == ErrorScale.PLAIN:
            initial = sample.fit_power_law(np.abs(sample.y * sample.weights))
        yield from self._finish_fit(TermFit(sample, initial).align_signs())

    def add_formula(self, formula: Expr) -> Proposals:
        """Refit an external `formula` and add it to the beam."""
        term = to_log_term(formula, self._sample)
        if term is None or term.depth > 2 * _MAX_DEPTH:
            yield formula
            return
        if self._is_noisy:
            yield from self._finish_fit(_freeze_inner(TermFit(self._sample, term).align_signs()))
        yield from self._finish_fit(TermFit(self._sample, term).align_signs())

    def grow_beam(self, parents: int) -> Proposals:
        """Grow the best new formula of each depth in turn."""
        for _ in range(parents):
            depth_count = min(self._find_best_depth() + self._is_noisy, _MAX_DEPTH - 1) + 1
            for step in range(1, depth_count + 1):
                depth = (self._depth + step) % depth_count
                if pending := [member for member in self._pool[depth] if not member.is_grown]:
                    parent = min(pending, key=lambda member: member.score)
                    parent.is_grown, self._depth = True, depth
                    yield from self._expand_parent(parent.term, self._grower)
                    break

    @cached_property
    def _grower(self) -> TermGrower:
        return TermGrower(self._sample, self._operators, self._random)

    def iter_elasticities(self) -> Iterator[Array]:
        """Yield d log f / d log x of the best term, unless its loss is infinite."""
        fit = TermFit(self._sample, self.best)
        if fit.loss < math.inf:
            yield fit.logs[:, 1:].T @ fit.compute_jacobians()[0] / fit.state.slope

    def _find_best_depth(self) -> int:
        scores = [min((member.score for member in row), default=math.inf) for row in self._pool]
        return int(np.argmin(scores))

    def _expand_parent(self, parent: LogTerm, grower: TermGrower) -> Proposals:
        sample, matches = self._sample, list[AtomMatch]()
        if (fit := TermFit(sample, parent)).loss == math.inf:
            return
        for child in grower.propose_products(fit) if parent.depth == 1 else ():
            yield from self._finish_fit(_freeze_inner(TermFit(sample, child).align_signs()))
            if self.is_exact:
                return
        for found in grower.propose_children(fit):
            matches += found
            yield None
        for is_multistep, quotas in enumerate(_QUOTAS):
            group = [
                match for match in matches if (match.term.depth > parent.depth + 1) == is_multistep
            ]
            yield from self._fit_in_stages(
                [match.term for match in select_matches(group, quotas[0])], *quotas[1:]
            )
        for fit in self._fit_pruned(parent)[: 0 if self.is_exact else 2]:
            yield from self._finish_fit(fit)

    def _fit_in_stages(self, children: list[LogTerm], continued: int, finished: int) -> Proposals:
        fits = {}
        for child in () if self.is_exact else children:
            fits[TermFit(self._sample, child).align_signs().optimise(4)] = child
            yield None
        best_fits = _select_distinct(fits, continued)
        for fit in best_fits:
            fit.optimise(8, self._tolerance)
            yield None
        for fit in _select_distinct(best_fits, finished):
            yield from self._finish_fit(fit)
            if self.is_exact:
                return
            if self._is_noisy:
                yield from self._finish_fit(
                    _freeze_inner(TermFit(self._sample, fits[fit]).align_signs())
                )

    @property
    def _tolerance(self) -> float:
        return 0.2 / self._sample.rows if self._is_noisy else 3e-3

    def _fit_pruned(self, term: LogTerm) -> list[TermFit]:
        fits = (TermFit(self._sample, shorter).align_signs() for shorter in iter_pruned(term))
        return sorted((fit.optimise(5, self._tolerance) for fit in fits), key=lambda fit: fit.loss)

    def _finish_fit(self, fit: TermFit) -> Proposals:
        """Converge `fit`, prune it while exact, round its exponents and record it."""
        fit.optimise(30, self._tolerance)
        while fit.loss < 1e-20 and (shorter := self._fit_pruned(fit.term)):
            if not shorter[0].optimise(20).loss < max(1e-20, fit.loss):
                break
            fit = shorter[0]
            yield None
        real, loss = fit.term, fit.loss
        if loss == math.inf or not self._is_new(f"{loss:.5e} {real.depth}"):
            return
        round_exponents(fit, self._effective_rows)
        formula = self._write_formula(fit)
        if self._is_noisy:
            cost = formula.size + 2 * fit.free.sum() if formula else 10 * real.depth + 20
            score, kept = self._effective_rows / 2 * _clamp_log(fit.loss) + cost, fit.term
        else:
            score, kept = 0.7 * _clamp_log(loss) + 0.3 * _clamp_log(fit.loss), real
        if score < self._best_score:
            self.best, self._best_score = kept, score
        if kept.depth <= _MAX_DEPTH and self._is_new(f"{score:.3f}"):
            self._pool[kept.depth].append(_BeamEntry(score, kept))
        self.is_exact |= fit.loss < EXACT and formula is not None
        yield formula
        if (real.depth <= 3 or loss < EXACT) and self._effective_rows * (
            _clamp_log(fit.loss) - _clamp_log(loss)
        ) > 25:
            yield self._write_formula(
                round_exponents(TermFit(self._sample, real), self._effective_rows, False)
            )

    def _is_new(self, key: str) -> bool:
        is_new = key not in self._seen_keys
        self._seen_keys.add(key)
        return is_new

    def _write_formula(self, fit: TermFit) -> Expr | None:
        sample = self._sample
        signs = sample.y if sample.scale == ErrorScale.LOG else fit.state.values[0]
        return self._writer.write_formula(fit.term, signs) if fit.loss < math.inf else None


def _clamp_log(loss: float) -> float:
    return math.log(max(loss, EXACT))


def _select_distinct(fits: Iterable[TermFit], count: int) -> list[TermFit]:
    """Return the best `count` of `fits`, deduplicated by loss to four digits."""
    distinct = {f"{fit.loss:.3e}": fit for fit in sorted(fits, key=lambda fit: -fit.loss)}
    return list(distinct.values())[::-1][:count]


def _freeze_inner(fit: TermFit) -> TermFit:
    """Fix the inner exponents and unit coefficients, which noise would perturb."""
    inner = fit.free[: fit.first_power].reshape(-1, fit.width)[1:]
    inner[:, 1:] = False
    inner[:, 0] &= np.abs(fit.logs[:, 0] - fit.unit_coefficients)[1:] > 1e-9
    return fit
