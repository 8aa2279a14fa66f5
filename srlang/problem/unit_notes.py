"""Notes about units: the dimensionless groups, or unused units that a file states."""

from srlang.data import Data
from srlang.errors import SrlangError
from srlang.expr.expression import Expr, Op, call, variable
from srlang.expr.printing import quote_name, to_text
from srlang.language.unit_parsing import parse_units
from srlang.problem.space import Space


def collect_unit_notes(data: Data, space: Space) -> list[str]:
    if space.units is None:
        return _suggest_units(data)
    stated = {data.target: space.units.target} | space.units.inputs | space.vocabulary.constants
    readings = ", ".join(
        f"{quote_name(name)} in {each.unit_names}"
        + f" (offset {each.offset:g})" * bool(each.offset)
        for name, each in stated.items()
        if each is not None and each.unit_names not in ("", "1")
    )
    notes = [f"Units were read as: {readings}."] if readings else []
    if unstated := [name for name in data.features if name not in space.units.inputs]:
        names = ", ".join(map(quote_name, unstated))
        notes.append(f"Taken as pure numbers, since no units are given for them: {names}.")
    if space.units.target is None:
        notes.append(f"No units are given for the target '{data.target}', so any will do.")
    return notes + [
        note
        for part in range(len(space.template.parts))
        for note in _describe_groups(data, space, part)
    ]


def _suggest_units(data: Data) -> list[str]:
    """Offer a `units` line, and name each stated unit that the user must rewrite in it."""
    stated, problems = data.stated_units, []
    names = [name for name in (data.target, *data.features) if name in stated]
    entries = {name: stated[name] for name in names}
    for name in names:
        try:
            parse_units(stated[name], from_header=True)
        except SrlangError as error:
            entries[name] = "?"
            problems.append(f"Replace the ? for {quote_name(name)} in that line: {error}")
    line = ", ".join(f"{quote_name(name)}: {units}" for name, units in entries.items())
    note = "The table states units, which were not used. To use them, add to the constraints:"
    return [f"{note} units {line}", *problems] if names else []


def _to_display_form(node: Expr, args: list[Expr]) -> Expr:
    if node.op == Op.SQUARE:
        return call(Op.POW, args[0], 2)
    return call(node.op, *args) if args else variable(node.name) if node.name else node


def _describe_groups(data: Data, space: Space, part: int) -> list[str]:
    template = space.template
    if not template.parts[part].sites or (found := template.find_groups(part)) is None:
        return []
    subject = template.parts[part].name if template.form else quote_name(data.target)
    if not template.form and template.skeleton.args:
        subject = f"({subject} + {template.skeleton.args[1]})"
    scale, *groups = (to_text(expr.fold(_to_display_form)) for expr in (found.scale, *found.groups))
    if not groups:
        return [
            f"The units leave no dimensionless group, so {subject} can only be a number times "
            f"{scale}. If that fits badly, a 'constant' with units is missing."
        ]
    function = f"a function of the dimensionless group{'s' * (len(groups) > 1)} {', '.join(groups)}"
    return [f"By the units, {subject} is {'' if scale == '1' else f'{scale} times '}{function}."]
