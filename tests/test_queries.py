import math
import pickle
import threading
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

import srlang
from srlang import SrlangError
from srlang.expr.expression import Op
from srlang.expr.operators import BY_NAME, evaluate
from srlang.expr.printing import to_text
from srlang.expr.tape import from_tape, to_tape
from srlang.language import LanguageError, parse_formula, parse_pattern
from srlang.models.model import Model
from srlang.problem.space import name_parameters
from srlang.results.model_cache import ModelCache
from srlang.results.queries.pattern_filter import PatternFilter
from srlang.results.queries.row_checker import RowChecker
from srlang.results.queries.texts import format_formulas
from srlang.search.formula_list import FormulaList

pytestmark = pytest.mark.filterwarnings("ignore:.*the data contradict")


def make_table(rows=40, seed=0, high=5):
    random = np.random.default_rng(seed)
    x1, x2 = random.uniform(1, high, (2, rows))
    return pd.DataFrame({"x1": x1, "x2": x2, "y": x2 / (2 + x1) + random.normal(0, 0.01, rows)})


TABLE = make_table()
LAW = "a*x2/(b + x1)"
SETTINGS = {
    "default": {},
    "every operator": {"method": "gp", "operators": list(BY_NAME), "population": 300},
    "gp": {"method": "gp", "population": 300},
    "published": {"method": "nsga2", "as_published": True, "population": 300},
    "pruned": {"memory": 1, "evaluations": 6000},
    "shared": {"max_params": 2},
    "views": {"view": np.arange(40) % 2, "max_params": 3},
    "validation": {"validation": 0.3, "loss": "gaussian"},
    "poisson": {"loss": "poisson", "data": TABLE.assign(y=(20 * TABLE.y).round())},
    "constrained": {"constraints": "monotone_dec(x1) on [0.1, 20]\npositive f"},
    "soft": {"constraints": "soft concave(x1) weight 100"},
    "large": {"data": make_table(5000), "evaluations": 600},
}


def create_search(name="default", **changes):
    options = {"data": TABLE, "evaluations": 1500, "max_size": 13, "start": LAW, "progress": False}
    return srlang.fit(
        **options | {"operators": "+ - * / exp sqrt square recip"} | SETTINGS[name] | changes
    )


search_of = cache(create_search)


def evaluate_on(formula, rows):
    return evaluate(parse_formula(formula), {name: rows[name].to_numpy() for name in rows})


def compute_mse(formula, rows):
    return np.mean((evaluate_on(formula, rows) - rows.y.to_numpy()) ** 2)


@pytest.mark.parametrize("name", ["default", "every operator", "published", "shared", "views"])
def test_history_prints_as_models_do(name):
    search = search_of(name)
    history, formulas = search.history, search.engine.archive.history
    columns = dict(TABLE) | {f"p{n}": n + 0.5 for n in range(1, 9)}  # views leave the names
    assert len(history) == search.evaluations
    for index, row in history.iloc[::3].iterrows():
        form = name_parameters(formulas.copy_tape(index), search.features)
        model = Model(search.problem, form, formulas.get_view_values(index))
        assert (row["size"], row.parameters) == (form.size, len(model.params))
        assert " + -" not in row.formula
        if np.isfinite(model.values).all():
            printed, own = (
                evaluate(parse_formula(t), columns) for t in (row.formula, model.formula)
            )
            np.testing.assert_array_equal(printed, own)


def test_failed_fits_and_odd_names_print_as_text_that_parses():
    data = srlang.Search(TABLE.rename(columns={"x1": "p1", "x2": "T, K"})).problem.data
    texts = ["param*p1 - param/`T, K` + param", "-(-2) - -0.0*p1", "(-p1)**-2 - (-p1 + 1)"]
    tapes = [to_tape(parse_formula(text), data.features) for text in texts]
    tapes[0]["value"][tapes[0]["op"] == Op.PARAM] = math.nan, -2.5, -math.inf
    printed = format_formulas(FormulaList(1, tapes), 0, 3, data)
    assert printed[0] == "p2*p1 - (-2.5/`T, K`) + p4"
    assert printed[1:] == [to_text(parse_formula(text)) for text in texts[1:]]


def test_history_losses_are_those_of_its_formulas():
    history = search_of().history
    good = history[history.loss < 1].iloc[::10]
    assert np.allclose(
        [compute_mse(formula, TABLE) for formula in good.formula], good.loss, rtol=1e-5
    )
    assert history.feasible.tolist() == np.isfinite(history.loss).tolist()


