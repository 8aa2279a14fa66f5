"""Sparse linear regression by beam search, ranked by an approximation of the log posterior."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.discovery.equation import Equation, WeakObjective, fit_equation, get_shape
from srlang.dynamics.discovery.library import ONE, LibraryTerm, evaluate_terms, list_monomials
from srlang.dynamics.discovery.weak_form import WeakRegression
from srlang.expr.expression import Expr, Op, parameter
from srlang.inference.prior_components import WIDTH_FACTOR
from srlang.inference.rate_law_prior import UNIT_COST

type Support = tuple[int, ...]  # column indices, ascending

_MIN_INDEPENDENCE = 1e-12  # the share of a column's square that the chosen ones must leave
_MAX_STALLED_LEVELS = 2
_COARSE_VARIANCE, _MAX_FITTED_SEEDS, _MAX_STARTS = 3.0, 30, 10
_MAX_TERMS, _BEAM_WIDTH, _SEED_COUNT, _RESCORED_COUNT = 9, 32, 10, 80
REACH = 14.0  # nats behind the best, beyond which a support is left out


def compute_misfit_cost(squares: Array | float, row_count: int) -> Array:
    """Return -log likelihood of a sum of squares, if the noise's variance is 1 or more."""
    variances = np.maximum(np.divide(squares, row_count), 1.0)
    return (squares / variances + row_count * np.log(variances)) / 2


@np.errstate(all="ignore")
def search_supports(
    design: Array, target: Array, costs: Array, max_size: int, beam_width: int
) -> dict[Support, float]:
    """Return good supports with their approximate costs.

    The columns of `design` are scaled so that each coefficient has a standard normal prior.
    `costs` holds -log prior of including each.
    """
    row_count, totals = len(target), np.vecdot(design.T, design.T)
    supports: list[Support] = [()]
    bases, residuals = np.zeros((1, 0, row_count)), target[None]
    norms, priors, log_volumes = totals[None], np.zeros(1), np.zeros(1)
    found, best, stalled = dict[Support, float](), np.inf, 0
    for size in range(1, min(max_size, len(costs), row_count - 1) + 1):
        squares = np.vecdot(residuals, residuals)[:, None]
        remaining = np.maximum(squares - (residuals @ design) ** 2 / norms, 1e-13 * squares)
        variances = np.maximum(remaining / row_count, 1.0)
        volumes = log_volumes[:, None] + np.log1p(norms) / 2
        scores = (remaining / variances + (row_count - size) * np.log(variances)) / 2
        scores += volumes + priors[:, None] + costs
        scores = np.where(norms > _MIN_INDEPENDENCE * totals, scores, np.inf).ravel()
        count = min(beam_width * size, len(scores))
        order = np.argpartition(scores, count - 1)[:count]
        chosen: dict[Support, tuple[int, int]] = {}
        for index in order[np.argsort(scores[order], kind="stable")].tolist():
            if len(chosen) == beam_width or not scores[index] < np.inf:
                break
            parent, column = divmod(index, len(costs))
            support = tuple(sorted({*supports[parent], column}))
            if len(support) == size and support not in chosen:
                chosen[support], found[support] = (parent, column), scores[index]
        if not chosen:
            break
        supports, (parents, columns) = list(chosen), np.transpose([*chosen.values()])
        stalled = stalled + 1 if found[supports[0]] > best else 0
        best = min(best, found[supports[0]])
        if stalled == _MAX_STALLED_LEVELS:
            break
        bases, directions = bases[parents], design.T[columns]
        for _ in range(2):  # Gram-Schmidt loses orthogonality in one pass
            directions = directions - np.vecmat(np.matvec(bases, directions), bases)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        bases, residuals = np.hstack([bases, directions[:, None]]), residuals[parents]
        residuals -= directions * np.vecdot(directions, residuals)[:, None]
        norms = norms[parents] - (directions @ design) ** 2
        priors, log_volumes = priors[parents] + costs[columns], volumes[parents, columns]
    return found


