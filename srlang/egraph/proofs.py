"""Reconstruction of a rewrite sequence between two expressions from a graph's journal.

The graph stores equalities without justifications. Its journal records each node's original
arguments and each firing's bindings, so every firing is an equation between two concrete terms.
A proof-producing congruence closure over those equations yields the sequence.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from srlang.egraph.compiler import Rewrite
from srlang.egraph.saturation import Saturation
from srlang.expr.expression import Expr, Op, number

ARITHMETIC, ROUNDING = "arithmetic", "rounding"
_PARAM = Expr(Op.PARAM)

Term = int
Path = tuple[int, ...]  # which argument to take, from the top down


@dataclass(frozen=True)
class RewriteStep:
    """One application of a rule, and the resulting formula."""

    rule: str
    formula: Expr
    widens: bool = False  # one side may be defined at more points, or be a wider family

    @property
    def remark(self) -> str:
        if not self.widens:
            return ""
        is_family = any(node.op == Op.PARAM for node in self.formula.iter_nodes())
        return ", with new parameters" if is_family else ", where defined"


@dataclass(frozen=True)
class _ProofEdge:
    """A justification for equality with `to`: a rule, or congruence if `step` is None."""

    to: Term
    time: int
    step: RewriteStep | None
    swapped: bool = False


def find_steps(
    saturation: Saturation, start: Expr, goal: Expr, rounded: list[tuple[float, float]]
) -> list[RewriteStep] | None:
    """Return the steps from `start` to `goal`, or None. Pairs in `rounded` count as equal."""
    closure = _CongruenceClosure(saturation.rules.commutative)
    first, last = closure.add_expr(start), closure.add_expr(goal)
    for left, right, step in _iter_equations(saturation, closure, rounded):
        closure.equate(left, right, step)
    closure.fold_parameters()
    if closure.find(first) != closure.find(last):
        return None
    return _remove_cycles(
        start, list(closure.expand_steps(start, first, last)), closure.commutative
    )


def _iter_journal(saturation: Saturation) -> Iterator[tuple[int, list[int]]]:
    """Yield each new node (-1 - id) with its arguments, or firing with its effect and registers."""
    graph = saturation.graph
    journal = iter(graph.proof_log[: graph.proof_log_length].tolist())
    for entry in journal:
        yield entry, [next(journal) for _ in range(2 if entry < 0 else 1 + len(graph.registers))]


def iter_firings(saturation: Saturation) -> Iterator[tuple[Rewrite, list[int]]]:
    """Yield each rewrite that changed the graph, with its registers (matched class first)."""
    for entry, fields in _iter_journal(saturation):
        if entry >= 0:
            yield saturation.rules.sources[entry], fields[1:]


def _iter_equations(
    saturation: Saturation, closure: _CongruenceClosure, rounded: list[tuple[float, float]]
) -> Iterator[tuple[Term, Term, RewriteStep]]:
    graph = saturation.graph
    nodes = graph.nodes[: graph.node_count]
    ops, values = nodes["op"].tolist(), nodes["value"].tolist()
    terms = {n: closure.add_expr(saturation.get_leaf(n)) for n, op in enumerate(ops) if op < Op.NEG}
    for entry, fields in _iter_journal(saturation):
        if entry < 0:
            op, args = Op(ops[-1 - entry]), (terms[fields[0]], terms[fields[1]])
            terms[-1 - entry] = closure.add(op, args if op >= Op.ADD else args[:1])
            continue
        rewrite, (merged, *registers) = saturation.rules.sources[entry], fields
        holes = {name: terms[registers[index]] for name, index in rewrite.registers.items()}
        left, right = (closure.add_expr(side, holes) for side in (rewrite.left, rewrite.right))
        yield left, right, RewriteStep(rewrite.rule.name, _PARAM, not merged)
    for node, op in enumerate(ops):
        if op >= Op.NEG and not math.isnan(value := values[saturation.find(node)]):
            row = nodes[node]
            operands = [values[saturation.find(cls)] for cls in (row.left, row.right)]
            if not any(map(math.isnan, operands)):
                operation = Expr(Op(op), tuple(map(number, operands[: 1 + (op >= Op.ADD)])))
                yield (
                    closure.add_expr(operation),
                    closure.add_expr(number(value)),
                    RewriteStep(ARITHMETIC, _PARAM),
                )
    for a, b in rounded:
        yield (
            closure.add_expr(number(a)),
            closure.add_expr(number(b)),
            RewriteStep(ROUNDING, _PARAM),
        )


class _CongruenceClosure:
    """Congruence closure that records a proof edge for each equality."""

    def __init__(self, commutative: dict[Op, str]) -> None:
        self.commutative = commutative
        self.exprs: list[Expr] = []
        self.args: list[tuple[Term, ...]] = []
        self._terms: dict[object, Term] = {}
        self._parent: list[Term] = []
        self._users: list[list[Term]] = []
        self._by_signature: dict[tuple[Op, tuple[Term, ...]], Term] = {}
        self._edges: dict[Term, list[_ProofEdge]] = defaultdict(list)
        self._time = 0

    def find(self, term: Term) -> Term:
        while self._parent[term] != term:
            term = self._parent[term]
        return term

    def add_expr(self, expr: Expr, holes: dict[str, Term] | None = None) -> Term:
        def combine(node: Expr, args: list[Term]) -> Term:
            if holes is not None and node.op == Op.HOLE:
                return holes[node.name]
            return self.add(node.op, tuple(args), _PARAM if node.op == Op.PARAM else node)

        return expr.fold(combine)

    def add(self, op: Op, args: tuple[Term, ...], leaf: Expr = _PARAM) -> Term:
        key = (op, args) if args else (op, leaf.name, leaf.value)
        if key not in self._terms:
            term = self._terms[key] = len(self.exprs)
            self.exprs.append(Expr(op, tuple(self.exprs[arg] for arg in args)) if args else leaf)
            self.args.append(args)
            self._parent.append(term)
            self._users.append([])
            for arg in args:
                self._users[self.find(arg)].append(term)
            self._propagate([term] if args else [])
        return self._terms[key]

    def equate(self, a: Term, b: Term, step: RewriteStep) -> None:
        self._propagate(self._connect(a, b, step, False))

    def fold_parameters(self) -> None:
        """Equate each operator over only parameters and numbers with `param`."""
        leaves = [t for t, e in enumerate(self.exprs) if e.op in (Op.NUMBER, Op.PARAM)]
        param, folded = self.add_expr(_PARAM), True
        while folded:
            folded, leaf_of = False, {self.find(leaf): leaf for leaf in leaves}
            for term in list(self._users[self.find(param)]):
                args = tuple(leaf_of.get(self.find(arg), -1) for arg in self.args[term])
                if -1 not in args and self.find(term) != self.find(param):
                    self.equate(
                        self.add(self.exprs[term].op, args), param, RewriteStep(ARITHMETIC, _PARAM)
                    )
                    folded = True

    def _propagate(self, pending: list[Term]) -> None:
        while pending:
            term = pending.pop()
            op, classes = self.exprs[term].op, tuple(map(self.find, self.args[term]))
            key = (op, tuple(sorted(classes)) if op in self.commutative else classes)
            congruent = self._by_signature.setdefault(key, term)
            if congruent != term:
                swapped = classes != tuple(map(self.find, self.args[congruent]))
                pending += self._connect(term, congruent, None, swapped)

    def _connect(self, a: Term, b: Term, step: RewriteStep | None, swapped: bool) -> list[Term]:
        """Record an equation, and return the terms whose arguments it moves to another class."""
        self._time += 1
        self._edges[a].append(_ProofEdge(b, self._time, step, swapped))
        self._edges[b].append(_ProofEdge(a, self._time, step, swapped))
        small, large = sorted((self.find(a), self.find(b)), key=lambda t: len(self._users[t]))
        if small == large:
            return []
        self._parent[small] = large
        self._users[large] += self._users[small]
        return self._users[small].copy()

    def _find_path(self, start: Term, goal: Term, before: float) -> list[tuple[Term, _ProofEdge]]:
        """Return the cheapest path of edges older than `before`, which keeps proofs acyclic."""
        previous: dict[Term, tuple[Term, _ProofEdge | None]] = {}
        queue: list[tuple[int, int, Term, Term, _ProofEdge | None]] = [(0, 0, start, start, None)]
        while goal not in previous:
            cost, _, term, source, in_edge = heapq.heappop(queue)
            if term not in previous:
                previous[term] = source, in_edge
                for edge in self._edges[term]:
                    if edge.time < before and edge.to not in previous:
                        entry = (
                            cost + self._get_edge_cost(term, edge),
                            edge.time,
                            edge.to,
                            term,
                            edge,
                        )
                        heapq.heappush(queue, entry)
        route = []
        while (in_edge := previous[goal][1]) is not None:
            goal = previous[goal][0]
            route.append((goal, in_edge))
        return route[::-1]

    def _get_edge_cost(self, term: Term, edge: _ProofEdge) -> int:
        if edge.step:
            return 2
        return 1 + 3 * sum(a != b for a, b in self._pair_arguments(term, edge))

    def _pair_arguments(self, term: Term, edge: _ProofEdge) -> list[tuple[Term, Term]]:
        args = self.args[term][::-1] if edge.swapped else self.args[term]
        return list(zip(args, self.args[edge.to], strict=True))

    def expand_steps(self, formula: Expr, start: Term, goal: Term) -> Iterator[RewriteStep]:
        """Expand the path from `start` to `goal` into rule applications within `formula`."""
        pending: list[tuple[Path, Term, _ProofEdge]]
        pending = [((), *hop) for hop in self._find_path(start, goal, math.inf)[::-1]]
        while pending:
            path, term, edge = pending.pop()
            expr = self.exprs[term]
            if edge.step:
                formula = _replace_subtree(formula, path, self.exprs[edge.to])
                yield replace(edge.step, formula=formula)
                continue
            if edge.swapped:
                formula = _replace_subtree(formula, path, Expr(expr.op, expr.args[::-1]))
                yield RewriteStep(self.commutative[expr.op], formula)
            for index, (a, b) in reversed(list(enumerate(self._pair_arguments(term, edge)))):
                pending += [
                    ((*path, index), *hop) for hop in self._find_path(a, b, edge.time)[::-1]
                ]


def _replace_subtree(expr: Expr, path: Path, subtree: Expr) -> Expr:
    ancestors = []
    for index in path:
        ancestors.append((expr, index))
        expr = expr.args[index]
    for parent, index in reversed(ancestors):
        subtree = Expr(parent.op, (*parent.args[:index], subtree, *parent.args[index + 1 :]))
    return subtree


def _remove_cycles(
    start: Expr, steps: list[RewriteStep], commutative: dict[Op, str]
) -> list[RewriteStep]:
    """Remove cycles modulo commutativity, then append the swaps needed to reach the goal."""
    keys: dict[object, int] = {}

    def get_key(formula: Expr) -> int:
        def combine(node: Expr, args: list[int]) -> int:
            order = sorted(args) if node.op in commutative else args
            return keys.setdefault((node.op, node.name, node.value, *order), len(keys))

        return formula.fold(combine)

    kept, seen = [RewriteStep("", start)], [get_key(start)]
    for step in steps:
        if (shape := get_key(step.formula)) in seen:
            del kept[seen.index(shape) + 1 :], seen[seen.index(shape) + 1 :]
        else:
            kept.append(step)
            seen.append(shape)
    formula = kept[-1].formula
    pending: list[tuple[Path, Expr, Expr]] = [((), formula, steps[-1].formula)] if steps else []
    while pending:
        path, subtree, expected = pending.pop()
        if subtree != expected and subtree.args:
            if get_key(subtree.args[0]) != get_key(expected.args[0]):
                subtree = Expr(subtree.op, subtree.args[::-1])
                formula = _replace_subtree(formula, path, subtree)
                kept.append(RewriteStep(commutative[subtree.op], formula))
            pairs = enumerate(zip(subtree.args, expected.args, strict=True))
            pending += [((*path, index), *pair) for index, pair in pairs][::-1]
    return kept[1:]
