"""Rewrite a step as a product, whose sign is that of its factors.

The slope of x^4/(1 + x^4) is a difference that no splitting shows to be positive near 0, but it is
also 4 * x^3 * (1 + x^4)^-2. The product equals the step wherever no divisor is zero.
"""

from srlang.compiled import Array, inner
from srlang.expr.expression import Op
from srlang.expr.program import ONE, emit
from srlang.interval.extension import apply_interval
from srlang.proving.constraints.cells import (
    DEFINED,
    KEEPS_SIGN,
    get_sign,
    has_facts,
    is_defined_by_facts,
    is_integer,
)
from srlang.proving.constraints.monomials import (
    MINUS_ONE_TERM,
    NO_TERM,
    ONE_TERM,
    TermAlgebra,
    add_terms,
    intern_atom,
    multiply_terms,
    reset_algebra,
    to_term,
)

_MAX_EXPONENT = 64


@inner
def _make_root_term(algebra: TermAlgebra, slot: int, square: int) -> int:
    """Return the term of step `slot`, recording `square` as its square."""
    term = to_term(algebra, slot)
    algebra.atoms[intern_atom(algebra, slot)].square = square
    return term


@inner
def _factor_abs(algebra: TermAlgebra, slot: int) -> int:
    term, sign = algebra.term_of[slot], get_sign(algebra.region.cells[slot])
    if sign != 0:
        return multiply_terms(algebra, term, ONE_TERM if sign > 0 else MINUS_ONE_TERM, 1)
    magnitude = emit(algebra.region.program, Op.ABS, slot, slot)
    return _make_root_term(algebra, magnitude, multiply_terms(algebra, term, term, 1))


@inner
def _factor_power(algebra: TermAlgebra, slot: int, zero_fact: int) -> int:
    program, cells = algebra.region.program, algebra.region.cells
    step = program.steps[slot]
    base = algebra.term_of[step.left] if step.op == Op.POW else _factor_abs(algebra, step.left)
    exponent, lowered = int(step.right), 0
    if is_integer(cells[exponent]) and abs(cells[exponent].lo) <= _MAX_EXPONENT:
        return multiply_terms(algebra, ONE_TERM, base, int(cells[exponent].lo))
    # A derivative's a^(b - 1) is a^b / a, so that a^b can be a common factor.
    while program.steps[exponent].op == Op.SUB and program.steps[exponent].right == ONE:
        if not has_facts(cells[step.left], zero_fact):
            break
        exponent, lowered = int(program.steps[exponent].left), lowered + 1
    slot = emit(program, step.op, step.left, exponent)
    is_root = cells[exponent].lo == cells[exponent].hi == 0.5
    return multiply_terms(
        algebra, _make_root_term(algebra, slot, base if is_root else NO_TERM), base, -lowered
    )


@inner
def _factor_function(algebra: TermAlgebra, slot: int) -> int:
    program = algebra.region.program
    step = program.steps[slot]
    op, a, b = step.op, algebra.term_of[step.left], algebra.term_of[step.right]
    if op == Op.ABS:
        return _factor_abs(algebra, step.left)
    if op == Op.ABS_SLOPE:
        return multiply_terms(algebra, _factor_abs(algebra, step.left), a, -1)
    if op == Op.SQRT or op == Op.SQRTABS:
        return _make_root_term(
            algebra, slot, a if op == Op.SQRT else _factor_abs(algebra, step.left)
        )
    if op == Op.AQ:
        inside = emit(program, Op.ADD, emit(program, Op.SQUARE, step.right, step.right), ONE)
        square = add_terms(algebra, multiply_terms(algebra, b, b, 1), ONE_TERM)
        root = _make_root_term(algebra, emit(program, Op.SQRT, inside, inside), square)
        return multiply_terms(algebra, a, root, -1)
    term = to_term(algebra, slot)
    if KEEPS_SIGN[op]:
        algebra.atoms[intern_atom(algebra, slot)].alike = a
    return term


@inner
def _factor_step(algebra: TermAlgebra, slot: int, zero_fact: int) -> int:
    step, cells = algebra.region.program.steps[slot], algebra.region.cells
    op = step.op
    if op < Op.NEG:
        return to_term(algebra, slot)
    left, right = cells[step.left], cells[step.right]
    if not (has_facts(cells[slot], DEFINED) or is_defined_by_facts(op, left, right, zero_fact)):
        defined = apply_interval(op, left.lo, left.hi, right.lo, right.hi)[2]
        algebra.failed |= op == Op.ABS_SLOPE or not defined
    a, b = algebra.term_of[step.left], algebra.term_of[step.right]
    if op == Op.ADD or op == Op.SUB:
        return add_terms(
            algebra, a, b if op == Op.ADD else multiply_terms(algebra, b, MINUS_ONE_TERM, 1)
        )
    if op == Op.MUL or op == Op.DIV:
        return multiply_terms(algebra, a, b, 1 if op == Op.MUL else -1)
    if op == Op.NEG:
        return multiply_terms(algebra, a, MINUS_ONE_TERM, 1)
    if op == Op.RECIP or op == Op.SQUARE or op == Op.CUBE:
        return multiply_terms(
            algebra, ONE_TERM, a, -1 if op == Op.RECIP else 2 if op == Op.SQUARE else 3
        )
    if op == Op.POW or op == Op.POWABS:
        return _factor_power(algebra, slot, zero_fact)
    return _factor_function(algebra, slot)


@inner
def factor_goal(algebra: TermAlgebra, needed: Array, goal: int, zero_fact: int) -> int:
    """Return the term of `goal`, whose steps are marked in `needed`, or NO_TERM.

    The two are equal except where some step that has the fact `zero_fact` is zero.
    """
    reset_algebra(algebra)
    for slot in range(goal + 1):
        if needed[slot]:
            algebra.term_of[slot] = _factor_step(algebra, slot, zero_fact)
            if algebra.failed:
                return NO_TERM
    return algebra.term_of[goal]
