"""ODEBench: 63 systems from one noisy trajectory each, beside PySINDy and the true form.

python benchmarks/odebench.py DATA_DIRECTORY RESULTS.jsonl [--conditions 0 0.05] [--systems 1 2]

DATA_DIRECTORY holds dynamics/odebench.csv. Results are appended, so that a run can be resumed.
Systems whose number is a multiple of 3 were kept out of tuning. PySINDy must be installed.
"""

import argparse
import json
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import combinations, count, repeat
from pathlib import Path

import numpy as np
import pandas as pd
import pysindy
from odebench_judges import compile_formulas, compute_r2, has_true_structure, solve

import srlang
from srlang.dynamics.trajectories import read_trajectories
from srlang.dynamics.trajectory_fit import fit_system
from srlang.expr.expression import Expr, Op
from srlang.language import parse_formula

TIMES = np.linspace(0, 10, 512)
# The noise, the share of the rows that is kept, and the number of trajectories.
CONDITIONS = {
    "0": (0.0, 1.0, 1),
    "0.01": (0.01, 1.0, 1),
    "0.05": (0.05, 1.0, 1),
    "0.05-half": (0.05, 0.5, 1),
    "0.01-both": (0.01, 1.0, 2),
    "0.05-claims": (0.05, 1.0, 1),
}
THRESHOLDS = 0.003, 0.03, 0.3
DECIMAL = r"\d+\.\d+"


def make_table(system_id, solutions, names, condition):
    sigma, kept_share, run_count = CONDITIONS[condition]
    generator, tables = np.random.default_rng(system_id), []
    for run, solution in enumerate(solutions[:run_count]):
        noisy = solution * (1 + sigma * generator.normal(size=solution.shape))
        rows = np.sort(generator.permutation(len(TIMES))[: round(kept_share * len(TIMES))])
        tables.append(pd.DataFrame(noisy, columns=names).assign(t=TIMES, run=run).iloc[rows])
    return pd.concat(tables)


def fit_true_form(truth, table):
    """Return the true equations with their decimals fitted to `table`, from their true values."""
    numbers = count()
    texts = [re.sub(DECIMAL, lambda _: f"p{next(numbers)}", text) for text in truth.values()]
    start = [float(number) for number in re.findall(DECIMAL, " ".join(truth.values()))]
    names = [f"p{index}" for index in range(len(start))]
    forms = [
        parse_formula(text).map_leaves(
            lambda x: Expr(Op.SHARED, name=x.name) if x.name in names else x
        )
        for text in texts
    ]
    fit = fit_system(forms, read_trajectories(table, run="run"), names, np.array(start))
    values = dict(zip(names, fit.values.tolist() if fit else start, strict=True))
    filled = [re.sub(r"\bp\d+", lambda name: f"({values[name[0]]})", text) for text in texts]
    return dict(zip(truth, filled, strict=True))


def fit_pysindy(table, names):
    """Return weak SINDy's cubic model, at the threshold whose solution follows the rows best."""
    times, states, scored = table.t.to_numpy(), table[names].to_numpy(), []
    np.random.seed(0)
    library = pysindy.WeakPDELibrary(
        pysindy.PolynomialLibrary(3, include_bias=False),
        spatiotemporal_grid=times,
        include_bias=True,
        K=100,
    )
    for threshold in THRESHOLDS:
        model = pysindy.SINDy(pysindy.STLSQ(threshold, alpha=1e-6), library)
        with warnings.catch_warnings(action="ignore"):
            model.fit(states, times, feature_names=names)
        terms = [term.replace(" ", "*").replace("^", "**") for term in model.get_feature_names()]
        formulas = {
            name: " + ".join(f"{c}*{term}" for c, term in zip(row, terms, strict=True) if c) or "0"
            for name, row in zip(names, model.coefficients(), strict=True)
        }
        scored.append((compute_r2(states, solve(formulas, states[0], times, 1e-6)), formulas))
    return max(scored, key=lambda each: each[0])[1]


def find_true_claims(truth, starts):
    """Return the claims of three kinds that are proved for the true system."""
    names = list(truth)
    sums = [each for size in range(2, len(names) + 1) for each in combinations(names, size)]
    claims = [f"conserved {' + '.join(each)}" for each in sums]
    claims += ["equilibrium " + ", ".join(f"{name} = 0" for name in names)]
    claims += [f"nonnegative {', '.join(names)}"] * bool(np.min(starts) >= 0)
    return [claim for claim in claims if all(srlang.check(truth, claim))]


