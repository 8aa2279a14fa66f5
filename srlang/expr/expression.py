"""Expression trees: formulas, and the patterns of rules."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import lru_cache

from srlang.presentation import call_presenter


class Op(IntEnum):
    """The node type. Leaves come first, then unary operators, then binary ones."""

    NUMBER = 0
    VARIABLE = auto()
    PARAM = auto()  # a free parameter; each occurrence is its own
    SHARED = auto()  # a named parameter, which may recur
    HOLE = auto()  # ?a in a pattern

    NEG = auto()
    RECIP = auto()
    ABS = auto()
    SQUARE = auto()
    CUBE = auto()
    SQRT = auto()
    CBRT = auto()
    EXP = auto()
    LOG = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    SQRTABS = auto()
    LOGABS = auto()
    SIGN = auto()
    STEP = auto()
    ERF = auto()
    SIGMOID = auto()
    ABS_SLOPE = auto()  # internal: as SIGN, but to the prover it is undefined at 0

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    POW = auto()
    POWABS = auto()
    AQ = auto()
    MIN = auto()
    MAX = auto()
    POWER_LOG = auto()  # internal: a*b, with 0*inf = 0 as the logarithm of a power needs
    POWER_SIGN = auto()  # internal: a^b / |a|^b


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Expr:
    """An immutable expression tree. All methods are iterative, so any depth is safe."""

    op: Op
    args: tuple[Expr, ...] = ()
    name: str = ""  # of a variable, a shared parameter or a hole
    value: float = 0.0  # of a number or a fitted parameter
    size: int = field(init=False)
    _hash: int = field(init=False)

    def __post_init__(self) -> None:
        size = 1
        for arg in self.args:  # several times faster than sum() on at most two items
            size += arg.size
        object.__setattr__(self, "size", size)
        object.__setattr__(self, "_hash", hash((self.op, self.args, self.name, self.value)))

    def iter_nodes(self) -> Iterator[Expr]:
        """Iterate over the nodes in post-order."""
        pending, reverse = [self], []
        while pending:
            reverse.append(node := pending.pop())
            pending += node.args
        return reversed(reverse)

    def fold[T](self, combine: Callable[[Expr, list[T]], T]) -> T:
        """Compute `combine(node, its children's results)` from the leaves up."""
        stack: list[T] = []
        for node in self.iter_nodes():
            first = len(stack) - len(node.args)
            stack[first:] = [combine(node, stack[first:])]
        return stack[0]

    def map_leaves(self, replace: Callable[[Expr], Expr]) -> Expr:
        """Return a copy with `replace` applied to each leaf, from left to right."""
        return self.fold(lambda node, args: Expr(node.op, tuple(args)) if args else replace(node))

    def fill_holes(self, bindings: Mapping[str, Expr]) -> Expr:
        """Return a copy with each hole replaced by its entry in `bindings`."""
        return self.map_leaves(lambda leaf: bindings[leaf.name] if leaf.op == Op.HOLE else leaf)

    def get_names(self, op: Op = Op.VARIABLE) -> list[str]:
        """Return the distinct names of the leaves of type `op`, in order of appearance."""
        return list(dict.fromkeys(node.name for node in self.iter_nodes() if node.op == op))

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Expr) or self.size != other.size:
            return self is other
        return all(
            (a.op, a.size, a.name, a.value) == (b.op, b.size, b.name, b.value)
            for a, b in zip(
                reversed([*self.iter_nodes()]), reversed([*other.iter_nodes()]), strict=True
            )
        )

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Callable[..., Expr], tuple[object, ...]]:
        return from_postorder, ([(n.op, len(n.args), n.name, n.value) for n in self.iter_nodes()],)

    def __repr__(self) -> str:
        return call_presenter("expressions:format_text", self)

    def _repr_latex_(self) -> str:
        return call_presenter("expressions:format_latex", self)

    def __neg__(self) -> Expr:
        return call(Op.NEG, self)

    def __add__(self, other: Expr | float) -> Expr:
        return call(Op.ADD, self, other)

    def __sub__(self, other: Expr | float) -> Expr:
        return call(Op.SUB, self, other)

    def __mul__(self, other: Expr | float) -> Expr:
        return call(Op.MUL, self, other)

    def __truediv__(self, other: Expr | float) -> Expr:
        return call(Op.DIV, self, other)


def from_postorder(nodes: Iterable[tuple[Op, int, str, float]]) -> Expr:
    """Build a tree from post-order (operator, arity, name, value) tuples."""
    stack: list[Expr] = []
    for op, arity, name, value in nodes:
        first = len(stack) - arity
        stack[first:] = [Expr(op, tuple(stack[first:]), name, value)]
    return stack[0]


def number(value: float) -> Expr:
    return Expr(Op.NUMBER, value=float(value))


def parameter(value: float) -> Expr:
    return Expr(Op.PARAM, value=float(value))


@lru_cache(maxsize=1024)
def variable(name: str) -> Expr:
    return Expr(Op.VARIABLE, name=name)


def hole(name: str) -> Expr:
    return Expr(Op.HOLE, name=name)


def call(op: Op, *args: Expr | float) -> Expr:
    return Expr(op, tuple([arg if isinstance(arg, Expr) else number(arg) for arg in args]))
