"""srlang on measured tables, beside pyoperon, ridge regression and SRBench's published Operon.

python benchmarks/real_tables.py DATA [--splits 3] [--cache FILE]
python benchmarks/real_tables.py DATA --rows 30
python benchmarks/real_tables.py DATA --max-size 100 --seconds 20

DATA holds tables/ and published/. Every third table was kept out of tuning.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from peers import run_operon, run_srlang, warm_up
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

PEER_OPERATORS = "+ - * / ^ square sqrt exp log sin cos tanh"
BEHIND_RIDGE = 0.02


def list_tables(directory):
    """Each table's name and path, and whether it was kept out of tuning."""
    paths = sorted((directory / "tables").glob("*.csv.gz"))
    return [(path.name.split(".")[0], path, index % 3 == 2) for index, path in enumerate(paths)]


def split_table(path, seed, row_count):
    """Return X, test X, y and test y. At most three quarters are fitted, as in SRBench."""
    table = pd.read_csv(path)
    X, y = table.drop(columns="target").to_numpy(float), table["target"].to_numpy(float)
    sizes = {"train_size": row_count} if row_count else {"test_size": 0.25}
    return train_test_split(X, y, random_state=seed, **sizes)


def score(result, X, y):
    """Test R², size and seconds. All that is worse than an R² of -1 counts as that."""
    return max(1 - result.nmse(X, y) / 100, -1.0), result.size, result.seconds


def score_operon(path, seed, args):
    """With its optimiser on, and its own choice from its front of error and length."""
    X, test_X, y, test_y = split_table(path, seed, args.rows)
    settings = {"optimizer_iterations": 10, "objectives": ["r2", "length"]}
    settings["max_time"] = args.peer_seconds
    settings["model_selection_criterion"] = "bayesian_information_criterion"
    return score(run_operon(X, y, PEER_OPERATORS, random_state=seed, **settings), test_X, test_y)


def score_operon_cached(path, seed, args):
    known = json.loads(args.cache.read_text()) if args.cache and args.cache.exists() else {}
    key = f"{path.name} split {seed}, {args.rows} rows, {args.peer_seconds} s"
    if key not in known:
        known[key] = score_operon(path, seed, args)
        if args.cache:
            args.cache.write_text(json.dumps(known, indent=1))
    return known[key]


def score_ridge(path, seed, args):
    X, test_X, y, test_y = split_table(path, seed, args.rows)
    model = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 4, 33)))
    return model.fit(X, y).score(test_X, test_y)


def score_srlang(path, seed, args):
    X, test_X, y, test_y = split_table(path, seed, args.rows)
    options = {"max_size": args.max_size, "evaluations": args.evaluations, "seed": seed}
    _, result = run_srlang(X, y, args.seconds, **options)
    if args.formulas:
        print("   ", result.formula)
    return score(result, test_X, test_y)


def print_summary(table):
    known = table.dropna(subset="published")
    behind = table["name"][table["r2"] < table["ridge"] - BEHIND_RIDGE]
    print(
        f"  above pyoperon on {(table['r2'] > table['peer r2']).sum()} of {len(table)}\n"
        f"  median R² {table['r2'].median():.3f} against {table['peer r2'].median():.3f}, "
        f"size {table['size'].median():.0f} against {table['peer size'].median():.0f}, "
        f"in {table['seconds'].sum() / table['peer seconds'].sum():.2f} of its time\n"
        f"  at or above the published Operon on {(known['r2'] >= known['published']).sum()} "
        f"of {len(known)}\n"
        f"  over {BEHIND_RIDGE} below ridge regression: {', '.join(behind) or 'none'}\n"
        f"  negative where ridge is positive: {((table['r2'] < 0) & (table['ridge'] > 0)).sum()}"
    )


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--rows", type=int, help="fit a random subset of this many rows")
    parser.add_argument("--max-size", type=int)
    parser.add_argument("--evaluations", type=int)
    parser.add_argument("--seconds", type=float, help="srlang's time, in place of its default")
    parser.add_argument("--peer-seconds", type=int, default=10, help="pyoperon's time for a run")
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps pyoperon's results")
    parser.add_argument("--only", nargs="+", help="parts of the names of the tables to run")
    parser.add_argument("--formulas", action="store_true", help="print srlang's")
    return parser.parse_args()


def main():
    args = parse_arguments()
    published = pd.read_csv(args.data / "published" / "srbench_tables.csv")
    published = published[published["algorithm"] == "Operon"].set_index("dataset")["r2_test"]
    warm_up()
    print(f"{'':26}   srlang: R², size, s    pyoperon: R², size, s    ridge  published")
    line = "{:25.25}{}  {:9.4f} {:4.0f} {:6.1f}    {:9.4f} {:4.0f} {:6.1f}  {:9.4f} {:9.4f}"
    rows = []
    for name, path, held_out in list_tables(args.data):
        if args.only and not any(part in name for part in args.only):
            continue
        if args.rows and args.rows > 0.75 * len(pd.read_csv(path)):
            continue
        runs = [
            (
                *score_srlang(path, seed, args),
                *score_operon_cached(path, seed, args),
                score_ridge(path, seed, args),
            )
            for seed in range(args.splits)
        ]
        means = *np.mean(runs, axis=0), published.get(name, np.nan)
        rows.append((name, held_out, *means))
        print(line.format(name, "*" if held_out else " ", *means), flush=True)
    columns = ["r2", "size", "seconds", "peer r2", "peer size", "peer seconds", "ridge"]
    table = pd.DataFrame(rows, columns=["name", "held out", *columns, "published"])
    for held_out, part in table.groupby("held out"):
        print("Kept out of tuning (*):" if held_out else "Used for tuning:")
        print_summary(part)
    print("All:")
    print_summary(table)


if __name__ == "__main__":
    main()
