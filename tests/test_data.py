import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from astropy.table import MaskedColumn, QTable, Table

from srlang import SrlangError
from srlang.data import TargetKind, read_data, read_inputs, read_views

pytestmark = pytest.mark.filterwarnings("error")
A, B, Y = [1.0, 2.0, 4.0], [0.5, 0.25, 8.0], [3.0, 5.0, 9.0]
ROWS = np.c_[A, B, Y]


def make_frame(**columns):
    return pd.DataFrame({"a": A, "b": B, "y": Y} | columns)


@pytest.mark.parametrize(
    ("table", "names"),
    [
        (make_frame(), "a b y"),
        (make_frame().to_dict("list"), "a b y"),
        (make_frame().to_dict("records"), "a b y"),
        (make_frame().to_records(index=False), "a b y"),
        (make_frame().convert_dtypes(), "a b y"),
        (make_frame().astype(str), "a b y"),
        (make_frame().astype("category"), "a b y"),
        (make_frame().map(Decimal), "a b y"),
        (make_frame().astype(str).astype(pd.ArrowDtype(pa.string())), "a b y"),
        (make_frame().to_dict("series"), "a b y"),
        (pa.table(make_frame()), "a b y"),
        (pl.DataFrame(make_frame().to_dict("list")), "a b y"),
        (pl.LazyFrame(make_frame().to_dict("list")), "a b y"),
        (Table(ROWS.astype(">f8"), names=list("aby"), masked=True), "a b y"),
        (pd.DataFrame(ROWS), "0 1 2"),
        (ROWS, "x1 x2 x3"),
        (ROWS.astype(np.float32), "x1 x2 x3"),
        (ROWS.tolist(), "x1 x2 x3"),
    ],
)
def test_kinds_of_table(table, names):
    data = read_data(table)
    assert [*data.features, data.target] == names.split()
    assert (data.X.T.tolist(), data.y.tolist(), data.notes) == ([A, B], Y, ())
    assert data.X.flags.f_contiguous and data.X.dtype == data.y.dtype == np.float64
    assert list(data.ranges.values()) == [(1, 4), (0.25, 8)]


def test_targets_by_name_and_label():
    assert read_data(make_frame(), "a").features == ("b", "y")
    assert read_data(pd.DataFrame(ROWS, columns=[5, 0, 7]), 0).y.tolist() == B
    assert read_data(ROWS, 0).features == read_data(ROWS, "x1").features == ("x2", "x3")
    assert read_data(make_frame(), features="y, a").target == "b"
    assert read_data(make_frame(**{"T, K": A}), "y", features="T, K").features == ("T, K",)


@pytest.mark.parametrize(
    "target", [make_frame()["y"], make_frame()[["y"]], Y, np.log(make_frame()["y"])]
)
def test_a_vector_target_never_predicts_itself(target):
    data = read_data(make_frame(), target)
    assert (data.features, data.target) == (("a", "b"), "y")
    assert "Left out column 'y'" in data.notes[0]


def test_a_nameless_target_does_not_displace_a_column_called_y():
    data = read_data(make_frame(), [7, 8, 9])
    assert (data.features, data.target) == (("a", "b", "y"), "target")


