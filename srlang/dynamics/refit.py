"""`refit_ode`: the parameters and initial states of a user's own differential equations."""

import math
from collections.abc import Iterable, Mapping
from itertools import count
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np

from srlang.compiled import Array
from srlang.data.tables import to_table, to_views
from srlang.dynamics.constrained_fit import meet_claims, meet_conditions
from srlang.dynamics.global_fit import fit_globally, fix_round_initial_states, prefer_least_squares
from srlang.dynamics.refit_problem import RefitProblem
from srlang.dynamics.state_noise import NoiseKind
from srlang.dynamics.system import OdeSystem
from srlang.dynamics.trajectories import Trajectories, parse_names, read_trajectories
from srlang.errors import SrlangError, suggest_name
from srlang.expr.expression import Expr, Op
from srlang.expr.printing import format_number
from srlang.language import parse_formula
from srlang.language.sources import Source
from srlang.language.statements import Range
from srlang.language.system_claims import REALS, SystemConstraints, SystemVariables
from srlang.language.system_loader import load_system_constraints
from srlang.models.refit import MAX_PARAMETERS, validate_bounds, validate_params
from srlang.objectives.objective import ParameterPrior
from srlang.problem.user_formulas import find_identifiers, is_typo
from srlang.proving.systems.checking import split_equation_key


def refit_ode(
    formulas: Mapping[str, str] | OdeSystem,
    data: Any,
    time: Any = "t",
    states: Any = None,
    inputs: Any = None,
    run: Any = None,
    order: int | None = None,
    *,
    params: Iterable[str] | Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    initial: Mapping[str, float | str | None] | None = None,
    view: Any = None,
    sigma: Any = None,
    loss: NoiseKind = "auto",
    constraints: Source = None,
    seed: int = 0,
) -> OdeSystem:
    """Fit equations such as {"gut": "-ka*gut", "conc": "ka*gut - ke*conc"} to measurements.

    A state that is no column is hidden, another column that a formula names is an input, and any
    other name is a parameter. `params`, `bounds`, `view`, `sigma` and `constraints` are as in
    `refit`. `initial` maps states to their known values at each run's first time, as numbers or
    columns; the others are fitted. See docs/dynamics.md.
    """
    given, ranges = validate_params(params), validate_bounds(bounds)
    if isinstance(formulas, OdeSystem):
        given = (
            dict(zip(formulas.parameter_names, formulas.values[0].tolist(), strict=True)) | given
        )
        order, constraints = order or formulas.order, constraints or formulas.constraints
        formulas = formulas.symbolic_formulas
    texts, order = _validate_formulas(formulas, order)
    _validate_options(order, loss, seed, initial)
    tables = to_views(data) or {0: to_table(data)}
    columns = [*dict.fromkeys(name for table in tables.values() for name in table.columns)]
    phase_variables = SystemVariables(tuple(texts), order=order).phase_variables
    for name in (x for x in parse_names(states, "states", columns) if x not in phase_variables):
        raise SrlangError(f"The state '{name}' has no equation. {suggest_name(name, texts)}")
    identifiers = [*dict.fromkeys(x for text in texts.values() for x in find_identifiers(text))]
    listed = parse_names(inputs, "inputs", columns)
    used = [x for x in identifiers if x in columns and x not in (*phase_variables, *listed, *given)]
    sources = [x for x in (initial or {}).values() if isinstance(x, str)]
    trajectories = read_trajectories(
        data, time, phase_variables, listed + used, run, view, sigma, hidden=phase_variables
    )
    candidates = [x for x in identifiers if x not in (*phase_variables, *trajectories.inputs)]
    loaded = load_system_constraints(
        constraints, texts, trajectories.inputs, trajectories.time_name, order, (), candidates
    )
    for name in loaded.hidden_states:
        raise SrlangError(f"The state '{name}' has a form but no equation. Add one to `formulas`.")
    unused = [x for x in columns if x not in (*loaded.variables.names, trajectories.time_name)]
    forms, names = _parse_forms(texts, loaded, [*given, *ranges])
    declared = [*given, *ranges, *loaded.vocabulary.bounds, *loaded.vocabulary.shared, *sources]
    _check_typos(trajectories, [x for x in names if x not in declared], unused)
    problem = RefitProblem(
        trajectories,
        [*loaded.variables.to_first_order(forms).values()],
        names,
        np.array([given.get(name, math.nan) for name in names]),
        _build_prior(names, ranges, loaded),
        tuple(condition.margin for condition in loaded.vocabulary.conditions),
        _read_initial(initial or {}, trajectories, [*tables.values()]),
        loss,
    )
    return _fit_problem(problem, loaded, forms, seed, initial is None)


