"""The e-graph's data layout: e-nodes, their union-find, and the hash-cons table.

Every e-node starts a class of its own with the same id, so one row describes both. The oldest row
of a class is its root, and only a root's class fields are current.
"""

import numpy as np

from srlang.compiled import (
    Array,
    ArrayField,
    Flag,
    Int,
    Struct,
    inline,
    inner,
    kernel,
    make_record_dtype,
)
from srlang.expr.expression import Op
from srlang.expr.tape import TOKEN

NODE = make_record_dtype(
    # The class:
    operators=np.int64,  # the union of its nodes' signatures
    parent=np.int32,
    cost=np.int32,  # of its smallest form: NODE_COST for each node, and 1 for each parameter
    best=np.int32,  # the node on top of that form
    replacement=np.int32,  # a class, no larger, that subsumes this one
    # The node; a unary one has right == left, and a leaf keeps its key in both:
    left=np.int32,
    right=np.int32,
    sibling=np.int32,  # the next in the ring of nodes that patterns see
    stepped=np.int32,  # when rules last matched here, or a state below
    op=np.int8,
    # The class again:
    defined=np.bool_,  # proved so on the whole domain
    visit_size=np.int16,
    changed=np.int32,  # when it last gained a node
    value=np.float64,  # of a constant, rounded unless lo == hi; else NaN
    lo=np.float64,
    hi=np.float64,
    visit=np.int32,
    first_use=np.int32,  # a use is 2*node, or 2*node + 1 for its second argument
    next_left_use=np.int32,
    next_right_use=np.int32,
)
SLOT = make_record_dtype(
    code=np.int32, node=np.int32
)  # empty while node is 0: `param` is never hashed

# Rules as data; srlang.egraph.compiler explains the fields.
INSTRUCTION = make_record_dtype(
    operators=np.int64,
    value=np.float64,
    op=np.int32,
    register=np.int32,
    target=np.int32,
    back=np.int32,
    start=np.int32,
    cursor=np.int32,
    flipped=np.bool_,
)
REWRITE = make_record_dtype(
    left_operators=np.int64,
    right_operators=np.int64,
    pattern=np.int32,
    guards=np.int32,
    result=np.int32,
    end=np.int32,
    last_choice=np.int32,
    rule=np.int32,
    effect=np.int8,
    may_grow=np.bool_,
    shrinks=np.bool_,
    is_users=np.bool_,
)

# Analysis data of a subtree, while a tape or a rule's right side is read.
SUBTREE_INFO = make_record_dtype(
    lo=np.float64, hi=np.float64, cls=np.int32, cost=np.int32, flag=np.bool_
)

NONE = -1
PARAM_CLASS = 0  # variable i is class i + 1
NODE_COST = 4096
ANY_SIZE = 2**20
NEVER, QUEUED, DUPLICATE = 0, -1, 2**31 - 1  # states of `stepped`
CONSTANT = 1 << Op.NUMBER  # the signature of every constant class
_OVER_PARAM = 16  # shifts a binary operator's bit past those of all operators


class Graph(Struct):
    nodes = ArrayField(NODE)
    node_count = Int()
    node_limit = Int()  # rules add no nodes beyond this
    table = ArrayField(SLOT)
    pending = ArrayField(np.int32)  # nodes whose arguments changed since the last rebuild
    pending_count = Int()
    version = Int()  # counts merges and replacements
    narrowings = Int()  # how many more tighter intervals this rebuild passes upwards

    searching = Flag()  # keep to smallest forms, and follow replacements at once
    max_size = Int()
    slack = Int()  # patterns see a class's forms up to this much larger than its smallest
    commutative = Int()  # a bit for each operator whose arguments are stored sorted
    rewrites = ArrayField(REWRITE)
    first_rewrite = ArrayField(np.int32)  # by the operator on top of the left side
    code = ArrayField(INSTRUCTION)
    rule_names = ArrayField(np.uint8)  # UTF-8, one a line
    firings = ArrayField(np.int64)
    match_budget = Int()  # the matching instructions left for the current node
    exact = Flag()  # only a constant that a float holds exactly counts as a number
    proof_log = ArrayField(np.int32)  # empty unless an explanation is requested
    proof_log_length = Int()

    registers = ArrayField(np.int32)
    operands = ArrayField(SUBTREE_INFO)
    parts = ArrayField(SUBTREE_INFO)
    stack = ArrayField(np.int32)
    folded = ArrayField(TOKEN)
    reversed_tape = ArrayField(TOKEN)

    @property
    def nbytes(self) -> int:
        """The memory in use; rows that are only reserved cost none."""
        return self.node_count * NODE.itemsize + self.table.nbytes


