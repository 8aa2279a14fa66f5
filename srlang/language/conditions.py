"""Conversion of comparisons with constants to ranges, and of conditions to regions."""

import math
from dataclasses import replace

from srlang.expr.expression import Expr, Op, number, variable
from srlang.language.claim_kinds import (
    Comparison,
    ConditionalConstraint,
    Limit,
    ValueClaim,
    collect_inputs,
    evaluate_constant,
    get_derivative_variables,
    get_endpoints,
    make_range,
)
from srlang.language.language_error import LanguageError
from srlang.language.statements import Claim, Constraint, Range, Shape

NEG_INF, POS_INF = number(-math.inf), number(math.inf)


def extract_bounds(links: list[Comparison]) -> tuple[tuple[str, ...], Range] | None:
    """Return (variables, bounds) if `links` only bound one derivative by constants, else None."""
    subjects = {
        side for x in links for side in (x.left, x.right) if evaluate_constant(side) is None
    }
    if len(subjects) != 1 or (subject := subjects.pop()).op != Op.HOLE:
        return None
    if any(link.left == link.right for link in links):
        return None
    return get_derivative_variables(subject), _narrow_range(subject, links, (-math.inf, math.inf))


def _narrow_range(subject: Expr, links: list[Comparison], within: Range) -> Range:
    """Intersect `within` with the constant bounds that `links` put on `subject`."""
    low, high = get_endpoints(within)
    lows, highs = [low], [high]
    for link in links:
        is_left = link.left == subject
        other = link.right if is_left else link.left
        lows += [other] * (not is_left or link.relation == "=")
        highs += [other] * (is_left or link.relation == "=")
    return make_range(max(lows, key=_get_value), min(highs, key=_get_value))


def _get_value(constant: Expr) -> float:
    return evaluate_constant(constant) or 0.0


def get_bounded_input(link: Comparison) -> str | None:
    """Return the input that `link` compares directly with a constant, or None."""
    for single, other in (link.left, link.right), (link.right, link.left):
        if single.op == Op.VARIABLE and evaluate_constant(other) is not None:
            return single.name
    return None


def split_conditions(
    conditions: list[Comparison], region: dict[str, Range], domain: dict[str, Range]
) -> tuple[dict[str, Range], list[Comparison]]:
    """Return `region` narrowed by `conditions`, and the conditions that are not ranges."""
    region = dict(region)
    for link in conditions:
        if name := get_bounded_input(link):
            outer = {} if link.relation == "=" else domain  # like `in`, it may exceed the domain
            within = region.get(name, outer.get(name, (-math.inf, math.inf)))
            region[name] = _narrow_range(variable(name), [link], within)
    finite = [x for x in conditions if x.left != NEG_INF and x.right != POS_INF]
    return region, [link for link in finite if link.strict or not get_bounded_input(link)]


def apply_conditions(
    claim: Constraint | Claim,
    local: list[Comparison],
    domain: dict[str, Range],
    domain_links: list[Comparison],
) -> Constraint | Claim:
    """Return `claim` restricted by its `local` conditions and by `domain_links`."""
    if not isinstance(claim, Constraint | ValueClaim):
        return claim
    region, conditions = split_conditions(local, claim.region, domain)
    overridden = {*claim.region, *(get_bounded_input(x) for x in local if x.relation == "=")}
    tied = {link.left.name for link in conditions if link.relation == "="}
    conditions += [  # a statement's conditions on an input override the domain's
        link
        for link in domain_links
        if get_bounded_input(link) not in overridden - {None}
        and not tied & {*link.margin.get_names()}
    ]
    ends = [(get_bounded_input(x), x) for x in conditions if get_bounded_input(x)]
    for name, (low, high) in region.items():
        open_ends = [_get_value(x.left) + _get_value(x.right) for other, x in ends if other == name]
        if low > high or (low == high and (math.isinf(low) or low in open_ends)):
            cause = f"No value of '{name}' meets these conditions and its domain. To reach beyond "
            raise LanguageError(
                claim.location, cause + f"that, write 'where {name} in [low, high]'."
            )
    fixed = [link.left.name for link in conditions if link.relation == "="]
    dependencies = collect_inputs(*(link.right for link in conditions if link.relation == "="))
    is_shape = isinstance(claim, Limit) or getattr(claim, "shape", Shape.BOUNDS) != Shape.BOUNDS
    if len(set(fixed)) < len(fixed) or {*fixed} & {*dependencies}:
        raise LanguageError(claim.location, "Give each input one value, in terms of the free ones.")
    if is_shape and fixed and {*claim.by} & {*fixed, *dependencies}:
        raise LanguageError(claim.location, f"An equation leaves '{claim.by[0]}' no room to vary.")
    claim = replace(claim, region=region)
    if isinstance(claim, ValueClaim):
        return replace(claim, conditions=tuple(conditions))
    if not conditions:
        return claim
    where = {"by": claim.by, "region": region, "conditions": tuple(conditions)}
    return ConditionalConstraint(claim.text, claim.location, claim, weight=claim.weight, **where)  # type: ignore[arg-type]
