"""Estimates, standard errors and profile intervals beside R's `nls`, `glm` and `glm.nb`.

It needs `Rscript` with MASS, and takes the tables from R's own packages.
"""

import io
import subprocess
import time
from typing import NamedTuple

import numpy as np
import pandas as pd

import srlang


class Case(NamedTuple):
    table: str  # an R expression for a data frame with the inputs and y
    fit: str  # an R expression in that data frame, d
    formula: str  # with parameters whose alphabetical order is that of R's
    options: dict


def define_nls(table, formula, start, **options):
    return Case(table, f"nls(y ~ {formula}, d, list({start}))", formula, {"loss": "mse"} | options)


QUINE = "with(quine, data.frame(e = 1*(Eth == 'N'), g = as.integer(Age), y = Days))"
CASES = {
    "BOD": define_nls(
        "with(BOD, data.frame(x = Time, y = demand))", "a*(1 - exp(-b*x))", "a=20, b=0.5"
    ),
    "Puromycin": define_nls(
        "with(Puromycin[1:12, ], data.frame(x = conc, y = rate))", "a*x/(b + x)", "a=200, b=0.1"
    ),
    "DNase": define_nls(
        "with(DNase[DNase$Run == 1, ], data.frame(x = conc, y = density))",
        "a/(1 + exp((b - log(x))/c))",
        "a=2, b=1.5, c=1",
    ),
    "wtloss": define_nls(
        "with(wtloss, data.frame(x = Days, y = Weight))", "a + b*2^(-x/c)", "a=90, b=95, c=120"
    ),
    "menarche": Case(
        "with(menarche, data.frame(x = Age, n = Total, y = Menarche))",
        "glm(cbind(y, n - y) ~ x, binomial, d)",
        "1/(1 + exp(-(a + b*x)))",
        {"loss": "binomial", "trials": "n"},
    ),
    "menarche, cloglog": Case(
        "with(menarche[1:20, ], data.frame(x = Age, n = Total, y = Menarche))",
        "glm(cbind(y, n - y) ~ x, quasibinomial('cloglog'), d)",
        "1 - exp(-exp(a + b*x))",
        {"loss": "binomial", "trials": "n"},
    ),
    "Insurance": Case(
        "with(Insurance, data.frame(h = Holders, g = as.integer(Group), "
        "x = as.integer(Age), y = Claims))",
        "glm(y ~ g + x + offset(log(h)), poisson, d)",
        "h*exp(a + b*g + c*x)",
        {"loss": "poisson"},
    ),
    "quine, quasi-Poisson": Case(
        QUINE, "glm(y ~ e + g, quasipoisson, d)", "exp(a + b*e + c*g)", {"loss": "poisson"}
    ),
    "quine, glm.nb": Case(
        QUINE, "glm.nb(y ~ e + g, d)", "exp(a + b*e + c*g)", {"loss": "negative_binomial"}
    ),
}


def run_r(case):
    """Return the table, and each parameter's value, error and limits, with the AIC."""
    script = (
        f"library(MASS); d <- {case.table}; m <- {case.fit}; write.csv(d, row.names = FALSE); "
        "cat('\\n'); s <- coef(summary(m)); limits <- suppressMessages(confint(m)); "
        "write.csv(cbind(s[, 1:2], limits, AIC(m)), row.names = FALSE)"
    )
    output = subprocess.run(
        ["Rscript", "-"], input=script, capture_output=True, text=True, check=True
    ).stdout
    return [pd.read_csv(io.StringIO(part)) for part in output.split("\n\n")]


def main():
    print("The largest differences from R: limits as a share of the interval's width.")
    for name, case in CASES.items():
        data, expected = run_r(case)
        values, errors, low, high, aic = expected.to_numpy(float).T
        model = srlang.refit(case.formula, data, "y", **case.options)
        start = time.process_time()
        table = model.parameter_table().sort_index()
        seconds = time.process_time() - start
        aic_gap = srlang.compare_models([model]).aic[0] - aic[0]
        limits = np.abs([table.low - low, table.high - high]) / (high - low)
        print(
            f"{name:22}estimates {np.abs(table.value / values - 1).max():.3%}, "
            f"errors {np.abs(table.standard_error / errors - 1).max():.3%}, "
            f"limits {limits.max():.2%}, AIC {aic_gap:+.3f}, "
            f"{seconds:.2f} s"
        )


if __name__ == "__main__":
    main()
