"""The search space: which formulas are admissible, and their complexity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from srlang.compiled import Array
from srlang.compiled.random import Random
from srlang.data import Data
from srlang.errors import SrlangError, suggest_name
from srlang.expr.expression import Expr, Op, call, hole
from srlang.expr.operators import BY_NAME, OPERATORS
from srlang.expr.tape import NAMED, format_shared_name, from_tape, is_parameter, to_tape
from srlang.fitting.losses import CORE, Loss
from srlang.language.dimensions import DIMENSIONLESS
from srlang.language.statements import ConstraintSet
from srlang.language.syntactic_claims import Forbid, Units, Uses
from srlang.language.vocabulary import FunctionDefinition, Vocabulary
from srlang.problem.compiled_template import (
    Abbreviations,
    CompiledTemplate,
    Rejection,
    check_formulas,
    compute_complexities,
)
from srlang.problem.complexity import Costs, count_missing_scales
from srlang.problem.options import SPECS, Options
from srlang.problem.patterns import Patterns, Workspace
from srlang.problem.template import Template
from srlang.problem.unit_rules import UnitTable
from srlang.proving.structure import (
    find_consistent_naming,
    find_forbidden_subtree,
    list_variants,
    match_pattern,
    scale_target_values,
)

_CALL_COST = 1.5  # of a defined function, in a weighted complexity; as much as a known one
_PUBLISHED_SIZE, _MIN_DEFAULT_SIZE, _MAX_DEFAULT_SIZE = 30, 40, 80


def get_default_size(data: Data, options: Options) -> int:
    """Return the default max_size, which grows with the input count, limited by the row count."""
    if options.as_published:
        return _PUBLISHED_SIZE
    rows = len(data.y) // (len(data.view_names) or 1)
    size = min(25 + 5 * len(data.features), rows // 5)
    return min(max(size, _MIN_DEFAULT_SIZE), _MAX_DEFAULT_SIZE)


@dataclass(frozen=True)
class Space:
    operators: tuple[Op, ...]
    max_size: int
    max_params: int
    weighted: bool  # complexity is a description length, and not a count of nodes
    features: tuple[str, ...] = ()
    functions: tuple[FunctionDefinition, ...] = ()  # the defined ones that are operators
    stated: ConstraintSet = field(default_factory=ConstraintSet, hash=False)

    @classmethod
    def build(
        cls, options: Options, features: Sequence[str] = (), stated: ConstraintSet | None = None
    ) -> Space:
        assert options.max_size is not None  # set by `Problem.build`
        stated = stated or ConstraintSet()
        max_params = options.max_size if options.max_params is None else options.max_params
        weighted = options.complexity == "weighted" and not options.as_published
        bans = [c for c in stated.claims if isinstance(c, Forbid) and not c.within]
        banned = {pattern for ban in bans for pattern in ban.patterns}
        operators = tuple(
            op for op in options.operator_codes if _make_call_pattern(op) not in banned
        )
        functions = tuple(
            f
            for f in _select_functions(options, stated.vocabulary)
            if 1 < f.body.size <= options.max_size
        )
        limits = options.max_size, max_params, weighted
        return cls(operators or options.operator_codes, *limits, tuple(features), functions, stated)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.stated.vocabulary

    def _get_claims(self, kind: type) -> list[Any]:
        return [claim for claim in self.stated.claims if isinstance(claim, kind)]

    @cached_property
    def units(self) -> Units | None:
        return next(iter(self._get_claims(Units)), None)

    @cached_property
    def uses(self) -> list[Uses]:
        return self._get_claims(Uses)

    @cached_property
    def bans(self) -> list[Forbid]:
        return self._get_claims(Forbid)

    @property
    def required(self) -> list[str]:
        return list(dict.fromkeys(name for uses in self.uses for name in uses.inputs))

    @cached_property
    def is_unrestricted(self) -> bool:
        """Whether every tree of operators, columns and numbers within the limits is valid."""
        vocab = self.vocabulary
        return not any([self.units, self.uses, self.bans, self.functions, vocab.form, vocab.values])

    def resolve_wrapper(self, requested: Expr) -> Expr:
        """Return the requested wrapper, or CORE if a form or target units exclude one."""
        has_units = self.units is not None and self.units.target != DIMENSIONLESS
        return CORE if self.vocabulary.form or has_units else requested

    def strip_link(self, mean: Expr, loss: Loss) -> Expr:
        """Return the formula for the mean without the loss's link, if the search applies one."""
        return mean if self.resolve_wrapper(loss.link) == CORE else loss.remove_link(mean)

    # Names

    def to_tape(self, expr: Expr) -> Array:
        """Convert expr to a tape in which the user's named parameters keep their identity."""
        named = self.vocabulary.parameters
        if not named:
            return to_tape(expr, self.features)
        nodes = list(expr.iter_nodes())
        tape = to_tape(expr, self.features)
        for position, node in enumerate(nodes):
            if is_parameter(node.op) and node.name in named:
                tape["op"][position] = Op.SHARED
                tape["symbol"][position] = NAMED + named.index(node.name)
        return tape

    def to_named_form(self, tape: Array) -> Expr:
        """Convert tape to a form with the user's parameter names, and p1, p2, ... for others."""
        form = name_parameters(tape, self.features, self.vocabulary.parameters)
        if self.units and self.vocabulary.constants:
            return find_consistent_naming(form, self.units, self.vocabulary) or form
        return form

    @property
    def limits(self) -> list[tuple[float, float, bool]]:
        """(low, high, is_shared) for each named parameter; empty if all are unconstrained."""
        vocab, free = self.vocabulary, (-math.inf, math.inf)
        names = vocab.parameters if vocab.bounds or vocab.shared else []
        return [(*vocab.bounds.get(name, free), name in vocab.shared) for name in names]

    def bind_names(self, expr: Expr) -> Expr:
        """Return expr with the declared names on the numbers in the corresponding positions."""
        named, form = self.vocabulary.parameters, self.vocabulary.form
        if form is not None:
            slots = form.body.map_leaves(lambda x: hole(f" {x.name}") if x.op == Op.SHARED else x)
            found = match_pattern(slots, expr) or {}
            if found and all(
                not e.args and e.op != Op.VARIABLE for n, e in found.items() if n[0] == " "
            ):
                found |= {
                    n: Expr(Op.SHARED, (), n[1:], e.value) for n, e in found.items() if n[0] == " "
                }
                expr = slots.fill_holes(found)
        if self.units and named:
            expr = find_consistent_naming(expr, self.units, self.vocabulary) or expr
        expr = expr.map_leaves(
            lambda x: replace(x, op=Op.SHARED) if x.name in named and x.op != Op.VARIABLE else x
        )
        if not self.units:
            return expr
        expr = scale_target_values(expr, self.units, self.vocabulary)
        return self.template.to_absolute_temperatures(expr)

    # Admissibility

    def satisfies(self, form: Expr) -> bool:
        """Return whether form satisfies `units`, `uses` and `forbid`."""
        return (
            set(self.required) <= set(form.get_names())
            and not any(find_forbidden_subtree(form, ban) for ban in self.bans)
            and not (
                self.units and find_consistent_naming(form, self.units, self.vocabulary) is None
            )
        )

    def is_admissible(self, expr: Expr) -> bool:
        """Return whether a search may propose expr, ignoring the link."""
        return self.check_expr(expr) == Rejection.NONE

    def check_expr(self, expr: Expr, any_operator: bool = False) -> int:
        """Return expr's `Rejection` code; the n-th `forbid` gives FORBID + n."""
        nodes = list(expr.iter_nodes())
        if len(nodes) > self.max_size:
            return Rejection.SIZE
        if not self.is_unrestricted:
            tape = self.to_tape(self.bind_names(expr))
            return int(self.check_tapes(tape, np.array([len(tape)]), 0, any_operator)[0])
        if len(expr.get_names(Op.SHARED)) + sum(n.op == Op.PARAM for n in nodes) > self.max_params:
            return Rejection.PARAMETERS
        is_allowed = any_operator or all(node.op in self.operators for node in nodes if node.args)
        return Rejection.NONE if is_allowed else Rejection.OPERATORS

    def check_tapes(self, tokens: Array, ends: Array, suffix: int, any_operator: bool) -> Array:
        codes, work = np.zeros(len(ends), np.int64), self.make_workspace()
        check_formulas(self.compiled, tokens, ends, suffix, any_operator, work, Random(0), codes)
        return codes

    @cached_property
    def template(self) -> Template:
        return Template(self.features, self.vocabulary, self.units)

    def make_workspace(self) -> Workspace:
        template, holes = self.template, self.compiled.forbidden.holes.max(initial=0)
        holes += sum(len(function.arguments) for function in self.functions) + 2 * len(
            self.required
        )
        return Workspace(self.max_size, holes, len(template.bases), len(template.inputs))

    @cached_property
    def compiled(self) -> CompiledTemplate:
        template, compiled = self.template, CompiledTemplate()
        compiled.skeleton = Patterns([self._to_pattern(template.skeleton)])
        sites = {
            site: (number, part, call_index)
            for number, part in enumerate(template.parts)
            for call_index, site in enumerate(part.sites)
        }
        rows = [sites[int(name)] for name in template.skeleton.get_names(Op.HOLE)]
        compiled.part_of_site = np.array([number for number, _, _ in rows])
        compiled.input_exprs = Patterns(
            [
                self._to_pattern(meanings[call_index])
                if index in part.inputs
                else compiled.skeleton.tokens[:0]
                for _, part, call_index in rows
                for index, meanings in enumerate(template.inputs)
            ]
        )
        compiled.parts, compiled.inputs = len(template.parts), len(template.inputs)
        compiled.functions, compiled.no_patterns = _compile_bodies(self.functions), Patterns()
        compiled.operators = np.isin(np.arange(len(Op)), self.operators)
        compiled.named = len(self.vocabulary.parameters)
        compiled.max_size, compiled.max_params = self.max_size, self.max_params
        compiled.units = units = UnitTable()
        if template.bases:
            units.bases, units.of_inputs = len(template.bases), template.input_vectors
            units.of_parts = template.part_vectors
        compiled.required = np.array([self.features.index(name) for name in self.required])
        sets = [
            [self._to_pattern(each) for pattern in patterns for each in list_variants(pattern)]
            for ban in self.bans
            for patterns in (ban.patterns, ban.within)
        ]
        compiled.forbidden = Patterns([tape for tapes in sets for tape in tapes])
        ends = np.cumsum([0, *map(len, sets)]).tolist()
        compiled.bans = [(*ends[i : i + 2], *ends[i + 1 : i + 3]) for i in range(0, len(sets), 2)]  # type: ignore[assignment]
        return compiled

    def _to_pattern(self, expr: Expr) -> Array:
        return self.to_tape(
            expr.map_leaves(lambda x: replace(x, value=math.nan) if x.op == Op.SHARED else x)
        )

    # Complexity

    @cached_property
    def costs(self) -> Costs:
        stated = self.vocabulary.costs
        overrides = {BY_NAME[name].op: cost for name, cost in stated.items() if name in BY_NAME}
        if "param" in stated:
            overrides |= dict.fromkeys((Op.PARAM, Op.SHARED), stated["param"])
        costs = Costs(self.max_size, self.weighted, overrides)
        costs.has_units = bool(self.template.bases)
        # Expensive operators need more levels, or their formulas would be clamped to one.
        costs.max_complexity += math.ceil(2 * sum(cost for cost in stated.values() if cost > 1))
        return costs

    @property
    def max_complexity(self) -> int:
        return self.costs.max_complexity

    @cached_property
    def lets(self) -> dict[str, Expr]:
        """The subtrees that count as one node: each `let` and `constant`, and each T + 273.15."""
        shifted = self.template.offset_inputs if self.units else []
        return self.vocabulary.values | {str(x): x for x in shifted if x.op == Op.ADD}

    @cached_property
    def has_abbreviations(self) -> bool:
        return bool(self.functions or self.lets)

    def compute_complexity(self, tape: Array) -> float:
        """Return tape's complexity. A `let` or a defined function's call counts as one node."""
        if not self.has_abbreviations:
            return self.costs.compute_complexity(tape)
        return round(float(self.compute_complexities(tape, np.array([len(tape)]), len(tape))[0]), 2)

    def count_missing_scales(self, form: Expr) -> float:
        """Return how many coefficients `form` would need to hold in other units."""
        if self.costs.has_units or self.has_abbreviations:
            return 0.0
        return count_missing_scales(self.to_tape(form))

    def compute_complexities(self, tokens: Array, ends: Array, max_length: int) -> Array:
        found, holes = np.zeros(len(ends)), sum(len(each.arguments) for each in self.functions)
        work = Workspace(max_length, holes)
        compute_complexities(self.costs, self._abbreviations, tokens, ends, work, found)
        return found

    @cached_property
    def _abbreviations(self) -> Abbreviations:
        stated, abbrevs = self.vocabulary.costs, Abbreviations()
        lets = {n: v for n, v in self.lets.items() if v.args or n in stated}
        abbrevs.lets = Patterns([self._to_pattern(value) for value in lets.values()])
        abbrevs.functions = _compile_bodies(self.functions)
        abbrevs.of_lets = np.array([stated.get(name, 1) - 1 for name in lets])
        # A call is encoded as a sum of its arguments, or of its one argument and a number.
        default, of_node = _CALL_COST if self.weighted else 1, self.costs.of_node
        abbrevs.of_functions = np.array(
            [
                stated.get(each.name, default)
                - max(len(each.arguments) - 1, 1) * of_node[Op.ADD]
                - (len(each.arguments) == 1) * of_node[Op.NUMBER]
                for each in self.functions
            ]
        )
        return abbrevs


