"""How many laws of the Feynman, Strogatz, SRSD, LSR-Transform and GECCO suites srlang recovers.

python benchmarks/srbench.py DIRECTORY [--suite feynman] [--noise 0.01] [--units] [--seconds 30]

DIRECTORY holds feynman.csv, srsd.csv, lsr_transform.csv, strogatz/ and gecco2022/. Time is that of
the process, on one core. Feynman and Strogatz are judged by SRBench's rule and by refitting. The
others are judged by refitting alone; SRSD's constants are too small for the rule's three decimals.
"""

import argparse
import time

import pandas as pd
from peers import warm_up
from srbench_judges import is_refit_match, is_srbench_match
from srbench_laws import SUITES, load

import srlang

_BETWEEN_LOOKS = 500  # evaluations


def search_for(law, args):
    """The best model, once the search is solved or its time is up, and the time that it took."""
    data = law.data(args.rows, args.noise, args.seed)
    options = {"constraints": law.units} if args.units else {}
    start_time = time.process_time()
    search = srlang.Search(data, "target", workers=1, progress=False, seed=args.seed, **options)
    while time.process_time() - start_time < args.seconds and search.stop_reason != "exhausted":
        if search.run(evaluations=_BETWEEN_LOOKS).is_solved:
            break
    return search.best, time.process_time() - start_time


def evaluate_law(suite, law, args):
    model, seconds = search_for(law, args)
    uses_rule = suite in ("feynman", "strogatz")
    verdicts = {
        "rule": uses_rule and is_srbench_match(law, model.expr),
        "refit": is_refit_match(law, model.expr),
    }
    found = verdicts["rule" if uses_rule else "refit"]
    part = "held out" if law.held_out else "tuning"
    marks = " ".join(name if verdict else "-" * len(name) for name, verdict in verdicts.items())
    print(f"{law.name:20} {part:8} {marks} {seconds:5.1f} s  {model.formula}", flush=True)
    return {"suite": suite, "law": law.name, "part": part, "found": found, **verdicts} | {
        "seconds": seconds
    }


def print_summary(table):
    for suite, rows in table.groupby("suite", sort=False):
        print(f"\n{suite}")
        for part, some in [*rows.groupby("part"), ("all", rows)]:
            print(
                f"  {part:8} {some['found'].sum():3} of {len(some):3} ({some['found'].mean():.1%});"
                f" by the rule {some['rule'].sum()}, by refitting {some['refit'].sum()};"
                f" median {some['seconds'].median():.2f} s"
            )
        for part, misses in rows[~rows["found"]].groupby("part"):
            print(f"  missed, {part}:", ", ".join(misses["law"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=["feynman"])
    parser.add_argument("--noise", type=float, default=0.0, help="share of the target's RMS")
    parser.add_argument("--units", action="store_true", help="give the units (Feynman only)")
    parser.add_argument("--seconds", type=float, default=30, help="for each law")
    parser.add_argument("--part", choices=("all", "tuning", "held-out"), default="all")
    parser.add_argument("--laws", nargs="+", help="only those of these names")
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warm_up()
    rows = [
        evaluate_law(suite, law, args)
        for suite in args.suite
        for law in load(args.directory, suite)
        if args.part in ("all", "held-out" if law.held_out else "tuning")
        and law.name in (args.laws or [law.name])
    ]
    print_summary(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