def _fit_problem(
    problem: RefitProblem,
    constraints: SystemConstraints,
    forms: dict[str, Expr],
    seed: int,
    detects_initial: bool,
) -> OdeSystem:
    found, data, notes = fit_globally(problem, seed), problem.data, []
    if found is None:
        raise SrlangError(
            "No parameters were found with which the equations can be integrated over the data's "
            "times: each solution became undefined, exploded, or was too stiff. Correct the "
            "equations, or give starting values with params= and hidden states with initial=."
        )
    fit, alternative = found
    if detects_initial:
        problem, fit = fix_round_initial_states(problem, fit)
        if known := [*np.compress(np.isfinite(problem.known_initial).any(axis=0), data.states)]:
            notes.append(
                f"The first values of {', '.join(known)} are too round to be measurements, so they "
                "are taken as exact. To fit them, pass initial={}."
            )
    problem, fit = prefer_least_squares(problem, fit)
    if not (conditioned := meet_conditions(problem, fit)):
        lines = ", ".join(f"'{condition.text}'" for condition in constraints.vocabulary.conditions)
        raise SrlangError(f"No parameters were found that meet {lines}. Correct the constraints.")
    system = OdeSystem(constraints, forms, problem.parameter_names, fit := conditioned, notes)
    if not system.feasible:
        system = OdeSystem(
            constraints, forms, problem.parameter_names, meet_claims(problem, system), notes
        )
        alternative = None
    errors = system.uncertainties[0].standard_errors[: len(problem.parameter_names)]
    if alternative is not None and (np.abs(alternative - fit.values) > 3 * errors).any():
        values = (format_number(value, 3) for value in alternative)
        pairs = ", ".join(map("{} = {}".format, problem.parameter_names, values))
        system.extra_notes += (
            f"These parameters fit equally well: {pairs}. Exclude one solution with bounds=.",
        )
    return system


def _validate_formulas(formulas: Any, order: int | None) -> tuple[dict[str, str], int]:
    """Return the texts by state, and the order, which keys such as "x''" may give."""
    if not (isinstance(formulas, Mapping) and formulas):
        raise SrlangError("`formulas` must map each state to its derivative, as in {'x': '-k*x'}.")
    states, primes = zip(*map(split_equation_key, formulas), strict=True)
    orders = {each for each in (*primes, order) if each}
    if len(orders) > 1 or len(set(states)) < len(states):
        raise SrlangError(
            "Give each state one equation, all of one order. To mix orders, write x'' = ... as the "
            "two equations x' = v and v' = ..."
        )
    texts = (repr(float(x)) if isinstance(x, Real) else x for x in formulas.values())
    return dict(zip(states, texts, strict=True)), orders.pop() if orders else 1


def _validate_options(order: Any, loss: Any, seed: Any, initial: Any) -> None:
    if order not in (1, 2):
        raise SrlangError(f"order must be 1 or 2, not {order!r}.")
    if loss not in get_args(NoiseKind):
        hint = suggest_name(str(loss), get_args(NoiseKind))
        raise SrlangError(f"Differential equations have no loss {loss!r}. {hint}")
    if not isinstance(seed, Integral) or seed < 0:
        raise SrlangError(f"`seed` must be a whole number of at least 0, not {seed!r}.")
    if not isinstance(initial, Mapping | None):
        raise SrlangError("`initial` must map states to numbers or columns, as in {'x': 100}.")


