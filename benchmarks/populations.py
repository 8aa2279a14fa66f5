"""Population models: agreement with R's nlme, coverage, searches, and the time for many subjects.

python benchmarks/populations.py nlme         (needs Rscript with nlme)
python benchmarks/populations.py coverage [--repeats 400] [--subjects 12]
python benchmarks/populations.py search [--repeats 5]
python benchmarks/populations.py time
"""

import argparse
import io
import itertools
import subprocess
import time
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import logsumexp

import srlang


def evaluate(formula, **values):
    """The formulas are this file's own constants."""
    with np.errstate(all="ignore"):
        return eval(formula.replace("^", "**"), {"exp": np.exp, "log": np.log}, values)


class Study(NamedTuple):
    target: str
    view: str
    formula: str
    random: list[str]
    start: dict[str, float]


# Pinheiro and Bates's models, with rates as logarithms as they have them.
STUDIES = {
    "Theoph": Study(
        "conc",
        "Subject",
        "Dose*exp(lKe + lKa - lCl)*(exp(-exp(lKe)*Time) - exp(-exp(lKa)*Time))"
        "/(exp(lKa) - exp(lKe))",
        ["lKa", "lCl"],
        {"lKe": -2.4, "lKa": 0.45, "lCl": -3.2},
    ),
    "Indometh": Study(
        "conc",
        "Subject",
        "A1*exp(-exp(lrc1)*time) + A2*exp(-exp(lrc2)*time)",
        ["A1", "lrc1", "A2"],
        {"A1": 2.8, "lrc1": 0.8, "A2": 0.5, "lrc2": -1.3},
    ),
    "Loblolly": Study(
        "height",
        "Seed",
        "Asym + (R0 - Asym)*exp(-exp(lrc)*age)",
        ["Asym"],
        {"Asym": 103.0, "R0": -8.5, "lrc": -3.3},
    ),
}


def run_r(code):
    output = subprocess.run(["Rscript", "-e", code], capture_output=True, text=True, check=True)
    return pd.read_csv(io.StringIO(output.stdout), index_col=0)


def fit_nlme(name, study):
    """Return the means and then the spreads and the noise, with the means' standard errors."""
    start = ", ".join(f"{n} = {v}" for n, v in study.start.items())
    return run_r(f"""
        library(nlme)
        fit <- nlme({study.target} ~ {study.formula}, as.data.frame({name}),
                    fixed = {" + ".join(study.start)} ~ 1, groups = ~ {study.view},
                    random = pdDiag({" + ".join(study.random)} ~ 1), start = c({start}))
        spreads <- as.numeric(VarCorr(fit)[, "StdDev"])
        table <- summary(fit)$tTable
        write.csv(data.frame(value = c(table[, 1], spreads), error = c(table[, 2], NA*spreads),
                             row.names = NULL))""")


def compute_exact_deviance(study, table, point, node_count=9):
    """Return -2 log likelihood at (means, spreads, noise), by adaptive Gauss-Hermite quadrature."""
    size, count = len(study.start), len(study.random)
    means, spreads, noise = dict(zip(study.start, point, strict=False)), point[size:-1], point[-1]
    nodes, weights = np.polynomial.hermite_e.hermegauss(node_count)
    grid = np.array([*itertools.product(nodes, repeat=count)])
    log_weights = np.log([*itertools.product(weights, repeat=count)]).sum(axis=1)
    log_weights += np.square(grid).sum(axis=1) / 2 - count * np.log(2 * np.pi) / 2
    total = 0.0
    for _, rows in table.groupby(study.view):
        columns = {name: rows[name].to_numpy() for name in rows}

        def compute_residuals(effects, columns=columns):
            own = zip(study.random, spreads, effects.T, strict=True)
            values = means | {n: means[n] + spread * u[:, None] for n, spread, u in own}
            errors = columns[study.target] - evaluate(study.formula, **columns | values)
            return np.hstack([errors / noise, effects])

        mode = np.zeros(count)
        for _ in range(12):
            shifted = compute_residuals(mode + 1e-6 * np.eye(count + 1, count))
            jacobian = (shifted[:-1] - shifted[-1]).T / 1e-6
            step = np.linalg.lstsq(jacobian, shifted[-1])[0]
            mode -= step / max(1, np.abs(step).max())
        root = np.linalg.cholesky(np.linalg.inv(jacobian.T @ jacobian))
        squares = np.square(compute_residuals(mode + grid @ root.T)).sum(axis=1)
        total += logsumexp(log_weights - np.nan_to_num(squares, nan=np.inf) / 2)
        total += np.log(root.diagonal()).sum() - len(rows) * np.log(2 * np.pi * noise**2) / 2
    return -2 * total


