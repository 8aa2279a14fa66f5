"""The format is as the manual says, old files open, and bad files are refused by name."""

import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from saved_files import (
    SETTINGS,
    edit_manifest,
    make_table_with_sigma,
    make_zip,
    read_members,
    to_npy,
)
from searches import (
    CONSTRAINTS,
    dump_formulas,
    make_search,
    snapshot_search,
    weakly_dominates,
)

import srlang
from srlang import SrlangError
from srlang.api import from_bytes
from srlang.storage import cache, container

FILES = Path(__file__).parent / "files"


@pytest.fixture(scope="module")
def saved():
    return make_search(**SETTINGS["constrained views"]).run(300).to_bytes()


def test_a_file_that_lacks_a_newer_option_opens(saved):
    older = from_bytes(edit_manifest(saved, lambda m: m["options"].pop("memory")))
    assert weakly_dominates(from_bytes(saved).front, older.front)


def test_the_validation_rows_are_the_saved_ones(saved):
    reseeded = from_bytes(edit_manifest(saved, lambda m: m["options"].update(seed=99)))
    for search in reseeded, reseeded.revise(rules=None):
        assert np.array_equal(
            *(np.concatenate(s.problem.split[1]) for s in (search, from_bytes(saved)))
        )


def test_a_file_of_format_1_opens_whole():
    search, members = (
        srlang.load(path := FILES / "format-1.srlang"),
        read_members(path.read_bytes()),
    )
    expected = pd.read_csv(path.with_suffix(".csv"))
    assert (search.evaluations, search.stop_reason) == (200, "evaluations")
    assert (search.features, search.problem.data.view_names) == (
        ("a", "b"),
        ("cold", "warm", "hot"),
    )
    assert [c.text for c in search.problem.constraints.constraints] == CONSTRAINTS.splitlines()
    stored = np.load(io.BytesIO(members["formulas/loss.npy"]))
    sane = stored < 1e3  # others hang on round-off
    losses = search.problem.to_reported_loss(search.engine.archive.history.get_column("loss"))
    assert losses[sane] == pytest.approx(stored[sane], rel=1e-5)
    assert weakly_dominates(expected, search.front)
    assert search.run(50).evaluations == 250


def test_the_plain_part_reads_as_the_manual_says(saved):
    """With NumPy alone, each stored formula gives its stored loss."""
    file, members = np.load(io.BytesIO(saved)), read_members(saved)
    kinds = json.loads(members["formulas/kinds.json"])["kinds"]
    functions = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
    functions |= {"powabs": lambda a, b: abs(a) ** b, "^": np.power, "recip": np.reciprocal}
    X, y, view, held_out = (file[f"data/{name}"] for name in ("X", "y", "view", "held_out"))
    nodes, symbols, numbers = (iter(file[f"formulas/{n}"]) for n in ("nodes", "symbols", "numbers"))
    values, checked = file["formulas/values"], 0
    for size, loss in zip(file["formulas/sizes"], file["formulas/loss"], strict=True):
        names, stack = [kinds[next(nodes)] for _ in range(size)], []
        own, values = np.split(values, [3 * names.count("param")])
        params = iter(own.reshape(3, -1)[view].T)
        with np.errstate(all="ignore"):
            for name in names:
                if name == "input":
                    stack.append(X[:, next(symbols)])
                elif name in ("param", "number"):
                    stack.append(next(params if name == "param" else numbers))
                else:
                    arity = 2 if name in ("+", "-", "*", "/", "^", "powabs") else 1
                    stack[-arity:] = [(functions.get(name) or getattr(np, name))(*stack[-arity:])]
        if loss < 10 and "sin" not in names:
            assert np.mean(((stack[0] - y) ** 2)[~held_out]) == pytest.approx(loss, rel=1e-4)
            checked += 1
    assert checked > 30


def get_trajectory(search):
    """Only with its cache does a search go on as if it had never stopped."""
    return snapshot_search(search.run(100))


