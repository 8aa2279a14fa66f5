"""Batches: formulas that are proposed together, fitted by any thread and committed in order."""

import math

import numpy as np

from srlang.compiled import Array, ArrayField, Flag, Float, Int, Struct, StructField, inner, kernel
from srlang.compiled.atomic_counter import fetch_and_increment
from srlang.compiled.random import reseed
from srlang.fitting.assessment import (
    compute_held_out_loss,
    compute_soft_factor,
    repair_copy,
    sum_hard_failures,
)
from srlang.fitting.fitter import WORK_PER_CALL, Fitter
from srlang.fitting.observations import Observations
from srlang.fitting.optimiser import (
    OptimiserOptions,
    check_probes,
    compute_loss_at,
    copy_values,
    fit_all_views,
    prepare_fit,
)
from srlang.problem.complexity import Costs, compute_complexity
from srlang.search.formula_list import (
    Feasibility,
    FormulaList,
    get_tape,
    get_values,
    write_values,
)

_REPAIR_MARGIN = 1.1  # repair what is within this factor of the front
_SAMPLE_MARGIN = 1.01  # and try on more rows what is within this one on the subsample
VIOLATION_COST = 1.1  # a near-feasible formula scores at least this much behind the front


class Batch(Struct):
    """Formulas with all inputs of their fits, so that threads and pauses change no result."""

    formulas = StructField(FormulaList)
    first_index = Int()  # in the history
    capacity = Int()  # 0 while the batch is not in use
    injected = Int()  # the number of leading formulas that came with values
    cutoffs = ArrayField(
        np.float64
    )  # for each complexity, the score above which a formula is of no use
    front_scores = ArrayField(np.float64)  # and the front's score
    next_index = ArrayField(np.int64)  # atomic counter: the index of the next formula to fit
    committed = Int()
    complexities = ArrayField(np.float64)  # empty unless lets or defined functions lower them
    violations = ArrayField(np.float64)  # for each formula and constraint

    def __init__(self, views: int) -> None:
        self.formulas, self.next_index = FormulaList(views), np.zeros(1)

    @property
    def free_slots(self) -> int:
        return self.capacity - self.formulas.count

    @property
    def fitted_count(self) -> int:
        return int(self.next_index[0])


class FitSettings(Struct):
    """How the formulas of a batch are fitted."""

    sample = StructField(Observations)  # what every formula is fitted to
    rows = StructField(Observations)  # the larger sample, for front candidates
    costs = StructField(Costs)
    sampled = Flag()
    capped = Flag()  # even `rows` are not all the rows
    optimiser = StructField(OptimiserOptions)
    large_optimiser = StructField(
        OptimiserOptions
    )  # used for large formulas, and after an exact fit
    large_above = Int()  # a complexity; 0 if there are no brief fits
    refinement = StructField(OptimiserOptions)
    repairs = Flag()
    probes_all = Flag()  # probe every formula, not only those under the cutoff
    floor = Float()  # scores below this differ by round-off alone
    seed = Int()


@kernel
def evaluate_batch(
    settings: FitSettings, batch: Batch, end: int, fitter: Fitter, scratch: Array
) -> bool:
    """Fit and probe formulas up to `end`. Return False if the work limit is reached first."""
    fitter.work = 0
    while fitter.work < WORK_PER_CALL:
        index = fetch_and_increment(batch.next_index)
        if index >= end:
            return True
        reseed(fitter.random, settings.seed + batch.first_index + index)
        entry = batch.formulas.entries[index]
        cost = compute_complexity(settings.costs, get_tape(batch.formulas, index), scratch)
        cost = batch.complexities[index] if len(batch.complexities) else cost
        entry.complexity = min(max(int(cost + 0.5), 1), settings.costs.max_complexity)
        entry.sampled = settings.sampled
        entry.score = max(
            _evaluate_formula(settings, False, batch, index, fitter, scratch), settings.floor
        )
        if settings.sampled and entry.objective < math.inf:
            entry.objective = math.inf
            if entry.score < _SAMPLE_MARGIN * batch.front_scores[entry.complexity]:
                _evaluate_formula(settings, True, batch, index, fitter, scratch)
                entry.sampled = settings.capped
        write_values(get_tape(batch.formulas, index), get_values(batch.formulas, index))
    return False


@inner
def _evaluate_formula(
    settings: FitSettings, refine: bool, batch: Batch, index: int, fitter: Fitter, scratch: Array
) -> float:
    """Fit, screen, repair, validate and score one formula. Fill in its entry; return its score."""
    entry, rows = batch.formulas.entries[index], settings.rows if refine else settings.sample
    tape, values = get_tape(batch.formulas, index), get_values(batch.formulas, index)
    cutoff = math.inf if refine else batch.cutoffs[entry.complexity]
    best_score = math.inf if refine else batch.front_scores[entry.complexity]
    options = _select_options(
        settings, refine or index < batch.injected, entry.complexity, best_score
    )
    prepare_fit(fitter, rows, tape)
    entry.loss = fit_all_views(fitter, rows, tape, values, options, cutoff)
    entry.feasibility, entry.objective = Feasibility.UNCHECKED, math.inf
    groups = len(fitter.probes.groups)
    screened = groups == 0 or entry.loss < (math.inf if settings.probes_all else cutoff)
    if screened and groups > 0 and not check_probes(fitter, rows.views, values):
        entry.feasibility = Feasibility.VIOLATED
        if settings.repairs and entry.parameters > 0 and entry.loss < _REPAIR_MARGIN * best_score:
            _repair_formula(
                settings, rows, batch.formulas, index, fitter, scratch, min(cutoff, 2 * best_score)
            )
    entry.held_out_loss = compute_held_out_loss(fitter, rows, values, entry.loss)
    if not screened:
        return max(entry.held_out_loss, cutoff)
    copy_values(fitter.violations, batch.violations[index * groups :])
    score = entry.held_out_loss * compute_soft_factor(fitter, rows, values, scratch, entry.loss)
    if entry.feasibility == Feasibility.VIOLATED:
        behind_front = max(score, best_score if best_score < math.inf else 0.0)
        return behind_front * (VIOLATION_COST + 2 * sum_hard_failures(fitter))
    entry.objective = max(score, settings.floor)
    return score


@inner
def _select_options(
    settings: FitSettings, is_warm: bool, level: int, best_score: float
) -> OptimiserOptions:
    if is_warm:
        return settings.refinement
    use_brief = level > settings.large_above or best_score <= settings.floor
    return (
        settings.large_optimiser if settings.large_above > 0 and use_brief else settings.optimiser
    )


@inner
def _repair_formula(
    settings: FitSettings,
    rows: Observations,
    formulas: FormulaList,
    index: int,
    fitter: Fitter,
    scratch: Array,
    cutoff: float,
) -> None:
    """Refit with constraint penalties. Keep the unrepaired values for a later `revise`."""
    entry, values = formulas.entries[index], get_values(formulas, index)
    if repair_copy(fitter, rows, values, scratch, settings.refinement, cutoff):
        if not entry.repaired:
            copy_values(values, formulas.unrepaired[entry.first_value :])
        copy_values(scratch, values)
        entry.repaired, entry.feasibility = True, Feasibility.UNCHECKED
        entry.loss = compute_loss_at(fitter, rows, values, False)
