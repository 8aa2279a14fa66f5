"""Whether `best` is the law, at the defaults: on textbook laws, NIST's sets, history's, and noise.

python -m benchmarks.textbook exact|noisy|noise [--part tuning|kept-out] [--only WORD,...]
python -m benchmarks.textbook nist|historical --data DIRECTORY
"""

import argparse
import json
import re
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import srlang
from srlang.expr.expression import Op, variable
from srlang.expr.operators import evaluate
from srlang.expr.printing import to_text
from srlang.language import parse_formula

ROWS, NOISE = 300, 0.02
MEASURED = re.compile(r"\d+\.\d+(?:e-?\d+)?")
HISTORICAL = {  # the laws of index.csv, with the numbers that a fit can tell apart
    "hubble": "a*D",
    "leavitt": "a*logP + b",
    "tully_fisher": "a*log(DV) + b",
    "kepler": "c*a^1.5",
    "bode": "a + b*exp(c*n)",
    "newton": "log(a*m1*m2/r^2)",
    "planck": "a + 3*log(nu) - b*nu/T - log(1 - exp(-b*nu/T))",
    "schechter": "a + b*log(L) - L/c",
    "ideal_gas": "log(a*n*T/V)",
    "rydberg": "a - log(1/n_1^2 - 1/n_2^2)",
}


def is_the_law(model, clean, numbers):
    """Exact once its numbers are refitted to clean rows, and with no more of them than the law."""
    if len(model.params) > numbers:
        return False
    # A number that was snapped may move too, if the law has one to spare for it.
    fixed = [node for node in model.form.iter_nodes() if node.op == Op.NUMBER]
    for freed in [None, *fixed * (len(model.params) < numbers)]:
        form = model.form.map_leaves(lambda x, y=freed: variable("freed") if x is y else x)
        starts = model.params | ({"freed": freed.value} if freed else {})
        with suppress(srlang.SrlangError):
            options = {"params": starts, "loss": "mse", "fit_starts": 12}
            repeated = srlang.refit(to_text(form), clean, model.target, **options)
            if repeated.loss < 1e-15 * np.var(clean[model.target]):
                return True
    return False


def textbook_laws(noise, seed, file_name="textbook_laws.txt"):
    lines = (Path(__file__).parent / file_name).read_text().splitlines()
    for number, line in enumerate(line for line in lines if not line.startswith("#")):
        name, formula, ranges = line.split(": ")
        random, columns = np.random.default_rng([seed, number]), {}
        for column, low, kind, high in re.findall(r"(\w+)=(\S+?)(\.\.|\*\*)(\S+)", ranges):
            low, high, shares = float(low), float(high), random.random(ROWS)
            is_even = kind == ".."
            columns[column] = (
                low + (high - low) * shares if is_even else low * (high / low) ** shares
            )
        clean = pd.DataFrame(columns | {"y": evaluate(parse_formula(formula), columns)})
        # Error bars are 2% of each value, but where a law crosses zero they do not vanish.
        floor = 0.2 * clean.y.std() if clean.y.min() < 0 < clean.y.max() else 0
        sigmas = noise * np.hypot(clean.y, floor)
        data = clean.assign(y=random.normal(clean.y, sigmas))
        options = {"sigma": sigmas.to_numpy()} if noise else {}
        yield name, data, options, clean, len(MEASURED.findall(formula)), None


def nist(directory):
    for row in pd.read_csv(directory / "nist" / "index.csv").itertuples():
        data = pd.read_csv(directory / "nist" / row.file)
        data["y"] = evaluate(parse_formula(row.lhs), data)
        values = json.loads(row.certified)
        columns = {name: data[name].to_numpy() for name in data}
        clean = data.assign(y=evaluate(parse_formula(row.formula), columns | values))
        yield row.name, data, {"target": "y"}, clean, len(values), row.certified_rss


def historical(directory):
    for name, formula in HISTORICAL.items():
        data = pd.read_csv(directory / "historical" / f"{name}.csv")
        law = srlang.refit(formula, data, "target", loss="mse")
        clean = data.assign(target=law.predict(data))
        yield name, data, {"target": "target"}, clean, len(law.params), None


def pure_noise():
    for rows in 10, 100, 1000:
        constants = 0
        for seed in range(20):
            random = np.random.default_rng([rows, seed])
            data = {"x": random.uniform(1, 10, rows), "y": random.normal(5 * (seed % 2), 1, rows)}
            best = srlang.fit(data, workers=1, progress=False).best
            constants += not best.form.get_names()
        print(f"{rows} rows: a constant in {constants} of 20", flush=True)


def run(problems, part, only):
    outcomes = []
    for number, (name, data, options, clean, numbers, certified) in enumerate(problems):
        own_part = "kept-out" if number % 3 == 2 else "tuning"
        if part not in (None, own_part) or (only and not any(word in name for word in only)):
            continue
        start_time = time.process_time()
        search = srlang.fit(data, workers=1, progress=False, **options)
        candidates, seconds = search.candidates, time.process_time() - start_time
        hits = [is_the_law(model, clean, numbers) for model in candidates]
        best = candidates[0]
        squares = np.sum((best.predict(data) - data[best.target]) ** 2)
        ratio = f"{squares / certified:6.3g} x RSS  " if certified else ""
        verdict = "law" if hits[0] else "candidate" if any(hits) else "MISSED"
        text = to_text(best.expr, best.digits, best.features)
        print(f"{name:22}{verdict:10}{seconds:5.1f} s  {ratio}{text}", flush=True)
        outcomes.append((own_part, hits[0], any(hits), seconds))
    table = pd.DataFrame(outcomes, columns=["part", "best", "a candidate", "seconds"])
    summary = {"best": ["sum", "count"], "a candidate": "sum", "seconds": "median"}
    print(table.groupby("part").agg(summary))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["exact", "noisy", "noise", "nist", "historical"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--part", choices=["tuning", "kept-out"])
    parser.add_argument("--only", type=lambda text: text.split(","))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.suite == "noise":
        pure_noise()
    elif arguments.suite in ("nist", "historical"):
        run(globals()[arguments.suite](arguments.data), arguments.part, arguments.only)
    else:
        noise = NOISE * (arguments.suite == "noisy")
        run(textbook_laws(noise, arguments.seed), arguments.part, arguments.only)
