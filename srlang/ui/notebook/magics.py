"""`%%rules NAME` and `%%constraints NAME`."""

import keyword
from typing import Any

from IPython.core.magic import Magics, cell_magic, magics_class, no_var_expand

from srlang.errors import SrlangError
from srlang.language import ConstraintSet, RuleSet
from srlang.language.sources import SourceLoader
from srlang.language.statements import SourceText
from srlang.language.syntax import Statement
from srlang.language.system_outline import load_without_data
from srlang.language.vocabulary import FunctionDefinition
lazy from srlang.proving.rules.rule_check import load_checked_rules


@magics_class
class LanguageMagics(Magics):
    @no_var_expand
    @cell_magic
    def rules(self, line: str, cell: str) -> RuleSet:
        """%%rules NAME: check the cell's rules and keep them in the variable NAME."""
        name = _parse_variable_name("rules", line)
        source = RuleSet((), _make_passages("rules", name, cell))
        functions = self._find_functions(ConstraintSet, source)
        return self._store_variable(name, load_checked_rules(source, None, functions))

    @no_var_expand
    @cell_magic
    def constraints(self, line: str, cell: str) -> ConstraintSet:
        """%%constraints NAME: check the cell's constraints and keep them in the variable NAME."""
        name = _parse_variable_name("constraints", line)
        source = ConstraintSet(passages=_make_passages("constraints", name, cell))
        functions = self._find_functions(RuleSet, source)
        return self._store_variable(name, load_without_data(source, functions))

    def _find_functions(
        self, kind: type[RuleSet | ConstraintSet], source: RuleSet | ConstraintSet
    ) -> list[FunctionDefinition]:
        """Return the functions of the notebook's variables of type `kind` that `source` may call.

        Those that `source` defines itself are left out. Of two with one name, the later is taken.
        """
        assert self.shell is not None
        loader = SourceLoader("rules" if isinstance(source, RuleSet) else "constraints")
        loader.add(source)
        trees = [entry.tree for entry in loader.entries if isinstance(entry, Statement)]
        own_names = {str(tree.children[0]) for tree in trees if tree.data == "define"}
        found: dict[str, FunctionDefinition] = {}
        for name, value in list(self.shell.user_ns.items()):
            if isinstance(value, kind) and not name.startswith("_"):
                found |= {function.name: function for function in _list_definitions(value)}
        return [function for name, function in found.items() if name not in own_names]

    def _store_variable(self, name: str, value: Any) -> Any:
        assert self.shell is not None
        self.shell.user_ns.pop(name, None)  # so that the newest variable is the last
        self.shell.push({name: value})
        return value


def _list_definitions(loaded: RuleSet | ConstraintSet) -> list[FunctionDefinition]:
    """Return the functions that `loaded` defines, without those that it was given."""
    known = (
        loaded.functions if isinstance(loaded, RuleSet) else loaded.vocabulary.functions.values()
    )
    files = {passage.file for passage in loaded.passages}
    return [function for function in known if function.location.file in files]


def _parse_variable_name(magic: str, line: str) -> str:
    name = line.partition("#")[0].strip()
    if not name.isidentifier() or keyword.iskeyword(name):
        found = f", not '{name}'" if name else ""
        raise SrlangError(
            f"%%{magic} needs the name of a Python variable to keep the {magic} in{found}. "
            f"Write: %%{magic} my_{magic}"
        )
    return name


def _make_passages(magic: str, name: str, cell: str) -> tuple[SourceText]:
    return (SourceText(f"%%{magic} {name}", cell, first_line=2),)  # line 1 is the magic's own
