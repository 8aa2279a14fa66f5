"""What the operator table says of each operator, against its values.

The prover believes the table, so a kink, pole or jump that an entry leaves out must fail here.
"""

import numpy as np
import pytest

import srlang
from srlang.egraph.store import make_signature
from srlang.expr.expression import Op
from srlang.expr.operators import BY_ALIAS, BY_NAME, OPERATORS, UnitRule, evaluate, find_operator
from srlang.expr.tape import get_arity

LINE = np.arange(-4000, 4001) / 1000
EVERY_OPERATOR = pytest.mark.parametrize("operator", BY_NAME.values(), ids=BY_NAME)


def sweep_arguments(operator):
    """Each argument runs along LINE in turn, with the other fixed."""
    others = [np.full_like(LINE, other) for other in (0.5, 1.5)]
    points = [{"a": LINE, "b": other} for other in others]
    for point in points + [{"a": other, "b": LINE} for other in others if operator.arity == 2]:
        with np.errstate(all="ignore"):
            yield point, operator.value(*[*point.values()][: operator.arity])


def is_near_zero(location, point):
    values = np.ones_like(LINE) if location is None else evaluate(location, point)
    return np.abs(values) < 0.2


def test_every_op_has_an_entry_and_bits_of_its_own_in_the_e_graph():
    assert {op: o.arity for op, o in OPERATORS.items()} == {
        op: get_arity(op) for op in Op if get_arity(op)
    }
    bits = [1 << op for op in Op]
    bits += [make_signature(int(op), True) ^ 1 << op for op in Op if get_arity(op) == 2]
    assert len(set(bits)) == len(bits) and min(bits) > 0 and max(bits) < 2**63


@EVERY_OPERATOR
def test_an_operator_is_smooth_wherever_its_entry_does_not_say_otherwise(operator):
    assert {operator.poles, operator.kinks, operator.jumps} <= {None, operator.margin}
    for point, y in sweep_arguments(operator):
        inside = (operator.domain[0] <= point["a"]) & (point["a"] <= operator.domain[1])
        assert not np.isfinite(y[~inside]).any() or operator.op == Op.POW
        finite = inside & ~is_near_zero(operator.poles, point)
        assert ((operator.image[0] <= y) & (y <= operator.image[1]) & (abs(y) < 1e3))[finite].all()
        continuous = finite & ~is_near_zero(operator.jumps, point)
        smooth = continuous & ~is_near_zero(operator.kinks, point)
        with np.errstate(all="ignore"):
            assert (np.abs(np.diff(y)) < 0.11)[continuous[1:] & continuous[:-1]].all()
            assert (np.abs(np.diff(y, 4)) < 1e-5)[smooth[4:] & smooth[:-4]].all()
            if operator.corner:
                assert (operator.corner * np.diff(y, 2) > -1e-12).all()
            if operator.jumps and operator.units is not UnitRule.POWER:
                assert (np.diff(y) * np.diff(evaluate(operator.jumps, point)) >= 0).all()


@EVERY_OPERATOR
def test_the_prover_proves_no_shape_that_the_values_contradict(operator):
    a, b = "x", "0.5"
    formula = f"{operator.name}({', '.join([a, b][: operator.arity])})"
    formula = formula if operator.name.isidentifier() else f"{a} {operator.name} {b}"
    shapes = {"monotone_inc": (1, 1), "monotone_dec": (1, -1), "convex": (2, 1), "concave": (2, -1)}
    y = next(sweep_arguments(operator))[1]
    for shape, (order, sign) in shapes.items():
        if srlang.check(formula, f"{shape}(x) on [-4, 4]")[0]:
            assert (sign * np.diff(y, order) > -1e-12).all(), shape


@EVERY_OPERATOR
def test_a_change_of_units_does_what_the_unit_rule_says(operator):
    a, b, unit = np.float64(0.3), np.float64(0.7), 4.0
    scales = {
        UnitRule.SAME: (unit, unit, unit),
        UnitRule.PRODUCT: (unit, 3, unit * 3),
        UnitRule.QUOTIENT: (unit, 3, unit / 3),
        UnitRule.FIXED_POWER: (unit, 1, unit ** float(operator.power)),
        UnitRule.POWER: (unit, 1, unit**b),
        UnitRule.ANY: (unit, 1, 1),
    }
    if operator.units is not UnitRule.PURE:
        of_a, of_b, of_result = scales[operator.units]
        scaled = operator.value(*[a * of_a, b * of_b][: operator.arity])
        assert scaled == pytest.approx(of_result * operator.value(*[a, b][: operator.arity]))


def test_each_word_names_one_operator():
    words = [word for o in BY_NAME.values() for word in [o.name, *o.aliases.split()]]
    assert len(set(words)) == len(words) == len(BY_NAME) + len(BY_ALIAS)
    assert [find_operator(word).name for word in ("LN", "**", "×", "Max")] == [
        "log",
        "^",
        "*",
        "max",
    ]
    assert find_operator("abs_slope") is None
