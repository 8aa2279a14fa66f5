"""What each loss and option costs, and the speed of `predict`, `save` and `load`.

python benchmarks/features.py

"Per row" is the optimiser's cost for one step on a fixed formula, with the loss's link around it.
"Per formula" is a whole short search, so it also shows how many steps the fits take. Times are
CPU seconds, except that saving and loading go by the clock, since they wait for the disk.
"""

import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import srlang
from srlang.expr.tape import to_tape
from srlang.fitting.formula_fit import fit_starts
from srlang.fitting.losses import CORE
from srlang.fitting.optimiser import OptimiserOptions
from srlang.problem.user_formulas import parse_user_formula

ROWS, SEARCH_ROWS, STARTS, EVALUATIONS = 2048, 500, 400, 3000
FITTED = "a*x1/(b + x1) + c*exp(d*x2)"
SETTINGS = {
    "mse": {},
    "relative": {"loss": "relative"},
    "log": {"loss": "log"},
    "huber": {"loss": "huber"},
    "own square": {"loss": "error*(f - y)^2"},
    "own abs": {"loss": "error*abs(f - y)"},
    "mae": {"loss": "mae"},
    "gaussian": {"loss": "gaussian"},
    "poisson": {"loss": "poisson"},
    "bernoulli": {"loss": "bernoulli"},
    "sigma": {"sigma": "error"},
    "sigma of x": {"sigma": {"y": "error", "x1": 0.05, "x2": 0.05}},
    "groups": {"validation": "run"},
    "validation": {"validation": 0.25},
    "max_params": {"max_params": 3},
    "4 views": {"view": "run"},
}
PREDICTED = ["2.5*x1 + 1", "3*x1/(0.7 + x1) - 0.2*x2", "1.5*exp(-0.3*x1)*sin(2*x2) + sqrt(x1*x2)"]


def measure_seconds(action, repeat=5, timer=time.process_time):
    return min(timeit.repeat(action, timer=timer, number=1, repeat=repeat))


def create_search(rows, **options):
    random = np.random.default_rng(0)
    x1, x2 = random.uniform(1, 4, (2, rows))
    mean, error = 3 * x1 / (0.7 + x1) + np.log(x2) ** 2, random.uniform(0.02, 0.1, rows)
    y = {"poisson": random.poisson(mean), "bernoulli": random.random(rows) < mean / 5}
    y = y.get(options.get("loss"), random.normal(mean, error))
    data = pd.DataFrame({"x1": x1, "x2": x2, "error": error, "run": np.arange(rows) % 4, "y": y})
    options = {"loss": "mse"} | options
    search = srlang.Search(data, "y", features="x1, x2", workers=1, progress=False, **options)
    search.engine.warm_up()
    return search


def time_per_row(options):
    problem = create_search(ROWS, **options).problem
    core = parse_user_formula(FITTED, problem.data)
    tape = to_tape(
        problem.loss.link.map_leaves(lambda x: core if x == CORE else x), problem.data.features
    )
    starts = np.full((STARTS, problem.views, 4), 0.2)
    # With bounds no parameter is solved for apart, so one step is always two passes over the rows.
    bounds = np.repeat([[-1e9], [1e9]], 4, axis=1)
    taken = measure_seconds(
        lambda: fit_starts(
            problem.all_rows, tape, starts, OptimiserOptions(steps=1), bounds=bounds
        ),
        repeat=9,
    )
    return taken / (2 * STARTS * ROWS)


def time_per_formula(options):
    search = create_search(SEARCH_ROWS, **options)
    return measure_seconds(lambda: search.run(EVALUATIONS), repeat=1) / EVALUATIONS


def time_losses_and_options():
    print(f"{'':12}{'per row':>18}{'per formula':>21}    (target: per row at most 2x)")
    plain = None
    for name, options in SETTINGS.items():
        row, formula = time_per_row(options), time_per_formula(options)
        plain = plain or (row, formula)
        print(
            f"{name:12}{row * 1e9:8.1f} ns {row / plain[0]:5.2f}x"
            f"{formula * 1e6:11.0f} us {formula / plain[1]:5.2f}x"
        )


def time_prediction():
    print("\npredict on a million rows, as a ratio to NumPy's time (target: at most 1)")
    columns = dict(
        zip(["x1", "x2"], np.random.default_rng(0).uniform(1, 4, (2, 10**6)), strict=True)
    )
    frame = pd.DataFrame(columns)
    for formula in PREDICTED:
        model = srlang.refit(formula, frame[:50].assign(y=1.0), "y")
        ours = measure_seconds(lambda model=model: model.predict(frame), repeat=15)
        theirs = measure_seconds(
            lambda formula=formula: eval(formula, vars(np) | columns), repeat=15
        )
        print(f"{formula:45}{ours * 1e3:6.1f} ms {ours / theirs:5.2f}x")


def time_saving():
    print("\n50,000 evaluations (target: under 1 s each)")
    search = create_search(100).run(50_000)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "search.srlang"
        for cache in True, False:
            save = measure_seconds(lambda c=cache: search.save(path, cache=c), 2, time.perf_counter)
            load = measure_seconds(lambda: srlang.load(path), 2, time.perf_counter)
            size = path.stat().st_size / 1e6
            print(f"cache={cache!s:6} save {save:5.2f} s  load {load:5.2f} s  {size:5.1f} MB")


if __name__ == "__main__":
    time_losses_and_options()
    time_prediction()
    time_saving()
