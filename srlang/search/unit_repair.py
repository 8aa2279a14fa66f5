"""Unit repair: multiply each subtree of the wrong dimension by a product of inputs.

An input in a dimensionless position thus becomes a dimensionless group, while `x2 - x1` is
unchanged. Inputs that then cancel within a product are removed.
"""

import math

import numpy as np

from srlang.compiled import Array, ArrayField, Int, Struct, inner
from srlang.compiled.random import Random, draw_index
from srlang.expr.expression import Op
from srlang.expr.tape import get_arity, put_token, put_tokens
from srlang.problem.compiled_template import CompiledTemplate
from srlang.problem.patterns import Workspace
from srlang.problem.template import Template
from srlang.problem.unit_rules import (
    FIXED_POWER,
    POWERS,
    PRODUCT,
    QUOTIENT,
    ROUND_OFF,
    get_row,
    get_unit_rule,
    is_zero,
)

_MAX_TRIES = 4  # bases, of which the simplest solution is used
_MAX_BASES = 400
_OVERFLOW = 2**14
_POWER_OPS = np.array([Op.SQUARE, Op.SQRT, Op.CUBE, Op.CBRT], np.int64)


class Bases(Struct):
    """Each part's dimensional bases: see `DimensionalAnalysis`."""

    starts = ArrayField(np.int64)  # of each part's bases
    width = Int()
    members = ArrayField(np.int64)  # [basis, member]
    solvers = ArrayField(np.float64)  # [basis, member, base dimension]

    def __init__(self, template: Template) -> None:
        self.width = width = len(template.bases)
        members, solvers, counts = [], [], [0]
        for part, analysis in zip(template.parts, template.analyses if width else (), strict=False):
            kept = np.random.default_rng(0).permutation(len(analysis.bases))[:_MAX_BASES].tolist()
            padding = width - analysis.rank
            members += [[part.inputs[i] for i in analysis.bases[n]] + [0] * padding for n in kept]
            solvers += [np.pad(analysis.solvers[n], ((0, padding), (0, 0))) for n in kept]
            counts.append(len(kept))
        self.starts, self.members, self.solvers = np.cumsum(counts), members, solvers  # type: ignore[assignment]


@inner
def _solve_exponent(bases: Bases, member: int, dimension: Array) -> float:
    total, solver = 0.0, get_row(bases.solvers, member, bases.width)
    for base in range(bases.width):
        total += solver[base] * dimension[base]
    return math.floor(total * 720 + 0.5) / 720


@inner
def _add_correction(
    bases: Bases, part: int, missing: Array, exponents: Array, random: Random
) -> None:
    first, width, best, min_cost = bases.starts[part], bases.width, 0, math.inf
    for _ in range(1 + draw_index(random, _MAX_TRIES)):
        basis, cost = first + draw_index(random, bases.starts[part + 1] - first), 0.0
        for member in range(basis * width, (basis + 1) * width):
            size = abs(_solve_exponent(bases, member, missing))
            cost += (size > 0) + 0.5 * size + 2 * (size != math.floor(size))
        if cost < min_cost:
            best, min_cost = basis, cost
    for member in range(best * width, (best + 1) * width):
        exponents[bases.members[member]] += _solve_exponent(bases, member, missing)


@inner
def _find_power_op(allowed: Array, size: float) -> int:
    """Return an allowed operator that raises to the power `size`, or 0."""
    for index in range(len(_POWER_OPS)):
        if allowed[_POWER_OPS[index]] and abs(POWERS[_POWER_OPS[index]] - size) < ROUND_OFF:
            return _POWER_OPS[index]
    if size * 12 % 1 != 0 or size == 1:
        return 0
    return Op.POW.value if allowed[Op.POW.value] else Op.POWABS.value * allowed[Op.POWABS.value]


