"""SymbolicRegressor behaves as scikit-learn expects."""

import inspect
import pickle
import signal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from searches import make_table
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import srlang
from srlang import SrlangError, SymbolicRegressor
from srlang.problem.options import SPECS
from srlang.search.budget import ProgressBar

QUICK = {"evaluations": 300, "max_size": 9}
X, Y = make_table()[["a", "b"]], make_table()["y"]


@parametrize_with_checks([SymbolicRegressor(**QUICK)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_its_parameters_are_the_options():
    assert list(inspect.signature(SymbolicRegressor).parameters) == list(SPECS)
    assert repr(SymbolicRegressor(max_size=15)) == "SymbolicRegressor(max_size=15)"
    assert SymbolicRegressor().progress is False
    with pytest.raises(TypeError, match="Did you mean 'seed'"):
        SymbolicRegressor(random_state=1)


def test_it_finds_what_fit_finds_under_the_columns_names():
    options = QUICK | {"constraints": "monotone_inc(a)"}
    estimator = SymbolicRegressor(**options).fit(X, Y)
    assert estimator.search_.front.equals(srlang.fit(make_table(), **options).front)
    assert [verdict.status for verdict in estimator.model_.verdicts] == ["proved"]
    assert np.array_equal(estimator.predict(X[["b", "a"]]), estimator.model_.predict(X))
    with pytest.warns(UserWarning, match="feature names"):
        assert np.array_equal(estimator.predict(X.to_numpy()), estimator.predict(X))


def test_columns_may_hold_views_and_error_bars():
    frame = make_table(views=True).assign(error=0.03)
    y = frame.pop("y")
    estimator = SymbolicRegressor(view="run", sigma="error", **QUICK).fit(frame, y)
    assert estimator.search_.features == ("a", "b")
    assert estimator.score(frame, y) > 0.8


def test_every_column_is_an_input():
    series = pd.Series(np.random.default_rng(0).random(41), name="x")
    past = pd.DataFrame({"id": range(40), "x": series[:-1]})
    for y in 3 * past["x"], past["x"]:
        estimator = SymbolicRegressor(**QUICK).fit(past, y)
        assert estimator.search_.features == ("id", "x")
        assert estimator.score(past, y) == pytest.approx(1)


def test_a_polars_frame_keeps_its_names():
    frame = pl.DataFrame(make_table().to_dict("list"))
    estimator = SymbolicRegressor(**QUICK).fit(frame.drop("y"), frame["y"])
    assert estimator.search_.features == ("a", "b")
    expected = SymbolicRegressor(**QUICK).fit(X, Y).predict(X)
    for inputs in frame.select("b", "a"), X:
        assert np.array_equal(estimator.predict(inputs), expected)


def test_pipelines_grids_and_copies():
    pipeline = make_pipeline(StandardScaler(), SymbolicRegressor(**QUICK))
    grid = GridSearchCV(pipeline, {"symbolicregressor__max_size": [1, 9]}, cv=2).fit(X, Y)
    assert grid.best_params_ == {"symbolicregressor__max_size": 9}
    assert np.array_equal(pickle.loads(pickle.dumps(grid)).predict(X), grid.predict(X))
    assert np.array_equal(clone(grid.best_estimator_).fit(X, Y).predict(X), grid.predict(X))
    assert cross_val_score(SymbolicRegressor(**QUICK), X, Y, cv=2).min() > 0.5


def test_users_errors_are_ours_too():
    with pytest.raises(NotFittedError) as caught:
        SymbolicRegressor().predict(X)
    assert isinstance(caught.value, SrlangError)
    for inputs, options in (X[:5], {}), (X.to_numpy() * np.nan, {}), (X, {"max_size": 0}):
        with pytest.raises(SrlangError):
            SymbolicRegressor(**options).fit(inputs, Y)


def test_ctrl_c_reaches_the_caller_and_keeps_the_search(monkeypatch):
    monkeypatch.setattr(ProgressBar, "update", lambda _: signal.raise_signal(signal.SIGINT))
    estimator = SymbolicRegressor()
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(X, Y)
    assert estimator.predict(X).shape == Y.shape
