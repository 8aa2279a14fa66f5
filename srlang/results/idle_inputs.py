"""A note for a formula that meets `uses` only as it is written, as exp(1e-19*a) does."""

from collections.abc import Iterable

import numpy as np

from srlang.language.syntactic_claims import Uses
from srlang.models.model import Model
from srlang.results.front import Reporter

_SHARE_OF_RMSE, _ROUND_OFF = 1e-3, 1e-9  # an input that moves no prediction by more has no effect


def describe_idle_inputs(claims: Iterable[object], reporter: Reporter) -> list[str]:
    uses = [claim for claim in claims if isinstance(claim, Uses)]
    if not uses or (best := reporter.get_report().best) is None:
        return []
    names = dict.fromkeys(name for claim in uses for name in claim.inputs)
    idle = ", ".join(f"'{name}'" for name in names if _is_idle(best, name))
    if not idle:
        return []
    return [
        f"The best formula meets `uses` trivially: its predictions do not depend on {idle}, and "
        "the search found no such effect in the data. Remove that from `uses`, or add rows."
    ]


@np.errstate(all="ignore")
def _is_idle(model: Model, name: str) -> bool:
    """Whether it predicts the same with that input's values shuffled among the rows."""
    data, predictions = model.problem.data, model.predict_rows()
    X = data.X.copy()
    np.random.default_rng(0).shuffle(X[:, data.features.index(name)])
    views = None if data.view_of_row is None else [data.view_names[i] for i in data.view_of_row]
    changes = np.abs(model.predict(X, views) - predictions)
    return bool((changes <= _SHARE_OF_RMSE * model.rmse + _ROUND_OFF * np.abs(predictions)).all())
