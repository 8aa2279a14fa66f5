"""What can be read from a system's constraints before its states are known."""

from collections.abc import Iterable
from dataclasses import dataclass

from srlang.language.constraints import load_constraints
from srlang.language.declarations import DECLARATIONS, read_vocabulary
from srlang.language.sources import Source, SourceLoader
from srlang.language.statements import Claim, ConstraintSet
from srlang.language.syntax import Statement
from srlang.language.system_syntax import (
    find_system_keyword,
    list_names,
    list_primed_tokens,
    split_primed_name,
)
from srlang.language.vocabulary import FunctionDefinition


@dataclass(frozen=True, repr=False)
class SystemOutline(ConstraintSet):
    """Statements whose syntax is checked. `stated` has only the text of each claim."""

    names: tuple[str, ...] = ()  # those without primes
    order: int = 0  # of the highest derivative
    is_system: bool = False  # whether a statement applies to differential equations only


def read_outline(source: Source) -> SystemOutline:
    loader = SourceLoader("constraints")
    loader.add(source)
    statements = [entry for entry in loader.entries if isinstance(entry, Statement)]
    claims = [x for x in statements if x.tree.data not in (*DECLARATIONS, "domain")]
    orders = [
        split_primed_name(x.document, t)[1] for x in statements for t in list_primed_tokens(x)
    ]
    return SystemOutline(
        passages=tuple(loader.passages),
        stated=tuple(Claim(each.text, each.location) for each in claims),
        vocabulary=read_vocabulary(each for each in statements if each.tree.data != "form"),
        names=tuple(dict.fromkeys(name for x in statements for name in list_names(x, x.tokens))),
        order=max(orders, default=0),
        is_system=bool(orders) or any(map(find_system_keyword, statements)),
    )


def load_without_data(
    source: Source, functions: Iterable[FunctionDefinition] = ()
) -> ConstraintSet:
    """Load the constraints of one formula, or the outline of those of a system."""
    outline = read_outline(source)
    return outline if outline.is_system else load_constraints(source, functions=functions)