def test_a_stale_or_damaged_cache_is_passed_over(saved, monkeypatch):
    rebuilt, members = get_trajectory(from_bytes(saved, cache=False)), read_members(saved)
    assert (
        get_trajectory(from_bytes(make_zip(members)))
        == get_trajectory(from_bytes(saved))
        != rebuilt
    )
    name = "cache/novelty.graph.nodes.npy"
    scrambled = members[name][:-2000] + b"\x7f" * 2000
    for content in (
        make_zip(members | {name: scrambled}),
        saved.replace(members[name], scrambled),
        make_zip({key: value for key, value in members.items() if key != name}),
        edit_manifest(saved, lambda m: m["data"]["notes"].append("edited")),
    ):
        assert get_trajectory(from_bytes(content)) == rebuilt
    for name, other in (
        ("SOURCE_HASH", "another version"),
        ("INSTALLATION_KEY", b"another installation"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(cache, name, other)
            assert get_trajectory(from_bytes(saved)) == rebuilt


def test_bad_files_are_refused_with_their_cause(saved, tmp_path, monkeypatch):
    members = read_members(saved)
    include = [{"file": "x", "line": 1, "text": f'include "{tmp_path / "x.rules"}"'}]
    causes = [
        (b"", "is empty"),
        (saved[:3], "truncated"),
        (saved[: len(saved) // 2], "truncated"),
        (saved[:-1], "truncated"),
        (b"x,y\n1,2\n", "not a saved srlang search"),
        (pickle.dumps([1]), "not a saved srlang search"),
        (make_zip({"sheet.xml": ""}), "not a saved srlang search"),
        (make_zip({"manifest.json": "{}"}), "not a saved srlang search"),
        (make_zip(members, zipfile.ZIP_DEFLATED), "compression"),
        (make_zip({"manifest.json": "[" * 100_000}), "manifest.json cannot be read"),
        (edit_manifest(saved, lambda m: m.update(version=container.VERSION + 1)), "newer version"),
        (edit_manifest(saved, lambda m: m["options"].update(future=1)), "'future'.*newer version"),
        (edit_manifest(saved, lambda m: m["options"].update(checkpoint="x")), "'checkpoint'"),
        (edit_manifest(saved, lambda m: m.update(rules=include)), "include a file"),
        (
            make_zip(members | {"data/y.npy": to_npy(np.array([{}] * 40))}),
            "y.npy does not hold float64",
        ),
        (make_zip(members | {"formulas/values.npy": to_npy(np.zeros(3))}), "wrong shape"),
        (saved.replace(members["data/y.npy"], members["data/y.npy"][:-1] + b"\1"), "y.npy cannot"),
    ]
    for content, cause in causes:
        (path := tmp_path / "bad.srlang").write_bytes(content)
        with pytest.raises(SrlangError, match=f"bad.srlang.*{cause}"):
            srlang.load(path)
    with pytest.raises(SrlangError, match="No such file"):
        srlang.load(tmp_path / "absent.srlang")
    monkeypatch.setattr(container, "MAX_FILE_BYTES", 1000)
    with pytest.raises(SrlangError, match="larger than the limit"):
        from_bytes(saved)
    with pytest.raises(SrlangError, match="too large to save"):
        make_search().to_bytes()


def mutate_file(content, random):
    """The file with a few bytes changed, or a valid zip with a changed manifest or array."""
    members, variant = read_members(content), random.integers(5)
    name = random.choice([name for name in members if not name.startswith("cache")])

    def scrambled(data):
        data = np.frombuffer(data, np.uint8).copy()
        reach = min(len(data), random.choice([128, 6000, len(data)]))
        data[random.choice([1, -1]) * random.integers(reach, size=3)] = random.integers(256, size=3)
        return data.tobytes()

    def change_a_value(node):
        oddities = [
            None,
            True,
            -1,
            0,
            3,
            10**30,
            0.5,
            np.nan,
            "",
            "a",
            "\ud800",
            "gp",
            [],
            [[]],
            {},
        ]
        key = list(node if isinstance(node, dict) else range(len(node)))[random.integers(len(node))]
        if isinstance(node[key], dict | list) and node[key] and random.random() < 0.85:
            change_a_value(node[key])
        elif random.random() < 0.2:
            del node[key]
        else:
            node[key] = oddities[random.integers(len(oddities))]

    if variant == 0:
        return scrambled(content)
    if variant == 1:
        return make_zip(members | {name: scrambled(members[name])})
    if variant == 2 or name.endswith(".json"):
        return edit_manifest(content, change_a_value)
    array = np.load(io.BytesIO(members[name]))
    if array.size:
        odd = [0, -1, 1e300, 1e-300, np.nan, np.inf] if array.dtype.kind == "f" else range(-1, 36)
        array.flat[random.integers(array.size)] = np.array(random.choice(odd)).astype(array.dtype)
    return make_zip(members | {name: to_npy(array)})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mutated_files_open_and_run_or_else_raise_our_error():
    """SRLANG_FUZZ_ROUNDS makes it longer; NUMBA_BOUNDSCHECK=1 also checks the kernels' indices."""
    random, rejected = np.random.default_rng(0), 0
    settings = [SETTINGS["constrained views"], SETTINGS["recurring"]]
    contents = [make_search(**setting).run(60).to_bytes() for setting in settings]
    told = {"sigma": {"y": "dy", "a": 0.05}, "validation": "run"}, {"loss": "dy*abs(f - y)"}
    searches = [srlang.Search(make_table_with_sigma(views=True), "y", **each) for each in told]
    contents += [search.run(60).to_bytes() for search in searches]
    for round in range(rounds := int(os.environ.get("SRLANG_FUZZ_ROUNDS", 60))):
        try:
            search = from_bytes(mutate_file(contents[round % len(contents)], random))
        except SrlangError:
            rejected += 1
        else:
            assert search.run(20).evaluations >= 60
    assert 0 < rejected < rounds


def test_a_file_of_format_1_means_what_it_meant():
    search = srlang.load(FILES / "format-1.srlang")
    options = search.options
    assert (options.complexity, options.max_size, options.loss) == ("nodes", 12, "mse")
    assert options.operators == "+ - * / powabs square sqrt exp log sin"
    repeated = from_bytes(search.to_bytes(cache=False))
    assert (repeated.options, dump_formulas(repeated)) == (options, dump_formulas(search))


def test_a_file_of_format_1_asks_for_the_error_bars_of_new_rows():
    search, rows = srlang.load(FILES / "format-1-sigma.srlang"), make_table_with_sigma()
    for ask in search.best.score, lambda data: search.top(by=data):
        with pytest.raises(SrlangError, match="sigma="):
            ask(rows)
    assert search.best.score(rows, sigma="dy") == pytest.approx(search.best.loss)
    top = search.top(2, by=rows, sigma="dy")
    assert top["new_loss"].tolist() == pytest.approx(top["loss"].tolist())


@pytest.mark.parametrize("version", [2, 3])
def test_a_file_of_format_2_or_3_opens_whole(version):
    path, rows = FILES / f"format-{version}.srlang", make_table_with_sigma(views=True)
    search = srlang.load(path)
    assert json.loads(read_members(path.read_bytes())["manifest.json"])["version"] == version
    stored, history = np.load(path), search.engine.view.history
    assert (search.evaluations, search.problem.data.sigma_column) == (300, "dy")
    sane = stored["formulas/loss"] < 1e3  # others hang on round-off
    losses = search.problem.to_reported_loss(history.get_column("loss"))
    assert losses[sane] == pytest.approx(stored["formulas/loss"][sane], rel=1e-5)
    assert history.get_column("repaired").sum() == stored["formulas/repaired"].sum() > 0
    # The front omits a formula that dominates `best` but is less probable; `top` lists it.
    reported = pd.concat([search.front, search.top(5, max_size=5, feasible=True)])
    assert weakly_dominates(pd.read_csv(path.with_suffix(".csv")), reported)
    assert search.best.score(rows) == search.best.score(rows, sigma="dy")
    assert search.engine.get_pending().count == 1
    assert search.run(50).evaluations == 350


def load_feature_example(name):
    """Load a fixture of format 3, and check that its front fits as well as the saved best model."""
    search = srlang.load(path := FILES / f"format-3-{name}.srlang")
    expected = pd.read_csv(path.with_suffix(".csv"))
    assert search.front.loss.min() <= 1.05 * expected.loss[0]
    return search


def test_a_file_of_format_3_keeps_its_outliers_time_and_row_order():
    search = load_feature_example("outlier")
    assert (list(search.best.outliers), search.problem.data.time_column) == ([7], "t")
    assert np.argmax(search.best.residuals) == 7
    assert search.run(50).evaluations == 1250


def test_a_file_of_format_3_keeps_its_trials():
    search = load_feature_example("binomial")
    proportions = search.best.fitted_values() + search.best.residuals
    assert proportions == pytest.approx([1 / 20, 4 / 20, 9 / 20, 13 / 20, 18 / 20, 20 / 21])
    assert search.run(50).evaluations == 150


def test_a_file_of_format_3_keeps_its_differential_equations():
    search = load_feature_example("ode")
    assert [verdict.status for verdict in search.best.verdicts] == ["proved"]
    final_state = search.best.simulate([0, 2], initial={"y": 1})["y"].iloc[-1]
    assert final_state == pytest.approx(np.exp(-0.8), rel=0.02)
    saved_evaluations = search.evaluations
    assert search.run(50).evaluations > saved_evaluations
