"""Lists of formulas in flat arrays: drafts, batches and the whole history of a search."""

import math
from collections.abc import Iterable
from enum import IntEnum

import numpy as np

from srlang.compiled import Array, ArrayField, Int, Struct, inline, inner, kernel, make_record_dtype
from srlang.expr.expression import Op
from srlang.expr.program import get_parameter_index
from srlang.expr.tape import TOKEN, is_parameter, put_tokens


class Feasibility(IntEnum):
    """A formula's known status with respect to the hard constraints."""

    UNCHECKED = 0  # not a front candidate, so the prover did not run
    VIOLATED = 1
    UNKNOWN = 2
    PROVED = 3


ENTRY = make_record_dtype(
    first_token=np.int64,
    first_value=np.int64,
    length=np.int16,
    complexity=np.int16,  # rounded, for the archive's rows
    parameters=np.int16,
    feasibility=np.int8,
    sampled=np.bool_,  # its losses come from a subsample of the rows
    repaired=np.bool_,  # its values were refitted to meet the constraints
    loss=np.float64,
    held_out_loss=np.float64,
    score=np.float64,  # ranks it as a parent; near-feasible formulas have one too
    objective=np.float64,  # ranks it for the front; inf if it is not eligible
)


class FormulaList(Struct):
    """Formulas in order. Tokens hold the first view's parameters, and `values` every view's."""

    entries = ArrayField(ENTRY)
    tokens = ArrayField(TOKEN)
    values = ArrayField(np.float64)
    unrepaired = ArrayField(np.float64)  # parallel to `values`: those from before a repair
    count = Int()
    token_count = Int()
    value_count = Int()
    views = Int()

    def __init__(self, views: int = 1, tapes: Iterable[Array] = ()) -> None:
        self.views = views
        for tape in tapes:
            self.add(tape)

    def add(self, tape: Array, values: Array | None = None) -> None:
        """Append a formula, with `values[view, parameter]` or else with its tokens' own."""
        self.reserve_formulas(1, len(tape))
        _append_tape(self, tape)
        if values is not None:
            self.get_view_values(self.count - 1)[:] = values

    def reserve_formulas(self, count: int, max_size: int) -> None:
        self.reserve("entries", self.count + count)
        self.reserve("tokens", self.token_count + count * max_size)
        for name in "values", "unrepaired":
            self.reserve(name, self.value_count + count * self.views * (max_size + 1) // 2)

    def clear(self) -> None:
        self.count = self.token_count = self.value_count = 0

    def extend(self, source: FormulaList, indices: Array) -> None:
        """Append the formulas of source at indices, with their entries and values."""
        longest = int(source.entries["length"][indices].max(initial=0))
        self.reserve_formulas(len(indices), longest)
        for name in "values", "unrepaired":
            self.reserve(name, self.value_count + len(indices) * source.views * longest)
        _copy_entries(self, source, np.ascontiguousarray(indices, np.int64))

    def get_column(self, field: str) -> Array:
        return self.entries[field][: self.count]

    def get_ends(self) -> Array:
        """Return the end offset of each formula's tokens."""
        return self.get_column("first_token") + self.get_column("length")

    def copy_tape(self, index: int, view: int = 0) -> Array:
        """Return a copy of one formula's tape, with one view's parameter values."""
        tape = get_tape(self, index).copy()
        if view:
            write_values(tape, self.get_view_values(index)[view])
        return tape

    def copy_tapes(self, index: int) -> list[Array]:
        return [self.copy_tape(index, view) for view in range(self.views)]

    def mark_violated(self, mask: Array) -> None:
        """Mark the masked formulas as infeasible. They are kept for a later `revise`."""
        self.get_column("feasibility")[mask] = Feasibility.VIOLATED
        for field in "held_out_loss", "score", "objective":
            self.get_column(field)[mask] = math.inf

    def swap_repair(self, index: int) -> None:
        """Swap a repaired formula's values with those from before the repair."""
        values = get_values(self, index)
        before = self.unrepaired[self.entries[index].first_value :][: len(values)]
        values[:], before[:] = before.copy(), values.copy()
        write_values(get_tape(self, index), values)

    def get_view_values(self, index: int) -> Array:
        return get_values(self, index).reshape(self.views, self.entries[index].parameters)


@inline
def get_tape(formulas: FormulaList, index: int) -> Array:
    entry = formulas.entries[index]
    return formulas.tokens[entry.first_token : entry.first_token + entry.length]


@inline
def get_values(formulas: FormulaList, index: int) -> Array:
    entry = formulas.entries[index]
    return formulas.values[
        entry.first_value : entry.first_value + formulas.views * int(entry.parameters)
    ]


@inner
def write_values(tape: Array, values: Array) -> None:
    count = 0
    for position in range(len(tape)):
        if is_parameter(tape[position].op):
            index = get_parameter_index(tape, position) if tape[position].op == Op.SHARED else count
            tape[position].value, count = values[index], max(count, index + 1)


@inner
def append_formula(formulas: FormulaList, tape: Array) -> None:
    """Add an unevaluated formula. Its tokens' values, NaN where unknown, are its warm start."""
    values, count = formulas.values[formulas.value_count :], 0
    for position in range(len(tape)):
        op = tape[position].op
        if op == Op.PARAM or (op == Op.SHARED and get_parameter_index(tape, position) == count):
            values[count] = tape[position].value
            count += 1
    for index in range(count, count * formulas.views):
        values[index] = math.nan
    entry = formulas.entries[formulas.count]
    entry.first_token, entry.first_value = formulas.token_count, formulas.value_count
    entry.length, entry.parameters, entry.repaired = len(tape), count, False
    formulas.token_count = put_tokens(formulas.tokens, formulas.token_count, tape)
    formulas.value_count += count * formulas.views
    formulas.count += 1


@kernel
def _append_tape(formulas: FormulaList, tape: Array) -> None:
    append_formula(formulas, tape)


@kernel
def _copy_entries(formulas: FormulaList, source: FormulaList, indices: Array) -> None:
    for position in range(len(indices)):
        tape, values = get_tape(source, indices[position]), get_values(source, indices[position])
        formulas.entries[formulas.count] = source.entries[indices[position]]
        entry = formulas.entries[formulas.count]
        entry.first_token, entry.first_value = formulas.token_count, formulas.value_count
        for i in range(len(tape)):
            formulas.tokens[entry.first_token + i] = tape[i]
        for i in range(len(values)):
            formulas.values[entry.first_value + i] = values[i]
        before = source.unrepaired[source.entries[indices[position]].first_value :]
        for i in range(len(values) if entry.repaired else 0):
            formulas.unrepaired[entry.first_value + i] = before[i]
        formulas.count += 1
        formulas.token_count += len(tape)
        formulas.value_count += len(values)
