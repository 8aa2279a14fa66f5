"""The Gauss-Newton model of the loss around one set of parameters, and steps that minimise it."""

import math

import numpy as np

from srlang.compiled import Array, ArrayField, Float, Struct, inner

NO_INTERCEPT = -1


class Quadratic(Struct):
    theta = ArrayField(np.float64)
    loss = Float()
    # The lower triangle, row by row, of [J r]'[J r] for the Jacobian J and the residual r.
    gram = ArrayField(np.float64)
    # The offset subtracted from each column of J, which the intercept absorbs. Uncentred,
    # x = 1.7e9 + i could not be told from the intercept's column.
    centre = ArrayField(np.float64)

    def __init__(self, max_parameters: int) -> None:
        self.theta, self.centre = np.zeros((2, max_parameters + 1))
        self.gram = np.zeros((max_parameters + 1) * (max_parameters + 2) // 2)


@inner
def get_row_start(row: int) -> int:
    return (row * (row + 1)) >> 1


@inner
def solve_damped_step(
    model: Quadratic, active: Array, damping: float, factor: Array, step: Array
) -> float:
    """Write the damped step in the `active` parameters; return its predicted gain.

    LDL' with the gradient as the last row. A linearly dependent parameter gets a step of 0.
    """
    count, gram, predicted = len(active), model.gram, 0.0
    for i in range(count + 1):
        row, source = factor[get_row_start(i) :], gram[get_row_start(i) :]
        pivot = source[i] * (1 + damping)
        for j in range(i):
            earlier, entry = factor[get_row_start(j) :], source[j]
            for k in range(j):
                entry -= step[k] * earlier[k]
            step[j], row[j] = entry, entry * earlier[j]
            pivot -= entry * row[j]
        usable = i < count and active[i] and 1e-14 * source[i] < pivot < math.inf
        row[i] = 1 / pivot if usable else 0.0
    for i in range(count - 1, -1, -1):
        entry = factor[get_row_start(count) + i]
        for j in range(i + 1, count):
            entry -= factor[get_row_start(j) + i] * step[j]
        step[i] = entry if factor[get_row_start(i) + i] else 0.0
        slope, curvature = gram[get_row_start(count) + i], gram[get_row_start(i) + i]
        predicted += step[i] * (slope + damping * curvature * step[i]) if step[i] else 0.0
    return predicted
