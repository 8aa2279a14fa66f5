"""srlang as a scikit-learn regressor."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from inspect import Parameter, Signature
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_consistent_length, column_or_1d, validate_data

from srlang.api import Search
from srlang.data.files import make_default_names
from srlang.data.tables import to_column_name, to_pandas
from srlang.errors import SrlangError
from srlang.fitting.custom_loss import resolve_loss
from srlang.models.model import Model
from srlang.problem.options import SPECS, Options, validate_option

_DEFAULTS = {name: spec.default for name, spec in SPECS.items()} | {"progress": False}


class _InputTypeError(SrlangError, TypeError):
    pass


class _UnfittedError(SrlangError, NotFittedError):
    pass


@contextmanager
def _convert_errors() -> Iterator[None]:
    """Re-raise scikit-learn's validation errors as SrlangErrors of the same type and message."""
    try:
        yield
    except TypeError as error:
        raise _InputTypeError(str(error)) from None
    except ValueError as error:
        raise SrlangError(str(error)) from None


def _select_features(columns: list[Any], options: Mapping[str, Any]) -> list[str]:
    """Return the columns that are not used by `sigma`, `trials`, `view`, `validation` or `loss`."""
    sigma, view, names = options["sigma"], options["view"], list(map(to_column_name, columns))
    if isinstance(view, int) and names == make_default_names(len(names)) and view < len(names):
        view = names[view]
    named = [
        *(sigma.values() if isinstance(sigma, Mapping) else [sigma]),
        view,
        options["validation"],
        options["trials"],
        *resolve_loss(validate_option("loss", options["loss"])).column_names,
    ]
    taken = {to_column_name(label) for label in named if isinstance(label, str | int)}
    return [name for name in names if name not in taken]


class SymbolicRegressor(RegressorMixin, BaseEstimator):
    """Searches for a formula in `fit`, and predicts with the best one.

    Its parameters are the options of `srlang.fit`, with `progress` off. Every column of X is an
    input, unless an option gives it another part: to weigh rows, name a column of error bars with
    `sigma`. The columns of a pandas or polars frame keep their names; an array's are x1, x2, ...

    After `fit`, `search_` is the `Search` and `model_` its best `Model`.
    """

    def __init__(self, **options: Any) -> None:
        try:
            Options.create(**{name: value for name, value in options.items() if name not in SPECS})
        except SrlangError as error:
            raise _InputTypeError(str(error)) from None
        for name, value in (_DEFAULTS | options).items():
            setattr(self, name, value)

    __init__.__signature__ = Signature(  # type: ignore[attr-defined]
        [
            Parameter("self", Parameter.POSITIONAL_OR_KEYWORD),
            *(Parameter(n, Parameter.KEYWORD_ONLY, default=d) for n, d in _DEFAULTS.items()),
        ]
    )

    def fit(self, X: Any, y: Any) -> Self:
        """Run a new search. After Ctrl-C, `search_` has what was found."""
        if hasattr(self, "search_"):
            delattr(self, "search_")
        X = to_pandas(X)
        with _convert_errors():
            if isinstance(X, pd.DataFrame):  # our reader also takes text, such as views' names
                validate_data(self, X, y, skip_check_array=True)
                check_consistent_length(X, y)
                y = y if hasattr(y, "name") else column_or_1d(y, warn=True)
            else:
                X, y = validate_data(self, X, y, y_numeric=True)
        names = X.columns if isinstance(X, pd.DataFrame) else make_default_names(X.shape[1])
        self._columns = list(names)
        options = {name: getattr(self, name) for name in SPECS}
        if options["features"] is None:
            options["features"] = _select_features(self._columns, options)
        self.search_ = Search(X, y, **options)
        if self.search_.run().was_stopped:
            raise KeyboardInterrupt  # or a grid search would score this fit and start the next
        return self

    @property
    def model_(self) -> Model:
        if not hasattr(self, "search_"):
            raise _UnfittedError("This SymbolicRegressor is not fitted yet. Call fit(X, y) first.")
        return self.search_.best

    def predict(self, X: Any) -> np.ndarray:
        """Predict with the best model. Named columns are matched by name, others by position."""
        model, X = self.model_, to_pandas(X)
        if not (isinstance(X, pd.DataFrame) and hasattr(self, "feature_names_in_")):
            with _convert_errors():
                values = validate_data(self, X, reset=False)
            X = pd.DataFrame(values, columns=self._columns, copy=False)
        return model.predict(X)

    def __sklearn_clone__(self) -> Self:
        """Clones share the Dask client, which cannot be copied."""
        params = self.get_params(deep=False)
        client = params.pop("client", None)
        cloned = type(self)(**{name: clone(value, safe=False) for name, value in params.items()})
        cloned.client = client
        return cloned

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"client": None}
