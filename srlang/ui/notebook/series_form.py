"""The form that gives the columns of a time series their roles."""

import re
from collections.abc import Mapping
from typing import Any

import ipywidgets as widgets

from srlang.data.tables import SourceTable
from srlang.data.view_column import Column
from srlang.dynamics.trajectories import Trajectories, parse_names
from srlang.ui.notebook.controls import (
    Action,
    ColumnOrNumberBox,
    Menu,
    ToggleGroup,
    make_field,
)

_TIME_NAME = re.compile(r"(?i)(t|time|date|year|day|hour)s?(?![^\W_])")
_RUN_NAME = re.compile(r"(?i)(run|experiment|subject|batch|trial)(?![^\W_])")
_ORDERS = [("1: rates of change", 1), ("2: accelerations", 2)]


class SeriesForm(widgets.VBox):
    def __init__(self, on_edit: Action) -> None:
        self._on_edit = on_edit
        self._titles: Mapping[str, str] = {}
        self._states: list[str] | None = None  # None until the user or the caller names some
        self._inputs: list[str] = []
        self.time, self.run, self.view, self.order = (Menu(on_edit) for _ in range(4))
        self.states = ToggleGroup(self._on_states_change)
        self.inputs = ToggleGroup(self._on_inputs_change)
        self.sigma = ColumnOrNumberBox(on_edit)
        self.sigma.placeholder = "none, or such as x = dx, y = 0.1"
        fields = [
            ("Time", self.time, "The column with the time."),
            ("States", self.states, "The columns that get an equation each."),
            ("Inputs", self.inputs, "The columns that drive the system."),
            ("Order", self.order, "Whether the equations give first or second derivatives."),
            ("Runs", self.run, "The column that separates experiments with the same parameters."),
            (
                "Views",
                self.view,
                "The column that separates experiments with their own parameters.",
            ),
            ("Error bars", self.sigma, "For all states or for each: a column or a number."),
        ]
        super().__init__([make_field(*field) for field in fields])

    def get_settings(self) -> dict[str, Any]:
        inputs = [name for name in self._inputs if name not in self._get_group_columns()]
        taken = {self.time.choice if self._is_column(self.time) else None, *inputs}
        taken |= {*self._get_group_columns()}
        states = self._states and [name for name in self._states if name not in taken]
        menus = {"time": self.time, "run": self.run, "view": self.view, "order": self.order}
        settings = {name: menu.choice for name, menu in menus.items()}
        return settings | {"states": states, "inputs": inputs or None, "sigma": self.sigma.choice}

    def _is_column(self, menu: Menu) -> bool:
        return isinstance(menu.choice, str)

    def _get_group_columns(self) -> list[str]:
        return [menu.choice for menu in (self.run, self.view) if self._is_column(menu)]

    def set_columns(
        self, tables: list[SourceTable], titles: Mapping[str, str], settings: Mapping[str, Any]
    ) -> None:
        """Set the columns and their roles. The time and the run are guessed if they are absent."""
        self._titles, given = titles, _guess_roles(tables) | dict(settings)
        self._states = parse_names(given.get("states"), "states", titles) or None
        self._inputs = parse_names(given.get("inputs"), "inputs", titles)
        self.time.set_columns(titles, given["time"])
        self.run.set_columns(titles, given["run"], optional=True)
        self.view.set_columns(titles, given.get("view"), optional=True)
        order = given.get("order", 1)
        self.order.set_choices(
            _ORDERS if order in (1, 2) else [*_ORDERS, (str(order), order)], order
        )
        self.sigma.set_choices(titles, given.get("sigma"))

    def show_roles(self, data: Trajectories | None) -> None:
        """Update the buttons. `data` is None if the settings have an error."""
        settings = self.get_settings()
        inputs, states = settings["inputs"] or [], settings["states"] or []
        names = [*self._titles, *states, *inputs]  # an unknown name must be removable
        free = {n: self._titles.get(n, n) for n in names if n not in self._get_group_columns()}
        self.inputs.set_choices(free, inputs)
        if self._is_column(self.time):
            free.pop(self.time.choice, None)
        self.states.set_choices(free, data.states if data else states)

    def _on_states_change(self) -> None:
        selected = self.states.selected
        self._states = [
            n for n in dict.fromkeys([*(self._states or ()), *selected]) if n in selected
        ]
        self._inputs = [name for name in self._inputs if name not in selected]
        self._on_edit()

    def _on_inputs_change(self) -> None:
        self._inputs = self.inputs.selected
        self._on_edit()


def _guess_roles(tables: list[SourceTable]) -> dict[str, Any]:
    """Return the columns that look like the time and the run."""
    names = list(tables[0].columns)
    time = next(filter(_TIME_NAME.match, names), names[0])

    def is_run(name: str) -> bool:
        column = Column(name, tables[:1])
        is_label = _RUN_NAME.match(name) or column.get_exclusion_reason() == "text"
        return name != time and bool(is_label) and column.count_groups() > 1

    return {"time": time, "run": next(filter(is_run, names), None)}