def test_history_grows_and_is_the_users_own_copy():
    search = srlang.Search(TABLE, progress=False)
    assert search.history.empty and search.top().empty and search.building_blocks().empty
    assert search.top(pattern="x1*?a", by=TABLE).empty
    early = search.run(evaluations=100).history
    early.loc[0, ["loss", "formula"]] = -1, "changed"
    whole = srlang.fit(TABLE, evaluations=500, progress=False)
    assert search.run(evaluations=400).history.equals(whole.history)


def test_no_loss_comes_from_a_subsample():
    search, rows = search_of("large"), SETTINGS["large"]["data"]
    history, top = search.history, search.top(4)
    assert (history.loss.isna() != history.sample_loss.isna()).all() and history.loss.isna().any()
    for listed in top, history[history.loss < 1].tail(5):
        assert np.allclose([compute_mse(formula, rows) for formula in listed.formula], listed.loss)
    assert top.loss.iloc[0] <= search.front.loss.min() * (1 + 1e-4)


def test_what_history_knows_of_feasibility_is_true():
    search = search_of("constrained")
    history = search.history[search.history.loss < math.inf]
    assert history.feasible.isna().any()
    for known in True, False:
        for formula in history.formula[history.feasible.isin([known])].head(25):
            domain = [f"domain {n} in [{TABLE[n].min()}, {TABLE[n].max()}]" for n in ("x1", "x2")]
            assert all(srlang.check(formula, [search.options.constraints, *domain])) == known


def test_model_of_a_row():
    search = search_of("every operator")
    history = search.history
    best, failed = history.loss.idxmin(), history.loss.idxmax()
    assert search.model(best).loss <= history.loss[best] * (1 + 1e-6)
    with pytest.raises(SrlangError, match="no model"):
        search.model(failed)
    for index in -1, len(history), 1.5, "3", True, None:
        with pytest.raises(SrlangError, match="no row"):
            search.model(index)


def test_history_and_model_while_the_search_runs():
    search = srlang.fit(TABLE, evaluations=50, progress=False, constraints="positive f")
    runner = threading.Thread(target=search.run, args=(4000,))
    runner.start()
    snapshots = []
    while runner.is_alive() or not snapshots:
        snapshots.append(history := search.history)
        row = history.loc[history.loss.idxmin()]
        assert compute_mse(row.formula, TABLE) == pytest.approx(row.loss)
        snapshots[-1].attrs["formula"] = search.model(row.name).formula
        runner.join(0.01)
    final = search.history
    fresh = RowChecker(view := search.engine.view, ModelCache(view))
    for snapshot in snapshots:
        assert snapshot.equals(final.head(len(snapshot)))
        # A Model may be written longer or shorter than its row, but is the same at any time.
        assert fresh.get_model(snapshot.loss.idxmin()).model.formula == snapshot.attrs["formula"]


@pytest.mark.parametrize("name", SETTINGS)
def test_top_lists_the_models_of_its_rows(name):
    search = search_of(name)
    top = search.top(4, max_size=11, max_params=3)
    assert len(top) == 4 and top["size"].max() <= 11 and top.parameters.max() <= 3
    for index, row in top.iterrows():
        model = search.model(index)
        assert (model.formula, model.loss, model.feasible) == (row.formula, row.loss, row.feasible)
    if name not in ("soft", "large"):
        assert top.get("validation_loss", top.loss).round(12).is_monotonic_increasing
    if name not in ("soft", "large", "validation"):
        history = search.history.query("size <= 11 and parameters <= 3")
        better = history.index[history.loss * 1.001 < top.loss.iloc[0]]
        assert all(search.model(index).size > 11 for index in better)  # in textbook form


def test_top_lists_a_formula_once():
    search = search_of("gp")
    forms = [search.model(index).form for index in search.top(30).index]
    assert len(set(forms)) == 30


@pytest.mark.parametrize("by", ["loss", "size", "bic", make_table(30, seed=1, high=50)])
def test_a_shorter_top_list_is_the_start_of_a_longer_one(by):
    search = search_of()
    short, long = search.top(5, by=by), search.top(40, by=by)
    pd.testing.assert_frame_equal(short, long.head(5))


def test_top_lists_a_curve_once():
    search = search_of()
    curves = np.array([search.model(index).predict(TABLE) for index in search.top(20).index])
    assert pdist(curves).min() > 1e-6


