import csv
import io
import json
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import srlang
from srlang.language import parse_formula
from srlang.problem.options import SPECS, Options, OptionType
from srlang.search.engine import Engine
from srlang.ui.cli import main
from srlang.ui.cli.arguments import parse_arguments

ROOT = Path(__file__).parents[1]
QUICK = ("--evaluations", "400", "--max-size", "7", "--operators", "+ - * /")
X = np.linspace(1, 5, 20)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"site": "a", "x": X, "y": 7 - 3 * X}).to_csv("line.csv", index=False)
    return lambda *words: Outcome(main(words), *capsys.readouterr())


def parse_options(*words):
    return parse_arguments(["fit", "d.csv", *words]).options


def run_python(*words, **settings):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run([sys.executable, *words], env=environment, text=True, **settings)


def test_every_option_has_a_flag_in_both_spellings():
    for name, spec in SPECS.items():
        if spec.kind not in (OptionType.CLIENT, OptionType.FLAG):
            value = str(3 if spec.default is None else spec.default)
            typed = parse_options("--" + name.replace("_", "-"), value)
            assert typed == parse_options(f"--{name}={value}") and list(typed) == [name]
            Options.create(**typed)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], {}),
        (
            ["--evaluations", "1e4", "--seed", str(2**60 + 1)],
            {"evaluations": 1e4, "seed": 2**60 + 1},
        ),
        (["--no-progress", "--as_published"], {"progress": False, "as_published": True}),
        (["--progress", "False", "--as-published=true"], {"progress": False, "as_published": True}),
        (["--rules", "none", "--max-params", "None"], {"rules": None, "max_params": None}),
        (["--rules", "default", "--rules", "my.rules"], {"rules": ["default", "my.rules"]}),
        (["--start", "-a*x", "--start", "-2.5"], {"start": ["-a*x", "-2.5"]}),
        (["--operators", "-,+", "--features", "a,b"], {"operators": "-,+", "features": "a,b"}),
        (["--features", "T, K", "--features", "b"], {"features": ["T, K", "b"]}),
    ],
)
def test_flags_become_options(words, expected):
    assert parse_options(*words) == expected


def test_text_output(run):
    status, out, err = run("fit", "line.csv", *QUICK)
    assert status == 0
    assert "Target: y" in out and "Inputs: x" in out and "Best: y = " in out
    assert "site" in err and "site" not in out
    formula = out.split("In full: y = ")[1]
    assert np.allclose(pd.eval(formula.strip(), local_dict={"x": X}), 7 - 3 * X)


def test_json_is_what_python_gives(run):
    outcome = run("fit", *QUICK, "line.csv", "--json", "--seed", "3", "--validation", "0.25")
    search = srlang.fit(
        "line.csv", evaluations=400, max_size=7, operators="+ - * /", seed=3, validation=0.25
    )
    columns = ["size", "loss", "validation_loss", "formula", "feasible"]
    assert pd.DataFrame(outcome.json["front"])[columns].equals(search.front[columns])
    assert outcome.json["best"]["formula"] == search.best.formula
    assert (outcome.json["target"], outcome.json["features"]) == ("y", ["x"])


def test_a_contradiction_is_noted_once(run):
    outcome = run("fit", "line.csv", *QUICK, "--constraints", "monotone_inc(x)")
    assert outcome.err.count("contradict") == 1 and "contradict" not in outcome.out


def test_nothing_feasible(run):
    impossible = ("--constraints", "strict convex(x)", "--operators", "+ -", "--max-size", "3")
    outcome = run("fit", "line.csv", *impossible, "--json")
    assert outcome.status == 1 and outcome.json["best"] is None
    assert "strict convex(x)" in outcome.err and "No feasible" in outcome.err
    status, out, err = run("fit", "line.csv", *impossible)
    assert status == 1 and "Best" not in out and "No feasible" in err


def test_several_files_are_views(run):
    for name, slope in ("a", 2), ("b", 5):
        pd.DataFrame({"x": X, "y": slope * X}).to_csv(f"{name}.csv", index=False)
    outcome = run("fit", "a.csv", "--json", "b.csv", *QUICK, "--start", "k*x", "--front", "f.csv")
    assert outcome.json["best"]["params"] == {"p1": pytest.approx({"a": 2, "b": 5})}
    assert json.loads(pd.read_csv("f.csv")["params"].iloc[-1]) == outcome.json["best"]["params"]


