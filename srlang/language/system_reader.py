"""Parsing of the claims about a whole system of differential equations."""

from dataclasses import replace

from lark import Tree

from srlang.errors import suggest_name
from srlang.expr.expression import Expr, Op, hole, number
from srlang.language.claim_kinds import ValueClaim, evaluate_constant
from srlang.language.claim_reader import ClaimReader
from srlang.language.constraints import ConstraintReader
from srlang.language.names import ColumnIndex
from srlang.language.statements import Constraint
from srlang.language.syntax import Node, Statement
from srlang.language.system_claims import (
    Conserved,
    CoupledComparison,
    Equilibrium,
    Nonincreasing,
    Nonnegative,
    SystemVariables,
)
from srlang.language.vocabulary import Vocabulary


class _SystemFormulaReader(ClaimReader):
    """Reads formulas in the variables, the parameters and the equations of a system."""

    def __init__(self, reader: SystemClaimReader, statement: Statement) -> None:
        super().__init__(reader, statement)
        self._parameters, variables = reader.parameter_names, reader.system_variables
        self._states = {variables.format_equation_name(x): x for x in variables.states}

    def read_identifier(self, token: Node, name: str) -> Expr:
        if name in self._states:
            return hole(self._states[name])
        if name in self._parameters:
            return Expr(Op.SHARED, name=name)
        value = self.vocabulary.get_known_value(name)
        if value is not None and value.get_names(Op.SHARED):
            return value
        return super().read_identifier(token, name)

    def read_unknown_call(self, token: Node, args: list[Expr]) -> Expr:
        derivative = super().read_unknown_call(token, args)
        return hole(args[0].name.partition("\0")[0] + derivative.name.removeprefix("f"))

    def _read_defined(self, tree: Node) -> Expr:
        expr = self.read(tree)  # a parameter has no value yet
        return expr if expr.get_names(Op.SHARED) else super()._read_defined(tree)

    def read_finite(self, tree: Node) -> Expr:
        expr = self._read_defined(tree)
        self._reject_infinite([expr], tree)
        if expr.get_names(Op.HOLE):
            raise self.document.make_error(tree, "Write this in the states, with no derivative.")
        return expr

    def read_coupled(self, tree: Node, strict: bool) -> CoupledComparison:
        links = self._read_comparisons(tree)
        self._reject_infinite([side for x in links for side in (x.left, x.right)], tree)
        if strict:
            links = [replace(x, relation="<") if x.relation == "<=" else x for x in links]
        return CoupledComparison(self._statement.text, self._statement.location, tuple(links))


class SystemClaimReader(ConstraintReader):
    """Reads the `domain` lines, and the claims that involve several equations."""

    def __init__(
        self, variables: SystemVariables, vocabulary: Vocabulary, parameters: list[str]
    ) -> None:
        super().__init__(ColumnIndex(variables.names), None, vocabulary, parameters)
        self.system_variables, self.parameter_names = variables, parameters

    def read(self, statement: Statement) -> None:
        """Read `statement`. All `nonnegative` lines merge, since each relies on the others."""
        super().read(statement)
        found = [(i, x) for i, x in enumerate(self.stated) if isinstance(x, Nonnegative)]
        if len(found) == 2:
            (index, first), (_, second) = found
            states = tuple(dict.fromkeys([*first.states, *second.states]))
            text = f"{first.text}, {second.text[len('nonnegative') :].strip()}"
            self.stated[index:] = [
                replace(first, text=text, states=states),
                *self.stated[index + 1 : -1],
            ]

    def _read_claim(
        self, statement: Statement, claim: Node, strict: bool
    ) -> Constraint | ValueClaim:
        self._check_modifiers(statement, claim)
        formulas = _SystemFormulaReader(self, statement)
        match claim.data:
            case "comparison":
                return formulas.read_coupled(claim, strict)
            case "nonnegative":
                states = dict.fromkeys(map(self._read_state, claim.children))
                return Nonnegative(statement.text, statement.location, tuple(states))
            case "equilibrium":
                return self._read_equilibrium(statement, claim, formulas)
        quantity = self._read_quantity(claim.children[0], formulas)
        claim_type = Conserved if claim.data == "conserved" else Nonincreasing
        return claim_type(statement.text, statement.location, quantity)

    def _check_modifiers(self, statement: Statement, claim: Node) -> None:
        for part in statement.tree.children:
            if not isinstance(part, Tree):
                if part.type == "SOFT" or claim.data != "comparison":
                    cause = f"A claim about a whole system cannot be {part}. Leave out '{part}'."
                    raise self._make_error(part, cause)
            elif part is not claim and claim.data in ("nonnegative", "equilibrium"):
                cause = f"'{claim.data}' takes no clause. Limit its region with a 'domain' line."
                raise self._make_error(part, cause)

    def _read_state(self, token: Node) -> str:
        name, states = self.variable(token), self.system_variables.phase_variables
        if name not in states:
            cause = f"'{name}' is an input, not a state. {suggest_name(name, states)}"
            raise self._make_error(token, cause)
        return name

    def _read_quantity(self, tree: Node, formulas: _SystemFormulaReader) -> Expr:
        quantity, variables = formulas.read_finite(tree), self.system_variables
        for name in quantity.get_names():
            if name in variables.inputs and name != variables.time:
                cause = f"The input '{name}' has no equation, so this quantity's rate is unknown."
                raise self._make_error(tree, f"{cause} Write it in the states.")
        if not {*quantity.get_names()} & {*variables.phase_variables}:
            raise self._make_error(tree, "This quantity has no state in it. Add one.")
        return quantity

    def _read_equilibrium(
        self, statement: Statement, claim: Node, formulas: _SystemFormulaReader
    ) -> Equilibrium:
        variables, point = self.system_variables, dict[str, Expr]()
        entries: list[Node] = [part for part in claim.children if isinstance(part, Tree)]
        for entry in entries:
            *subjects, value = map(formulas.read_finite, entry.children[::2])
            is_equation = all(sign.type == "EQUAL" for sign in entry.children[1::2])
            if not is_equation or any(subject.op != Op.VARIABLE for subject in subjects):
                cause = "Give each state its value, as in 'equilibrium x = 0, v = 0'."
                raise self._make_error(entry, cause)
            for subject in subjects:
                if point.setdefault(subject.name, value) != value:
                    raise self._make_error(entry, f"'{subject.name}' has two values. Keep one.")
        if any(name in point for value in point.values() for name in value.get_names()):
            raise self._make_error(entries[0], "Give each value in terms of the free variables.")
        for velocity in variables.velocities.values():
            value = point.setdefault(velocity, number(0))
            if evaluate_constant(value) != 0 or value.get_names(Op.SHARED):
                cause = f"At an equilibrium, '{velocity}' is 0. Leave it out."
                raise self._make_error(entries[0], cause)
        is_stable = len(entries) < len(claim.children)
        missing = [name for name in variables.states if name not in point]
        if is_stable and missing:
            cause = f"A stable equilibrium is a single point. Give '{missing[0]}' a value too."
            raise self._make_error(entries[0], cause)
        return Equilibrium(statement.text, statement.location, point, is_stable)
