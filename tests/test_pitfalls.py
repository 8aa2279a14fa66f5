"""Small inputs on which other symbolic regression tools go wrong.

Continuing in a new process is tested in test_saving.py, and scikit-learn's tools in
test_estimator.py.
"""

import re
import signal
import threading

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy import optimize

import srlang
from srlang import SrlangError
from srlang.expr.operators import BY_NAME
from srlang.expr.printing import count_written_nodes, quote_name
from srlang.language import parse_formula

X = np.linspace(0.5, 4, 40)
NOISE = np.random.default_rng(0).normal(size=40)
CURVE = pd.DataFrame({"x": X, "y": 3 * X / (0.7 + X) + np.sin(2 * X) / 3 + 0.02 * NOISE})


def fit(data, target=None, **options):
    default = {"evaluations": 3000, "max_size": 9, "progress": False, "workers": 1}
    return srlang.fit(data, target, **default | options)


def assert_all_forms_agree(model, data):
    inputs = {name: data[name].to_numpy(float) for name in model.features}
    predicted, exported = model.predict(data), {}
    close = pytest.approx(predicted, rel=1e-7, abs=1e-9 * np.abs(predicted).max())
    assert predicted.shape == (len(data),)
    assert count_written_nodes(parse_formula(model.formula, model.features)) == model.size
    exec(model.to_python(), exported)
    assert exported["model"](*inputs.values()) == close
    symbols = [sympy.Symbol(name, real=True) for name in inputs]
    with np.errstate(all="ignore"):
        by_sympy = sympy.lambdify(symbols, model.sympy(), "numpy", dummify=True)(*inputs.values())
        assert by_sympy + 0 * predicted == close
        if all(name.isidentifier() and name not in ("lambda", "param") for name in inputs):
            functions = {name: operator.value for name, operator in BY_NAME.items()}
            assert eval(model.formula, functions | inputs) + 0 * predicted == close
    squares = np.mean((predicted - data[model.target]) ** 2)
    assert model.loss == pytest.approx(squares, rel=1e-9, abs=0)


@pytest.mark.parametrize("operators", ["+ - * / powabs square sqrt exp log sin", [*BY_NAME]])
def test_every_form_of_every_front_model_agrees(operators):
    for model in fit(CURVE, operators=operators, max_size=14).models:
        assert_all_forms_agree(model, CURVE)


@pytest.mark.parametrize(
    "formula", ["a*(x^3)^3", "a*2^x^0.5", "a - -x^2", "a*(-x)^2", "a/(x/2)/x", "exp(-a*x)"]
)
def test_nested_powers_and_signs_keep_their_meaning(formula):
    assert_all_forms_agree(srlang.refit(formula, CURVE), CURVE)


def test_a_tiny_coefficient_is_never_shown_as_zero():
    data = pd.DataFrame({"x": X, "y": 1.5e-12 * X})
    model = fit(data).best
    assert_all_forms_agree(model, data)
    assert float(model.sympy().subs(sympy.Symbol("x", real=True), 1)) * 1e12 == pytest.approx(1.5)
    tiny = srlang.refit("a*x", data)
    assert (
        "1.5e-12" in repr(tiny) and "10^{-12}" in tiny.latex(2) and "10^{-12}" in tiny._repr_html_()
    )


@pytest.mark.parametrize(
    "name",
    [
        "N",
        "E",
        "S",
        "I",
        "gamma",
        "lambda",
        "T, K",
        "RH %",
        "flow_rate",
        7,
        "pi",
        "p1",
        "param",
        "θ",
    ],
)
def test_any_column_name_works_everywhere(name):
    data, written = pd.DataFrame({name: X, "y": 2.5 * X + 1.25}), quote_name(str(name))
    model = fit(data, constraints=f"monotone_inc({written})", evaluations=500, max_size=5).best
    assert model.features == (str(name),) and written in model.formula and model.feasible
    assert [symbol.name for symbol in model.sympy().free_symbols] == [str(name)]
    assert "%" not in model.latex().replace(r"\%", "")
    assert model.predict(data) == pytest.approx(data.y)
    assert_all_forms_agree(model, data.rename(columns=str))
    assert srlang.refit(f"a*{written} + b", data).params == pytest.approx({"a": 2.5, "b": 1.25})


def test_predict_matches_columns_by_name():
    data = pd.DataFrame({"a": X, "b": NOISE, "y": X - 2 * NOISE})
    model = fit(data).best
    shuffled = data[["y", "b", "a"]].assign(remark="text")
    assert model.predict(shuffled) == pytest.approx(data.y)
    assert model.predict(data[["a", "b"]].to_numpy()) == pytest.approx(data.y)
    with pytest.raises(SrlangError, match="no column 'b'"):
        model.predict(data[["a", "y"]])


def test_the_target_is_never_an_input_and_arrays_may_be_read_only():
    frozen = CURVE.to_numpy(copy=True)
    frozen.flags.writeable = False
    for data, target in (CURVE, CURVE["y"]), (CURVE, frozen[:, 1]), (frozen, frozen[:, 1]):
        model = fit(data, target, evaluations=200).best
        assert len(model.features) == 1 and model.loss > 1e-5


