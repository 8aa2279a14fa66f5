"""Proposes constants for parameters, from the covariance and by description length.

A fitted number costs its significant digits. A constant costs its negative log frequency in
known laws, plus the likelihood lost. So precise data can support 1/(4π), and noisy data only
0, 1 and exponents such as 2. All costs are in nats.
"""

import math
from collections.abc import Collection, Iterator
from enum import Enum, auto
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from srlang.algebra.constants import Constant, find_constants
from srlang.algebra.numbers import is_short
from srlang.algebra.parameter_snapping import ParameterDistribution, Snap
from srlang.compiled import Array
from srlang.expr.expression import Expr, Op
from srlang.fitting.exactness import MAX_EXACT_ERROR
from srlang.fitting.losses import RELATIVE_ROUND_OFF
from srlang.models.model import Model
from srlang.models.textbook.canonicalization import is_anonymous
from srlang.models.textbook.trial_rows import subsample_model
from srlang.models.uncertainty import Uncertainty

SNAP_RADIUS = 5.0  # standard errors within which a constant is looked for
_MIN_DOF = 8
_MAX_RELATIVE_ERROR = 1e-3  # at which noisy data can still support a 2 or a 1/3
_MAX_PRECISE_NOISE = 1e-5  # relative to the magnitude of the target
_MIN_SIGMA = 1e-150  # a probability of exactly 1 has no error bar
_MAX_DIGITS = 12
_DECIMAL_NATS, _TIE_NATS, _WRONG_ROLE_NATS = 3.0, 3.5, 2.0
# The widths of the uniform priors on an exponent or phase, and on a coefficient's logarithm.
_PRIOR_WIDTH, _LOG_PRIOR_WIDTH = 12.0, 10.0
_NEGLIGIBLE_GAIN, _UNIDENTIFIED_GAIN = 1e3, 1e-3  # tried first, and last


class _Role(Enum):
    COEFFICIENT = auto()
    EXPONENT = auto()
    PHASE = auto()


# The constants that even noisy data may show, with either sign: -log of how often each occurs.
_COMMON_CONSTANTS = {
    _Role.COEFFICIENT: {1.0: 2.0},
    _Role.EXPONENT: {
        1.0: 1.9,
        2.0: 1.9,
        0.5: 2.6,
        3.0: 3.0,
        1.5: 3.5,
        4.0: 3.7,
        1 / 3: 5,
        2 / 3: 5,
    },
    _Role.PHASE: {math.pi / 2: 2.0, math.pi: 2.0},
}
_MAX_ERRORS = {_Role.COEFFICIENT: 0.04, _Role.EXPONENT: 0.15, _Role.PHASE: 0.2}  # standard errors


class SnapProposal(NamedTuple):
    snap: Snap
    saving: float  # in description length
    gain: float  # the saving minus the log likelihood lost