def test_data_owns_its_arrays():
    X, y, sigma = np.array(A), np.array(Y), np.array(B)
    data = read_data(X, y, sigma=sigma)
    X[:] = y[:] = sigma[:] = 0
    assert (data.X[:, 0].tolist(), data.y.tolist(), data.sigma.tolist()) == (A, Y, B)


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_large_data_is_copied_once(wrap):
    values = np.random.default_rng(0).random((200_000, 8))
    table = wrap(values)
    tracemalloc.start()
    read_data(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * values.nbytes


def test_what_is_left_out_is_noted():
    extras = {
        "id": [7, 8, 9],
        "Unnamed: 0": [0, 1, 2],
        "sample_ID": [3, 1, 2],
        "day": pd.date_range("2024-01-01", periods=3),
        "empty": np.nan,
        "name": list("uvw"),
    }
    with pytest.raises(SrlangError, match="'empty' of the data would be the target"):
        read_data(make_frame(**extras))
    assert read_data(make_frame(**extras).drop(columns="empty")).target == "y"
    data = read_data(make_frame(**extras), "y")
    assert (data.features, data.target) == (("a", "b"), "y")
    assert [note.split("'")[1] for note in data.notes] == list(extras)
    assert read_data(make_frame(**extras), "y", features=["id"]).X[:, 0].tolist() == [7, 8, 9]


def test_measurements_with_the_name_of_an_id_stay():
    table = make_frame(Id=[0.1, 0.2, 0.3], index=[1.33, 1.5, 1.0], acid=[1, 2, 3], NO=[30, 12, 17])
    assert read_data(table, "y").features == ("a", "b", "Id", "index", "acid", "NO")


def test_a_name_alone_drops_no_column():
    assert read_data(make_frame(pipe_ID=[25, 50, 80]), "y").features == ("a", "b", "pipe_ID")
    assert read_data({"Vgs": A, "Vds": B, "Id": [2, 15, 40]}).target == "Id"
    assert read_data(make_frame(t=[0, 1, 2]), "y").features == ("a", "b", "t")
    assert read_data({"index": [1, 2, 3], "y": Y}).features == ("index",)
    assert read_data(make_frame(), sigma=make_frame()["a"] / 10).features == ("a", "b")


@pytest.mark.parametrize("series", [[0.3, 0.8, 0.5, 0.9, 0.2], [1, 2, 4, 8, 16]])
def test_a_series_may_be_predicted_from_its_own_past(series):
    data = read_data({"x": series[:-1]}, pd.Series(series[1:], name="x"))
    assert (data.features, data.target) == (("x",), "target")


def test_text_that_groups_the_rows_is_suggested_as_the_view():
    table = pd.concat([make_frame(metal="Cu"), make_frame(metal="Al")]).assign(name=list("uvwxyz"))
    grouping, naming = read_data(table).notes
    assert "view='metal'" in grouping and "view=" not in naming
    assert "view=" not in " ".join(read_data(table, view="name").notes)


def test_units_in_names_are_recorded():
    names = ["v (m/s)", "T[K]", "log(x)", "x[0]", "k (W/(m K))", "y"]
    data = read_data(dict.fromkeys(names, A))
    assert [*data.features, data.target] == names
    assert data.stated_units == {"v (m/s)": "m/s", "T[K]": "K", "k (W/(m K))": "W/(m K)"}


def test_only_used_columns_are_checked():
    assert read_data(make_frame(b=[1, "oops", np.inf]), features=["a"]).y.tolist() == Y


@pytest.mark.parametrize("sigma", ["e", [2, 2, 2], 2, "2.0"])
def test_sigma(sigma):
    data = read_data(make_frame(e=2.0) if sigma in ("e", [2, 2, 2]) else make_frame(), sigma=sigma)
    assert (data.features, data.target, data.sigma.tolist()) == (("a", "b"), "y", [2, 2, 2])
    source = ("e", None) if sigma in ("e", [2, 2, 2]) else (None, 2)
    assert (data.sigma_column, data.sigma_constant) == source


def test_views_by_column():
    data = read_data(make_frame(run=[5.0, 2.0, 5.0]), view="run")
    assert (data.features, data.target, data.view_column) == (("a", "b"), "y", "run")
    assert (repr(data.view_names), data.view_of_row.tolist()) == ("(2, 5)", [1, 0, 1])
    assert read_views({"run": [5, 2]}, "run", data.view_names).tolist() == [1, 0]
    with pytest.raises(SrlangError, match=r"Unknown view '3'.*2, 5"):
        read_views({"run": [2, 3]}, "run", data.view_names)


def test_views_by_table(tmp_path):
    paths = [tmp_path / "hot.csv", tmp_path / "cold.csv"]
    tables = [make_frame(), make_frame()[["y", "b", "a"]][:2]]
    for table, path in zip(tables, paths, strict=True):
        table.to_csv(path, index=False)
    for views, names in [
        (tables, (0, 1)),
        (paths, ("hot", "cold")),
        ({"u": tables[0], "v": str(paths[1])}, ("u", "v")),
        ([ROWS, ROWS[:2].tolist()], (0, 1)),
    ]:
        for target in (None, [Y, Y[:2]], Y + Y[:2]):
            data = read_data(views, target)
            assert (data.view_names, data.view_of_row.tolist()) == (names, [0, 0, 0, 1, 1])
            assert (data.X.T.tolist(), data.y.tolist()) == ([A + A[:2], B + B[:2]], Y + Y[:2])


@pytest.mark.parametrize(
    ("no", "yes"), [(0, 1), (False, True), (-1, 1), (1, 2), ("no", "Yes"), (0.25, 0.75)]
)
def test_two_classes(no, yes):
    data = read_data(make_frame(y=[yes, no, yes]), target_kind=TargetKind.BINARY)
    assert (data.target, data.y.tolist(), data.classes) == ("y", [1, 0, 1], (no, yes))
    assert bool(data.notes) == (no != 0)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (make_frame(b=[1, np.nan, 2]), {}, r"index 1, column 'b': the value is missing.*df = df\["),
        (make_frame(b=pd.array([1, None, 2])), {}, "index 1, column 'b': the value is missing"),
        (
            make_frame(b=[1, "x", 2]).set_axis(list("pqr")),
            {},
            ".label q., column 'b': 'x' is not a number",
        ),
        (make_frame(b=[1, {}, 2]), {}, "index 1, column 'b'"),
        (np.ma.masked_equal(ROWS, 8), {}, "index 2, column 'x2'"),
        (ROWS, {"target": [1, np.inf, 2]}, "The target, index 1.*not finite"),
        ([make_frame(), make_frame(a=[1, 2, None])], {}, "View 1, index 2, column 'a'"),
        ([make_frame(), make_frame().drop(columns="a")], {}, "no column 'a' in view 1"),
        (make_frame(b=[1j, 2, 3]), {}, "complex"),
        (make_frame(), {"target": "Y"}, "no column 'Y'.*mean 'y'"),
        (make_frame(), {"features": ["aa"]}, "mean 'a'"),
        (make_frame(), {"features": ["a", "a"]}, "once"),
        (make_frame(), {"features": ["y"], "target": "y"}, "'y' is the target"),
        (make_frame(), {"target": "y", "sigma": "y"}, "both the sigma and the target"),
        (make_frame(), {"target": [1, 2]}, "each of the 3 rows"),
        (make_frame(), {"target": ["a", "b"]}, "must be a column's name"),
        (make_frame(e=[1, 0, -1]), {"sigma": "e"}, "index 1, column 'e'.*2 such rows.*positive"),
        (make_frame(), {"sigma": -1.0}, "positive"),
        (make_frame(), {"sigma": "b", "target_kind": TargetKind.COUNT}, "does not go with"),
        (
            make_frame(y=[1, -2, 3]),
            {"target_kind": TargetKind.COUNT},
            "index 1, column 'y': -2 is no count",
        ),
        (make_frame(y=[1, 2.5, 3]), {"target_kind": TargetKind.COUNT}, "2.5 is no count"),
        (make_frame(), {"target_kind": TargetKind.BINARY}, "two classes.* has 3"),
        (
            make_frame(y=[1, 0, 3]),
            {"target_kind": TargetKind.POSITIVE},
            "index 1.*0 is not positive",
        ),
        (make_frame(y=1), {"target_kind": TargetKind.BINARY}, "two classes.* has 1"),
        (make_frame(v=["u", None, "w"]), {"view": "v"}, "index 1, column 'v'"),
        (make_frame()[:0], {}, "empty"),
        ([], {}, "empty"),
        (make_frame()[["y"]], {}, "left to be an input"),
        (pd.DataFrame(ROWS, columns=[1, "1", 2]), {}, "Two columns"),
        ({"a": A, "y": [1, 2]}, {}, "3 values"),
        ([[1, 2], [3]], {}, "differ in length"),
        ((ROWS, np.array(Y)), {}, "separate argument"),
        (np.zeros((2, 2, 2)), {}, "2-D array"),
        (None, {}, "got None"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises(SrlangError, match=message):
        read_data(table, **options)


def test_inputs_are_matched_by_name_or_position(tmp_path):
    make_frame().to_csv(tmp_path / "new.csv")
    shuffled = make_frame(note="text")[["note", "b", "y"]]
    for X in (shuffled, {"b": B}, tmp_path / "new.csv", ROWS[:, :2], ROWS[:, :2].tolist()):
        values, rows = read_inputs(X, ("a", "b"), ["b"])
        assert (list(values), values["b"].tolist(), rows) == (["b"], B, 3)
    assert read_inputs(A, ["a"], ["a"])[0]["a"].tolist() == A
    assert read_inputs({"a": A, "b": 2}, "ab", "ab")[0]["b"].tolist() == [2, 2, 2]
    assert read_inputs(ROWS, ["x1", "x3"], ["x3"])[0]["x3"].tolist() == Y
    assert read_inputs(make_frame(), ["q"], []) == ({}, 3)


def test_inputs_are_not_copied_and_keep_nan():
    X = np.array([[1, np.nan], [2, 3]])
    for table in (X, pd.DataFrame(X, columns=["a", "b"], copy=False), {"b": X[:, 1]}):
        values = read_inputs(table, ["a", "b"], ["b"])[0]["b"]
        assert np.shares_memory(values, X) and np.isnan(values[0])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (ROWS, "has 3 columns, but the model takes 2: a, b"),
        ([1, 2], r"shape \(rows, 2\)"),
        ({"B": B}, "no column 'b' in the input. Did you mean 'B'"),
        (make_frame(b=[1, "x", 2]), "index 1, column 'b'"),
    ],
)
def test_refused_inputs(X, message):
    with pytest.raises(SrlangError, match=message):
        read_inputs(X, ["a", "b"], ["b"])


