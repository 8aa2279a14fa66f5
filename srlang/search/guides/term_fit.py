"""Fitting the coefficients, exponents and powers of a term by Levenberg-Marquardt."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array, make_record_dtype
from srlang.compiled.lanes import pad_count
from srlang.expr.expression import Op
from srlang.fitting.exactness import MAX_EXACT_ERROR
from srlang.search.guides.sample import ErrorScale, LawSample
from srlang.search.guides.term_descent import fit_term
from srlang.search.guides.terms import SUM, LogFactor, LogTerm, normalise_term

EXACT = MAX_EXACT_ERROR**2  # a loss that is round-off
# A factor: its function, whether it keeps its sign, the index of the term that has it, and the mean
# of its log magnitude.
_LINK = make_record_dtype(function=np.int64, odd=np.bool_, host=np.int64, middle=np.float64)


class _FitState(NamedTuple):
    errors: Array
    slope: Array  # of the errors, in the logarithm of the prediction
    values: Array  # of each term
    derivatives: Array  # of the log prediction: by each term's logarithm, then by each power
    factor_logs: Array  # each factor's log magnitude


class TermFit:
    """`theta` holds each term's `logs`, then each factor's power.

    Coefficients are held at the middle of the data, where they depend least on the exponents.
    """

    def __init__(self, sample: LawSample, term: LogTerm) -> None:
        self.sample, self._root = sample, normalise_term(term)
        self.terms: list[LogTerm] = []
        self._parents: list[int] = []  # for each term, the index of the factor that contains it
        factors: list[tuple[LogFactor, int]] = []
        self._flatten(self._root, -1, factors)
        self.links = np.array([(f.function, f.odd, host, 0.0) for f, host in factors], _LINK)
        self._parent_indices, self.width = np.array(self._parents), len(term.logs)
        self.first_power = len(self.terms) * self.width
        self.theta = np.concatenate([*(t.logs for t in self.terms), [f.power for f, _ in factors]])
        self.logs[:, 0] += self.logs @ sample.centre
        self._inputs = np.zeros((self.width + len(self.terms), pad_count(sample.rows)))
        self._inputs[: self.width, : sample.rows] = sample.centred
        self._signs = self._inputs[self.width :, : sample.rows]
        self._signs[:] = [t.sign * sample.get_signs(t.odd) for t in self.terms]
        self.free = np.ones(len(self.theta), bool)
        self._damping = 0.1
        self.set_theta(self.theta)
        for index, (factor, host) in enumerate(factors):
            if factor.function == SUM:
                first = self._parents.index(index) * self.width
                self.free[first : first + self.width] = False
            if factor.function == Op.EXP:
                self.free[self.first_power + index] = False
            elif math.isfinite(middle := self.state.factor_logs[index].sum() / sample.rows):
                self.links[index]["middle"] = middle
                self.logs[host, 0] += factor.power * middle
        self.set_theta(self.theta)
        sample.add_work(25 * len(self.terms), 0)

    def _flatten(self, term: LogTerm, parent: int, factors: list[tuple[LogFactor, int]]) -> None:
        host = len(self.terms)
        self.terms.append(term)
        self._parents.append(parent)
        for factor in term.factors:
            index = len(factors)
            factors.append((factor, host))
            for member in factor.terms:
                self._flatten(member, index, factors)

    @property
    def logs(self) -> Array:
        return self.theta[: self.first_power].reshape(-1, self.width)

    @property
    def state(self) -> _FitState:
        terms, out = len(self.terms), self._state[:, : self.sample.rows]
        end = 3 * terms + len(self.links)
        return _FitState(
            out[-2], out[-1], out[terms : 2 * terms], out[2 * terms : end], out[end:-2]
        )

    @property
    def unit_coefficients(self) -> Array:
        """For each term, the entry of `theta` at which its coefficient is 1."""
        units = self.logs @ self.sample.centre
        np.add.at(units, self.links["host"], self.theta[self.first_power :] * self.links["middle"])
        return units

    @property
    def term(self) -> LogTerm:
        logs = self.logs.copy()
        logs[:, 0] -= self.unit_coefficients
        return _replace_values(
            self._root, iter(logs), iter(self.theta[self.first_power :].tolist())
        )

    def compute_jacobians(self) -> tuple[Array, Array]:
        """Return the residuals' derivatives by each log term, and by `theta`."""
        state, terms = self.state, len(self.terms)
        derivatives = state.derivatives * state.slope
        if self.loss == math.inf:
            derivatives[~np.isfinite(derivatives)] = 0
        jacobian = np.empty((len(self.theta), self.sample.rows))
        blocks = jacobian[: self.first_power].reshape(terms, self.width, -1)
        np.multiply(derivatives[:terms, None], self.sample.centred, out=blocks)
        jacobian[self.first_power :] = derivatives[terms:]
        self._add_work(0, 1)
        return derivatives[:terms], jacobian

    def set_theta(self, theta: Array) -> None:
        self.theta = theta
        self._run_kernel(0, 0.0)
        self._add_work(1, 0)

    def optimise(self, steps: int, tolerance: float = 1e-3) -> TermFit:
        """Run up to `steps` Levenberg-Marquardt steps, and return self."""
        descent = self.sample.descent
        self.theta, descent.damping = self.theta.copy(), min(self._damping, 1.0)
        self._run_kernel(steps, tolerance)
        self._damping = descent.damping
        self._add_work(descent.evaluations - 1, descent.linearisations)
        return self

    def _run_kernel(self, steps: int, tolerance: float) -> None:
        descent, links = self.sample.descent, self.links
        self._state = np.empty((3 * len(self.terms) + 2 * len(links) + 2, self._inputs.shape[1]))
        descent.reserve_workspace(len(self.theta), self._state.size)
        structure = links, self._parent_indices, self._inputs.ravel(), self.free.nonzero()[0]
        self.loss = fit_term(descent, *structure, steps, tolerance, self.theta, self._state.ravel())

    def _add_work(self, evaluations: int, linearisations: int) -> None:
        links, count = len(self.links), len(self.theta)
        self.sample.add_work(
            evaluations * (12 + 14 * links) + linearisations * (30 + 10 * links),
            evaluations * (10 + 10 * len(self.terms) + 15 * links)
            + linearisations * count * (3 + count / 25),
        )

    def align_signs(self) -> TermFit:
        """Multiply by the input signs that best match the signs of the target."""
        sample = self.sample
        if sample.scale != ErrorScale.LOG:
            sets, patterns = sample.parities
            votes = self.state.values[0] * sample.y * sample.weights**2
            agreement = patterns @ (votes if sample.scale == ErrorScale.PLAIN else np.sign(votes))
            best = int(np.abs(agreement).argmax())
            sign = 1.0 if agreement[best] >= 0 else -1.0
            if best or sign < 0:
                self._root = self._root.multiply(LogTerm(sign, np.zeros(self.width), sets[best]))
                self.terms[0] = self._root
                self._signs[0] *= sign * patterns[best]
                self.set_theta(self.theta)
        return self


def solve_or_nan(matrix: Array, right: Array) -> Array:
    """Return the solution of `matrix @ x = right`, or NaN if `matrix` is singular."""
    try:
        return np.linalg.solve(matrix, right)
    except np.linalg.LinAlgError:
        return right * math.nan


def _replace_values(term: LogTerm, logs: Iterator[Array], powers: Iterator[float]) -> LogTerm:
    term_logs = next(logs)
    factors = [
        f._replace(
            power=next(powers), terms=tuple(_replace_values(t, logs, powers) for t in f.terms)
        )
        for f in term.factors
    ]
    return term._replace(logs=term_logs, factors=tuple(factors))