@pytest.mark.parametrize("level", [7, 0, -3e-30])
@pytest.mark.parametrize("rows", [1, 40])
def test_a_constant_target_gives_the_constant(level, rows):
    model = fit(pd.DataFrame({"x": X[:rows], "y": level}), evaluations=300).best
    assert model.size == 1
    assert model.predict(X[:5]) == pytest.approx(np.full(5, level), rel=1e-12, abs=0)


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("cell", [np.nan, np.inf, None, "broken"])
def test_a_bad_cell_is_named(cell, column):
    data = CURVE.astype(object)
    data.loc[17, column] = cell
    with pytest.raises(SrlangError, match=f"index 17, column '{column}'.*drop"):
        fit(data)


@pytest.mark.parametrize(("a_unit", "b_unit"), [(1, 1), (1e-9, 1e12), (1e20, 1e-15)])
def test_units_of_the_inputs_do_not_change_the_choice(a_unit, b_unit):
    a, b = np.random.default_rng(1).uniform(1, 5, (2, 60))
    data = pd.DataFrame({"a": a * a_unit, "b": b * b_unit, "y": 2.5 * a / b + 1})
    model = fit(data, evaluations=10_000).best
    assert model.size == 7 and model.loss < 1e-20


@pytest.mark.parametrize(
    ("x", "y", "size"),
    [(X * 1e14, 6.6e-34 * X * 1e14, 3), (1.7e9 + np.arange(40), 3.0 * np.arange(40) + 2, 5)],
)
def test_extreme_magnitudes_and_offsets(x, y, size):
    model = fit({"x": x, "y": y}).best
    assert model.size == size and "/" not in model.formula
    assert model.predict(x) == pytest.approx(y, abs=1e-6 * np.ptp(y))


@pytest.mark.parametrize("operators", ["+ - * / powabs square sqrt exp log sin", "+ *", "+ powabs"])
def test_a_square_through_zero_and_negative_inputs(operators):
    x = np.arange(-3, 4)
    model = fit({"x": x, "y": x**2}, operators=operators).best
    assert model.size <= 3 and model.predict([-10, 0.5]) == pytest.approx([100, 0.25])


@pytest.mark.parametrize("loss", ["mse", "gaussian", "mae"])
def test_outliers_with_huge_error_bars_do_not_count(loss):
    data = pd.DataFrame({"x": X, "y": 2 * X, "error": 0.1})
    data.loc[3::8, ["y", "error"]] = 500, 1e4
    model = fit(data, sigma="error", loss=loss).best
    assert model.features == ("x",)
    assert model.predict(X) == pytest.approx(2 * X, rel=1e-4)


def test_three_views_share_a_formula():
    model = fit([pd.DataFrame({"x": X, "y": slope * X}) for slope in (2, 5, 9)]).best
    assert model.size == 3
    for view, slope in enumerate([2, 5, 9]):
        assert model.views[view].predict(X) == pytest.approx(slope * X)
        assert model.predict(X, view=view) == pytest.approx(slope * X)


@pytest.mark.parametrize("method", ["symregg", "exhaustive", "nsga2", "nsga3"])
def test_a_small_space_runs_out(method):
    search = fit(CURVE, max_size=5, evaluations=10**6, method=method, population=50)
    assert "exhausted" in str(search.stop_reason) and search.evaluations < 20_000


def test_a_misspelt_operator_gets_a_suggestion():
    with pytest.raises(SrlangError, match="Did you mean 'sin'"):
        fit(CURVE, operators="+ * sine")


def test_an_interrupt_keeps_the_front_and_the_search_continues():
    search = fit(CURVE, max_size=25, evaluations=200)
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    search.run(seconds=60)
    assert "interrupt" in str(search.stop_reason)
    count, loss = search.evaluations, search.front.loss.min()
    assert search.run(evaluations=500).evaluations == count + 500
    assert search.front.loss.min() <= loss * (1 + 1e-6)


def test_a_seed_repeats_a_search_and_another_does_not():
    first, repeated, other = (
        fit(CURVE, seed=s, workers=w, max_size=15) for s, w in [(1, 1), (1, 2), (2, 1)]
    )
    assert first.front.equals(repeated.front) and first.history.equals(repeated.history)
    assert first.history.formula.tolist() != other.history.formula.tolist()


def test_a_rule_with_a_slip_is_refused_with_a_counterexample():
    typo = "rule typo: powabs(?a, ?b)*powabs(?a, ?c) => powabs(?a, ?b + ?a)"
    with pytest.raises(SrlangError, match="typo") as caught:
        fit(CURVE, rules=typo)
    a, b, c = (float(re.search(rf"\?{v} = ([-+.e\d]*\d)", str(caught.value))[1]) for v in "abc")
    assert abs(a) ** b * abs(a) ** c != pytest.approx(abs(a) ** (b + a))


@pytest.mark.parametrize("seed", range(3))
def test_scipy_cannot_improve_a_front_model(seed):
    for model in fit(CURVE, max_size=15, seed=seed).models:
        if model.params:

            def residuals(values, model=model):
                return (
                    srlang.Model(model.problem, model.form, values[None]).predict(CURVE) - CURVE.y
                )

            with np.errstate(all="ignore"):
                result = optimize.least_squares(residuals, model.values[0], x_scale="jac")
            assert np.mean(result.fun**2) > 0.999 * model.loss, model


@pytest.mark.parametrize("scale", [1e-170, 1e200])
def test_a_target_whose_squares_leave_float64_is_refused(scale):
    with pytest.raises(srlang.SrlangError, match=r"'y' reaches .* units"):
        fit({"x": X, "y": scale * X**2})