@np.errstate(all="ignore")
def compute_parameter_costs(
    jacobians: Array, values: Array, widths: Array, variances: Array
) -> Array:
    """Return the Occam factor of each linearised fit, in nats, with the prior's mass at 1 and -1.

    `jacobians` is [fit, row, parameter], and `widths` holds those of the normal priors.
    """
    scaled = jacobians * (widths / np.sqrt(variances)[:, None])[:, None]
    identity = np.broadcast_to(np.eye(values.shape[1]), (len(values), *values.shape[1:] * 2))
    triangles = np.linalg.qr(np.hstack([np.nan_to_num(scaled), identity]), "r")
    errors = np.linalg.norm(np.linalg.inv(triangles), axis=2)  # in widths
    snaps = -np.log(errors) - ((np.abs(values) - 1) / widths / errors) ** 2 / 2 - UNIT_COST
    volumes = np.log(np.abs(triangles.diagonal(axis1=1, axis2=2)))
    return np.sum(volumes - np.logaddexp(0, snaps), axis=1)


def fit_supports(
    design: Array, target: Array, scales: Array, indices: Array
) -> tuple[Array, Array]:
    """Return the coefficients and the costs, without the structure's, of each row of `indices`.

    `scales` holds each column's typical coefficient.
    """
    jacobians = design.T[indices].mT
    targets = np.broadcast_to(target[:, None], (len(indices), len(target), 1))
    triangles = np.linalg.qr(np.dstack([jacobians, targets]), "r")
    values = np.linalg.solve(triangles[:, :-1, :-1], triangles[:, :-1, -1:])[..., 0]
    squares, widths = triangles[:, -1, -1] ** 2, WIDTH_FACTOR * np.hypot(scales[indices], values)
    variances = np.maximum(squares / len(target), 1.0)
    costs = compute_parameter_costs(triangles[:, :-1, :-1], values, widths, variances)
    return values, costs + compute_misfit_cost(squares, len(target))


def _select_seeds(ranked: list[LibraryTerm], limit: int) -> list[LibraryTerm]:
    """Return the first few terms with inner parameters, and then each function's best starts."""
    seeds, counts = list[LibraryTerm](), Counter[Expr]()
    for term in (term for term in ranked if term.has_parameters):
        shape = get_shape(term.factor)
        # A function of several parameters has local minima, so it needs several starts.
        quota = 1 if sum(node.op == Op.PARAM for node in shape.iter_nodes()) == 1 else _MAX_STARTS
        if len(seeds) < _SEED_COUNT / 2 or counts[shape] < quota:
            seeds.append(term)
            counts[shape] += 1
        if len(seeds) == limit:
            break
    return seeds


class TermSum(NamedTuple):
    cost: float
    terms: list[LibraryTerm]
    coefficients: list[float]
    variance: float  # of the residuals