def test_top_finds_the_converged_fit_that_predicts_new_data_best():
    search, new = create_search(evaluations=400), make_table(30, seed=1, high=50)
    history = search.history.query("loss < 0.01")
    with np.errstate(all="ignore"):
        least = np.nanmin([search.model(index).score(new) for index in history.index])
    assert search.top(1, by=new).new_loss.item() <= least * 1.01


def test_top_lists_spellings_of_one_formula_once():
    spellings = ["a*x1/(b + x1)", "x1/(a + b*x1)", "a/(b/x1 + 1)", "a*x2"]
    search = create_search(start=spellings, evaluations=4, rules=None)
    assert search.evaluations == 4 and len(search.top()) == 2


def test_feasibility_is_proved_on_demand():
    search = search_of("constrained")
    feasible, infeasible = search.top(8, feasible=True), search.top(8, feasible=False)
    assert feasible.feasible.tolist() == [True] * 8 and infeasible.feasible.tolist() == [False] * 8
    assert all(all(search.model(index).verdicts) for index in feasible.index)
    assert (infeasible.loss <= search.history.loss[infeasible.index] * (1 + 1e-6)).all()
    assert search_of().top(feasible=False).empty


def test_a_soft_constraint_counts_in_the_ranking():
    search = search_of("soft")
    assert search.top(1).loss.iloc[0] > search.top(1, by="aic").loss.iloc[0]


@pytest.mark.parametrize("known", [None, "let u = 2 + x1\ndefine sat(a, b) = a/(a + b)"])
def test_complexity_is_a_column_and_a_ranking(known):
    search = create_search(constraints=known).run()
    history, top = search.history, search.top(6, by="complexity")
    tapes = map(search.engine.view.history.copy_tape, history.index)
    costs = [*map(search.problem.space.compute_complexity, tapes)]
    assert history.complexity.tolist() == pytest.approx(costs, abs=0.011)
    assert top.complexity.tolist() == sorted(search.model(row).complexity for row in top.index)


def test_ranking_by_size_and_by_criteria():
    search = search_of()
    by_size = search.top(12, by="size")
    assert (
        by_size.index.tolist()
        == by_size.sort_values(["size", "loss"], kind="stable").index.tolist()
    )
    assert by_size["size"].iloc[0] == search.history["size"].min()
    for name, price in ("aic", 2), ("bic", math.log(len(TABLE))):
        top = search.top(5, by=name)
        assert top[name].is_monotonic_increasing
        for row in top.itertuples():
            density = stats.norm(evaluate_on(row.formula, TABLE), row.loss**0.5).logpdf(TABLE.y)
            assert getattr(row, name) == pytest.approx(price * row.parameters - 2 * density.sum())


def test_ranking_on_new_data(tmp_path):
    search, new = search_of(), make_table(30, seed=1, high=50)
    top = search.top(5, by=new[["y", "x2", "x1"]])
    assert np.allclose([compute_mse(formula, new) for formula in top.formula], top.new_loss)
    with np.errstate(all="ignore"):
        least = np.nanmin(
            [compute_mse(f, new) for f in search.history.query("loss < 0.01").formula]
        )
    assert top.new_loss.is_monotonic_increasing and top.new_loss.iloc[0] <= least * 1.05
    new.to_csv(tmp_path / "new.csv", index=False)
    for same in str(tmp_path / "new.csv"), (new[["x1", "x2"]], new.y.to_numpy()), new.to_numpy():
        assert np.allclose(search.top(5, by=same).new_loss, top.new_loss)


def test_new_data_are_scored_with_their_views_numbers():
    views = {
        name: TABLE.assign(y=scale * TABLE.y) for name, scale in (("a", 1), ("b", 3), ("c", 9))
    }
    search, new = create_search(data=views, evaluations=200, loss="mse"), make_table(seed=1)
    for name in views:
        top = search.top(2, by={name: new})
        for index, loss in top.new_loss.items():
            predicted = search.model(index).predict(new, view=name)
            assert loss == pytest.approx(np.mean((predicted - new.y) ** 2))
    for unclear in new, {"d": new}:
        with pytest.raises(SrlangError, match="views"):
            search.top(by=unclear)


def is_literal_match(pattern, expr):
    if pattern.op in (Op.HOLE, Op.PARAM):
        return pattern.op == Op.HOLE or expr.op in (Op.PARAM, Op.SHARED)
    is_same = (pattern.op, pattern.name) == (expr.op, expr.name)
    return is_same and all(map(is_literal_match, pattern.args, expr.args))