def reserve_nodes(graph: Graph, count: int) -> None:
    """Grow the node arrays and the hash table to hold `count` nodes in total."""
    graph.reserve("nodes", count)
    graph.reserve("pending", len(graph.nodes))
    if 4 * count > 3 * len(graph.table):
        old = graph.table
        graph.table = np.zeros(1 << (4 * count // 3).bit_length(), SLOT)
        if len(old):
            _rehash(old, graph.table)


@kernel
def _rehash(old: Array, table: Array) -> None:
    for index in range(len(old)):
        if old[index].node:
            _insert_slot(table, old[index].code, old[index].node)


@inline
def find(graph: Graph, cls: int) -> int:
    """Return the union-find root of `cls`."""
    nodes = graph.nodes
    while nodes[cls].parent != cls:
        cls = nodes[cls].parent
    return cls


@inline
def resolve(graph: Graph, cls: int) -> int:
    """Return the root of the final replacement of `cls`, or its own root if there is none."""
    while True:
        row = graph.nodes[cls]
        if row.parent != cls:
            cls = row.parent
        elif row.replacement != NONE:
            cls = row.replacement
        else:
            return cls


@inline
def get_class_size(graph: Graph, cls: int) -> int:
    """Return the size of the smallest form of `cls`."""
    return graph.nodes[find(graph, cls)].cost // NODE_COST


@inline
def is_constant(row: np.record) -> bool:
    return row.value == row.value


@inline
def is_commutative(graph: Graph, op: int) -> bool:
    return (graph.commutative >> op) & 1 == 1


@inline
def make_signature(op: int, over_param: bool) -> int:
    """Return the bit mask of `op`, which rejects most patterns without scanning a class."""
    return (1 << op) | (1 << (op + _OVER_PARAM) if over_param and op >= Op.ADD else 0)


@inline
def get_node_signature(row: np.record) -> int:
    return make_signature(row.op, min(row.left, row.right) == PARAM_CLASS)


@inline
def encode_leaf(op: int, symbol: int, value: float) -> tuple[int, int]:
    if op != Op.NUMBER:
        return symbol, symbol
    bits = np.float64(value + 0.0).view(np.int64)  # adding 0 turns -0 into 0
    return bits >> 32, (bits << 32) >> 32  # type: ignore[return-value]


def decode_number(left: int, right: int) -> float:
    """Return the number that `encode_leaf` encodes as (`left`, `right`)."""
    return float(np.int64((left << 32) | (right & 0xFFFFFFFF)).view(np.float64))


@inline
def folds_to_param(graph: Graph, left: int, right: int) -> bool:
    other = max(left, right)
    return min(left, right) == PARAM_CLASS and (
        other == PARAM_CLASS or is_constant(graph.nodes[other])
    )


@inner
def find_node(graph: Graph, op: int, left: int, right: int) -> int:
    """Return the class of `op` over root classes, or of the leaf with that key, or NONE."""
    if op == Op.VARIABLE:
        return find(graph, left + 1)
    if op == Op.PARAM or (op >= Op.NEG and folds_to_param(graph, left, right)):
        return PARAM_CLASS
    if left > right and is_commutative(graph, op):
        left, right = right, left
    table, code = graph.table, _hash(op, left, right)
    index = code & (len(table) - 1)
    while table[index].node:
        if table[index].code == code:
            row = graph.nodes[table[index].node]
            if row.op == op and row.left == left and row.right == right:
                return find(graph, table[index].node)
        index = (index + 1) & (len(table) - 1)
    return NONE


@inline
def _hash(op: int, left: int, right: int) -> int:
    mixed = ((left << 32) + right + (op << 57)) * 0x2545F4914F6CDD1D
    return (((mixed ^ (mixed >> 32)) * 0x2545F4914F6CDD1D) >> 33) & 0x7FFFFFFF


@inline
def _insert_slot(table: Array, code: int, node: int) -> None:
    index = code & (len(table) - 1)
    while table[index].node:
        index = (index + 1) & (len(table) - 1)
    table[index].code, table[index].node = code, node


@inner
def set_arguments(graph: Graph, node: int, left: int, right: int) -> None:
    """Set the arguments of `node`, and insert it into the hash table."""
    row = graph.nodes[node]
    if left > right and is_commutative(graph, row.op):
        left, right = right, left
    row.left, row.right = left, right
    _insert_slot(graph.table, _hash(row.op, left, right), node)


@inner
def remove_from_table(graph: Graph, node: int) -> None:
    """Remove `node` from the hash table by backward-shift deletion."""
    table, row, mask = graph.table, graph.nodes[node], len(graph.table) - 1
    gap = _hash(row.op, row.left, row.right) & mask
    while table[gap].node != node:
        gap = (gap + 1) & mask
    index = (gap + 1) & mask
    while table[index].node:
        if (index - table[index].code) & mask >= (index - gap) & mask:
            table[gap].code, table[gap].node = table[index].code, table[index].node
            gap = index
        index = (index + 1) & mask
    table[gap].node = 0


@inner
def append_to_journal(graph: Graph, entry: int) -> None:
    """Append `entry` to the journal, unless it is full."""
    if graph.proof_log_length < len(graph.proof_log):
        graph.proof_log[graph.proof_log_length] = entry
        graph.proof_log_length += 1
