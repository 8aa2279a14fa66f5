"""Random trees and edge-case column names, for the tests of printing and export."""

from srlang.expr.expression import Expr, Op, number, variable
from srlang.expr.operators import BY_NAME

EDGE_CASE_NAMES = [
    "x1", "E", "N", "I", "lambda", "gamma", "θ", "T_max", "flow_rate", "np", "pi", "param", "inf",
    "T, K", "T_K", "RH %", "0", "", " ", "<b>x</b>", "a_$b", "a`b", "a\nb", "\\end{x}", "a^b~#",
    "R&D", "µ", "μ", "m²", "°C", "é", "it's \"so\"", "a-b", "model", "part1", "__debug__", "None",
]  # fmt: skip
NUMBERS = [0.0, -0.0, 1, 2, -2, 3, 0.5, -1.25, 0.1 + 0.2, 1e-12, -6.6e-34, 1e22]
OPS = [*BY_NAME.values(), *(BY_NAME[name] for name in ["+", "-", "*", "/", "^", "neg"] * 5)]


def generate_formula(rng, size, names, numbers=NUMBERS):
    if size == 1:
        is_number = numbers and rng.random() < 0.4
        return number(rng.choice(numbers)) if is_number else variable(rng.choice(names))
    operator = rng.choice([operator for operator in OPS if operator.arity < size])
    first = size - 1 if operator.arity == 1 else rng.randint(1, size - 2)
    sizes = [first, size - 1 - first][: operator.arity]
    return Expr(Op(operator.op), tuple(generate_formula(rng, s, names, numbers) for s in sizes))
