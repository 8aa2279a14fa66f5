"""Problems beyond the papers': generated laws, Friedman's functions and scikit-learn's tables.

Every third problem of each kind is held out: no default was chosen by looking at it.
"""

from dataclasses import dataclass

import numpy as np
from sklearn import datasets

from srlang.expr.operators import evaluate
from srlang.language import parse_formula

LAWS = 30
ROWS = 500
# Factors such as physics is made of: {} is an input and # a constant.
_FACTORS = [
    *["{}", "1/{}"] * 3,
    *["square({})", "1/square({})", "sqrt({})"],
    *["({} + {})", "({} - {})", "1/({} + {})", "1/(# + {})", "(1 + #*{}/{})"],
    *["exp(-#*{})", "exp(-{}/{})", "log({}/{})", "sin({})", "sin({}*{}/2)"],
    *["sqrt(square({}) + square({}))", "1/(square({}) + square({}))", "1/(exp({}/{}) - 1)"],
    *["square({} - {})", "1/sqrt(1 + square({}/{}))"],
]


@dataclass
class Problem:
    name: str
    kind: str  # "exact", "noisy" or "real"
    held_out: bool
    X: np.ndarray
    y: np.ndarray
    test_X: np.ndarray
    test_y: np.ndarray  # without the noise, where we added it
    formula: str = ""


def generate_law(number):
    """A sum of one or two products of factors, in 2 to 9 inputs."""
    random = np.random.default_rng([1, number])
    inputs = 2 + number % 8
    names = [f"x{i + 1}" for i in range(inputs)]
    factors = []
    while names:
        factor = str(random.choice(_FACTORS))
        if factor.count("{}") <= len(names):
            used = [names.pop() for _ in range(factor.count("{}"))]
            factors.append(factor.format(*used).replace("#", f"{random.uniform(0.3, 1.5):.2f}"))
    cut = random.integers(1, len(factors)) if len(factors) > 1 and random.random() < 0.4 else 0
    terms = [part for part in (factors[:cut], factors[cut:]) if part]
    text = " + ".join("*".join([f"{random.uniform(0.5, 5):.2f}", *term]) for term in terms)
    return text.replace("*1/", "/"), inputs


def make_law_problem(number, noise, irrelevant, rows=ROWS):
    text, inputs = generate_law(number)
    random = np.random.default_rng([2, number])
    X = random.uniform(1, 3, (rows + ROWS, inputs + irrelevant))
    y = evaluate(parse_formula(text), {f"x{i + 1}": X[:, i] for i in range(inputs)})
    noisy = y + noise * y.std() * random.normal(size=len(y))
    name, kind = f"law {number} ({inputs}+{irrelevant})", "noisy" if noise else "exact"
    return Problem(name, kind, number % 3 == 2, X[:rows], noisy[:rows], X[rows:], y[rows:], text)


def _make_friedman(number):
    make = getattr(datasets, f"make_friedman{number}")
    X, y = make(2 * ROWS, random_state=number)
    noisy = y + 0.2 * y.std() * np.random.default_rng(number).normal(size=len(y))
    parts = X[:ROWS], noisy[:ROWS], X[ROWS:], y[ROWS:]
    return Problem(f"Friedman {number}", "noisy", number == 3, *parts)


def _load_real_tables():
    diabetes = datasets.load_diabetes(scaled=False)
    yield "diabetes", diabetes.data, diabetes.target
    for loader, column in [
        (datasets.load_wine, 0),
        (datasets.load_iris, 3),
        (datasets.load_breast_cancer, 6),
        (datasets.load_wine, 6),
        (datasets.load_breast_cancer, 21),
    ]:
        table = loader()
        name = f"{loader.__name__.removeprefix('load_')}: {table.feature_names[column]}"
        yield name, np.delete(table.data, column, axis=1), table.data[:, column]


def list_problems():
    found = [make_law_problem(n, 0.0, 5 * (n % 5 < 2)) for n in range(LAWS)]
    found += [make_law_problem(n, 0.1, 5 * (n % 5 >= 3)) for n in range(LAWS, LAWS + 15)]
    found += [_make_friedman(number) for number in (1, 2, 3)]
    for number, (name, X, y) in enumerate(_load_real_tables()):
        test = np.random.default_rng(number).random(len(y)) < 0.3
        found.append(Problem(name, "real", number % 3 == 2, X[~test], y[~test], X[test], y[test]))
    return found
