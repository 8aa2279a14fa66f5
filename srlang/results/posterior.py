"""The posterior over a search's formulas. Expensive steps run only for probable formulas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, variable
from srlang.inference.evidence import Evidence, can_pool
from srlang.inference.evidence_rows import get_evidence_rows
from srlang.inference.noise_model import MAX_FITTED_SHARE, NoiseModel
from srlang.inference.structure_prior import LAW_RATE, MIN_REGRESSION_INPUTS
from srlang.models.dispersion import adapt_theta
from srlang.models.model import Model
from srlang.models.polishing import polish_model, refit_with_input_errors
from srlang.models.pooled_model import pool_model
from srlang.models.scoring import (
    create_component,
    evaluate_evidence,
    evaluate_proved_evidence,
    infer_noise,
    refit_at_mode,
)
from srlang.models.textbook import simplify_constants, to_textbook_form
from srlang.models.textbook.snapping import compute_description_gain
from srlang.problem.complexity import NATS_PER_UNIT
from srlang.problem.feasibility import ConstraintChecker
from srlang.problem.problem import SAMPLE_ROWS, Problem
from srlang.problem.space import get_default_size
from srlang.results.model_cache import ModelCache, has_many_parameters
from srlang.results.model_diagnostics import has_singularity, is_exact
from srlang.search.formula_list import Feasibility
from srlang.search.view import SearchView

SINGULARITY_COST = 12.0  # nats: few laws have a pole or explode among or just beside their data
POOL_SIZE, _POOL_ROWS = 64, 100_000  # at most so many formulas, and formulas times rows
_MAX_LOG_ODDS = 8.0  # nats behind the best, beyond which a formula is left out
_SIMPLIFIED_COUNT = 8
_POOLED_POOL_SIZE, _POOLED_SIMPLIFIED_COUNT = 16, 3  # with views, whose evidence takes longer
# Nats: a guess at what each view's own value of a parameter costs, and its error for a formula.
_VIEW_COST, _VIEW_COST_ERROR = 0.5, 1.5
_MAX_CANDIDATES, _CANDIDATE_ODDS = 5, 20
_SCORE_TOLERANCE = 1e-4  # relative
_SAME_CURVE_TOLERANCE = 0.02  # the root mean square difference of two fits, over the noise
_RESTORED_TOLERANCE = 1e-5  # relative: the rounding to six digits
_MAX_RIDGE_INPUTS = 128
_MAX_SIMPLIFIED_PARAMETERS = 10
_MIXTURE_MASS = 0.995


@dataclass(frozen=True, eq=False)
class Hypothesis:
    model: Model
    evidence: Evidence
    penalty: float  # nats, for a singularity and for soft constraints
    index: int | None = None  # in the history

    @property
    def log_posterior(self) -> float:
        return self.evidence.log_posterior - self.penalty

    def is_same_curve(self, other: Hypothesis) -> bool:
        ours, theirs = self.evidence, other.evidence
        if ours.residuals is None or theirs.residuals is None:
            return False
        differences = (ours.residuals - theirs.residuals) / ours.noise.scale
        is_close = differences @ differences <= _SAME_CURVE_TOLERANCE**2 * len(differences)
        return bool(is_close) and (ours.precisions is None) == (theirs.precisions is None)


class Posterior:
    """Distinct families of curves, the most probable first."""

    def __init__(self, hypotheses: Sequence[Hypothesis]) -> None:
        self.hypotheses = hypotheses
        scores = np.array([each.log_posterior for each in hypotheses])
        self.probabilities = np.exp(scores - np.logaddexp.reduce(scores, initial=-math.inf))

    @classmethod
    def from_exact_model(cls, model: Model) -> Posterior:
        """No formula fits better than an exact one, so the simplest of those is certain."""
        return cls([Hypothesis(model, Evidence(0.0, model.values, NoiseModel()), 0.0)])

    def adapt_problem(self) -> Problem:
        """Return the problem whose loss suits the best formula's noise, which may be its own."""
        best = self.hypotheses[0]
        model, problem = best.model, best.model.problem
        if problem.infers_noise and best.evidence.roots is not None:
            return infer_noise(model).noise.adapt(problem)
        return _restore_fitted_rows(model) if problem.outliers else adapt_theta(model)

    @cached_property
    def candidates(self) -> list[Model]:
        """The first model, with the mixture for its bands, and its nearest alternatives."""
        is_near = _CANDIDATE_ODDS * self.probabilities[:_MAX_CANDIDATES] >= self.probabilities[:1]
        models = [*map(self._build_model, range(np.count_nonzero(is_near)))]
        if models and self.hypotheses[0].evidence.roots is not None:
            count = np.searchsorted(self.probabilities.cumsum(), _MIXTURE_MASS) + 1
            members = zip(self.probabilities[:count].tolist(), self.hypotheses, strict=False)
            models[0].mixture = [create_component(p, h.model, h.evidence) for p, h in members]
        return models

    @cached_property
    def models(self) -> list[Model]:
        rest = range(len(self.candidates), len(self.hypotheses))
        return [*self.candidates, *map(self._build_model, rest)]

    def _build_model(self, rank: int) -> Model:
        hypothesis = self.hypotheses[rank]
        model = refit_at_mode(hypothesis.model, hypothesis.evidence)
        if (
            hypothesis.evidence.roots is not None
            and hypothesis.evidence.population is None  # which was found in textbook form
            and model.form.size <= model.problem.space.max_size
        ):
            model = to_textbook_form(model)
        model = model.with_values(model.values)  # a copy, since the history's models are shared
        if population := hypothesis.evidence.population:
            model = pool_model(model, population, is_refined=rank == 0)
        elif hypothesis.evidence.roots is None and model.values.size and can_pool(model.problem):
            model = pool_model(model, None)
        model.probability, model.noise = float(self.probabilities[rank]), hypothesis.evidence.noise
        return model


