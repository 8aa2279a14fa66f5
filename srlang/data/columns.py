"""Assignment of columns to roles (target, input, sigma, view), and their validation."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from reprlib import repr as brief
from typing import Any, cast

import numpy as np
import pandas as pd

from srlang.data.dataset import Data, Label, TargetKind
from srlang.data.error_bars import (
    find_target_key,
    make_sigma_error,
    parse_constant_sigma,
    parse_sigma,
)
from srlang.data.tables import (
    SourceTable,
    normalize_label,
    require_same_order,
    to_array,
    to_column_name,
    to_table,
    to_views,
)
from srlang.data.trials import (
    parse_constant_trials,
    read_proportions,
    read_trials,
    require_matching_loss,
)
from srlang.data.view_column import ROW_COUNTER, Column
from srlang.errors import SrlangError, suggest_name

_GROUP_ROLE, _LOSS_ROLE = (
    "group for validation",
    "loss's own column",
)  # roles that an input may also have
_DISCRETE_KINDS = TargetKind.COUNT, TargetKind.BINARY, TargetKind.PROPORTION


def read_data(
    data: Any,
    target: Any = None,
    *,
    features: Any = None,
    sigma: Any = None,
    view: Any = None,
    time: Any = None,
    trials: Any = None,
    target_kind: TargetKind = TargetKind.REAL,
    groups: str | None = None,
    named_by_loss: Sequence[str] = (),
) -> Data:
    """Select, validate and copy the columns that a search needs. See docs/data.md.

    `groups` is the column that groups rows for validation. The first of `named_by_loss` is the
    default target, and `y` among them refers to the target if no column has that name.
    """
    if sigma is not None and target_kind in _DISCRETE_KINDS:
        raise SrlangError(
            f"Option 'sigma' does not go with a loss for {target_kind} data, whose spread follows "
            "from the mean. Leave sigma out, or choose another loss."
        )
    require_matching_loss(trials, target_kind)
    views = to_views(data)
    selection = ColumnSelector(views or {0: to_table(data)})
    tables, notes = selection.tables, selection.notes
    sigmas = parse_sigma(sigma, tables[0], views or ())
    errors = {name: selection.resolve_sigma(spec) for name, spec in sigmas.items()}
    trials = parse_constant_trials(trials, tables[0]) or selection.assign_role("trials", trials)
    grouping = selection.assign_role("view", view)
    table_of_row = np.arange(len(tables)).repeat([*map(len, tables)]) if views else None
    view_of_row, view_names = (
        grouping.sorted_labels() if grouping else (table_of_row, tuple(views or ()))
    )
    named = selection.parse_features(features)
    is_by_view = grouping is not None and grouping.named and groups == grouping.name
    group_column = grouping if is_by_view else selection.select_groups(groups)
    output = selection.select_target(target, named, named_by_loss, target_kind)
    others = selection.select_loss_columns(named_by_loss, output.name, named)
    inputs = selection.select_inputs(named, suggest_view=not view_names)
    target_sigma = errors.pop(find_target_key(errors, output.name, inputs), None)
    sources = {str(name): selection.get_sigma_source(sigmas) for name, sigmas in errors.items()}
    y, classes = _read_target(output, target_kind)
    trial_counts = None if trials is None else read_trials(trials, len(y))
    if classes and classes != (0, 1):
        notes.append(f"In '{output.name}', {classes[0]!r} is 0 and {classes[1]!r} is 1.")
    X = np.empty((len(y), len(inputs)), order="F")
    for i, name in enumerate(inputs):
        Column(name, tables).to_floats(out=X[:, i])
    timing = None if time is None else selection.find_column(time)
    return Data(
        features=tuple(inputs),
        target=_make_unique_name(output.name, inputs),
        X=X,
        y=y if trial_counts is None else read_proportions(output, trial_counts),
        trials=trial_counts,
        trials_source=None if trials is None else selection.get_sigma_source(trials),
        sigma=None if target_sigma is None else _read_sigma(target_sigma, len(y), is_target=True),
        view_names=view_names,
        view_of_row=view_of_row,
        view_column=grouping.name if grouping and grouping.named else None,
        notes=tuple(notes),
        classes=classes,
        sigma_column=selection.get_sigma_source(target_sigma)
        if isinstance(target_sigma, Column)
        else None,
        sigma_constant=target_sigma if isinstance(target_sigma, float) else None,
        input_sigma={str(name): _read_sigma(sigmas, len(y)) for name, sigmas in errors.items()},
        input_sigma_sources={name: found for name, found in sources.items() if found is not None},
        other_columns={column.name: column.to_floats() for column in others},
        group_of_row=group_column.sorted_labels()[0] if group_column else None,
        time=timing.times() if timing else None,
        time_column=timing.name if timing else None,
        stated_units={name: unit for table in tables for name, unit in table.units.items()},
    )


class ColumnSelector:
    """Assigns the columns of one or more tables to roles."""

    def __init__(self, views: Mapping[Label, SourceTable]) -> None:
        self.view_names, self.tables = list(views), list(views.values())
        for table in self.tables:
            if not len(table) or not table.columns:
                missing = "columns" if len(table) else "rows"
                raise SrlangError(f"There are no {missing} in {table.title}: the table is empty.")
        # Numbers that only some views have are an error later, rather than left out.
        self.columns = {
            name: Column(name, [table for table in self.tables if name in table.columns])
            for name in dict.fromkeys(name for table in self.tables for name in table.columns)
        }
        self.notes = [note for table in self.tables for note in table.notes]
        self.roles: dict[str, str] = {}  # the role of each non-input column
        self.copies: list[str] = []  # those among them that duplicate a vector argument

    def find_column(self, label: Any) -> Column:
        """Return the column named `label`. An array's columns also accept NumPy indices."""
        first, name = self.tables[0], to_column_name(label)
        width = len(first.columns)
        if first.numbered and isinstance(label, Integral) and -width <= int(label) < width:
            name = list(first.columns)[int(label)]
        for table in self.tables:
            table.get_column(name)
        return Column(name, self.tables)

    def assign_role(self, role: str, spec: Any) -> Column | None:
        """Return the column or vector `spec` for `role` (target, sigma or view), or None."""
        if spec is None:
            return None
        if isinstance(spec, list | tuple) and len(spec) == 1 and isinstance(spec[0], str):
            spec = spec[0]
        if isinstance(spec, str | Integral):
            column = self.find_column(spec)
            if self.roles.get(column.name, role) != role and column.name not in self.copies:
                raise SrlangError(
                    f"Column '{column.name}' cannot be both the {self.roles[column.name]} "
                    f"and the {role}. Choose another column for one of them."
                )
            self.roles[column.name] = role
            return column
        vector = self._wrap_vector(role, spec)
        for column in self.list_unassigned():
            if vector.is_copy_of(column, allow_monotone=role == "target"):
                self.roles[column.name] = role
                self.copies.append(column.name)
        return vector

    def resolve_sigma(self, spec: Any) -> Column | float:
        constant = parse_constant_sigma(spec, self.tables[0])
        return constant if constant is not None else cast(Column, self.assign_role("sigma", spec))

    def get_sigma_source(self, sigma: Column | float) -> Any:
        """Return the constant or column name that supplies `sigma` for new rows, or None."""
        if isinstance(sigma, float):
            return sigma
        if sigma.tables is self.tables:
            return sigma.name
        return next((n for n in self.copies if sigma.is_copy_of(self.columns[n], False)), None)

    def select_groups(self, name: str | None) -> Column | None:
        """Return the validation group column `name`. It is an input only if listed as one."""
        if name is not None and to_column_name(name) not in self.columns:
            raise SrlangError(
                f"Option 'validation' must be a share of the rows, such as 0.25, or a column, but "
                f"there is no column {brief(name)}. {suggest_name(name, self.columns)}"
            )
        return self.assign_role(_GROUP_ROLE, name)

    def select_target(
        self, spec: Any, inputs: list[str], named: Sequence[str], kind: TargetKind
    ) -> Column:
        if spec is None and named and named[0] in self.columns:
            spec = named[0]
        return self.assign_role("target", spec) or self.find_default_target([*inputs, *named], kind)

    def select_loss_columns(
        self, names: Sequence[str], target: str, inputs: list[str]
    ) -> list[Column]:
        """Return the loss's columns. They are inputs only if listed, or if there are no others."""
        for name in names:
            if name not in (*self.columns, target, "y"):
                raise SrlangError(
                    f"The loss uses '{name}', which is no column. The prediction is called f, and "
                    f"the target '{target}'. {suggest_name(name, self.columns)}"
                )
        columns = [
            self.find_column(name) for name in names if name in self.columns and name != target
        ]
        if inputs or any(
            c.name not in names and not c.get_exclusion_reason() for c in self.list_unassigned()
        ):
            self.roles = {column.name: _LOSS_ROLE for column in columns} | self.roles
        return columns

    def _wrap_vector(self, role: str, spec: Any) -> Column:
        if len(self.tables) > 1:
            if isinstance(spec, Mapping):
                by_view = {normalize_label(name): values for name, values in spec.items()}
                spec = [by_view.get(name, ()) for name in self.view_names]
            if isinstance(spec, list | tuple) and len(spec) == len(self.tables):
                pieces = zip(spec, self.tables, strict=True)
                spec = np.concatenate([_to_vector(piece, [t], role) for piece, t in pieces])
        if isinstance(spec, pd.DataFrame) and spec.shape[1] == 1:
            spec = spec.iloc[:, 0]
        values = _to_vector(spec, self.tables, role)
        label = "" if getattr(spec, "name", None) is None else to_column_name(spec.name)
        name = label or ("y" if role == "target" else role)
        index = spec.index if isinstance(spec, pd.Series) else None
        series = pd.Series(values, index=index, name=name, copy=False)
        table = SourceTable({name: series}, series.index, f"the {role}", numbered=not label)
        return Column(name, [table], named=bool(label))

    def list_unassigned(self) -> list[Column]:
        return [column for name, column in self.columns.items() if name not in self.roles]

    def parse_features(self, features: Any) -> list[str]:
        if features is None:
            return []
        if isinstance(features, str) and to_column_name(features) not in self.columns:
            features = features.split(",")
        is_sequence = isinstance(features, Iterable) and not isinstance(features, str)
        if isinstance(features, set | frozenset):
            features = sorted(features, key=str)
        names = [
            self.find_column(label).name for label in (features if is_sequence else [features])
        ]
        if not names or len(set(names)) < len(names):
            raise SrlangError(f"Option 'features' must name each input once, not {brief(names)}.")
        return names

    def find_default_target(self, inputs: list[str], kind: TargetKind) -> Column:
        """Return the last unassigned column that is a valid target of type `kind`."""
        for column in reversed(
            [column for column in self.list_unassigned() if column.name not in inputs]
        ):
            if (reason := column.get_exclusion_reason()) == "nothing":
                raise SrlangError(
                    f"Column '{column.name}' of {column.tables[0].title} would be the target, but "
                    "all its values are missing. Fill it in, or name the target with target=."
                )
            if not reason or (
                kind == TargetKind.BINARY and reason == "text" and column.count_groups()
            ):
                self.roles[column.name] = "target"
                return self.find_column(column.name)
        raise self._make_no_column_error("the target", "Name the target with target=.")

    def select_inputs(self, named: list[str], suggest_view: bool) -> list[str]:
        reserved = {n for n, role in self.roles.items() if role not in (_GROUP_ROLE, _LOSS_ROLE)}
        if conflicts := [name for name in named if name in reserved and name not in self.copies]:
            raise SrlangError(
                f"Column '{conflicts[0]}' is the {self.roles[conflicts[0]]}, so it cannot be "
                "an input. "
                "Take it out of 'features'."
            )
        if named:
            return named
        self.notes += [f"Left out column '{n}', which is the {self.roles[n]}." for n in self.copies]
        reasons = {column.name: column.get_exclusion_reason() for column in self.list_unassigned()}
        accepted = (
            None if None in reasons.values() else ROW_COUNTER
        )  # a row counter may be the only input
        if accepted not in reasons.values():
            raise self._make_no_column_error(
                "an input", "Add one, or name the inputs with features=."
            )
        for name in (name for name, reason in reasons.items() if reason != accepted):
            note = f"Left out column '{name}', which holds {reasons[name]}."
            if (
                reasons[name] == "text"
                and suggest_view
                and (groups := self.find_column(name).count_groups()) > 1
            ):
                note += f" To give its {groups:,} groups their own numbers, pass view={name!r}."
            self.notes.append(note)
        return [
            self.find_column(name).name for name, reason in reasons.items() if reason == accepted
        ]

    def _make_no_column_error(self, role: str, fix: str) -> SrlangError:
        described = [
            f"{brief(name)} ({self.roles.get(name) or column.get_exclusion_reason() or 'input'})"
            for name, column in list(self.columns.items())[:10]
        ]
        return SrlangError(
            f"No column of numbers in {self.tables[0].title} is left to be {role}. It has "
            f"{', '.join(described)}{', ...' * (len(self.columns) > 10)}. {fix}"
        )


