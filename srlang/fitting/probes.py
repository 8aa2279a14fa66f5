"""Inequalities between a formula's values at chosen points: constraints as the fitter sees them.

A failed check shows that a constraint is broken, and by how much. Passing them all proves nothing.
"""

import numpy as np

from srlang.compiled import ArrayField, Float, Int, Struct, make_record_dtype

# The sum of `coefficient[i] * f(first + i)` over `count` points should be at least `bound`.
# A violation is in the target's units. All of a check's points lie in one block of rows.
CHECK = make_record_dtype(
    constraint=np.int32, first=np.int32, count=np.int32, bound=np.float64, margin=np.float64
)
# One constraint: its checks on each bound, its weight (0 if hard), and how many checks have moved.
GROUP = make_record_dtype(checks=np.int64, weight=np.float64, witnesses=np.int64)


class Probes(Struct):
    inputs = ArrayField(np.float64)
    stride = Int()
    coefficients = ArrayField(np.float64)
    checks = ArrayField(CHECK)  # in the order of their points
    groups = ArrayField(GROUP)
    spread = Float()  # the target's, which makes violations relative
    block_id = Int()
