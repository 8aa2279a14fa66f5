"""`simplify` against SymPy's, on formulas from the fronts of pyoperon runs.

python benchmarks/simplify.py DATA [--formulas 200]

Both results are sized by srlang's parser, in which x**2 is three nodes and square(x) two. So that
this does not favour us, a second figure counts our squares, cubes and reciprocals as SymPy writes
them. SymPy gets real symbols, and its input back when it runs out of time.
"""

import argparse
import itertools
import signal
import time
from pathlib import Path

import numpy as np
import pandas as pd
import sympy
from peers import call_operon

import srlang
from srlang.expr.export import to_sympy
from srlang.expr.expression import Op
from srlang.expr.operators import evaluate
from srlang.language import parse_formula

SYMBOLS = ["add,sub,mul,div", "add,sub,mul,div,exp,log,sqrt,square", "add,mul,div,pow,sin,tanh"]
FILES = [
    "symregg/beerlaw.csv",
    "symregg/nikuradse_1.csv",
    "symregg/supernovae.csv",
    "shape/I_6_20_noisy_train.csv",
    "shape/I_30_5_noisy_train.csv",
    "shape/cars_train.csv",
    "symregg/nikuradse_2.csv",
]
SYMPY_SECONDS = 1


def collect_front_formulas(directory):
    """Each formula of each front, with the inputs that it was fitted on."""
    for seed, (file, symbols) in enumerate(zip(itertools.cycle(FILES), itertools.cycle(SYMBOLS))):
        table = pd.read_csv(directory / file).to_numpy(float)[:300]
        inputs = {f"x{i}": column for i, column in enumerate(table[:, :-1].T, 1)}
        settings = {
            "allowed_symbols": symbols + ",constant,variable",
            "objectives": ["r2", "length"],
            "max_length": 20,
            "population_size": 300,
            "generations": 20,
            "optimizer_iterations": 5,
            "n_threads": 1,
            "random_state": seed,
        }
        index, *_ = call_operon("fit", table[:, :-1], table[:, -1], list(inputs), settings)
        for formula in call_operon("format_front", index, list(inputs)):
            yield formula, inputs


def raise_timeout(*_):
    raise TimeoutError


def simplify_with_sympy(expr):
    symbolic, start_time = to_sympy(expr), time.process_time()
    signal.setitimer(signal.ITIMER_VIRTUAL, SYMPY_SECONDS, 0.1)
    try:
        symbolic = sympy.simplify(symbolic)
    except TimeoutError:
        pass
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return time.process_time() - start_time, parse_formula(str(symbolic))


def measure(formula, inputs):
    expr = parse_formula(formula)
    ranges = (f"{name} in [{float(x.min())}, {float(x.max())}]" for name, x in inputs.items())
    domain, start_time = "domain " + ", ".join(ranges), time.process_time()
    ours = srlang.simplify(formula, constraints=domain)
    seconds = time.process_time() - start_time
    sympy_seconds, theirs = simplify_with_sympy(expr)
    before, after = (np.atleast_1d(evaluate(e, inputs)) for e in (expr, ours))
    finite = np.isfinite(before)
    change = np.where(finite, abs(after - before), 0).max() / abs(before[finite]).max(
        initial=1e-300
    )
    shorthands = sum(node.op in (Op.SQUARE, Op.CUBE, Op.RECIP) for node in ours.iter_nodes())
    return {
        "size": expr.size,
        "size, srlang": ours.size,
        "size, srlang without shorthands": ours.size + shorthands,
        "size, sympy": theirs.size,
        "numbers": count_numbers(expr),
        "numbers, srlang": count_numbers(ours),
        "numbers, sympy": count_numbers(theirs),
        "ms, srlang": 1e3 * seconds,
        "ms, sympy": 1e3 * sympy_seconds,
        "change": change,
    }


def count_numbers(expr):
    return sum(node.op == Op.NUMBER for node in expr.iter_nodes())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--formulas", type=int, default=200)
    options = parser.parse_args()
    signal.signal(signal.SIGVTALRM, raise_timeout)
    measure("x1*2 + x1/3", {"x1": np.arange(3.0)})  # both load their code
    cases = itertools.islice(collect_front_formulas(options.data), options.formulas)
    results = pd.DataFrame([measure(*case) for case in cases])
    print(results.drop(columns="change").agg(["mean", "median"]).T.round(1))
    print("grown:", (results["size, srlang"] > results["size"]).sum())
    print(
        f"largest change, relative to the largest value: {results['change'].max(skipna=False):.1e}"
    )
    print(f"faster by: {results['ms, sympy'].sum() / results['ms, srlang'].sum():.1f}")


if __name__ == "__main__":
    main()
