"""Fit the weights of `complexity` to the corpus of real laws, and judge them on a third kept out.

python -m benchmarks.fit_complexity [--write]
"""

import json
import math
import sys
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path

import numpy as np

from srlang.expr.expression import Expr, Op, call
from srlang.expr.tape import to_tape
from srlang.language import parse_formula
from srlang.problem.complexity import (
    DIGITS_NATS,
    KINDS,
    NATS_PER_UNIT,
    WEIGHTS_FILE,
    Costs,
    NodeContext,
    Nonlinearity,
    get_context,
    get_node_kind,
    get_nonlinearity,
)
from srlang.problem.families import compute_signature

SMOOTHING = 8  # each place starts with this many nodes, shared as they are overall
# A family that occurs once may be there by chance, and counts are trusted only so far.
CHANCE, TRUST, MOST_SURPLUS = 0.9, 0.6, 7
NAMES = sorted(set(KINDS.values()) | {"other"})


def make_tape(law):
    return to_tape(law, law.get_names())


def iter_corpus():
    for line in (Path(__file__).parent / "corpus.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            law = parse_formula(line.split(":")[1])
            law = law.map_leaves(lambda leaf: Expr(Op.PARAM) if leaf.name == "p" else leaf)
            yield law


def classify_nodes(tape):
    """Each node's place, kind and bend, and the bends of the nodes that it lies within."""
    pending = [(len(tape) - 1, NodeContext.TERM, ())]
    while pending:
        position, context, outer = pending.pop()
        op, bend = get_node_kind(tape, position), get_nonlinearity(tape, position)
        yield NodeContext(context), KINDS.get(op, "other"), bend, outer
        last = position - 1
        sides = [last - tape[last].length, last] if tape[position].op >= Op.ADD else [last]
        for side, child in enumerate(sides[: 0 if op < Op.NEG else 1 if op < Op.ADD else 2]):
            pending.append((child, get_context(op, side), (*outer, bend)))


def fit(tapes):
    seen = [node for tape in tapes for node in classify_nodes(tape)]
    overall = Counter(kind for _, kind, _, _ in seen)
    nats = {}
    for position in NodeContext:
        here = Counter(kind for where, kind, _, _ in seen if where == position)
        shares = {kind: (overall[kind] + 0.5) / (len(seen) + len(NAMES) / 2) for kind in NAMES}
        nats[position.name.lower()] = {
            kind: -math.log((here[kind] + SMOOTHING * share) / (here.total() + SMOOTHING))
            for kind, share in shares.items()
        }

    def rate(bend, among):
        return (sum(own == bend for _, _, own, _ in among) + 0.5) / len(among)

    outside = [node for node in seen if not any(node[3])]
    nesting = {
        f"{inner.name} in {outer.name}".lower(): max(
            math.log(rate(inner, outside) / rate(inner, [n for n in seen if outer in n[3]])), 0
        )
        for outer in (Nonlinearity.POWER, Nonlinearity.FUNCTION)
        for inner in (Nonlinearity.POWER, Nonlinearity.FUNCTION)
    }
    return {"places": nats, "nesting": nesting}


def add_centre(node, args):
    if node.op == Op.EXP and (args[0].op, args[0].size) == (Op.MUL, 3):
        return call(Op.EXP, args[0] + args[0].args[0])
    return Expr(node.op, tuple(args)) if args else node


def list_signatures(law):
    """One for each choice of sign of its rates and fitted exponents."""
    bends = [
        n
        for n in law.iter_nodes()
        if n.op == Op.EXP or (n.op == Op.POW and n.args[1].op == Op.PARAM)
    ]
    marks = set()
    for flips in product([False, True], repeat=len(bends)):
        flipped = [node for node, flip in zip(bends, flips, strict=True) if flip]

        def rebuild(node, args, flipped=flipped):
            same = Expr(node.op, tuple(args)) if args else node
            return call(Op.RECIP, same) if any(node is each for each in flipped) else same

        tape = make_tape(law.fold(rebuild))
        marks.add(round(compute_signature(tape, np.empty(len(tape))), 11))
        # A rate may have a centre, as in exp(k*(x - m)), in place of a factor.
        tape = make_tape(law.fold(rebuild).fold(add_centre))
        marks.add(round(compute_signature(tape, np.empty(len(tape))), 11))
    return sorted(mark for mark in marks if math.isfinite(mark))


def fit_families(laws):
    """Each family's signatures, and the nats by which it is commoner than its nodes suggest."""
    costs, members = Costs(1, weighted=True), defaultdict(list)
    costs.families = []
    for law in laws:
        has_angle = any(n.op in (Op.SIN, Op.COS) and not n.args[0].args for n in law.iter_nodes())
        if (marks := list_signatures(law)) and not has_angle:  # cos(a) says nothing of cos(p*x)
            digits = DIGITS_NATS * sum(node.op == Op.PARAM for node in law.iter_nodes())
            members[tuple(marks)].append(
                NATS_PER_UNIT * costs.compute_complexity(make_tape(law)) - digits
            )
    surplus = {
        m: min(nats) + math.log((len(nats) - CHANCE) / len(laws)) for m, nats in members.items()
    }
    return [[m, round(TRUST * min(n, MOST_SURPLUS), 1)] for m, n in surplus.items() if n > 0]


def compute_nats_per_node(weights, tapes):
    costs = [
        weights["places"][position.name.lower()][kind]
        for tape in tapes
        for position, kind, _, _ in classify_nodes(tape)
    ]
    return float(np.mean(costs))


if __name__ == "__main__":
    laws = list(iter_corpus())
    unseen, seen = laws[2::3], [law for n, law in enumerate(laws) if n % 3 != 2]
    kept_out, fitted = [*map(make_tape, unseen)], [*map(make_tape, seen)]
    weights = json.loads(json.dumps(fit(fitted)), parse_float=lambda text: round(float(text), 1))
    print(f"{len(fitted)} laws fitted: {compute_nats_per_node(weights, fitted):.2f} nats a node")
    print(
        f"{len(kept_out)} laws kept out: {compute_nats_per_node(weights, kept_out):.2f} nats a node"
    )
    print(f"with all kinds of node alike: {math.log(len(NAMES)):.2f} nats a node")
    known = {mark for law in seen for mark in list_signatures(law)}
    hits = [not known.isdisjoint(marks) for law in unseen if (marks := list_signatures(law))]
    print(f"{sum(hits)} of the {len(hits)} kept-out laws in one input are of a fitted family")
    if "--write" in sys.argv:  # twice, since a family's discount goes by the weights of its nodes
        WEIGHTS_FILE.write_text(json.dumps(weights | {"families": []}))
        text = json.dumps(weights | {"families": fit_families(seen)})
        WEIGHTS_FILE.write_text(text.replace("}, ", "},\n").replace("], [[", "],\n[[") + "\n")
