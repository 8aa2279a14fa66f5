"""What the names in a `.constraints` file stand for, and the statements read so far."""

from srlang.expr.expression import Op
from srlang.language.names import ColumnIndex, read_name
from srlang.language.statements import Claim, Constraint
from srlang.language.syntax import Document, Node
from srlang.language.vocabulary import Vocabulary


class NameResolver:
    _document: Document  # of the statement that is being read

    def __init__(
        self, variables: ColumnIndex | None, target: str | None, vocabulary: Vocabulary
    ) -> None:
        self.variables, self.vocabulary = variables, vocabulary
        self.target = None if target is None else str(target)
        self.stated: list[Constraint | Claim] = []
        self._named_variables: set[str] = set()

    def is_variable(self, name: str) -> bool:
        """Whether it is a column or, if those are unknown, has been named as an input."""
        is_column = self.variables is not None and self.variables.find(name) is not None
        return is_column or name in self._named_variables

    def names_model(self, name: str) -> bool:
        is_variable = self.variables is not None and self.variables.find(name) is not None
        return self._is_target(name) or (name == "f" and not is_variable)

    def _is_target(self, name: str) -> bool:
        return self.target is not None and ColumnIndex([self.target]).find(name) is not None

    def variable(self, token: Node) -> str:
        name = read_name(self._document, token)
        column = None if self.variables is None else self.variables.find(name)
        if column is not None:
            return column
        if self._is_target(name):
            cause = f"'{name}' stands for the model here, so it cannot also be an input variable."
            raise self._document.make_error(token, cause)
        if name in self.vocabulary.values and self.vocabulary.values[name].op != Op.SHARED:
            cause = f"'{name}' is defined in this file. Here, name one of the table's own columns."
            raise self._document.make_error(token, cause)
        if self.variables is not None:
            raise self._document.make_error(
                token, f"Unknown variable '{name}'. {self.variables.suggest(name)}"
            )
        self._named_variables.add(name)
        return name
