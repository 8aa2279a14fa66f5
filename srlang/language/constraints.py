"""Parsing of `.constraints` files."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from lark import Tree

from srlang.expr.expression import Expr, Op, number
from srlang.expr.operators import evaluate
from srlang.expr.printing import format_number, quote_name
from srlang.language.claim_kinds import Comparison, ValueClaim
from srlang.language.claim_reader import ClaimReader
from srlang.language.conditions import apply_conditions, split_conditions
from srlang.language.contradictions import check_consistency
from srlang.language.declarations import DECLARATIONS, read_vocabulary
from srlang.language.formulas import FormulaReader
from srlang.language.language_error import LanguageError, format_reference
from srlang.language.limits import MAX_CONSTRAINTS
from srlang.language.location import Location
from srlang.language.name_resolver import NameResolver
from srlang.language.names import ColumnIndex, read_name
from srlang.language.parameter_conditions import ParameterConditionReader
from srlang.language.sources import Source, SourceLoader
from srlang.language.statements import Claim, Constraint, ConstraintSet, Range, Shape, SymbolicRange
from srlang.language.syntactic_claims import (
    attach_target_values,
    read_forbid,
    read_units,
    read_uses,
)
from srlang.language.syntax import Node, Statement
from srlang.language.system_syntax import reject_system_statements
from srlang.language.vocabulary import FunctionDefinition, Vocabulary

_NONNEGATIVE, _NONPOSITIVE = (0.0, math.inf), (-math.inf, 0.0)
# Each shape's kind, the order of the derivative that it bounds, and that derivative's sign.
_SHAPES = {
    "monotone_inc": (Shape.MONOTONE, 1, _NONNEGATIVE),
    "monotone_dec": (Shape.MONOTONE, 1, _NONPOSITIVE),
    "convex": (Shape.CURVATURE, 2, _NONNEGATIVE),
    "concave": (Shape.CURVATURE, 2, _NONPOSITIVE),
}
_CONSTANTS = {"pi": math.pi, "π": math.pi, "inf": math.inf, "infinity": math.inf, "oo": math.inf}
# The reader for each grammar rule. A reader returns None if the statement adds no verdict.
_CLAIM_READERS: dict[str, Callable[[NameResolver, Statement], Constraint | Claim | None]] = {
    "units": read_units,
    "uses": read_uses,
    "forbid": read_forbid,
}


def load_constraints(
    source: Source,
    variables: Iterable[str] | None = None,
    target: str | None = None,
    functions: Iterable[FunctionDefinition] = (),
    parameters: Iterable[str] = (),
) -> ConstraintSet:
    """Load constraints from text, a path, a loaded set, None, or a list of those.

    If `variables` is given, other variables are errors. The model is called `f` or `target`; with
    no target, any one non-variable name is accepted. `functions` are those that the rules define,
    and `parameters` are the parameter names of a formula that is to be fitted.
    """
    if isinstance(source, ConstraintSet) and not source.passages:
        if source.verifiable or source.domain:
            return source  # built in code
        source = None  # an empty one must still take the functions that are given now
    loader = SourceLoader("constraints")
    loader.add(source)
    statements = [entry for entry in loader.entries if isinstance(entry, Statement)]
    reject_system_statements(statements)
    columns, parameters = None if variables is None else ColumnIndex(variables), list(parameters)
    vocabulary = read_vocabulary(statements, columns, target, functions, parameters)
    reader = ConstraintReader(columns, target, vocabulary, parameters)
    for statement in statements:
        if statement.tree.data not in DECLARATIONS:
            reader.read(statement)
    stated, passages = attach_target_values(reader.finish()), tuple(loader.passages)
    constraints = tuple(each for each in stated if isinstance(each, Constraint))
    loaded = ConstraintSet(constraints, reader.domain, passages, stated, vocabulary)
    check_consistency(loaded)
    return loaded


class _ConstantReader(FormulaReader):
    def read_identifier(self, token: Node, name: str) -> Expr:
        if (value := self.vocabulary.values.get(name)) and value.op == Op.NUMBER:
            return number(value.value)
        if token.type != "NAME" or name.lower() not in _CONSTANTS:
            cause = f"Expected a constant such as 2.5, 2*pi, exp(1) or inf, but found '{token}'."
            raise self.document.make_error(token, cause)
        return number(_CONSTANTS[name.lower()])

    def read_hole(self, token: Node) -> Expr:
        return self.read_identifier(token, token)


class ConstraintReader(NameResolver):
    def __init__(
        self,
        variables: ColumnIndex | None,
        target: str | None,
        vocabulary: Vocabulary,
        parameters: list[str],
    ) -> None:
        super().__init__(variables, target, vocabulary)
        # Without columns, a parameter is indistinguishable from an input, and is treated as one.
        self._parameters = [] if variables is None else [*vocabulary.parameters, *parameters]
        self.domain: dict[str, Range] = {}
        self._declared: dict[str, Location] = {}
        # The conditions of the domain, and those of each statement by its index in `stated`
        self._domain_links: list[Comparison] = []
        self._conditions: dict[int, list[Comparison]] = {}
        self._parameter_conditions: list[tuple[ParameterConditionReader, Node]] = []

    def finish(self) -> tuple[Constraint | Claim, ...]:
        """Return the statements with their conditions and the final domain applied."""
        for reader, entry in self._parameter_conditions:  # after the ranges, which they narrow
            reader.add_to_vocabulary(entry)
        self.domain, domain_links = split_conditions(self._domain_links, self.domain, {})
        for name, (low, high) in self.domain.items():
            if low > high or (low == high and math.isinf(low)):
                raise LanguageError(self._declared[name], f"The domain of '{name}' is empty.")
        return tuple(
            apply_conditions(claim, self._conditions.get(index, []), self.domain, domain_links)
            for index, claim in enumerate(self.stated)
        )

    def read(self, statement: Statement) -> None:
        self._document = statement.document
        if statement.tree.data == "domain":
            self._read_domain(statement)
        elif len(self.stated) == MAX_CONSTRAINTS:
            cause = f"There are more constraints than the limit of {MAX_CONSTRAINTS:,}."
            raise self._make_error(statement.start, cause)
        elif statement.tree.data not in _CLAIM_READERS:
            self.stated.append(self._read_constraint(statement))
        elif claim := _CLAIM_READERS[statement.tree.data](self, statement):
            self.stated.append(claim)

    def _make_error(self, node: Node, cause: str) -> LanguageError:
        return self._document.make_error(node, cause)

    def _read_domain(self, statement: Statement) -> None:
        parameter_reader = ParameterConditionReader(self, statement, self._parameters)
        for entry in statement.tree.children:
            if entry.data == "comparison" and parameter_reader.has_parameter(entry):
                self._parameter_conditions.append((parameter_reader, entry))
                continue
            if entry.data == "comparison":
                self._domain_links += (links := ClaimReader(self, statement).read_conditions(entry))
                for name in (name for link in links for name in link.margin.get_names()):
                    self._declared.setdefault(name, statement.location)
                continue
            name, ranges = read_name(self._document, entry.children[0]), self.vocabulary.bounds
            if name not in self._parameters:
                name, ranges = self.variable(entry.children[0]), self.domain
            extent = self._read_range(entry.children[1])
            first = self._declared.setdefault(name, statement.location)
            if ranges.setdefault(name, extent) != extent:
                reference = format_reference(first, statement.location)
                raise self._make_error(
                    entry, f"'{name}' has another domain on {reference}. Keep one."
                )

    def _read_constraint(self, statement: Statement) -> Constraint | ValueClaim:
        parts = statement.tree.children
        modifiers = {part.type for part in parts if not isinstance(part, Tree)}
        claim, *clauses = (part for part in parts if isinstance(part, Tree))
        formulas = ClaimReader(self, statement)
        read = self._read_claim(statement, claim, "STRICT" in modifiers)
        along = read.by or (tuple(read.inputs) if isinstance(read, ValueClaim) else ())
        region = self._read_region([clause for clause in clauses if clause.data != "weight"], along)
        entries = (e for clause in clauses if clause.data == "where" for e in clause.children)
        self._conditions[len(self.stated)] = [
            link for e in entries if e.data == "comparison" for link in formulas.read_conditions(e)
        ]
        weights = [clause for clause in clauses if clause.data == "weight"]
        return replace(read, region=region, weight=self._read_weight(weights, "SOFT" in modifiers))

    def _read_claim(
        self, statement: Statement, claim: Node, strict: bool
    ) -> Constraint | ValueClaim:
        if claim.data in ("shape", "sign", "bounds"):
            return self._read_bounds(statement, claim, strict)
        return ClaimReader(self, statement).read_claim(claim, strict)

    def _read_bounds(self, statement: Statement, claim: Node, strict: bool) -> Constraint:
        shape, by, bounds, is_open = self._read_shape(claim)
        strict = strict or is_open
        if strict and bounds[0] == bounds[1]:
            raise self._make_error(
                claim.children[-1], "With its ends left out, this interval is empty."
            )
        return Constraint(statement.text, shape, by, bounds, strict, {}, None, statement.location)

    def _read_shape(self, claim: Node) -> tuple[Shape, tuple[str, ...], Range, bool]:
        first, second = claim.children
        if claim.data == "shape":
            shape, order, bounds = _SHAPES[_fold_case(first)]
            return shape, (self.variable(second),) * order, bounds, False
        if claim.data == "sign":
            self._require_model(second)
            bounds = _NONNEGATIVE if _fold_case(first) == "positive" else _NONPOSITIVE
            return Shape.BOUNDS, (), bounds, True
        by = self._read_derivative(first)
        bounds, open_ends = self._read_interval(second)
        if len(set(open_ends)) == 2:
            cause = "Bounds are both closed, [a, b], or both open, (a, b). Write two constraints."
            raise self._make_error(second, cause)
        return Shape.BOUNDS, by, bounds, any(open_ends)

    def _read_derivative(self, subject: Node) -> tuple[str, ...]:
        """Return the differentiation variables of `subject`; empty for the model itself."""
        if not isinstance(subject, Tree):
            self._require_model(subject)
            return ()
        function, model, *by = subject.children
        if function not in ("d", "D") or not by:
            raise self._make_error(function, "Expected f, or a derivative such as d(f, x1).")
        self._require_model(model)
        if len(by) > 2:
            raise self._make_error(by[2], "Only first and second derivatives can be bounded.")
        return tuple(map(self.variable, by))

    def _require_model(self, token: Node) -> None:
        name = read_name(self._document, token)
        if name == "f" or self._is_target(name):
            return
        is_variable = self.is_variable(name)
        if name == "F" and not is_variable:
            return
        if self.target is None and not is_variable:
            self.target = name
            return
        names = "f" if self.target is None else f"f or {quote_name(self.target)}"
        cause = f"Expected the model, which is called {names}, but found '{name}'."
        if is_variable:
            cause += f" To give an input's range, write 'domain {token} in [low, high]'."
        raise self._make_error(token, cause)

    def _read_region(self, clauses: list[Node], by: tuple[str, ...]) -> dict[str, Range]:
        limits = []
        for clause in clauses:
            if clause.data == "where":
                ranges = (entry for entry in clause.children if entry.data == "range")
                limits += [(self.variable(entry.children[0]), entry) for entry in ranges]
            elif len(set(by)) == 1:
                limits.append((by[0], clause))
            else:
                cause = "It is unclear which variable 'on' limits. Write 'where x in [low, high]'."
                raise self._make_error(clause, cause)
        region: dict[str, Range] = {}
        for name, limit in limits:
            if name in region:
                raise self._make_error(limit, f"'{name}' is limited twice. Keep one interval.")
            region[name] = self._read_range(limit.children[1])
        return region

    def _read_weight(self, clauses: list[Node], soft: bool) -> float | None:
        if not clauses:
            return 1.0 if soft else None
        if not soft:
            raise self._make_error(
                clauses[0], "Only a soft constraint has a weight. Put 'soft' first."
            )
        if len(clauses) > 1:
            raise self._make_error(clauses[1], "The weight is given twice. Keep one.")
        weight = self._read_constant(clauses[0].children[1])
        if not 0 < weight < math.inf:
            raise self._make_error(clauses[0].children[1], "A weight is a finite number above 0.")
        return weight

    def _read_range(self, interval: Node) -> Range:
        """Return a variable's range, whose finite endpoints must be closed."""
        extent, open_ends = self._read_interval(interval)
        if any(open_ends):
            cause = "A variable's range includes its finite ends. Write [low, high]."
            raise self._make_error(interval, cause)
        return extent

    def _read_interval(self, interval: Node) -> tuple[Range, list[bool]]:
        """Return the range, and for each finite endpoint whether it is open."""
        opening, low_tree, _, high_tree, closing = interval.children
        low, high = self._read_constant(low_tree), self._read_constant(high_tree)
        if low > high:
            swapped = f"[{format_number(high)}, {format_number(low)}]"
            raise self._make_error(
                opening, f"This interval is reversed, so empty. Write {swapped}."
            )
        if low == high and math.isinf(low):
            raise self._make_error(opening, "This interval is empty: it holds no real number.")
        ends = [(low, opening == "("), (high, closing == ")")]
        written, read = (
            SymbolicRange((low, high)),
            _ConstantReader(self._document, (), self.vocabulary).read,
        )
        written.exprs = read(low_tree), read(high_tree)
        return written, [is_open for end, is_open in ends if math.isfinite(end)]

    def _read_constant(self, tree: Node) -> float:
        value = float(evaluate(_ConstantReader(self._document, (), self.vocabulary).read(tree), {}))
        if math.isnan(value):
            raise self._make_error(tree, "This constant is undefined: it is no real number.")
        return value + 0.0  # -0 is 0


def _fold_case(keyword: str) -> str:
    """Return `keyword` in lower case, also folding the Turkish i's and the long s."""
    return keyword.replace("İ", "i").upper().lower()
