"""The parsed constraints of a system of differential equations."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from srlang.expr.expression import Expr, variable
from srlang.language.claim_kinds import ComparisonChain, ValueClaim
from srlang.language.statements import Claim, ConstraintSet, SourceText
from srlang.language.vocabulary import Form

REALS, HALF_LINE = (-math.inf, math.inf), (0.0, math.inf)


@dataclass(frozen=True)
class SystemVariables:
    """The names in a system. `time` is a variable of its formulas only if it is in `inputs`."""

    states: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    time: str | None = None
    order: int = 1

    @property
    def velocities(self) -> dict[str, str]:
        """The name of each state's first derivative, in a second-order system."""
        return {state: f"{state}_dot" for state in self.states if self.order == 2}

    @property
    def phase_variables(self) -> tuple[str, ...]:
        """The states of the equivalent first-order system."""
        return (*self.states, *self.velocities.values())

    @property
    def names(self) -> tuple[str, ...]:
        """The variables that a right-hand side may use."""
        return (*self.phase_variables, *self.inputs)

    def format_equation_name(self, state: str) -> str:
        return state + "'" * self.order

    def to_first_order(self, formulas: Mapping[str, Expr]) -> dict[str, Expr]:
        """Return the time derivative of each phase variable, given `formulas` by state."""
        velocities = self.velocities
        rates = {state: variable(velocity) for state, velocity in velocities.items()}
        return rates | {velocities.get(state, state): formulas[state] for state in self.states}


@dataclass(frozen=True)
class EquationClaim(Claim):
    """An ordinary claim on one or more equations, with its index among each one's statements."""

    indices: dict[str, int]


@dataclass(frozen=True)
class CoupledComparison(ComparisonChain):
    """A comparison between equations, such as `x' <= y'`. A hole's name starts with its state."""


@dataclass(frozen=True)
class Nonnegative(ValueClaim):
    """All `nonnegative` statements: the set where `states` are at least 0 is forward invariant."""

    states: tuple[str, ...]


@dataclass(frozen=True)
class Conserved(ValueClaim):
    quantity: Expr  # a parameter is a SHARED leaf


@dataclass(frozen=True)
class Nonincreasing(ValueClaim):
    quantity: Expr


@dataclass(frozen=True)
class Equilibrium(ValueClaim):
    """Every derivative is 0 at `point`, for all values of the variables that it omits."""

    point: dict[str, Expr]
    is_stable: bool


@dataclass(frozen=True, repr=False)
class SystemConstraints(ConstraintSet):
    """`stated` has one claim for each verdict. `vocabulary` has all declarations but the forms."""

    variables: SystemVariables = field(default_factory=SystemVariables)
    hidden_states: tuple[str, ...] = ()  # those that only a `form` introduces
    # By state: the statements about its equation as written, and in the syntax of an ordinary fit
    equations: dict[str, ConstraintSet] = field(default_factory=dict)
    equation_passages: dict[str, tuple[SourceText, ...]] = field(
        default_factory=dict, compare=False
    )

    @property
    def forms(self) -> dict[str, Form]:
        forms = {state: each.vocabulary.form for state, each in self.equations.items()}
        return {state: form for state, form in forms.items() if form is not None}

    @property
    def parameters(self) -> list[str]:
        """The named parameters. A name that several forms use is one parameter."""
        names = (name for each in self.equations.values() for name in each.vocabulary.parameters)
        return list(dict.fromkeys(names))

    @property
    def nonnegative_states(self) -> tuple[str, ...]:
        return next((each.states for each in self.stated if isinstance(each, Nonnegative)), ())