@inner
def _put_powers(allowed: Array, exponents: Array, lead: int, out: Array, end: int) -> int:
    """Write the inputs whose exponents are as large as that of `lead`, as in (a*b/c)^2."""
    top, first = exponents[lead], end
    power_op = _find_power_op(allowed, abs(top))
    if power_op == 0 and abs(top) < 1:
        return _OVERFLOW
    step = top if power_op else math.copysign(1.0, top)
    for side in range(2):
        sign = 1 - 2 * side
        for symbol in range(len(exponents)):
            if abs(exponents[symbol] - sign * top) < ROUND_OFF:
                if end + 8 > len(out):
                    return _OVERFLOW
                exponents[symbol] = 0.0 if power_op else exponents[symbol] - sign * step
                end = put_token(out, end, Op.VARIABLE, symbol, 0.0)
                if end > first + 1:
                    end = put_token(out, end, Op.DIV if side else Op.MUL, 0, 0.0)
    if get_arity(power_op) == 2:
        end = put_token(out, end, Op.NUMBER, 0, abs(top))
    return put_token(out, end, power_op, 0, 0.0) if power_op else end


@inner
def _finish_product(
    allowed: Array, exponents: Array, rest: int, out: Array, end: int, scratch: Array
) -> int:
    """Finish a product. `rest` is 1 or -1 if `out` ends in its other factors or divisors."""
    divisor = out[end - 1].length if rest < 0 else 0
    put_tokens(scratch, 0, out[end - divisor : end])
    end, is_begun = end - divisor, rest > 0
    for side in range(2):
        for lead in range(len(exponents)):
            while exponents[lead] * (1 - 2 * side) > ROUND_OFF:
                end = _put_powers(allowed, exponents, lead, out, end)
                if end == _OVERFLOW:
                    return end
                if is_begun:
                    end = put_token(out, end, Op.DIV if side else Op.MUL, 0, 0.0)
                is_begun = True
        if not is_begun:
            end, is_begun = put_token(out, end, Op.NUMBER, 0, 1.0), True
    if end + divisor + 8 > len(out):
        return _OVERFLOW
    if divisor:
        end = put_token(out, put_tokens(out, end, scratch[:divisor]), Op.DIV, 0, 0.0)
    return end


@inner
def repair_units(
    template: CompiledTemplate,
    bases: Bases,
    part: int,
    tape: Array,
    out: Array,
    work: Workspace,
    random: Random,
) -> int:
    """After `count_mismatches`, write tape with the missing factors. Return 0 on overflow.

    A pending product is a row of exponents of the dimensional inputs, plus its other factors.
    """
    inputs, width, allowed, rests = template.inputs, bases.width, template.operators, work.stack
    depth = end = 0
    for position in range(len(tape)):
        token = tape[position]
        depth -= get_arity(token.op)
        powers, rule = get_row(work.exponents, depth, inputs), get_unit_rule(token.op)
        if token.op < Op.NEG:
            has_units = token.op == Op.VARIABLE and not is_zero(
                get_row(work.dimensions, position, width)
            )
            for symbol in range(inputs):
                powers[symbol] = has_units and symbol == token.symbol
            rests[depth] = not has_units
            end = end if has_units else put_token(out, end, token.op, token.symbol, token.value)
        elif rule in (PRODUCT, QUOTIENT):
            sign = 1 if rule == PRODUCT else -1
            left, right = rests[depth], sign * rests[depth + 1]
            for symbol in range(inputs):
                powers[symbol] += sign * work.exponents[(depth + 1) * inputs + symbol]
            if left and right:
                end = put_token(out, end, Op.MUL if left == right else Op.DIV, 0, 0.0)
            rests[depth] = left or right
        elif rule == FIXED_POWER and not rests[depth]:
            for symbol in range(inputs):
                powers[symbol] *= POWERS[token.op]
        else:
            end = _finish_product(allowed, powers, rests[depth], out, end, work.reversed_tape)
            if end != _OVERFLOW:
                end = put_token(out, end, token.op, 0, 0.0)
            rests[depth] = 1
        if work.closes[position] and end != _OVERFLOW:
            missing = get_row(work.missing, position, width)
            if not is_zero(missing):
                _add_correction(bases, part, missing, powers, random)
            end = _finish_product(allowed, powers, rests[depth], out, end, work.reversed_tape)
            rests[depth] = 1
        if end + 8 > len(out):
            return 0
        depth += 1
    return end
