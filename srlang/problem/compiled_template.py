"""The template and structural constraints as flat arrays, and kernels that check formulas."""

from enum import IntEnum, auto

import numpy as np

from srlang.compiled import (
    Array,
    ArrayField,
    Int,
    Struct,
    StructField,
    inner,
    kernel,
    make_record_dtype,
)
from srlang.compiled.random import Random
from srlang.expr.expression import Op
from srlang.expr.tape import get_subtree, put_tokens
from srlang.problem.complexity import Costs, compute_complexity
from srlang.problem.patterns import (
    FIRST_FUNCTION,
    MORE_ARGS,
    Patterns,
    Workspace,
    abbreviate,
    is_same_subtree,
    match_pattern,
    renumber_parameters,
)
from srlang.problem.unit_rules import UnitTable, count_mismatches

# One `forbid`, as ranges of `CompiledTemplate.forbidden`. The outer is empty without `within`.
BAN = make_record_dtype(first=np.int64, last=np.int64, first_outer=np.int64, last_outer=np.int64)


class Rejection(IntEnum):
    """The reason why a formula is not admissible."""

    NONE = 0
    SIZE = auto()
    PARAMETERS = auto()
    FORM = auto()
    OPERATORS = auto()
    UNITS = auto()
    USES = auto()
    FORBID = auto()  # and so on, for each `forbid` in turn


class CompiledTemplate(Struct):
    skeleton = StructField(Patterns)  # one pattern, with a hole for each site
    part_of_site = ArrayField(np.int64)
    parts = Int()
    inputs = Int()
    input_exprs = StructField(
        Patterns
    )  # [site, input] in the table's columns; empty for another part's
    functions = StructField(Patterns)  # the defined functions that are used as operators
    no_patterns = StructField(Patterns)
    operators = ArrayField(np.bool_)
    named = Int()
    max_size = Int()
    max_params = Int()
    units = StructField(UnitTable)
    required = ArrayField(np.int64)  # columns
    forbidden = StructField(Patterns)
    bans = ArrayField(BAN)


class Abbreviations(Struct):
    """The lets and defined functions, which cost less than their expansions."""

    lets = StructField(Patterns)
    functions = StructField(Patterns)
    of_lets = ArrayField(np.float64)  # cost in excess of a column's
    of_functions = ArrayField(np.float64)


@inner
def _has_banned_pattern(patterns: Patterns, ban: np.record, tape: Array, work: Workspace) -> bool:
    for position in range(len(tape)):
        for index in range(ban.first, ban.last):
            if match_pattern(patterns, index, tape, position, work.bindings):
                return True
    return False


@inner
def find_violated_ban(template: CompiledTemplate, tape: Array, work: Workspace) -> int:
    """Return the rejection code of the first `forbid` that tape violates, or NONE."""
    patterns = template.forbidden
    for number in range(len(template.bans)):
        ban = template.bans[number]
        violated = ban.first_outer == ban.last_outer and _has_banned_pattern(
            patterns, ban, tape, work
        )
        for outer in range(ban.first_outer, ban.last_outer):
            for position in range(len(tape)):
                if match_pattern(patterns, outer, tape, position, work.sites):
                    for hole in range(patterns.holes[outer]):
                        violated |= _has_banned_pattern(
                            patterns, ban, get_subtree(tape, work.sites[hole]), work
                        )
        if violated:
            return Rejection.FORBID.value + number
    return Rejection.NONE.value


@inner
def check_formula(template: CompiledTemplate, tape: Array, work: Workspace) -> int:
    """Check size, parameter count, `uses` and `forbid`. Renumber tape's parameters in place."""
    if len(tape) > template.max_size:
        return Rejection.SIZE.value
    if renumber_parameters(tape, template.named, work.stack) > template.max_params:
        return Rejection.PARAMETERS.value
    for index in range(len(template.required)):
        found = False
        for position in range(len(tape)):
            token = tape[position]
            found |= token.op == Op.VARIABLE and token.symbol == template.required[index]
        if not found:
            return Rejection.USES.value
    return find_violated_ban(template, tape, work)


@inner
def extract_part(
    template: CompiledTemplate,
    core: Array,
    site: int,
    out: Array,
    work: Workspace,
    with_calls: bool,
) -> int:
    """Write the subtree matched at site to out, in its part's inputs. Return its length or 0."""
    count, subexpr = template.inputs, get_subtree(core, work.sites[site])
    functions = template.functions if with_calls else template.no_patterns
    return abbreviate(
        template.input_exprs, site * count, count, functions, subexpr, out, work, False
    )


@inner
def has_allowed_operators(template: CompiledTemplate, abbreviated: Array) -> bool:
    for position in range(len(abbreviated)):
        op = abbreviated[position].op
        if Op.NEG <= op < MORE_ARGS and not template.operators[op]:
            return False
    return True


@inner
def _check_parts(
    template: CompiledTemplate, core: Array, work: Workspace, random: Random, any_operator: bool
) -> int:
    if not match_pattern(template.skeleton, 0, core, len(core) - 1, work.sites):
        return Rejection.FORM.value
    first, second, sites = work.first, work.second, template.part_of_site
    for site in range(len(sites)):
        length = extract_part(template, core, site, first, work, False)
        if length == 0:
            return Rejection.FORM.value
        for earlier in range(site):
            if sites[earlier] == sites[site] and not (
                extract_part(template, core, earlier, second, work, False) == length
                and is_same_subtree(first, length - 1, second, length - 1)
            ):
                return Rejection.FORM.value
        units = template.units
        if units.bases and count_mismatches(units, sites[site], first[:length], work, random):
            return Rejection.UNITS.value
        length = extract_part(template, core, site, first, work, True)
        if not (any_operator or has_allowed_operators(template, first[:length])):
            return Rejection.OPERATORS.value
    return Rejection.NONE.value


@kernel
def check_formulas(
    template: CompiledTemplate,
    tokens: Array,
    ends: Array,
    suffix_length: int,
    any_operator: bool,
    work: Workspace,
    random: Random,
    codes: Array,
) -> None:
    """Write the rejection code of each formula that ends at `ends`, followed by a suffix."""
    for index in range(len(ends)):
        tape = get_subtree(tokens, ends[index] - 1)
        codes[index] = Rejection.SIZE
        if len(tape) <= template.max_size:
            tape = work.whole[: put_tokens(work.whole, 0, tape)]
            core = tape[: len(tape) - suffix_length]
            codes[index] = check_formula(template, tape, work) or _check_parts(
                template, core, work, random, any_operator
            )


@kernel
def compute_complexities(
    costs: Costs, abbrevs: Abbreviations, tokens: Array, ends: Array, work: Workspace, out: Array
) -> None:
    """Write each complexity to out. A let counts as a column, a call as a sum plus its cost."""
    lets, tape = abbrevs.lets, work.first
    for index in range(len(ends)):
        whole, extra = get_subtree(tokens, ends[index] - 1), 0.0
        length = abbreviate(lets, 0, lets.count, abbrevs.functions, whole, tape, work, True)
        for position in range(length):
            token = tape[position]
            if token.op == Op.VARIABLE and token.symbol < lets.count:
                extra += abbrevs.of_lets[token.symbol]
            elif token.op >= FIRST_FUNCTION:
                extra += abbrevs.of_functions[token.op - FIRST_FUNCTION]
            token.op = token.op if token.op < MORE_ARGS else Op.ADD.value
        out[index] = max(compute_complexity(costs, tape[:length], work.scratch) + extra, 0.0)
