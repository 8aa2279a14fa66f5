"""Algebra by rules: `simplify`, `equivalent`, `explain` and the `EGraph` that they run on."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from numbers import Integral
from typing import Any

lazy from matplotlib.axes import Axes

from srlang.egraph.building import get_rule_counts
from srlang.egraph.compiler import collect_variables
from srlang.egraph.counterexamples import Point, find_counterexample, loses_accuracy, sample_points
from srlang.egraph.proofs import RewriteStep, find_steps
from srlang.egraph.saturation import Saturation, StopReason, compile_for_saturation
from srlang.errors import SrlangError
from srlang.expr.expression import Expr, Op, variable
from srlang.expr.latex import to_latex
from srlang.expr.operators import OPERATORS, REALS
from srlang.expr.printing import format_number, quote_name
from srlang.expr.sign_normalization import normalize_signs
from srlang.expr.tape import is_parameter
from srlang.language import load_constraints, parse_formula
from srlang.language.rules import load_rule_functions
from srlang.language.sources import Source
from srlang.presentation import call_presenter
from srlang.proving.rules.exact import round_constants
from srlang.proving.rules.rule_check import load_checked_rules
from srlang.proving.rules.screening import find_exact_difference

Formula = str | Expr

STEPS, NODES = 30, 30_000  # the default limits
MAX_NODES = 2_000_000
_SIMPLIFY_NODES, _NODES_PER_TOKEN, _RESTARTS = 2_000, 40, 12
_ORDINARY_POINTS, _DIVERSE_POINTS = slice(6), slice(None, None, 50)
# Operators that are undefined on whole intervals, unlike division.
_RESTRICTING = {op for op, operator in OPERATORS.items() if operator.domain != REALS}


def simplify(formula: Formula, rules: Source = "default", constraints: Source = None) -> Expr:
    """Return the smallest form that the rules find, equal wherever `formula` is defined.

    The `domain` lines of `constraints` give variables the ranges that guards are tested on.
    """
    context = _RewriteContext(rules, constraints)
    original = context.read_formula(formula)
    for form in _generate_smaller_forms(original, context):
        if form == original:
            break
        form = normalize_signs(form, context.compiled.commutative)
        if not context.is_testable(original, form) or context.preserves_values(original, form):
            return form
    return original


def _generate_smaller_forms(expr: Expr, context: _RewriteContext) -> Iterator[Expr]:
    """Yield simplifications, from the most aggressive to the most numerically safe.

    Growing rules and constant folding find smaller forms, but can cause cancellation.
    """
    for start in dict.fromkeys([expr, round_constants(expr)]):
        if context.is_testable(expr, expr) or _is_rounding_safe(expr, start, context):
            yield from (_minimise_size(start, context, growing) for growing in (True, False))
    yield _minimise_size(expr, context, growing=True, exact=True)


def _is_rounding_safe(expr: Expr, start: Expr, context: _RewriteContext) -> bool:
    """Test a simplification of `start` with variables for parameters, by default rules."""

    def to_variables(side: Expr) -> Expr:
        names = (variable(f"param {index}") for index in count())
        return side.map_leaves(lambda leaf: next(names) if is_parameter(leaf.op) else leaf)

    default = _RewriteContext("default", None)
    default.domain = context.domain
    trial = _minimise_size(to_variables(start), default, growing=True)
    return default.find_exact_difference(to_variables(expr), trial, _DIVERSE_POINTS) is None


def _minimise_size(
    expr: Expr, context: _RewriteContext, growing: bool, exact: bool = False
) -> Expr:
    """Saturate and extract repeatedly, since regrouping soon fills one large e-graph."""
    for _ in range(_RESTARTS):
        saturation = Saturation(compile_for_saturation(context.rule_set, growing), context.domain)
        saturation.graph.exact = exact
        root, size = saturation.add(expr), expr.size
        reason = saturation.run(STEPS, _SIMPLIFY_NODES + _NODES_PER_TOKEN * size)
        expr = saturation.extract_smallest(root)
        if expr.size == size or reason == StopReason.SATURATED:
            break
    return expr


def equivalent(
    a: Formula, b: Formula, rules: Source = "default", constraints: Source = None
) -> bool | None:
    """Return True if the rules prove equality, False for a counterexample, else None."""
    context = _RewriteContext(rules, constraints)
    first, second = context.read_formula(a), context.read_formula(b)
    if context.find_counterexample(first, second) is not None:
        return False
    attempts = context.generate_attempts(first, second, explains=False)
    return any(attempt.run(attempt.is_proved_equal) for attempt in attempts) or None


def explain(
    a: Formula, b: Formula, rules: Source = "default", constraints: Source = None
) -> Explanation:
    """The chain of named rules that leads from one formula to the other."""
    context = _RewriteContext(rules, constraints)
    first, second = context.read_formula(a), context.read_formula(b)
    for attempt in context.generate_attempts(first, second, explains=True):
        if attempt.run(attempt.is_equal_where_defined):
            if attempt.rounded and context.find_exact_difference(first, second) is not None:
                break
            steps = find_steps(attempt.saturation, first, second, attempt.rounded)
            if steps is not None:
                return Explanation(first, tuple(steps))
    if (point := context.find_counterexample(first, second)) is not None:
        values = (f"{quote_name(name)} = {format_number(value)}" for name, value in point.items())
        where = f": they differ at {', '.join(values)}" if point else ""
        raise SrlangError(f"{first} and {second} are not equal{where}.")
    raise SrlangError(
        f"The rules give no chain from {first} to {second} ({attempt.reason}). Add the missing "
        "rule with rules=['default', ...], or a domain line if a guard needs a range."
    )


@dataclass(frozen=True, repr=False)
class Explanation(Sequence[RewriteStep]):
    """The steps from `start`, each with its `rule` and the `formula` after it."""

    start: Expr
    steps: tuple[RewriteStep, ...]

    def __getitem__(self, index: Any) -> Any:
        return self.steps[index]

    def __len__(self) -> int:
        return len(self.steps)

    def __repr__(self) -> str:
        width = max((len(str(step.formula)) for step in self), default=0)
        lines = (f"= {step.formula!s:{width}}   by {step.rule}{step.remark}" for step in self)
        return "\n".join([f"  {self.start}", *lines])

    def _repr_latex_(self) -> str:
        rows = [f"& {to_latex(self.start)}"]
        for step in self:
            reason = rf"{to_latex(variable(step.rule))}\text{{{step.remark}}}"
            rows.append(rf"={{}} & {to_latex(step.formula)} && {reason}")
        return "$$\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}$$"


class EGraph:
    """Formulas, and the equal forms that rules find for them. It draws itself in a notebook."""

    def __init__(self, rules: Source = "default", constraints: Source = None) -> None:
        self._context = _RewriteContext(rules, constraints)
        self._saturation = Saturation(self._context.compiled, self._context.domain)
        self._roots: list[int] = []

    def add(self, formula: Formula) -> int:
        """Insert a formula and return the id of its e-class. Equal ids mean equal formulas."""
        self._roots.append(self._saturation.add(self._context.read_formula(formula)))
        return self._saturation.find(self._roots[-1])

    def saturate(self, steps: int = STEPS, nodes: int = NODES) -> StopReason:
        """Apply the rules until they add nothing, for at most `steps` rounds and `nodes` nodes."""
        for name, limit in (("steps", steps), ("nodes", nodes)):
            if not isinstance(limit, Integral) or not 0 <= limit <= MAX_NODES:
                raise SrlangError(
                    f"{name} is a whole number from 0 to {MAX_NODES:,}, not {limit!r}."
                )
        return self._saturation.run(int(steps), int(nodes))

    def extract(self, which: int | Formula) -> Expr:
        """The smallest known form of an e-class, given by its id or by a formula in it."""
        cls = self.add(which) if isinstance(which, str | Expr) else which
        if not isinstance(cls, Integral) or not 0 <= cls < self._saturation.graph.node_count:
            raise SrlangError(f"There is no e-class {which!r}. Pass an id that add() returned.")
        return normalize_signs(
            self._saturation.extract_smallest(int(cls)), self._context.compiled.commutative
        )

    @property
    def class_count(self) -> int:
        """How many e-classes the formulas and their equal forms are made of."""
        return len(self._saturation.get_members(self._roots))

    @property
    def node_count(self) -> int:
        return sum(map(len, self._saturation.get_members(self._roots).values()))

    @property
    def rule_counts(self) -> dict[str, int]:
        """How often each rule that did anything has fired."""
        return {name: n for name, n in get_rule_counts(self._saturation.graph).items() if n}

    def draw(self, ax: Axes | None = None) -> Axes:
        """Draw e-nodes in their dashed e-classes; of a large graph, the smallest forms."""
        return call_presenter("plots.egraphs:draw_egraph", self._saturation, self._roots, ax)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        figure: Any = self.draw().figure
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=192, facecolor="white", transparent=False)
        return buffer.getvalue(), {"width": round(96 * figure.get_figwidth())}

    def __repr__(self) -> str:
        return f"EGraph({self.class_count:,} e-classes, {self.node_count:,} e-nodes)"


class _RewriteContext:
    """The active rules, and the variables' ranges."""

    def __init__(self, rules: Source, constraints: Source) -> None:
        loaded = load_constraints(constraints, functions=load_rule_functions(rules))
        self.vocabulary = loaded.vocabulary
        self.rule_set = load_checked_rules(rules, None, self.vocabulary.functions.values())
        self.compiled = compile_for_saturation(self.rule_set)
        self.domain = loaded.domain

    def read_formula(self, formula: Formula) -> Expr:
        expr = (
            formula
            if isinstance(formula, Expr)
            else parse_formula(formula, self.domain, self.vocabulary)
        )
        if not all(math.isfinite(node.value) for node in expr.iter_nodes()):
            raise SrlangError(
                f"Rules hold for real numbers, and {expr} has an infinite one. Use a variable."
            )
        return expr

    def is_testable(self, a: Expr, b: Expr) -> bool:
        """Return whether sampling applies: no parameters, and no `assume` that may apply."""
        if any(is_parameter(node.op) for side in (a, b) for node in side.iter_nodes()):
            return False
        assumed = (set(collect_variables([rule])) for rule in self.rule_set.rules if rule.assumed)
        return all(
            names and names.isdisjoint([*a.get_names(), *b.get_names()]) for names in assumed
        )

    def find_counterexample(self, a: Expr, b: Expr) -> Point | None:
        point = find_counterexample(a, b, self.domain) if self.is_testable(a, b) else None
        return self.find_exact_difference(a, b) if point is None else point

    def find_exact_difference(
        self, a: Expr, b: Expr, rows: slice = _ORDINARY_POINTS
    ) -> Point | None:
        if not self.is_testable(a, b):
            return None
        columns = sample_points(a, b, self.domain)
        return find_exact_difference(a, b, {name: values[rows] for name, values in columns.items()})

    def preserves_values(self, old: Expr, new: Expr) -> bool:
        is_equal = self.find_exact_difference(old, new, _DIVERSE_POINTS) is None
        return is_equal and not loses_accuracy(old, new, self.domain)

    def generate_attempts(self, a: Expr, b: Expr, explains: bool) -> Iterator[_EqualityAttempt]:
        """Yield attempts with growing node limits; small e-graphs give short explanations."""
        for nodes in (NODES // 64, NODES // 8, NODES):
            saturation = Saturation(self.compiled, self.domain, explains)
            yield _EqualityAttempt(saturation, a, b, nodes + 4 * (a.size + b.size))


class _EqualityAttempt:
    """One saturation run that tries to merge two formulas."""

    def __init__(self, saturation: Saturation, a: Expr, b: Expr, nodes: int) -> None:
        self.saturation, self.nodes = saturation, nodes
        self.sides = [
            (side, saturation.add(side), saturation.get_subtree_classes()) for side in (a, b)
        ]
        self.rounded: list[tuple[float, float]] = []
        self.reason = StopReason.SATURATED

    def run(self, goal: Callable[[], bool]) -> bool:
        self.reason = self.saturation.run(STEPS, self.nodes, goal)
        if self.reason != StopReason.GOAL_REACHED:
            self.rounded = self.saturation.merge_rounded_constants()
        return goal()

    def is_equal_where_defined(self) -> bool:
        """Whether they are equal wherever both are defined."""
        return len({self.saturation.resolve(root) for _, root, _ in self.sides}) == 1

    def is_proved_equal(self) -> bool:
        """Return whether they are in one e-class, or can differ only at poles."""
        if len({self.saturation.find(root) for _, root, _ in self.sides}) == 1:
            return True
        if any(node.op == Op.PARAM for side, _, _ in self.sides for node in side.iter_nodes()):
            return False  # one family may be wider than the other
        first, second = (
            set(self._find_domain_restrictions(side, parts)) for side, _, parts in self.sides
        )
        return self.is_equal_where_defined() and first == second

    def _find_domain_restrictions(self, side: Expr, parts: list[int]) -> Iterator[int]:
        for node, cls in zip(side.iter_nodes(), parts, strict=True):
            is_integer_power = (
                node.op == Op.POW
                and node.args[1].op == Op.NUMBER
                and node.args[1].value.is_integer()
            )
            root = self.saturation.find(cls)
            if (
                node.op in _RESTRICTING
                and not is_integer_power
                and not self.saturation.graph.nodes[root].defined
            ):
                yield root
