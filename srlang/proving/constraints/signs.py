"""Deciding whether an expression is defined, or nonnegative, on a claim's scope.

The compiled prover decides that on a box. Here a region with conditions is covered by boxes, and
on a box that a condition cuts, the condition's margin becomes an extra variable.
"""

import math
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Literal, NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, variable
from srlang.expr.operators import ZERO, evaluate
from srlang.expr.tape import to_tape
from srlang.language.claim_kinds import Comparison
from srlang.language.statements import Range
from srlang.proving.constraints.calculus import TooLargeError, differentiate_expr, replace_variables
from srlang.proving.constraints.claims import find_first_unproved
from srlang.proving.constraints.definedness import ProofOutcome
from srlang.proving.constraints.endpoints import enclose_at, enclose_on
from srlang.proving.constraints.exact_algebra import ExactAlgebra, collect_like_terms
from srlang.proving.constraints.goals import ProofState
from srlang.proving.constraints.prover import FULL_BUDGET, QUICK_BUDGET
from srlang.proving.constraints.region import CLAIM, INITIAL_STEPS, MAX_STEPS, NO_VARIABLE
from srlang.proving.constraints.scope import Scope
from srlang.proving.constraints.tails import trim_tails
from srlang.proving.constraints.verdict import Point

Box = Mapping[str, Range]
_BOXES, _THOROUGH_BOXES = 3, 60
_SAMPLES = 64
_APPROACH = 0.25 ** np.arange(1, 20)  # fractions of the way from an undecided point to a sample
_MAX_CUTS = 3  # conditions that are made variables on one box
_FIRST_CLAIM = np.zeros(1, np.int64)
_thread_state = threading.local()


class Requirement(Enum):
    DEFINED = auto()
    NONNEGATIVE = auto()
    POSITIVE = auto()


class Decision(NamedTuple):
    kind: Literal["holds", "fails", "undefined", "pole", "open"]
    point: Point  # in the free inputs
    sides: tuple[Point, ...] = ()  # of a pole


HOLDS = Decision("holds", {})


def decide_sign(goal: Expr, need: Requirement, scope: Scope, thorough: bool) -> Decision:
    """Decide `need` for `goal`, over the free inputs. A failure point provably lies in `scope`."""
    names = list(dict.fromkeys([*goal.get_names(), *scope.linked]))
    whole = {name: scope.outer[name] for name in names}
    samples = scope.sample_columns(names, _SAMPLES, on_edges=True) if scope.conditions else {}
    if samples and (finding := _find_sample_violation(samples, goal, need, scope)):
        return finding
    queue, undecided = deque([whole]), None
    for _ in range(_THOROUGH_BOXES if thorough else _BOXES):
        box = queue.popleft()
        if (cuts := scope.find_undecided(box)) is not None:
            budget = FULL_BUDGET if thorough and not scope.conditions else QUICK_BUDGET
            finding = _decide_on_box(goal, need, box, budget)
            if finding.kind == "pole" and not cuts and all(map(scope.contains, finding.sides)):
                return finding
            if finding != HOLDS and (
                failure := confirm_violation(goal, need, scope, finding.point)
            ):
                return failure
            if finding != HOLDS and not _prove_under_conditions(goal, need, box, cuts[:_MAX_CUTS]):
                towards = {
                    name: (
                        finding.point[name] + np.outer(x[:4] - finding.point[name], _APPROACH)
                    ).ravel()
                    for name, x in samples.items()
                }
                if towards and (failure := _find_sample_violation(towards, goal, need, scope)):
                    return failure
                undecided, halves = finding.point, _bisect_box(box, whole, scope, cuts)
                if not halves:
                    break
                queue += halves
        if not queue:
            return HOLDS
    return Decision("open", undecided or {})


def confirm_violation(goal: Expr, need: Requirement, scope: Scope, point: Point) -> Decision | None:
    if not scope.contains(point):
        return None
    low, high, defined = enclose_at(goal, point)
    if low > high:
        return Decision("undefined", point)
    is_violated = (
        high <= 0 if need == Requirement.POSITIVE else high < 0 and need != Requirement.DEFINED
    )
    return Decision("fails", point) if defined and is_violated else None


