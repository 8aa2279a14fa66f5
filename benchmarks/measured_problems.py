"""A generator of small, imperfect tables, from laws that are not in the prior's corpus."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.optimize import curve_fit
from scipy.stats import t as student

from srlang.expr.operators import evaluate
from srlang.language import parse_formula

# The inputs x, z and w lie in [0.3, 6]. The parameters a to d are drawn around 1.
LAWS = (
    """
a*log(1 + 2*b*x); a*x/sqrt(4*b + x^2); a*x/(b + x)^2; a*(1 + 3*b*x)*exp(-0.8*c*x)
a*x^2/(2*b + x); a + 0.4*b*x + 4*c*exp(-1.5*d*x); a/(0.5*b + sqrt(x)); a*exp(-b*sqrt(x))
a*x + 0.5*b/x^2; (a + b*sqrt(x))^2; a*x*log(12*b/x); a*x/(1 + 0.4*b*x^2)
a*(1 - exp(-0.2*b*x^2)); a + 4*b*x/(c + x); 0.2*a*x + 2*b*x/(0.5*c + x); a*sqrt(b + x)
a*x*(1 - exp(-2*b/x)); 3*a*sin(0.6*b*x)^2 + c; a + 0.1*b*x^3; a*exp(0.9*b*x - 0.15*c*x^2)
a*x/(2*b + z); a*x*exp(-0.4*b*z); 3*a*sqrt(x) + b*z; a*x*z/(b + x); a*x^(0.7*b)*exp(-0.3*c*z)
a*x + 0.3*b*z^2; a*z*log(1 + x) + 3*b; a*x*z/(2*b + w); a*x*sqrt(z)/w + 2*b; a*x + b*z*w
""".strip()
    .replace("\n", "; ")
    .split("; ")
)
LOW, HIGH, TEST_ROWS = 0.3, 6.0, 200


@dataclass(frozen=True)
class MeasuredProblem:
    law: str
    parameters: dict[str, float]
    units: dict[str, float]  # the factor on each column, the target y included
    table: pd.DataFrame
    noise_sizes: np.ndarray  # the standard deviation in each row
    noise_share: float
    is_proportional: bool
    outliers: list[int]
    clean_target: np.ndarray  # before the outliers were made

    @property
    def inputs(self):
        return parse_law(self.law)[1]

    def predict(self, table, *values):
        """Return the law on `table`, with its true parameters or with `values`."""
        parameters = dict(zip(self.parameters, values or self.parameters.values(), strict=True))
        columns = {name: table[name].to_numpy() / self.units[name] for name in self.inputs}
        return self.units["y"] * evaluate(parse_law(self.law)[0], columns | parameters)

    def get_noise_sizes(self, table):
        truth = np.abs(self.predict(table))
        return self.noise_share * truth if self.is_proportional else self.noise_sizes[0] + 0 * truth

    def draw_test_table(self, start=0.0, end=1.0):
        """Return rows within the data's ranges, but with x between these shares of its range."""
        random, ranges = np.random.default_rng(0), self.table.drop(columns="y").agg(["min", "max"])
        shares = {name: random.random(TEST_ROWS) for name in ranges}
        shares["x"] = np.linspace(start, end, TEST_ROWS)
        return pd.DataFrame({n: np.ptp(ranges[n]) * shares[n] + ranges[n]["min"] for n in ranges})

    def without_outliers(self):
        return replace(self, table=self.table.assign(y=self.clean_target), outliers=[])

    def fit_true_form(self, test_table):
        """Return the prediction and the 95% width of a fit that knows form, noise and outliers."""
        is_used = self.noise_sizes > 0
        is_used[self.outliers] = False
        rows, truth = self.table[is_used], [*self.parameters.values()]
        values, covariance = curve_fit(
            lambda _, *values: self.predict(rows, *values),
            None,
            rows.y,
            truth,
            self.noise_sizes[is_used],
            maxfev=100_000,
        )
        mean, steps = self.predict(test_table, *values), np.diag(1e-6 * values)
        slopes = np.array([self.predict(test_table, *values + step) - mean for step in steps])
        slopes /= steps.diagonal()[:, None]
        errors = np.sqrt(np.einsum("in,ij,jn->n", slopes, covariance, slopes))
        return mean, 2 * student.ppf(0.975, len(rows) - len(truth)) * errors


def parse_law(law):
    """Return the expression, its inputs and its parameters."""
    expr = parse_formula(law)
    return (
        expr,
        [n for n in "xzw" if n in expr.get_names()],
        [n for n in "abcd" if n in expr.get_names()],
    )


def draw_design(random, row_count):
    """Return x on an even, clustered or logarithmic design, in a quarter of cases replicated."""
    replicates = random.choice([2, 3]) if row_count >= 18 and random.random() < 0.25 else 1
    count, design = -(-row_count // replicates), random.integers(3)
    if design == 2:
        centres = np.linspace(LOW, HIGH, 5)[np.arange(count) % 5]
        x = np.abs(random.normal(centres, 0.3) - LOW) + LOW
    else:
        x = (np.linspace, np.geomspace)[design](LOW, HIGH, count)
    return np.sort(np.repeat(x, replicates))[:row_count]


def draw_problem(seed):
    random, law = np.random.default_rng([20, seed]), LAWS[seed % len(LAWS)]
    _, inputs, names = parse_law(law)
    row_count = round(np.exp(random.uniform(np.log(8), np.log(200))))
    unused = ["u", "v"][: random.choice([0, 0, 0, 1, 2])]
    columns = {name: random.uniform(LOW, HIGH, row_count) for name in [*inputs, *unused]}
    columns["x"] = draw_design(random, row_count)
    parameters = {name: float(np.exp(random.uniform(-0.4, 0.4))) for name in names}
    with np.errstate(all="ignore"):
        at_zero = evaluate(parse_law(law)[0], columns | parameters | {"x": 0 * columns["x"]})
    if random.random() < 0.25 and not at_zero.any():
        columns["x"][0] = 0  # a blank
    units = {name: 10 ** random.uniform(-2, 3) for name in [*columns, "y"]}
    with np.errstate(all="ignore"):
        truth = units["y"] * evaluate(parse_law(law)[0], columns | parameters)
    share, is_proportional = 10 ** random.uniform(-2, -1), random.random() < 0.5
    sizes = share * (np.abs(truth) if is_proportional else np.full(row_count, np.abs(truth).mean()))
    y = random.normal(truth, sizes)
    if random.random() < 0.5:  # the last digit is within a factor of 3 of the usual noise
        y = y.round(-round(np.log10(np.median(sizes))))
    clean, count = y.copy(), random.choice([0, 0, 1, 1, 2]) * (row_count >= 12)
    eligible = np.flatnonzero(np.abs(y) > 12 * sizes) if count else []
    outliers = sorted(random.permutation(eligible)[:count].tolist())
    for row in outliers:  # a misplaced decimal point, or a wrong leading digit
        shift = random.choice([-1, 1]) * max(
            random.uniform(0.3, 1) * np.ptp(truth), 12 * sizes[row]
        )
        y[row] = random.choice([y[row] * 10, y[row] / 10, y[row] + shift])
    table = pd.DataFrame({name: units[name] * x for name, x in columns.items()} | {"y": y})
    return MeasuredProblem(
        law, parameters, units, table, sizes, share, is_proportional, outliers, clean
    )