def obeys_claims(formulas, claims, solutions):
    """Return whether solutions from random states in the data's range obey `claims`."""
    names, generator = list(formulas), np.random.default_rng(0)
    starts = generator.uniform(0, np.abs(solutions[0]).max(axis=0), (5, len(names)))
    starts[np.arange(len(names)), np.arange(len(names))] = 0
    paths = [solve(formulas, start, TIMES, 1e-10) for start in starts]
    for claim in claims:
        indices = [names.index(name) for name in re.findall(r"x\d", claim)]
        if claim.startswith("equilibrium"):
            errors = np.abs(compile_formulas(formulas)(np.zeros(len(names))))
        elif claim.startswith("conserved"):
            errors = [np.ptp(path[:, indices].sum(axis=1)) for path in paths]
        else:
            errors = [-path.min() for path in paths]
        if np.any(np.greater(errors, 1e-6 * np.abs(solutions[0]).max())):
            return False
    return True


def run_case(system, condition):
    texts = [text.strip() for text in system["equations"].split("|")]
    truth = {f"x{index}": text for index, text in enumerate(texts)}
    starts, names = [json.loads(system[key]) for key in ("init1", "init2")], list(truth)
    solutions = [solve(truth, start, TIMES, 1e-13) for start in starts]
    table = make_table(system["id"], solutions, names, condition)
    claims = find_true_claims(truth, starts) if condition.endswith("claims") else []
    record = {"id": system["id"], "condition": condition}
    if condition.endswith("claims") and not claims:
        return record

    def fit_srlang():
        search = srlang.fit_ode(table, run="run", constraints=claims, workers=1, progress=False)
        return search.best.formulas if search.candidates else dict.fromkeys(names, "nan")

    tools = {"srlang": fit_srlang}
    if not condition.endswith(("claims", "both")):
        tools["true form"] = lambda: fit_true_form(truth, table)
        tools["PySINDy"] = lambda: fit_pysindy(table, names)
    for tool, fit in tools.items():
        start_time = time.process_time()
        formulas = fit()
        record[tool] = result = {"seconds": time.process_time() - start_time, "formulas": formulas}
        for score, start, solution in zip(
            ("reconstruction", "generalisation"), starts, solutions, strict=True
        ):
            result[score] = compute_r2(solution, solve(formulas, start, TIMES)) > 0.9
        if claims:
            result["obeys claims"] = obeys_claims(formulas, claims, solutions)
        if condition.endswith("both"):
            points = np.random.default_rng(0).permuted(np.vstack(solutions)[::4], axis=0)
            result["true structure"] = all(
                has_true_structure(formulas[x], truth[x], names, points) for x in names
            )
    return record


def summarise(records):
    """Return each tool's shares in percent and median seconds, on all systems and the held-out."""
    rows = [
        {"condition": record["condition"], "tool": tool, "systems": subset} | record[tool]
        for record in records
        for tool in ("srlang", "true form", "PySINDy")
        for subset in ["all", "held out"][: 1 + (record["id"] % 3 == 0)]
        if tool in record
    ]
    table = pd.DataFrame(rows).drop(columns="formulas").set_index(["systems", "condition", "tool"])
    groups = table.astype(float).groupby(level=table.index.names)
    shares = (100 * groups.mean()).drop(columns="seconds")
    return shares.assign(seconds=groups.seconds.median(), count=groups.size()).round(1)


def warm_up():
    srlang.fit_ode(pd.DataFrame({"t": TIMES, "x": np.cos(TIMES)}), evaluations=300, progress=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--conditions", nargs="*", choices=CONDITIONS, default=list(CONDITIONS))
    parser.add_argument("--systems", nargs="+", type=int)
    parser.add_argument("--processes", type=int, default=1)
    arguments = parser.parse_args()
    systems = pd.read_csv(arguments.data_directory / "dynamics/odebench.csv").to_dict("records")
    arguments.results.touch()
    records = [*map(json.loads, arguments.results.read_text().splitlines())]
    with ProcessPoolExecutor(arguments.processes, initializer=warm_up) as pool:
        for condition in arguments.conditions:
            done = {record["id"] for record in records if record["condition"] == condition}
            chosen = {*(arguments.systems or range(1, len(systems) + 1))} - done
            pending = [system for system in systems if system["id"] in chosen]
            for record in pool.map(run_case, pending, repeat(condition)):
                records.append(record)
                with arguments.results.open("a") as file:
                    print(json.dumps(record), file=file)
    print(summarise(records).to_string(na_rep=""))


if __name__ == "__main__":
    main()
