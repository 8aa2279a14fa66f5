"""Kernels that split formulas into template parts, repair a drafted part, and join parts."""

import math

import numpy as np

from srlang.compiled import Array, ArrayField, Int, Struct, StructField, inner, kernel
from srlang.compiled.random import Random, draw_index
from srlang.expr.expression import Op
from srlang.expr.tape import NAMED, get_left_child, get_subtree, put_token, put_tokens
from srlang.problem.compiled_template import (
    CompiledTemplate,
    Rejection,
    check_formula,
    extract_part,
    find_violated_ban,
    has_allowed_operators,
)
from srlang.problem.patterns import (
    FIRST_FUNCTION,
    MORE_ARGS,
    Patterns,
    Workspace,
    abbreviate,
    get_pattern,
    match_pattern,
    renumber_parameters,
)
from srlang.problem.unit_rules import count_mismatches
from srlang.search.formula_list import FormulaList, append_formula, get_tape
from srlang.search.novelty import NoveltyFilter, get_core, insert_if_unseen
from srlang.search.unit_repair import Bases, repair_units
from srlang.search.variation import NO_PARENT

_SYMBOLS_PER_PART = 10_000  # keeps the parts' parameter symbols disjoint until they are joined


class AssemblyBuffers(Struct):
    """Assembly state. A *job* builds one child: one part is varied, the rest are inherited."""

    template = StructField(CompiledTemplate)
    work = StructField(Workspace)
    bases = StructField(Bases)
    random = StructField(Random)
    symbols = Int()  # the variables that drafts draw from: the inputs, then dimensionless groups
    substitutions = StructField(Patterns)  # [part, symbol]: the symbol's expansion in that part
    join_operators = ArrayField(np.int64)  # operators that add a missing input
    required_inputs = ArrayField(np.int64)  # pairs of a part and an input that `uses` needs there
    providers = ArrayField(np.bool_)  # [requirement, input]
    pool = StructField(
        FormulaList
    )  # parts: first some simple ones of each, then those of the parents
    simple_starts = ArrayField(np.int64)  # where each part's simple ones start
    varied = ArrayField(np.int64)  # for each job
    others = ArrayField(np.int64)  # [job, part]: an index into the pool, or -1
    values = ArrayField(np.float64)  # [job, named parameter]
    failure_counts = ArrayField(np.int64)  # the count of each rejection code


@inner
def _draw_simple_parts(buffers: AssemblyBuffers, job: int) -> None:
    template = buffers.template
    for part in range(template.parts):
        count = buffers.simple_starts[part + 1] - buffers.simple_starts[part]
        drawn = buffers.simple_starts[part] + draw_index(buffers.random, count)
        buffers.others[job * template.parts + part] = drawn if count else -1
    for index in range(template.named):
        buffers.values[job * template.named + index] = math.nan


@inner
def _add_part(
    buffers: AssemblyBuffers,
    core: Array,
    part: int,
    with_calls: bool,
    suffix: Array,
    out: FormulaList,
) -> bool:
    template, work, length = buffers.template, buffers.work, 0
    if match_pattern(template.skeleton, 0, core, len(core) - 1, work.sites):
        for site in range(len(template.part_of_site)):
            if length == 0 and template.part_of_site[site] == part:
                length = extract_part(template, core, site, work.first, work, with_calls)
    if length:
        renumber_parameters(work.first[:length], 0, work.stack)
        append_formula(out, work.first[: put_tokens(work.first, length, suffix)])
    return length > 0