class SnapProposer:
    """The parameters as a normal distribution for each view: `values + roots @ z`."""

    def __init__(self, model: Model, is_requested: bool) -> None:
        trial, names = subsample_model(model), model.form.get_names(Op.SHARED)
        uncertainties, (y, sigma) = trial.uncertainties, trial.problem.get_targets()
        self.values, self.limits = model.values, model.prior.bounds.T.tolist()
        self.roles = [*_classify_parameters(model.form).values()]
        self.free = [i for i, name in enumerate(names) if is_requested or is_anonymous(name, model)]
        exponents = [n for n, role in zip(names, self.roles, strict=True) if role is _Role.EXPONENT]
        groups = (
            sorted({*map(names.index, each)})
            for each in (exponents, *_find_sibling_coefficients(model.form))
        )
        self.pairs = {} if model.bounds else {p: 0 for g in groups for p in combinations(g, 2)}
        # In a noisy curve, two terms that add are of one size by chance, as two peaks may be.
        self.is_univariate = len(model.form.get_names()) == 1
        sums = _find_added_parameters(model.form) if self.is_univariate else []
        self.added = {pair for each in sums for pair in permutations(map(names.index, each), 2)}
        self.rows = len(model.problem.get_targets()[0])
        self.dof = max(self.rows - self.values.size, 1)

        with np.errstate(all="ignore"):
            scales = trial.problem.loss.standardise_residuals(y, y, sigma)[1]
            size = _compute_norm(np.where(scales > _MIN_SIGMA, y / scales, 0)) / math.sqrt(len(y))
        noises = (
            np.array([_estimate_noise(each) for each in uncertainties]) + RELATIVE_ROUND_OFF * size
        )
        # With few degrees of freedom, residuals can be small by chance.
        threshold = _MAX_PRECISE_NOISE if self.dof >= _MIN_DOF else MAX_EXACT_ERROR
        self.is_precise = bool(noises.max() < threshold * size)
        self.any_constant = is_requested or self.is_precise
        # A precise fit may not have converged, so its errors can be systematic.
        self.inflation = math.sqrt(self.rows) if self.is_precise else 1.0
        self.roots = np.zeros((len(uncertainties), len(names), len(names)))
        with np.errstate(all="ignore"):
            for roots, each, noise in zip(self.roots, uncertainties, noises, strict=True):
                roots[:, : each.root.shape[1]] = each.root * noise * math.sqrt(len(y) / self.rows)
            effects = np.abs(self.values) / [each.scales for each in uncertainties]
        self.is_unidentified = np.any(
            [np.isinf(each.standard_errors) for each in uncertainties], axis=0
        ).tolist()
        self.is_negligible = ((effects < noises[:, None]).all(axis=0) & self.is_precise).tolist()

    def propose_snaps(self, rejected: Collection[Snap]) -> list[tuple[SnapProposal, Array]]:
        """Return a greedy sequence of proposals, each with the conditional means after it."""
        current, free = ParameterDistribution(self.values, self.roots), list(self.free)
        taken: list[tuple[SnapProposal, Array]] = []
        while free:
            options = [*self._propose_constants(free, current), *self._propose_ties(free, current)]
            options = [each for each in options if each.gain > 0 and each.snap not in rejected]
            if not options:
                break
            best = max(options, key=lambda each: each.gain)
            index, value, partner = best.snap
            if not self.is_unidentified[index]:
                current = current.condition_on(best.snap)
            elif value:
                return taken or [(best, current.means)]
            taken.append((best, current.means))
            free = [other for other in free if other not in (index, partner)]
        return taken

    def _propose_constants(
        self, free: list[int], current: ParameterDistribution
    ) -> Iterator[SnapProposal]:
        all_values, all_errors = current.means.T.tolist(), _compute_errors(*current).T.tolist()
        zero_saving = max(math.log(self.rows), 4.0) / 2 * len(self.values)
        for index in free:
            (low, high), role = self.limits[index], self.roles[index]
            found, errors = all_values[index], all_errors[index]
            if self.is_negligible[index] and low <= 0 <= high:
                yield SnapProposal(Snap(index, 0.0), zero_saving, _NEGLIGIBLE_GAIN)
            if self.is_unidentified[index]:
                yield SnapProposal(
                    Snap(index, min(max(1.0, low), high)), _UNIDENTIFIED_GAIN, _UNIDENTIFIED_GAIN
                )
            elif all(0 < error < math.inf for error in errors):
                savings = {0.0: zero_saving}
                radius = SNAP_RADIUS * (1 + SNAP_RADIUS / self.dof) * self.inflation * errors[0]
                for value, nats in self._find_constants(role, found[0], radius, errors[0]):
                    savings[value] = _compute_digit_cost(role, value, errors) - nats
                for value, saving in savings.items():
                    if low <= value <= high:
                        deviations = [each - value for each in found]
                        yield SnapProposal(
                            Snap(index, value),
                            saving,
                            saving - self._compute_cost(deviations, errors),
                        )

    def _propose_ties(
        self, free: list[int], current: ParameterDistribution
    ) -> Iterator[SnapProposal]:
        """Propose equal magnitudes for two parameters: a - b*exp(x) as a*(1 - exp(x))."""
        for partner, index in self.pairs:
            a, b = current.means[0, [partner, index]]
            is_free = all(i in free and not self.is_unidentified[i] for i in (partner, index))
            is_chance = (partner, index) in self.added and not self.is_precise
            if is_free and not is_chance and abs(abs(a) - abs(b)) < 0.2 * abs(a):
                snap = Snap(index, math.copysign(1.0, a) * math.copysign(1.0, b), partner)
                deviations, roots = current.compute_deviation(snap)
                errors = _compute_errors(current.means[:, index], roots)
                if np.isfinite(errors).all() and errors.all():
                    saving = _compute_digit_cost(self.roles[index], a, errors.tolist()) - _TIE_NATS
                    yield SnapProposal(
                        snap,
                        saving,
                        saving - self._compute_cost(deviations.tolist(), errors.tolist()),
                    )

    def _compute_cost(self, deviations: list[float], errors: list[float]) -> float:
        scores = (
            min(abs(gap) / error, 1e100) for gap, error in zip(deviations, errors, strict=True)
        )
        chi2 = sum((score / self.inflation) ** 2 for score in scores)
        return self.dof / 2 * math.log1p(chi2 / self.dof)  # Student's t

    def _find_constants(
        self, role: _Role, value: float, radius: float, error: float
    ) -> list[tuple[float, float]]:
        """Return the constants for `role` within `radius` of `value`, with their costs."""
        size = abs(value)
        costs = {
            each: nats
            for each, nats in _COMMON_CONSTANTS[role].items()
            if abs(each - size) <= radius
        }
        # The numbers of a curve in one input have units, so they are whole only by chance.
        is_sharp = (
            error < _MAX_RELATIVE_ERROR * size and self.dof >= _MIN_DOF and not self.is_univariate
        )
        if (self.any_constant or is_sharp) and radius < size:
            for each in find_constants(size - radius, size + radius):
                if not (self.any_constant or _is_simple_fraction(each)):
                    continue
                if each.denominator % 5 or not is_short(each.value):  # 0.4 is as plain as 2/5
                    extra = 0 if role is _Role.COEFFICIENT else _WRONG_ROLE_NATS
                    costs.setdefault(each.value, each.nats + extra)
        return [(math.copysign(each, value), nats) for each, nats in costs.items()]

    def shorten_decimals(self) -> Array:
        """Return the values with the fewest digits that precise data allow."""
        result = self.values.copy()
        for view in range(len(result)):
            current = ParameterDistribution(self.values[view], self.roots[view])
            found: dict[int, float] = {}
            while free := [index for index in self.free if index not in found]:
                row, errors = current.means.tolist(), _compute_errors(*current).tolist()
                gain, value, index = max((*_find_short_decimal(row[i], errors[i]), i) for i in free)
                if gain <= 0:
                    break
                current, found[index] = current.condition_on(Snap(index, value)), value
            result[view] = current.means
            result[view, list(found)] = list(found.values())
        return result