def name_parameters(tape: Array, features: Sequence[str], declared: Sequence[str] = ()) -> Expr:
    """Convert tape to a form. Undeclared parameters become p1, p2, ..., skipping used names."""
    fresh = (name for n in count(1) if (name := f"p{n}") not in (*features, *declared))
    names: dict[object, str] = {
        format_shared_name(NAMED + j): name for j, name in enumerate(declared)
    }

    def rename(leaf: Expr) -> Expr:
        if not is_parameter(leaf.op):
            return leaf
        key = leaf.name or len(names)
        if key not in names:
            names[key] = next(fresh)
        return Expr(Op.SHARED, name=names[key])

    return from_tape(tape, features).map_leaves(rename)


def _make_call_pattern(op: Op) -> Expr:
    return call(op, *map(hole, "ab"[: OPERATORS[op].arity]))


def _compile_bodies(functions: Sequence[FunctionDefinition]) -> Patterns:
    """Return the functions' bodies as patterns whose holes are numbered by argument index."""
    tapes = [to_tape(function.body, ()) for function in functions]
    for function, tape in zip(functions, tapes, strict=True):
        order = np.array([function.arguments.index(n) for n in function.body.get_names(Op.HOLE)])
        holes = tape["op"] == Op.HOLE
        tape["symbol"][holes] = order[tape["symbol"][holes]]
    return Patterns(tapes)


def _select_functions(options: Options, vocabulary: Vocabulary) -> list[FunctionDefinition]:
    """Return the defined functions that the option `operators` names; by default, all."""
    defined = vocabulary.functions
    for word in options.custom_operators:
        if word not in defined:
            hint = suggest_name(word, [*BY_NAME, *defined])
            raise SrlangError(f"Unknown operator {word!r} in option 'operators'. {hint}")
    is_default = options.operators == SPECS["operators"].default
    return [f for name, f in defined.items() if is_default or name in options.custom_operators]