def test_a_series_with_the_rows_in_another_order_is_refused():
    backwards = make_frame()["y"][::-1]
    with pytest.raises(SrlangError, match="another order"):
        read_data(make_frame()[["a", "b"]], backwards)
    assert read_data(make_frame()[::-1], backwards).y.tolist() == Y[::-1]
    assert read_data(ROWS[::-1, :2], backwards).y.tolist() == Y[::-1]  # an array has no labels


MASKED = MaskedColumn([1, 2, 3], mask=[False, True, False], unit="m")
DICTIONARY = pa.array([1.5, None, 2.5]).dictionary_encode()


@pytest.mark.parametrize(
    "table",
    [
        Table({"b": MASKED, "y": Y}),
        QTable({"b": MASKED, "y": Y}),
        Table({"b": MASKED, "y": Y}).as_array(),
        [Table({"b": MASKED, "y": Y})] * 2,
        {"b": QTable({"b": MASKED})["b"], "y": Y},
        pa.table({"b": DICTIONARY, "y": Y}),
        {"b": DICTIONARY, "y": Y},
        pa.table({"b": DICTIONARY, "y": Y}).to_pandas(types_mapper=pd.ArrowDtype),
        make_frame(b=pd.array([1, None, 2], "int64[pyarrow]")),
        make_frame(b=pd.array([True, None, False], "bool[pyarrow]")),
        [pl.LazyFrame({"b": [1, None, 2], "y": Y})] * 2,
    ],
)
def test_masked_and_null_cells_are_missing(table):
    with pytest.raises(SrlangError, match="index 1, column 'b': the value is missing"):
        read_data(table)


