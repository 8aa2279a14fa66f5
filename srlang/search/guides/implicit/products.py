"""Relations that are linear in logarithms: a monomial times powers of up to three atoms is 1.

The target is one of the variables, so a root of a sum, or the logarithm of one, is a single atom.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from operator import mul

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, number
from srlang.search.guides.guide import Step
from srlang.search.guides.implicit.dependencies import (
    BaseProjector,
    find_atom_pairs,
    find_null_vector,
    find_single_atoms,
    fit_inner_coefficients,
    select_probe_rows,
)
from srlang.search.guides.implicit.dictionary import (
    AtomDictionary,
    DictionaryAtom,
    U,
    UnaryShape,
    build_monomial_arguments,
    evaluate_shape,
    make_atom,
)
from srlang.search.guides.implicit.solving import KNOWN, RelationSolver, round_ratio
from srlang.search.guides.implicit.table import TARGET, has_target, substitute

# Work is in evaluations of the search.
_WORK_PER_ATOM, _WORK_PER_SORTED_ATOM, _WORK_PER_START, _WORK_PER_SOLUTION = 0.012, 0.003, 0.05, 30


class ProductRelations:
    def __init__(self, solver: RelationSolver, shapes: Sequence[UnaryShape]) -> None:
        self._solver, self._table, self._shapes = solver, solver.table, shapes
        self._rows = select_probe_rows(self._table, len(self._table.values) + 1)
        self._projector = BaseProjector(_compute_base(self._rows))

    def search_dictionary(self, atom_count: int, third_count: int) -> Iterator[Step]:
        """Try no atom, one, and two; and then two beside each of the `third_count` cheapest."""
        variables, rows = self._table.variables, self._rows
        yield self._solve_all([[]], 0)
        dictionary = AtomDictionary(variables, rows, len(rows) - 1, self._shapes, atom_count, True)
        atoms, costs = self._projector.project(dictionary.values), dictionary.costs

        def solve(found: list[list[int]], work: float) -> Step:
            return self._solve_all([[*map(dictionary.build_atom, each)] for each in found], work)

        yield solve(find_single_atoms(atoms, costs), _WORK_PER_ATOM * len(costs))
        yield solve(find_atom_pairs(atoms, costs), _WORK_PER_SORTED_ATOM * len(costs))
        for third in np.argsort(costs, kind="stable")[:third_count].tolist():
            pairs = find_atom_pairs(atoms.eliminate(atoms.select(third)), costs)
            yield solve([[third, *pair] for pair in pairs], _WORK_PER_SORTED_ATOM * len(costs))

    def search_coefficients(self, argument_count: int) -> Iterator[Step]:
        """Try one atom whose argument is a monomial with any coefficient."""
        arguments = build_monomial_arguments(self._table.variables, self._rows, argument_count)
        for shape in self._shapes:
            is_polynomial = shape.inverse is None
            if shape.formula.op in (Op.EXP, Op.SIN, Op.COS) or (
                is_polynomial and shape.formula.size > 3
            ):
                continue
            indices = np.flatnonzero(arguments.is_canonical | (not shape.is_reciprocal))
            indices = indices[: argument_count // (1 if is_polynomial else 4)]
            sizes = np.abs(values := arguments.values[indices])
            starts = [0.7 / sizes.max(axis=1), 1.4 / sizes.min(axis=1)][: 1 + is_polynomial]
            starts.append(1 / np.median(sizes, axis=1))
            function = partial(evaluate_shape, shape.formula, in_logs=True)
            found = fit_inner_coefficients(function, values, np.array(starts), self._projector)
            atoms = [[make_atom(shape, c, arguments.build(indices[i]))] for i, c in found]
            yield self._solve_all(atoms, _WORK_PER_START * len(starts) * len(values))

    def _solve_all(self, candidates: list[list[DictionaryAtom]], work: float) -> Step:
        formulas = [*filter(None, map(self._solve, candidates))]
        return Step(work + _WORK_PER_SOLUTION * len(candidates), formulas)

    def _solve(self, atoms: list[DictionaryAtom]) -> Expr | None:
        table = self._table
        factors = [*map(DictionaryAtom, table.variables), *atoms]
        factors.sort(key=lambda atom: has_target(atom.formula))
        logs = [np.ones(len(table.y)), *(self._evaluate_log(atom.formula) for atom in factors)]
        if (weights := find_null_vector(np.array(logs))) is None:
            return None
        pairs = [
            (atom, weight) for atom, weight in zip(factors, weights[1:], strict=True) if weight
        ]
        unknown = [(atom, weight) for atom, weight in pairs if has_target(atom.formula)]
        if not unknown:
            return None
        unit = min((w for atom, w in unknown if atom.shape), key=abs, default=unknown[0][1])
        powers = [(atom.formula, round_ratio(weight / unit)) for atom, weight in unknown]
        numerator, denominator = (
            reduce(mul, (call(Op.POW, b, s * e) for b, e in powers if s * e > 0), number(1))
            for s in (1, -1)
        )
        rest = [(a.formula, round_ratio(-w / unit)) for a, w in pairs if not has_target(a.formula)]
        known = self._solver.write_product(rest, table.evaluate(numerator / denominator))
        (atom, _), *others = unknown
        if known is None or (atom.formula == TARGET and not others):
            return known and self._solver.simplify(known)
        if atom.shape and atom.shape.inverse and not others:
            return self._solver.solve(
                atom.argument - KNOWN, substitute(atom.shape.inverse, U, known)
            )
        return self._solver.solve(numerator - KNOWN * denominator, known)

    def _evaluate_log(self, formula: Expr) -> Array:
        if formula.op == Op.EXP:
            return self._table.evaluate(formula.args[0])
        return np.log(np.abs(self._table.evaluate(formula)))


def _compute_base(values: Array) -> Array:
    return np.vstack([np.ones(values.shape[1]), np.log(np.abs(values))])
