"""The parsed representation of `.rules` and `.constraints` files."""

from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import ClassVar

from srlang.expr.expression import Expr
from srlang.language.location import Location
from srlang.language.vocabulary import FunctionDefinition, Vocabulary
from srlang.presentation import call_presenter

Range = tuple[float, float]


class SymbolicRange(Range):
    """A range that also keeps the exact expressions of its rounded endpoints."""

    exprs: tuple[Expr, Expr]


@dataclass(frozen=True)
class SourceText:
    """Consecutive source lines, with their file name and first line number."""

    file: str
    text: str
    first_line: int = 1


def join_sources(passages: tuple[SourceText, ...]) -> str:
    return "".join(passage.text.rstrip() + "\n" for passage in passages)


class GuardTest(IntEnum):
    GREATER = 0
    AT_LEAST = auto()
    UNEQUAL = auto()
    CONST = auto()
    INTEGER = auto()
    EVEN = auto()


@dataclass(frozen=True)
class Guard:
    """`left > right`, `left >= right`, `left != right`, or a test of `left` alone."""

    test: GuardTest
    left: Expr
    right: Expr | None = None


@dataclass(frozen=True)
class Rule:
    name: str
    left: Expr
    right: Expr
    guards: tuple[Guard, ...]
    reversible: bool  # written with <=>
    assumed: bool  # an `assume`, trusted without proof
    shipped: bool
    location: Location = field(compare=False)


@dataclass(frozen=True)
class RuleSet:
    rules: tuple[Rule, ...]
    passages: tuple[SourceText, ...] = field(default=(), compare=False, repr=False)
    functions: tuple[FunctionDefinition, ...] = ()  # from `define`

    @property
    def text(self) -> str:
        """Self-contained source that loads to the same set, without the user's files."""
        return join_sources(self.passages)

    def __repr__(self) -> str:
        return f"RuleSet({', '.join(dict.fromkeys(rule.name for rule in self.rules))})"

    def _repr_html_(self) -> str:
        return call_presenter("display:render_rules", self)


class Shape(Enum):
    BOUNDS = auto()  # also `positive` and `negative`
    MONOTONE = auto()
    CURVATURE = auto()


@dataclass(frozen=True)
class Constraint:
    """The derivative of f by the variables in `by` (none: f itself) lies within `bounds`.

    MONOTONE and CURVATURE constrain f's values, so unlike BOUNDS they need no derivative to exist.
    """

    text: str
    shape: Shape
    by: tuple[str, ...]
    bounds: Range
    strict: bool  # the bounds are open; for a shape, it is strictly monotone, convex or concave
    region: dict[str, Range]  # from `on` and `where`; other variables range over their domain
    weight: float | None  # of a soft constraint
    location: Location = field(compare=False)


@dataclass(frozen=True)
class Claim:
    """The base class of statements that get a verdict but are not a Constraint."""

    is_probed: ClassVar[bool] = False  # whether it constrains values rather than syntax
    text: str
    location: Location = field(compare=False)
    weight: float | None = field(default=None, kw_only=True)  # if it is soft
    by: tuple[str, ...] = field(default=(), kw_only=True)  # the variables that it runs along
    region: dict[str, Range] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True)
class ConstraintSet:
    constraints: tuple[Constraint, ...] = ()  # the bounds on derivatives
    domain: dict[str, Range] = field(default_factory=dict)
    passages: tuple[SourceText, ...] = field(default=(), compare=False, repr=False)
    stated: tuple[Constraint | Claim, ...] = ()  # those and the claims, in the order written
    vocabulary: Vocabulary = field(default_factory=Vocabulary)

    @property
    def verifiable(self) -> tuple[Constraint | Claim, ...]:
        """Every statement that gets a verdict, in order."""
        return self.stated or self.constraints

    @property
    def probed(self) -> tuple[Constraint | Claim, ...]:
        """The statements about the model's values, which are tested for each formula."""
        return (*self.constraints, *(claim for claim in self.claims if claim.is_probed))

    @property
    def claims(self) -> tuple[Claim, ...]:
        return tuple(each for each in self.stated if isinstance(each, Claim))

    @property
    def text(self) -> str:
        """Self-contained source that loads to the same set, without the user's files."""
        return join_sources(self.passages)

    def __repr__(self) -> str:
        return f"ConstraintSet({self.text!r})"

    def _repr_html_(self) -> str:
        return call_presenter("display:render_constraints", self)
