"""The SymRegg paper's Tables 2 to 4 and Figure 4, with our own implementation of each method.

python benchmarks/symregg_paper.py DATA/symregg [--seeds 30] [--figure figure-4.png]

PAES visits the whole space in random order, so one exhaustive run gives every run of it: a
permutation of that run's losses. Where the space is large, the run is of a random part of it.
"""

import argparse
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from peers import warm_up
from symregg_data import EVALUATIONS, OPERATORS, PUBLISHED, load

import srlang

# Table 2: the MSE that the best 0.01% of all formulas reach.
THRESHOLDS = {
    ("beerlaw", 10): 5.652e-5,
    ("beerlaw", 12): 2.394e-5,
    ("supernovae", 10): 7.155e-4,
    ("supernovae", 12): 6.261e-4,
    ("nikuradse_1", 10): 1.090e-3,
    ("nikuradse_1", 12): 9.825e-4,
    ("nikuradse_2", 10): 4.812e-3,
    ("nikuradse_2", 12): 2.174e-3,
}
METHODS = {
    "SymRegg": {},
    "SymRegg as published": {"as_published": True},
    "Tiny-GP": {"method": "gp", "as_published": True},
}


def run(data, size, **options):
    """The loss of each evaluation in order, the least once polished, and the seconds taken."""
    start_time = time.process_time()
    options |= {"operators": OPERATORS, "max_size": size, "workers": 1, "progress": False}
    search = srlang.fit(*data, **options)
    least, seconds = search.front["loss"].min(), time.process_time() - start_time
    return search.engine.archive.history.get_column("loss").copy(), least, seconds


def find_first_hit(losses, threshold):
    hits = np.flatnonzero(losses[:EVALUATIONS] <= threshold)
    return hits[0] + 1 if len(hits) else np.inf


def measure_paes(data, setting, part):
    """A row of Table 2, and the evaluations that each of many PAES runs needs."""
    whole = setting[1] == 10 and data[0].shape[1] == 1
    losses, least, seconds = run(
        data, setting[1], method="exhaustive", evaluations=None if whole else part
    )
    row = {"formulas": len(losses), "whole": whole, "seconds": seconds, "best": least}
    for share in 1e-4, 1e-3, 1e-2:
        row[f"{share * 100:g}%"] = np.sort(losses)[int(share * len(losses))]
    random = np.random.default_rng(0)
    return row, [
        find_first_hit(random.permutation(losses), THRESHOLDS[setting]) for _ in range(301)
    ]


def draw(hits, path):
    figure, axes = plt.subplots(
        2, 4, figsize=(13, 6), sharex=True, sharey=True, layout="constrained"
    )
    counts = np.geomspace(1, EVALUATIONS, 300)
    for ax, ((name, size), methods) in zip(axes.T.flat, hits.items(), strict=True):
        for method, needed in methods.items():
            ax.semilogx(counts, np.less_equal.outer(needed, counts).mean(axis=0), label=method)
        ax.set(title=f"{name}, size {size}: MSE ≤ {THRESHOLDS[name, size]:.3g}", xlim=(10, None))
        ax.title.set_fontsize(10)
    figure.supxlabel("evaluations")
    figure.supylabel("share of runs that have reached it")
    figure.legend(handles=axes[0, 0].lines, loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


def print_table(title, rows):
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--baseline-seeds", type=int, help="for the two methods as published")
    parser.add_argument("--part", type=int, default=100_000, help="formulas of a large space")
    parser.add_argument("--figure", type=Path, default=Path("figure-4.png"))
    args = parser.parse_args()
    warm_up()
    warm_up(method="exhaustive", max_size=5)
    spaces, hits, errors, times = {}, {}, {}, {}
    for setting in PUBLISHED:
        data, hits[setting], errors[setting], times[setting] = (
            load(args.directory, setting[0]),
            {},
            {},
            {},
        )
        for method, options in METHODS.items():
            seeds = range((options and args.baseline_seeds) or args.seeds)
            runs = [
                run(data, setting[1], evaluations=EVALUATIONS, seed=s, **options) for s in seeds
            ]
            hits[setting][method] = [
                find_first_hit(losses, THRESHOLDS[setting]) for losses, *_ in runs
            ]
            errors[setting][method], times[setting][method] = np.mean([r[1:] for r in runs], axis=0)
        try:
            spaces[setting], hits[setting]["PAES"] = measure_paes(data, setting, args.part)
        except srlang.SrlangError as too_large:
            print(f"No PAES for {setting}: {too_large}")
    print_table("Table 2: the space of formulas", spaces)
    print_table("Table 3: mean MSE", errors)
    print_table("Table 4: seconds", times)
    medians = {s: {m: np.median(h) for m, h in methods.items()} for s, methods in hits.items()}
    print_table("Figure 4: median evaluations to the 0.01% threshold", medians)
    draw(hits, args.figure)


if __name__ == "__main__":
    main()
