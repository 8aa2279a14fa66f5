"""Small inputs on which symbolic regression tends to go wrong, each with five draws of its noise.

python -m benchmarks.pitfalls --data DIRECTORY [--draws 5] [--only WORD,...]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from scipy.signal import savgol_filter

import srlang
from benchmarks.textbook import historical, is_the_law, nist
from srlang.expr.operators import evaluate
from srlang.language import parse_formula
from srlang.ui.display import format_formula


def make_law_case(formula, columns, numbers, noise=0.0, share=0.0, among=1, **options):
    """A case: `best`, or one of the first `among` candidates, is this law."""

    def case(random, _):
        inputs = columns(random) if callable(columns) else columns
        clean = pd.DataFrame(inputs | {"y": evaluate(parse_formula(formula), inputs)})
        data = clean.assign(y=random.normal(clean.y, noise + share * abs(clean.y)))
        return (
            data,
            options,
            lambda s: any(is_the_law(m, clean, numbers) for m in s.candidates[:among]),
        )

    return case


def make_published_case(suite, name, **extra):
    def case(_, directory):
        _, data, options, clean, numbers, _ = next(p for p in suite(directory) if p[0] == name)
        return data, options | extra, lambda search: is_the_law(search.best, clean, numbers)

    return case


def levelling(_, directory):
    def is_correct(search):
        curve = search.best.predict(np.linspace(1, 10, 10))
        return (np.diff(curve) > 0).all() and (np.diff(curve, 2) < 0).all()

    return directory / "nist" / "BoxBOD.csv", {"target": "y"}, is_correct


def predator_and_prey(random, _):
    times = np.linspace(0, 30, 600)

    def slopes(_, z):
        return z[0] * (1.1 - 0.4 * z[1]), z[1] * (0.1 * z[0] - 0.4)

    exact = solve_ivp(slopes, (0, 30), [10, 5], t_eval=times, rtol=1e-9).y
    u, v = measured = exact * random.normal(1, 0.02, exact.shape)
    slope = savgol_filter(measured[0], 15, 3, deriv=1, delta=times[1])
    clean = pd.DataFrame({"u": u, "v": v, "y": u * (1.1 - 0.4 * v)})
    return clean.assign(y=slope), {}, lambda search: is_the_law(search.best, clean, 2)


def bodyfat(random, directory):
    table = pd.read_csv(directory / "tables" / "560_bodyfat.csv.gz").sample(
        frac=1, random_state=random
    )
    train, test = table[: len(table) * 3 // 4], table[len(table) * 3 // 4 :]

    def is_correct(search):
        return np.mean((search.best.predict(test) - test.target) ** 2) < 0.02 * np.var(test.target)

    return train, {"target": "target"}, is_correct


def make_uniform_sampler(names, rows, low=0.0, high=1.0):
    return lambda random: {name: random.uniform(low, high, rows) for name in names}


def make_grid(*arguments, spacing=np.linspace):
    return {"x": spacing(*arguments)}


CASES = {
    "power law": make_law_case(
        "3*x^-1.7", make_grid(1, 1e5, 30, spacing=np.geomspace), 2, share=0.15
    ),
    "Planck": make_law_case(
        "1.4745e-50*x^3/(exp(1.761e-11*x) - 1)", make_grid(3e10, 6e11, 60), 2, share=0.005
    ),
    "one wave": make_law_case("0.63*sin(0.2618*x - 1.85)", make_grid(0, 23, 24), 3, 0.03),
    "two decays": make_law_case(
        "3*exp(-35*x) + 1.2*exp(-2.5*x) + 0.4", make_grid(0, 1.2, 200), 5, 0.005
    ),
    "few rows": make_law_case("5200 + 2200*exp(-2.5*x)", make_grid(0, 0.9, 8), 3, 40, among=5),
    "determinant": make_law_case("(a*d - b*c)^3", make_uniform_sampler("abcd", 30), 0),
    "fast wave": make_law_case("sin(1.83*x)", make_uniform_sampler("x", 200, 0, 100), 1),
    "Rat42": make_published_case(nist, "Rat42"),
    "Rat42 with bars": make_published_case(nist, "Rat42", sigma=1.2),
    "BoxBOD": levelling,
    **{name: make_published_case(historical, name) for name in ("leavitt", "bode", "schechter")},
    "correlated errors": predator_and_prey,
    "bodyfat": bodyfat,
    "step": make_law_case(
        "1 + 2*step(x - 0.4)", make_uniform_sampler("x", 100), 3, operators="+ - * / step"
    ),
    "min": make_law_case("min(a, b)", make_uniform_sampler("ab", 100), 0, operators="+ - * / min"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--only", type=lambda text: text.split(","), default=[""])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name, case in CASES.items():
        for draw in range(arguments.draws * any(word in name for word in arguments.only)):
            data, options, is_correct = case(np.random.default_rng(draw), arguments.data)
            search = srlang.fit(data, seed=draw, workers=1, progress=False, **options)
            verdict = "right" if is_correct(search) else "WRONG"
            print(f"{name:18} {verdict}  {format_formula(search.best)}", flush=True)
