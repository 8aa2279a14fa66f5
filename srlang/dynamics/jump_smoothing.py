"""Steep, smooth stand-ins for `sign` and `step` of a state, as in Coulomb friction.

A solver chatters where a solution slides along a jump, and the sensitivities miss the change in
the time of a crossing. A steep `tanh` has neither fault.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.trajectories import Trajectories
from srlang.expr.expression import Expr, Op, call
from srlang.expr.operators import evaluate

FIT_WIDTH, SIMULATION_WIDTH = 2e-3, 1e-6  # of the standard deviation of the jump's argument


def smooth_jumps(
    rates: Iterable[Expr],
    data: Trajectories,
    states: Array,
    parameters: Mapping[str, float],
    width: float,
) -> list[Expr]:
    """Return `rates` with smooth jumps. The solution `states[row, state]` gives their scales."""
    columns = dict(zip(data.states + data.inputs, [*states.T, *data.input_values.T], strict=True))

    def smooth_node(node: Expr, args: list[Expr]) -> Expr:
        if node.op in (Op.SIGN, Op.STEP):
            argument = node.args[0]
            is_fixed = not (
                argument.get_names(Op.SHARED) or {*argument.get_names()} & {*data.states}
            )
            scale = width * float(np.std(evaluate(argument, columns, parameters)))
            if scale > 0 and not is_fixed:
                return call(Op.TANH if node.op == Op.SIGN else Op.SIGMOID, args[0] / scale)
        return Expr(node.op, tuple(args)) if args else node

    return [rate.fold(smooth_node) for rate in rates]
