"""Rules compiled to data, so that a new rule file never compiles machine code.

Each direction of a rule is a *rewrite*: three runs of instructions in one array.

- `pattern`: the left side from the top down. Register 0 holds the matched class, 1 and 2 its node's
  arguments. An operator picks a node from the class in `register` and loads its arguments into
  `target` and the next; a leaf or a repeated hole compares. On failure, matching goes `back`.
- `guards`: each guard's operands in post-order, then its check.
- `result`: the right side in post-order.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from srlang.compiled import Array
from srlang.egraph.domains import may_widen_domain
from srlang.egraph.rule_application import GuardOpcode, RewriteEffect
from srlang.egraph.store import INSTRUCTION, NONE, PARAM_CLASS, REWRITE, make_signature
from srlang.expr.expression import Expr, Op, number
from srlang.language.location import Location
from srlang.language.statements import Rule, RuleSet


@dataclass(frozen=True)
class Rewrite:
    """One direction of a rule."""

    rule: Rule
    index: int  # of the rule in its set
    left: Expr
    right: Expr
    backwards: bool
    registers: dict[str, int] = field(default_factory=dict)  # where each hole is bound

    @property
    def growth(self) -> int:
        """The number of nodes it adds, counting each hole as one node."""
        return self.right.size - self.left.size

    @property
    def has_param(self) -> bool:
        return any(
            node.op == Op.PARAM for side in (self.left, self.right) for node in side.iter_nodes()
        )

    @property
    def is_operator_swap(self) -> bool:
        """Whether only the top operator changes, as in `?a - param <=> ?a + param`."""
        return self.rule.reversible and self.has_param and self.left.args == self.right.args


@dataclass(frozen=True)
class CompiledRules:
    variables: Sequence[str]
    sources: list[Rewrite]  # of each row of `rewrites`
    rewrites: Array
    first_rewrite: Array
    code: Array
    register_count: int
    max_length: int  # the most instructions of any rewrite
    commutative: dict[Op, str] = field(default_factory=dict)  # with the rule that says so
    names: Sequence[str] = ()


def compile_rules(
    rule_set: RuleSet,
    variables: Sequence[str],
    searching: bool,
    operators: Collection[Op] | None = None,
) -> CompiledRules:
    """Compile `rule_set`, omitting rules that need other `variables` or `operators`."""
    commutative = {r.left.op: r.name for r in rule_set.rules if _is_commutativity(r)}
    selected = [
        rewrite
        for rewrite in _iter_rewrites(rule_set)
        if _is_usable(rewrite, variables, operators)
        and (not searching or _is_useful_in_search(rewrite))
    ]
    selected.sort(key=lambda r: (r.rule.shipped, r.growth, not r.is_operator_swap))
    names = [rule.name for rule in rule_set.rules]
    return replace(_assemble(selected, variables, searching), commutative=commutative, names=names)


def compile_patterns(patterns: Iterable[Expr], variables: Sequence[str]) -> CompiledRules:
    """Compile `patterns` as left sides, for matching only."""
    no_location = Location("", 0, 0, "")
    rules = [Rule("", p, number(0), (), False, False, False, no_location) for p in patterns]
    return _assemble(
        [Rewrite(rule, 0, rule.left, rule.right, False) for rule in rules], variables, False
    )


def _assemble(selected: list[Rewrite], variables: Sequence[str], searching: bool) -> CompiledRules:
    assembler = _RewriteAssembler(variables)
    by_operator: dict[int, list[tuple[Rewrite, dict[str, Any]]]] = {op: [] for op in Op}
    for rewrite in selected:
        by_operator[rewrite.left.op].append((rewrite, assembler.assemble(rewrite, searching)))
    entries = [entry for group in by_operator.values() for entry in group]
    return CompiledRules(
        variables=variables,
        sources=[rewrite for rewrite, _ in entries],
        rewrites=_to_records([row for _, row in entries], REWRITE),
        first_rewrite=np.cumsum([0, *map(len, by_operator.values())], dtype=np.int32),
        code=_to_records(assembler.code, INSTRUCTION),
        register_count=assembler.register_count,
        max_length=max((row["end"] - row["pattern"] for _, row in entries), default=0),
    )


def collect_variables(rules: Iterable[Rule]) -> list[str]:
    return list(dict.fromkeys(name for rule in rules for name in _get_rule_variables(rule)))


def _get_rule_variables(rule: Rule) -> list[str]:
    tested = [side for g in rule.guards for side in (g.left, g.right) if side is not None]
    return [name for side in (rule.left, rule.right, *tested) for name in side.get_names()]


def _to_records(rows: list[dict[str, Any]], dtype: Any) -> Array:
    return np.array([tuple(row.get(name, 0) for name in dtype.names) for row in rows], dtype)


def _is_commutativity(rule: Rule) -> bool:
    holes = rule.left.args
    return (
        len(set(holes)) == 2
        and all(arg.op == Op.HOLE for arg in holes)
        and rule.right == Expr(rule.left.op, holes[::-1])
        and not rule.guards
    )


def _iter_rewrites(rule_set: RuleSet) -> Iterator[Rewrite]:
    for index, rule in enumerate(rule_set.rules):
        if not _is_commutativity(rule):
            yield Rewrite(rule, index, rule.left, rule.right, False)
            if rule.reversible:
                yield Rewrite(rule, index, rule.right, rule.left, True)


def _is_usable(
    rewrite: Rewrite, variables: Sequence[str], operators: Collection[Op] | None
) -> bool:
    if not all(name in variables for name in _get_rule_variables(rewrite.rule)):
        return False
    if operators is None or not rewrite.rule.shipped:
        return True
    sides = (rewrite.left, rewrite.right)
    return all(node.op in operators for side in sides for node in side.iter_nodes() if node.args)


def _is_useful_in_search(rewrite: Rewrite) -> bool:
    """Return False for a shipped rewrite that grows a formula or reverses an operator swap."""
    is_redundant = rewrite.growth > 0 or (rewrite.is_operator_swap and rewrite.backwards)
    return not (rewrite.rule.shipped and is_redundant)


def _choose_effect(rewrite: Rewrite, searching: bool) -> RewriteEffect:
    rule = rewrite.rule
    if rewrite.has_param and not rule.reversible:
        return RewriteEffect.REPLACE
    # Equivalent parametric families have equal domains, possibly at other parameter values.
    is_trusted = rule.assumed or rewrite.has_param
    if not is_trusted and may_widen_domain(rewrite.left, rewrite.right, rule.guards):
        return RewriteEffect.MERGE_IF_DEFINED
    return (
        RewriteEffect.SWAP_OPERATOR
        if searching and rule.shipped and rewrite.is_operator_swap
        else RewriteEffect.MERGE
    )


def _get_operator_mask(pattern: Expr) -> int:
    if pattern.op in (Op.HOLE, Op.VARIABLE):
        return 0
    return make_signature(int(pattern.op), any(arg.op == Op.PARAM for arg in pattern.args))


def _find_repeated_holes(rewrite: Rewrite) -> list[str]:
    sides = (rewrite.left, rewrite.right)
    left, right = (Counter(n.name for n in side.iter_nodes() if n.op == Op.HOLE) for side in sides)
    return [name for name, count in (left | right).items() if count > 1]


class _RewriteAssembler:
    def __init__(self, variables: Sequence[str]) -> None:
        self.variables = variables
        self.code: list[dict[str, Any]] = []
        self.register_count = 3

    def assemble(self, rewrite: Rewrite, searching: bool) -> dict[str, Any]:
        """Append a rewrite's instructions, and return its row."""
        left, row = rewrite.left, dict[str, Any](pattern=len(self.code))
        row["last_choice"] = self._emit_pattern(left, rewrite.registers)
        row["guards"] = len(self.code)
        for name in _find_repeated_holes(rewrite):
            self.code.append({"op": Op.HOLE, "register": rewrite.registers[name]})
            self.code.append({"op": GuardOpcode.PARAMETER_FREE})
        for guard in rewrite.rule.guards:
            for side in (guard.left, guard.right):
                if side is not None:
                    self._emit_post_order(side, rewrite.registers)
            self.code.append({"op": GuardOpcode[guard.test.name]})
        row["result"] = len(self.code)
        self._emit_post_order(rewrite.right, rewrite.registers)
        return row | {
            "end": len(self.code),
            "left_operators": _get_operator_mask(left.args[0]) if left.args else 0,
            "right_operators": _get_operator_mask(left.args[-1]) if left.args else 0,
            "rule": rewrite.index,
            "effect": _choose_effect(rewrite, searching),
            "may_grow": not (searching and rewrite.rule.shipped),
            "shrinks": rewrite.growth < 0,
            "is_users": not rewrite.rule.shipped,
        }

    def _emit_pattern(self, left: Expr, holes: dict[str, int]) -> int:
        """Emit the matcher for `left`, and return the index of its last choice point."""
        pending = list(enumerate(left.args, 1)) or [(0, left)]
        back, free = NONE, 3
        while pending:
            # Leaves come first: they fail before any choice is made.
            pending.sort(key=lambda entry: bool(entry[1].args))
            register, node = pending.pop(0)
            if node.op == Op.HOLE and holes.setdefault(node.name, register) == register:
                continue
            instruction = self._make_instruction(node, holes) | {"register": register, "back": back}
            if node.op == Op.HOLE:
                instruction["target"] = holes[node.name]
            elif node.args:
                instruction |= {"target": free, "operators": _get_operator_mask(node)}
                pending += enumerate(node.args, free)
                back, free = len(self.code), free + 2
            self.code.append(instruction)
        self.register_count = max(self.register_count, free)
        return back

    def _emit_post_order(self, expr: Expr, holes: dict[str, int]) -> None:
        self.code += [self._make_instruction(node, holes) for node in expr.iter_nodes()]

    def _make_instruction(self, node: Expr, holes: dict[str, int]) -> dict[str, Any]:
        return {
            "op": node.op,
            "value": node.value,
            "register": holes[node.name] if node.op == Op.HOLE else 0,
            "target": self.variables.index(node.name) + 1
            if node.op == Op.VARIABLE
            else PARAM_CLASS,
        }
