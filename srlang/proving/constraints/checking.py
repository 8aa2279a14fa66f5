"""`srlang.check`: prove constraints for a user-supplied formula."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from srlang.errors import SrlangError, suggest_name
from srlang.expr.expression import Expr, Op, variable
from srlang.expr.printing import quote_name
from srlang.language import check_consistency, load_constraints, parse_formula
from srlang.language.claim_kinds import ComparisonChain, ConditionalConstraint, Limit, ValueClaim
from srlang.language.rules import load_rule_functions
from srlang.language.sources import Source
from srlang.language.statements import ConstraintSet, Shape
from srlang.language.syntactic_claims import Units, Uses
from srlang.language.vocabulary import Vocabulary
from srlang.proving.constraints.verdict import Verdicts
from srlang.proving.verification import verify_statements
lazy from srlang.proving.systems.checking import check_fitted_system, check_system


def check(formula: Any, constraints: Source) -> Verdicts:
    """One verdict for each constraint, in order: proved, violated (with a witness) or unknown.

    `formula` is text, a Model, an OdeSystem, or a dict of right-hand sides by state. A variable to
    which the constraints give no range ranges over the fitted data or, for text, over all reals.

    >>> check("x1/(1 + x1)", "monotone_inc(x1) on [1,5]")
    [Verdict(proved: monotone_inc(x1) on [1,5])]
    """
    if isinstance(formula, Mapping):
        return check_system(formula, constraints)
    if hasattr(formula, "trajectories"):
        return check_fitted_system(formula, constraints)
    data_ranges = getattr(formula, "data_ranges", {})
    target, parameters = getattr(formula, "target", None), getattr(formula, "params", ())
    functions = load_rule_functions(formula.problem.rules) if hasattr(formula, "problem") else ()
    loaded = load_constraints(constraints, data_ranges or None, target, functions, parameters)
    named = _collect_variables(loaded)
    expr = _to_expr(formula, named, loaded.vocabulary)
    if not data_ranges:
        loaded = _infer_units_target(loaded, expr)
    variables = list(dict.fromkeys([*expr.get_names(), *named]))
    if not data_ranges:
        _reject_unknown(named, list(dict.fromkeys([*expr.get_names(), *loaded.domain])))
        check_consistency(loaded, dict.fromkeys(variables, (-math.inf, math.inf)))
        on_model = [c.text for c in loaded.constraints if c.shape == Shape.BOUNDS]
        on_model += [
            c.text
            for c in loaded.claims
            if isinstance(c, ComparisonChain | Limit | ConditionalConstraint)
        ]
        if not all(re.search(r"\bf\b", text) for text in on_model):
            load_constraints(
                loaded, [*variables, *_collect_syntactic_inputs(loaded)]
            )  # rejects a variable used as the model
    return Verdicts(verify_statements(loaded, [expr], variables, data_ranges))


def _collect_variables(loaded: ConstraintSet) -> list[str]:
    names = [name for c in loaded.constraints for name in (*c.by, *c.region)]
    names += [name for c in loaded.claims if isinstance(c, ValueClaim) for name in c.inputs]
    return list(dict.fromkeys([*names, *loaded.domain]))


def _collect_syntactic_inputs(loaded: ConstraintSet) -> list[str]:
    """Return the inputs that `units`, `uses` and `let` statements name."""
    claims, vocabulary = loaded.claims, loaded.vocabulary
    names = [name for c in claims if isinstance(c, Units | Uses) for name in c.inputs]
    return names + [name for value in vocabulary.values.values() for name in value.get_names()]


def _infer_units_target(loaded: ConstraintSet, expr: Expr) -> ConstraintSet:
    """Without data, take the target to be a name with units that `expr` does not use."""
    used = [name for claim in loaded.claims if isinstance(claim, Uses) for name in claim.inputs]
    inputs = {*expr.get_names(), *_collect_variables(loaded), *used}

    def resolve_target(claim: Any) -> Any:
        if not isinstance(claim, Units) or claim.target is not None:
            return claim
        absent = [name for name in claim.inputs if name not in inputs]
        name = next((name for name in ("F", "y", *absent) if name in absent), "")
        return replace(claim, target=claim.inputs.get(name))

    return replace(loaded, stated=tuple(map(resolve_target, loaded.stated)))


def _to_expr(formula: Any, named: list[str], vocabulary: Vocabulary) -> Expr:
    expr = getattr(formula, "expr", formula)
    expr = expr if isinstance(expr, Expr) else parse_formula(formula, named, vocabulary)
    if isinstance(formula, str):  # a fitted constant in a `let` ranges as any other name does
        expr = expr.map_leaves(lambda x: variable(x.name) if x.op == Op.SHARED else x)
    if expr.get_names(Op.SHARED) and expr is not formula:
        raise SrlangError("This model has numbers for each view. Check one: model.views[name].")
    if any(node.op in (Op.PARAM, Op.SHARED, Op.HOLE) for node in expr.iter_nodes()):
        raise SrlangError(
            f"'{expr}' has a free parameter, and a proof needs its value. Write a number there, or "
            "a name with a range such as 'domain a in [0, 2]'."
        )
    return expr


def _reject_unknown(named: list[str], known: list[str]) -> None:
    """Raise for `named` variables not in `known`: a misspelled one would be proved vacuously."""
    for name in named:
        if name not in known:
            raise SrlangError(
                f"The constraints name '{name}', which is not in the formula. "
                f"{suggest_name(name, known)} If it is an input that the formula does not use, "
                f"declare it: 'domain {quote_name(name)} in [-inf, inf]'."
            )
