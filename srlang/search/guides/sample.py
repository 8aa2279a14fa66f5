"""The rows that the guide to laws works on, and the scales on which it measures errors."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from srlang.compiled import Array
from srlang.search.guides.term_descent import ErrorScale, TermDescent
from srlang.search.guides.terms import LogTerm

_LINEAR_BELOW = 0.3  # of the target's usual size at a row


class LawSample:
    """Rows with nonzero inputs. `work` accumulates cost in nominal microseconds."""

    def __init__(
        self, names: Sequence[str], X: Array, y: Array, weights: Array, scale: ErrorScale
    ) -> None:
        self.names, self.X, self.y, self.scale = names, X, y, scale
        self.rows, self.work = len(y), 0.0
        self.logs = np.vstack([np.ones(len(y)), np.log(np.abs(X))])
        self.centre = np.append(0.0, self.logs[1:].mean(axis=1))
        self.centred = self.logs - self.centre[:, None]
        self.spreads = np.maximum(np.sqrt(np.mean(self.centred**2, axis=1)), 0.05)
        self.signed = sum(1 << i for i, column in enumerate(X) if column.min() < 0)
        self.weights = weights / np.sqrt(np.mean((weights * y) ** 2))
        self._log_y, self._signs = np.log(np.abs(y) + 1e-300), {0: np.ones(len(y))}

    def take_rows(self, rows: int) -> LawSample:
        return LawSample(
            self.names, self.X[:, :rows], self.y[:rows], self.weights[:rows], self.scale
        )

    def add_work(self, calls: float, numbers: float) -> None:
        """Add the cost of `calls` NumPy calls and `numbers` operations per row."""
        self.work += 2.5 * calls + 1.5e-3 * numbers * self.rows

    def build_monomial(self, exponents: Array) -> LogTerm:
        odd = sum(1 << i for i, exponent in enumerate(exponents) if exponent % 2 == 1)
        return LogTerm(1.0, np.append(0.0, exponents), odd & self.signed)

    def get_signs(self, odd: int) -> Array:
        """Return the product of the signs of the inputs in the bit mask `odd`."""
        if odd not in self._signs:
            lowest = odd & -odd
            self._signs[odd] = self.get_signs(odd ^ lowest) * np.sign(
                self.X[lowest.bit_length() - 1]
            )
        return self._signs[odd]

    def evaluate_monomials(self, monomials: Sequence[LogTerm]) -> Array:
        signs = np.array([term.sign * self.get_signs(term.odd) for term in monomials])
        return signs * np.exp(np.array([term.logs for term in monomials]) @ self.logs)

    @cached_property
    def parities(self) -> tuple[list[int], Array]:
        """Every set of inputs that take negative values, and the products of their signs."""
        sets = [odd for odd in range(self.signed + 1) if odd & self.signed == odd]
        return sets, np.array([self.get_signs(odd) for odd in sets])

    def fit_power_law(self, weights: Array) -> LogTerm:
        """Return the monomial of a weighted log-log regression."""
        weights = weights * (self.y != 0)
        logs = np.linalg.lstsq((self.centred * weights).T, self._log_y * weights, rcond=1e-9)[0]
        logs[0] -= logs @ self.centre
        return LogTerm(1.0, logs)

    @cached_property
    def descent(self) -> TermDescent:
        targets, multipliers = self._log_y, np.ones(self.rows)
        if self.scale == ErrorScale.PLAIN:
            targets, multipliers = self.y, self.weights
        elif self.scale == ErrorScale.ASINH:
            knee = _LINEAR_BELOW * np.exp(self.fit_power_law(multipliers).logs @ self.logs)
            targets, multipliers = np.arcsinh(self.y / knee), 1 / knee
        return TermDescent(self.scale, targets, multipliers, self.spreads)
