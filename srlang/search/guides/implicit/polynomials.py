"""Polynomial relations among the target, the inputs, and functions of groups of the inputs."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, number
from srlang.search.guides.guide import Step
from srlang.search.guides.implicit.dependencies import (
    BaseProjector,
    count_probe_rows,
    find_atom_pairs,
    find_null_vector,
    find_single_atoms,
    fit_inner_coefficients,
    select_probe_rows,
)
from srlang.search.guides.implicit.dictionary import (
    AtomDictionary,
    U,
    UnaryShape,
    build_monomial_arguments,
)
from srlang.search.guides.implicit.solving import RelationSolver, round_ratio
from srlang.search.guides.implicit.table import TARGET, evaluate_monomials, list_exponent_vectors
from srlang.search.guides.relations import find_first_dependency
from srlang.search.guides.symmetries import write_monomial

_MAX_COLUMNS, _MAX_DEGREE, _MAX_TERMS, _SPARE_ROWS = 120, 6, 12, 8
_ADDED_ATOMS, _LOGARITHM_SCALES = 20_000, 60
_WORK_PER_RELATION, _WORK_PER_ATOM, _RELATIONS_PER_STEP = 15, 0.03, 40  # in evaluations


class PolynomialRelations:
    def __init__(self, solver: RelationSolver, shapes: Sequence[UnaryShape]) -> None:
        self._solver, self._table, self._shapes = solver, solver.table, shapes
        self._inputs = self._table.variables[:-1]

    def search_inner_functions(self, atom_count: int) -> Iterator[Step]:
        """Try relations of degree 2 in the target: of the inputs, and then with one atom more.

        The atom may occur in many terms, as exp(u) does in (exp(u) - 1)/(exp(u) - c).
        """
        candidates = [*self._iter_variable_sets(atom_count)]
        for start in range(0, len(candidates), _RELATIONS_PER_STEP):
            batch = candidates[start : start + _RELATIONS_PER_STEP]
            formula = next(filter(None, map(self._find_relation, batch)), None)
            yield Step(_WORK_PER_RELATION * len(batch), [formula] if formula else [])

    def _iter_variable_sets(self, atom_count: int) -> Iterator[list[Expr]]:
        yield self._inputs
        functions = [call(op, U) for op in (Op.EXP, Op.LOG, Op.SIN, Op.COS)]
        shapes = [shape for shape in self._shapes if shape.formula in functions]
        if not shapes:
            return
        values = self._table.values[:-1, :_SPARE_ROWS]
        dictionary = AtomDictionary(
            self._inputs, values, len(values), shapes, 8 * atom_count, False
        )
        usable = np.flatnonzero(dictionary.values.any(axis=1))
        for index in usable[np.argsort(dictionary.costs[usable], kind="stable")[:atom_count]]:
            atom = dictionary.build_atom(index).formula
            yield [*self._inputs, atom]
            if len(self._inputs) > 2:  # with fewer variables, a higher degree is within reach
                yield [*(x for x in self._inputs if x.name not in atom.get_names()), atom]

    def _find_relation(self, variables: list[Expr]) -> Expr | None:
        values = np.array([*map(self._table.evaluate, variables), self._table.y])
        exponents = _list_monomials(
            len(values), min(_MAX_COLUMNS, values.shape[1] - _SPARE_ROWS), 2
        )
        units = np.median(np.abs(values), axis=1)
        columns = evaluate_monomials(
            exponents, values[:, : len(exponents) + 3 * _SPARE_ROWS] / units[:, None]
        )
        columns /= np.abs(columns).max(axis=0) ** 0.5
        lengths = np.linalg.norm(columns, axis=1)
        if not (np.isfinite(lengths).all() and lengths.all()):
            return None
        if (weights := find_first_dependency((columns / lengths[:, None]).T)) is None:
            return None
        weights /= lengths * np.prod(units**exponents, axis=1)
        return self._solve(
            [write_monomial([*variables, TARGET], row) for row in exponents], weights
        )

    def search_added_atoms(self) -> Iterator[Step]:
        """Try Q*target = P + one or two atoms, for polynomials P and Q of low degree."""
        table, count = self._table, len(self._inputs)
        for target_degree in 0, 2:
            exponents = np.vstack(
                [
                    np.insert(list_exponent_vectors(count, degree, False), count, power, axis=1)
                    for power, degree in enumerate([2, target_degree])
                ]
            )
            if len(exponents) > _MAX_COLUMNS or count_probe_rows(len(exponents)) > len(table.y):
                return
            rows = select_probe_rows(table, len(exponents))
            base = evaluate_monomials(exponents, rows)
            shapes = [each for each in self._shapes if each.formula.op not in (Op.ADD, Op.SUB)]
            if not shapes:
                return
            projector = BaseProjector(base)
            dictionary = AtomDictionary(self._inputs, rows[:-1], count, shapes, _ADDED_ATOMS, False)
            logs = np.log(np.abs(rows[:-1]))  # of an input of either sign
            atoms = projector.project(np.vstack([logs, dictionary.values]))
            costs, formulas = np.append(np.ones(count), dictionary.costs), []
            for found in find_single_atoms(atoms, costs) or find_atom_pairs(atoms, costs):
                terms = [write_monomial(table.variables, row) for row in exponents]
                terms += [
                    dictionary.build_atom(i - count).formula if i >= count else self._write_log(i)
                    for i in found
                ]
                formulas.append(self._solve(terms, find_null_vector(self._evaluate_all(terms))))
            yield Step(_WORK_PER_ATOM * len(costs), [*filter(None, formulas)])

    def _write_log(self, index: int) -> Expr:
        x = self._inputs[index]
        return call(Op.LOG, x if self._table.values[index].min() > 0 else call(Op.POW, x, 2))

    def search_logarithms(self) -> Iterator[Step]:
        """Try exp(c*target*m) = P for a monomial m and a polynomial P: the logarithm of a sum."""
        table, count = self._table, len(self._inputs)
        exponents = list_exponent_vectors(count, 2, count <= 4)
        if len(exponents) > _MAX_COLUMNS or count_probe_rows(len(exponents)) > len(table.y):
            return
        rows = select_probe_rows(table, len(exponents))
        projector = BaseProjector(evaluate_monomials(exponents, rows[:-1]))
        scales = build_monomial_arguments(self._inputs, rows[:-1], _LOGARITHM_SCALES)
        arguments = rows[-1] * np.vstack([np.ones(rows.shape[1]), scales.values])
        starts = np.outer([0.5, 1.5, 4, -0.5, -1.5, -4], 1 / np.ptp(arguments, axis=1))
        formulas = []
        for index, coefficient in fit_inner_coefficients(np.exp, arguments, starts, projector):
            scale = number(coefficient) * (scales.build(index - 1) if index else number(1))
            terms = [write_monomial(self._inputs, row) for row in exponents]
            weights = find_null_vector(self._evaluate_all([*terms, call(Op.EXP, scale * TARGET)]))
            if (
                weights is not None
                and weights[-1]
                and (total := _write_sum(terms, -weights[:-1] / weights[-1]))
            ):
                formulas.append(self._solver.simplify(call(Op.LOG, total) / scale))
        yield Step(_WORK_PER_RELATION + 0.2 * starts.size, formulas)

    def _evaluate_all(self, terms: list[Expr]) -> Array:
        return np.array([*map(self._table.evaluate, terms)])

    def _solve(self, terms: list[Expr], weights: Array | None) -> Expr | None:
        if weights is None:
            return None
        leading = [
            w
            for term, w in zip(terms, weights, strict=True)
            if w and TARGET.name in term.get_names()
        ]
        relation = _write_sum(terms, weights / leading[0]) if leading else None
        return relation and self._solver.solve(relation)


def _write_sum(terms: list[Expr], weights: Array) -> Expr | None:
    """Return the weighted sum of `terms`, or None if it is empty or too long for a law."""
    products = [
        number(round_ratio(weight, 1e-8 * abs(weight))) * term
        for term, weight in zip(terms, weights.tolist(), strict=True)
        if weight and math.isfinite(weight)
    ]
    return reduce(add, products) if 0 < len(products) <= _MAX_TERMS else None


def _list_monomials(length: int, max_count: int, max_target_power: int) -> Array:
    degree = 1
    while degree < _MAX_DEGREE and math.comb(length + degree, degree) < 2 * max_count:
        degree += 1
    exponents = list_exponent_vectors(length, degree, False)
    return exponents[exponents[:, -1] <= max_target_power][:max_count]
