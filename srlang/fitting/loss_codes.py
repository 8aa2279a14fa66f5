"""The codes that select a loss in compiled code. Importing it does not load numba."""

from enum import IntEnum

PREDICTED, TARGET = "f", " target"  # the variables of a loss that is a formula
MAX_LOSS_SIZE = 100  # in nodes


class RowLoss(IntEnum):
    SQUARED = 0
    ABSOLUTE = 1
    POISSON = 2
    BERNOULLI = 3
    LOGARITHMIC = 4
    HUBER = 5  # a row's extra value is the threshold of the quadratic region
    COMPUTED = 6  # the interpreter returns the loss; the extra value is its minimum
    BINOMIAL = 7  # the target is a proportion
    NEGATIVE_BINOMIAL = 8  # the extra value is theta
