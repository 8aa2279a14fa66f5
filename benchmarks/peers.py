"""Running srlang and its peers on the same work, on one core, by the processor's clock."""

import json
import os
import pickle
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import srlang

_POLISHING = 0.25  # seconds kept back for `best`
_PEER_NAMES = {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow"}


@dataclass
class Result:
    seconds: float
    size: int
    formula: str
    predict: Callable

    def nmse(self, X, y):
        """In percent of the variance; a prediction that is not finite is infinitely wrong."""
        with np.errstate(all="ignore"):
            error = 100 * np.mean((self.predict(X) - y) ** 2) / np.var(y)
        return float(error) if np.isfinite(error) else np.inf


def compute_geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))


def to_peer_operators(operators):
    return [_PEER_NAMES.get(name, name) for name in operators.split()]


def warm_up(**options):
    """Load srlang's kernels, so that no timing includes that."""
    x = np.linspace(1, 2, 30)
    search = srlang.fit(x[:, None], x**2, evaluations=2500, progress=False, **options)
    return search.best


def run_srlang(X, y, seconds=None, **options):
    """The search and its best model. Reading the data and polishing count against `seconds`."""
    start_time = time.process_time()
    search = srlang.Search(X, y, workers=1, progress=False, **options)
    if seconds is None:
        search.run()
    while seconds and search.stop_reason != "exhausted":
        left = seconds - _POLISHING - (time.process_time() - start_time)
        if left < 0.005:
            break
        search.run(seconds=left)
    best = search.best
    return search, Result(time.process_time() - start_time, best.size, best.formula, best.predict)


@cache
def _start_operon():
    if not (python := os.environ.get("OPERON_PYTHON")):
        raise SystemExit("Set OPERON_PYTHON to a Python that has pyoperon. See docs/benchmarks.md.")
    server = Path(__file__).with_name("operon_server.py")
    return subprocess.Popen([python, server], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def call_operon(function_name, *arguments):
    """Call a function of operon_server.py, in the Python that OPERON_PYTHON names."""
    server = _start_operon()
    pickle.dump((function_name, *arguments), server.stdin, protocol=5)
    server.stdin.flush()
    return pickle.load(server.stdout)


def run_operon(X, y, operators, **settings):
    """pyoperon. Its size counts the weights on variables, as ours counts every node."""
    symbols = [name for name in to_peer_operators(operators) if name != "recip"]  # it has 1/x
    settings = {"max_evaluations": 2**62, "generations": 2**30, "n_threads": 1} | settings
    settings["allowed_symbols"] = ",".join([*symbols, "constant", "variable"])
    names = [str(name) for name in getattr(X, "columns", [])] or None
    index, seconds, size, formula = call_operon("fit", np.array(X), np.array(y), names, settings)
    return Result(seconds, size, formula, lambda X: call_operon("predict", index, np.array(X)))


_SYMREGG = """
import json, sys, time
import numpy as np
from symregg import SymRegg

X, y, settings = json.load(sys.stdin)
regressor, began = SymRegg(**settings), time.process_time()
regressor.fit(np.array(X), np.array(y))
print(time.process_time() - began, regressor.results["loss_train"].min())
"""


def run_symregg(python, X, y, operators, size, evaluations):
    """The paper's own program, which needs an older `python`. Returns its seconds and least MSE."""
    names = ",".join(to_peer_operators(operators)).replace("powabs", "powerabs")
    settings = {"gen": evaluations, "maxSize": size, "nonterminals": names}
    settings |= {"optIter": 100, "optRepeat": 2}
    job = json.dumps([np.asarray(X, float).tolist(), np.asarray(y, float).tolist(), settings])
    with TemporaryDirectory() as directory:  # it writes its data to the current one
        printed = subprocess.check_output(
            [python, "-c", _SYMREGG], input=job, text=True, cwd=directory
        )
    return tuple(map(float, printed.split()[-2:]))