@kernel
def split_parents(
    buffers: AssemblyBuffers,
    novelty: NoveltyFilter,
    history: FormulaList,
    parents: Array,
    out: FormulaList,
) -> None:
    """Create a job per pair in parents, and reindex the pair to its varied parts in `out`."""
    template, suffix = buffers.template, novelty.suffix
    for job in range(len(parents) // 2):
        buffers.varied[job] = draw_index(buffers.random, template.parts)
        _draw_simple_parts(buffers, job)
        is_complete = parents[2 * job] != NO_PARENT
        if is_complete:
            core = get_core(novelty, history, parents[2 * job])
            for position in range(len(core)):
                index = core[position].symbol - NAMED
                if core[position].op == Op.SHARED and 0 <= index < template.named:
                    buffers.values[job * template.named + index] = core[position].value
            for part in range(template.parts):
                buffers.others[job * template.parts + part] = buffers.pool.count
                is_complete &= _add_part(buffers, core, part, False, suffix[:0], buffers.pool)
        for side in range(2 * job, 2 * job + 2 * is_complete):
            core, parents[side] = get_core(novelty, history, parents[side]), out.count
            is_complete &= _add_part(buffers, core, buffers.varied[job], True, suffix, out)
        if not is_complete and parents[2 * job] != NO_PARENT:
            parents[2 * job] = NO_PARENT
            _draw_simple_parts(buffers, job)


@inner
def _substitute_inputs(buffers: AssemblyBuffers, part: int, draft: Array, out: Array) -> int:
    """Write draft to out in the part's own inputs, adding required ones. Return the length."""
    end, inputs = 0, buffers.template.inputs
    for position in range(len(draft)):
        piece = draft[position : position + 1]
        if piece[0].op == Op.VARIABLE:
            piece = get_pattern(buffers.substitutions, part * buffers.symbols + piece[0].symbol)
        if end + len(piece) + len(buffers.required_inputs) > len(out):
            return 0
        end = put_tokens(out, end, piece)
    for slot in range(len(buffers.required_inputs) // 2):
        is_done = buffers.required_inputs[2 * slot] != part
        for position in range(end):
            token = out[position]
            is_done |= token.op == Op.VARIABLE and buffers.providers[slot * inputs + token.symbol]
        if not is_done:
            end = put_token(out, end, Op.VARIABLE, buffers.required_inputs[2 * slot + 1], 0.0)
            end = put_token(
                out,
                end,
                buffers.join_operators[draw_index(buffers.random, len(buffers.join_operators))],
                0,
                0.0,
            )
    return end


@inner
def _expand_call(
    function: Array, arguments: int, symbol: int, out: Array, end: int, work: Workspace
) -> int:
    """Replace the last two subtrees of out by function applied to them; return 0 on overflow."""
    start = end - out[end - 1].length - out[end - 1 - out[end - 1].length].length
    buffer, ends = work.reversed_tape, work.bindings
    length = put_tokens(buffer, 0, out[start:end])
    ends[0], rest = length - 1 - buffer[length - 1].length, length - 1
    for argument in range(1, arguments):
        if rest < 0:  # too few are given, so the rest are fitted
            length = put_token(buffer, length, Op.SHARED, symbol + argument, math.nan)
        is_chain = rest >= 0 and buffer[rest].op == MORE_ARGS
        ends[argument] = (
            length - 1 if rest < 0 else get_left_child(buffer, rest) if is_chain else rest
        )
        rest = rest - 1 if is_chain else -1
    end = start
    for position in range(len(function)):
        token = function[position]
        piece = function[position : position + 1]
        piece = get_subtree(buffer, ends[token.symbol]) if token.op == Op.HOLE else piece
        if end + len(piece) + arguments + 1 > len(out):
            return 0
        end = put_tokens(out, end, piece)
    return end


@inner
def _expand_calls(template: CompiledTemplate, tape: Array, out: Array, work: Workspace) -> int:
    end, functions = 0, template.functions
    for position in range(len(tape)):
        token, index = tape[position], tape[position].op - FIRST_FUNCTION
        if end + 1 >= len(out):
            return 0
        symbol = (position + 1) * _SYMBOLS_PER_PART
        if token.op == Op.PARAM:  # a function may repeat it
            end = put_token(out, end, Op.SHARED, symbol, token.value)
        elif index < 0:
            end = put_token(out, end, token.op, token.symbol, token.value)
        else:
            body, arguments = get_pattern(functions, index), functions.holes[index]
            end = _expand_call(body, arguments, symbol, out, end, work)
            if end == 0:
                return 0
    for position in range(end):
        if out[position].op == MORE_ARGS:
            return 0
    renumber_parameters(out[:end], 0, work.stack)
    return end


@inner
def _expand_part(template: CompiledTemplate, site: int, part: Array, out: Array, end: int) -> int:
    """Write part at site in the table's columns. Return the end, above max_size on overflow."""
    offset = (template.part_of_site[site] + 1) * _SYMBOLS_PER_PART
    for position in range(len(part)):
        token, piece = part[position], part[position : position + 1]
        if token.op == Op.VARIABLE:
            piece = get_pattern(template.input_exprs, site * template.inputs + token.symbol)
        if len(piece) == 0 or end + len(piece) > template.max_size:
            return template.max_size + 1
        if token.op == Op.PARAM or token.op == Op.SHARED:
            symbol = token.symbol if token.op == Op.SHARED else NAMED + position
            end = put_token(out, end, Op.SHARED, offset + symbol, token.value)
        else:
            end = put_tokens(out, end, piece)
    return end


@inner
def _legalise_part(buffers: AssemblyBuffers, part: int, draft: Array) -> Array:
    template, work = buffers.template, buffers.work
    tape, scratch = work.first, work.second
    length, units = _substitute_inputs(buffers, part, draft, tape), template.units
    if (
        length
        and units.bases
        and count_mismatches(units, part, tape[:length], work, buffers.random)
    ):
        length = repair_units(
            template, buffers.bases, part, tape[:length], scratch, work, buffers.random
        )
        length *= has_allowed_operators(template, scratch[:length])
        tape, scratch = scratch, tape
    if length and template.functions.count:
        length *= has_allowed_operators(template, tape[:length])
        length, tape = _expand_calls(template, tape[:length], scratch, work), scratch
    # Checked here, or a forbidden form would mark its whole e-class as visited.
    for site in range(len(template.part_of_site) if length and len(template.bans) else 0):
        if template.part_of_site[site] == part:
            end = _expand_part(template, site, tape[:length], work.whole, 0)
            fault = (
                find_violated_ban(template, work.whole[:end], work)
                if end <= template.max_size
                else 0
            )
            buffers.failure_counts[fault] += 1
            length *= fault == 0
    return tape[: length if length <= 2 * template.max_size else 0]


@kernel
def legalise_drafts(
    buffers: AssemblyBuffers, drafts: FormulaList, jobs: Array, out: FormulaList
) -> None:
    """Append the repaired drafts to out, and compact `jobs` to match the parts in out."""
    for index in range(drafts.count):
        tape = _legalise_part(buffers, buffers.varied[jobs[index]], get_tape(drafts, index))
        if len(tape):
            jobs[out.count] = jobs[index]
            append_formula(out, tape)


@inner
def _join_parts(buffers: AssemblyBuffers, job: int, varied: Array, suffix: Array) -> Array:
    """Return the job's complete formula, or an empty tape if it is not admissible."""
    template, out, end = buffers.template, buffers.work.whole, 0
    skeleton = get_pattern(template.skeleton, 0)
    for position in range(len(skeleton)):
        token = skeleton[position]
        if token.op != Op.HOLE:
            end = put_token(out, end, token.op, token.symbol, token.value)
            continue
        part = template.part_of_site[token.symbol]
        other = buffers.others[job * template.parts + part]
        if part != buffers.varied[job] and other < 0:
            return out[:0]
        subexpr = varied if part == buffers.varied[job] else get_tape(buffers.pool, other)
        end = _expand_part(template, token.symbol, subexpr, out, end)
        if end > template.max_size:
            buffers.failure_counts[Rejection.SIZE.value] += 1
            return out[:0]
    formula = out[: put_tokens(out, end, suffix)]
    fault = check_formula(template, formula, buffers.work)
    buffers.failure_counts[fault] += 1
    if fault:
        return out[:0]
    for position in range(len(formula)):
        if formula[position].op == Op.SHARED and formula[position].symbol >= NAMED:
            index = formula[position].symbol - NAMED
            formula[position].value = buffers.values[job * template.named + index]
    return formula


@inner
def _is_valid_rewrite(buffers: AssemblyBuffers, part: int, simple: Array, drafted: Array) -> bool:
    """Return whether `simple` keeps the draft's units and its calls of defined functions."""
    template, work = buffers.template, buffers.work
    units, functions, out = template.units, template.functions, work.first
    if units.bases and count_mismatches(units, part, simple, work, buffers.random):
        return False
    if functions.count == 0:
        return True
    max_length = abbreviate(template.no_patterns, 0, 0, functions, drafted, out, work, True)
    length = abbreviate(template.no_patterns, 0, 0, functions, simple, out, work, True)
    return length <= max_length and has_allowed_operators(template, out[:length])


@kernel
def assemble_formulas(
    buffers: AssemblyBuffers,
    novelty: NoveltyFilter,
    simplified: FormulaList,
    legal: FormulaList,
    jobs: Array,
    out: FormulaList,
) -> None:
    """Append new, admissible formulas to out, using the draft if its minimal form is invalid."""
    for index in range(simplified.count):
        origin = novelty.origins[index]
        job, drafted, part = (
            jobs[origin],
            get_tape(legal, origin),
            get_core(novelty, simplified, index),
        )
        if not _is_valid_rewrite(buffers, buffers.varied[job], part, drafted):
            part = drafted
        for _ in range(2):
            uses_count = buffers.failure_counts[Rejection.USES.value]
            formula = _join_parts(buffers, job, part, novelty.suffix)
            if (
                len(formula) or buffers.failure_counts[Rejection.USES.value] > uses_count
            ):  # x/x does not use x
                break
            part = drafted
        if len(formula) and (novelty.disabled or insert_if_unseen(novelty, formula)):
            append_formula(out, formula)