def _parse_forms(
    texts: dict[str, str], constraints: SystemConstraints, declared: list[str]
) -> tuple[dict[str, Expr], list[str]]:
    """Return the right-hand sides with SHARED parameters, and the names of those."""
    variables, vocabulary = constraints.variables.names, constraints.vocabulary
    for name in (name for name in declared if name in variables):
        raise SrlangError(
            f"'{name}' is a state or an input, so it cannot be a parameter. To fix a state's "
            f"initial value, pass initial={{{name!r}: ...}}."
        )
    taken = {name for text in texts.values() for name in find_identifiers(text)}
    fresh = (name for index in count(1) if (name := f"p{index}") not in (*taken, *variables))

    def convert_leaf(leaf: Expr) -> Expr:
        is_known = leaf.op == Op.NUMBER or leaf.name in variables
        return leaf if is_known else Expr(Op.SHARED, name=leaf.name or next(fresh))

    forms = {}
    for state, text in texts.items():
        known = [*variables, *declared, *vocabulary.parameters]
        try:
            forms[state] = parse_formula(text, known, vocabulary).map_leaves(convert_leaf)
        except SrlangError as error:
            raise SrlangError(f"In the equation of '{state}': {error}") from None
    names = [*dict.fromkeys(name for form in forms.values() for name in form.get_names(Op.SHARED))]
    for name in (name for name in declared if name not in names):
        hint = suggest_name(str(name), names)
        raise SrlangError(f"The equations have no parameter '{name}'. {hint}")
    for name in (x for x in names if x.removesuffix("_dot") in texts):
        raise SrlangError(f"'{name}' is a first derivative, which needs order=2. Pass that option.")
    if len(names) > MAX_PARAMETERS:
        raise SrlangError(f"The equations have more parameters than the limit of {MAX_PARAMETERS}.")
    return forms, names


def _check_typos(data: Trajectories, parameters: list[str], unused_columns: list[str]) -> None:
    """Raise if a hidden state or a parameter looks like a misspelt column or state."""
    hidden = [name for name in data.hidden_states if not name.endswith("_dot")]
    for name in hidden:
        for column in (x for x in unused_columns if is_typo(name, x, False, False)):
            raise SrlangError(
                f"The state '{name}' is no column. Did you mean '{column}'? If it is hidden, "
                "rename it."
            )
    for name in parameters:
        for known in (x for x in (*data.states, *unused_columns) if len(x) > 2):
            if is_typo(name, known, known in data.states, False):
                raise SrlangError(
                    f"In the equations, '{name}' is no state or column. Did you mean '{known}'? "
                    f"If it is a parameter, pass params=['{name}']."
                )


def _build_prior(
    names: list[str], ranges: dict[str, Range], constraints: SystemConstraints
) -> ParameterPrior:
    vocabulary = constraints.vocabulary
    limits = np.array([[x.get(n, REALS) for n in names] for x in (ranges, vocabulary.bounds)])
    limits = limits.reshape(2, len(names), 2)
    bounds = np.array([limits[..., 0].max(axis=0), limits[..., 1].min(axis=0)])
    for name in np.compress(bounds[0] > bounds[1], names):
        raise SrlangError(f"The `bounds` of '{name}' lie outside its 'domain' line. Keep one.")
    for name in getattr(vocabulary, "random", ()):
        raise SrlangError(
            f"refit_ode has no random parameters. Leave out 'random {name}' to give each view its "
            f"own value, or write 'shared {name}'."
        )
    return ParameterPrior(bounds, np.array([name in vocabulary.shared for name in names], bool))


def _read_initial(initial: Mapping[str, Any], data: Trajectories, tables: list[Any]) -> Array:
    """Return the known initial states [run, state], with NaN for the fitted ones."""
    known = np.full((data.run_count, len(data.states)), np.nan)
    for state, value in initial.items():
        if state not in data.states:
            hint = suggest_name(str(state), data.states)
            raise SrlangError(f"`initial` has a value for {state!r}, which is no state. {hint}")
        if isinstance(value, str):
            column = np.concatenate([table.to_floats(value) for table in tables])
            values = column[data.source_rows[data.offsets[:-1]]]
            for run in np.flatnonzero(~np.isfinite(values)):
                raise SrlangError(
                    f"Column '{value}' gives the initial value of '{state}', but it has none in "
                    f"the first row of run {data.run_names[run]!r}."
                )
            known[:, data.states.index(state)] = values
        elif isinstance(value, Real) and math.isfinite(value):
            known[:, data.states.index(state)] = value
        elif value is not None:
            raise SrlangError(
                f"The initial value of '{state}' must be a number or a column, not {value!r}."
            )
    return known
