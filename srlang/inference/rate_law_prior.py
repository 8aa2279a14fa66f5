"""The prior on systems of differential equations. Costs are in nats.

A right-hand side is a sum of rates, and most rates are low-order products of states (mass action).
Unlike in a static law, a coefficient of exactly 1 is common, as in x' = v. A rate that leaves one
state often enters another, so a term that recurs in a system costs little the second time.
"""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from srlang.expr.expression import Expr, Op, number
from srlang.inference.structure_prior import NUMBER_COST, split_terms

TERM_COST = 1.5
FACTOR_COST = 0.7  # plus the logarithm of the number of variables, for one that is new to the term
DEGREE_COST = 1.0  # of each unit of a whole exponent beyond the first
DIVISION_COST, FUNCTION_COST, NESTING_COST, FITTED_EXPONENT_COST = 2.0, 2.7, 3.0, 3.5
RARE_FUNCTION_COST = 1.5  # in addition
FREQUENCY_COST = 2.5  # of a wave with a fitted frequency, where the state is no angle
SAME_SIGN_COST = 2.0  # of a shared term that does not leave one state to enter another
MIXED_PRODUCT_COST = 1.0  # of a product of a variable and a function
UNIT_COST = 2.0  # of a coefficient that is exactly 1 or -1
TIE_COST = 4.0  # of a coefficient that equals that of a different term, up to sign
SHARED_TERM_COST = 1.5  # of a term that another equation has, with the same coefficient
SHARED_SHAPE_COST = 3.0  # with another coefficient
_COMMON_FUNCTIONS = (Op.SIN, Op.COS, Op.EXP)
_WHOLE_POWERS = {Op.SQUARE: 2, Op.CUBE: 3}


class RateTerm(NamedTuple):
    """A term of a sum, as its constant factors and its other factors."""

    coefficients: frozenset[Expr]  # without 1 and -1
    factors: frozenset[tuple[Expr, float]]  # bases with their whole exponents


@lru_cache(maxsize=16384)
def split_rate(term: Expr) -> RateTerm:
    """Return the coefficients and the factors of `term`, without its sign."""
    coefficients, factors, pending = set(), dict[Expr, float](), [(term, 1.0)]
    while pending:
        node, exponent = pending.pop()
        if node.op in (Op.MUL, Op.NEG):
            pending += [(arg, exponent) for arg in node.args]
        elif node.op in (Op.DIV, Op.RECIP):
            pending += [*((arg, exponent) for arg in node.args[:-1]), (node.args[-1], -exponent)]
        elif power := _get_whole_power(node):
            pending.append((node.args[0], exponent * power))
        elif node.get_names():
            factors[node] = factors.get(node, 0) + exponent
        elif not (node.op == Op.NUMBER and abs(node.value) == 1):
            coefficients.add(node)
    return RateTerm(frozenset(coefficients), frozenset(factors.items()))


def _get_whole_power(node: Expr) -> float:
    if node.op == Op.POW and node.args[1].op == Op.NUMBER and node.args[1].value.is_integer():
        return node.args[1].value
    return _WHOLE_POWERS.get(node.op, 0)


def split_signed_terms(expr: Expr) -> list[tuple[int, Expr]]:
    """Return the terms of the outermost sum with their signs, from left to right."""
    terms, pending = [], [(1, expr)]
    while pending:
        sign, node = pending.pop()
        if node.op in (Op.ADD, Op.SUB, Op.NEG):
            pending += [(sign, arg) for arg in node.args[:-1]]
            pending.append((sign if node.op == Op.ADD else -sign, node.args[-1]))
        elif node != number(0):
            terms.append((sign, node))
    return terms[::-1]


def _get_sign(term: Expr) -> int:
    """Return the sign that the negations and the numbers of a product give it."""
    if term.op in (Op.MUL, Op.DIV, Op.NEG):
        return math.prod(map(_get_sign, term.args), start=-1 if term.op == Op.NEG else 1)
    return -1 if term.op == Op.NUMBER and term.value < 0 else 1


def is_polynomial(form: Expr) -> bool:
    """Return whether `form` is written as a sum of monomials."""
    factors = (factor for term in split_terms(form) for factor in split_rate(term).factors)
    return all(base.op == Op.VARIABLE and exponent > 0 for base, exponent in factors)


