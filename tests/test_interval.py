"""Interval arithmetic, against the IEEE 1788 test vectors and mpmath."""

import math
import re

import mpmath
import numpy as np
import pytest

from srlang.expr.expression import Op
from srlang.expr.operators import OPERATORS
from srlang.interval import enclose
from tests.prover_oracle import apply_exact
from tests.shared_data import get_shared_path

INF = math.inf
VECTOR_OPS = {op.name.lower(): op for op in OPERATORS} | {"sqr": Op.SQUARE, "pown": Op.POW}

INTERVAL_OPS = [op for op in OPERATORS if op not in (Op.POWER_LOG, Op.POWER_SIGN)]


def apply(op, a, b=(0, 0)):
    return enclose(int(op), *map(float, a), *map(float, b))


def read_interval(text):
    if text in ("empty", "entire"):
        return (INF, -INF) if text == "empty" else (-INF, INF)
    ends = [float.fromhex(end) if "x" in end.lower() else float(end) for end in text.split(",")]
    return ends[0], ends[-1]


def iter_vector_cases():
    text = get_shared_path("vectors/libieeep1788_elem.itl").read_text()
    for name, left, right in re.findall(r"^\s*(\w+) (.*)=(.*);", text, re.M):
        if name in VECTOR_OPS and "nai" not in left:
            *inputs, result = map(read_interval, re.findall(r"\[(.*?)\]", left + right))
            if name == "pown":
                inputs.append((float(left.split()[-1]),) * 2)
            yield name, inputs, result


def count_ulps(x, y):
    a, b = (int(np.float64(abs(v)).view(np.int64)) * (-1 if v < 0 else 1) for v in (x, y))
    return abs(a - b)


def test_the_ieee_1788_vectors_are_enclosed_within_8_ulp():
    cases = list(iter_vector_cases())
    assert len(cases) > 2500
    for name, inputs, (low, high) in cases:
        lo, hi, defined = apply(VECTOR_OPS[name], *inputs)
        case = (name, inputs, (low, high), (lo, hi))
        assert low > high or (lo <= low and high <= hi), case
        # The standard's pow leaves out negative bases and 0^0, which NumPy defines.
        if name == "pow" and inputs[0][0] <= 0 and (inputs[0][0] < 0 or inputs[1][0] <= 0):
            continue
        assert (lo > hi) == (low > high), case
        assert not defined or max(count_ulps(lo, low), count_ulps(hi, high)) <= 8, case


def make_random_interval(rng):
    kinds = [
        rng.integers(-4, 5, 2) / 2,
        rng.normal(0, 1, 2),
        rng.normal(0, 20) + rng.normal(0, 2, 2),
        rng.normal(0, 1, 2) * 10.0 ** rng.integers(-320, 300, 2),
    ]
    lo, hi = sorted(rng.choice(kinds[rng.integers(4)]) for _ in range(2))
    return (lo, lo) if rng.random() < 0.3 else (lo, hi)


@pytest.mark.parametrize("op", INTERVAL_OPS, ids=lambda op: op.name)
def test_every_value_is_enclosed(op):
    rng = np.random.default_rng(int(op))
    for _ in range(400):
        inputs = [make_random_interval(rng) for _ in range(OPERATORS[op].arity)]
        lo, hi, defined = apply(op, *inputs)
        for _ in range(5):
            point = [rng.choice([a, b, rng.uniform(a, b), np.clip(0, a, b)]) for a, b in inputs]
            with mpmath.workprec(2200 if op in (Op.ADD, Op.SUB) else 200):
                value = apply_exact(op, [mpmath.mpf(x) for x in point])
            assert not defined if value is None else lo <= value <= hi, (inputs, point)


@pytest.mark.parametrize(
    ("op", "inputs", "result"),
    [
        (Op.ADD, (0.5, 0.25), 0.75),
        (Op.MUL, (3, -7), -21),
        (Op.DIV, (3, -4), -0.75),
        (Op.SQRT, (4,), 2),
        (Op.CBRT, (-27,), -3),
        (Op.EXP, (0,), 1),
        (Op.LOG, (1,), 0),
        (Op.COS, (0,), 1),
        (Op.POW, (-3, 5), -243),
        (Op.POW, (2, -10), 1 / 1024),
        (Op.POW, (0, 0), 1),
        (Op.POWABS, (-9, 0.5), 3),
        (Op.AQ, (5, 0), 5),
    ],
)
def test_exact_results_stay_exact(op, inputs, result):
    assert apply(op, *((x, x) for x in inputs)) == (result, result, True)


def test_unbounded_and_partly_undefined_inputs():
    assert apply(Op.MUL, (0, 0), (-INF, INF)) == (0, 0, True)
    assert apply(Op.DIV, (1, 2), (0, INF)) == (0, INF, False)
    assert apply(Op.SQRT, (-1, 4)) == (0, 2, False)
    assert apply(Op.POW, (-2, -1), (0.25, 0.75)) == (INF, -INF, False)
    assert apply(Op.POW, (0, 1), (0, 1)) == (0, 1, False)  # it jumps at 0^0
