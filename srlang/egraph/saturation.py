"""Equality saturation on expression trees, for algebra rather than for a search."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum, StrEnum, auto
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array, kernel
from srlang.egraph.building import create_empty_graph, reserve_tape_buffers
from srlang.egraph.compiler import CompiledRules, collect_variables, compile_rules
from srlang.egraph.congruence import merge, rebuild
from srlang.egraph.rule_application import SATURATION_BUDGET, apply_rules
from srlang.egraph.store import (
    DUPLICATE,
    NODE_COST,
    Graph,
    decode_number,
    find,
    reserve_nodes,
    resolve,
)
from srlang.egraph.tapes import extract, insert
from srlang.expr.expression import Expr, Op, variable
from srlang.expr.tape import TOKEN, get_arity
from srlang.language import load_rules
from srlang.language.statements import Range, RuleSet

ROUND_OFF = 4 * 2.0**-52  # relative
_NO_TAPE = np.empty(0, TOKEN)
_JOURNAL_ENTRIES = 2**19  # far more than the node limit allows; untouched pages cost no memory
_MATCHES_PER_CALL = 2_000_000  # some tens of milliseconds
_STEP_COST = 50


class _SaturationTask(IntEnum):
    INSERT = 0
    STEP = auto()
    SHRINK = auto()
    MERGE = auto()


class StopReason(StrEnum):
    SATURATED = "saturated"  # the rules have nothing to add
    GOAL_REACHED = "goal reached"
    STEP_LIMIT = "step limit"
    NODE_LIMIT = "node limit"


class ENode(NamedTuple):
    """An e-node."""

    node: int
    op: Op
    args: list[int]


@lru_cache(maxsize=8)
def compile_for_saturation(rule_set: RuleSet, growing: bool = True) -> CompiledRules:
    """Compile `rule_set`. Unless `growing`, shipped rules add no larger forms."""
    return compile_rules(rule_set, collect_variables(rule_set.rules), searching=not growing)


@cache
def compile_shipped_rules() -> CompiledRules:
    return compile_for_saturation(load_rules("default"))


class Saturation:
    """An e-graph with an `Expr` interface, over arbitrary variables."""

    def __init__(
        self, rules: CompiledRules, domain: Mapping[str, Range], explains: bool = False
    ) -> None:
        self.rules = rules
        # Variables with a range or in a rule are known from the start. Others become SHARED leaves.
        self.variables = list(dict.fromkeys([*rules.variables, *domain]))
        self.graph = create_empty_graph(rules, self.variables, domain, 0)
        self.leaves = {(Op.VARIABLE, i): variable(name) for i, name in enumerate(self.variables)}
        self._keys = {(Op.VARIABLE, leaf.name): key for key, leaf in self.leaves.items()}
        self._last_tape = _NO_TAPE
        self.graph.reserve("proof_log", explains * _JOURNAL_ENTRIES * (rules.register_count + 2))

    def add(self, expr: Expr) -> int:
        """Insert an expression and return its class."""
        graph = self.graph
        tokens = [self._to_token(node) for node in expr.iter_nodes()]
        self._last_tape = np.array(tokens, TOKEN)
        reserve_tape_buffers(graph, expr.size)
        self._set_node_limit(graph.node_count + 2 * expr.size + 16)
        graph.max_size = max(graph.max_size, 2 * expr.size + 12)
        return _run_task(graph, _SaturationTask.INSERT.value, self._last_tape, 0, 0)

    def _to_token(self, node: Expr) -> tuple[int, int, int, float]:
        if node.op not in (Op.VARIABLE, Op.SHARED, Op.HOLE):
            return node.op, node.size, 0, node.value
        key = self._keys.setdefault((node.op, node.name), (Op.SHARED, len(self.leaves)))
        self.leaves.setdefault(key, node)
        return key[0], 1, key[1], 0.0

    def _set_node_limit(self, count: int) -> None:
        reserve_nodes(self.graph, count)
        self.graph.node_limit = count

    def run(self, steps: int, nodes: int, goal: Callable[[], bool] = lambda: False) -> StopReason:
        """Apply the rules everywhere, `steps` times or until the graph has about `nodes` nodes."""
        graph = self.graph
        self._set_node_limit(nodes)
        if steps:  # shrink first, to avoid enumerating needless reassociations
            self._run_pass(_SaturationTask.SHRINK, 0, nodes)
        for _ in range(steps):
            if goal():
                return StopReason.GOAL_REACHED
            before = graph.version, graph.node_count
            # Reserve a quarter of the node limit for the shrinking pass.
            graph.node_limit = nodes * 3 // 4
            self._run_pass(_SaturationTask.STEP, 0, graph.node_count)
            is_full = graph.node_count + 2 * self.rules.max_length > graph.node_limit
            graph.node_limit = nodes
            self._run_pass(_SaturationTask.SHRINK, before[1], nodes)
            if is_full:
                return StopReason.GOAL_REACHED if goal() else StopReason.NODE_LIMIT
            if (graph.version, graph.node_count) == before:
                return StopReason.SATURATED
        return StopReason.GOAL_REACHED if goal() else StopReason.STEP_LIMIT

    def _run_pass(self, task: _SaturationTask, start: int, stop: int) -> None:
        while start < min(stop, self.graph.node_count):
            start = _run_task(self.graph, task.value, _NO_TAPE, start, stop)

    def merge_rounded_constants(self) -> list[tuple[float, float]]:
        """Merge constants that differ by round-off, and return those pairs.

        No rule may run afterwards: it could divide by their difference.
        """
        nodes = self.graph.nodes[: self.graph.node_count]
        classes = np.flatnonzero(
            (nodes["parent"] == np.arange(len(nodes))) & ~np.isnan(nodes["value"])
        )
        classes = classes[np.argsort(nodes["value"][classes], kind="stable")]
        values = nodes["value"][classes]
        pairs, anchor = [], 0
        for index in range(1, len(classes)):
            if values[index] - values[anchor] > ROUND_OFF * abs(values[anchor]):
                anchor = index
            else:
                pairs.append((float(values[anchor]), float(values[index])))
                _run_task(
                    self.graph,
                    _SaturationTask.MERGE.value,
                    _NO_TAPE,
                    int(classes[anchor]),
                    int(classes[index]),
                )
        return pairs

    def get_subtree_classes(self) -> list[int]:
        """Return the class of each subtree of the last expression added, in post-order."""
        return self.graph.parts["cls"][: len(self._last_tape)].tolist()

    def get_members(self, roots: Iterable[int]) -> dict[int, list[ENode]]:
        """Return the classes reachable from `roots`, each with its nodes by increasing cost."""
        nodes = self.graph.nodes[: self.graph.node_count]
        owners = nodes["parent"]
        while not np.array_equal(owners, owners[owners]):
            owners = owners[owners]
        costs = nodes["cost"].tolist()
        by_class: dict[int, list[ENode]] = defaultdict(list)
        columns = (owners, *(nodes[field] for field in ("op", "left", "right", "stepped")))
        for node, (cls, op, *args, stepped) in enumerate(
            zip(*(c.tolist() for c in columns), strict=True)
        ):
            if stepped != DUPLICATE:
                by_class[cls].append(ENode(node, Op(op), args[: get_arity(op)]))
        reached: dict[int, list[ENode]] = {}
        pending = [self.find(root) for root in roots]
        while pending:
            if (cls := pending.pop()) not in reached:
                reached[cls] = sorted(by_class[cls], key=lambda m: sum(costs[a] for a in m.args))
                pending += [self.resolve(cls), *(a for m in reached[cls] for a in m.args)]
        return reached

    def get_size(self, cls: int) -> int:
        return int(self.graph.nodes[self.find(cls)].cost) // NODE_COST

    def find(self, cls: int) -> int:
        return int(find(self.graph, cls))

    def resolve(self, cls: int) -> int:
        return int(resolve(self.graph, cls))

    def extract_smallest(self, cls: int) -> Expr:
        """Return a smallest form of `cls`, reusing subtrees of the last expression added."""
        reserve_tape_buffers(self.graph, self.get_size(cls))
        out = np.empty(self.get_size(cls), TOKEN)
        length = _write_smallest(self.graph, cls, self._last_tape, out)
        stack: list[Expr] = []
        for op, _, symbol, value in out[:length].tolist():
            first = len(stack) - get_arity(op)
            stack[first:] = [self.make_expr(op, symbol, value, tuple(stack[first:]))]
        return stack[0]

    def make_expr(self, op: int, symbol: int, value: float, args: tuple[Expr, ...] = ()) -> Expr:
        """Return the expression for a token or an e-node."""
        if op in (Op.VARIABLE, Op.SHARED):
            return self.leaves[Op(op), symbol]
        return Expr(Op(op), args, value=value if op in (Op.NUMBER, Op.PARAM) else 0.0)

    def get_leaf(self, node: int) -> Expr:
        row = self.graph.nodes[node]
        value = decode_number(int(row.left), int(row.right)) if row.op == Op.NUMBER else 0.0
        return self.make_expr(int(row.op), int(row.left), value)


@kernel
def _run_task(graph: Graph, task: int, tape: Array, first: int, second: int) -> int:
    """Insert `tape` and return its class, merge two classes, or apply rules at a node range.

    Applying rules returns the node to resume from. The tasks share most of their code, so one
    kernel compiles much faster than several.
    """
    result, spent = first, 0
    if task == _SaturationTask.INSERT:
        result = insert(graph, tape, False)
    elif task == _SaturationTask.MERGE:
        merge(graph, first, second, graph.slack)
    else:
        while result < min(second, graph.node_count) and spent < _MATCHES_PER_CALL:
            if graph.nodes[result].stepped != DUPLICATE:
                apply_rules(graph, result, task == _SaturationTask.SHRINK)
                spent += SATURATION_BUDGET - graph.match_budget + _STEP_COST
            result += 1
    rebuild(graph)
    return result


@kernel
def _write_smallest(graph: Graph, cls: int, source: Array, out: Array) -> int:
    for position in range(len(source)):
        graph.parts[position].flag = False
    return extract(graph, cls, source, out)
