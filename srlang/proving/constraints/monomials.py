"""Exact algebra on *terms*: a sign times integer powers of atoms.

An atom is any step that is not a product: a number, a variable, a function's value or a sum.
Nothing is ever rounded, since numbers are atoms too.
"""

import numpy as np

from srlang.compiled import (
    ArrayField,
    Flag,
    Int,
    Struct,
    StructField,
    inline,
    inner,
    make_record_dtype,
)
from srlang.expr.expression import Op
from srlang.expr.program import ONE, emit, emit_leaf, emit_product
from srlang.proving.constraints.cells import NONZERO, TIMES_PI, has_facts
from srlang.proving.constraints.region import RegionState, propagate_intervals

# A term has a power for each of the first `width` atoms, from `powers[start]` on.
TERM = make_record_dtype(sign=np.int32, start=np.int32, width=np.int32)
# `unit` is the atom as a term. Where they are known: the terms that it is the sum of, the term that
# is its square, and a term with the same sign and the same zeros.
ATOM = make_record_dtype(
    slot=np.int32, unit=np.int32, left=np.int32, right=np.int32, square=np.int32, alike=np.int32
)

ZERO_TERM, ONE_TERM, MINUS_ONE_TERM = 0, 1, 2  # the terms 0, 1 and -1
NO_TERM = -1
_MAX_ATOMS, _MAX_TERMS, _MAX_POWER = 200, 4096, 10_000
_MAX_SUMMANDS, _MAX_EXPANSIONS = 16, 32


class TermAlgebra(Struct):
    region = StructField(RegionState)
    terms = ArrayField(TERM)
    term_count = Int()
    powers = ArrayField(np.int16)
    atoms = ArrayField(ATOM)
    atom_count = Int()
    summands = ArrayField(np.int32)
    term_of = ArrayField(np.int32)  # by slot
    failed = Flag()  # its terms are invalid

    def __init__(self, region: RegionState) -> None:
        self.region = region
        self.terms = np.zeros(_MAX_TERMS, TERM)
        self.terms["sign"][:3] = 0, 1, -1
        self.powers = np.empty(_MAX_TERMS * _MAX_ATOMS, np.int16)
        self.atoms = np.zeros(_MAX_ATOMS, ATOM)
        self.summands = np.zeros(_MAX_SUMMANDS, np.int32)
        self.term_of = np.empty(len(region.cells), np.int32)


@inner
def reset_algebra(algebra: TermAlgebra) -> None:
    algebra.term_count, algebra.atom_count, algebra.failed = 3, 0, False


@inline
def get_power(algebra: TermAlgebra, term: int, atom: int) -> int:
    row = algebra.terms[term]
    return algebra.powers[row.start + atom] if atom < row.width else 0


@inner
def _allocate_term(algebra: TermAlgebra, sign: int, width: int) -> int:
    """Allocate a term whose powers the caller sets. If full, set `failed` and reuse the last."""
    algebra.failed |= algebra.term_count == _MAX_TERMS
    term = min(algebra.term_count, _MAX_TERMS - 1)
    row, previous = algebra.terms[term], algebra.terms[term - 1]
    row.sign, row.start, row.width = sign, previous.start + previous.width, width
    algebra.term_count = term + 1
    return term


@inner
def multiply_terms(algebra: TermAlgebra, a: int, b: int, exponent: int) -> int:
    """Return the term a * b^exponent."""
    first, second = algebra.terms[a], algebra.terms[b]
    if exponent == 0 or b == ONE_TERM:
        return a
    if a == ZERO_TERM or b == ZERO_TERM:
        algebra.failed |= b == ZERO_TERM and exponent < 0
        return ZERO_TERM
    sign = first.sign * (second.sign if exponent & 1 else 1)
    term = _allocate_term(algebra, sign, max(first.width, second.width))
    row = algebra.terms[term]
    for atom in range(row.width):
        power = get_power(algebra, a, atom) + exponent * get_power(algebra, b, atom)
        algebra.failed |= abs(power) > _MAX_POWER
        algebra.powers[row.start + atom] = power
    return term


