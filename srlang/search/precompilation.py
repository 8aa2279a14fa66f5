"""On a machine's first search, a second process compiles the kernels that fit formulas."""

import gc
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
lazy from joblib import cpu_count

from srlang.data import Data
from srlang.expr.expression import Op, number
from srlang.expr.tape import to_tape
from srlang.fitting import presets
from srlang.fitting.formula_fit import fit_formula, score_predictions
from srlang.fitting.jacobian import JacobianEvaluator
from srlang.fitting.probes import Probes
from srlang.interval import enclose
from srlang.problem.complexity import count_missing_scales
from srlang.problem.options import Options
from srlang.problem.problem import Problem
from srlang.search.batch import Batch
from srlang.search.evaluator import Evaluator
from srlang.search.guides.sample import ErrorScale, LawSample
from srlang.search.guides.term_fit import TermFit
from srlang.search.methods.method import Method

_TIMEOUT = 60.0  # seconds, after this process has compiled its own share


@contextmanager
def compile_in_background() -> Iterator[None]:
    """Fill the kernel cache in a subprocess. If that fails, kernels compile on first call."""
    child = None
    with suppress(OSError):
        if cpu_count() > 1 and sys.executable:
            command = [
                sys.executable,
                "-P",
                "-c",
                f"import {__name__} as m; m.compile_fitting_kernels()",
            ]
            entries = [str(entry) for entry in (Path(__file__).parents[2], *sys.path) if entry]
            devnull = subprocess.DEVNULL
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(entries)}
            child = subprocess.Popen(command, stdout=devnull, stderr=devnull, env=environment)
    try:
        yield
        if child:
            with suppress(subprocess.TimeoutExpired):
                child.wait(_TIMEOUT)
    finally:
        if child:
            child.kill()
            child.wait()


def compile_fitting_kernels() -> None:
    """Compile the kernels that fit formulas. They share no code with the e-graph or the prover."""
    gc.disable()  # the process ends soon, and numba's many objects make each collection slow
    problem = _build_example_problem()
    Evaluator(problem, Method.make_policy(problem), Probes()).evaluate(Batch(1), 0)
    one = to_tape(number(1), ())
    fit_formula(problem.all_rows, one, np.empty((1, 0)), presets.for_evaluation())
    JacobianEvaluator(number(1), {}, [0, 1]).evaluate(np.zeros(0))
    compile_small_kernels(reversed)


def compile_small_kernels(order: Callable[[Any], Any] = iter) -> None:
    """Compile the kernels of guides and reports. Two processes take them in opposite orders."""
    problem, one = _build_example_problem(), to_tape(number(1), ())
    y = problem.data.y
    sample = LawSample(["x"], problem.data.X.T, y, np.ones(len(y)), ErrorScale.LOG)
    calls = [
        partial(enclose, int(Op.ADD), 0.0, 0.0, 0.0, 0.0),
        partial(problem.space.compute_complexity, one),
        partial(count_missing_scales, one),
        partial(score_predictions, problem.all_rows, y),
        lambda: TermFit(sample, sample.fit_power_law(np.ones(len(y)))).optimise(1),
    ]
    with np.errstate(all="ignore"):
        for call in order(calls):
            call()


def _build_example_problem() -> Problem:
    x = np.arange(1.0, 5.0)
    data = Data(("x",), "y", x[:, None], x**2)
    return Problem.build(data, None, Options.create(loss="mse", workers=1))