def _find_sample_violation(
    columns: dict[str, Array], goal: Expr, need: Requirement, scope: Scope
) -> Decision | None:
    values = np.broadcast_arrays(evaluate(goal, columns), *columns.values())[0].ravel()
    values = np.where(scope.mask_feasible(columns), values, 1.0)
    if not values.size or (values > 0).all():
        return None
    row = values.argmin()  # or the first NaN
    return confirm_violation(
        goal, need, scope, {name: float(x[row]) for name, x in columns.items()}
    )


def _decide_on_box(goal: Expr, need: Requirement, box: Box, budget: int) -> Decision:
    """Decide `goal` as written and, if only its sign is undecided, with like terms collected."""
    outcome, finding = _run_prover(goal, need, box, QUICK_BUDGET)
    is_defined = outcome == ProofOutcome.UNDECIDED
    if is_defined and (reduced := collect_like_terms(goal, box)) != goal:
        outcome, other = _run_prover(reduced, need, box, budget)
        if outcome in (ProofOutcome.PROVED, ProofOutcome.BEYOND_BOUNDS):
            return other
    if (
        finding.kind == "open"
        and is_defined
        and (finite := trim_tails(goal, (0, math.inf), box, need == Requirement.POSITIVE))
    ):
        box, finding = finite, _run_prover(goal, need, finite, QUICK_BUDGET)[1]
    if finding.kind == "open" and budget > QUICK_BUDGET:
        return _run_prover(goal, need, box, budget)[1]
    return finding


def _run_prover(
    goal: Expr, need: Requirement, box: Box, budget: int, rising: str | None = None
) -> tuple[ProofOutcome, Decision]:
    """Call the compiled prover once. With `rising`, `need` applies to the slope in that input."""
    names = list(box)
    first, tape = names.index(rising) if rising else NO_VARIABLE, to_tape(goal, names)
    low, strict = -math.inf if need == Requirement.DEFINED else 0.0, need == Requirement.POSITIVE
    for capacity in (INITIAL_STEPS, MAX_STEPS):
        proof = _get_workspace(capacity, len(names))
        proof.claims[0] = first, NO_VARIABLE, low, math.inf, 0, 0, strict, bool(rising)
        proof.region.ranges[: 2 * len(names)] = [end for extent in box.values() for end in extent]
        proof.budget, proof.thorough = budget, budget > QUICK_BUDGET
        find_first_unproved(proof, tape, _FIRST_CLAIM)
        if (outcome := ProofOutcome(proof.outcome)) != ProofOutcome.TOO_LARGE:
            break
    if outcome == ProofOutcome.PROVED:
        return outcome, HOLDS
    axes = proof.boxes.axes[: proof.boxes.axis_count]
    unused = {name: min(max(0.0, low), high) for name, (low, high) in box.items()}
    point, *sides = (
        unused | {names[symbol]: value + 0.0 for symbol, value in axes[["symbol", field]].tolist()}
        for field in ("point", "before", "after")
    )
    if outcome == ProofOutcome.POLE:
        return outcome, Decision("pole", point, tuple(sides))
    return outcome, Decision("fails" if outcome <= ProofOutcome.UNDEFINED else "open", point)


def _get_workspace(capacity: int, variables: int) -> ProofState:
    proofs = vars(_thread_state).setdefault("proofs", {})
    if capacity not in proofs or len(proofs[capacity].boxes.axes) < variables:
        proofs[capacity] = ProofState(np.zeros(1, CLAIM), np.zeros((1, variables + 8, 2)), capacity)
    return proofs[capacity]


def _bisect_box(
    box: Box, whole: Box, scope: Scope, cuts: list[Comparison]
) -> list[dict[str, Range]]:
    """Split `box` along the relatively widest input of the undecided conditions `cuts`."""

    def get_width_ratio(name: str) -> float:
        (low, high), (start, end) = box[name], whole[name]
        if math.isinf(end - start):
            return (math.atan(high) - math.atan(low)) / math.pi
        return (high - low) / (end - start) if low < high else 0.0

    names = [name for link in cuts for name in link.margin.get_names()]
    if not names:
        return []
    name = max(names, key=get_width_ratio)
    low, high = box[name]
    middle = 0.0 if low < 0 < high else low / 2 + high / 2
    if math.isinf(middle):
        middle = max(1.0, 4 * low) if middle > 0 else min(-1.0, 4 * high)
    halves = (low, middle), (middle, high)
    return [{**box, name: half} for half in halves] if low < middle < high else []


