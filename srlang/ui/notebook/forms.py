"""The forms, which together edit one `SearchSpec`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from html import escape
from itertools import chain
from typing import Any

import ipywidgets as widgets

from srlang.data import Data
from srlang.dynamics.trajectories import Trajectories
from srlang.errors import SrlangError
from srlang.language import ConstraintSet, RuleSet, list_shipped_rule_sets, load_constraints
from srlang.language.rules import load_rule_functions
from srlang.language.statements import SourceText
from srlang.language.system_claims import SystemVariables
from srlang.language.system_loader import load_system_constraints
from srlang.language.system_outline import load_without_data
from srlang.language.vocabulary import FunctionDefinition
from srlang.problem.options import SPECS, Options
from srlang.problem.user_formulas import find_identifiers
from srlang.proving.rules.rule_check import load_checked_rules
from srlang.ui.notebook.constraint_menu import ConstraintMenu
from srlang.ui.notebook.controls import Action, make_accordion, make_label
from srlang.ui.notebook.data_form import READING_OPTIONS, DataForm
from srlang.ui.notebook.data_source import DataSource
from srlang.ui.notebook.description import SearchSpec, get_source_text
from srlang.ui.notebook.editor import Editor
from srlang.ui.notebook.options_form import OptionsForm
from srlang.ui.notebook.units_form import UnitsForm

_EXAMPLE_RULES = "rule cancel: ?a/?a => 1 if ?a != 0\nassume parts: sand + clay => 1"


class Forms:
    """The workbench's forms. `on_edit` is called once `description` is up to date."""

    def __init__(self, on_edit: Action) -> None:
        self._on_edit, self._updating = on_edit, False
        self._own_formula = ""
        self.data = DataForm(self._on_data_edit)
        self.options = OptionsForm(self._on_options_edit, self.data.time_field)
        self._functions: list[FunctionDefinition] = []  # those that the constraints define
        example = "Type here, or use the menus below"
        self.constraints = Editor(
            "constraints", example, self._load_constraints, self._on_constraints_edit
        )
        self.rules = Editor("rules", "No rules", self._load_rules, self.constraints.validate)
        self.menu = ConstraintMenu(self.constraints.append_line)
        self.units = UnitsForm(self.constraints)
        self.description = self._read_description()

    def build_pages(self) -> dict[str, list[Any]]:
        heading = make_label("Constraints: what you know of the formula", "heading")
        about_rules = (
            "Rules say which formulas are the same, so that only one is fitted. Each is tested as "
            f"you type. Sets to include: {', '.join(list_shipped_rule_sets())}."
        )
        example = widgets.HTML(f'<pre class="sr-hint">{escape(_EXAMPLE_RULES)}</pre>')
        knowledge = [self.constraints, self.menu, make_accordion("Units", self.units)]
        return {
            "Problem": [self.data, heading, *knowledge, self.constraints.files],
            "Search": [self.options],
            "Rules": [make_label(about_rules, "hint"), example, self.rules, self.rules.files],
        }

    def set_arguments(self, data: Any, options: Options, columns: Mapping[str, Any]) -> None:
        """Fill the forms. `columns` has the arguments of `fit` or `fit_ode` that are no options."""
        settings = {name: getattr(options, name) for name in SPECS} | dict(columns)
        if "order" in settings and options.time is None:
            del settings["time"]  # so that it is guessed
        with self._batch_updates():
            self.options.set_kind("order" in settings)
            self.options.set_settings(settings)
            if data is not None:
                self.data.set_table(DataSource.from_argument(data), settings)
            self.rules.set_source(options.rules)
            self.constraints.set_source(options.constraints)

    def set_description(self, description: SearchSpec) -> None:
        settings = description.settings
        with self._batch_updates():
            self.options.set_kind(description.is_system)
            self.options.set_settings(settings)
            self.rules.replace(get_source_text(settings["rules"]))
            self.constraints.replace(get_source_text(settings["constraints"]))
            if description.origin:
                self.data.set_table(description.origin, settings, description.data)

    def update_settings(self, settings: Mapping[str, Any]) -> None:
        if settings:
            self.set_description(self.description.replace_settings(**settings))

    def validate(self) -> SearchSpec:
        """Return the description, or raise its first error."""
        if self.data.validated is None:
            self.data.read()
        self.options.validate()
        self.rules.read()
        self.constraints.read()
        return self.description

    @contextmanager
    def _batch_updates(self) -> Iterator[None]:
        self._updating = True
        try:
            yield
        finally:
            self._updating = False
            self._update()

    def _read_description(self) -> SearchSpec:
        sources = {"constraints": self.constraints.source, "rules": self.rules.source}
        settings = self.data.get_settings() | self.options.get_settings() | sources
        return SearchSpec(self.data.origin, self.data.validated, settings)

    def _update(self) -> None:
        if not self._updating:
            self.description = self._read_description()
            self._on_edit()

    def _on_constraints_edit(self) -> None:
        """Check the rules again if the functions that the constraints define have changed."""
        if loaded := self.constraints.loaded:
            functions = loaded.vocabulary.functions
            self.options.set_functions(functions)
            defined = [f for f in functions.values() if f.location.file == self.constraints.kind]
            if defined != self._functions:
                self._functions = defined
                self.rules.validate()
        self._update()

    def set_own_formula(self, text: str) -> None:
        """Let the constraints name the parameters and the hidden states of the user's formula."""
        self._own_formula = text
        self.constraints.validate()

    def _load_constraints(self, passages: tuple[SourceText]) -> ConstraintSet:
        source = ConstraintSet(passages=passages)
        functions: Iterable[FunctionDefinition] = ()
        with suppress(SrlangError):  # the rules show their own error
            functions = load_rule_functions(RuleSet((), self.rules.passages))
        try:
            return self._load_with_formula(source, functions, "")
        except SrlangError:
            if not self._own_formula:
                raise
            return self._load_with_formula(source, functions, self._own_formula)

    def _load_with_formula(
        self, source: ConstraintSet, functions: Iterable[FunctionDefinition], formula: str
    ) -> ConstraintSet:
        data, names = self.data.validated, dict.fromkeys(find_identifiers(formula))
        if data is None:
            return load_without_data(source, functions)
        if isinstance(data, Data):
            parameters = [name for name in names if name not in data.features]
            return load_constraints(source, data.features, data.target, functions, parameters)
        variables = self._get_system_variables(data)
        left_sides = (find_identifiers(line.partition("=")[0]) for line in formula.splitlines())
        states = dict.fromkeys([*variables.states, *chain.from_iterable(left_sides)])
        parameters = [name for name in names if name not in (*states, *variables.names)]
        return load_system_constraints(
            source, states, data.inputs, data.time_name, variables.order, functions, parameters
        )

    def _get_system_variables(self, data: Trajectories) -> SystemVariables:
        variables = SystemVariables(
            data.states, data.inputs, data.time_name, self.data.series.order.choice
        )
        states = tuple(x for x in data.states if x not in variables.velocities.values())
        return replace(variables, states=states)

    def _load_rules(self, passages: tuple[SourceText]) -> RuleSet:
        data = self.data.validated
        if isinstance(data, Trajectories):
            columns: Iterable[str] | None = self._get_system_variables(data).names
        else:
            columns = data.features if data else None
        return load_checked_rules(RuleSet((), passages), columns, self._functions)

    def _on_data_edit(self) -> None:
        data, columns = self.data.validated, list[str]()
        self.options.set_kind(self.data.is_system)
        if isinstance(data, Trajectories):
            variables = self._get_system_variables(data)
            self.menu.set_system(variables, data.ranges)
            columns = [*dict.fromkeys([data.time_name, *variables.states, *data.inputs])]
        else:
            self.menu.set_data(data)
            columns = [data.target, *data.features] if data else []
        self.units.set_columns(columns, self.data.origin, self.data.units)
        self.rules.validate()  # and with them the constraints, which may use their functions

    def _on_options_edit(self) -> None:
        if self.options.is_valid:
            settings = self.options.get_settings()
            self.data.set_reading_options({name: settings[name] for name in READING_OPTIONS})
        self._update()
