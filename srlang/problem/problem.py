"""The Problem: data, options, rules and constraints, validated together."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from srlang.compiled import Array
from srlang.data import Data, read_data
from srlang.errors import SrlangError
from srlang.fitting.custom_loss import resolve_loss
from srlang.fitting.exactness import ExactnessTest
from srlang.fitting.losses import Automatic, Loss
from srlang.fitting.noise import propagate_input_sigma
from srlang.fitting.observations import Observations
from srlang.language import check_consistency, load_constraints
from srlang.language.claim_kinds import ValueClaim
from srlang.language.rules import load_rule_functions
from srlang.language.statements import ConstraintSet, Range, RuleSet
from srlang.problem.options import Options
from srlang.problem.rows import (
    MIN_POPULATION_VIEWS,
    compute_sampling_weights,
    draw_held_out,
    groups_whole_views,
    select_views,
    should_subsample,
    split_by_view,
    subsample_split,
)
from srlang.problem.space import Space, get_default_size
from srlang.problem.user_formulas import check_form_typos
from srlang.proving.rules.rule_check import load_checked_rules

SAMPLE_ROWS = 1024  # every formula is fitted to this many rows, if there are over twice as many
REFINEMENT_ROWS = 16_384  # for front candidates; reported models are fitted to all rows
_MAX_TARGET = 1e152
_COLUMN_OPTIONS = "features", "sigma", "view", "time", "trials"


@dataclass(frozen=True, eq=False)
class Problem:
    data: Data
    options: Options
    space: Space
    loss: Loss
    rules: RuleSet
    constraints: ConstraintSet
    held_out: Array | None  # a mask of the rows that are kept for validation
    sample_seed: int  # shared by all islands, so that their losses are comparable
    outliers: tuple[int, ...] = ()  # indices of the rows that no fit uses
    all_data: Data | None = None  # if whole views are held out, which `data` then lacks

    @classmethod
    def build(
        cls,
        data: Any,
        target: Any,
        options: Options,
        held_out: Array | None = None,
        loss: Loss | None = None,
        parameters: Iterable[str] = (),
    ) -> Problem:
        """Read and validate the user's inputs. `data` may already be a `Data`.

        `held_out` and `loss` come from an earlier Problem that is being rebuilt.
        `parameters` are the names in a formula that is to be fitted.
        """
        requested = resolve_loss(options.loss)
        if not isinstance(data, Data):
            columns = {name: getattr(options, name) for name in _COLUMN_OPTIONS}
            columns["groups"] = options.validation if isinstance(options.validation, str) else None
            columns |= {
                "target_kind": requested.target_kind,
                "named_by_loss": requested.column_names,
            }
            data = read_data(data, target, **columns)
            _check_target_scale(data)
        if data.source_rows is None:
            data = data.in_canonical_order()
            held_out = None if held_out is None else held_out[data.source_rows]
        loss = loss or (
            requested.as_published() if options.as_published else requested
        ).adapt_to_data(data)
        if data.input_sigma:
            require_least_squares(loss)
        rules, constraints = _load_sources(options, data, parameters)
        check_consistency(constraints, data.ranges)
        if options.validation and held_out is None:
            held_out = draw_held_out(data, options.validation, options.seed)
        all_data = None
        if held_out is not None and groups_whole_views(data):
            all_data, data, held_out = data, select_views(data, ~held_out), None
        options = options.replace(max_size=options.max_size or get_default_size(data, options))
        space = Space.build(options, data.features, constraints)
        problem = cls(
            data, options, space, loss, rules, constraints, held_out, options.seed, (), all_data
        )
        _check_population(problem)
        return problem

    def restore_rows(self) -> tuple[Data, Array | None]:
        """Return the data and the held-out mask from which `build` makes this problem."""
        if (data := self.all_data) is None:
            return self.data, self.held_out
        fitted = set(self.data.view_names)
        return data, np.array([name not in fitted for name in data.view_names])[data.view_of_row]

    @property
    def has_population(self) -> bool:
        """Whether the user said that the views are draws from one population."""
        is_declared = bool(self.constraints.vocabulary.random) or self.all_data is not None
        return is_declared and self.views > 1

    def share_parameters(self, names: Iterable[str]) -> Problem:
        """Return the problem in which the parameters with these `names` are shared too."""
        vocabulary = self.constraints.vocabulary
        if not (added := sorted({*names} - {*vocabulary.shared})):
            return self
        vocabulary = replace(vocabulary, shared=(*vocabulary.shared, *added))
        return replace(self, constraints=replace(self.constraints, vocabulary=vocabulary))

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached Observations, whose names are unique within one process only."""
        return {name: v for name, v in vars(self).items() if not isinstance(v, Observations)}

    def replace_sources(self, **sources: Any) -> Problem:
        """Return a problem with the same rows and options, and other rules or constraints."""
        loaded = {"rules": self.rules, "constraints": self.constraints} | sources
        options = self.options.replace(**loaded)
        data, held_out = self.restore_rows()
        revised = Problem.build(data, None, options, held_out, self.loss)
        return replace(revised, outliers=self.outliers)

    def select_rows(self, rows: Array) -> Problem:
        """Return the problem on the ascending row indices `rows`."""
        return replace(
            self,
            data=self.data.select_rows(rows),
            held_out=None if self.held_out is None else self.held_out[rows],
            outliers=tuple(np.flatnonzero(np.isin(rows, self.outliers)).tolist()),
        )

    @property
    def infers_noise(self) -> bool:
        """Whether the loss and the outliers follow from the data, and not from the user."""
        is_automatic = self.options.loss == Automatic.name and self.space.weighted
        return is_automatic and not self.data.input_sigma

    @property
    def noise_key(self) -> tuple[object, ...]:
        """Equal for two versions of a problem that give each row the same weight."""
        return *self.loss.settings.values(), self.outliers

    @property
    def has_absolute_errors(self) -> bool:
        """Whether the rows' standard deviations are given, or implied by the likelihood."""
        bars = self.loss.get_error_bars(np.ones(1), self.data.sigma)
        return bars is not None and self.loss.has_absolute_sigma

    @cached_property
    def mean_weight(self) -> float:
        """The factor from a deviance to the mean loss of the standardised residuals."""
        y, sigma = self.get_targets()
        return 1.0 if sigma is None else float(np.mean((self.loss.get_error_scale(y) / sigma) ** 2))

    @property
    def views(self) -> int:
        return len(self.data.view_names) or 1

    @cached_property
    def hull(self) -> dict[str, Range]:
        """Each variable's range: the hull of the data, domain and constrained regions."""
        hull = dict(self.data.ranges)
        ranges = hull | self.constraints.domain
        regions = (
            c.get_scope(ranges) if isinstance(c, ValueClaim) else c.region
            for c in self.constraints.probed
        )
        for region in (self.constraints.domain, *regions):
            for name, (low, high) in region.items():
                hull[name] = min(hull[name][0], low), max(hull[name][1], high)
        return hull

    @cached_property
    def split(self) -> tuple[list[Array], list[Array]]:
        """Each view's training row indices, and its held-out row indices."""
        views, held = split_by_view(self.data), self.held_out
        if self.outliers:
            views = [np.setdiff1d(rows, self.outliers) for rows in views]
        if held is None:
            return views, []
        return [rows[~held[rows]] for rows in views], [rows[held[rows]] for rows in views]

    def select_view(self, view: int) -> Problem:
        """Return the problem for one view's rows, with the same split and constraint regions."""
        own = self.select_rows(np.flatnonzero(self.data.view_of_row == view)).merge_views()
        domain = self.data.ranges | self.constraints.domain
        return replace(own, constraints=replace(self.constraints, domain=domain))

    def merge_views(self) -> Problem:
        """Return the problem in which all rows have the same parameters."""
        data = replace(self.data, view_names=(), view_of_row=None, view_column=None)
        return replace(self, data=data, all_data=None)

    def select_held_out_views(self) -> Problem:
        """Return the problem of the views that `data` lacks, merged and with no row held out."""
        data, held_out = self.restore_rows()
        assert held_out is not None
        rows = data.select_rows(np.flatnonzero(held_out))
        return replace(self, data=rows, outliers=()).merge_views()

    @cached_property
    def all_rows(self) -> Observations:
        return self._build_observations(*self.split)

    @cached_property
    def inlier_data(self) -> Data:
        rows = np.delete(np.arange(len(self.data.y)), self.outliers)
        return self.data.select_rows(rows) if self.outliers else self.data

    @cached_property
    def exactness(self) -> ExactnessTest:
        return ExactnessTest(self.inlier_data)

    def subsample(self, count: int) -> Observations:
        """Return about `count` random rows, or `all_rows` if sampling would save little."""
        if not should_subsample(self.split, count):
            return self.all_rows
        parts, row_weights = subsample_split(
            self.data, self.split, count, self.sample_seed, self._sampling_weights
        )
        return self._build_observations(*parts, row_weights)

    @cached_property
    def _sampling_weights(self) -> Array:
        data, loss = self.data, self.loss
        sigma = data.weighting_sigma
        sigma = None if sigma is None else sigma / loss.get_error_scale(data.y)
        return compute_sampling_weights(data, loss.transform_target(data.y), sigma)

    def _build_observations(
        self, fitted: list[Array], held_out: list[Array], row_weights: Array | None = None
    ) -> Observations:
        data, columns = self.data, list(self.data.X.T)
        rows = Observations(
            columns,
            data.y,
            self.sigma,
            self.loss,
            fitted,
            held_out,
            row_weights,
            data.other_columns,
        )
        rows.limits = self.space.limits  # type: ignore[assignment]
        if data.sigma is not None and self.sigma is not None and data.input_sigma:
            # Into the units of a model's own deviance: see models/fitted_formula.py.
            widening = np.exp(2 * np.log(self.sigma / data.sigma).mean())
            rows.scale_loss(widening * np.mean(self.sigma**-2.0) / np.mean(data.sigma**-2.0))
        return rows

    @cached_property
    def sigma(self) -> Array | None:
        """The error bars that weight a search's rows: the target's, widened by the inputs'."""
        return propagate_input_sigma(self.data)

    def get_targets(self, held_out: bool = False) -> tuple[Array, Array | None]:
        """Return the target and its error bars on the training or the held-out rows."""
        return self._targets[held_out]

    @cached_property
    def _targets(self) -> list[tuple[Array, Array | None]]:
        y, sigma = self.data.y, self.data.weighting_sigma
        parts = (np.concatenate(views) for views in self.split if views)
        return [(y[rows], None if sigma is None else sigma[rows]) for rows in parts]

    def to_reported_loss(self, deviance: Array | float, held_out: bool = False) -> Array:
        """Convert the fitter's deviance to the loss that is shown to users."""
        offset = self.all_rows.min_loss[int(held_out)]
        return self.loss.to_reported(np.array(deviance) + offset, *self.get_targets(held_out))


