"""Every public call through each interface, on a small and a large table. Seconds by the clock.

python benchmarks/interfaces.py
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import pandas as pd
from broad_problems import make_law_problem

import srlang

TABLES = {"100 rows": (100, 0), "200,000 rows, 20 columns": (200_000, 15)}
OPTIONS = {"evaluations": 20_000, "constraints": "positive f", "progress": False}
LAW = "a/x5/(b + x4) + c/sqrt(1 + square(x3/x2))/x1"


def run_command(*arguments):
    words = [sys.executable, "-m", "srlang", *map(str, arguments)]
    subprocess.run(words, capture_output=True, check=True)


def run_workbench(table):
    bench = srlang.Workbench(table, **OPTIONS)
    bench.start()
    bench.wait(600)


def draw(plot):
    plot().figure.canvas.draw()
    plt.close("all")


def time_calls(table, directory):
    seconds = {}

    def timed(name, function, *args, **kwargs):
        start_time = time.perf_counter()
        result = function(*args, **kwargs)
        seconds[name] = time.perf_counter() - start_time
        return result

    X, y, csv = table.drop(columns="y"), table["y"], directory / "table.csv"
    table.to_csv(csv, index=False)
    search = timed("fit", srlang.fit, table, **OPTIONS)
    best = timed("best", lambda: search.best)
    timed("estimator: fit", srlang.SymbolicRegressor(**OPTIONS).fit, X, y)
    timed("widget: start to end", run_workbench, table)
    flags = "--evaluations", OPTIONS["evaluations"], "--constraints", OPTIONS["constraints"]
    timed("command: fit", run_command, "fit", csv, *flags)
    timed("history", lambda: search.history)
    timed("top", search.top, 10, pattern="?a/x5")
    timed("building_blocks", search.building_blocks)
    timed("display", search._repr_html_)
    timed("save", search.save, directory / "search.srlang")
    timed("load", srlang.load, directory / "search.srlang")
    timed("load without the cache", srlang.load, directory / "search.srlang", cache=False)
    for name in "plot_front", "plot_convergence", "plot_fit", "plot_residuals", "plot_shape":
        timed(name, draw, getattr(search, name))
    timed("revise", search.revise, constraints="monotone_dec(x5)")
    for name in "predict", "predict_interval":
        timed(name, getattr(best, name), X)
    for name in "parameter_table", "rounded", "snapped", "sympy", "latex", "to_python":
        timed(name, getattr(best, name))
    timed("refit", srlang.refit, LAW, table)
    domain = "domain " + ", ".join(f"{name} in [1, 3]" for name in X) + "\nmonotone_dec(x5)"
    timed("check", srlang.check, best.formula, domain)
    timed("simplify", srlang.simplify, best.formula)
    timed("command: check", run_command, "check", "1/x5", "--constraints", domain)
    timed("command: simplify", run_command, "simplify", "--", best.formula)
    return seconds


def main():
    plt.switch_backend("agg")
    columns = {}
    for name, (rows, irrelevant) in [("warm-up", (50, 0)), *TABLES.items()]:
        problem = make_law_problem(35, 0.1, irrelevant, rows)
        table = pd.DataFrame(problem.X).rename(columns=lambda i: f"x{i + 1}").assign(y=problem.y)
        with TemporaryDirectory() as directory:
            columns[name] = time_calls(table, Path(directory))
    print(pd.DataFrame(columns)[list(TABLES)].to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
