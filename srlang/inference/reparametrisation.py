"""One spelling for the reparametrisations of a family of curves, so that they have one prior."""

from collections import Counter

from srlang.expr.expression import Expr, Op, call, number

_SUMS = (Op.ADD, Op.SUB)


def reparametrise_form(form: Expr) -> Expr:
    """Return a form with the same curves, in which parameters are plain factors where they can be.

    So a*x^n/(k^n + x^n) and a/(1 + (k/x)^n) both become a/(1 + k*x^n).
    """
    uses = Counter(node.name for node in form.iter_nodes() if node.op == Op.SHARED)

    def is_free(node: Expr) -> bool:
        return node.op == Op.SHARED and uses[node.name] == 1

    def combine(node: Expr, args: list[Expr]) -> Expr:
        if not args:
            return node
        first, last = args[0], args[-1]
        match node.op:
            case Op.NEG if is_free(first) or (first.op == Op.MUL and is_free(first.args[0])):
                return first
            case Op.MUL | Op.DIV if is_free(first) != is_free(last):
                factor, other = (first, last) if is_free(first) else (last, first)
                if node.op == Op.MUL or factor is last:
                    return factor * (other.args[0] if other.op == Op.NEG else other)
            case Op.DIV if hill := _divide_by_power(first, last):
                return hill
            case Op.POW if is_free(last) and first.op in (Op.MUL, Op.DIV):
                if is_free(first.args[0]):
                    return first.args[0] * call(Op.POW, first.args[1], last)
            case Op.EXP:
                has_rate = first.op == Op.MUL and is_free(first.args[0])
                total = first.args[1] if has_rate else first
                if total.op in _SUMS and is_free(total.args[0]) != is_free(total.args[1]):
                    other, shift = sorted(total.args, key=is_free)
                    return shift * call(Op.EXP, first.args[0] * other if has_rate else other)
        return Expr(node.op, tuple(args))

    return form.fold(combine) if uses else form


def _divide_by_power(numerator: Expr, divisor: Expr) -> Expr | None:
    """Return a*x^n/(k + x^n) as a/(1 + k*x^n), whose n has the other sign; else None."""
    if numerator.op != Op.MUL or divisor.op != Op.ADD:
        return None
    height, power = numerator.args
    if power.op != Op.POW or power.args[1].op != Op.SHARED or power not in divisor.args:
        return None
    other = divisor.args[divisor.args[0] == power]
    if other.op == Op.POW and other.args[1] == power.args[1]:
        other = other.args[0]
    return height / (number(1) + other * power) if other.op == Op.SHARED else None
