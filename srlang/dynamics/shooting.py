"""Multiple shooting: the objective that compares a system's solution with measurements.

Runs are cut into segments, each with its own initial state, a *node*. A *link* is a residual that
pulls a segment's end to the next node. A block's values are the parameters, then its nodes.
"""

import math
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array, inner, kernel
from srlang.compiled.lanes import WIDTH, load, multiply_add, splat, store, sum_lanes
from srlang.dynamics.integrator import Integrator
from srlang.dynamics.system_program import SystemProgram
from srlang.dynamics.trajectories import Trajectories
from srlang.objectives.objective import Evaluation, Objective


class Segments(NamedTuple):
    """One entry for each segment, ordered by block."""

    first_rows: Array
    end_rows: Array
    runs: Array
    blocks: Array
    is_linked: Array  # to the next segment

    def repeat_blocks(self, count: int) -> Segments:
        """Return `count` blocks that each hold all segments, for as many starting points."""
        repeated = Segments(*(np.tile(field, count) for field in self))
        return repeated._replace(blocks=np.arange(count).repeat(len(self.blocks)))


def split_runs(
    trajectories: Trajectories, segment_rows: float = math.inf, links_per_chain: float = math.inf
) -> Segments:
    """Return segments of about `segment_rows` rows, in chains of at most `links_per_chain` links.

    A block is a view if there are views, and otherwise a chain.
    """
    offsets, times = trajectories.offsets, trajectories.times
    first_rows, positions = [], []
    for rows in trajectories.run_slices:
        count = max(int((rows.stop - rows.start) / segment_rows + 1e-9), 1)
        starts = times[rows][np.arange(count) * (rows.stop - rows.start) // count]
        first_rows.append(rows.start + np.unique(np.searchsorted(times[rows], starts)))
        positions.append(np.arange(len(first_rows[-1])))
    firsts, is_first = (
        np.concatenate(first_rows),
        np.concatenate(positions) % (links_per_chain + 1) == 0,
    )
    runs = np.searchsorted(offsets, firsts, "right") - 1
    blocks = trajectories.view_of_run[runs] if trajectories.view_names else is_first.cumsum() - 1
    return Segments(
        firsts, np.append(firsts[1:], offsets[-1]), runs, blocks, np.append(~is_first[1:], False)
    )


class TrajectoryObjective(Objective):
    """The sum of squared weighted residuals and links. Call `set_weights` before `evaluate`."""

    def __init__(
        self, field: SystemProgram, trajectories: Trajectories, segments: Segments
    ) -> None:
        self.trajectories, self.segments = trajectories, segments
        self.parameter_count, self.state_count = field.parameter_count, field.state_count
        # A linked segment has one more output point, at the next node.
        counts = segments.end_rows - segments.first_rows + segments.is_linked
        self._offsets = np.append(0, counts.cumsum())
        self._rows = np.arange(counts.sum()) + (segments.first_rows - self._offsets[:-1]).repeat(
            counts
        )
        self._linked = np.flatnonzero(segments.is_linked)
        self._link_points = self._offsets[self._linked + 1] - 1
        self._row_points = np.delete(np.arange(len(self._rows)), self._link_points)
        first_segments = np.searchsorted(segments.blocks, np.arange(segments.blocks[-1] + 1))
        self._block_points = self._offsets[first_segments]
        self._slots = slots = np.arange(len(counts)) - first_segments[segments.blocks]
        self.shape = (
            len(first_segments),
            self.parameter_count + (slots.max() + 1) * self.state_count,
        )
        # For each segment, the indices in its block of the parameters and of its node.
        self._columns = np.tile(np.arange(self.parameter_count + self.state_count), (len(slots), 1))
        self._columns[:, self.parameter_count :] += slots[:, None] * self.state_count
        self._key: tuple[object, ...] = ()
        self._targets = np.nan_to_num(trajectories.values[self._rows])
        self.integrator = Integrator(
            field,
            trajectories.times[self._rows],
            self._offsets,
            trajectories.signals if field.input_count else (),
            segments.runs,
        )

    def set_weights(self, weights: Array, link_weights: Array | float = 0.0) -> None:
        """Set `weights[row, state]`, 0 where not measured, and `link_weights[segment, state]`."""
        self._weights = weights[self._rows]
        self._weights[self._link_points] = 0
        shape = len(self._slots), self.state_count
        self._link_weights = np.broadcast_to(link_weights, shape)[self._linked]

    def pack(self, parameters: Array | float, nodes: Array | float) -> Array:
        """Return the values of `parameters[block, parameter]` and `nodes[segment, state]`."""
        values = np.zeros(self.shape)
        values[:, : self.parameter_count] = parameters
        values[self.segments.blocks[:, None], self._columns[:, self.parameter_count :]] = nodes
        return values

    def get_starts(self, values: Array) -> Array:
        """Return each segment's parameters and node."""
        return values[self.segments.blocks[:, None], self._columns]

    def solve(self, values: Array) -> Array:
        """Return the augmented state [column, row, state] at the rows of all segments."""
        output = self._integrate(values)
        return output[:, self._row_points] if len(self._linked) else output

    def _integrate(self, values: Array) -> Array:
        """Integrate, or reuse the last result, which a change of weights leaves valid."""
        starts, integrator = self.get_starts(values), self.integrator
        key = starts.tobytes(), integrator.tolerance, integrator.max_steps
        if key != self._key:
            self._key, self._output = key, integrator.integrate(starts)
        return self._output

    def evaluate(self, values: Array) -> Evaluation:
        output, size = self._integrate(values), self.parameter_count + self.state_count + 1
        residuals = (self._targets - output[-1]) * self._weights
        blocks, linked = self.segments.blocks, self._linked
        next_columns = self._columns[linked + 1, self.parameter_count :]
        next_nodes = values[blocks[linked, None], next_columns]
        gaps = (next_nodes - output[-1, self._link_points]) * self._link_weights
        squares = np.square(residuals)
        squares[self._link_points] = np.square(gaps)

        def linearise() -> Array:
            columns = output * self._weights
            columns[-1] = residuals
            factors = np.zeros((len(blocks), size + self.state_count, size))
            _factorise_segments(
                columns.ravel(), self._offsets * self.state_count, size, factors.ravel()
            )
            links = output[:, self._link_points] * self._link_weights
            links[-1] = gaps
            factors[linked, size:] = links.transpose(1, 2, 0)
            matrices = np.zeros(
                (self.shape[0], self._slots.max() + 1, factors.shape[1], self.shape[1] + 1)
            )
            targets = np.column_stack([self._columns, np.full(len(blocks), -1)])
            matrices[blocks[:, None], self._slots[:, None], :, targets] = factors.mT
            rows = size + np.arange(self.state_count)
            matrices[
                blocks[linked, None], self._slots[linked, None], rows, next_columns
            ] = -self._link_weights
            matrices[~np.isfinite(matrices)] = 0  # of blocks that failed
            return matrices.reshape(self.shape[0], -1, self.shape[1] + 1)

        losses = np.add.reduceat(squares.ravel(), self._block_points * self.state_count)
        return Evaluation(losses, linearise)

    def propagate_nodes(self, values: Array, is_hidden: Array) -> Array:
        """Return `values` with the linked nodes' entries `is_hidden[segment, state]` integrated."""
        values, targets = values.copy(), self._linked + 1
        index = self.segments.blocks[targets, None], self._columns[targets, self.parameter_count :]
        for _ in range(self._slots.max() if is_hidden[targets].any() else 0):
            ends = self._integrate(values)[-1, self._link_points]
            values[index] = np.where(is_hidden[targets] & np.isfinite(ends), ends, values[index])
        return values

    def chain_sensitivities(self, values: Array) -> Array:
        """As `solve`, but with the derivatives by the first node of each chain, not by its own."""
        output, count = self._integrate(values), self.parameter_count
        output = output.copy() if len(self._linked) else output
        for segment in self._linked:
            start, end = self._offsets[segment + 1 : segment + 3]
            by_node = output[count:-1, start:end].copy()
            output[count:-1, start:end] = 0
            output[:-1, start:end] += np.tensordot(output[:-1, start - 1], by_node, 1)
        return output[:, self._row_points] if len(self._linked) else output


@kernel
def _factorise_segments(columns: Array, offsets: Array, size: int, factors: Array) -> None:
    """Write the R factor of each segment's rows of `columns[column, row]`, which is overwritten."""
    stride, factor_size = len(columns) // size, len(factors) // (len(offsets) - 1)
    for segment in range(len(offsets) - 1):
        start, count = offsets[segment], offsets[segment + 1] - offsets[segment]
        _orthogonalise(columns[start:], stride, count, size, factors[segment * factor_size :])


@inner
def _orthogonalise(columns: Array, stride: int, count: int, size: int, factor: Array) -> None:
    """Modified Gram-Schmidt, whose R factor is as accurate as Householder's."""
    vectorised = count // WIDTH * WIDTH
    for pivot in range(size):
        basis, square = columns[pivot * stride :], 0.0
        for other in range(pivot, size):
            column, products = columns[other * stride :], splat(0.0)
            for row in range(0, vectorised, WIDTH):
                products = multiply_add(load(basis, row), load(column, row), products)
            product = sum_lanes(products)
            for row in range(vectorised, count):
                product += basis[row] * column[row]
            if other == pivot:
                square = product
            if not square > 1e-300:
                break
            factor[pivot * size + other] = product / math.sqrt(square)
            if other > pivot:
                multiple = -product / square
                for row in range(0, vectorised, WIDTH):
                    store(column, row, multiply_add(load(basis, row), multiple, load(column, row)))
                for row in range(vectorised, count):
                    column[row] += multiple * basis[row]
