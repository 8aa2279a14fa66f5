"""The prior on formulas: a mixture of "a short law" and "many weak effects". Costs are in nats."""

import math
from functools import reduce
from operator import add

from srlang.data.origins import choose_lower_origin, choose_origin, is_far_from_zero
from srlang.expr.expression import Expr, Op, variable
from srlang.fitting.losses import CORE
from srlang.inference.reparametrisation import reparametrise_form
from srlang.problem.complexity import DIGITS_NATS, NATS_PER_UNIT
from srlang.problem.problem import Problem

LAW_RATE = 0.6  # many spellings draw one curve, and that curve has the sum of their priors
REGRESSION_RATE = 0.4
REGRESSION_COST, FEW_INPUTS_COST = 0.9, 4.8
SPARSE_COST = 1.5
MIN_REGRESSION_INPUTS = 3
# For "no dependence", where chance favours some formula: among many inputs, or under a loss whose
# laws pay nothing for what they leave unexplained.
CONSTANT_BONUS_AMONG_MANY, CONSTANT_BONUS_OF_LOSS = 3.1, 2.5
MISSING_SCALE_COST = 4.0  # a coefficient of exactly 1 is usually a coincidence of the units
NUMBER_COST = 3.0  # of a fixed number that was chosen among many to fit the data
_USUAL_NUMBERS, _USUAL_EXPONENTS = (0.5, 1, 2, math.pi, 2 * math.pi), (0.5, 1, 1.5, 2, 3, 4)


class StructurePrior:
    def __init__(self, problem: Problem) -> None:
        self._space, self._loss = problem.space, problem.loss
        self._input_count = sum(low < high for low, high in problem.data.ranges.values())
        ranges = {} if problem.space.units else problem.data.ranges
        self._centred = {  # x - 2000 for a calendar year, and x + 2000 for its negative
            centred: variable(name)
            for name, extent in ranges.items()
            if is_far_from_zero(*extent)
            for origin in (choose_origin(*extent), choose_lower_origin(*extent))
            for centred in (variable(name) - origin, variable(name) + -origin)
        }

    def _remove_origins(self, form: Expr) -> Expr:
        """An origin follows from the input's range alone, so it is no part of the description."""

        def combine(node: Expr, args: list[Expr]) -> Expr:
            return self._centred.get(node) or (Expr(node.op, tuple(args)) if args else node)

        return form.fold(combine) if self._centred else form

    def _count_mixed_origins(self, form: Expr) -> int:
        """Count the inputs far from 0 that occur both shifted and, nearly constant, unshifted."""
        nodes, inputs = [*form.iter_nodes()], set(self._centred.values())
        sums = [node.args for node in nodes if node.op in (Op.ADD, Op.SUB) and node.size == 3]
        return sum(0 < sum(x in args for args in sums) < nodes.count(x) for x in inputs)

    def compute_law_cost(self, form: Expr) -> float:
        """Return -log prior of `form` as a law."""
        mixed_count = self._count_mixed_origins(form) if self._centred else 0
        space, form = self._space, self._remove_origins(form)
        cost = LAW_RATE * min(map(self._count_nats, {form, reparametrise_form(form)}))
        cost += self._compute_link_cost(form)
        if not form.get_names():
            if self._input_count >= MIN_REGRESSION_INPUTS:
                return cost - CONSTANT_BONUS_AMONG_MANY
            return cost - CONSTANT_BONUS_OF_LOSS * (not self._loss.is_least_squares)
        cost += math.log(math.comb(self._input_count, len(form.get_names())) or 1)
        if space.weighted and space.vocabulary.form is None:
            cost += MISSING_SCALE_COST * space.count_missing_scales(form)
        return cost + NUMBER_COST * (_count_unusual_numbers(form) + mixed_count)

    def compute_regression_cost(self, form: Expr) -> float:
        """Return -log prior of `form` as a regression. Most of the mass is on using all inputs."""
        count = self._input_count
        if not self._space.weighted or not form.get_names():
            return math.inf
        terms = [term for term in split_terms(form) if term.get_names()]
        linear = {term.get_names()[0]: term for term in terms if _is_linear_term(term)}
        cost = REGRESSION_COST + FEW_INPUTS_COST * (count < MIN_REGRESSION_INPUTS)
        cost += self._compute_link_cost(form)
        cost += MISSING_SCALE_COST * any(term.op == Op.NUMBER for term in split_terms(form))
        if len(linear) < count:
            cost += SPARSE_COST + math.log(count * math.comb(count, len(linear)))
        if others := [term for term in terms if term not in linear.values()]:
            if count < MIN_REGRESSION_INPUTS:
                return math.inf
            rest = reduce(add, others)
            cost += REGRESSION_RATE * self._count_nats(rest)
            cost += math.log(count) * sum(node.op == Op.VARIABLE for node in rest.iter_nodes())
            cost += MISSING_SCALE_COST * self._space.count_missing_scales(rest)
            cost += NUMBER_COST * _count_unusual_numbers(rest)
        return cost

    def _compute_link_cost(self, form: Expr) -> float:
        """A constant, or a sum with an intercept, lacks the loss's link but pays for it too."""
        if self._loss.link == CORE:
            return 0.0
        if form.args and not any(term.op == Op.SHARED for term in split_terms(form)):
            return 0.0
        parameter = Expr(Op.SHARED, name="p1")
        linked = self._loss.apply_link(parameter)
        return LAW_RATE * (self._count_nats(linked) - self._count_nats(parameter))

    def _count_nats(self, form: Expr) -> float:
        """The digits of fitted numbers are left out, since the evidence integrates over them."""
        space = self._space
        complexity = space.compute_complexity(space.to_tape(form))
        digits = DIGITS_NATS * len(form.get_names(Op.SHARED)) if space.weighted else 0
        return NATS_PER_UNIT * complexity - digits


def split_terms(form: Expr) -> list[Expr]:
    """Return the terms of the outermost sum, without their signs."""
    terms, pending = [], [form]
    while pending:
        if (node := pending.pop()).op in (Op.ADD, Op.SUB, Op.NEG):
            pending += node.args
        else:
            terms.append(node)
    return terms


def _is_linear_term(term: Expr) -> bool:
    return term.op == Op.MUL and {arg.op for arg in term.args} == {Op.SHARED, Op.VARIABLE}


def _count_unusual_numbers(form: Expr) -> int:
    """Count the fixed numbers that `complexity` takes as plain, but that laws rarely hold."""
    count = 0
    for node in form.iter_nodes():
        usual = _USUAL_EXPONENTS if node.op == Op.POW else _USUAL_NUMBERS
        for arg in node.args:
            if arg.op == Op.NUMBER and not arg.name and abs(arg.value) not in usual:
                count += 1
    return count
