"""The rows in which relations are sought, with the target as one more variable."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, variable
from srlang.expr.operators import evaluate

TARGET = variable("\0target")  # no column has this name
MAX_ERROR = 1e-4  # relative, of a relation; it allows for a table with seven digits
_MAX_EXPONENT = 3


class RelationTable:
    """`values` is [variable, row], with the target last and no zeros."""

    def __init__(self, inputs: Mapping[str, Array], y: Array) -> None:
        self.columns, self.y = {**inputs, TARGET.name: y}, y
        self.variables = [*map(variable, self.columns)]
        self.values = np.array([*self.columns.values()])

    def evaluate(self, expr: Expr) -> Array:
        return evaluate(expr, self.columns) + np.zeros(len(self.y))

    def is_match(self, values: Array, expected: Array) -> bool:
        """Return whether `values` is defined on all rows, and equals `expected` on nearly all."""
        errors = np.abs(values / expected - 1)
        return bool(np.isfinite(errors).all() and np.quantile(errors, 0.9) < MAX_ERROR)


def has_target(expr: Expr) -> bool:
    return TARGET.name in expr.get_names()


def substitute(expr: Expr, leaf: Expr, value: Expr) -> Expr:
    return expr.map_leaves(lambda x: value if x.op == Op.VARIABLE and x.name == leaf.name else x)


@cache
def list_exponent_vectors(length: int, max_norm: int, is_signed: bool = True) -> Array:
    """Return the integer vectors up to the L1 norm `max_norm`, sorted by that norm."""
    choices = range(-_MAX_EXPONENT, _MAX_EXPONENT + 1) if is_signed else range(max_norm + 1)
    vectors, norms = np.zeros((1, 0), np.int8), np.zeros(1, int)
    for _ in range(length):
        masks = {k: norms + abs(k) <= max_norm for k in choices}
        vectors = np.vstack([np.insert(vectors[m], 0, k, axis=1) for k, m in masks.items()])
        norms = np.concatenate([norms[mask] + abs(k) for k, mask in masks.items()])
    return vectors[np.argsort(norms, kind="stable")]


def evaluate_monomials(exponents: Array, values: Array) -> Array:
    """Return [monomial, row] for `exponents[monomial, variable]` and `values[variable, row]`."""
    sizes = np.exp(exponents @ np.log(np.abs(values)))
    if values.min() > 0:
        return sizes
    return sizes * (1 - 2 * ((exponents % 2).astype(float) @ (values < 0) % 2))
