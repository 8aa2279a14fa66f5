"""Mutation and crossover operators. Each writes to `breeder.child` and returns its length.

Parameters keep their parents' fitted values. A new one is NaN, for the fitter to initialise, or
has the neutral value that leaves the output unchanged, so the child starts at its parent's loss.
"""

import math
from collections.abc import Sequence

import numpy as np

from srlang.compiled import Array, ArrayField, Flag, Float, Int, Struct, StructField, inner
from srlang.compiled.random import Random, draw_index, draw_log_normal, draw_normal, draw_uniform
from srlang.expr.expression import Expr, Op, call
from srlang.expr.tape import (
    TOKEN,
    get_arity,
    get_left_child,
    get_subtree,
    put_token,
    put_tokens,
    to_tape,
)
from srlang.problem.space import Space
from srlang.search.formula_list import FormulaList, get_tape
from srlang.search.novelty import NoveltyFilter, is_new

FAILED = 0
_LARGE_SIZES = 2
_SIMPLE_NUMBERS = np.array([0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 3.0, 4.0])
_COMMON_IN_LAWS = (Op.MUL, Op.MUL, Op.DIV, Op.ADD, Op.EXP)  # these are drawn more often
_NEUTRAL_NUMBERS = 3  # the rest simplify a formula only as exponents


def _build_grafts(operators: Sequence[Op], lawlike: bool) -> list[Array]:
    """Return the patterns that join `host`, a parent's subtree, to `donor`, a new subtree."""
    host, donor = Expr(Op.HOLE, name="host", value=0), Expr(Op.HOLE, name="donor", value=1)
    zero, one, fresh = (Expr(Op.PARAM, value=value) for value in (0.0, 1.0, math.nan))
    powers = Op.POWABS, Op.POW
    grafts = [
        *[host + zero * donor] * 3,
        *[host * donor, host / donor] * 2,
        host + zero / donor,
        host + zero,
        host * one,
        host * (donor + fresh),
        host / (donor + fresh),
        host * (donor * zero + one),
        host * call(Op.EXP, zero * donor),
        *(host * call(power, one, donor) for power in powers if not lawlike),
        *(host * call(power, donor, zero) for power in powers * 2),
        *(call(power, host, one) for power in powers),
        *(host + zero * call(op, fresh * donor) for op in (Op.SIN, Op.COS, Op.EXP)),
        *(host * call(op, fresh * donor) for op in (Op.SIN, Op.COS, Op.TANH)),
        host + zero * call(Op.SQUARE, donor + fresh),
    ]
    if lawlike:
        decay, peak = call(Op.EXP, fresh * donor), call(Op.SQUARE, donor + fresh)
        wave, power = call(Op.SIN, fresh * donor + fresh), call(Op.POW, donor, fresh)
        grafts += [
            *[host + zero, host * one],
            *(host / (part * zero + one) for part in (donor, call(Op.SQUARE, donor))),
            *(host / (part + fresh) for part in (decay, peak, power)),
            *(host + zero * part for part in (wave, power, call(Op.LOG, donor))),
            *(host + zero * call(op, donor) for op in (Op.SQUARE, Op.SQRT)),
            *(host * part for part in (wave, decay + fresh, call(Op.EXP, fresh * peak))),
            host * call(Op.EXP, zero / donor),
            host * call(Op.EXP, zero * call(Op.SQUARE, donor)),
            host * call(Op.SQUARE, donor),
            host / call(Op.SQUARE, donor),
            *(call(Op.POW, host, exponent) for exponent in (3, 4)),
        ]
    usable = (
        g for g in grafts if all(node.op in operators for node in g.iter_nodes() if node.args)
    )
    return [to_tape(graft, ()) for graft in usable]


class Breeder(Struct):
    random = StructField(Random)
    operators = ArrayField(np.int64)  # the unary ones first
    unary_count = Int()
    variables = Int()
    constant = Int()  # the leaf that stands for a number: Op.PARAM, or Op.NUMBER if none is fitted
    constant_share = Float()
    parameterises = Flag()  # a child's numbers become parameters
    uses_prior = Flag()  # favour what is common in laws
    grafts = StructField(FormulaList)
    parent = ArrayField(TOKEN)
    child = ArrayField(TOKEN)
    subtree = ArrayField(TOKEN)
    donor = ArrayField(TOKEN)
    pending = ArrayField(np.int64)

    def __init__(self, space: Space, variables: int, novelty: NoveltyFilter, seed: int) -> None:
        operators, self.uses_prior = space.operators, space.weighted
        if self.uses_prior:
            operators += tuple(op for op in _COMMON_IN_LAWS if op in operators)
        self.random = Random(seed, 1)
        self.operators = np.array(sorted(operators))
        self.unary_count = sum(get_arity(op) == 1 for op in operators)
        self.variables, self.constant = variables, Op.PARAM
        self.constant_share = 0.0 if novelty.max_params == 0 else 0.5 if variables == 1 else 0.35
        self.parameterises = 2 * novelty.max_params > novelty.max_size
        self.grafts = FormulaList(1, _build_grafts(operators, space.weighted))
        capacity = 4 * novelty.max_size + 32  # a child may be too large until it is pruned
        self.parent, self.child, self.subtree, self.donor = np.zeros((4, capacity), TOKEN)
        self.pending = np.zeros(capacity)