def _prove_under_conditions(
    goal: Expr, need: Requirement, box: Box, cuts: list[Comparison]
) -> bool:
    """Prove `goal` on the part of `box` that satisfies `cuts`, by proofs on supersets."""
    try:
        return bool(cuts) and any(
            _prove_with_slacks(form, need, sheared, strict)
            for form, sheared, strict in _iter_slack_forms(goal, dict(box), cuts)
        )
    except TooLargeError:
        return False


def _iter_slack_forms(
    goal: Expr, box: dict[str, Range], cuts: list[Comparison]
) -> Iterator[tuple[Expr, dict[str, Range], dict[str, bool]]]:
    """Yield (goal, box, strictness by variable) with the margins of `cuts` as slack variables."""
    if not cuts:
        yield goal, box, {}
        return
    link, slack = cuts[0], variable(f"\0margin{len(cuts)}")
    box = box | {slack.name: (0.0, max(enclose_on(link.margin, box)[1], 0.0))}
    solutions = list(_solve_linear_margin(link.margin, slack, box))
    forms = [(replace_variables(goal, solution), solution) for solution in solutions]
    for form, solution in [*forms, (_substitute_slack(goal, link.margin, slack, box), {})]:
        rest = [
            Comparison(ZERO, x.relation, replace_variables(x.margin, solution)) for x in cuts[1:]
        ]
        for final, sheared, strict in _iter_slack_forms(form, box, rest):
            yield final, sheared, {slack.name: link.strict} | strict


def _solve_linear_margin(margin: Expr, slack: Expr, box: Box) -> Iterator[dict[str, Expr]]:
    """Yield each input in which `margin` is linear, solved in terms of `slack` and the rest."""
    for name in (name for name in margin.get_names() if not name.startswith("\0")):
        rate, start = (
            collect_like_terms(differentiate_expr(margin, name), box),
            replace_variables(margin, {name: ZERO}),
        )
        (low, high, defined), start = enclose_on(rate, box), collect_like_terms(start, box)
        if name not in rate.get_names() and defined and (low > 0 or high < 0):
            linear = rate * variable(name) + start
            if enclose_on(start, box)[2] and collect_like_terms(margin - linear, box) == ZERO:
                yield {name: collect_like_terms((slack - start) / rate, box)}


def _substitute_slack(goal: Expr, margin: Expr, slack: Expr, box: Box) -> Expr:
    """Return `goal` with `slack` substituted for each sum that equals `margin`."""
    algebra = ExactAlgebra(box)
    target = algebra.to_polynomial(margin)

    def combine(node: Expr, args: list[Expr]) -> Expr:
        if node.op in (Op.ADD, Op.SUB) and node.size <= 3 * margin.size:
            value = algebra.to_polynomial(node)
            if value in (target, -target) and enclose_on(node, box)[2]:
                return slack if value == target else -slack
        return Expr(node.op, tuple(args)) if args else node

    return goal.fold(combine)


def _prove_with_slacks(goal: Expr, need: Requirement, box: Box, strict: dict[str, bool]) -> bool:
    if _decide_on_box(goal, need, box, QUICK_BUDGET) == HOLDS:
        return True
    # Substituting exp(u) for a strict slack covers the open range, and is provably nonzero.
    opened = [name for name, is_strict in strict.items() if is_strict]
    inward = {name: call(Op.EXP, variable(name)) for name in opened}
    logarithms = {name: (-math.inf, _log_upper(box[name][1])) for name in opened}
    if opened:
        form, ranges = replace_variables(goal, inward), {**box, **logarithms}
        if _decide_on_box(form, need, ranges, QUICK_BUDGET) == HOLDS:
            return True
    return need != Requirement.DEFINED and any(
        _prove_from_boundary(goal, need, box, name, is_strict) for name, is_strict in strict.items()
    )


def _log_upper(value: float) -> float:
    return enclose_on(call(Op.LOG, value), {})[1] if 0 < value < math.inf else value


def _prove_from_boundary(
    goal: Expr, need: Requirement, box: Box, name: str, is_strict: bool
) -> bool:
    """Prove `goal` from its sign where the slack `name` is 0 and its monotonicity in `name`."""
    on_edge, rising = (
        (Requirement.NONNEGATIVE, need) if is_strict else (need, Requirement.NONNEGATIVE)
    )
    edge = collect_like_terms(replace_variables(goal, {name: ZERO}), box)
    if _run_prover(edge, on_edge, box, QUICK_BUDGET)[1] != HOLDS:
        return False
    return _run_prover(goal, rising, box, QUICK_BUDGET, name)[1] == HOLDS
