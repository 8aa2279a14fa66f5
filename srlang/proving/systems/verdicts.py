"""One verdict for each statement about a system of differential equations."""

from collections.abc import Callable, Mapping
from typing import Any

from srlang.expr.expression import Expr
from srlang.interval.subnormals import with_subnormals
from srlang.language.claim_kinds import ValueClaim
from srlang.language.statements import Range
from srlang.language.system_claims import (
    Conserved,
    CoupledComparison,
    EquationClaim,
    Equilibrium,
    Nonincreasing,
    Nonnegative,
    SystemConstraints,
)
from srlang.proving.constraints.calculus import TooLargeError
from srlang.proving.constraints.verdict import Verdict, Verdicts
from srlang.proving.systems.equilibria import verify_equilibrium
from srlang.proving.systems.invariance import verify_nonnegative
from srlang.proving.systems.numeric_system import MissingParameterError, NumericSystem, select_worst
from srlang.proving.systems.quantities import verify_coupled_comparison, verify_quantity
from srlang.proving.verification import verify_statements

_VERIFIERS: dict[type, Callable[[Any, NumericSystem], Verdict]] = {
    Nonnegative: verify_nonnegative,
    Conserved: verify_quantity,
    Nonincreasing: verify_quantity,
    CoupledComparison: verify_coupled_comparison,
    Equilibrium: verify_equilibrium,
}


def verify_system(
    constraints: SystemConstraints,
    formulas: Mapping[str, Expr],
    data_ranges: Mapping[str, Range],
    parameters: Mapping[str, float] | None = None,
    thorough: bool = True,
) -> Verdicts:
    """Return one verdict per statement, in order, for the right-hand sides `formulas`.

    `formulas` is by state. A named parameter takes its value from `parameters` or else from its
    leaf in `formulas`. Without `thorough`, claims about the whole system get the quick budget.
    """
    system = NumericSystem.build(constraints, formulas, data_ranges, parameters or {}, thorough)
    by_state = {
        state: verify_statements(loaded, [system.formulas[state]], system.names, data_ranges)
        for state, loaded in constraints.equations.items()
        if loaded.stated
    }
    verdicts = Verdicts()
    for claim in constraints.stated:
        if isinstance(claim, EquationClaim):
            parts = {
                constraints.variables.format_equation_name(state): by_state[state][index]
                for state, index in claim.indices.items()
            }
            verdicts.append(select_worst(parts))
        else:
            assert isinstance(claim, ValueClaim)
            verdicts.append(verify_system_claim(claim, system))
    return verdicts


@with_subnormals
def verify_system_claim(claim: ValueClaim, system: NumericSystem) -> Verdict:
    try:
        return _VERIFIERS[type(claim)](claim, system)
    except MissingParameterError as error:
        return Verdict("unknown", claim, reason=f"the system has no value for '{error}'")
    except TooLargeError:
        reason = "the formulas or their derivatives are too large to work with"
        return Verdict("unknown", claim, reason=reason)