@inner
def _draw_operator(breeder: Breeder, arguments: int) -> int:
    """Return a random operator of the given arity, or -1 if there is none."""
    split = breeder.unary_count
    choices = breeder.operators[:split] if arguments == 1 else breeder.operators[split:]
    return choices[draw_index(breeder.random, len(choices))] if len(choices) else -1


@inner
def _put_leaf(breeder: Breeder, out: Array, end: int) -> int:
    random = breeder.random
    if breeder.variables and draw_uniform(random) >= breeder.constant_share:
        return put_token(out, end, Op.VARIABLE, draw_index(random, breeder.variables), 0.0)
    value = math.nan if breeder.constant == Op.PARAM else draw_log_normal(random, 1.0)
    return put_token(out, end, breeder.constant, 0, value)


@inner
def generate_tree(breeder: Breeder, size: int, out: Array) -> Array:
    """Write a random tree of `size` nodes to out, or fewer if the operators require it."""
    pending, depth, end = breeder.pending, 1, 0  # sizes still to grow, and operators as negatives
    pending[0] = size
    while depth > 0:
        depth -= 1
        size, op = pending[depth], -1
        if size == 2:
            op = _draw_operator(breeder, 1)
        elif size > 2:
            op = breeder.operators[draw_index(breeder.random, len(breeder.operators))]
            if get_arity(op) == 1:  # chains of functions are rarely laws, so draw once more
                op = breeder.operators[draw_index(breeder.random, len(breeder.operators))]
        if size < 0:
            end = put_token(out, end, -size, 0, 0.0)
        elif op < 0:
            end = _put_leaf(breeder, out, end)
        else:
            right = size - 1 if get_arity(op) == 1 else 1 + draw_index(breeder.random, size - 2)
            pending[depth], pending[depth + 1], pending[depth + 2] = -op, right, size - 1 - right
            depth += 1 + get_arity(op)
    return out[:end]


@inner
def generate_large_tree(breeder: Breeder, max_size: int) -> int:
    """Generate a tree of nearly `max_size` nodes, in which no operator folds to a constant.

    Most other random trees simplify to small ones, which a long search has all visited.
    """
    size = max_size - draw_index(breeder.random, min(_LARGE_SIZES, max_size))
    tree = generate_tree(breeder, size, breeder.child)
    for position in range(len(tree) if breeder.variables else 0):
        arity = get_arity(tree[position].op)
        if arity and tree[position - 1].op == tree[position - arity].op == breeder.constant:
            symbol = draw_index(breeder.random, breeder.variables)
            put_token(
                tree, position - 1 - draw_index(breeder.random, arity), Op.VARIABLE, symbol, 0.0
            )
    return len(tree)


@inner
def _replace_subtree(breeder: Breeder, parent: Array, position: int, piece: Array) -> int:
    end = put_tokens(breeder.child, 0, parent[: position + 1 - parent[position].length])
    end = put_tokens(breeder.child, end, piece)
    return put_tokens(breeder.child, end, parent[position + 1 :])


@inner
def recombine(breeder: Breeder, novelty: NoveltyFilter, parent: Array, mate: Array) -> int:
    """Replace a subtree with one of the mate's, among those that give an unvisited formula."""
    position, first = draw_index(breeder.random, len(parent)), draw_index(breeder.random, len(mate))
    capacity = novelty.max_size - len(parent) + parent[position].length
    for offset in range(len(mate)):
        piece = get_subtree(mate, (first + offset) % len(mate))
        if len(piece) <= capacity:
            length = _replace_subtree(breeder, parent, position, piece)
            if is_new(novelty, breeder.child[:length]):
                return length
    return FAILED


@inner
def perturb(breeder: Breeder, novelty: NoveltyFilter, parent: Array, max_size: int) -> int:
    """Replace a subtree with a random one; if the result is visited, try other root operators."""
    position = draw_index(breeder.random, len(parent))
    capacity = min(novelty.max_size - len(parent) + parent[position].length, max_size)
    piece = generate_tree(
        breeder, 1 + draw_index(breeder.random, max(capacity, 1)), breeder.subtree
    )
    length = _replace_subtree(breeder, parent, position, piece)
    if length > novelty.max_size or is_new(novelty, breeder.child[:length]):
        return length
    top = breeder.child[position - parent[position].length + len(piece)]
    drawn, first = top.op, draw_index(breeder.random, len(breeder.operators))
    for offset in range(len(breeder.operators)):
        op = breeder.operators[(first + offset) % len(breeder.operators)]
        if get_arity(op) == get_arity(drawn) and op != drawn:
            top.op = op
            if is_new(novelty, breeder.child[:length]):
                return length
    return FAILED


