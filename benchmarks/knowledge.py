"""What stating units, a form or a symmetry gains, and what each statement costs.

python benchmarks/knowledge.py units DIRECTORY [--noise 0.1] [--seconds 10] [--every 1]
python benchmarks/knowledge.py forms [--evaluations 20000]
python benchmarks/knowledge.py speed

DIRECTORY holds feynman.csv. Time is that of the process, on one core.
"""

import argparse
import time
from argparse import Namespace

import numpy as np
import pandas as pd
from peers import warm_up
from srbench import search_for
from srbench_judges import is_refit_match, is_srbench_match
from srbench_laws import load

import srlang
from srlang.expr.operators import evaluate
from srlang.language import parse_formula
from srlang.problem.options import Options
from srlang.problem.problem import Problem
from srlang.search.engine import Engine

# Each law, and something true of it that falls short of the law. Inputs run from 1 to 3.
LAWS = [
    ("3*exp(-2/T)*c/(1.5 + c)", "form a*exp(-g(T))*h(c)"),
    ("2*c^1.5/(1 + 0.4*c^1.5)*T^0.7", "form g(c)*h(T)"),
    ("0.023*R^0.8*P^0.4 + 0.01", "form a + g(R)*h(P)"),
    ("4*s/(0.8 + s + s^2/3)*exp(-i/2)", "form s/g(s)*exp(-k*i)"),
    ("1.5*exp(-0.6*t)*cos(2*t) + 0.5*x^2", "form g(t) + h(x)"),
    ("x*y/(x + y + 0.5)", "form x*y/(g(x) + g(y))"),
    ("sqrt(x^2 + y^2 + 1.5*x*y)", "form sqrt(g(x, y) + g(y, x))"),
    ("2/(1 + exp(-3*(x - y)))", "form g(x - y)"),
    ("t*log(1 + 2*x/t)", "form t*g(x/t)"),
    ("5*(1 - exp(-0.7*t*c))", "form a*(1 - exp(-g(t, c)))"),
    ("1/(0.5*T^2 + 2/c)", "form 1/(g(T) + h(c))"),
    ("p*(1 + 0.3*p/T - 0.2*p^2/T^2)", "form p*(1 + g(p/T))"),
    ("exp(-(x - 2)^2/(0.5*t))/sqrt(t)", "form exp(-g(x)/t)*h(t)"),
    ("3*tanh(0.8*h/L)*sqrt(L)", "form sqrt(L)*g(h/L)"),
    ("0.5*v^2*(0.4 + 2.4/(v*d))", "form v^2*g(v*d)"),
    ("2*log(x + 0.5) - 1.2/y^1.5", "form g(x) + h(y)"),
    ("1.2*x^3/(exp(1.5*x/T) - 1)", "form x^3/g(x/T)"),
    ("4*a1/(1 + 2*a1 + 0.7*b1)", "form k*a1/(1 + g(a1) + h(b1))"),
    ("(1 + 0.5*n^(2/3))*exp(-1.5/T)", "form g(n)*exp(-E/T)"),
    ("2 + 3*(1 + (0.9*r)^2)^-0.35/T", "form a + g(r)/T"),
]
STATEMENTS = {
    "none": None,
    "units": "units y: m, a: m, b: m, c: s, d: s",
    "form": "form k*exp(-g(a, b))*h(c, d)",
    "let": "let total = a + b",
    "define": "define hill(x, k, n) = x^n/(k^n + x^n)",
    "constant": "constant k = 2.5",
    "uses": "uses a, b, c, d",
    "forbid": "forbid ?a^(?b^?c)\nforbid sin within sin, exp",
    "cost": "cost sin 5",
    "domain": "form k*g(a, b, c, d)\ndomain k in [0, inf]",
    "none, 3 views": None,
    "shared, 3 views": "form k*g(a, b, c, d)\nshared k",
}