def require_least_squares(loss: Loss) -> None:
    if loss.name != Loss.name:
        raise SrlangError(
            f"Errors in the inputs need plain squared errors, not loss='{loss.name}'. Leave out "
            "the loss, or give error bars for the target alone."
        )


def _check_population(problem: Problem) -> None:
    random, count = problem.constraints.vocabulary.random, problem.views
    if random and count < MIN_POPULATION_VIEWS:
        fix = (
            "Name the column of subjects with view=."
            if count == 1
            else "Leave out the 'random' line, so that each view has its own value."
        )
        raise SrlangError(
            f"'random {', '.join(random)}' needs at least {MIN_POPULATION_VIEWS} views to estimate "
            f"a spread, but there {'is' if count == 1 else 'are'} only {count}. {fix}"
        )
    if problem.has_population and (not problem.loss.is_likelihood or problem.data.input_sigma):
        given = (
            "errors in the inputs" if problem.data.input_sigma else f"loss='{problem.loss.name}'"
        )
        raise SrlangError(
            f"A population needs the likelihood of normal errors, counts or classes, so it cannot "
            f"be fitted with {given}. Leave that out, or fit each view's own parameters."
        )


def _load_sources(
    options: Options, data: Data, parameters: Iterable[str]
) -> tuple[RuleSet, ConstraintSet]:
    """Load the rules and the constraints. Each may call functions that the other defines."""
    names = [name for name in parameters if name not in data.features]
    functions = load_rule_functions(options.rules)
    constraints = load_constraints(
        options.constraints, data.features, data.target, functions, names
    )
    check_form_typos(constraints.vocabulary, data)
    defined = constraints.vocabulary.functions.values()
    return load_checked_rules(options.rules, data.features, defined), constraints


def _check_target_scale(data: Data) -> None:
    largest = max(data.y.max(), -data.y.min())
    if largest and not 1 / _MAX_TARGET <= largest <= _MAX_TARGET:
        raise SrlangError(
            f"The target '{data.target}' reaches {largest:.3g}, and float64 cannot hold the "
            "squares of such errors. Give it in units that bring it nearer to 1."
        )