@pytest.mark.parametrize("name", ["default", "gp", "pruned", "shared", "poisson"])
def test_patterns_find_all_that_spell_them_and_none_that_cannot(name):
    archive = search_of(name).engine.view
    indices = np.arange(600)
    exprs = [from_tape(archive.history.copy_tape(index), ["x1", "x2"]) for index in indices]
    for text in "?a/(param + x1)", "?a - ?b", "exp(?a)", "sqrt(x2)":
        pattern, found = parse_pattern(text), set(PatternFilter(archive, text).select(indices))
        for index, expr in enumerate(exprs):
            if any(is_literal_match(pattern, node) for node in expr.iter_nodes()):
                assert index in found, (text, expr)
            elif not set(pattern.get_names()) <= set(expr.get_names()):
                assert index not in found, (text, expr)


@pytest.mark.parametrize("name", ["default", "gp", "published", "pruned", "poisson"])
def test_patterns_match_up_to_equivalence(name):
    start = ["sqrt(x2)/(x1 - 0.5)", "x2*recip(0.5 + x1)", "x2/(x1 + x2)"]
    budget = SETTINGS[name].get("evaluations", 3)
    search = create_search(name, start=start, evaluations=budget, loss="mse")
    if name == "poisson":
        search = create_search(name, start=[f"exp({text})" for text in start], evaluations=3)
        assert len(search.top(pattern="exp(?a/(param + x1))")) == 2
    found = PatternFilter(search.engine.view, "?a/(param + x1)").select(np.arange(3))
    assert list(found) == [0, 1]
    assert search.top(pattern="tanh(?a)").empty


def test_a_repeated_hole_is_one_expression():
    search = create_search(start=["x1/(x1 + a)", "x2/(x1 + a)"], evaluations=2)
    assert search.top(pattern="?a/(param + ?a)").index.tolist() == [0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 0}, "'n' must be"),
        ({"n": "?a*x1"}, "'n' must be"),
        ({"max_size": 2.5}, "'max_size' must be"),
        ({"max_params": -1}, "'max_params' must be"),
        ({"feasible": "yes"}, "True, False or None"),
        ({"by": "los"}, "Did you mean 'loss'"),
        ({"by": "validation_loss"}, "held out no rows"),
        ({"by": "nowhere.csv"}, "Cannot read"),
        ({"by": TABLE[["x1", "y"]]}, "x2"),
        ({"by": 3}, "Expected a table"),
        ({"pattern": 3}, "text"),
    ],
)
def test_bad_queries(arguments, message):
    with pytest.raises(SrlangError, match=message):
        search_of().top(**arguments)


@pytest.mark.parametrize("pattern", ["exp(?a, ?b)", "sine(?a)", "?a*x3", "?a*1e999"])
def test_a_malformed_pattern_is_refused_as_in_a_rule(pattern):
    with pytest.raises(LanguageError) as in_query:
        search_of().top(pattern=pattern)
    with pytest.raises(LanguageError) as in_rule:
        srlang.Search(TABLE, rules=f"rule r: ?a + ?b => {pattern}")
    assert in_query.value.cause == in_rule.value.cause


def test_queries_change_nothing():
    search, untouched = create_search("constrained"), create_search("constrained")
    before = pickle.dumps(search.engine.proposer.novelty.graph)
    search.top(pattern="?a/(param + x1)", feasible=True, by=make_table(seed=1))
    search.building_blocks()
    assert pickle.dumps(search.engine.proposer.novelty.graph) == before
    assert search.run(500).history.equals(untouched.run(500).history)
    assert search.front.equals(untouched.front)


def test_building_blocks_are_counted_by_class():
    start = ["x2/(a + x1)", "exp(x2)*(x1 - a)", "sqrt(x1 + a) + exp(x2)", "x1*sqrt(exp(x2))"]
    blocks = create_search(start=start, evaluations=4, method="gp").building_blocks(2)
    assert blocks[["size", "formulas", "share"]].to_numpy().tolist() == [[3, 3, 0.75], [2, 3, 0.75]]
    assert srlang.equivalent(blocks.pattern[0], "param + x1") and blocks.pattern[1] == "exp(x2)"


@pytest.mark.parametrize("name", ["default", "gp", "published", "shared", "poisson"])
def test_building_blocks_are_patterns_that_top_finds(name):
    search = search_of(name)
    blocks = search.building_blocks(4)
    assert len(blocks) == 4 and blocks.formulas.is_monotonic_decreasing
    assert not any(search.top(1, pattern).empty for pattern in blocks.pattern)