@inner
def _find_common_factor(algebra: TermAlgebra, a: int, b: int) -> int:
    """Return the term with the lower power of each atom, which includes the common denominator."""
    term = _allocate_term(algebra, 1, max(algebra.terms[a].width, algebra.terms[b].width))
    row = algebra.terms[term]
    for atom in range(row.width):
        lower = min(get_power(algebra, a, atom), get_power(algebra, b, atom))
        algebra.powers[row.start + atom] = lower
    return term


@inner
def intern_atom(algebra: TermAlgebra, slot: int) -> int:
    for index in range(algebra.atom_count):
        if algebra.atoms[index].slot == slot:
            return index
    algebra.failed |= algebra.atom_count == _MAX_ATOMS
    index = min(algebra.atom_count, _MAX_ATOMS - 1)
    atom, unit = algebra.atoms[index], _allocate_term(algebra, 1, index + 1)
    for other in range(index + 1):
        algebra.powers[algebra.terms[unit].start + other] = other == index
    atom.slot, atom.unit = slot, unit
    atom.left = atom.right = atom.square = atom.alike = NO_TERM
    algebra.atom_count = index + 1
    return index


@inner
def to_term(algebra: TermAlgebra, slot: int) -> int:
    """Return step `slot` as a one-atom term, or as a number if it is constant on the region."""
    propagate_intervals(algebra.region)
    cell = algebra.region.cells[slot]
    is_number = algebra.region.program.steps[slot].op == Op.NUMBER  # as pi is, in a wider cell
    if cell.lo < cell.hi and not (is_number and has_facts(cell, TIMES_PI)):
        return algebra.atoms[intern_atom(algebra, slot)].unit
    sign = ONE_TERM if cell.lo > 0 else MINUS_ONE_TERM if cell.lo < 0 else ZERO_TERM
    if cell.lo == 0 or abs(cell.lo) == 1:
        return sign
    number = emit_leaf(algebra.region.program, Op.NUMBER, 0, min(abs(cell.lo), abs(cell.hi)))
    propagate_intervals(algebra.region)
    return multiply_terms(algebra, algebra.atoms[intern_atom(algebra, number)].unit, sign, 1)


@inner
def _emit_powers(algebra: TermAlgebra, term: int) -> int:
    """Emit `term` without its sign, and return its slot. Equal terms get the same slot."""
    program, result = algebra.region.program, ONE
    for atom in range(algebra.terms[term].width):
        power, slot = get_power(algebra, term, atom), algebra.atoms[atom].slot
        if power == 2:
            slot = emit(program, Op.SQUARE, slot, slot)
        elif power > 2:
            slot = emit(program, Op.POW, slot, emit_leaf(program, Op.NUMBER, 0, float(power)))
        if power > 0:
            result = emit_product(program, result, slot)
    return result


@inner
def _add_unexpanded(algebra: TermAlgebra, a: int, b: int) -> tuple[int, int]:
    """Return a + b as their common factor times one atom, and the slot of that atom."""
    if a == ZERO_TERM or b == ZERO_TERM:
        return a + b, ONE
    common = _find_common_factor(algebra, a, b)
    a, b = multiply_terms(algebra, a, common, -1), multiply_terms(algebra, b, common, -1)
    left, right = _emit_powers(algebra, a), _emit_powers(algebra, b)
    if left > right:
        a, b, left, right = b, a, right, left
    sign = ONE_TERM if algebra.terms[a].sign > 0 else MINUS_ONE_TERM
    op = Op.ADD if algebra.terms[a].sign == algebra.terms[b].sign else Op.SUB
    slot = emit(algebra.region.program, op, left, right)
    total = to_term(algebra, slot)
    if algebra.region.cells[slot].lo < algebra.region.cells[slot].hi:
        atom = algebra.atoms[intern_atom(algebra, slot)]
        atom.left, atom.right = (
            multiply_terms(algebra, a, sign, 1),
            multiply_terms(algebra, b, sign, 1),
        )
    return multiply_terms(algebra, multiply_terms(algebra, common, total, 1), sign, 1), slot


