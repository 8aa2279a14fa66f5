"""`plot_shape` shows the data, and where each proof holds."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import srlang


@pytest.fixture(scope="module")
def table():
    flow, speed = (axis.ravel() for axis in np.meshgrid(np.arange(1.0, 6), np.arange(1.0, 4)))
    return pd.DataFrame({"flow": flow, "speed": speed, "head": 3 * speed**2 + flow * (speed - 3.5)})


def plot_shape(table, constraints, point=None, **options):
    model = srlang.refit("a*speed^2 + flow*(speed - b)", table, constraints=constraints, **options)
    return model.plot_shape("flow", point, Figure().subplots())


def get_strips(ax):
    """Each strip's text, and how far it reaches."""
    filled = [each for each in ax.collections if each.get_transform() != ax.transData]
    reach = [tuple(each.get_paths()[0].get_extents().intervalx) for each in filled]
    return dict(zip((text.get_text().strip() for text in ax.texts), reach, strict=True))


def test_rows_near_the_slice_stand_out_with_their_error_bars(table):
    ax = plot_shape(table, None, {"speed": 2.1}, sigma=0.5)
    near, far = (line.get_xydata().tolist() for line in ax.lines if line.get_marker() == "o")
    assert sorted(near) == table.loc[table.speed == 2, ["flow", "head"]].values.tolist()
    assert sorted(far) == sorted(table.loc[table.speed != 2, ["flow", "head"]].values.tolist())
    bars = np.array(ax.collections[0].get_segments())
    assert bars[:, :, 1].tolist() == [[head - 0.5, head + 0.5] for _, head in near]


def test_error_bars_of_an_input_run_across(table):
    ax = plot_shape(table, None, {"speed": 2}, sigma={"head": 0.5, "flow": 0.25})
    across = np.array(ax.collections[1].get_segments())
    assert sorted(across[:, :, 0].tolist()) == [[flow - 0.25, flow + 0.25] for flow in range(1, 6)]


def test_a_strip_shows_how_far_a_proof_reaches(table):
    assert not get_strips(plot_shape(table, "monotone_dec(flow)"))
    assert get_strips(
        plot_shape(table, "monotone_dec(flow)\npositive f where flow in [0, 0.77]")
    ) == {
        "proved here: monotone_dec(flow)": (1, 5),
        "proved here: positive f where flow in [0, 0.77]": (0, 0.77),
    }


def test_a_strip_follows_a_region_that_is_no_box(table):
    ax = plot_shape(table, "f <= 30 where flow <= speed", {"speed": 2.5})
    assert get_strips(ax) == {
        "proved here: f <= 30 where flow <= speed": pytest.approx((1, 2.5), 0.01)
    }


def test_claims_with_no_region_or_no_finite_witness_can_be_plotted(table):
    claims = "limit f -> 0 as flow -> inf\nsymmetric(flow, speed)\nuses flow\nf >= 0 where flow = 1"
    model = srlang.refit("flow + 2*speed", table, constraints=claims)
    assert not get_strips(model.plot_shape(ax=Figure().subplots()))


def test_a_slice_outside_the_proved_region_says_so(table):
    ax = plot_shape(table, "monotone_dec(flow)", {"speed": 4})
    assert list(get_strips(ax)) == ["not proved here, only for speed in [1, 3]: monotone_dec(flow)"]


@pytest.fixture(scope="module")
def search():
    x = np.linspace(1, 5, 30)
    y = 2 * np.sqrt(x) + np.random.default_rng(0).normal(0, 0.1, 30)
    y[[4, 20]] += -1.5, 400
    return srlang.fit({"x": x, "y": y}, evaluations=1200, max_size=9, progress=False)


@pytest.mark.parametrize("kind", ["fit", "residuals", "shape", "candidates"])
def test_outliers_are_marked_and_do_not_flatten_a_plot(search, kind):
    ax = getattr(search, f"plot_{kind}")(ax=Figure().subplots())
    marks = {line.get_marker(): line.get_xdata() for line in ax.lines}
    assert search.best.outliers == [4, 20] and len(marks["o"]) == 28
    assert np.linspace(1, 5, 30)[20] in marks["^"] and ax.get_ylim()[1] < 50
    assert "v" in marks or ax.get_ylim()[0] < search.problem.data.y.min()
    assert sorted(int(text.get_text()) for text in ax.texts) == [4, 20]


@pytest.mark.parametrize("kind", ["shape", "candidates"])
def test_the_band_of_the_best_formula_is_the_mixed_one(kind):
    table = {"x": [2.0, 2.5, 3.0, 3.5, 4.0, 4.5], "y": [2.9, 3.0, 3.6, 3.6, 4.1, 4.2]}  # few rows
    search = srlang.fit(table, evaluations=300, max_size=7, progress=False)
    ax = getattr(search, f"plot_{kind}")(ax=Figure().subplots())
    x, y = ax.collections[-1].get_paths()[0].vertices.T
    low, high = search.best.predict_interval({"x": [x.max()]}, kind="confidence")
    assert (y[x == x.max()].min(), y[x == x.max()].max()) == pytest.approx((low[0], high[0]))
    assert "95% confidence band, over all formulas" in [t.get_text() for t in ax.get_legend().texts]
