"""The units of each equation of a system, from those of its states and its time."""

from collections.abc import Sequence
from dataclasses import replace

from srlang.expr.printing import quote_name
from srlang.language.constraints import ConstraintReader
from srlang.language.language_error import LanguageError
from srlang.language.names import ColumnIndex
from srlang.language.statements import SourceText
from srlang.language.syntactic_claims import Units
from srlang.language.syntax import Statement
from srlang.language.system_claims import SystemVariables
from srlang.language.unit_parsing import parse_units
from srlang.language.vocabulary import Vocabulary


class SystemUnits:
    """All `units` statements of a system. A derivative has its state's unit over the time's."""

    def __init__(
        self, statements: Sequence[Statement], variables: SystemVariables, vocabulary: Vocabulary
    ) -> None:
        equation_names = map(variables.format_equation_name, variables.states)
        columns = ColumnIndex([*variables.names, *equation_names, variables.time or "t"])
        reader = ConstraintReader(columns, None, vocabulary, [])
        self._variables, self._texts = variables, dict[str, str]()
        for statement in statements:
            reader.read(statement)
            parts = statement.tree.children
            self._texts |= zip(map(reader.variable, parts[::2]), map(str, parts[1::2]), strict=True)
        (claim,) = reader.stated
        assert isinstance(claim, Units)
        self._claim = claim
        for state in variables.states:
            if velocity := variables.velocities.get(state):
                self._derive_unit(velocity, state, 1)
            self._derive_unit(variables.format_equation_name(state), state, variables.order)

    def _derive_unit(self, name: str, state: str, order: int) -> None:
        time = self._variables.time or "t"
        if time not in self._texts:
            if name in self._texts:
                return
            cause = f"The unit of {name} follows from the time's. Add one, as in"
            raise LanguageError(self._claim.location, f"{cause} 'units {quote_name(time)}: s'.")
        dimension = self._claim.inputs.get(state)
        unit = "1" if dimension is None else self._texts[state]
        if dimension is not None and dimension.offset:
            unit = f"delta_{dimension}"
        derived = f"({unit})/({self._texts[time]})" + "^2" * (order == 2)
        if parse_units(self._texts.setdefault(name, derived)) != parse_units(derived):
            cause = f"By the units of '{state}' and '{time}', {name} is in {parse_units(derived)}."
            raise LanguageError(self._claim.location, f"{cause} Correct its unit, or leave it out.")

    def _get_input_texts(self) -> dict[str, str]:
        return {name: self._texts[name] for name in self._variables.names if name in self._texts}

    def build_claim(self, state: str) -> Units:
        inputs = {name: parse_units(text) for name, text in self._get_input_texts().items()}
        target = parse_units(self._texts[self._variables.format_equation_name(state)])
        return replace(self._claim, inputs=inputs, target=target)

    def write_passage(self, state: str, model_name: str) -> SourceText:
        """Return the ordinary `units` statement of the equation of `state`."""
        entries = [f"{quote_name(x)}: {text}" for x, text in self._get_input_texts().items()]
        entries.append(f"{model_name}: {self._texts[self._variables.format_equation_name(state)]}")
        location = self._claim.location
        return SourceText(location.file, f"units {', '.join(entries)}", location.line)
