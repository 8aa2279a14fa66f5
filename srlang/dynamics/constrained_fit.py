"""Changes to a fitted system's parameters that make it meet its hard constraints."""

from dataclasses import replace

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.fitted_system import FittedSystem
from srlang.dynamics.global_fit import converge_fit
from srlang.dynamics.refit_problem import RefitProblem
from srlang.dynamics.shooting import split_runs
from srlang.dynamics.trajectory_fit import CONVERGED, TrajectoryFit
from srlang.expr.expression import Expr, Op, number
from srlang.fitting.jacobian import JacobianEvaluator
from srlang.objectives.conditions import generate_penalised_objectives
from srlang.objectives.objective import ParameterPrior
lazy from srlang.proving.systems.projection import eliminate_parameters

_MAX_TRIED_PARAMETERS = 4  # of those that could be fixed at 0, the least significant


@np.errstate(all="ignore")
def meet_conditions(problem: RefitProblem, fit: TrajectoryFit) -> TrajectoryFit | None:
    """Return the best fit near `fit` that meets the conditions on parameters, or None."""
    if not any(map(problem.count_violations, fit.parameters)):
        return fit
    fitter = problem.make_fitter(fit.parameters, fit.predictions, CONVERGED)
    fitter.noise = fit.noise
    loss = max(fitter.set_segments(split_runs(problem.data)), len(fit.residuals))
    margins, names = problem.conditions, problem.parameter_names
    for objective in generate_penalised_objectives(
        fitter.objective, margins, names, fitter.values, loss
    ):
        if fitter.descend(objective) and not any(map(problem.count_violations, fitter.parameters)):
            return fitter.get_fit()
    return None


def meet_claims(problem: RefitProblem, system: FittedSystem) -> TrajectoryFit:
    """Return a fit for which the claims are proved if one is found, and else that of `system`.

    Equalities are met by eliminating parameters. An inequality that still fails usually needs a
    parameter of the other sign, so the least significant ones are fixed at 0, one at a time.
    """

    def with_fit(fit: TrajectoryFit) -> FittedSystem:
        return FittedSystem(system.constraints, system.forms, system.parameter_names, fit)

    current = with_fit(_fit_reduced(problem, system, []) or system.fit)
    zeros: list[str] = []
    while failure_count := _count_failures(current):
        errors = [each.standard_errors for each in current.parameter_uncertainties]
        significances = np.abs(current.values) / np.array(errors)[:, : current.values.shape[1]]
        lower, upper = problem.prior.bounds
        order = np.argsort(np.nan_to_num(significances, nan=np.inf).min(axis=0))
        names = [problem.parameter_names[i] for i in order if lower[i] <= 0 <= upper[i]]
        trials = [
            (name, with_fit(fit))
            for name in [name for name in names if name not in zeros][:_MAX_TRIED_PARAMETERS]
            if (fit := _fit_reduced(problem, current, [*zeros, name]))
        ]
        trials = [trial for trial in trials if _count_failures(trial[1]) < failure_count]
        if not trials:
            return system.fit
        name, current = max(trials, key=lambda trial: trial[1].fit.log_likelihood)
        zeros.append(name)
    return current.fit


def _count_failures(system: FittedSystem) -> int:
    return sum(not each and each.constraint.weight is None for each in system.verdicts)


@np.errstate(all="ignore")
def _fit_reduced(
    problem: RefitProblem, system: FittedSystem, zeros: list[str]
) -> TrajectoryFit | None:
    """Return the fit with the parameters `zeros` at 0, subject to the equalities."""
    names, (lower, upper) = problem.parameter_names, problem.prior.bounds
    fixed = {x: low for x, low, high in zip(names, lower, upper, strict=True) if low == high}
    constants = {name: number(value) for name, value in (fixed | dict.fromkeys(zeros, 0)).items()}

    def substitute_leaf(leaf: Expr) -> Expr:
        return constants.get(leaf.name, leaf) if leaf.op == Op.SHARED else leaf

    forms = {state: form.map_leaves(substitute_leaf) for state, form in system.forms.items()}
    start = {x: v for x, v in zip(names, system.values[0], strict=True) if x not in constants}
    reduced = eliminate_parameters(system.constraints, forms, start, system.data_ranges)
    if reduced is None:
        return None
    free = [*reduced.values]
    columns = np.array([*map(names.index, free)], int)
    smaller = replace(
        problem,
        rates=[*system.variables.to_first_order(reduced.formulas).values()],
        parameter_names=free,
        prior=ParameterPrior(problem.prior.bounds[:, columns], problem.prior.shared[columns]),
    )
    values = (
        system.values[:, columns] if system.view_names else np.array([[*reduced.values.values()]])
    )
    fit = converge_fit(smaller, replace(system.fit, parameters=values))
    if fit is None:
        return None
    substitutions = [(constants | reduced.substitutions)[name] for name in names]
    parameters, jacobians = _evaluate_substitutions(substitutions, free, fit.parameters)
    ties = np.tile(np.eye(len(names)), (len(parameters), 1, 1))
    ties[..., columns] -= jacobians
    if ((parameters < lower) | (parameters > upper)).any():
        return None
    fitter = problem.make_fitter(parameters, fit.predictions, CONVERGED)
    fitter.noise, fitter.estimates_noise = fit.noise, False
    fitter.set_segments(fit.segments, fit.link_strength)
    fitter.update_estimate()
    return replace(fitter.get_fit(), fitted_count=fit.fitted_count, ties=ties)


def _evaluate_substitutions(
    substitutions: list[Expr], free: list[str], values: Array
) -> tuple[Array, Array]:
    """Return the original parameters [view, parameter], and their derivatives by the free ones."""
    offsets = np.arange(len(values) + 1)
    results = [
        JacobianEvaluator(each, {}, offsets, free).evaluate(values) for each in substitutions
    ]
    parameters, jacobians = (np.stack(part, axis=1) for part in zip(*results, strict=True))
    return parameters + 0.0, jacobians
