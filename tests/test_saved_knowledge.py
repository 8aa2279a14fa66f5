"""All that a user can tell a search survives saving, with or without the cache."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from saved_files import edit_manifest, run_python
from searches import make_table, snapshot_search

import srlang
from srlang.api import from_bytes

CASES = {
    "error bars": {"sigma": "dy", "features": ["a", "b"]},
    "errors in the inputs": {"sigma": {"y": "dy", "a": 0.05}},
    "own loss": {"loss": "w*abs(f - y)"},
    "groups": {"validation": "run", "max_size": None},
    "proportional noise": {"target": "steep"},
    "huber": {"loss": "huber"},
    "log": {"loss": "log", "complexity": "nodes", "operators": "+ * min step erf"},
    "units": {"constraints": "units a: m, b: m, y: m\nuses a\nforbid sin within sin, exp"},
    "form": {"constraints": "form k*g(a) + h(b)\ndomain k in [1, 2]\nshared k", "view": "run"},
    "definitions": {
        "constraints": "let s = a + b\nconstant c = 0.7\ncost sat 1",
        "rules": ["default", "define sat(x, k) = x/(k + x)"],
        "operators": "+ * log sat",
    },
    "constants": {"constraints": "units a: m, b: s, y: m\nconstant k: m\nconstant c = 2.5: m/s"},
    "shared": {"constraints": "form k*a/(q + a) + g(b)\nshared q", "view": "run"},
    "own function": {"constraints": "let r = a/b\ndefine sat(x, k) = x/(k + x)\ncost r 1"},
    "claims": {"constraints": "f <= 2*a where a < b\nf = 1 where a = 1, b = 1"},
    "symmetry": {"constraints": "symmetric(a, b)"},
}


def make_wide_table():
    frame, draw = make_table(60, views=True), np.random.default_rng(1)
    steep = frame.a**7 * np.exp(draw.normal(0, 0.1, 60))
    return frame.assign(dy=draw.uniform(0.02, 0.1, 60), w=draw.uniform(1, 2, 60), steep=steep)


def run_search(case):
    options = {"target": "y", "features": ["a", "b"], "max_size": 16, "workers": 1} | CASES[case]
    return srlang.Search(make_wide_table(), progress=False, **options).run(250)


def serialise_knowledge(search):
    """As JSON, which compares across processes."""
    best, solves_anew = search.best, search.engine.archive.checker.has_equations
    known = {
        "loss": search.problem.loss.settings,
        "front": [(m.formula, f"{m.loss:.6g}", m.complexity) for m in search.models],
        "best": (best.formula, list(best.params), [repr(verdict) for verdict in best.verdicts]),
        "score": f"{best.score(make_wide_table()[::2]):.6g}",
        "history": search.history["size" if solves_anew else "formula"].tolist(),
        "rest": (search.notes, search.stop_reason, search.evaluations_saved),
    }
    return json.loads(json.dumps(known))


def report(*paths):
    """In the new process: what it knows of each file, and each search taken further."""
    for path in map(Path, paths):
        search = srlang.load(path)
        path.with_suffix(".json").write_text(json.dumps(serialise_knowledge(search)))
        search.run(100).save(path)


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    directory, searches = (
        tmp_path_factory.mktemp("saved"),
        {case: run_search(case) for case in CASES},
    )
    for case, search in searches.items():
        for cache in True, False:
            search.save(directory / f"{case} {cache}.srlang", cache=cache)
    code = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import {__name__} as m"
    assert run_python(f"{code}; m.report(*sys.argv[1:])", *directory.iterdir()).returncode == 0
    return directory, searches


@pytest.mark.parametrize("case", CASES)
def test_a_new_process_knows_it_all(reported, case):
    directory, search = reported[0], reported[1][case]
    for cache in True, False:
        assert json.loads((directory / f"{case} {cache}.json").read_text()) == serialise_knowledge(
            search
        )
    assert srlang.load(directory / f"{case} False.srlang").evaluations == 350
    assert snapshot_search(srlang.load(directory / f"{case} True.srlang")) == snapshot_search(
        search.run(100)
    )


@pytest.mark.parametrize("case", CASES)
def test_its_checkpoint_is_seen_to_hold_the_same_problem(reported, case):
    options = {"target": "y", "features": ["a", "b"], "max_size": 16} | CASES[case]
    path = reported[0] / f"{case} False.srlang"
    assert srlang.Search(make_wide_table(), checkpoint=path, **options).evaluations == 350


def test_the_loss_that_was_chosen_is_kept_and_not_chosen_again():
    search = run_search("proportional noise")
    assert (search.options.loss, search.problem.loss.name) == ("auto", "log")
    content = edit_manifest(search.to_bytes(), lambda m: m.update(loss={"name": "mse"}))
    assert from_bytes(content).problem.loss.name == "mse"


def test_a_solved_search_stays_solved(tmp_path):
    x, path = np.linspace(1, 4, 30), tmp_path / "c.srlang"
    data = pd.DataFrame({"x": x, "y": 2.5 * x**2})
    search = srlang.fit(data, checkpoint=path, progress=False)
    for repeated in (
        srlang.load(path, cache=False),
        srlang.fit(data, checkpoint=path, progress=False),
    ):
        assert (repeated.stop_reason, repeated.evaluations) == ("solved", search.evaluations)
