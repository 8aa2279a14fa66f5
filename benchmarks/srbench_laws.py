"""The laws of the Feynman, Strogatz, SRSD, LSR-Transform and GECCO suites, and their rows."""

import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from srlang.expr.expression import Expr
from srlang.expr.operators import evaluate
from srlang.language import parse_formula

SUITES = ("feynman", "strogatz", "srsd-easy", "srsd-medium", "srsd-hard", "lsr", "gecco")
BASE_UNITS = ("m", "s", "kg", "K", "V")


@dataclass(frozen=True)
class Law:
    name: str
    formula: Expr
    held_out: bool  # every third law of a suite, on which nothing is tuned
    ranges: dict = field(default_factory=dict)  # how to draw each input, unless there is a table
    table: pd.DataFrame | None = None
    units: str | None = None  # a `units` line for the inputs and "target"
    derived: dict = field(default_factory=dict)  # formulas of the inputs that are not drawn

    def inputs(self, rows, seed):
        """Rows on which the law is finite. A suite with a table has only that."""
        if self.table is not None:
            return self.table
        random = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        X = pd.DataFrame({n: _draw(random, 4 * rows, **how) for n, how in self.ranges.items()})
        if self.derived:
            X = X.assign(**{name: evaluate(f, X) for name, f in self.derived.items()})
            X = X[sorted(self.formula.get_names())]
        return X[np.abs(self.values(X)) < 1e100].head(rows).reset_index(drop=True)

    def values(self, X):
        with np.errstate(all="ignore"):
            return evaluate(self.formula, {name: X[name].to_numpy() for name in X})

    def data(self, rows, noise=0.0, seed=0):
        """With the column "target". Noise is that share of its root mean square, as in SRBench."""
        X = self.inputs(rows, seed)
        y, random = self.values(X), np.random.default_rng([seed, 1])
        return X.assign(target=y + noise * np.sqrt(np.mean(y**2)) * random.normal(size=len(y)))


def load(directory, suite):
    """The laws of one suite, from the directory with feynman.csv, srsd.csv and strogatz/."""
    directory = Path(directory)
    if suite == "feynman":
        return [_load_feynman(row) for row in pd.read_csv(directory / "feynman.csv").itertuples()]
    if suite == "strogatz":
        index = pd.read_csv(directory / "strogatz" / "index.csv")
        return [_load_strogatz(row, directory / "strogatz") for row in index.itertuples()]
    if suite == "lsr":
        rows = pd.read_csv(directory / "lsr_transform.csv").itertuples()
        return [_load_lsr_transform(row) for row in rows]
    if suite == "gecco":
        rows = pd.read_csv(directory / "gecco2022" / "index.csv").itertuples()
        return [_load_gecco(row, directory / "gecco2022") for row in rows if "exact" in row.name]
    rows = pd.read_csv(directory / "srsd.csv").itertuples()
    return [_load_srsd(row) for row in rows if f"srsd-{row.set}" == suite]


def _parse_uniform_ranges(text):
    return {name: {"low": low, "high": high} for name, (low, high) in json.loads(text).items()}


def _load_lsr_transform(row):
    """A Feynman law solved for one of its inputs, so that its old target is an input."""
    ranges = _parse_uniform_ranges(row.feynman_ranges)
    derived = {row.feynman_target: _parse(row.feynman_formula, ranges)}
    formula = _parse(row.formula, [*ranges, *derived])
    return Law(row.name, formula, _is_third(row), ranges, derived=derived)


def _load_gecco(row, directory):
    table = pd.read_csv(directory / f"{row.name}_train.csv.gz").drop(columns="y")
    return Law(row.name, _parse(row.formula, table.columns), _is_third(row), table=table)


def _load_feynman(row):
    ranges = _parse_uniform_ranges(row.ranges)
    powers = json.loads(row.units_m_s_kg_T_V)
    units = {name: _format_unit(powers[name]) for name in ranges} | {
        "target": _format_unit(powers[row.target])
    }
    line = "units " + ", ".join(f"{name}: {unit}" for name, unit in units.items())
    return Law(row.name, _parse(row.formula, ranges), _is_third(row), ranges, units=line)


def _load_strogatz(row, directory):
    table = pd.read_csv(directory / row.file).drop(columns=row.target)
    return Law(row.name, _parse(row.formula, table.columns), _is_third(row), table=table)


def _load_srsd(row):
    ranges = json.loads(row.ranges)
    return Law(row.name, _parse(row.formula, ranges), _is_third(row), ranges)


def _is_third(row):
    return row.Index % 3 == 2


def _parse(text, names):
    for theirs, ours in ("**", "^"), ("arc", "a"), ("ln(", "log("), ("cot(", "1/tan("):
        text = text.replace(theirs, ours)
    return parse_formula(text, names)


def _format_unit(powers):
    parts = (f"{unit}^{power:g}" for unit, power in zip(BASE_UNITS, powers, strict=True) if power)
    return "*".join(parts) or "1"


def _draw(random, count, low, high, dist="uniform", sign="positive", symbol=""):
    if dist == "uniform":
        return random.uniform(low, high, count)
    if dist == "integer_high_exclusive":
        return random.integers(int(low), int(high), count).astype(float)
    signs = {"positive": [1], "negative": [-1], "both": [-1, 1]}[sign]
    return np.exp(random.uniform(np.log(low), np.log(high), count)) * random.choice(signs, count)
