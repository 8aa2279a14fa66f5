"""Symbolic solution of identities for their parameters, by comparing coefficients."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from srlang.expr.expression import Expr, number, variable
from srlang.expr.operators import evaluate
from srlang.language.statements import Range
from srlang.language.system_claims import REALS
from srlang.proving.constraints.calculus import replace_variables
from srlang.proving.constraints.exact_algebra import ExactAlgebra
from srlang.proving.constraints.polynomials import Polynomial

_TOLERANCE = 1e-9  # of a coefficient that counts as 0, relative to its terms


class CoefficientAlgebra(ExactAlgebra):
    """Exact algebra in the variables of `box`, with coefficients in `parameter_names`."""

    def __init__(self, box: Mapping[str, Range], parameter_names: Collection[str]) -> None:
        super().__init__({**box, **dict.fromkeys(parameter_names, REALS)})
        self._variables = set(box)

    def group_by_term(self, expr: Expr) -> dict[Polynomial, Polynomial]:
        """Return the coefficient of each product of atoms that depend on a variable."""
        groups: dict[Polynomial, Polynomial] = defaultdict(Polynomial)
        for factors, weight in self.to_polynomial(expr).terms.items():
            term = tuple(f for f in factors if self._variables & {*self._exprs[f[0]].get_names()})
            rest = tuple(factor for factor in factors if factor not in term)
            groups[Polynomial([(term, 1)])] += Polynomial([(rest, weight)])
        return groups

    def is_negligible(self, coefficient: Polynomial, values: Mapping[str, float]) -> bool:
        """Return whether the terms of `coefficient` cancel at `values`."""
        terms = (self.to_expr(Polynomial([term])) for term in coefficient.terms.items())
        parts = [float(evaluate(term, values)) for term in terms]
        return abs(sum(parts)) <= _TOLERANCE * sum(map(abs, parts))

    def solve_linear(
        self, coefficient: Polynomial, name: str, values: Mapping[str, float]
    ) -> Expr | None:
        """Solve `coefficient` = 0 for `name`, if it is linear with a nonzero slope at `values`."""
        ((factor,),) = self.make_variable(name).terms
        slope = Polynomial(
            (tuple(f for f in factors if f != factor), weight)
            for factors, weight in coefficient.terms.items()
            if factor in factors
        )
        intercept = coefficient - slope * self.make_variable(name)
        if any(name in self.to_expr(part).get_names() for part in (slope, intercept)):
            return None
        if self.is_negligible(slope, values):
            return None
        return self.to_expr(self.multiply(-intercept, self.power(slope, -1)))


def solve_coefficients(
    residuals: Sequence[Expr],
    box: Mapping[str, Range],
    solution: Mapping[str, float],
    bounds: Mapping[str, Range],
) -> dict[str, Expr]:
    """Return parameters in terms of the others, such that `residuals` are 0 near `solution`.

    `solution` is a numerical root. The parameters of a coefficient that cannot
    be solved are fixed there. Those with `bounds` stay free where there is a choice.
    """
    solved: dict[str, Expr] = {}

    def record(name: str, expr: Expr) -> None:
        solved.update({x: replace_variables(solved[x], {name: expr}) for x in solved})
        solved[name] = expr

    algebra = CoefficientAlgebra(box, solution)
    candidates = sorted(reversed([*solution]), key=lambda name: name in bounds)
    # Parameters inside terms, as in x/(a + x) and x/(b + x), must be equal for the terms to cancel.
    terms = [algebra.to_expr(term) for x in residuals for term in algebra.group_by_term(x)]
    inner = [name for name in candidates if any(name in term.get_names() for term in terms)]
    for index, name in enumerate(inner):
        for other in inner[:index:-1]:
            if name not in solved and abs(solution[name]) == abs(solution[other]) != 0:
                is_equal = solution[name] == solution[other]
                record(name, variable(other) if is_equal else -variable(other))
    for residual in residuals:
        for term, coefficient in algebra.group_by_term(replace_variables(residual, solved)).items():
            is_zero = algebra.is_negligible(coefficient, solution)
            reduced = algebra.to_polynomial(replace_variables(algebra.to_expr(coefficient), solved))
            if algebra.is_zero(reduced):
                continue
            names = algebra.to_expr(reduced).get_names()
            for name in (name for name in candidates if is_zero and name in names):
                if (expr := algebra.solve_linear(reduced, name, solution)) is not None:
                    record(name, expr)
                    break
            else:
                names += [] if is_zero else algebra.to_expr(term).get_names()
                for name in (name for name in names if name in solution and name not in solved):
                    record(name, number(solution[name]))
    return solved
