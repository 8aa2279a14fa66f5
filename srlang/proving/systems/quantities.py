"""Verdicts on `conserved`, `nonincreasing`, and comparisons between equations."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from srlang.expr.expression import Expr, Op, number
from srlang.expr.operators import ZERO
from srlang.language.claim_kinds import Comparison, collect_inputs, get_derivative_variables
from srlang.language.statements import Range
from srlang.language.system_claims import Conserved, CoupledComparison, Nonincreasing
from srlang.proving.constraints.calculus import TooLargeError, check_size, differentiate_expr
from srlang.proving.constraints.comparisons import APPROXIMATE_REASON, evaluate_at
from srlang.proving.constraints.endpoints import enclose_at
from srlang.proving.constraints.round_off import CancellingAlgebra
from srlang.proving.constraints.scope import Scope
from srlang.proving.constraints.verdict import Verdict, format_point
from srlang.proving.systems.numeric_system import NumericSystem, list_rate_terms

_TRIVIAL = (Comparison(ZERO, "<=", number(1)),)  # leaves only definedness to prove


def verify_quantity(claim: Conserved | Nonincreasing, system: NumericSystem) -> Verdict:
    """Decide the sign of the quantity's derivative along the solutions."""
    quantity = system.bind(claim.quantity)
    first, *others = list_rate_terms(quantity, system.rates, system.constraints.variables)
    rate = check_size(sum(others, first))
    operands = [system.rates[name] for name in quantity.get_names() if name in system.rates]
    must_be_defined = check_size(sum(operands, quantity))

    def verify_on(system: NumericSystem, ranges: Mapping[str, Range]) -> Verdict:
        if not (verdict := system.verify_comparisons(claim, _TRIVIAL, must_be_defined, ranges)):
            return verdict
        if not (verdict := system.verify_comparisons(claim, _TRIVIAL, rate, ranges)):
            return _report_kink(verdict, "the quantity")
        if isinstance(claim, Conserved):
            verdict = system.verify_comparisons(claim, [Comparison(rate, "=", ZERO)], rate, ranges)
        else:
            verdict = _verify_nonpositive(claim, system, rate, ranges)
        if verdict.witness is None:
            return verdict
        value = evaluate_at(rate, verdict.witness)
        reason = f"its rate of change is {value:.4g} at {format_point(verdict.witness)}"
        return replace(verdict, reason=reason)

    return _verify_on_widest_region(verify_on, system, must_be_defined.get_names())


def _report_kink(verdict: Verdict, subject: str) -> Verdict:
    """A derivative may exist where its formula is undefined, so this refutes nothing."""
    location = f" near {format_point(verdict.witness)}" if verdict.witness else ""
    return Verdict("unknown", verdict.constraint, reason=f"{subject} may have a kink{location}")


def _verify_nonpositive(
    claim: Nonincreasing, system: NumericSystem, rate: Expr, ranges: Mapping[str, Range]
) -> Verdict:
    """Verify `rate` <= 0 as written, or else without the like terms that cancel to round-off."""
    with suppress(TooLargeError):
        algebra = CancellingAlgebra(Scope(claim, ranges).outer)
        residual, has_cancelled = algebra.compute_residual(rate, ZERO, for_proof=True)
        if has_cancelled:
            comparison = Comparison(algebra.to_expr(residual), "<=", ZERO)
            verdict = system.verify_comparisons(claim, [comparison], rate, ranges)
            if verdict:
                return replace(verdict, reason=APPROXIMATE_REASON)
            if verdict.witness is not None and enclose_at(rate, verdict.witness)[0] > 0:
                return verdict
    return system.verify_comparisons(claim, [Comparison(rate, "<=", ZERO)], rate, ranges)


def _verify_on_widest_region(
    verify_on: Callable[[NumericSystem, Mapping[str, Range]], Verdict],
    system: NumericSystem,
    names: list[str],
) -> Verdict:
    """Decide on the default ranges. A solution may leave the data's, so try a proof beyond too."""
    ranges, widest = system.default_ranges, system.widest_ranges
    verdict = verify_on(system, ranges)
    if (
        verdict
        and ranges != widest
        and (wider := verify_on(replace(system, thorough=False), widest))
    ):
        verdict, ranges = wider, widest
    return system.add_region(verdict, names, ranges)


def substitute_equations(expr: Expr, formulas: Mapping[str, Expr]) -> Expr:
    """Return a side of a CoupledComparison with `formulas` and their derivatives for its holes."""

    def substitute_leaf(leaf: Expr) -> Expr:
        if leaf.op != Op.HOLE:
            return leaf
        formula = formulas[leaf.name.partition("\0")[0]]
        for name in get_derivative_variables(leaf):
            formula = differentiate_expr(formula, name)
        return formula

    return check_size(expr.map_leaves(substitute_leaf))


def verify_coupled_comparison(claim: CoupledComparison, system: NumericSystem) -> Verdict:
    def expand(expr: Expr) -> Expr:
        return system.bind(substitute_equations(expr, system.formulas))

    links = [Comparison(expand(x.left), x.relation, expand(x.right)) for x in claim.comparisons]
    holes = [node for side in claim.exprs for node in side.iter_nodes() if node.op == Op.HOLE]
    formulas = sum((system.formulas[leaf.name.partition("\0")[0]] for leaf in holes), ZERO)
    derivatives = sum((leaf for leaf in holes if get_derivative_variables(leaf)), ZERO)
    ranges = system.default_ranges
    if verdict := system.verify_comparisons(claim, _TRIVIAL, expand(formulas), ranges):
        if verdict := system.verify_comparisons(claim, _TRIVIAL, expand(derivatives), ranges):
            verdict = system.verify_comparisons(claim, links, ZERO, ranges)
        else:
            verdict = _report_kink(verdict, "a formula")
    return system.add_region(verdict, collect_inputs(expand(formulas)), ranges)
