"""The form that selects the table and the role of each column."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import ipywidgets as widgets
import numpy as np

from srlang.data import Data
from srlang.data.error_bars import DEFAULT_KEY, parse_sigma
from srlang.data.tables import SourceTable, to_column_name, to_table, to_views
from srlang.dynamics.trajectories import Trajectories, read_trajectories
from srlang.errors import SrlangError
from srlang.problem.options import SPECS, Options
from srlang.problem.problem import Problem
from srlang.ui.display import escape_text, format_count
from srlang.ui.notebook.controls import (
    Action,
    ColumnOrNumberBox,
    Menu,
    Message,
    ToggleGroup,
    add_classes,
    make_button,
    make_field,
    make_row,
    make_text_box,
    on_change,
    on_enter,
    set_visible,
)
from srlang.ui.notebook.data_source import DataSource
from srlang.ui.notebook.description import COLUMNS, SERIES_COLUMNS, get_label, is_same_value
from srlang.ui.notebook.series_form import SeriesForm
from srlang.ui.notebook.upload import Upload

READING_OPTIONS = ("loss", "validation")  # which decide what the columns must hold
_HELP = {
    "target": "The column to predict.",
    "features": "Click a column to use it or leave it out.",
    "sigma": "The column with the target's error bars.",
    "view": SPECS["view"].help,
}
_INPUT_SIGMA_HELP = "The error bars of inputs: for each, a column or a number."
_EQUATIONS = object()  # the choice of target that stands for a system
_EQUATIONS_CHOICE = "rates of change, of a time series", _EQUATIONS


def read_columns(table: Any, settings: Mapping[str, Any]) -> Data | Trajectories:
    """Return the data that a search with these settings would read from table."""
    if "order" not in settings:
        return _read_regression_columns(table, settings)
    if settings["states"] == []:
        raise SrlangError("No state is chosen. Click at least one column.")
    return read_trajectories(table, **{name: settings[name] for name in SERIES_COLUMNS})


def _read_regression_columns(table: Any, settings: Mapping[str, Any]) -> Data:
    options = {name: settings.get(name) for name in COLUMNS if name != "target"}
    options |= {name: settings[name] for name in READING_OPTIONS if name in settings}
    if options.get("loss", "auto") == "auto":
        options["loss"] = "mse"  # which reads the same columns, and needs no test of the noise
    return Problem.build(table, settings.get("target"), Options.create(rules=None, **options)).data


class DataForm(widgets.VBox):
    def __init__(self, on_edit: Action) -> None:
        self._on_edit, self._updating = on_edit, False
        self.origin: DataSource | None = None
        self.validated: Data | Trajectories | None = None  # None while there is an error
        self._error = SrlangError("There are no data yet. Load or upload a file.")
        self._tables: list[SourceTable] = []
        self._features: Any = None  # the option
        self._selection: dict[str, bool] = {}  # whether each unassigned column is an input
        self._options: dict[str, Any] = {}
        self.summary, self.message = add_classes(widgets.HTML(), "hint"), Message()
        self.file_message = Message()
        self.path = make_text_box("CSV, TSV or xlsx", "A data file, or run_*.csv for a view a file")
        on_change(on_enter(self.path, self.load_file), self.file_message.clear)
        self.upload = Upload(self._on_upload, self.file_message)
        self.target, self.sigma, self.view, self.time = (Menu(self._update_roles) for _ in range(4))
        self.time_field = make_field(get_label("time"), self.time, SPECS["time"].help)
        self.inputs = ToggleGroup(self._on_inputs_change)
        self.input_bars = on_change(
            make_text_box("none, or such as x = dx, z = 0.1"), self._update_roles
        )
        self.input_bars.continuous_update = False
        self._input_bars_field = make_field("… of inputs", self.input_bars, _INPUT_SIGMA_HELP)
        set_visible(self._input_bars_field, False)
        controls = zip(_HELP, (self.target, self.inputs, self.sigma, self.view), strict=True)
        fields = [make_field(get_label(name), control, _HELP[name]) for name, control in controls]
        fields.insert(3, self._input_bars_field)
        self.trials = ColumnOrNumberBox(self._update_roles)
        self._trials_field = make_field(get_label("trials"), self.trials, SPECS["trials"].help)
        set_visible(self._trials_field, False)
        fields.insert(1, self._trials_field)
        bar = make_row(self.path, make_button("Load", self.load_file), self.upload)
        self.series, self._regression = SeriesForm(self._validate), widgets.VBox(fields[1:])
        set_visible(self.series, False)
        roles = fields[0], self._regression, self.series
        super().__init__([bar, self.file_message, self.summary, *roles, self.message])

    @property
    def is_system(self) -> bool:
        """Whether the table is taken as a time series, whose equations are to be found."""
        return self.target.choice is _EQUATIONS

    def get_settings(self) -> dict[str, Any]:
        if self.is_system:
            return self.series.get_settings()
        return {
            "target": self.target.choice,
            "features": self._features,
            "sigma": self._get_sigma(),
            "view": self.view.choice,
            "time": self.time.choice,
            "trials": self.trials.choice,
        }

    def _parse_input_sigma(self) -> dict[str, str]:
        pairs = (item.partition("=") for item in self.input_bars.value.split(",") if item.strip())
        return {name.strip(): source.strip() for name, _, source in pairs}

    def _get_sigma(self) -> Any:
        target_sigma, target = self.sigma.choice, self.target.choice
        if target_sigma is None or not self._parse_input_sigma():
            return target_sigma
        return {
            target if isinstance(target, str) else DEFAULT_KEY: target_sigma,
            **self._parse_input_sigma(),
        }

    def _set_sigma(self, given: Any) -> None:
        """Put the target's sigma in the menu, and the inputs' scalar ones in the text box."""
        bars, target = parse_sigma(given, self._tables[0], ()), self.target.choice
        target_sigma = bars.pop(
            target if isinstance(target, str) and target in bars else DEFAULT_KEY, None
        )
        typed = ", ".join(f"{name} = {source}" for name, source in bars.items())
        is_scalar = all(map(np.isscalar, bars.values())) and typed.count(",") <= max(
            len(bars) - 1, 0
        )
        if target_sigma is None or not is_scalar:
            target_sigma, typed = given, ""
        self.sigma.set_columns(
            self._format_titles(list(self._tables[0].columns)), target_sigma, optional=True
        )
        self._updating = True
        self.input_bars.value = typed
        self._updating = False

    @property
    def units(self) -> dict[str, str]:
        """The units that the table states, by column."""
        stated = {name: unit for table in self._tables for name, unit in table.units.items()}
        return {**(self.origin.units if self.origin else {}), **stated}

    def read(self) -> Data | Trajectories:
        """Read the table again, since other code may have changed it, and return the Data."""
        if self.origin is not None:
            self._validate()
        if self.validated is None:
            raise self._error
        return self.validated

    def set_table(
        self, origin: DataSource, columns: Mapping[str, Any], validated: Any = None
    ) -> None:
        """Set the table. Raise if it is unreadable; errors in its cells are only displayed."""
        tables = list((to_views(origin.table) or {0: to_table(origin.table)}).values())
        first, target = tables[0], columns.get("target")
        if not first.columns:
            raise SrlangError(f"There are no columns in {first.title}: the table is empty.")
        if isinstance(target, str):
            first.get_column(to_column_name(target))
        self.origin, self._tables, self.path.value = origin, tables, origin.label
        titles, is_system = self._format_titles(list(first.columns)), "order" in columns
        self.series.set_columns(tables, titles, columns if is_system else {})
        if is_system:
            target, columns = _EQUATIONS, {}
        self._features, self._selection = columns.get("features"), {}
        target = self._get_default_target(columns) if target is None else target
        self.target.set_columns(titles, target, extra=[_EQUATIONS_CHOICE])
        self._set_sigma(columns.get("sigma"))
        self.view.set_columns(titles, columns.get("view"), optional=True)
        self.time.set_columns(titles, columns.get("time"), optional=True)
        self.trials.set_choices(list(first.columns), columns.get("trials"))
        sizes = [
            format_count(sum(map(len, tables)), "row"),
            format_count(len(first.columns), "column"),
        ]
        sizes += [format_count(len(tables), "view")] * (len(tables) > 1)
        self.summary.value = escape_text(", ".join(sizes))
        self._validate(validated)
        if self._features is not None:
            self._record_selection()

    def _get_default_target(self, columns: Mapping[str, Any]) -> str:
        assert self.origin is not None
        try:
            return _read_regression_columns(self.origin.table, {**columns, **self._options}).target
        except SrlangError:
            return list(self._tables[0].columns)[-1]

    def _format_titles(self, names: Sequence[str]) -> dict[str, str]:
        """Return each column's name with its unit."""
        units = {name: unit for name, unit in self.units.items() if name[-1] not in ")]"}
        return {name: f"{name} [{units[name]}]" if name in units else name for name in names}

    def load_file(self) -> None:
        with self.file_message.catch_errors("Reading…"):
            if not (text := self.path.value.strip().strip("\"'")):
                raise SrlangError("Type the path of a data file, or upload one.")
            if self.origin and self.origin.given is None and self.path.value == self.origin.label:
                self.file_message.show_note(
                    "These data are loaded already. For others, type a path."
                )
            else:
                self.set_table(DataSource.from_path(text), self._get_mode())

    def _on_upload(self, files: Sequence[tuple[str, bytes]]) -> None:
        self.set_table(DataSource.from_upload(files), self._get_mode())

    def _get_mode(self) -> dict[str, Any]:
        """Return the settings that carry over to another table."""
        return {"order": self.series.order.choice} if self.is_system else {}

    def set_reading_options(self, options: dict[str, Any]) -> None:
        """Set the `READING_OPTIONS`, and validate the table again if they changed."""
        if not is_same_value(options, self._options):
            self._options = options
            if self.origin is not None:
                self._validate()

    def _get_unassigned_columns(self) -> list[str]:
        controls = self.target, self.sigma, self.view, self.trials
        taken = [control.choice for control in controls if type(control.choice) is str]
        taken += self._parse_input_sigma().values() if self.sigma.choice is not None else ()
        return [name for name in self._tables[0].columns if name not in taken]

    def _is_numeric(self, name: str) -> bool:
        return not self._tables[0].classify_nonnumeric(name)

    def _record_selection(self) -> None:
        chosen = self.inputs.selected
        features = self.validated.features if isinstance(self.validated, Data) else ()
        given = dict.fromkeys(features, True)  # for the order
        self._selection = (
            given | self._selection | {n: n in chosen for n in self._get_unassigned_columns()}
        )

    def _on_inputs_change(self) -> None:
        self._record_selection()
        self._update_roles()

    def _update_roles(self) -> None:
        if self._updating or self.origin is None:
            return
        if self._selection and not self.is_system:
            free = self._get_unassigned_columns()
            selection = self._selection | {
                n: self._is_numeric(n) for n in free if n not in self._selection
            }
            self._features = [
                name for name, is_input in selection.items() if is_input and name in free
            ]
        self._validate()

    def _validate(self, validated: Data | Trajectories | None = None) -> None:
        if self.origin is None:
            return
        try:
            if isinstance(self._features, list) and not (self._features or self.is_system):
                raise SrlangError("No input is chosen. Click at least one column.")
            self.validated = validated or read_columns(
                self.origin.table, self.get_settings() | self._options
            )
            self.message.clear()
        except SrlangError as error:
            self.validated, self._error = None, error
            self.message.show_error(error)
        set_visible(self.series, self.is_system)
        for part in self._regression, self.time_field:
            set_visible(part, not self.is_system)
        if self.is_system:
            self.series.show_roles(cast(Trajectories | None, self.validated))
        else:
            self._show_roles()
        self._on_edit()

    def _show_roles(self) -> None:
        free = self._get_unassigned_columns()
        if isinstance(self.validated, Data):
            chosen = list(self.validated.features)
        elif isinstance(self._features, list | tuple):
            chosen = list(self._features)
        else:
            chosen = list(filter(self._is_numeric, free))
        set_visible(self._input_bars_field, self.sigma.choice is not None)
        is_binomial = self._options.get("loss") == "binomial"
        set_visible(self._trials_field, is_binomial or self.trials.value)
        self.inputs.set_choices(self._format_titles(free), chosen)
