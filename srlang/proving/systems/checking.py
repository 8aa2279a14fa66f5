"""`srlang.check` for a system of differential equations."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from srlang.errors import SrlangError
from srlang.expr.expression import Expr, Op, variable
from srlang.language import SystemConstraints, load_system_constraints, parse_formula
from srlang.language.sources import Source
from srlang.language.statements import Range
from srlang.language.system_outline import read_outline
from srlang.language.vocabulary import Vocabulary
from srlang.proving.constraints.verdict import Verdicts
from srlang.proving.systems.verdicts import verify_system


def check_system(
    formulas: Mapping[str, Any],
    constraints: Source,
    data_ranges: Mapping[str, Range] | None = None,
    time: str | None = None,
) -> Verdicts:
    """Return one verdict for each statement, for the right-hand sides `formulas` by state.

    The other names in them are inputs. The order is 2 if x'' or x_dot occurs for a state x.
    """
    if not formulas:
        raise SrlangError("The system is empty. Give its equations, as in {'x': 'v', 'v': '-x'}.")
    states, orders = zip(*map(split_equation_key, formulas), strict=True)
    if len(set(states)) < len(states) or len({*orders} - {0}) > 1:
        raise SrlangError(
            f"Give each state one equation, all of one order, not {', '.join(map(str, formulas))}."
        )
    outline = read_outline(constraints)
    exprs = {
        state: _parse_equation(state, formula, states, outline.vocabulary)
        for state, formula in zip(states, formulas.values(), strict=True)
    }
    names = dict.fromkeys(name for expr in exprs.values() for name in expr.get_names())
    velocities = {f"{state}_dot" for state in states} - {*states}
    is_second_order = outline.order == 2 or not velocities.isdisjoint([*names, *outline.names])
    order = max(orders) or 1 + is_second_order
    time = time or ("time" if "time" in outline.names and "time" not in states else "t")
    names |= dict.fromkeys([*(data_ranges or {}), *[time] * (time in outline.names)])
    inputs = [x for x in names if x not in states and (order == 1 or x not in velocities)]
    fitted = outline.vocabulary.parameters
    loaded = load_system_constraints(
        constraints, states, [x for x in inputs if x not in fitted], time, order
    )
    if unbound := [name for name in inputs if name in fitted]:
        raise SrlangError(
            f"'{unbound[0]}' is a fitted constant, and a proof needs its value. Write "
            f"'constant {unbound[0]} = ...', or give it a range in a 'domain' line instead."
        )
    return _verify_formulas(loaded, exprs, data_ranges or {})


def check_fitted_system(system: Any, constraints: Source) -> Verdicts:
    """Return the verdicts for an OdeSystem, whose parameters the claims may name."""
    if system.view_names:
        raise SrlangError("This system has numbers for each view. Check one: system.views[name].")
    variables, values = system.variables, system.values[0].tolist()
    parameters = dict(zip(system.parameter_names, values, strict=True))
    loaded = load_system_constraints(
        constraints,
        variables.states,
        variables.inputs,
        variables.time,
        variables.order,
        parameters=parameters,
    )
    return _verify_formulas(loaded, system.forms, system.data_ranges, parameters)


def _verify_formulas(
    loaded: SystemConstraints,
    formulas: Mapping[str, Expr],
    data_ranges: Mapping[str, Range],
    parameters: Mapping[str, float] | None = None,
) -> Verdicts:
    for name in loaded.hidden_states:
        raise SrlangError(f"The state '{name}' has a form but no formula. Add one to the system.")
    return verify_system(loaded, formulas, data_ranges, parameters)


def split_equation_key(key: object) -> tuple[str, int]:
    """Return the state in `key`, and the number of primes after it."""
    match = re.fullmatch(r"(.+?)('{0,2})", key.strip(), re.S) if isinstance(key, str) else None
    if match is None:
        raise SrlangError(f"A system's keys are the names of its states, not {key!r}.")
    return match[1], len(match[2])


def _parse_equation(
    state: str, formula: Any, states: Sequence[str], vocabulary: Vocabulary
) -> Expr:
    if isinstance(formula, int | float):
        formula = repr(float(formula))
    expr = formula if isinstance(formula, Expr) else parse_formula(formula, states, vocabulary)
    if any(node.op in (Op.PARAM, Op.HOLE) for node in expr.iter_nodes()):
        raise SrlangError(
            f"The equation of '{state}' has a free parameter, and a proof needs its value. Write a "
            "number there, or a name with a range such as 'domain a in [0, 2]'."
        )
    return expr.map_leaves(lambda leaf: variable(leaf.name) if leaf.op == Op.SHARED else leaf)