def compare_with_nlme(_):
    for name, study in STUDIES.items():
        table, theirs = run_r(f"write.csv(as.data.frame({name}))"), fit_nlme(name, study)
        options = {"view": study.view, "constraints": f"random {', '.join(study.random)}"}
        model = srlang.refit(
            study.formula, table, study.target, params=study.start, loss="mse", **options
        )
        found = model.parameter_table().loc[[*study.start]]
        ours = np.array([*found.value, *found.spread[study.random], model.population.noise])
        scales = np.append(found.standard_error, np.abs(theirs.value[len(found) :]) / 4)

        def compute_deviance(point, study=study, table=table):
            return compute_exact_deviance(study, table, point)

        fit = minimize(
            lambda z, x=ours, s=scales: compute_deviance(x + s * (z + 0.3)),
            0 * ours,
            options={"gtol": 1e-3},
        )
        exact = ours + scales * (fit.x + 0.3)
        exact[len(found) :] = np.abs(exact[len(found) :])
        labels = [*study.start, *(f"spread of {n}" for n in study.random), "noise"]
        points = {"srlang": ours, "nlme": theirs.value.to_numpy(), "quadrature": exact}
        result = pd.DataFrame(points, labels)
        result.loc["exact -2 log L"] = [*map(compute_deviance, points.values())]
        result["srlang error"] = found.standard_error
        result["nlme error"] = pd.Series(theirs.error.to_numpy(), labels)
        print(f"{name}\n{result.round(4).to_string(na_rep='')}\n")


class Law(NamedTuple):
    formula: str
    medians: dict[str, float]
    spreads: dict[str, float]  # of the logarithms
    times: list[float]
    noise: float

    def draw_values(self, random, count):
        return {
            name: median * np.exp(random.normal(0, self.spreads.get(name, 0), count))
            for name, median in self.medians.items()
        }

    def simulate(self, random, count):
        """Return a table of `count` subjects, and each row's value without noise."""
        subjects, t = np.repeat(np.arange(count), len(self.times)), np.tile(self.times, count)
        values = {name: each[subjects] for name, each in self.draw_values(random, count).items()}
        clean = evaluate(self.formula, t=t, **values)
        table = {"subject": subjects, "t": t, "y": random.normal(clean, self.noise)}
        return pd.DataFrame(table), clean

    def refit(self, table, **settings):
        domain = ", ".join(f"{name} > 0" for name in self.medians)
        constraints = f"random {', '.join(self.spreads)}\ndomain {domain}"
        options = {"view": "subject", "constraints": constraints, "params": self.medians}
        return srlang.refit(self.formula, table, "y", **options | settings)


EVEN, DOUBLING = [0.5, 1, 2, 3, 4, 5, 6.5, 8], [0.25, 0.5, 1, 2, 4, 8, 12, 24]
LAWS = {
    "decay": Law("a*exp(-k*t)", {"a": 10, "k": 0.35}, {"a": 0.3, "k": 0.25}, EVEN, 0.25),
    "decay to a floor": Law(
        "a*exp(-k*t) + c", {"a": 10, "k": 0.6, "c": 2}, {"a": 0.3, "k": 0.25}, EVEN, 0.2
    ),
    "saturation": Law("a*t/(k + t)", {"a": 20, "k": 2.5}, {"a": 0.25}, DOUBLING, 0.5),
    "rise": Law("a*(1 - exp(-k*t))", {"a": 7, "k": 0.45}, {"a": 0.2, "k": 0.3}, EVEN, 0.15),
    "power": Law("a*t^b", {"a": 3, "b": 0.7}, {"a": 0.35}, DOUBLING, 0.4),
    "logistic": Law(
        "a/(1 + exp(-k*(t - m)))", {"a": 50, "k": 1.1, "m": 3.5}, {"a": 0.2, "m": 0.15}, EVEN, 1.2
    ),
    "absorption": Law(
        "a*(exp(-k*t) - exp(-r*t))",
        {"a": 12, "k": 0.12, "r": 1.5},
        {"a": 0.2, "r": 0.4},
        DOUBLING,
        0.3,
    ),
}