def _is_simple_fraction(constant: Constant) -> bool:
    is_rational = (constant.pi, constant.root, constant.logarithm) == (0, 1, 0)
    return is_rational and constant.numerator * constant.denominator <= 4


def _classify_parameters(form: Expr) -> dict[str, _Role]:
    roles = dict.fromkeys(form.get_names(Op.SHARED), _Role.COEFFICIENT)
    for node in form.iter_nodes():
        if node.op in (Op.POW, Op.POWABS):
            parts, role = node.args[1:], _Role.EXPONENT
        elif node.op in (Op.SIN, Op.COS) and node.args[0].op in (Op.ADD, Op.SUB):
            parts, role = node.args[0].args, _Role.PHASE
        else:
            continue
        roles |= {part.name: role for part in parts if part.op == Op.SHARED}
    return roles


def _find_sibling_coefficients(form: Expr) -> list[list[str]]:
    """Return, for each sum, the coefficients of its terms and of its numerator."""
    sums: list[list[str]] = []

    def collect(node: Expr, args: list[list[str]]) -> list[str]:
        if node.op in (Op.ADD, Op.SUB):
            sums.append(args[0] + args[1])
            return sums[-1]
        if node.op == Op.DIV and node.args[1].op in (Op.ADD, Op.SUB):
            sums.append(args[0] + args[1])
        if node.op in (Op.MUL, Op.DIV, Op.NEG) and node.args[0].op not in (Op.ADD, Op.SUB):
            return args[0]
        return [node.name] if node.op == Op.SHARED else []

    form.fold(collect)
    return sums


def _find_added_parameters(form: Expr) -> list[set[str]]:
    """Return, for each addition, the names of the parameters in its operands."""
    return [set(node.get_names(Op.SHARED)) for node in form.iter_nodes() if node.op == Op.ADD]


def _compute_digit_cost(role: _Role, value: float, errors: list[float]) -> float:
    """Return the nats that encode `value` to within `errors`; 0 if it is too uncertain."""
    unit, span = (
        (abs(value), _LOG_PRIOR_WIDTH) if role is _Role.COEFFICIENT else (1.0, _PRIOR_WIDTH)
    )
    if min(errors) > _MAX_ERRORS[role] * unit:
        return 0.0
    span *= unit
    return sum(math.log(span / math.sqrt(math.tau)) - math.log(error) for error in errors)


def _find_short_decimal(value: float, error: float) -> tuple[float, float]:
    """Return the gain and value of the shortest nearby decimal, or reciprocal of one."""
    if not 0 < error < abs(value) or not math.isfinite(1 / value):
        return 0.0, value
    for digits in range(1, _MAX_DIGITS + 1):
        inverse = float(f"{1 / value:.{digits}g}")
        for short in [float(f"{value:.{digits}g}")] + [1 / inverse] * is_short(inverse):
            if abs(short - value) <= SNAP_RADIUS * error:
                saving = math.log(abs(value) / error) - digits * math.log(10) - _DECIMAL_NATS
                return saving - ((short - value) / error) ** 2 / 2, short
    return 0.0, value


def _compute_errors(values: Array, roots: Array) -> Array:
    return np.hypot.reduce(roots, axis=-1) + RELATIVE_ROUND_OFF * np.abs(values)


def _compute_norm(values: Array) -> float:
    return float(np.hypot.reduce(values, initial=0.0))


def _estimate_noise(uncertainty: Uncertainty) -> float:
    """Return the noise scale, reduced if the residuals are smaller than the error bars."""
    if uncertainty.is_estimated or uncertainty.dof < 1:
        return uncertainty.noise
    return min(_compute_norm(uncertainty.residuals) / math.sqrt(uncertainty.dof), 1.0)