def _to_vector(spec: Any, tables: list[SourceTable], role: str) -> np.ndarray:
    values, rows = to_array(spec, f"the {role}"), sum(map(len, tables))
    if values.shape not in ((rows,), (rows, 1)):
        found = f"it has shape {values.shape}" if values.ndim else f"it is {brief(spec)}"
        raise SrlangError(
            f"The {role} must be a column's name or one value for each of the {rows:,} rows, "
            f"but {found}."
        )
    if len(tables) == 1 and not tables[0].numbered:
        require_same_order(spec, tables[0].index, f"The {role}", tables[0].title)
    return values.reshape(rows)


def _make_unique_name(name: str, taken: list[str]) -> str:
    """Return a target name not in `taken`, since constraints refer to the model by it."""
    if name in taken:
        name = "target"
    while name in taken:
        name += "_"
    return name


def _read_sigma(spec: Column | float, rows: int, is_target: bool = False) -> np.ndarray:
    """Return a sigma per row: positive for the target, nonnegative for an input."""
    if isinstance(spec, float):
        if is_target and not spec:
            raise make_sigma_error(0)
        return np.full(rows, spec)
    values, fix = spec.to_floats(), "Make every sigma positive, or drop such rows."
    spec.reject_rows(values <= 0 if is_target else values < 0, "is no error bar", fix)
    return values


def _read_target(target: Column, kind: TargetKind) -> tuple[np.ndarray, tuple[Label, ...] | None]:
    """Return the target's values and, if it is binary, the labels encoded as 0 and 1."""
    if kind == TargetKind.BINARY:
        codes, labels = target.encode_labels()
        if len(labels) != 2:
            raise SrlangError(
                f"This loss needs exactly two classes, but the target '{target.name}' has "
                f"{len(labels):,}: {brief(list(labels))}. Correct them or choose another loss."
            )
        classes = sorted(labels, key=lambda x: (1, x.casefold()) if isinstance(x, str) else (0, x))
        return (codes == labels.index(classes[1])).astype(np.float64), tuple(classes)
    y, fix = target.to_floats(), "correct such rows or choose another loss."
    if kind == TargetKind.NONZERO:
        target.reject_rows(y == 0, "is zero", f"This loss divides by the target: {fix}")
    if kind == TargetKind.POSITIVE:
        target.reject_rows(y <= 0, "is not positive", f"This loss takes positive numbers: {fix}")
    if kind == TargetKind.COUNT:
        target.reject_rows(
            (y < 0) | (y % 1 != 0), "is no count", f"This loss takes 0, 1, 2, ...: {fix}"
        )
    return y, None