class TermSelection:
    """A growing library on one regression."""

    def __init__(self, regression: WeakRegression, slope_size: float | None) -> None:
        self._regression, self._terms = regression, list[LibraryTerm]()
        self._design, self._scales = np.zeros((len(regression.target), 0)), np.zeros(0)
        self._costs, self._found = np.zeros(0), dict[Support, float]()
        gain = np.linalg.norm(regression.operator.sum(axis=1)) + 1e-300
        self._slope_size = slope_size or np.linalg.norm(regression.target) / gain

    def add_terms(self, terms: list[LibraryTerm], costs: Array) -> None:
        values = evaluate_terms(terms, self._regression.columns)
        sizes = np.sqrt(np.mean(values**2, axis=1))
        self._design = np.hstack([self._design, self._regression.operator @ values.T])
        self._scales = np.append(self._scales, self._slope_size / np.where(sizes > 0, sizes, 1))
        self._costs, self._terms = np.append(self._costs, costs), self._terms + terms

    def _search(self, columns: Array) -> dict[Support, float]:
        design = self._design[:, columns] * (WIDTH_FACTOR * self._scales[columns])
        target, costs = self._regression.target, self._costs[columns]
        found = search_supports(design, target, costs, _MAX_TERMS, _BEAM_WIDTH)
        indices = columns.tolist()
        return {tuple(indices[n] for n in support): cost for support, cost in found.items()}

    @cached_property
    def _bases(self) -> list[Array]:
        """The columns of the monomials up to each degree from 0 to 2."""
        names, bases, monomials = [*self._regression.columns], [], {ONE}
        for degree in range(3):
            monomials.update(list_monomials(names, degree))
            bases.append(
                np.flatnonzero([t.factor is ONE and t.monomial in monomials for t in self._terms])
            )
        return bases

    def _iter_completions(self) -> Iterator[tuple[Array, Array, Array]]:
        """For each small base, yield its orthonormal basis, all columns ranked, and misfits."""
        for base in (each for each in self._bases if len(each) < len(self._design) / 2):
            basis = np.linalg.qr(self._design[:, base])[0]
            design = self._design - basis @ (basis.T @ self._design)
            target = self._regression.target - basis @ (basis.T @ self._regression.target)
            norms = np.vecdot(design.T, design.T) + 1e-20 * np.vecdot(
                self._design.T, self._design.T
            )
            squares = np.maximum(target @ target - (target @ design) ** 2 / (norms + 1e-300), 0)
            costs = compute_misfit_cost(squares, len(target)) + self._costs
            yield basis, np.argsort(costs, kind="stable"), squares / len(target)

    def fit_missing_terms(self) -> list[Expr]:
        """Return nonlinear terms whose inner parameters are fitted to what a polynomial leaves.

        This matters where the data are more precise than the library's grids.
        """
        (operator, target, columns), fitted = self._regression, []
        completions = [*self._iter_completions()]
        if any(variances[ranked[0]] < _COARSE_VARIANCE for _, ranked, variances in completions[:2]):
            return []
        for base_index, (basis, ranked, _) in enumerate(completions):
            projector = np.eye(len(target)) - basis @ basis.T
            rest = WeakRegression(projector @ operator, projector @ target, columns)
            terms = [self._terms[index] for index in ranked.tolist()]
            for term in _select_seeds(terms, _MAX_FITTED_SEEDS // (1 if base_index == 1 else 2)):
                equation = fit_equation(Equation.from_expr(term.to_expr(parameter(0)), 0), rest, {})
                errors = WeakObjective(equation.form, rest).compute_residuals(equation.get_array())
                fitted.append((float(np.mean(errors.values**2)), equation))
                if fitted[-1][0] < 1:  # no other term can explain more
                    return [equation.to_expr()]
        fitted = sorted((each for each in fitted if each[0] < np.inf), key=lambda each: each[0])
        return [equation.to_expr() for _, equation in fitted[:_SEED_COUNT]]

    def find_sums(self) -> list[TermSum]:
        """Return the best sums, the most probable first.

        Greedy steps prefer flexible terms to the first of several monomials that belong together,
        so narrower libraries are searched too.
        """
        quadratic, libraries = self._bases[2], [np.arange(len(self._terms))]
        libraries += [
            np.union1d(quadratic, x[:_SEED_COUNT]) for _, x, _ in self._iter_completions()
        ]
        if not self._found:
            libraries += [quadratic, np.flatnonzero([t.factor is ONE for t in self._terms])]
            libraries.append(np.flatnonzero([not t.has_parameters for t in self._terms]))
        for columns in libraries:
            self._found |= self._search(columns)
        ranked = sorted(self._found, key=self._found.__getitem__)
        nonlinear = {index for index, term in enumerate(self._terms) if term.has_parameters}
        linear = [each for each in ranked if nonlinear.isdisjoint(each)]
        kept = [*linear[:_RESCORED_COUNT], *{len(each): each for each in linear[::-1]}.values()]
        others = [each for each in ranked if not nonlinear.isdisjoint(each)]
        monomials = {index for index, term in enumerate(self._terms) if term.factor is ONE}
        kept += [each for each in ranked if monomials.issuperset(each)][: _RESCORED_COUNT // 4]
        kept += [*others[:_RESCORED_COUNT], *{len(each): each for each in others[::-1]}.values()]
        sums, target = list[TermSum](), self._regression.target
        for _, group in groupby(sorted(dict.fromkeys(kept), key=len), len):
            indices = np.array([*group])
            values, costs = fit_supports(self._design, target, self._scales, indices)
            variances = np.mean((target - np.vecmat(values, self._design.T[indices])) ** 2, axis=1)
            costs += self._costs[indices].sum(axis=1)
            terms = [[self._terms[index] for index in support] for support in indices.tolist()]
            sums += map(TermSum, costs.tolist(), terms, values.tolist(), variances.tolist())
        return sorted((each for each in sums if each.cost < np.inf), key=lambda each: each.cost)
