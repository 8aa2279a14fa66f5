"""The input of every guide: a weighted regression of one target on some inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op
from srlang.fitting.losses import Loss
from srlang.fitting.observations import Observations
from srlang.fitting.probes import Probes
from srlang.language.statements import Claim, Constraint, Range
from srlang.problem.groups import Groups
from srlang.problem.space import Space


@dataclass(frozen=True, eq=False)
class RegressionTask:
    """Find `f` in `space` that minimises `loss` of `weights*(f(X) - y)`. All values are finite."""

    X: Array  # [input, row], in the order of `space.features`
    y: Array
    weights: Array  # reciprocal standard deviations, up to a common factor
    space: Space
    loss: Loss = field(default_factory=Loss)  # without a link
    has_default_operators: bool = True
    groups: Groups | None = None  # from dimensional analysis
    incumbents: Sequence[tuple[Expr, float]] = ()  # the search's best formulas, with their losses
    is_admissible: Callable[[Expr], bool] = bool  # under the user's statements, size aside
    claims: Sequence[Constraint | Claim] = ()  # about values, in the inputs of this task
    create_probes: Callable[[], Probes] = Probes  # points at which a fit tests the claims

    @cached_property
    def columns(self) -> dict[str, Array]:
        return dict(zip(self.space.features, self.X, strict=True))

    @cached_property
    def ranges(self) -> dict[str, Range]:
        return {name: (float(x.min()), float(x.max())) for name, x in self.columns.items()}

    @property
    def inverse_functions(self) -> list[Op]:
        """The operators that a guide may apply outermost, though they are not default operators."""
        inverses = Op.ASIN, Op.ACOS, Op.ATAN
        return [op for op in inverses if self.has_default_operators or op in self.space.operators]

    def sample_rows(self, count: int, random: np.random.Generator) -> Array:
        """Return at most `count` distinct row indices, in random order."""
        return random.choice(len(self.y), min(count, len(self.y)), replace=False)

    def build_observations(self, rows: Array) -> Observations:
        """Return `rows` in the layout that the optimiser reads."""
        return Observations(list(self.X), self.y, 1 / self.weights, self.loss, [rows])