def test_sigma_is_a_column_or_a_number(run):
    y, error = np.where(X < 5, 2 * X, 500), np.where(X < 5, 1, 1e6)
    pd.DataFrame({"x": X, "y": y, "error": error}).to_csv("bars.csv", index=False)
    slope = ("--start", "k*x", "--max-size", "3", "--operators", "*", "--json")
    weighted = run("fit", "bars.csv", "--sigma", "error", *slope).json
    assert float(weighted["best"]["formula"].removesuffix("*x")) == pytest.approx(2)
    constant = run("fit", "bars.csv", "--sigma", "0.5", "--target", "y", *slope).json
    assert constant["features"] == ["x", "error"]


def test_the_front_file_holds_no_spreadsheet_formula(run):
    pd.DataFrame({"=x": X, "y": -3 * X}).to_csv("odd.csv", index=False)
    front = run("fit", "odd.csv", *QUICK, "--front", "front.csv", "--json").json["front"]
    with open("front.csv", encoding="utf-8") as file:
        written = [row["formula"] for row in csv.DictReader(file)]
    assert front[0]["formula"].startswith("-")
    assert not any(text[0] in "=+-@" for text in written)
    assert [*map(parse_formula, written)] == [parse_formula(row["formula"]) for row in front]


def test_a_saved_search_continues(run):
    size = ("--max-size", "15")
    whole = run("fit", "line.csv", "--evaluations", "600", *size, "--json").json
    run("fit", "line.csv", "--evaluations", "250", *size, "--save", "s.srlang")
    assert (
        run("fit", "s.srlang", "--evaluations", "350", "--save", "s.srlang", "--json").json == whole
    )
    assert srlang.load("s.srlang").evaluations == 600

    revised = run("fit", "s.srlang", "--evaluations", "9", "--constraints", "positive f", "--json")
    assert [v["status"] for v in revised.json["best"]["verdicts"]] == ["proved"]
    assert "--save" in revised.err and srlang.load("s.srlang").evaluations == 600
    assert "cannot change" in run("fit", "s.srlang", "--max-size", "9").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fti", "Did you mean 'fit'?"),
        ("fit", "DATA"),
        ("fit nowhere.csv", "Cannot read 'nowhere.csv'"),
        ("fit line.csv --max-sise 9", "Did you mean '--max-size'?"),
        ("fit line.csv --timeout=9", "Did you mean '--seconds'?"),
        ("fit line.csv -target y", "Did you mean '--target'?"),
        ("fit line.csv --max-size", "expected one argument"),
        ("fit line.csv --max-size --json", "expected one argument"),
        ("fit line.csv --max-size big", "whole number"),
        ("fit line.csv --seconds -1", "at least"),
        ("fit line.csv --seconds nan", "a number"),
        ("fit line.csv --operators + - exp", "takes one word"),
        ("fit line.csv --operators sine", "Did you mean 'sin'?"),
        ("fit line.csv --target Y", "Did you mean 'y'?"),
        ("fit line.csv --save nowhere/s.srlang", "nowhere"),
        ("fit line.csv --save .", "directory"),
        ("fit line.csv --save front.csv", "--front"),
        ("fit line.csv --front line.csv", "would overwrite"),
        ("fit line.csv --checkpoint line.csv", "would overwrite"),
        ("fit line.csv s.srlang", "alone"),
        ("check x", "--constraints"),
        ("check x my.constraints", "--constraints"),
        ("check x + 1 --constraints positive(f)", "quotes"),
        ("check x+ --constraints positive(f)", "column 3"),
        ("check x --constraints #none", "no constraint"),
        ("check X --constraints positive(f) --data line.csv", "Did you mean 'x'?"),
        ("check nowhere.rules", "Cannot read"),
        ("simplify x --rules algebar", "Did you mean 'algebra'?"),
    ],
)
def test_errors_come_before_any_search(run, monkeypatch, words, message):
    monkeypatch.setattr(Engine, "advance", lambda *_: pytest.fail("it searched"))
    status, out, err = run(*words.split())
    assert (status, out) == (2, "") and message in err


def hook_search_step(monkeypatch, action):
    step = Engine._run_step

    def step_then_act(*arguments):
        step(*arguments)
        action()

    monkeypatch.setattr(Engine, "_run_step", step_then_act)


def test_a_failed_save_still_prints_the_front(run, monkeypatch):
    hook_search_step(monkeypatch, lambda: Path("s.srlang").mkdir(exist_ok=True))
    outcome = run("fit", "line.csv", *QUICK, "--json", "--save", "s.srlang", "--front", "f.csv")
    assert outcome.status == 2 and "Cannot save" in outcome.err
    assert len(outcome.json["front"]) == len(pd.read_csv("f.csv")) > 0


def test_an_interrupt_prints_and_saves(run, monkeypatch):
    hook_search_step(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))
    outcome = run("fit", "line.csv", "--seconds", "60", "--json", "--save", "s.srlang")
    assert (outcome.status, outcome.json["stop_reason"]) == (130, "interrupted")
    assert srlang.load("s.srlang").best.formula == outcome.json["best"]["formula"]


