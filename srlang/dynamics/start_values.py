"""Random starting values of a plausible size, by dimensional analysis of the equations.

The logarithm of each subexpression's size is linear in those of the parameters, the states and the
time scale. Terms of a sum have like sizes, a function's argument is near 1, and a rate is its state
over the time scale. A draw solves these equations, with random errors, by least squares, so the
starts follow any change of units.
"""

import math
from collections.abc import Sequence

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.trajectories import Trajectories
from srlang.expr.expression import Expr, Op
from srlang.expr.operators import OPERATORS, UnitRule, evaluate

# The weights of an equation that fixes a size, that suggests a hidden state's, and that breaks ties
_FIRM, _WEAK, _NEGLIGIBLE = 30.0, 0.2, 1e-3
_EXPONENTS = 0.5, 1.0, 1.0, 2.0, 4.0


class _SizeEquations:
    """Rows [coefficients of the parameters, the states and the time scale; constant] equal to 0."""

    def __init__(self, names: Sequence[str], data: Trajectories, exponent: float) -> None:
        self.basis = np.eye(len(names) + len(data.states) + 2)
        self.rows: list[Array] = []
        self.is_random: list[bool] = []
        self._parameters, self._exponent = dict(zip(names, self.basis, strict=False)), exponent
        self._variables = dict(zip(data.states, self.basis[len(names) :], strict=False))
        for name, values in zip(data.inputs, data.input_values.T, strict=True):
            self._variables[name] = self.make_constant(math.sqrt(np.mean(values**2)))

    def make_constant(self, value: float) -> Array:
        return self.basis[-1] * math.log(abs(value) if 0 < abs(value) < math.inf else 1)

    def add(self, row: Array, is_random: bool = True) -> None:
        self.rows.append(row)
        self.is_random.append(is_random)

    def measure_node(self, node: Expr, args: list[Array]) -> Array:
        """Return the log size of `node`, given those of its arguments, and add its equations."""
        if not args:
            table = self._parameters if node.op == Op.SHARED else self._variables
            is_named = node.op in (Op.SHARED, Op.VARIABLE)
            return table[node.name] if is_named else self.make_constant(node.value)
        operator, (first, last) = OPERATORS[node.op], (args[0], args[-1])
        match operator.units:
            case UnitRule.PRODUCT:
                return first + last
            case UnitRule.QUOTIENT:
                return first - last
            case UnitRule.FIXED_POWER:
                return first * float(operator.power)
            case UnitRule.POWER if last[:-1].any() or node.args[1].get_names():
                self.add(_FIRM * (last - self.make_constant(self._exponent)), is_random=False)
                return first * self._exponent
            case UnitRule.POWER:
                return first * np.nan_to_num(evaluate(node.args[1], {}), posinf=0, neginf=0)
            case UnitRule.SAME:
                if len(args) > 1:
                    self.add(first - last)
                return (first + last) / 2
            case UnitRule.PURE:
                self.add(last)
        return 0 * first


def draw_magnitudes(
    rates: Sequence[Expr],
    names: Sequence[str],
    data: Trajectories,
    known: Array,
    time_scales: Array,
    spread: float,
    generator: np.random.Generator,
) -> Array:
    """Return positive sizes [draw, parameters and states], one draw for each of `time_scales`.

    `known` has the sizes that are given, and NaN for the others. `spread` is the standard deviation
    of the logarithm of the ratio of two terms.
    """
    exponents = generator.choice(_EXPONENTS, len(time_scales))
    typical = np.exp(np.log(data.scales[data.is_measured.any(axis=0)]).mean())
    sizes = np.empty((len(time_scales), len(known)))
    for exponent in np.unique(exponents):
        equations = _SizeEquations(names, data, exponent)
        basis, time = equations.basis, equations.basis[-2]
        for state, rate in zip(basis[len(names) :], rates, strict=False):
            equations.add(rate.fold(equations.measure_node) - state + time)
        for index, size in enumerate(np.abs(known)):
            if size > 0:
                equations.add(_FIRM * (basis[index] - equations.make_constant(size)), False)
            elif index >= len(names):
                equations.add(_WEAK * (basis[index] - equations.make_constant(typical)), False)
            else:
                equations.add(_NEGLIGIBLE * basis[index], False)
        matrix, selected = np.array(equations.rows), exponents == exponent
        errors = generator.normal(0, spread, (selected.sum(), len(matrix))) * equations.is_random
        targets = errors - matrix[:, -1] - np.outer(np.log(time_scales[selected]), matrix[:, -2])
        solution = np.linalg.lstsq(matrix[:, :-2], targets.T)[0].T
        sizes[selected] = np.exp(solution.clip(-300, 300))
    return sizes
