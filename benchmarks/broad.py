"""srlang with its defaults, given half of pyoperon's time, on problems beyond the papers'.

python benchmarks/broad.py [--seconds 6] [--seeds 1]
"""

import argparse

import pandas as pd
from broad_problems import list_problems
from peers import run_operon, run_srlang, warm_up

from srlang.problem.options import Options

RECOVERED = 1e-6  # test NMSE in percent


def run_operon_default(X, y, seconds, seed):
    """With its optimiser on, and its own choice from its front of error and length."""
    settings = {"optimizer_iterations": 10, "objectives": ["r2", "length"]}
    criterion = {"model_selection_criterion": "bayesian_information_criterion"}
    operators = Options().operators
    return run_operon(X, y, operators, max_time=seconds, random_state=seed, **settings, **criterion)


def print_summary(table):
    exact = table[table["kind"] == "exact"]
    recovered = (exact["nmse"] < RECOVERED).groupby([exact["held out"], exact["tool"]])
    print("Noise-free laws recovered:", recovered.agg(["sum", "count"]), sep="\n")
    others = table[table["kind"] != "exact"].groupby(["held out", "kind", "tool"])
    print("Medians on the others:", others[["nmse", "size", "seconds"]].median(), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=6, help="pyoperon's time for a run")
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    warm_up()
    rows = []
    for problem in list_problems():
        for seed in range(args.seeds):
            theirs = run_operon_default(problem.X, problem.y, args.seconds, seed)
            _, ours = run_srlang(problem.X, problem.y, theirs.seconds / 2, seed=seed)
            for tool, result in ("pyoperon", theirs), ("srlang", ours):
                nmse = result.nmse(problem.test_X, problem.test_y)
                about = problem.name, problem.kind, problem.held_out
                rows.append((*about, tool, nmse, result.size, result.seconds))
    columns = ["problem", "kind", "held out", "tool", "nmse", "size", "seconds"]
    table = pd.DataFrame(rows, columns=columns)
    by_problem = table.pivot_table(["nmse", "size"], ["kind", "problem"], "tool", "median")
    print(by_problem.to_string(float_format="{:.3g}".format))
    print_summary(table)


if __name__ == "__main__":
    main()
