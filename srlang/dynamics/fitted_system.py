"""The data of a fitted system: its equations, their constraints and the fit to the trajectories."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.fit_uncertainty import estimate_run_uncertainties
from srlang.dynamics.trajectories import Trajectories
from srlang.dynamics.trajectory_fit import TrajectoryFit
from srlang.expr.expression import Expr, Op, number
from srlang.expr.sign_normalization import normalize_signs
from srlang.language.statements import Range
from srlang.language.system_claims import SystemConstraints, SystemVariables
from srlang.models.uncertainty import Uncertainty
from srlang.proving.constraints.verdict import Verdicts
lazy from srlang.proving.systems.verdicts import verify_system


class FittedSystem:
    """The base of `OdeSystem`, which the modules that `OdeSystem` imports take in its place."""

    def __init__(
        self,
        constraints: SystemConstraints,
        forms: Mapping[str, Expr],
        parameter_names: Sequence[str],
        fit: TrajectoryFit,
        extra_notes: Sequence[str] = (),
    ) -> None:
        """`forms` has each state's right-hand side, with `parameter_names` as its SHARED leaves.

        `fit` is that of the first-order system, whose states are `variables.phase_variables`.
        """
        self.constraints, self.fit, self.extra_notes = constraints, fit, tuple(extra_notes)
        self.forms = {state: forms[state] for state in constraints.variables.states}
        self.parameter_names = tuple(parameter_names)
        self.view_index: int | None = None  # set in the members of `views`

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes without the cached properties."""
        items = vars(self).items()
        return {k: v for k, v in items if type(getattr(type(self), k, None)) is not cached_property}

    @property
    def variables(self) -> SystemVariables:
        return self.constraints.variables

    @property
    def states(self) -> tuple[str, ...]:
        return self.variables.states

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.variables.inputs

    @property
    def order(self) -> int:
        return self.variables.order

    @property
    def trajectories(self) -> Trajectories:
        return self.fit.trajectories

    @property
    def data_ranges(self) -> dict[str, Range]:
        """The measured range of each variable, and the fitted range of a hidden one."""
        columns = zip(self.trajectories.states, self.fit.predictions.T, strict=True)
        fitted = {name: (float(values.min()), float(values.max())) for name, values in columns}
        return fitted | self.trajectories.ranges

    @property
    def view_names(self) -> tuple[Any, ...]:
        """The views among which the parameters differ; none for a member of `views`."""
        return self.trajectories.view_names if self.view_index is None else ()

    @cached_property
    def views(self) -> dict[Any, Self]:
        """For each view, the system with that view's numbers and runs."""
        views = {name: copy.copy(self) for name in self.view_names}
        for index, view in enumerate(views.values()):
            view.view_index, view.uncertainties = index, self.uncertainties
        return views

    @property
    def run_indices(self) -> list[int]:
        views = self.trajectories.view_of_run.tolist()
        return [run for run, view in enumerate(views) if self.view_index in (None, view)]

    @property
    def values(self) -> Array:
        """The parameters as an array [view, parameter]."""
        index = self.view_index
        return self.fit.parameters if index is None else self.fit.parameters[index : index + 1]

    def bind_parameters(self, values: Array) -> dict[str, Expr]:
        """Return each state's right-hand side with `values` in place of the parameters."""
        numbers = dict(zip(self.parameter_names, map(number, values), strict=True))

        def bind_leaf(leaf: Expr) -> Expr:
            return numbers[leaf.name] if leaf.op == Op.SHARED else leaf

        return {x: normalize_signs(form.map_leaves(bind_leaf)) for x, form in self.forms.items()}

    @cached_property
    def exprs(self) -> dict[str, Expr]:
        """The right-hand sides with their numbers or, with views, their parameters' names."""
        return self.forms if self.view_names else self.bind_parameters(self.values[0])

    @cached_property
    def uncertainties(self) -> list[Uncertainty]:
        """For each run, the uncertainty of the parameters and its initial state."""
        return estimate_run_uncertainties(self.fit)

    @property
    def parameter_uncertainties(self) -> list[Uncertainty]:
        """The `uncertainties` of the first run of each row of `values`."""
        runs = np.array(self.run_indices)
        firsts = np.unique(self.trajectories.view_of_run[runs], return_index=True)[1]
        return [self.uncertainties[run] for run in runs[firsts]]

    @cached_property
    def verdicts(self) -> Verdicts:
        """One verdict for each constraint, in order; with views, that of the worst view."""
        if not self.constraints.stated:
            return Verdicts()
        by_view = [
            verify_system(
                self.constraints,
                self.forms,
                self.data_ranges,
                dict(zip(self.parameter_names, row, strict=True)),
            )
            for row in self.values.tolist()
        ]
        return Verdicts(
            min(verdicts, key=lambda verdict: (bool(verdict), verdict.status != "violated"))
            for verdicts in zip(*by_view, strict=True)
        )

    @property
    def feasible(self) -> bool:
        """Whether every constraint that is not soft is proved."""
        return all(verdict or verdict.constraint.weight is not None for verdict in self.verdicts)