def test_an_ascii_terminal(run, monkeypatch):
    pd.DataFrame({"θ": X, "y": X}).to_csv("greek.csv", index=False)
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["fit", "greek.csv", *QUICK]) == 0
    assert rb"Inputs: \u03b8" in terminal.buffer.getvalue()


@pytest.mark.parametrize(
    ("formula", "status", "verdicts"),
    [
        ("-x", 0, "proved proved"),
        ("-2*x + 3", 1, "proved violated"),
        ("-(x^2)", 0, "proved proved"),
    ],
)
def test_checking_a_formula(run, formula, status, verdicts):
    Path("shape.txt").write_text("monotone_dec(x)")
    words = ("check", formula, "--constraints", "shape.txt", "--constraints", "negative f")
    text, records = run(*words, "--data", "line.csv"), run(*words, "--data=line.csv", "--json")
    assert text.status == records.status == status
    assert [line.split()[0] for line in text.out.splitlines()] == verdicts.split()
    assert [record["status"] for record in records.json] == verdicts.split()
    assert run(*words).status == 1  # over all reals


def test_checking_files(run):
    Path("true.rules").write_text('include "algebra"\nrule r: ?a + ?a => 2*?a\nassume a: x => 1')
    Path("false.rules").write_text("\nrule root: sqrt(?a^2) => ?a")
    Path("up.constraints").write_text("monotone_inc(x)")
    status, out, _ = run("check", "true.rules", "up.constraints")
    assert status == 0 and "1 rule tested" in out and "1 constraint read" in out
    status, _, err = run("check", "false.rules")
    assert status == 2 and "line 2" in err and "?a >= 0" in err
    for name in "true.rules", "up.constraints":
        status, out, _ = run("check", name, "--data", "line.csv")
        assert status == 1 and "contradict" in out


def test_simplifying(run):
    assert run("simplify", "x*2 + x*3") == (0, "5*x\n", "")
    assert run("simplify", "-x*1").out == run("simplify", "--", "-x*1").out == "-x\n"
    assert run("simplify", "abs(x)", "--constraints", "domain x in [0, 1]").out == "x\n"
    assert run("simplify", "abs(x)").out == "abs(x)\n"
    assert run("simplify", "x*1", "--rules", "none").out in ("x*1\n", "1*x\n")


def test_help_and_version(run):
    assert all(command in run().out for command in ("fit", "check", "simplify"))
    assert "--no-progress" in run("fit", "--help").out == run("help", "fit").out
    assert run("--version").out.startswith("srlang 0.")


def test_light_commands_load_nothing_heavy(tmp_path):
    (path := tmp_path / "up.constraints").write_text("monotone_inc(x)")
    script = (
        "import sys; from srlang.ui.cli import main\n"
        "assert main(['fit', '--help']) == main(['check', sys.argv[1]]) == 0\n"
        "assert not {'numba', 'pandas', 'scipy', 'sympy', 'matplotlib'} & set(sys.modules)"
    )
    assert run_python("-c", script, str(path), stdout=subprocess.DEVNULL).returncode == 0


def test_a_closed_pipe_is_quiet_and_loses_no_work(run):
    reader, writer = os.pipe()
    os.close(reader)
    words = ("fit", "line.csv", *QUICK, "--save", "s.srlang")
    process = run_python("-m", "srlang", *words, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert process.returncode == 141 and "Error" not in process.stderr
    assert srlang.load("s.srlang").evaluations > 0


def test_the_options_page_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_options.py"))
    is_current = script["PAGE"].read_text(encoding="utf-8") == script["page"]()
    assert is_current, "docs/options.md is stale. Run: python docs/make_options.py"


def test_fit_prints_the_notes_that_the_run_adds(run):
    y = np.random.default_rng(0).normal(7 + 3 * X, 0.1)
    y[8] *= 10
    pd.DataFrame({"site": "a", "x": X, "y": y}).to_csv("mistyped.csv", index=False)
    outcome = run("fit", "mistyped.csv", *QUICK, "--evaluations", "1500")
    assert "outlier: the row at index 8" in outcome.err
    assert outcome.err.count("Left out column 'site'") == 1


@pytest.mark.parametrize("words", [["estimate"], ["compare", "a*t"]])
def test_statistics_commands_refuse_a_search_for_differential_equations(run, words):
    outcome = run(words[0], str(ROOT / "tests/files/format-3-ode.srlang"), *words[1:])
    assert outcome.status == 2 and "holds differential equations" in outcome.err
