"""Read new data with a problem's column mapping, to score or rank models on it."""

from collections.abc import Mapping
from dataclasses import replace
from reprlib import repr as brief
from typing import Any

import numpy as np

from srlang.compiled import Array
from srlang.data import Data, read_data, read_views
from srlang.data.dataset import TargetKind
from srlang.data.error_bars import DEFAULT_KEY
from srlang.data.tables import SourceTable, to_table, to_views
from srlang.data.view_column import Column
from srlang.errors import SrlangError
from srlang.language import ConstraintSet
from srlang.problem.problem import Problem, require_least_squares

_NEW_VIEW = "a new view"


def replace_data(
    problem: Problem,
    data: Any,
    target: Any = None,
    sigma: Any = None,
    view: Any = None,
    trials: Any = None,
    allows_new: bool = False,
) -> Problem:
    """Return the problem on new data, with no rows held out. `data` may be an (X, y) pair.

    With `allows_new`, there is one more view, for the rows of all that `problem` lacks.
    """
    old, kind = problem.data, problem.loss.target_kind
    if isinstance(data, tuple) and len(data) == 2 and np.ndim(data[1]) == 1 and target is None:
        data, target = data
    views = to_views(data)
    tables = list(views.values()) if views else [to_table(data)]
    by_position = tables[0].numbered and not set(old.features) <= set(tables[0].columns)
    if target is None:
        is_last = tables[0].numbered and old.target not in tables[0].columns
        target = [*tables[0].columns][-1] if is_last else old.target
    if kind == TargetKind.BINARY:  # new rows may well hold one class only
        target, kind = _encode_binary_target(old, tables, target), TargetKind.COUNT
    if sigma is None and old.sigma is not None:
        sigma = old.sigma_option
        if sigma is None or (isinstance(sigma, dict) and None in sigma.values()):
            raise SrlangError("This model was fitted with error bars. Pass the new ones as sigma=.")
    if trials is None and old.trials is not None and (trials := old.trials_source) is None:
        raise SrlangError("This model was fitted with trials. Pass the new ones as trials=.")
    features = range(len(old.features)) if by_position else old.features
    if isinstance(sigma, Mapping) and old.target in sigma:  # the new target may have another name
        sigma = {DEFAULT_KEY if name == old.target else name: v for name, v in sigma.items()}
    elif old.input_sigma and not isinstance(sigma, Mapping):
        sigma = {DEFAULT_KEY: sigma, **old.input_sigma_sources}
    named = list(old.other_columns)
    new = read_data(
        data,
        target,
        features=features,
        sigma=sigma,
        trials=trials,
        target_kind=kind,
        named_by_loss=named,
    )
    if missing := set(named) - set(new.other_columns):
        raise SrlangError(f"The loss needs the column '{min(missing)}' beside the target. Add it.")
    if view is None and views and allows_new:
        labels = resolve_row_views(old, new.view_names, len(views), True)[new.view_of_row]
    elif view is None and views and old.view_names:
        labels = _match_views(old, new, by_name=isinstance(data, Mapping))[new.view_of_row]
    else:
        is_labelled = not allows_new or old.view_column in tables[0].columns
        if view is None and old.view_column is not None and is_labelled:
            view = np.concatenate([table.get_column(old.view_column) for table in tables])
        labels = resolve_row_views(old, view, len(new.y), allows_new)
    if new.input_sigma:
        require_least_squares(problem.loss)
    names = old.view_names + (_NEW_VIEW,) * allows_new
    new = replace(new, features=old.features, view_names=names, view_of_row=labels)
    options = problem.options.replace(validation=0)
    plain = replace(problem, constraints=ConstraintSet(), held_out=None, outliers=(), all_data=None)
    return replace(plain, data=new, options=options)


def resolve_row_views(data: Data, view: Any, row_count: int, allows_new: bool = False) -> Any:
    """Return each row's view index, from one name or one per row; None if there are no views."""
    if not data.view_names:
        if view is not None:
            raise SrlangError("This model has no views. Leave out `view`.")
        return None
    if view is None and allows_new:
        return np.full(row_count, len(data.view_names))
    if view is None or np.shape(view) not in ((), (row_count,)):
        raise SrlangError(
            "This model has other numbers in each view. Pass view= with one name, or one for "
            "each row, or a dict with a table for some views, or use model.views[name]. The views "
            f"are {brief(list(data.view_names))}."
        )
    return np.broadcast_to(
        read_views({"view": view}, "view", data.view_names, allows_new), row_count
    )


def _match_views(known: Data, new: Data, by_name: bool) -> Array:
    """Return the index of each view of new among the views of known."""
    names, new_names = [*map(str, known.view_names)], [*map(str, new.view_names)]
    if set(new_names) <= set(names):
        return np.array([*map(names.index, new_names)])
    if not by_name and len(new_names) == len(names):
        return np.arange(len(names))
    raise SrlangError(
        f"The new data have the views {brief(new_names)}, but the numbers are for {brief(names)}. "
        "Pass a dict with a table for some of those."
    )


def _encode_binary_target(old: Data, tables: list[SourceTable], target: Any) -> Array:
    if isinstance(target, str):
        column = Column(target, tables)
    else:
        column = Column(old.target, [to_table({old.target: target}, "the target")])
    codes, labels = column.encode_labels()
    classes = old.classes or (0, 1)
    known = np.array([label in classes for label in labels])
    column.reject_rows(~known[codes], f"is none of the model's classes {list(classes)}")
    return np.array([classes.index(label) for label in labels], float)[codes]
