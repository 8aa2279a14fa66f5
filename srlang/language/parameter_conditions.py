"""Parsing of conditions on fitted parameters, such as `domain ka > ke`."""

import math
from collections.abc import Collection

from srlang.errors import suggest_name
from srlang.expr.expression import Expr, Op, variable
from srlang.expr.printing import NAMES_OF_PI
from srlang.language.claim_kinds import Comparison
from srlang.language.claim_reader import ClaimReader
from srlang.language.conditions import get_bounded_input, split_conditions
from srlang.language.name_resolver import NameResolver
from srlang.language.names import read_name
from srlang.language.syntax import Node, Statement
from srlang.language.vocabulary import ParameterCondition


class ParameterConditionReader(ClaimReader):
    """Reads a comparison in which the variables are the parameters `names`."""

    def __init__(self, reader: NameResolver, statement: Statement, names: Collection[str]) -> None:
        super().__init__(reader, statement)
        self._names = names

    def has_parameter(self, tree: Node) -> bool:
        tokens = (leaf.children[0] for leaf in tree.find_data("leaf"))
        names = (read_name(self.document, t) for t in tokens if t.type in ("NAME", "QUOTED_NAME"))
        return any(self._is_parameter(name) for name in names)

    def _is_parameter(self, name: str) -> bool:
        is_constant = name in (*NAMES_OF_PI, "inf") or self.vocabulary.get_known_value(name)
        return name in self._names and not is_constant

    def read_identifier(self, token: Node, name: str) -> Expr:
        constant = self._resolve_constant(token, name)
        if constant is not None and not constant.get_names():
            return constant
        if self._is_parameter(name):
            return variable(name)
        cause = f"A condition on parameters holds for all rows, so it cannot name '{name}'."
        if not (constant or self._reader.is_variable(name) or self._reader.names_model(name)):
            cause = f"Unknown parameter '{name}'. {suggest_name(name, self._names)}"
        raise self.document.make_error(token, cause)

    def add_to_vocabulary(self, tree: Node) -> None:
        """Add each comparison with a constant as a bound, and the others as conditions."""
        for link in self._read_comparisons(tree):
            if get_bounded_input(link):
                self._add_bound(link, tree)
            elif link.relation == "=":
                cause = "To make parameters equal, write one in terms of the other in the formula."
                raise self.document.make_error(tree, cause)
            else:
                margin = link.margin.map_leaves(
                    lambda x: Expr(Op.SHARED, name=x.name) if x.op == Op.VARIABLE else x
                )
                self.vocabulary.conditions += (ParameterCondition(margin, self._statement.text),)

    def _add_bound(self, link: Comparison, tree: Node) -> None:
        bounds = self.vocabulary.bounds
        for name, (low, high) in split_conditions([link], bounds, {})[0].items():
            if low > high or (low == high and math.isinf(low)):
                raise self.document.make_error(tree, f"The domain of '{name}' is empty.")
            bounds[name] = low, high
