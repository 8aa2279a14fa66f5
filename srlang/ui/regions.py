"""The box on which a model's constraint is judged."""

from srlang.language.statements import Claim, Constraint, Range
lazy from srlang.models.model import Model


def get_region(model: Model, constraint: Constraint | Claim) -> dict[str, Range]:
    return model.data_ranges | model.problem.constraints.domain | constraint.region
