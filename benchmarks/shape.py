"""Searches under shape constraints, on the NSGA-III paper's problems and three measured ones.

    python benchmarks/shape.py DATA/shape PART [--seeds 5] [--seconds 10]

accuracy   the ten noisy problems: each method beside pyoperon, in the same time
recovery   the ten without noise, until recovered or for 60 s
measured   the three measured data sets
speed      NSGA-III as published beside pyoperon, and SymRegg with and without constraints
published  NSGA-II and NSGA-III as published: the paper's Tables 4 and 5
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from peers import compute_geometric_mean, run_operon, run_srlang, warm_up

import srlang
from tests.shape_problems import load_problems

OPERATORS = "+ - * / powabs square sqrt exp log sin tanh asin"
RECOVERED = 1e-6  # test NMSE in percent
PUBLISHED = {"as_published": True, "evaluations": 500_000, "population": 1000, "max_size": 50}


def load(problem, part):
    table = pd.read_csv(problem.path(part))
    X = table.drop(columns="y")
    if part == "test":  # a few measured rows lie just outside the domain
        X = X.apply(lambda column: column.clip(*problem.domain[column.name]))
    return X, table["y"]


def run_ours(problem, part, seconds, seed, **options):
    options = {"constraints": problem.constraints, "operators": OPERATORS, "seed": seed} | options
    return run_srlang(*load(problem, part), seconds, **options)


def accuracy(problem, args):
    test, rows = load(problem, "test"), []
    for seed in range(args.seeds):
        row = {"published": problem.published_nmse}
        for method in args.methods:
            search, result = run_ours(problem, "noisy_train", args.seconds, seed, method=method)
            assert all(model.feasible for model in search.models)
            row[method] = result.nmse(*test)
        if args.operon:
            theirs = run_operon(
                *load(problem, "noisy_train"),
                OPERATORS,
                max_time=args.seconds,
                optimizer_iterations=10,
                objectives=["r2", "length"],
                model_selection_criterion="bayesian_information_criterion",
                random_state=seed,
            )
            verdicts = srlang.check(theirs.formula, problem.constraints)
            row["pyoperon"], row["pyoperon s"] = theirs.nmse(*test), theirs.seconds
            row["broken"] = any(verdict.status == "violated" for verdict in verdicts)
        rows.append(row)
    table = pd.DataFrame(rows, dtype=float)
    return {**table.median(), **({"broken": table["broken"].sum()} if args.operon else {})}


def recovery(problem, args):
    test = load(problem, "test")
    search, result = run_ours(problem, "train", 1, 0)
    seconds = result.seconds
    while result.nmse(*test) >= RECOVERED and seconds < 59:
        search.run(seconds=1)
        result.predict, seconds = search.best.predict, seconds + search.budget.elapsed
    nmse = result.nmse(*test)
    return {"nmse": nmse, "seconds": seconds, "recovered": nmse < RECOVERED}


def measured(problem, args):
    test, row = load(problem, "test"), {"published": problem.published_nmse}
    for method in args.methods:
        seeds = range(args.seeds)
        runs = [run_ours(problem, "train", args.seconds, seed, method=method) for seed in seeds]
        assert all(search.best.feasible for search, _ in runs)
        row[method] = np.median([result.nmse(*test) for _, result in runs])
    return row


def speed(problem, args):
    ours = run_ours(problem, "noisy_train", None, 0, method="nsga3", **PUBLISHED)[1].seconds
    settings = {"max_evaluations": 500_000, "population_size": 1000, "random_state": 0}
    theirs = run_operon(*load(problem, "noisy_train"), OPERATORS, **settings).seconds
    bound, free = (
        run_ours(problem, "noisy_train", None, 0, evaluations=50_000, constraints=text)[1].seconds
        for text in (problem.constraints, None)
    )
    return {"nsga3 s": ours, "pyoperon s": theirs, "ratio": ours / theirs, "symregg": bound / free}


def published(problem, args):
    row = {"paper's NMSE": problem.published_nmse, "paper's s": problem.published_seconds}
    for method in "nsga2", "nsga3":
        results = [
            run_ours(problem, "noisy_train", None, seed, method=method, **PUBLISHED)[1]
            for seed in range(args.seeds)
        ]
        row[f"{method} NMSE"] = np.median([r.nmse(*load(problem, "test")) for r in results])
        row[f"{method} s"] = np.median([r.seconds for r in results])
    return row


def main():
    parts = {part.__name__: part for part in (accuracy, recovery, measured, speed, published)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--methods", nargs="*", default=["symregg", "nsga2", "nsga3"])
    parser.add_argument("--operon", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()
    for method in {*args.methods, "symregg"}:
        warm_up(method=method, constraints="monotone_inc(x1)")
    if args.part in ("speed", "published"):
        warm_up(method="nsga3", as_published=True, constraints="monotone_inc(x1)")
    rows = {}
    for name, problem in load_problems(args.directory).items():
        if (problem.formula is None) == (args.part == "measured"):
            rows[name] = parts[args.part](problem, args)
            print(name, *(f"{key}={value:.3g}" for key, value in rows[name].items()), flush=True)
    table = pd.DataFrame.from_dict(rows, orient="index").astype(float)
    means = [compute_geometric_mean(column[column > 0]) for _, column in table.items()]
    table.loc["sum"], table.loc["geometric mean"] = table.sum(), means
    print(table.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
