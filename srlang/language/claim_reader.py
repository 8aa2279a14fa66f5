"""Parsing of comparisons, limits, symmetries and conditions."""

import math
from dataclasses import replace
from typing import Any

from srlang.expr.expression import Expr, Op, number, variable
from srlang.expr.printing import NAMES_OF_PI
from srlang.language.claim_kinds import (
    Comparison,
    ComparisonChain,
    Limit,
    Symmetry,
    ValueClaim,
    evaluate_constant,
    find_model_leaves,
    get_derivative_variables,
    make_model_leaf,
)
from srlang.language.conditions import NEG_INF, POS_INF, extract_bounds
from srlang.language.formulas import FormulaReader
from srlang.language.name_resolver import NameResolver
from srlang.language.names import read_name
from srlang.language.statements import Constraint, Shape
from srlang.language.syntax import Node, Statement

_INFINITE = ("inf", "infinity", "oo")
_USAGE = {
    "symmetric": "symmetric(a, b)",
    "even": "even(x)",
    "odd": "odd(x)",
    "periodic": "periodic(x, 2*pi)",
    "homogeneous": "homogeneous(a, b) degree 1",
}


class ClaimReader(FormulaReader):
    """Reads formulas in the inputs, the model and its derivatives."""

    def __init__(self, reader: NameResolver, statement: Statement) -> None:
        super().__init__(statement.document, (), reader.vocabulary)
        self._reader, self._statement, self._model = reader, statement, ""

    def read_identifier(self, token: Node, name: str) -> Expr:
        if name == self._model or self._reader.names_model(name):
            return make_model_leaf()
        return self._resolve_constant(token, name) or variable(self._reader.variable(token))

    def _resolve_constant(self, token: Node, name: str) -> Expr | None:
        """Return the constant or `let` expression called `name`, or None."""
        if self._reader.is_variable(name):
            return None
        if (value := self.vocabulary.get_known_value(name)) and not value.get_names(Op.SHARED):
            return value.map_leaves(lambda x: number(x.value) if x.op == Op.NUMBER else x)
        if token.type == "NAME" and (name in NAMES_OF_PI or name.lower() in _INFINITE):
            return number(math.pi) if name in NAMES_OF_PI else POS_INF
        return None

    def read_unknown_call(self, token: Node, args: list[Expr]) -> Expr:
        model, *by = args
        if token not in ("d", "D"):
            if find_model_leaves(model) or not (token == "f" or self._reader.names_model(token)):
                return super().read_unknown_call(token, args)
            cause = f"Write the model without brackets, as in '{token} = 1 where x = 0'."
        elif model.op != Op.HOLE or not by or any(each.op != Op.VARIABLE for each in by):
            cause = "A derivative is that of the model by inputs, such as d(f, x) or d(f, x, x)."
        elif len(names := (*get_derivative_variables(model), *(each.name for each in by))) > 2:
            cause = "Only first and second derivatives can be bounded."
        else:
            return make_model_leaf(names)
        raise self.document.make_error(token, cause)

    def read_conditions(self, tree: Node) -> list[Comparison]:
        links = self._read_comparisons(tree)
        if find_model_leaves(*(side for link in links for side in (link.left, link.right))):
            raise self.document.make_error(
                tree, "A condition speaks of the inputs, not of the model."
            )
        return [
            self._orient_equation(link, tree) if link.relation == "=" else link for link in links
        ]

    def _orient_equation(self, link: Comparison, tree: Node) -> Comparison:
        for single, other in (link.left, link.right), (link.right, link.left):
            if single.op == Op.VARIABLE and single.name not in other.get_names():
                self._reject_infinite([other], tree, "For that, write 'limit f -> 1 as x -> inf'.")
                return Comparison(single, "=", other)
        cause = "An equation here must have one input alone on a side, as in 'a = 1 - b'."
        raise self.document.make_error(tree, cause)

    def _read_comparisons(self, tree: Node) -> list[Comparison]:
        sides, links = [self._read_defined(side) for side in tree.children[::2]], []
        for left, sign, right in zip(sides, tree.children[1::2], sides[1:], strict=False):
            if sign in ("!=", "≠"):
                raise self.document.make_error(sign, "Say which side is larger, with < or >.")
            relation: Any = "=" if sign[0] == "=" else "<" if sign in "<>" else "<="
            ordered = (right, left) if sign[0] in ">≥" else (left, right)
            links.append(Comparison(ordered[0], relation, ordered[1]))
        return links

    def _read_defined(self, tree: Node) -> Expr:
        expr = self.read(tree)
        if math.isnan(value := evaluate_constant(expr) or 0.0):
            raise self.document.make_error(
                tree, "This constant is undefined: it is no real number."
            )
        return number(value) if math.isinf(value) else expr

    def _reject_infinite(self, exprs: list[Expr], source: Node, fix: str = "") -> None:
        if any(math.isinf(node.value) for expr in exprs for node in expr.iter_nodes()):
            raise self.document.make_error(
                source, f"Infinity is no number to compute with. {fix}".strip()
            )

    def read_claim(self, tree: Node, strict: bool) -> Constraint | ValueClaim:
        """Return the claim in `tree`, without its region and weight."""
        if tree.data != "symmetry":
            self._find_model(tree)
        read = {
            "comparison": self._read_chain,
            "limit": self._read_limit,
            "symmetry": self._read_symmetry,
        }
        claim = read[tree.data](tree, strict)
        if strict and not (isinstance(claim, Constraint) or _has_only_inequalities(claim)):
            cause = "An equation, a limit or a symmetry cannot be strict. Leave out 'strict'."
            raise self.document.make_error(self._statement.start, cause)
        return claim

    def _find_model(self, tree: Node) -> None:
        """If no name refers to the model, select the first otherwise unresolved name."""
        leaves = [each.children[0] for each in tree.iter_subtrees_topdown() if each.data == "leaf"]
        words = {read_name(self.document, x): x for x in leaves if x.type.endswith("NAME")}
        reader = self._reader
        if not any(map(reader.names_model, words)):
            free = [
                n
                for n, x in words.items()
                if not (reader.is_variable(n) or self._resolve_constant(x, n))
            ]
            self._model = next((name for name in free if reader.target is None or name == "F"), "")

    def _require_model(self, exprs: list[Expr], tree: Node) -> None:
        if not find_model_leaves(*exprs):
            cause = "This says nothing of the model, f. To limit the inputs, put 'domain' first."
            raise self.document.make_error(tree, cause)

    def _read_chain(self, tree: Node, strict: bool) -> Constraint | ComparisonChain:
        links, text, location = (
            self._read_comparisons(tree),
            self._statement.text,
            self._statement.location,
        )
        if strict:
            links = [replace(x, relation="<") if x.relation == "<=" else x for x in links]
        links = [
            x for x in links if x.relation == "=" or (x.left != NEG_INF and x.right != POS_INF)
        ]
        for link in links:
            self._require_model([link.left, link.right], tree)
            self._reject_infinite([link.left, link.right], tree)
        if not links:
            raise self.document.make_error(
                tree, "This holds for every number. Give a finite bound."
            )
        chain = ComparisonChain(text, location, tuple(links))
        if (found := extract_bounds(links)) is None:
            return chain
        by, (low, high), strict = *found, links[0].strict
        if low > high or (low == high and strict):
            raise self.document.make_error(
                tree, "No number lies between these bounds. Correct one."
            )
        if len({link.relation for link in links}) > 1 or links[0].relation == "=":
            return chain
        return Constraint(text, Shape.BOUNDS, by, found[1], strict, {}, None, location)

    def _read_limit(self, tree: Node, _: bool) -> Limit:
        subject, value, point = (self._read_defined(tree.children[i]) for i in (0, 1, 3))
        name = self._reader.variable(tree.children[2])
        self._require_model([subject], tree)
        self._reject_infinite([subject, *[value] * bool(value.args)], tree)
        if find_model_leaves(value) or name in value.get_names():
            cause = f"A limit's value cannot depend on the model or on '{name}'. For an asymptote, "
            raise self.document.make_error(
                tree.children[1], cause + f"write 'limit f - 2*{name} -> 0'."
            )
        if evaluate_constant(point) is None:
            raise self.document.make_error(
                tree.children[3], "Expected a constant such as 0 or inf."
            )
        statement = self._statement
        return Limit(statement.text, statement.location, subject, value, point, by=(name,))

    def _read_symmetry(self, tree: Node, _: bool) -> Symmetry:
        word, *parts = tree.children
        kind, has_degree = word.replace("İ", "i").upper().lower(), parts[-1].data == "degree"
        exprs = [self._read_defined(x.children[0] if x.data == "degree" else x) for x in parts]
        amount = exprs.pop() if kind in ("periodic", "homogeneous") else None
        names = tuple(dict.fromkeys(expr.name for expr in exprs if expr.op == Op.VARIABLE))
        min_count, max_count = {"symmetric": (2, math.inf), "homogeneous": (1, math.inf)}.get(
            kind, (1, 1)
        )
        size = 1.0 if amount is None else evaluate_constant(amount)
        if not min_count <= len(names) == len(exprs) <= max_count or has_degree != (
            kind == "homogeneous"
        ):
            raise self.document.make_error(
                word, f"Write it with distinct inputs, as '{_USAGE[kind]}'."
            )
        if size is None or math.isinf(size) or (kind == "periodic" and size <= 0):
            cause = (
                "A period is a number above 0." if kind == "periodic" else "A degree is a number."
            )
            raise self.document.make_error(parts[-1], cause)
        return Symmetry(self._statement.text, self._statement.location, kind, amount, by=names)


def _has_only_inequalities(claim: ValueClaim) -> bool:
    return isinstance(claim, ComparisonChain) and all(
        link.relation != "=" for link in claim.comparisons
    )
