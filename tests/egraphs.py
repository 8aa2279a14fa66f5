"""An e-graph driven as a search drives it, and random formulas to test it with."""

import numpy as np

from srlang.compiled import kernel
from srlang.egraph import (
    create_graph,
    has_capacity,
    insert_and_simplify,
    lookup,
    reserve_capacity,
)
from srlang.egraph.store import resolve
from srlang.egraph.tapes import fold_constants
from srlang.expr.expression import Expr, Op, number, variable
from srlang.expr.operators import BY_NAME, evaluate
from srlang.expr.tape import TOKEN, from_tape, get_arity, to_tape
from srlang.language import load_rules, parse_formula

NAMES = ["x", "y"]
DOMAIN = {"x": (0.5, 3.0), "y": (-2.0, 2.0)}
ARITHMETIC = [Op.ADD, Op.SUB, Op.MUL, Op.DIV]
PAPER = [*ARITHMETIC, Op.POWABS, Op.RECIP]
COMMON = [*PAPER, *ARITHMETIC, Op.POW, Op.NEG, Op.SQRT, Op.LOG, Op.EXP, Op.SQUARE, Op.ABS]
EVERY = [*COMMON, *COMMON, *(operator.op for operator in BY_NAME.values())]
X, Y, PARAM = variable("x"), variable("y"), Expr(Op.PARAM, value=1.0)
FIXED_LEAVES = [X, X, X, Y, Y, *map(number, [0, 1, 2, -1, 0.5, 0.1])]


@kernel
def admit_and_look_up(graph, tape, out, scratch):
    cls, length = insert_and_simplify(graph, tape, out)
    return cls, length, lookup(graph, scratch[: fold_constants(graph, tape, scratch)])


class SearchGraph:
    def __init__(self, rules="default", operators=None, max_size=16):
        self.graph = create_graph(load_rules(rules), NAMES, DOMAIN, max_size, operators)

    def admit(self, formula):
        """Its class and smallest form."""
        expr = parse_formula(formula) if isinstance(formula, str) else formula
        out, scratch = np.zeros((2, 64), TOKEN)
        reserve_capacity(self.graph, 1)
        assert has_capacity(self.graph)
        cls, length, found = admit_and_look_up(self.graph, to_tape(expr, NAMES), out, scratch)
        assert cls in (found, -1)
        assert length <= expr.size
        return cls, from_tape(out[:length], NAMES)

    def is_same_class(self, a, b):
        first, second = self.admit(a)[0], self.admit(b)[0]
        return resolve(self.graph, first) == resolve(self.graph, second)


def make_random_expr(rng, size, ops, leaves):
    if size == 1:
        return rng.choice(leaves)
    op = rng.choice([op for op in ops if get_arity(op) < size])
    first = size - 1 if get_arity(op) == 1 else rng.randint(1, size - 2)
    sizes = [first, size - 1 - first][: get_arity(op)]
    return Expr(op, tuple(make_random_expr(rng, s, ops, leaves) for s in sizes))


def assign_values(expr, values):
    remaining = iter(values)
    return expr.map_leaves(lambda n: Expr(n.op, value=next(remaining)) if n.op == Op.PARAM else n)


def get_parameters(expr):
    return [node.value for node in expr.iter_nodes() if node.op == Op.PARAM]


def sample_points(seed, count=12):
    rng = np.random.default_rng(seed)
    columns = {name: rng.uniform(*DOMAIN[name], count) for name in NAMES}
    columns["x"][:3], columns["y"][:3] = [1, 2, 1], [0, -1, 1]
    return columns


def find_stable_rows(expr, columns):
    """Rows at which no part is undefined, huge, or sensitive to round-off near 0 or 1."""
    stable = np.ones(len(columns["x"]), bool)
    for node in expr.iter_nodes():
        value = abs(evaluate(node, columns))
        stable &= (value < 1e4) & ~((value > 0) & (value < 1e-4))
        stable &= ~((value != 1) & (abs(value - 1) < 1e-6))
    return stable


def assert_same_values(expr, form, columns):
    rows = find_stable_rows(expr, columns)
    before, after = (np.broadcast_to(evaluate(e, columns), rows.shape) for e in (expr, form))
    # Rounding can turn an exact 0 or 1 at the first, special points into something undefined.
    rows[:3] &= np.isfinite(after[:3])
    assert np.allclose(after[rows], before[rows], rtol=1e-6, atol=1e-6), (expr, form)
