"""One equation of a system as the constraints of an ordinary search."""

from collections.abc import Iterator

from srlang.expr.expression import Op
from srlang.expr.printing import quote_name, to_text
from srlang.language.constraints import load_constraints
from srlang.language.statements import Claim, Constraint, ConstraintSet, SourceText
from srlang.language.system_claims import (
    Equilibrium,
    Nonnegative,
    SystemConstraints,
    SystemVariables,
)


def derive_equation_constraints(system: SystemConstraints, state: str) -> ConstraintSet:
    """Return the constraints of a search for the right-hand side of `state`.

    They are its form, units and shapes, the declarations, and the necessary conditions of
    `nonnegative` and `equilibrium`. The search's features must be `system.variables.names`. Its
    target may have any name unless a variable is called `f`; then it is the equation's, as "x'".
    """
    passages = list(system.equation_passages[state])
    for claim in system.stated:
        location = claim.location
        lines = _write_conditions(claim, system, state)
        passages += [SourceText(location.file, line, location.line) for line in lines]
    return load_constraints(
        ConstraintSet(passages=tuple(passages)),
        system.variables.names,
        system.variables.format_equation_name(state),
        system.vocabulary.functions.values(),
    )


def format_model_name(variables: SystemVariables, state: str) -> str:
    """Return the name of the right-hand side of `state` in the syntax of an ordinary fit."""
    return quote_name(variables.format_equation_name(state)) if "f" in variables.names else "f"


def _write_conditions(
    claim: Constraint | Claim, system: SystemConstraints, state: str
) -> Iterator[str]:
    variables = system.variables
    model, subject = format_model_name(variables, state), variables.velocities.get(state, state)
    if isinstance(claim, Nonnegative) and subject in claim.states:
        limits = [f"{quote_name(subject)} = 0"]
        for name in (name for name in variables.phase_variables if name != subject):
            if name not in system.domain:
                low = "0" if name in claim.states else "-inf"
                limits.append(f"{quote_name(name)} in [{low}, inf]")
            elif name in claim.states:
                limits.append(f"{quote_name(name)} >= 0")
        yield f"{model} >= 0 where {', '.join(limits)}"
    if isinstance(claim, Equilibrium) and not any(
        value.get_names(Op.SHARED) for value in claim.point.values()
    ):
        limits = [
            f"{quote_name(name)} = {to_text(value, columns=variables.names)}"
            for name, value in claim.point.items()
        ]
        yield f"{model} = 0 where {', '.join(limits)}"