@inline
def _get_inputs(algebra: TermAlgebra, atom: int) -> int:
    return algebra.region.cells[algebra.atoms[atom].slot].inputs


@inner
def _expand_summands(algebra: TermAlgebra, shared: int) -> int:
    """Expand the atoms of the first two summands that use `shared`; return the summand count."""
    summands, count, index, expansions = algebra.summands, 2, 0, 0
    while index < count:
        term = summands[index]
        index += 1
        for position in range(algebra.terms[term].width - 1, -1, -1):
            atom, power = algebra.atoms[position], get_power(algebra, term, position)
            is_sum = power >= 1 and atom.left != NO_TERM
            is_square = power >= 2 and atom.square != NO_TERM
            if (is_sum or is_square) and _get_inputs(algebra, position) & shared:
                if count == _MAX_SUMMANDS or expansions == _MAX_EXPANSIONS:
                    return 0
                index, expansions = index - 1, expansions + 1
                rest = multiply_terms(algebra, term, atom.unit, -1 if is_sum else -2)
                summands[index] = multiply_terms(
                    algebra, rest, atom.left if is_sum else atom.square, 1
                )
                if is_sum:
                    summands[count] = multiply_terms(algebra, rest, atom.right, 1)
                    count += 1
                break
    return count


@inner
def _find_differing_inputs(algebra: TermAlgebra, a: int, b: int) -> int:
    """Return the variable bits of the atoms whose powers differ; 0 for like terms."""
    inputs = 0
    for atom in range(max(algebra.terms[a].width, algebra.terms[b].width)):
        if get_power(algebra, a, atom) != get_power(algebra, b, atom):
            inputs |= _get_inputs(algebra, atom)
    return inputs


@inner
def _has_common_function(algebra: TermAlgebra, a: int, b: int) -> bool:
    for atom in range(algebra.terms[a].width):
        op = algebra.region.program.steps[algebra.atoms[atom].slot].op
        is_function = op > Op.NEG and algebra.atoms[atom].left == NO_TERM
        if (
            is_function
            and _get_inputs(algebra, atom) != 0
            and min(get_power(algebra, a, atom), get_power(algebra, b, atom)) > 0
        ):
            return True
    return False


@inner
def _collect_summands(algebra: TermAlgebra, count: int) -> bool:
    """Add like summands, then those with a common function; return whether any signs differed."""
    summands, opposed = algebra.summands, False
    for only_like in (True, False):
        for later in range(count):
            for earlier in range(later):
                a, b = summands[earlier], summands[later]
                if min(a, b) == ZERO_TERM:
                    continue
                like = _find_differing_inputs(algebra, a, b) == 0
                if like or (not only_like and _has_common_function(algebra, a, b)):
                    opposed |= algebra.terms[a].sign != algebra.terms[b].sign
                    summands[earlier], summands[later] = (
                        _add_unexpanded(algebra, a, b)[0],
                        ZERO_TERM,
                    )
    return opposed


@inner
def add_terms(algebra: TermAlgebra, a: int, b: int) -> int:
    """Return a + b, expanded if its sign is undecided and expansion causes cancellation."""
    unexpanded, slot = _add_unexpanded(algebra, a, b)
    if unexpanded == ZERO_TERM or has_facts(algebra.region.cells[slot], NONZERO):
        return unexpanded
    common = _find_common_factor(algebra, a, b)
    a, b = multiply_terms(algebra, a, common, -1), multiply_terms(algebra, b, common, -1)
    in_a, in_b = (
        _find_differing_inputs(algebra, a, ONE_TERM),
        _find_differing_inputs(algebra, b, ONE_TERM),
    )
    algebra.summands[0], algebra.summands[1] = a, b
    count = _expand_summands(algebra, in_a & in_b if in_a and in_b else in_a | in_b)
    if not _collect_summands(algebra, count):
        return unexpanded
    result = ZERO_TERM
    for index in range(count):
        result = _add_unexpanded(algebra, result, algebra.summands[index])[0]
    return multiply_terms(algebra, common, result, 1)