class RateLawPrior:
    def __init__(self, variable_count: int, extra_costs: Mapping[Op, float] | None = None) -> None:
        """`extra_costs` holds what the user's `cost` statements add to each use of an operator."""
        self._choice_cost, self._extra_costs = math.log(variable_count), extra_costs or {}
        self._term_costs: dict[Expr, float] = {}

    def compute_system_cost(self, forms: Iterable[Expr]) -> float:
        """Return -log prior of the right-hand sides `forms`, whose parameters are SHARED leaves."""
        total, signs, coefficients = 0.0, dict[RateTerm, int](), set[Expr]()
        for form in forms:
            own_signs = {}
            for sign, term in split_signed_terms(form):
                rate, cost = split_rate(term), self.compute_term_cost(term)
                own_signs[rate] = sign * _get_sign(term)
                if rate.factors and any(rate.factors == other.factors for other in signs):
                    cost = min(cost, SHARED_SHAPE_COST)
                cost += _compute_coefficient_cost(rate, coefficients)
                if rate.factors and rate in signs:
                    is_same_sign = signs[rate] == own_signs[rate]
                    cost = min(cost, SHARED_TERM_COST + SAME_SIGN_COST * is_same_sign)
                total, coefficients = total + cost, coefficients | rate.coefficients
            signs |= own_signs
        return total

    def compute_term_cost(self, term: Expr) -> float:
        """Return the cost of `term` with a coefficient of its own."""
        if term not in self._term_costs:
            extra = sum(self._extra_costs.get(node.op, 0.0) for node in term.iter_nodes())
            self._term_costs[term] = TERM_COST + self._compute_product_cost(term, set(), 0) + extra
        return self._term_costs[term]

    def _compute_product_cost(self, term: Expr, seen: set[str], depth: int) -> float:
        factors = sorted(split_rate(term).factors, key=lambda factor: factor[0].size)
        cost = DIVISION_COST * sum(exponent < 0 for _, exponent in factors)
        kinds = {base.op == Op.VARIABLE for base, _ in factors if base.op not in (Op.ADD, Op.SUB)}
        cost += MIXED_PRODUCT_COST * (len(kinds) == 2)
        for base, exponent in factors:
            cost += DEGREE_COST * max(abs(exponent) - 1, 0)
            if base.op == Op.VARIABLE:
                cost += FACTOR_COST + self._choice_cost * (base.name not in seen)
                seen.add(base.name)
            elif base.op in (Op.ADD, Op.SUB):
                cost += self._compute_sum_cost(base, seen, depth)
            else:
                is_power = base.op in (Op.POW, Op.POWABS)
                cost += FITTED_EXPONENT_COST if is_power else FUNCTION_COST
                cost += RARE_FUNCTION_COST * (not is_power and base.op not in _COMMON_FUNCTIONS)
                cost += NESTING_COST * depth
                is_fitted = any(x.op in (Op.PARAM, Op.SHARED) for x in base.iter_nodes())
                cost += FREQUENCY_COST * (is_fitted and base.op in (Op.SIN, Op.COS))
                for arg in base.args:
                    cost += self._compute_sum_cost(arg, seen, depth + 1) if arg.get_names() else 0
                cost += UNIT_COST * (is_power and base.args[1].op == Op.NUMBER)
        return cost

    def _compute_sum_cost(self, form: Expr, seen: set[str], depth: int) -> float:
        terms = split_terms(form)
        cost = FACTOR_COST * (len(terms) - 1)
        for term in terms:
            cost += self._compute_product_cost(term, seen, depth)
            cost += NUMBER_COST * sum(map(_is_plain_number, split_rate(term).coefficients))
        # One term of a sum may set its scale. A second one without a coefficient is a coincidence.
        return cost + UNIT_COST * max(sum(not split_rate(t).coefficients for t in terms) - 1, 0)


def _is_plain_number(leaf: Expr) -> bool:
    return leaf.op == Op.NUMBER and not leaf.name and leaf.value != 0


def _compute_coefficient_cost(rate: RateTerm, earlier: set[Expr]) -> float:
    if not rate.coefficients:
        return UNIT_COST
    numbers = sum(map(_is_plain_number, rate.coefficients))
    return NUMBER_COST * numbers + TIE_COST * bool(rate.coefficients & earlier)
