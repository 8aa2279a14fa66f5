"""Moves that need no weak form, for runs with few rows and for systems with hidden states."""

import math
from collections.abc import Sequence

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.discovery.equation import Equation, add_terms, list_terms
from srlang.dynamics.discovery.equation_search import EquationSearch
from srlang.dynamics.discovery.system_evidence import SystemScorer, list_parameters
from srlang.dynamics.global_fit import fit_globally
from srlang.dynamics.refit_problem import RefitProblem
from srlang.expr.expression import Expr, Op, hole, parameter, variable
from srlang.language.system_claims import SystemConstraints
from srlang.proving.structure import match_pattern

_MAX_ADDED_TERMS = 24


def list_neighbours(search: EquationSearch, equation: Equation) -> list[Equation]:
    """Return `equation` with one term dropped or added, within the unknown part of its form."""
    expr, form, exprs = equation.to_expr(), search.space.vocabulary.form, []
    body = form.body if form else hole("0")
    # A named parameter matches as a hole, which keeps its value.
    pattern = body.map_leaves(lambda x: hole(f" {x.name}") if x.op == Op.SHARED else x)
    parts = match_pattern(pattern, expr) or {}
    for name in body.get_names(Op.HOLE) if parts else ():
        terms = list_terms(parts[name])
        arguments = form.calls[int(name)].arguments if form else None
        variants = [terms[:n] + terms[n + 1 :] for n in range(len(terms))]
        variants += [[*terms, t] for t in search.list_simple_terms(arguments)[:_MAX_ADDED_TERMS]]
        for variant in variants:
            filled = parts | {name: add_terms(variant)}
            exprs.append(pattern.fill_holes(filled))
    return [search.create_equation(each) for each in exprs if search.is_admissible(each)]


def fit_linear_start(
    constraints: SystemConstraints, scorer: SystemScorer, seed: int
) -> tuple[list[Equation], Array] | None:
    """Return the system whose unknown parts are linear, fitted globally, and its solution."""
    variables, data = constraints.variables, scorer.data
    exprs = [_fill_linearly(constraints, state) for state in variables.states]
    forms = [Equation.from_expr(expr, index).form for index, expr in enumerate(exprs)]
    names = list_parameters(forms)
    problem = RefitProblem(
        data,
        [*variables.to_first_order(dict(zip(variables.states, forms, strict=True))).values()],
        names,
        np.full(len(names), math.nan),
        scorer.build_prior(names),
        tuple(condition.margin for condition in constraints.vocabulary.conditions),
        np.full((data.run_count, len(data.states)), math.nan),
        "auto",
    )
    if (found := fit_globally(problem, seed)) is None:
        return None
    values = dict(zip(names, found.fit.values.tolist(), strict=True))
    equations = [Equation(f, {n: values[n] for n in f.get_names(Op.SHARED)}) for f in forms]
    return equations, found.fit.predictions


def _fill_linearly(constraints: SystemConstraints, state: str) -> Expr:
    def combine(arguments: Sequence[Expr]) -> Expr:
        return add_terms([parameter(0.0) * each for each in arguments] or [parameter(0.0)])

    if (form := constraints.forms.get(state)) is None:
        return combine([*map(variable, constraints.variables.names)])
    return form.body.map_leaves(
        lambda x: combine(form.calls[int(x.name)].arguments) if x.op == Op.HOLE else x
    )
