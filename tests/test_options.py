import dataclasses
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from srlang import SrlangError
from srlang.expr.expression import Op
from srlang.problem.options import DEFAULT_EVALUATIONS, SPECS, Options, OptionType


def test_every_option_is_described_and_its_default_is_plain():
    for spec in SPECS.values():
        assert spec.help.endswith(".")
        assert (spec.range is not None) == (spec.kind in (OptionType.INTEGER, OptionType.NUMBER))
    assert Options.create(**json.loads(json.dumps(dataclasses.asdict(Options())))) == Options()


def test_import_is_light():
    heavy = "{'numba', 'pandas', 'lark'}"
    code = f"import sys, srlang.problem.options, srlang.data; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_budget():
    assert Options().budget == (DEFAULT_EVALUATIONS, None)
    assert Options.create(seconds=3).budget == (None, 3.0)
    assert Options.create(evaluations=5).budget == (5, None)
    assert Options.create(evaluations=5, seconds=1).budget == (5, 1.0)


def test_values_become_plain():
    options = Options.create(
        evaluations=1e5,
        seed=np.uint64(2**63 - 1),
        progress=np.False_,
        method="NSGA2",
        checkpoint=Path("a.srlang"),
        start=["a*x", SimpleNamespace(formula="2*x")],
        workers=np.int8(3),
    )
    values = [options.evaluations, options.seed, options.progress, options.worker_count]
    assert json.dumps(values) == f"[100000, {2**63 - 1}, false, 3]"
    assert (options.method, options.checkpoint) == ("nsga2", "a.srlang")
    assert options.start == ("a*x", "2*x")
    assert options.replace(start="powabs(a, x)").start == ("powabs(a, x)",)


@pytest.mark.parametrize(
    "operators",
    ["+ * ^ exp", "exp,add, mul,**", "+*^ EXP +", ["pow", "+", "*", "exp"], {"+ *", "^", "exp"}],
)
def test_spellings_of_operators(operators):
    assert Options.create(operators=operators).operator_codes == (Op.EXP, Op.ADD, Op.MUL, Op.POW)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"maxsize": 5}, "Unknown option 'maxsize'. Did you mean 'max_size'"),
        ({"random_state": 5}, "mean 'seed'"),
        ({"n_jobs": 5}, "mean 'workers'"),
        ({"niterations": 5}, "mean 'evaluations'"),
        ({"constraint": ""}, "mean 'constraints'"),
        ({"method": "symreg"}, "Unknown method 'symreg'. Did you mean 'symregg'"),
        ({"method": None}, "'method' must be one of symregg"),
        ({"loss": "L1"}, "mean 'mae'"),
        ({"operators": "+ sine"}, "Unknown operator 'sine'.*mean 'sin'"),
        ({"operators": "+ abs_slope"}, "Unknown operator 'abs_slope'"),
        ({"operators": ""}, "'operators' must be"),
        ({"operators": [np.sin]}, "'operators' must be"),
        ({"max_size": 201}, "'max_size' must be a whole number from 1 to 200 .*, not 201"),
        ({"max_size": 7.5}, "whole number"),
        ({"population": None}, "not None"),
        ({"evaluations": True}, "not True"),
        ({"evaluations": "100"}, "not '100'"),
        ({"seconds": np.nan}, "not nan"),
        ({"seconds": np.inf}, "at most"),
        ({"seed": -1}, "at least 0"),
        ({"seed": 10**400}, "at most"),
        ({"workers": -1}, "None for the default"),
        ({"validation": 20}, "from 0 to 0.9"),
        ({"progress": "no"}, "True or False"),
        ({"start": [3]}, "'start' must be a formula"),
        ({"checkpoint": True}, "path"),
        ({"client": "cluster"}, "Client"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(SrlangError, match=message):
        Options.create(**options)
