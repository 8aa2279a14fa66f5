"""A system with numbers for its parameters, and the regions on which its claims are decided."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from srlang.expr.expression import Expr, Op, number
from srlang.language.claim_kinds import Comparison, ComparisonChain, ValueClaim
from srlang.language.statements import Range
from srlang.language.system_claims import HALF_LINE, SystemConstraints, SystemVariables
from srlang.proving.constraints.calculus import differentiate_expr
from srlang.proving.constraints.comparisons import ComparisonVerifier
from srlang.proving.constraints.verdict import Verdict
from srlang.proving.constraints.verifiers import run_verifier
from srlang.proving.region_text import describe_region


class MissingParameterError(Exception):
    """A claim names a parameter, the argument, that the formulas lack."""


@dataclass(frozen=True)
class NumericSystem:
    constraints: SystemConstraints
    formulas: dict[str, Expr]  # by state; a number that is a named parameter carries that name
    rates: dict[str, Expr]  # the first-order system, by phase variable, with anonymous numbers
    data_ranges: Mapping[str, Range]
    parameters: Mapping[str, float]
    thorough: bool

    @classmethod
    def build(
        cls,
        constraints: SystemConstraints,
        formulas: Mapping[str, Expr],
        data_ranges: Mapping[str, Range],
        parameters: Mapping[str, float],
        thorough: bool,
    ) -> NumericSystem:
        nodes = (node for formula in formulas.values() for node in formula.iter_nodes())
        values = {x.name: x.value for x in nodes if x.name and x.op != Op.VARIABLE} | {**parameters}

        def bind_leaf(leaf: Expr) -> Expr:
            if leaf.op == Op.VARIABLE:
                return leaf
            return Expr(Op.NUMBER, name=leaf.name, value=float(values.get(leaf.name, leaf.value)))

        bound = {
            state: formulas[state].map_leaves(bind_leaf) for state in constraints.variables.states
        }
        system = cls(constraints, bound, {}, data_ranges, values, thorough)
        rates = constraints.variables.to_first_order(bound)
        return replace(system, rates={name: system.bind(rate) for name, rate in rates.items()})

    @property
    def names(self) -> tuple[str, ...]:
        return self.constraints.variables.names

    @property
    def widest_ranges(self) -> dict[str, Range]:
        """The ranges when the data limit the inputs only. A variable without one is any real."""
        inputs = self.constraints.variables.inputs
        ranges = {name: extent for name, extent in self.data_ranges.items() if name in inputs}
        orthant = dict.fromkeys(self.constraints.nonnegative_states, HALF_LINE)
        return ranges | orthant | self.constraints.domain

    @property
    def default_ranges(self) -> dict[str, Range]:
        """Each variable's `domain`, else the data's range, clipped at 0 if it is nonnegative."""
        ranges = {name: extent for name, extent in self.data_ranges.items() if name in self.names}
        for name in ranges.keys() & self.constraints.nonnegative_states:
            ranges[name] = max(ranges[name][0], 0.0), max(ranges[name][1], 0.0)
        return self.widest_ranges | ranges | self.constraints.domain

    def bind(self, expr: Expr) -> Expr:
        """Return `expr` with an anonymous number for each parameter and named constant."""

        def bind_leaf(leaf: Expr) -> Expr:
            if leaf.op == Op.SHARED and leaf.name not in self.parameters:
                raise MissingParameterError(leaf.name)
            if leaf.op == Op.SHARED:
                return number(self.parameters[leaf.name])
            return number(leaf.value) if leaf.op == Op.NUMBER else leaf

        return expr.map_leaves(bind_leaf)

    def verify_comparisons(
        self,
        claim: ValueClaim,
        comparisons: Iterable[Comparison],
        formula: Expr,
        ranges: Mapping[str, Range],
    ) -> Verdict:
        """Verify that `formula` is defined and `comparisons` hold, on the region of `claim`."""
        chain = ComparisonChain(
            claim.text,
            claim.location,
            tuple(comparisons),
            region=claim.region,
            conditions=claim.conditions,
        )
        verifier = ComparisonVerifier(chain, self.names, ranges)
        return replace(run_verifier(verifier, formula, self.thorough), constraint=claim)

    def add_region(
        self, verdict: Verdict, names: Iterable[str], ranges: Mapping[str, Range]
    ) -> Verdict:
        """Return `verdict` with the ranges of `names` as its region, in the system's order."""
        used = set(names)
        ordered = [name for name in self.names if name in used]
        return replace(verdict, region=describe_region(verdict.constraint, ordered, ranges))


def list_rate_terms(
    quantity: Expr, rates: Mapping[str, Expr], variables: SystemVariables
) -> list[Expr]:
    """Return the terms of the derivative of `quantity` along the solutions of `rates`."""
    terms = []
    for name in quantity.get_names():
        if name in rates:
            terms.append(differentiate_expr(quantity, name) * rates[name])
        elif name == variables.time:
            terms.append(differentiate_expr(quantity, name))
    return terms


def select_worst(verdicts: Mapping[str, Verdict]) -> Verdict:
    """Return the worst of `verdicts`. If there are several, a failure's reason names its key."""
    label = min(verdicts, key=lambda x: (bool(verdicts[x]), verdicts[x].status != "violated"))
    worst = verdicts[label]
    if worst:
        return max(verdicts.values(), key=lambda verdict: verdict.reason)
    return worst if len(verdicts) == 1 else replace(worst, reason=f"{label}: {worst.reason}")
