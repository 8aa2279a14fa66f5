"""The weak form, which makes each equation a regression without differentiating noise.

An equation x' = f is integrated against local test functions. That is a linear operator on the
values of f at quadrature nodes. The errors of the states are propagated through both sides of the
equation, as in WENDy (Bortz, Messenger and Dukic, 2023), and the regression is whitened.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from srlang.compiled import Array
from srlang.dynamics.discovery.difference_noise import RowNoise
from srlang.dynamics.discovery.smoothing import (
    SplineBasis,
    SplineSmoother,
    build_design,
    build_quadrature,
)
from srlang.fitting.sampling import compute_spread

_TEST_DEGREE, _NODES_PER_INTERVAL, _FINE_NODES = 2, 6, 4
_MIN_INTERVALS, _MAX_INTERVALS, _MAX_JOINT_INTERVALS = 48, 200, 800
_MIN_RUN_INTERVALS = 20
_INTERVALS_PER_RANGE = 3.5  # for each time that a state traverses its range
_RIDGE = 1e-11  # relative to the variances of the weak residuals


class WeakRegression(NamedTuple):
    """`operator @ f(columns)` should equal `target`, up to independent errors of variance 1."""

    operator: Array  # [test function, node]
    target: Array
    columns: Mapping[str, Array]  # the variables at the nodes


class Linearisation(NamedTuple):
    """A system's right-hand sides at the nodes, with their derivatives."""

    values: Sequence[Array]  # for each equation
    by_variable: Sequence[Mapping[str, Array]]
    by_parameter: Sequence[Array]  # [node, parameter]