def measure_coverage(arguments):
    random, hits = np.random.default_rng(0), {}
    for repeat, law in zip(range(1, arguments.repeats + 1), itertools.cycle(LAWS.values())):
        table, clean = law.simulate(random, arguments.subjects)
        model, new = (
            law.refit(table, fit_starts=1, loss="mse"),
            law.simulate(random, 20)[0].drop(columns="subject"),
        )
        found = model.parameter_table()
        medians, spreads = pd.Series(law.medians)[found.index], pd.Series(law.spreads)
        is_covered = medians.between(found.low, found.high)
        ends = found.loc[spreads.index]
        typical = evaluate(law.formula, t=new.t, **law.medians)
        outcomes = {
            "median of a random parameter": is_covered[spreads.index],
            "shared parameter": is_covered.drop(spreads.index),
            "spread": spreads.between(ends.spread_low, ends.spread_high),
            "the population's curve": typical.between(
                *np.tile(model.predict_interval(law.times, kind="confidence"), 20)
            ),
            "a new subject's measurement": new.y.between(
                *np.tile(model.predict_interval(law.times), 20)
            ),
            "a fitted subject's curve": pd.Series(clean).between(
                *model.predict_interval(table, kind="confidence")
            ),
            "a fitted subject's measurement": pd.Series(random.normal(clean, law.noise)).between(
                *model.predict_interval(table)
            ),
        }
        for name, outcome in outcomes.items():
            hits.setdefault(name, []).extend(outcome)
        if repeat % 35 == 0 or repeat == arguments.repeats:
            print(f"After {repeat} studies:")
            for name, each in hits.items():
                print(f"  {name:32} {np.mean(each):.1%} of {len(each):,}", flush=True)


def has_structure(model, law, random):
    """Whether `model` can draw the law's curves exactly, with no more parameters than it has."""
    if len(model.params) > len(law.medians):
        return False
    t, values = np.linspace(law.times[0], law.times[-1], 30), law.draw_values(random, 1)
    curve = {"t": t, "y": evaluate(law.formula, t=t, **values)}
    return srlang.refit(model, curve, "y", loss="mse").r2 > 1 - 1e-10


def measure_searches(arguments):
    rows = []
    for (name, law), seed in itertools.product(LAWS.items(), range(arguments.repeats)):
        random = np.random.default_rng([seed + arguments.seed, len(name)])
        table, (new, clean) = law.simulate(random, 12)[0], law.simulate(random, 500)
        search = srlang.fit(table, "y", view="subject", workers=1, progress=False, seed=seed)
        start = time.process_time()
        best, seconds = search.best, time.process_time() - start
        errors = [m.predict(new[["t"]]) - clean for m in (best, law.refit(table, fit_starts=1))]
        ratio = np.linalg.norm(errors[0]) / np.linalg.norm(errors[1])
        shared_count = (best.population_table().spread == 0).sum()
        is_found = has_structure(best, law, random)
        is_right = is_found and shared_count == len(law.medians) - len(law.spreads)
        rows.append((name, is_found, is_right, ratio, seconds, search.evaluations))
        print(*rows[-1][:3], f"{ratio:.2f} {seconds:.2f}s", search.evaluations, best.formula)
    columns = ["law", "structure", "and sharing", "error ratio", "report seconds", "evaluations"]
    result = pd.DataFrame(rows, columns=columns).set_index("law").astype(float)
    for summary in result.groupby("law").mean(), result.describe():
        print(summary.round(2).to_string())


def measure_time(_):
    law = LAWS["decay to a floor"]
    for count in 12, 250, 1000, 4000:  # the first one loads the kernels
        table, times = law.simulate(np.random.default_rng(0), count)[0], [time.process_time()]
        law.refit(table).parameter_table()
        times.append(time.process_time())
        options = {"view": "subject", "constraints": "shared c"}
        srlang.refit(law.formula, table, "y", **options).parameter_table()
        random, shared = np.diff([*times, time.process_time()])
        print(f"{count:5} subjects: {random:.1f} s with random, {shared:.1f} s with shared")


def main():
    parts = {
        "nlme": compare_with_nlme,
        "coverage": measure_coverage,
        "search": measure_searches,
        "time": measure_time,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--subjects", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
