"""Reading time courses from tables."""

import numpy as np
import pandas as pd
import pytest

from srlang import SrlangError
from srlang.dynamics.trajectories import read_trajectories

TABLE = pd.DataFrame(
    {
        "batch": ["b", "a", "a", "b", "a", "b", "a"],
        "t": [2, 3, 0, 0, 1, 5, 1],
        "x": [1.0, 2, 3, 4, 5, np.nan, 7],
        "y": [np.nan, 1, 2, 3, 4, 5, np.nan],
        "u": [0.0, 1, 2, 3, 4, 5, 6],
    }
)


def test_rows_are_sorted_by_run_and_time_whatever_their_order():
    data = read_trajectories(TABLE, inputs="u", run="batch")
    assert (data.states, data.inputs, data.run_names) == (("x", "y"), ("u",), ("a", "b"))
    assert data.times.tolist() == [0, 1, 1, 3, 0, 2, 5]
    assert data.offsets.tolist() == [0, 4, 7]
    np.testing.assert_array_equal(data.values, TABLE[["x", "y"]].to_numpy()[data.source_rows])
    reverse = read_trajectories(TABLE[::-1], inputs="u", run="batch")
    np.testing.assert_array_equal(reverse.values, data.values)


def test_tables_are_runs_and_may_lack_a_state():
    data = read_trajectories({"p": {"t": [0, 1], "x": [1, 2]}, "q": {"t": [0, 1], "y": [3, 4]}})
    assert (data.run_names, data.view_names, data.states) == (("p", "q"), (), ("x", "y"))
    assert data.is_measured.tolist() == [[True, False]] * 2 + [[False, True]] * 2


def test_views_are_runs_too():
    data = read_trajectories(TABLE, states="x", view="batch")
    assert (data.view_names, data.view_of_run.tolist()) == (("a", "b"), [0, 1])


def test_timestamps_become_seconds_and_the_time_may_be_an_input():
    data = read_trajectories({"t": ["2024-01-02", "2024-01-01"], "x": [1, 2]}, inputs="t")
    assert data.times.tolist() == data.input_values[:, 0].tolist() == [0, 86_400]
    assert data.time_origin.startswith("2024-01-01")


def test_a_state_with_an_equation_may_be_hidden():
    data = read_trajectories(TABLE, states="x", hidden=["z"], sigma={"x": 0.1})
    assert (data.states, data.hidden_states) == (("x", "z"), ("z",))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE[:3], {"run": "batch"}, "Run 'b' has too few rows"),
        (TABLE.assign(z=np.nan), {}, "'z' is never measured and has no equation"),
        (TABLE, {"states": "x, yy"}, "'yy' is never measured.*Did you mean 'y'"),
        (TABLE, {"inputs": "y"}, "index 0, column 'y': the value is missing.*drives the system"),
        (TABLE, {"time": "x"}, "index 5, column 'x': the value is missing"),
        (TABLE, {"states": "x, u", "inputs": "u"}, "both the input and a state"),
        (TABLE, {"sigma": {"x": 0.1}}, "no error bars for the state 'y'"),
        (TABLE.assign(x=np.inf), {}, "column 'x': inf is not finite"),
    ],
)
def test_bad_input_is_named(table, options, message):
    with pytest.raises(SrlangError, match=message):
        read_trajectories(table, **options)