class WeakForm:
    """The test functions and the smoothed states of some runs."""

    def __init__(
        self,
        basis: SplineBasis,
        measured: Mapping[str, Array],
        noise: Mapping[str, RowNoise],
        evaluate_inputs: Callable[[Array], dict[str, Array]],
        variables: Mapping[str, tuple[str, int]],
    ) -> None:
        """`variables` maps each state's name to a measured column and an order of derivative."""
        self._basis, self._measured, self._variables = basis, measured, variables
        self._noise, self._order = noise, 1 + max(order for _, order in variables.values())
        self._smoothers = {n: SplineSmoother(basis, v, noise[n].sigma) for n, v in measured.items()}
        self._raw = {name: each.fit_column(True) for name, each in self._smoothers.items()}
        self.smoothed = {name: each.fit_column() for name, each in self._smoothers.items()}
        breaks = self._place_breaks()
        knots = np.sort(np.concatenate([breaks, basis.run_ends.repeat(_TEST_DEGREE)]))
        self.nodes, weights = build_quadrature(breaks[:-1], breaks[1:], _NODES_PER_INTERVAL)
        tests = build_design(knots, _TEST_DEGREE, self.nodes).toarray().T * weights
        self.tests = tests / tests.sum(axis=1, keepdims=True)  # each row is a local average
        self.run_of_test = np.searchsorted(basis.run_ends, self.tests @ self.nodes) - 1
        self._designs = [basis.evaluate(self.nodes, order) for order in range(self._order + 1)]
        # Noisy splines vary between the nodes, so their integrals need a rule of their own.
        edges = np.union1d(breaks, basis.breaks)
        self._fine_nodes, weights = build_quadrature(edges[:-1], edges[1:], _FINE_NODES)
        fine_tests = build_design(knots, _TEST_DEGREE, self._fine_nodes).T.multiply(weights)
        self._fine_tests = sparse.csr_array(fine_tests.multiply(1 / tests.sum(axis=1)[:, None]))
        self._fine_designs = [basis.evaluate(self._fine_nodes, n) for n in range(self._order + 1)]
        self._inputs = evaluate_inputs(self.nodes)

    def _place_breaks(self) -> Array:
        """Return the test functions' knots, which are denser where the states move faster."""
        basis, steps = self._basis, np.zeros(len(self._basis.positions))
        for name, coefficients in self.smoothed.items():
            path = basis.at_rows @ coefficients
            spread = 3 * compute_spread(self._measured[name][np.isfinite(self._measured[name])])
            steps = np.maximum(steps, np.abs(np.diff(path, prepend=path[0])) / spread)
        steps = np.where(np.isin(np.arange(len(path)), basis.offsets), 0.0, steps)
        limit = min(_MAX_INTERVALS, _MAX_JOINT_INTERVALS / len(self.smoothed), len(steps) / 2)
        count = max(min(_INTERVALS_PER_RANGE * steps.sum(), limit), _MIN_INTERVALS)
        count = max(count, min(_MIN_RUN_INTERVALS * (len(basis.offsets) - 1), limit))
        shares = np.minimum(count / 2 * (steps / (steps.sum() + 1e-300) + 1 / len(steps)), 1.0)
        breaks = [basis.run_ends]
        for first, last in zip(basis.offsets, basis.offsets[1:], strict=False):
            times, totals = basis.positions[first:last], np.cumsum(shares[first:last])
            interval_count = max(min(round(totals[-1]), len(np.unique(times)) - 3), 1)
            levels = np.linspace(totals[0], totals[-1], interval_count + 1)[1:-1]
            inner = np.interp(levels, totals, times)
            breaks.append(inner[(times[0] < inner) & (inner < times[-1])])
        return np.unique(np.concatenate(breaks))

    def _integrate(self, order: int, factor: Array | None = None) -> Array:
        """Return the matrix from coefficients to the averages of a derivative times `factor`."""
        tests = self._fine_tests
        if factor is not None:
            tests = tests.copy()
            tests.data *= np.interp(self._fine_nodes, self.nodes, factor)[tests.indices]
        return (tests @ self._fine_designs[order]).toarray()

    def refine_states(self, predictions: Mapping[str, Array]) -> dict[str, Array]:
        """Return the spline coefficients of `predictions` plus their smoothed residuals."""
        refined = {}
        for name, predicted in predictions.items():
            residuals = self._measured[name] - predicted
            smoother = SplineSmoother(self._basis, residuals, self._noise[name].sigma)
            refined[name] = smoother.interpolate(predicted) + smoother.fit_column()
        return refined

    def evaluate_columns(self, states: Mapping[str, Array]) -> dict[str, Array]:
        """Return the variables at the nodes, from the spline coefficients `states`."""
        variables = self._variables.items()
        return {n: self._designs[k] @ states[column] for n, (column, k) in variables} | self._inputs

    def evaluate_slopes(self, states: Mapping[str, Array]) -> list[Array]:
        """Return each equation's left-hand side at the nodes."""
        return [self._designs[-1] @ states[name] for name in self._measured]

    def sample_slopes(
        self, states: Mapping[str, Array], index: int, count: int
    ) -> tuple[dict[str, Array], Array, Array]:
        """Return about `count` rows of a pointwise regression: variables, slopes and error bars."""
        name, stride = [*self._measured][index], max(len(self.nodes) // count, 1)
        rows = slice(stride // 2, None, stride)
        slopes = self.evaluate_slopes(states)[index][rows]
        operator = self._integrate(self._order)
        root = self._smoothers[name].propagate_noise(operator, self._noise[name].inflated)
        sigma = np.interp(self.nodes[rows], self.tests @ self.nodes, np.linalg.norm(root, axis=1))
        columns = {name: column[rows] for name, column in self.evaluate_columns(states).items()}
        return columns, slopes, np.maximum(sigma, np.median(sigma) / 10)

    def build_regressions(
        self,
        states: Mapping[str, Array],
        reference: Linearisation | None,
        runs: Array | None = None,
    ) -> tuple[list[WeakRegression], list[WeakRegression]]:
        """Return each equation's regression on its own, and given the others of `reference`.

        Without a reference, or with one equation, the second list is empty. `runs` restricts the
        regressions to those runs.
        """
        columns, slopes = self.evaluate_columns(states), self.evaluate_slopes(states)
        kept = slice(None) if runs is None else np.isin(self.run_of_test, runs)
        tests, left = self.tests[kept], self._integrate(self._order)[kept]
        size, count = len(tests), len(slopes)
        targets = np.concatenate([left @ states[name] for name in self._measured])
        covariance = np.zeros((count * size, count * size))
        for index, name in enumerate(self._measured):
            operator: Array = np.zeros((count, size, self._basis.size))
            operator[index] = left
            for variable, (column, order) in self._variables.items():
                for equation in range(count if column == name and reference else 0):
                    assert reference is not None
                    if (partial := reference.by_variable[equation].get(variable)) is not None:
                        operator[equation] -= self._integrate(order, partial)[kept]
            operator = operator.reshape(count * size, -1)
            targets += operator @ (self._raw[name] - states[name])
            root = self._smoothers[name].propagate_noise(operator, self._noise[name].inflated)
            covariance += root @ root.T
        blocks = [slice(index * size, (index + 1) * size) for index in range(count)]
        if reference is None:
            self._add_typical_errors(covariance, blocks, slopes, kept)
        marginal = []
        for block in blocks:
            whitener = _compute_whitener(covariance[block, block])
            marginal.append(WeakRegression(whitener @ tests, whitener @ targets[block], columns))
        if reference is None or count == 1:
            return marginal, []
        whitener = _compute_whitener(covariance)
        errors = whitener @ (targets - np.concatenate([tests @ v for v in reference.values]))
        tangents = [
            whitener[:, block] @ (tests @ jacobian)
            for block, jacobian in zip(blocks, reference.by_parameter, strict=True)
        ]
        conditional = []
        for index, block in enumerate(blocks):
            others = np.hstack(tangents[:index] + tangents[index + 1 :])
            skipped = others.shape[1]  # the other equations' parameters are projected out
            triangle = np.linalg.qr(np.column_stack([others, whitener[:, block], errors]), "r")
            own = triangle[skipped : skipped + size, skipped:]
            operator = own[:, :-1] @ tests
            target = own[:, -1] + operator @ reference.values[index]
            conditional.append(WeakRegression(operator, target, columns))
        return marginal, conditional

    def _add_typical_errors(
        self, covariance: Array, blocks: list[slice], slopes: list[Array], kept: Array | slice
    ) -> None:
        """Add the errors of an unknown f, which changes by its own size over a state's spread."""
        relative = 0.0
        for name, (column, order) in self._variables.items():
            operator = self._integrate(order)[kept]
            root = self._smoothers[column].propagate_noise(operator, self._noise[column].inflated)
            values = self.evaluate_columns(self.smoothed)[name]
            spread = max(compute_spread(values), 0.1 * np.abs(values).mean())
            relative += root @ root.T / spread**2
        for block, slope in zip(blocks, slopes, strict=True):
            covariance[block, block] += relative * np.mean(slope**2)


def _compute_whitener(covariance: Array) -> Array:
    scales = np.sqrt(covariance.diagonal()) + 1e-300
    identity = np.eye(len(scales))
    factor = np.linalg.cholesky(covariance / scales / scales[:, None] + _RIDGE * identity)
    return solve_triangular(factor, identity, lower=True, check_finite=False) / scales