class PosteriorBuilder:
    """It caches each formula's evidence, which does not depend on the other formulas."""

    def __init__(self, view: SearchView, rows: ModelCache) -> None:
        self._view, self._rows, self._problem = view, rows, rows.problem
        self._inherited: Hypothesis | None = None
        self._scored: dict[int, Hypothesis | None] = {}
        self._checked: dict[Hypothesis, Hypothesis | None] = {}
        self._starts: dict[str, Hypothesis] = {}
        self._simplified: dict[Hypothesis, Hypothesis] = {}

    @np.errstate(all="ignore")
    def select_pool(self, indices: Array, size: int = POOL_SIZE) -> list[int]:
        """Return those of `indices` that are best by an approximation of the evidence."""
        problem, entries = self._problem, self._view.get_entries()[indices]
        is_usable = (entries["feasibility"] != Feasibility.VIOLATED) & (entries["score"] < math.inf)
        indices, entries = indices[is_usable], entries[is_usable]
        y, order = (
            problem.get_targets()[0],
            np.argsort(self._estimate_costs(entries), kind="stable"),
        )
        size = min(size, _POOLED_POOL_SIZE) if can_pool(problem) else size
        # Equivalent forms have one score. Keep the one with the lowest cost.
        scores = np.round(np.log(entries["score"][order] + 1e-300) / _SCORE_TOLERANCE)
        order = order[np.sort(np.unique(scores, return_index=True)[1])]
        order = order[~has_many_parameters(entries[order])]
        return indices[order[: min(size, _POOL_ROWS // len(y) + 4)]].tolist()

    @np.errstate(all="ignore")
    def _estimate_costs(self, entries: Array) -> Array:
        """Return an approximation of -log posterior, from the search's scores alone."""
        problem = self._problem
        y = problem.get_targets()[0]
        count = min(len(y), SAMPLE_ROWS)  # most scores come from a subsample
        parameter_counts = entries["parameters"].astype(int) * problem.views
        misfits = problem.loss.compute_nll(entries["score"], y[:count], None)
        misfits = misfits - misfits.min(initial=math.inf)
        # Each parameter pays for the precision that it needs, so interpolation gains nothing.
        shares = np.clip(entries["score"] / problem.all_rows.baseline, 1e-300, 1)
        costs = count * misfits + parameter_counts * np.log(count / shares) / 2
        if can_pool(problem):  # a parameter may be shared, and its views' values then fit noise
            log_noises = misfits - np.log(np.maximum(count - parameter_counts, 1)) / 2
            # A formula that nearly interpolates each view says nothing of the noise.
            if (is_informative := parameter_counts <= MAX_FITTED_SHARE * count).any():
                log_noises = np.maximum(log_noises, log_noises[is_informative].min())
            else:
                log_noises = 0 * parameter_counts
            costs = count * log_noises + _VIEW_COST * parameter_counts
            costs += entries["parameters"] * math.log(count) / 2
        return costs + LAW_RATE * NATS_PER_UNIT * entries["complexity"]

    def _prune_by_estimated_cost(self, indices: list[int]) -> list[int]:
        """Keep the `indices` whose cost is near that of a feasible formula with few parameters."""
        if not (can_pool(self._problem) and indices):
            return indices
        entries = self._view.get_entries()[indices]
        order = np.argsort(costs := self._estimate_costs(entries))
        parameter_counts = entries["parameters"][order].astype(int) * self._problem.views
        for position in order[2 * parameter_counts <= len(self._problem.data.y)].tolist():
            if (hypothesis := self._score_formula(indices[position])) and self._verify_hypothesis(
                hypothesis
            ):
                limit = costs[position] + _MAX_LOG_ODDS + _VIEW_COST_ERROR * self._problem.views
                return [index for index, cost in zip(indices, costs, strict=True) if cost <= limit]
        return indices

    def build(self, indices: Sequence[int], is_final: bool = True) -> Posterior:
        """Return the posterior over these formulas. Only a final one tries simple numbers."""
        scored = [
            *filter(
                None,
                map(self._score_formula, self._prune_by_estimated_cost([*dict.fromkeys(indices)])),
            )
        ]
        scored += filter(None, [self._ridge, self._inherited])
        kept = self._keep_distinct(scored)
        if is_final and self._problem.space.weighted:
            count = _POOLED_SIMPLIFIED_COUNT if can_pool(self._problem) else _SIMPLIFIED_COUNT
            simple = [*map(self._simplify_hypothesis, kept[:count])]
            # A formula whose number became 0 or 2 remains an alternative with that number free.
            pairs = zip(kept, simple, strict=False)
            free = [
                self._try_textbook_form(a)
                for a, b in pairs
                if a.model.values.size > b.model.values.size
            ]
            kept = [*simple, *free, *kept[count:]]
            self._checked |= zip(kept, kept, strict=True)
            kept = self._keep_distinct(kept)
        return Posterior(kept)

    def inherit(self, posterior: Posterior) -> None:
        """Also score the best formula of `posterior`, whose noise this builder's problem has.

        It may be a simplification of a formula that only the old loss favoured.
        """
        best = posterior.hypotheses[0]
        model = Model(self._problem, best.model.form, best.model.values)
        model = polish_model(model, ConstraintChecker(self._problem))
        self._inherited = self._create_hypothesis(model, None, is_proved=model.feasible)

    def add_start_formulas(self, posterior: Posterior) -> Posterior:
        """Return `posterior` with a row for each formula of the user's, however improbable."""
        kept = [*posterior.hypotheses]
        is_certain = kept[0].evidence.roots is None  # the first is exact
        for given in filter(None, map(self._score_start, self._view.start_formulas.texts)):
            if is_certain:
                given = replace(given, penalty=math.inf)
            # An equation can fix a parameter, which then counts in one form only.
            size, may_be_fixed = given.model.values.size, bool(self._problem.constraints.probed)
            alternatives = (each for each in kept if may_be_fixed or each.model.values.size == size)
            if not (
                any(map(given.is_same_curve, alternatives))
                or (is_certain and is_exact(given.model))
            ):
                kept.append(given)
        return Posterior(sorted(kept, key=lambda each: -each.log_posterior))

    def _score_start(self, text: str) -> Hypothesis | None:
        """A formula that breaks a hard constraint, or is undefined on a row, has probability 0."""
        if text not in self._starts and (fitted := self._view.start_formulas.get_model(text)):
            model = Model(self._problem, fitted.form, fitted.values)
            model = refit_with_input_errors(polish_model(model, ConstraintChecker(self._problem)))
            scored = self._create_hypothesis(model, None, is_proved=model.feasible)
            impossible = Hypothesis(model, Evidence(-math.inf, model.values, NoiseModel()), 0.0)
            self._starts[text] = (scored and self._verify_hypothesis(scored)) or impossible
        return self._starts.get(text)

    def _keep_distinct(self, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
        """Verify each hypothesis within `_MAX_LOG_ODDS` of the best; keep one of each family."""
        checked, best_score = [], -math.inf
        for hypothesis in sorted(hypotheses, key=lambda each: -each.log_posterior):
            if hypothesis.log_posterior > best_score - _MAX_LOG_ODDS and (
                each := self._verify_hypothesis(hypothesis)
            ):
                checked.append(each)
                best_score = max(best_score, each.log_posterior)
        kept: list[Hypothesis] = []
        for each in sorted(checked, key=lambda each: -each.log_posterior):
            if each.log_posterior > best_score - _MAX_LOG_ODDS and not any(
                map(each.is_same_curve, kept)
            ):
                kept.append(each)
        return kept

    def _score_formula(self, index: int) -> Hypothesis | None:
        if index not in self._scored:
            problem, fit = self._problem, self._rows.get_fit(index)
            form = problem.space.to_named_form(self._view.history.copy_tape(index))
            model = Model(problem, form, fit.values)
            # What the views can share depends on the parametrisation, so pool the textbook one.
            is_joint = model.prior.shared.any() or can_pool(problem) or model.condition_margins
            if problem.data.input_sigma or is_joint or fit.soft_factor == math.inf:
                model = self._rows.get_model(index).model
            self._scored[index] = self._create_hypothesis(model, index)
        return self._scored[index]

    def _create_hypothesis(
        self, model: Model, index: int | None, is_proved: bool = False
    ) -> Hypothesis | None:
        if not model.is_finite:
            return None
        evidence = evaluate_proved_evidence(model) if is_proved else evaluate_evidence(model, True)
        row_count = len(get_evidence_rows(self._problem.data).y)
        penalty = row_count / 2 * math.log(self._rows.compute_soft_factor(model))
        return Hypothesis(model, evidence, penalty, index) if evidence.roots is not None else None

    def _verify_hypothesis(self, hypothesis: Hypothesis) -> Hypothesis | None:
        """Return it with its constraints proved and any singularity charged; None if unproved."""
        if hypothesis not in self._checked:
            checked: Hypothesis | None = hypothesis
            if self._problem.constraints.verifiable and hypothesis.index is not None:
                model = self._rows.get_model(hypothesis.index).model
                checked = self._create_hypothesis(model, hypothesis.index, is_proved=True)
            if checked and checked.model.feasible:
                cost = SINGULARITY_COST * has_singularity(checked.model, checked.evidence)
                self._checked[hypothesis] = replace(checked, penalty=checked.penalty + cost)
            else:
                self._checked[hypothesis] = None
        return self._checked[hypothesis]

    def _try_textbook_form(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return it in textbook form, if the prior favours that."""
        model = to_textbook_form(hypothesis.model)
        if model.form == hypothesis.model.form or not model.feasible:
            return hypothesis
        other = self._create_hypothesis(model, hypothesis.index, is_proved=True)
        if other and other.evidence.log_posterior > hypothesis.evidence.log_posterior:
            return replace(other, penalty=hypothesis.penalty)
        return hypothesis

    def _simplify_hypothesis(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return it in textbook form, with the simple numbers that raise its evidence."""
        if hypothesis.model.values.shape[1] > _MAX_SIMPLIFIED_PARAMETERS:
            return hypothesis
        if hypothesis not in self._simplified:
            evidence = hypothesis.evidence
            model = refit_at_mode(hypothesis.model, replace(evidence, precisions=None))
            model = simplify_constants(model, _score_snap)
            simple = self._create_hypothesis(model, hypothesis.index, is_proved=True)
            if simple and model.feasible:
                cost = SINGULARITY_COST * has_singularity(model, simple.evidence)
                simple = replace(simple, penalty=simple.penalty + cost)
                # Each snap was accepted by the evidence, so any loss is due to the form.
                gap = simple.evidence.log_posterior - hypothesis.log_posterior
                simple = replace(simple, penalty=min(simple.penalty, gap))
            self._simplified[hypothesis] = simple if simple and model.feasible else hypothesis
        return self._simplified[hypothesis]

    @cached_property
    def _ridge(self) -> Hypothesis | None:
        """The regression on all inputs, which a search by least squares would never keep."""
        problem, space, data = self._problem, self._problem.space, self._problem.data
        names = [name for name, (low, high) in data.ranges.items() if low < high]
        fits_size = 4 * len(names) < space.max_size
        fits_size |= space.max_size == get_default_size(data, problem.options)
        is_allowed = (
            space.is_unrestricted and space.weighted and {Op.ADD, Op.MUL} <= set(space.operators)
        )
        is_allowed &= problem.options.max_params is None and not problem.constraints.verifiable
        is_sized = fits_size and MIN_REGRESSION_INPUTS <= len(names) <= _MAX_RIDGE_INPUTS
        if not (problem.infers_noise and problem.views == 1 and is_allowed and is_sized):
            return None
        terms = (Expr(Op.PARAM) * variable(name) for name in names)
        form = space.to_named_form(space.to_tape(reduce(add, terms, Expr(Op.PARAM))))
        rows = problem.split[0][0][: 16 * SAMPLE_ROWS]
        X = data.X[rows][:, [*map(data.features.index, names)]]
        centres, scales = X.mean(axis=0), np.ptp(X, axis=0) + 1e-300
        slopes = np.linalg.lstsq((X - centres) / scales, data.y[rows], rcond=1e-6)[0] / scales
        values = np.append(data.y[rows].mean() - centres @ slopes, slopes)
        return self._create_hypothesis(Model(problem, form, values[None]), None)


def _restore_fitted_rows(exact: Model) -> Problem:
    """Return the problem without those outliers on which the formula turns out to be exact."""
    problem, y = exact.problem, exact.problem.data.y
    is_close = np.isclose(exact.predict_rows(), y, _RESTORED_TOLERANCE, 1e-12 * np.abs(y).max())
    outliers = tuple(row for row in problem.outliers if not is_close[row])
    restored = Model(replace(problem, outliers=outliers), exact.form, exact.values)
    return restored.problem if outliers != problem.outliers and is_exact(restored) else problem


def _score_snap(candidate: Model, model: Model, saving: float) -> float:
    """The gain in log posterior. Round-off is not noise, so exact fits use description length."""
    if not candidate.is_finite or is_exact(model) or is_exact(candidate):
        return compute_description_gain(candidate, model, saving)
    gain = evaluate_evidence(to_textbook_form(candidate), pools=True).log_posterior
    return gain - evaluate_evidence(model, pools=True).log_posterior
