"""Linear conservation laws, met by construction: each rate enters the equations in balance."""

from collections.abc import Iterator, Sequence
from itertools import islice, product

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.discovery.equation import Equation, add_terms, get_shape
from srlang.expr.expression import Expr, Op, number
from srlang.expr.operators import evaluate
from srlang.inference.rate_law_prior import split_rate, split_signed_terms
from srlang.language.system_claims import Conserved, SystemConstraints
from srlang.proving.constraints.calculus import differentiate_expr

_MAX_VARIANTS = 6
_TOLERANCE = 1e-10

type Terms = dict[int, Expr]  # one rate's signed term in each equation that has it


def find_conserved_weights(constraints: SystemConstraints) -> Array:
    """Return [law, state]: the weights of each hard `conserved` sum of a first-order system."""
    states, laws = constraints.variables.states, []
    for claim in constraints.stated if constraints.variables.order == 1 else ():
        if isinstance(claim, Conserved) and claim.weight is None:
            partials = [differentiate_expr(claim.quantity, name) for name in states]
            if not any(each.get_names() or each.get_names(Op.SHARED) for each in partials):
                laws.append([float(evaluate(each, {})) for each in partials])
    return np.reshape(laws, (-1, len(states)))


def balance_equations(equations: Sequence[Equation], weights: Array) -> Iterator[list[Equation]]:
    """Yield systems near `equations` whose weighted sums vanish identically.

    A rate that no other equation balances is either dropped or given to one more equation.
    """
    rates: dict[object, Terms] = {}
    for index, equation in enumerate(equations):
        for position, (sign, term) in enumerate(split_signed_terms(equation.form)):
            key: object = split_rate(get_shape(term)).factors
            key = (index, position) if index in rates.get(key, ()) else key
            rates.setdefault(key, {})[index] = term if sign > 0 else -term
    values = {name: value for each in equations for name, value in each.values.items()}
    options = [_list_balanced_terms(terms, weights) for terms in rates.values()]
    for choice in islice(product(*options), _MAX_VARIANTS):
        forms = [add_terms(t[n] for t in choice if n in t) for n in range(len(equations))]
        yield [Equation(f, {n: values[n] for n in f.get_names(Op.SHARED)}) for f in forms]


def _list_balanced_terms(terms: Terms, weights: Array) -> list[Terms]:
    if balanced := _balance_terms(terms, [*terms], weights):
        return [balanced]
    others = (index for index in range(weights.shape[1]) if index not in terms)
    extended = [*filter(None, (_balance_terms(terms, [*terms, n], weights) for n in others))]
    return [*(extended or [_balance_terms(terms, [*range(weights.shape[1])], weights)]), {}]


def _balance_terms(terms: Terms, holders: list[int], weights: Array) -> Terms:
    """Solve the laws for the last `holders`. The other terms must keep their common factors."""
    holders = sorted(holders, key=lambda index: index not in terms)
    dependent: list[int] = []
    for index in reversed(holders):
        if np.linalg.matrix_rank(weights[:, [*dependent, index]]) > len(dependent):
            dependent.append(index)
    balanced = {n: terms[n] for n in holders if n not in dependent and n in terms}
    if not balanced or not dependent:
        return balanced
    free = [*balanced]
    multiples = np.linalg.lstsq(weights[:, dependent], -weights[:, free])[0].round(12)
    for index, row in zip(dependent, multiples.tolist(), strict=True):
        parts = [_scale(terms[n], m) for n, m in zip(free, row, strict=True) if abs(m) > _TOLERANCE]
        balanced |= {index: add_terms(parts)} if parts else {}
    return balanced


def _scale(term: Expr, multiple: float) -> Expr:
    return term if multiple == 1 else -term if multiple == -1 else number(multiple) * term
