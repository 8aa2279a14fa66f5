"""What a loss does not tell of a model: whether it is exact, singular or fitted to one row."""

from weakref import WeakKeyDictionary

import numpy as np

from srlang.data.dataset import Data
from srlang.expr.expression import Expr, Op, parameter
from srlang.fitting.exactness import may_be_exact
from srlang.inference.evidence import Evidence
from srlang.inference.evidence_rows import MAX_ROWS, get_evidence_rows
from srlang.inference.noise_model import NoiseModel, get_max_outlier_count
from srlang.models.model import Model
from srlang.problem.poles import PoleDetector

_MAX_LEVERAGE = 0.999
_exact_cache: WeakKeyDictionary[Model, bool] = WeakKeyDictionary()
_detectors: WeakKeyDictionary[Data, dict[object, PoleDetector]] = WeakKeyDictionary()


def is_exact(model: Model) -> bool:
    """Return whether the model's error is only round-off, with more rows than parameters."""
    if model not in _exact_cache:
        problem = model.problem
        is_close = bool(may_be_exact(problem.all_rows, model.fit.held_out_loss))
        _exact_cache[model] = is_close and problem.exactness.is_exact(model.form, model.values)
    return _exact_cache[model]


def is_decisive(model: Model) -> bool:
    """Whether it is exact on unrounded data. Rounding can hide a term, as 1 in 1 + 4e5*x."""
    return not model.problem.exactness.is_target_rounded and is_exact(model)


def find_interpolated_rows(model: Model) -> list[int]:
    """Return the rows with a leverage of nearly 1, where the model would fit any value."""
    problem = model.problem
    if not problem.infers_noise or problem.views > 1:
        return []
    rows = np.setdiff1d(get_evidence_rows(problem.data).indices, problem.outliers)
    basis = np.linalg.qr(model.build_objective([rows]).compute_residuals(model.values).jacobian).Q
    found = rows[np.vecdot(basis, basis) > _MAX_LEVERAGE].tolist()
    return found if len(found) + len(problem.outliers) <= get_max_outlier_count(len(rows)) else []


def has_singularity(model: Model, evidence: Evidence | None = None) -> bool:
    """Whether it has a pole or explodes, among or just beside the data, at its posterior mode."""
    rows, names = get_evidence_rows(model.problem.data), tuple(model.form.get_names())
    detectors = _detectors.setdefault(model.problem.data, {})
    noise = NoiseModel(outliers=model.problem.outliers)
    evidence = evidence or Evidence(0.0, model.values[rows.views], noise)
    for view, values in enumerate(evidence.values if names else ()):
        if (key := (names, view, evidence.noise.outliers)) not in detectors:
            data, indices = model.problem.data, model.problem.split[0][rows.views[view]][:MAX_ROWS]
            X = data.X[indices][:, [*map(data.features.index, names)]]
            y = rows.y[~np.isin(rows.indices, evidence.noise.outliers)]
            detectors[key] = PoleDetector(names, X, y)
        by_name = dict(zip(model.form.get_names(Op.SHARED), map(parameter, values), strict=True))
        if detectors[key].has_pole(_substitute_parameters(model.form, by_name)):
            return True
    return False


def _substitute_parameters(form: Expr, by_name: dict[str, Expr]) -> Expr:
    return form.map_leaves(lambda leaf: by_name[leaf.name] if leaf.op == Op.SHARED else leaf)