@inner
def change_node(breeder: Breeder, parent: Array) -> int:
    position = draw_index(breeder.random, len(parent))
    length, token = put_tokens(breeder.child, 0, parent), breeder.child[position]
    if token.op == breeder.constant == Op.NUMBER and draw_uniform(breeder.random) < 0.7:
        token.value += draw_normal(breeder.random)
    elif get_arity(token.op) == 0:
        _put_leaf(breeder, breeder.child, position)
    elif _draw_operator(breeder, get_arity(token.op)) >= 0:
        token.op = _draw_operator(breeder, get_arity(token.op))
    return length


@inner
def hoist(breeder: Breeder, parent: Array) -> int:
    """Replace an operator with one of its arguments, chosen in proportion to size."""
    position = draw_index(breeder.random, len(parent))
    while position < len(parent) - 1 and get_arity(parent[position].op) == 0:
        position += 1
    kept = position - min(get_arity(parent[position].op), 1)
    if get_arity(parent[position].op) == 2:
        probability = parent[kept].length / (parent[position].length - 1)
        kept = (
            kept if draw_uniform(breeder.random) < probability else get_left_child(parent, position)
        )
    return _replace_subtree(breeder, parent, position, get_subtree(parent, kept))


@inner
def prune_subtree(breeder: Breeder, parent: Array) -> int:
    """Replace a subtree with one of its own subtrees, or with a parameter."""
    position = draw_index(breeder.random, len(parent))
    while position < len(parent) - 1 and get_arity(parent[position].op) == 0:
        position += 1
    piece = get_subtree(parent, position - draw_index(breeder.random, parent[position].length))
    if len(piece) == parent[position].length and breeder.constant_share > 0:
        piece = breeder.subtree[: put_token(breeder.subtree, 0, Op.PARAM, 0, math.nan)]
    return _replace_subtree(breeder, parent, position, piece)


@inner
def _draw_donor(breeder: Breeder, mate: Array) -> Array:
    draw = draw_uniform(breeder.random)
    if draw < 0.55 and breeder.variables:
        symbol = draw_index(breeder.random, breeder.variables)
        return breeder.donor[: put_token(breeder.donor, 0, Op.VARIABLE, symbol, 0.0)]
    if draw < 0.8:
        return generate_tree(breeder, 2 + draw_index(breeder.random, 3), breeder.donor)
    return get_subtree(mate, draw_index(breeder.random, len(mate)))


@inner
def wrap_subtree(breeder: Breeder, parent: Array) -> int:
    """Make a subtree the argument of a new operator, whose other argument is a leaf."""
    position, piece = draw_index(breeder.random, len(parent)), breeder.subtree
    op = breeder.operators[draw_index(breeder.random, len(breeder.operators))]
    leaf_first = get_arity(op) == 2 and draw_uniform(breeder.random) < 0.5
    end = _put_leaf(breeder, piece, 0) if leaf_first else 0
    end = put_tokens(piece, end, get_subtree(parent, position))
    if get_arity(op) == 2 and not leaf_first:
        end = _put_leaf(breeder, piece, end)
    return _replace_subtree(breeder, parent, position, piece[: put_token(piece, end, op, 0, 0.0)])


@inner
def graft_subtree(breeder: Breeder, parent: Array, mate: Array) -> int:
    """Join a new term or factor to a subtree."""
    if breeder.grafts.count == 0:
        return FAILED
    at_root = draw_uniform(breeder.random) < 0.15
    position = len(parent) - 1 if at_root else draw_index(breeder.random, len(parent))
    form = get_tape(breeder.grafts, draw_index(breeder.random, breeder.grafts.count))
    donor, end = _draw_donor(breeder, mate), 0
    for index in range(len(form)):
        if form[index].op == Op.HOLE:
            part = donor if form[index].value else get_subtree(parent, position)
            end = put_tokens(breeder.subtree, end, part)
        else:
            end = put_token(breeder.subtree, end, form[index].op, 0, form[index].value)
    return _replace_subtree(breeder, parent, position, breeder.subtree[:end])


@inner
def snap_parameters(breeder: Breeder, parent: Array) -> int:
    """Replace parameters near simple numbers with literals, which the rules can simplify."""
    length, snapped = put_tokens(breeder.child, 0, parent), False
    tolerance, rate = 0.3 * draw_uniform(breeder.random) ** 4, 0.5 + draw_uniform(breeder.random)
    for position in range(length):
        token = breeder.child[position]
        if token.op == Op.PARAM and draw_uniform(breeder.random) < rate:
            parent_op = breeder.child[min(position + 1, length - 1)].op
            any_number = parent_op == Op.POW or parent_op == Op.POWABS or not breeder.parameterises
            for index in range(len(_SIMPLE_NUMBERS) if any_number else _NEUTRAL_NUMBERS):
                if token.op == Op.PARAM and abs(token.value - _SIMPLE_NUMBERS[index]) < tolerance:
                    token.op, token.value, snapped = Op.NUMBER, _SIMPLE_NUMBERS[index], True
    return length if snapped else FAILED
