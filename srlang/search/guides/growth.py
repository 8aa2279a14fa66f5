"""Term growth by matching pursuit on the residuals.

At each term, every atom is scored by the first-order loss reduction that it would give after
refitting all coefficients and exponents.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Op
from srlang.search.guides import atoms
from srlang.search.guides.atoms import (
    Atoms,
    add_one,
    apply_function,
    apply_shape,
    build_atoms,
    list_exponents,
)
from srlang.search.guides.sample import LawSample
from srlang.search.guides.screening import ResidualScreen
from srlang.search.guides.term_fit import TermFit, solve_or_nan
from srlang.search.guides.terms import SUM, LogTerm, Splice, iter_sites

_MONOMIALS, _BINOMIALS, _ARGUMENTS = 700, 400, 40
_TRIPLES, _CARRIERS = 60, 130


class AtomMatch(NamedTuple):
    gain: float  # the share of the loss that it would remove
    term: LogTerm


class _AtomScorer:
    """Scores atoms against a fit's residuals, with its Jacobian projected out."""

    def __init__(self, fit: TermFit) -> None:
        self.sample = fit.sample
        self.by_term, jacobian = fit.compute_jacobians()
        basis = np.linalg.qr(np.nan_to_num(jacobian[fit.free].T))[0][:, : fit.sample.rows // 2]
        self._screen = ResidualScreen(np.ascontiguousarray(basis.T), fit.state.errors)
        self.residuals = self._screen.residuals
        self.sample.add_work(50, len(jacobian) ** 2 / 2)

    def _rank_columns(
        self, columns: Array, squares: Array, slope: Array, count: int
    ) -> Iterator[tuple[int, float, float]]:
        """Yield the index, gain and coefficient of the best `count` of `columns`."""
        size, width = np.abs(slope).max(), len(self._screen.basis) + 1
        (alignments,), (norms,) = self._screen.score_products(slope[None] / size, columns, squares)
        gains = alignments.astype(float) ** 2 / norms / (self.residuals @ self.residuals)
        self.sample.add_work(35, len(columns) * (0.5 + width / 15) * columns.itemsize / 8)
        for row in np.argsort(-gains, kind="stable")[:count].tolist():
            if gains[row] > 0:
                yield row, float(gains[row]), float(-alignments[row] / norms[row]) / size

    def match_products(self, family: Atoms, slope: Array, count: int) -> list[AtomMatch]:
        """Match products of two and three atoms jointly, as each may mask the others."""
        columns = self._screen.project_out(family.logs[0] * (slope / np.abs(slope).max()))
        lengths = np.linalg.norm(columns, axis=1) + 1e-300
        columns /= lengths[:, None]
        cosines, overlaps = columns @ columns.T, columns @ self.residuals
        gains = (overlaps - overlaps[:, None] * cosines) ** 2 / (1 + 1e-9 - cosines**2)
        partners = gains.argmax(axis=1)
        totals = overlaps**2 + gains[np.arange(len(gains)), partners]
        self.sample.add_work(8 * len(gains) ** 2 / 1000, len(gains) ** 2 / 25 + 10 * len(gains))
        found: list[dict[tuple[int, ...], float]] = [{}, {}]
        for first in np.argsort(-totals, kind="stable")[:_TRIPLES].tolist():
            two = [first, int(partners[first])]
            weights = solve_or_nan(cosines[np.ix_(two, two)] + 1e-9 * np.eye(2), cosines[two])
            new = 1 + 1e-9 - (weights * cosines[two]).sum(axis=0)
            more = np.nan_to_num((overlaps - overlaps[two] @ weights) ** 2 / new)
            found[0][tuple(sorted(two))] = totals[first]
            found[1][tuple(sorted([*two, int(more.argmax())]))] = totals[first] + more.max()
        matches = []
        for rows, gain in (b for f in found for b in Counter(f).most_common(count)):
            powers = np.linalg.lstsq(columns[list(rows)].T, -self.residuals, rcond=1e-9)[0]
            powers /= lengths[list(rows)] * np.abs(slope).max()
            factors = (_raise_atom(family, *each) for each in zip(rows, powers, strict=True))
            matches.append(
                AtomMatch(
                    gain / (self.residuals @ self.residuals), reduce(LogTerm.multiply, factors)
                )
            )
        return matches

    def match_summands(self, family: Atoms, slope: Array, count: int = 1) -> list[AtomMatch]:
        """Return the best scaled atoms u for multiplying a term by 1 + u."""
        columns, squares, largest = family.summands
        return [
            AtomMatch(gain, family.build(row).multiply(coefficient / largest[row]))
            for row, gain, coefficient in self._rank_columns(columns, squares, slope, count)
        ]

    def match_factors(self, family: Atoms, slope: Array, count: int = 1) -> list[AtomMatch]:
        """Return the best powers of atoms for multiplying a term by."""
        best = self._rank_columns(*family.logs[:2], slope, count)
        return [AtomMatch(gain, _raise_atom(family, row, power)) for row, gain, power in best]


def _raise_atom(family: Atoms, row: int, power: float) -> LogTerm:
    """Return atom `row` to `power`, scaled to a geometric mean of 1."""
    power = float(np.clip(power, -4, 4))
    factor = family.build(row).raise_to(power, round(power) % 2 == 1)
    return factor.multiply(np.exp(-power * family.logs[2][row]))


class TermGrower:
    def __init__(
        self, sample: LawSample, operators: Collection[Op], random: np.random.Generator
    ) -> None:
        self._sample, self._random, inputs = sample, random, len(sample.X)
        self._functions = {*operators, SUM} | ({Op.COS} if Op.SIN in operators else set())
        small, units = (
            list_exponents(inputs, 2 * inputs**2, 1),
            list_exponents(inputs, 2 * _BINOMIALS, 1),
        )
        halves = np.eye(inputs) / 2
        exponents = np.vstack(
            [list_exponents(inputs, _MONOMIALS, 4), units, 2 * small, halves, -halves]
        )
        signs = [LogTerm(1.0, np.zeros(inputs + 1), odd) for odd in sample.parities[0][1:]]
        self._monomials = build_atoms(sample, [*self._build_monomials(exponents), *signs])
        ratios = np.vstack([units, 2 * small[: _BINOMIALS // 2]])
        ratios = ratios[ratios[np.arange(len(ratios)), (ratios != 0).argmax(axis=1)] > 0]
        self._binomials = apply_shape(
            sample, atoms.BINOMIAL, build_atoms(sample, self._build_monomials(ratios))
        )
        pairs = random.permutation(small[2 * inputs :])[:_ARGUMENTS]
        arguments = np.vstack([np.eye(inputs), 2 * np.eye(inputs), -np.eye(inputs), pairs])
        self._arguments = build_atoms(sample, self._build_monomials(arguments))
        self._carriers = build_atoms(sample, self._build_monomials(units[:_CARRIERS]))
        self._families = self._apply_shapes(self._arguments)
        for function in (SUM, Op.SIN, Op.COS) if inputs > 1 else ():
            if function in self._functions:
                self._families.append((atoms.build_pair_atoms(sample, function), True))

    def propose_products(self, fit: TermFit) -> list[LogTerm]:
        """Return `fit.term` times powers of two or three parameter-free atoms."""
        sample, inputs = self._sample, len(self._sample.X)
        families = [self._binomials]
        if Op.SIN in self._functions:
            exponents = list_exponents(inputs, 2 * inputs**2, 1)
            angles = build_atoms(
                sample, self._build_monomials(exponents[exponents.min(axis=1) >= 0])
            )
            families += [
                apply_shape(sample, shape._replace(largest=()), angles) for shape in atoms.WAVES
            ]
        scorer = _AtomScorer(fit)
        matches = scorer.match_products(atoms.concatenate_atoms(families), scorer.by_term[0], 2)
        return [fit.term.multiply(match.term) for match in matches]

    def _build_monomials(self, exponents: Array) -> list[LogTerm]:
        rows = dict.fromkeys(map(tuple, exponents.tolist()))
        self._sample.add_work(8 * len(rows), 0)
        return [self._sample.build_monomial(np.array(row)) for row in rows]

    def _apply_shapes(self, monomials: Atoms) -> list[tuple[Atoms, bool]]:
        shapes = (shape for shape in atoms.SHAPES if shape.function in self._functions)
        return [(apply_shape(self._sample, shape, monomials), shape.is_summand) for shape in shapes]

    def propose_children(self, fit: TermFit) -> Iterator[list[AtomMatch]]:
        """Yield the extensions of `fit.term` at each of its subterms."""
        scorer, root = _AtomScorer(fit), fit.term
        term_sites = list(iter_sites(root))
        found = scorer.match_summands(self._monomials, scorer.by_term[0], 2)
        recurring = [term for term, _ in term_sites[1:]] + [match.term for match in found]
        exponents = [
            (term.logs[1:] * share).round() for term in recurring for share in (1, -1, 0.5)
        ]
        monomials = self._build_monomials(np.array([row for row in exponents if row.any()]))
        families = self._families + (
            self._apply_shapes(build_atoms(self._sample, monomials)) if monomials else []
        )
        for position, (term, splice) in enumerate(term_sites):
            slope = scorer.by_term[position]
            if position == 0 and Op.SIN in self._functions:
                waves = atoms.build_wave_atoms(
                    self._sample, self._carriers, scorer.residuals * slope
                )
                families = [*families, (waves, True)]
            matches = list(self._grow_by_monomials(scorer, term, splice, slope))
            matches += self._grow_by_atoms(scorer, families, term, splice, slope)
            if term.factors:
                bare = (
                    slope * self._sample.evaluate_monomials([term])[0] / fit.state.values[position]
                )
                matches += self._grow_siblings(scorer, families, term, splice, np.nan_to_num(bare))
            yield matches

    def _grow_by_monomials(
        self, scorer: _AtomScorer, term: LogTerm, splice: Splice, slope: Array
    ) -> Iterator[AtomMatch]:
        for rank, (gain, u) in enumerate(scorer.match_summands(self._monomials, slope, 3)):
            gain *= 0.8**rank
            yield AtomMatch(gain, splice((term.multiply(add_one(u)),)))
            yield AtomMatch(
                gain,
                splice(
                    (
                        term.multiply(
                            add_one(self._limit_magnitude(u).multiply(-1)).raise_to(-1, True)
                        ),
                    )
                ),
            )
            if Op.EXP in self._functions:
                yield AtomMatch(
                    0.9 * gain,
                    splice((term.multiply(apply_function(Op.EXP, self._limit_magnitude(u))),)),
                )
            if not term.factors and term.logs.any():
                yield AtomMatch(gain, splice((term, term.multiply(u))))
        for rank, (gain, factor) in enumerate(scorer.match_factors(self._binomials, slope, 3)):
            yield AtomMatch(1.2 * gain * 0.9**rank, splice((term.multiply(factor),)))

    def _limit_magnitude(self, monomial: LogTerm) -> LogTerm:
        """Scale `monomial` to at most 0.7, where a first-order expansion holds."""
        return monomial.multiply(
            min(1, 0.7 / np.abs(self._sample.evaluate_monomials([monomial])).max())
        )

    def _grow_by_atoms(
        self,
        scorer: _AtomScorer,
        families: list[tuple[Atoms, bool]],
        term: LogTerm,
        splice: Splice,
        slope: Array,
    ) -> Iterator[AtomMatch]:
        factors = [match for family, _ in families for match in scorer.match_factors(family, slope)]
        for gain, factor in select_matches(factors, 4):
            yield AtomMatch(gain, splice((term.multiply(factor),)))
        summands = [
            m for family, adds in families if adds for m in scorer.match_summands(family, slope)
        ]
        for gain, u in select_matches(summands, 2):
            yield AtomMatch(gain, splice((term.multiply(u),)))
            yield AtomMatch(gain, splice((term.multiply(add_one(u)),)))
            yield AtomMatch(
                0.9 * gain, splice((term.multiply(add_one(u.multiply(-1)).raise_to(-1, True)),))
            )

    def _grow_siblings(
        self,
        scorer: _AtomScorer,
        families: list[tuple[Atoms, bool]],
        term: LogTerm,
        splice: Splice,
        slope: Array,
    ) -> Iterator[AtomMatch]:
        """Yield new summands next to `term` that have its monomial but not its factors."""
        summands = [
            m for family, adds in families if adds for m in scorer.match_summands(family, slope)
        ]
        for gain, u in scorer.match_summands(self._monomials, slope, 2) + select_matches(
            summands, 2
        ):
            yield AtomMatch(gain, splice((term, term.monomial.multiply(u))))


def select_matches(matches: list[AtomMatch], count: int) -> list[AtomMatch]:
    return sorted(matches, key=lambda match: -match.gain)[:count]