def test_arrow_text_is_text():
    table = pa.table({"n": list("uvu"), "a": A, "y": Y}).to_pandas(types_mapper=pd.ArrowDtype)
    assert "'n', which holds text" in read_data(table).notes[0]
    assert read_data(table, view="n").view_names == ("u", "v")
    with pytest.raises(SrlangError, match="index 1, column 'view': the value is missing"):
        read_data(
            make_frame(), view=pa.chunked_array([pa.array(["u", None, "v"]).dictionary_encode()])
        )


@pytest.mark.parametrize("index", [[0, 1, 2], list("pqr"), [0, 0, 1]])
def test_series_in_different_orders_are_refused_wherever_they_are_paired(index):
    table = make_frame().set_axis(index)
    reversed_target = table["y"][::-1]
    for arguments in (
        [{"a": table["a"], "y": reversed_target}],
        [{"a": table["a"]}, reversed_target],
        [[table[["a"]]] * 2, [table["y"], reversed_target]],
    ):
        with pytest.raises(SrlangError, match="another order"):
            read_data(*arguments)
    assert read_data({"a": table["a"][::-1]}, reversed_target).y.tolist() == Y[::-1]


def test_a_row_is_named_by_its_index_in_the_table_as_given():
    table = pd.DataFrame({"a": [1, 2, 3, 4], "b": [1, 2, 3, np.nan], "y": [2, 4, 6, 8]})
    with pytest.raises(SrlangError, match=r"index 1 \(label 3\), column 'b'"):
        read_data(table[table.a > 2])


def test_a_column_with_an_infinite_value_is_no_row_counter():
    table = pd.DataFrame({"id": [1, 2, np.inf], "x": [1.0, 2, 4], "y": [2.0, 3, 5]})
    with pytest.raises(SrlangError, match="'id'"):
        read_data(table)
