"""A formula's predictions and their Jacobian, from one call of the compiled interpreter."""

import math
import threading
from collections.abc import Mapping, Sequence

import numpy as np

from srlang.compiled import Array, inner, kernel
from srlang.compiled.lanes import WIDTH, load, store, where
from srlang.expr.expression import Expr, Op
from srlang.expr.tape import to_tape
from srlang.fitting.interpreter import BLOCK, Interpreter, get_slot_values, load_formula, run_block

_REUSED_SIZE = 128  # tapes up to this length use one interpreter for each thread
_thread_local = threading.local()


class JacobianEvaluator:
    """Evaluates `form` on fixed rows. Block i is the rows `offsets[i]:offsets[i + 1]`.

    `parameter_names` orders the parameter vector, so that several formulas can share one. By
    default it is the SHARED leaves of `form`.
    """

    def __init__(
        self,
        form: Expr,
        columns: Mapping[str, Array],
        offsets: Sequence[int] | Array,
        parameter_names: Sequence[str] | None = None,
    ) -> None:
        names, own_names = form.get_names(), form.get_names(Op.SHARED)
        self._tape, self._offsets = to_tape(form, names), np.array(offsets, np.int64)
        self._indices = np.array([*map((parameter_names or own_names).index, own_names)], np.int64)
        self._inputs = np.zeros((len(names), offsets[-1] + WIDTH))  # padded for the last lanes
        self.columns = dict(zip(names, self._inputs[:, :-WIDTH], strict=True))  # writable
        for name, column in self.columns.items():
            column[:] = columns[name]
        is_long = len(self._tape) > _REUSED_SIZE
        self._interpreter = Interpreter(len(self._tape), offsets[-1] + WIDTH) if is_long else None

    def evaluate(self, values: Array) -> tuple[Array, Array]:
        """Return the predictions and the Jacobian (rows × parameters) at `values[block]`.

        A derivative that is not finite, as in 0*log(0), is returned as 0.
        """
        tape, indices, offsets = self._tape, self._indices, self._offsets
        if not hasattr(_thread_local, "interpreter"):
            _thread_local.interpreter = Interpreter(_REUSED_SIZE)
        interpreter = self._interpreter or _thread_local.interpreter
        values = np.asarray(values, float).reshape(len(offsets) - 1, -1)
        out = np.zeros((values.shape[1] + 1, self._inputs.shape[1]))
        inputs, theta = self._inputs.ravel(), values.take(indices, axis=1).ravel()
        _evaluate_blocks(interpreter, tape, inputs, offsets, theta, indices, out.ravel())
        return out[0, :-WIDTH], out[1:, :-WIDTH].T


@kernel
def _evaluate_blocks(
    interpreter: Interpreter,
    tape: Array,
    inputs: Array,
    offsets: Array,
    theta: Array,
    indices: Array,
    out: Array,
) -> None:
    _fill_output(
        interpreter, tape, inputs, offsets, theta, indices, out
    )  # converts arrays to Spans


@inner
def _fill_output(
    interpreter: Interpreter,
    tape: Array,
    inputs: Array,
    offsets: Array,
    theta: Array,
    indices: Array,
    out: Array,
) -> None:
    """Lanes past the end of a block are overwritten by the next block, or fall in the padding."""
    stride, count = offsets[len(offsets) - 1] + WIDTH, len(indices)
    load_formula(interpreter, tape, stride // WIDTH * WIDTH)
    for block in range(len(offsets) - 1):
        for start in range(offsets[block], offsets[block + 1], BLOCK):
            size = min(BLOCK, offsets[block + 1] - start)
            run_block(
                interpreter, start, inputs[start:], stride, size, theta[block * count :], True
            )
            source, mask = get_slot_values(interpreter, interpreter.root)
            for i in range(0, size, WIDTH):
                store(out, start + i, load(source, i & mask))
            for index in range(count):
                source, mask = get_slot_values(interpreter, interpreter.columns[index].slot)
                first = (indices[index] + 1) * stride + start
                for i in range(0, size, WIDTH):
                    derivative = load(source, i & mask) * interpreter.columns[index].sign
                    store(out, first + i, where(abs(derivative) < math.inf, derivative, 0.0))
