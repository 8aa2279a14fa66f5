"""srlang beside pyoperon and symregg on the SymRegg paper's eight settings.

python benchmarks/symregg_data.py DATA/symregg [--seeds 10] [--operon-seeds 3] [--symregg PYTHON]
"""

import argparse
import resource
from pathlib import Path

import numpy as np
import pandas as pd
from normal_form import to_normal_form
from peers import compute_geometric_mean, run_operon, run_srlang, run_symregg, warm_up

from srlang.expr.tape import from_tape

OPERATORS = "+ - * / powabs recip"
EVALUATIONS = 50_000
# (data, size): the exhaustive optimum (Table 2) and the best method's mean (Table 3).
PUBLISHED = {
    ("beerlaw", 10): (2.463e-5, 1.25e-4),
    ("beerlaw", 12): (1.402e-5, 5.05e-5),
    ("supernovae", 10): (5.647e-4, 7.15e-4),
    ("supernovae", 12): (4.108e-4, 5.70e-4),
    ("nikuradse_1", 10): (9.339e-4, 9.86e-4),
    ("nikuradse_1", 12): (5.057e-4, 9.11e-4),
    ("nikuradse_2", 10): (2.463e-3, 4.06e-3),
    ("nikuradse_2", 12): (1.367e-3, 1.72e-3),
}


def load(directory, name):
    table = pd.read_csv(directory / f"{name}.csv")
    return table.iloc[:, :-1], table.iloc[:, -1]


def run_table_1_operon(X, y, size, seed):
    return run_operon(
        X,
        y,
        OPERATORS,
        population_size=1000,
        generations=50,
        max_length=size,
        tournament_size=2,
        mutation_probability=0.15,
        optimizer_iterations=100,
        objectives=["mse"],
        random_state=seed,
    )


def compute_duplicate_share(search):
    history = search.engine.archive.history
    formulas = (from_tape(history.copy_tape(i), search.features) for i in range(history.count))
    return 1 - len(set(map(to_normal_form, formulas))) / history.count


def measure_srlang(X, y, size, seeds):
    settings = {"fit_iterations": 100, "fit_starts": 2, "evaluations": EVALUATIONS}
    settings |= {"complexity": "nodes", "loss": "mse"}
    seconds, losses = [], []
    for seed in range(seeds):
        search, result = run_srlang(X, y, operators=OPERATORS, max_size=size, seed=seed, **settings)
        seconds.append(result.seconds)
        losses.append(search.front["loss"].min())
    return np.mean(seconds), np.array(losses), compute_duplicate_share(search)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--operon-seeds", type=int, default=3)
    parser.add_argument("--symregg", help="a Python 3.13 that has the package symregg")
    args = parser.parse_args()
    warm_up()
    rows = {}
    for (name, size), (optimum, best_mean) in PUBLISHED.items():
        seconds, losses, duplicates = measure_srlang(*load(args.directory, name), size, args.seeds)
        rows[name, size] = {
            "seconds": seconds,
            "mean MSE": losses.mean(),
            "paper's best": best_mean,
            "within 1%": np.mean(losses <= 1.01 * optimum),
            "duplicates": duplicates,
        }
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # before the peers run
    for (name, size), row in rows.items():
        X, y = load(args.directory, name)
        if results := [run_table_1_operon(X, y, size, seed) for seed in range(args.operon_seeds)]:
            row["pyoperon s"] = np.mean([result.seconds for result in results])
            row["pyoperon MSE"] = np.mean([r.nmse(X, y) for r in results]) * np.var(y) / 100
            # Its length limit leaves out the weights on variables and its linear scaling.
            row["pyoperon nodes"] = nodes = min(result.size for result in results)
            seconds, losses, _ = measure_srlang(X, y, nodes, len(results))
            row["at its nodes: s"], row["at its nodes: MSE"] = seconds, losses.mean()
        if args.symregg:
            row["symregg s"], row["symregg MSE"] = run_symregg(
                args.symregg, X, y, OPERATORS, size, EVALUATIONS
            )
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.to_string(float_format="{:.3g}".format))
    for peer in "pyoperon", "symregg":
        if f"{peer} s" in table:
            ratios = table[f"{peer} s"] / table["seconds"]
            print(
                f"faster than {peer}: {compute_geometric_mean(ratios):.1f}x, "
                f"at least {ratios.min():.1f}x"
            )
    print(f"size-10 runs within 1% of the optimum: {table['within 1%'][:, 10].mean():.0%}")
    print(f"peak memory: {peak:.0f} MB")


if __name__ == "__main__":
    main()