def units(args):
    """The share of Feynman laws recovered with and without their units."""
    laws = load(args.directory, "feynman")[args.first :: args.every]
    laws = [law for law in laws if law.name in (args.laws or [law.name])]
    found = []
    for law in laws:
        for given in (True,) if args.only_with else (False, True):
            model, seconds = search_for(law, Namespace(**vars(args), units=given))
            verdicts = is_srbench_match(law, model.expr), is_refit_match(law, model.expr)
            found.append((given, *verdicts))
            marks = "".join("+" if verdict else "-" for verdict in verdicts)
            label = "units" if given else "     "
            print(f"{law.name:10} {label} {marks} {seconds:4.1f} s  {model.formula}", flush=True)
    table = pd.DataFrame(found, columns=["units", "by SRBench's rule", "by refitting"])
    print(f"\nOf {len(laws)} laws:\n{table.groupby('units').mean().round(3)}")


def forms(args):
    """The error beyond the data, up to twice their range, with and without a true form."""
    random, errors = np.random.default_rng(args.seed), []
    for text, statement in LAWS:
        law = parse_formula(text)
        near = pd.DataFrame({name: random.uniform(1, 3, 100) for name in law.get_names()})
        far = pd.DataFrame({name: random.uniform(1, 5, 2000) for name in law.get_names()})
        far = far[far.max(axis=1) > 3]
        y, truth = evaluate(law, near), evaluate(law, far)
        data = near.assign(target=y + 0.05 * y.std() * random.normal(size=len(y)))
        models = [_search(data, "target", given, args).best for given in (None, statement)]
        misses = [np.nan_to_num(model.predict(far) - truth, nan=np.inf) for model in models]
        errors.append([np.sqrt(np.mean(miss**2)) / truth.std() for miss in misses])
        print(f"{errors[-1][0]:8.3g} {errors[-1][1]:8.3g}  {text:36} {models[1]}", flush=True)
    without, given = np.median(errors, axis=0)
    print(f"\nMedian RMS error over the spread: {without:.3g} without, {given:.3g} with the form")


def speed(args):
    """Evaluations a second under each statement, on data that no small formula fits."""
    random = np.random.default_rng(args.seed)
    X = pd.DataFrame(random.uniform(1, 3, (300, 4)), columns=list("abcd"))
    y = X.a * np.sin(3 * X.c / X.d) ** 2 + X.b * np.log1p(X.a / X.b) + random.normal(0, 0.05, 300)
    base = 0.0
    for name, statement in STATEMENTS.items():
        data, options = X.assign(y=y), {}
        if "views" in name:
            data, options = data.assign(view=np.arange(300) % 3), {"view": "view"}
        options = Options.create(constraints=statement, workers=1, **options)
        engine = Engine(Problem.build(data, "y", options), guided=False)  # they have their own pace
        engine.advance(100, bool)
        start_time = time.process_time()
        engine.advance(100 + args.evaluations, bool)
        rate = args.evaluations / (time.process_time() - start_time)
        base = rate if statement is None else base
        print(f"{name:16} {rate:8,.0f} a second, {base / rate:4.2f} times the time", flush=True)


def _search(data, target, statement, args):
    options = {"workers": 1, "progress": False, "seed": args.seed, "evaluations": args.evaluations}
    return srlang.fit(data, target, constraints=statement, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("units", "forms", "speed"))
    parser.add_argument("directory", nargs="?")
    parser.add_argument("--noise", type=float, default=0.1, help="share of the target's RMS")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=10, help="for each law")
    parser.add_argument("--every", type=int, default=1, help="take every n-th law")
    parser.add_argument("--first", type=int, default=0, help="and begin with this one")
    parser.add_argument("--laws", nargs="+", help="only those of these names")
    parser.add_argument("--only-with", action="store_true", help="skip the runs without units")
    parser.add_argument("--evaluations", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warm_up()
    {"units": units, "forms": forms, "speed": speed}[args.what](args)


if __name__ == "__main__":
    main()
