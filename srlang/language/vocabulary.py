"""The parsed declarations: statements that define names and get no verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from srlang.expr.expression import Expr, Op, variable
from srlang.language.dimensions import Dimension
from srlang.language.location import Location


@dataclass(frozen=True)
class FunctionDefinition:
    """A `define`. Its body has a hole for each argument."""

    name: str
    arguments: tuple[str, ...]
    body: Expr
    location: Location = field(compare=False)

    def expand_call(self, values: Sequence[Expr]) -> Expr:
        return self.body.fill_holes(dict(zip(self.arguments, values, strict=True)))


@dataclass(frozen=True)
class FormCall:
    """A call of an unknown function in a form."""

    function: str
    arguments: tuple[Expr, ...]


@dataclass(frozen=True)
class Form:
    """A `form`. In its body, the hole named "0" stands for the first of `calls`, and so on."""

    body: Expr
    calls: tuple[FormCall, ...]
    text: str = field(compare=False)
    location: Location = field(compare=False)

    @property
    def arities(self) -> dict[str, int]:
        return {call.function: len(call.arguments) for call in self.calls}

    def get_names(self, op: Op) -> list[str]:
        """Return the distinct names of the leaves of type `op`, including in call arguments."""
        exprs = [self.body, *(argument for call in self.calls for argument in call.arguments)]
        return list(dict.fromkeys(name for expr in exprs for name in expr.get_names(op)))


@dataclass(frozen=True)
class ParameterCondition:
    """A `domain` line that relates fitted parameters: in each view, `margin` is positive."""

    margin: Expr
    text: str


@dataclass
class Vocabulary:
    """The declared names. Their expressions are in terms of the table's columns.

    A fitted parameter is a SHARED leaf with its name, and a known constant a NUMBER with its name.
    """

    values: dict[str, Expr] = field(default_factory=dict)  # `let` and `constant`
    constants: dict[str, Dimension] = field(default_factory=dict)
    functions: dict[str, FunctionDefinition] = field(default_factory=dict)
    form: Form | None = None
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)  # `domain` of a parameter
    conditions: tuple[ParameterCondition, ...] = ()
    shared: tuple[str, ...] = ()
    random: tuple[str, ...] = ()  # each view draws these from one population
    costs: dict[str, float] = field(default_factory=dict)  # by operator, function, let or "param"
    locations: dict[str, Location] = field(default_factory=dict, compare=False)  # of each name

    @property
    def parameters(self) -> list[str]:
        """The names of the fitted parameters: the form's, then the constants."""
        constants = [name for name in self.constants if self.values[name].op == Op.SHARED]
        return list(
            dict.fromkeys([*(self.form.get_names(Op.SHARED) if self.form else ()), *constants])
        )

    @property
    def declaration_count(self) -> int:
        """The number of names, forms, shared and random parameters, conditions and costs."""
        parts = self.locations, self.shared, self.random, self.conditions, self.costs
        return sum(map(len, parts)) + bool(self.form)

    def name_constants(self, expr: Expr) -> Expr:
        """Return `expr` for display, with each known constant's value replaced by its name."""

        def name_leaf(leaf: Expr) -> Expr:
            known = self.values.get(leaf.name) if leaf.op == Op.NUMBER else None
            return variable(leaf.name) if known and known.value == leaf.value else leaf

        return expr.map_leaves(name_leaf) if self.constants else expr

    def get_known_value(self, name: str) -> Expr | None:
        """Return the expression of the `let` or known constant `name`, or None."""
        value = self.values.get(name)
        return None if value is None or value.op == Op.SHARED else value
