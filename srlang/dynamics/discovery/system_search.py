"""The search loop: propose equations by the weak form, join them, and rank systems by integration.

A *round* linearises the weak form about the best system so far, searches each equation, and fits
the most promising systems. A *cycle* repeats rounds while they improve, and then runs the engine.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.discovery.conservation import balance_equations, find_conserved_weights
from srlang.dynamics.discovery.difference_noise import compute_misfit_discount
from srlang.dynamics.discovery.engine_proposals import search_formulas
from srlang.dynamics.discovery.equation import Equation, list_terms
from srlang.dynamics.discovery.equation_search import EquationSearch, ScoredEquation
from srlang.dynamics.discovery.integration_only import fit_linear_start, list_neighbours
from srlang.dynamics.discovery.ode_problem import OdeProblem
from srlang.dynamics.discovery.system_archive import SystemArchive
from srlang.dynamics.discovery.system_evidence import SystemCandidate
from srlang.dynamics.discovery.weak_form import Linearisation, WeakRegression
from srlang.expr.expression import Expr
from srlang.expr.operators import evaluate
from srlang.fitting.jacobian import JacobianEvaluator
from srlang.inference.rate_law_prior import is_polynomial
from srlang.proving.constraints.calculus import differentiate_expr
from srlang.search.budget import RunStopReason

_JOINED_COUNT, _POLYNOMIAL_JOINED_COUNT, _SUBSTITUTED_COUNT, _REACH = 4, 3, 5, 7.0
_MIN_IMPROVEMENT = 1.0  # nats
_MAX_ROUNDS = 5  # in a cycle
_FEW_ROWS = 40  # in a run: with fewer, the weak form is only a rough guide
_ENGINE_EVALUATIONS = 1000  # for each equation in the first cycle; doubled in each further one
_MAX_DOUBLINGS = 6
_UNEXPLAINED_VARIANCE = 1.8
_ENGINE_ROWS = 96
_EXACT_LOSS, _MAX_EXACT_TERMS = 1e-12, 4  # more terms may merely approximate a shorter law
_UNEXPLAINED_SCALE, _MAX_DEFAULT_CYCLES = 2.0, 2
_REVISED_COUNT = 24


@dataclass
class SearchProgress:
    """With the archive's systems, this is all the state of a search."""

    cycle: int = 0
    round_count: int = 0  # in this cycle
    is_engine_due: bool = False
    evaluations: int = 0


class SystemSearch:
    def __init__(self, problem: OdeProblem) -> None:
        self.problem, self.progress = problem, SearchProgress()
        self.archive = SystemArchive(problem)
        self._weights = find_conserved_weights(problem.constraints)
        self.should_stop: Callable[[], bool] = bool
        self.client: Any = None
        self._searches = [
            EquationSearch(index, each.space, problem.prior, problem.sample, size)
            for index, (each, size) in enumerate(
                zip(problem.equation_problems, problem.slope_sizes, strict=True)
            )
        ]

    @property
    def evaluations(self) -> int:
        """The formulas that were fitted: equations by the weak form or the engine, and systems."""
        own = sum(each.evaluations for each in self._searches) + self.archive.evaluations
        return self.progress.evaluations + own

    @np.errstate(all="ignore")
    def run_step(self, max_evaluations: float = math.inf) -> None:
        """Run one round, or the engine. A step that `should_stop` cuts short is repeated."""
        progress, record = self.progress, self.archive.get_record()
        if self.problem.constraints.hidden_states:
            self._run_without_weak_form()
        elif progress.is_engine_due:
            self._run_engine(max_evaluations)
        else:
            self._run_round()
        if self.should_stop():
            return
        has_improved = self.archive.get_record() > record + _MIN_IMPROVEMENT
        if progress.is_engine_due:
            progress.cycle, progress.round_count = progress.cycle + 1, 0
        progress.round_count += 1
        progress.is_engine_due = not has_improved or progress.round_count >= _MAX_ROUNDS

    def find_stop_reason(self, first_cycle: int) -> RunStopReason | None:
        """Return why a search without a budget, which began at `first_cycle`, may stop now."""
        progress, best = self.progress, self.archive.get_best()
        if not progress.is_engine_due:
            return None
        is_feasible = self.archive.get_record() > -math.inf
        is_short = best and max(len(list_terms(form)) for form in best.forms) <= _MAX_EXACT_TERMS
        if best and is_feasible and best.loss < _EXACT_LOSS and (is_short or progress.cycle):
            return RunStopReason.SOLVED
        is_explained = best and is_feasible and best.scales.max() < _UNEXPLAINED_SCALE
        cycle_count = progress.cycle - first_cycle
        is_settled = cycle_count >= (1 if is_explained else _MAX_DEFAULT_CYCLES)
        return RunStopReason.SETTLED if is_settled else None

    @np.errstate(all="ignore")
    def rebuild_for(self, problem: OdeProblem) -> SystemSearch:
        """Return a search for other constraints or rules, which has judged the leading systems."""
        search = SystemSearch(problem)
        search.progress.evaluations = self.evaluations
        is_comparable = problem.variables == self.problem.variables
        for each in islice(self.archive.iter_ranked(), _REVISED_COUNT if is_comparable else 0):
            exprs = [equation.to_expr() for equation in self.archive.get_origin(each)]
            if all(map(EquationSearch.is_admissible, search._searches, exprs)):
                spaces = (other.space for other in search._searches)
                named = [space.bind_names(x) for space, x in zip(spaces, exprs, strict=True)]
                search._add_system(
                    [*map(Equation.from_expr, named, count())], each.states, each.scales
                )
        if self.evaluations:
            search.run_step()
        return search

    def _select_view(self) -> tuple[int, Array | None]:
        """Return the view that proposes equations in this step, and its runs; None for all runs.

        Views differ in their parameters, so they take turns unless each alone has too few rows.
        """
        data, progress = self.problem.search_rows, self.progress
        if not data.view_names or len(data.times) < _FEW_ROWS / 2 * len(data.view_names):
            return 0, None
        view = (_MAX_ROUNDS * progress.cycle + progress.round_count) % len(data.view_names)
        return view, np.flatnonzero(data.view_of_run == view)

    def _build_regressions(
        self, reference: SystemCandidate | None
    ) -> tuple[dict[str, Array], list[WeakRegression], list[WeakRegression]]:
        weak_form, states = self.problem.weak_form, self.problem.weak_form.smoothed
        view, runs = self._select_view()
        if reference is not None:
            predictions = dict(zip(self.problem.variables.states, reference.states.T, strict=False))
            refined = weak_form.refine_states(predictions)
            if linearisation := _linearise(
                reference.get_equations(view), weak_form.evaluate_columns(refined)
            ):
                return refined, *weak_form.build_regressions(refined, linearisation, runs)
        return states, *weak_form.build_regressions(states, None, runs)

    def _run_round(self) -> None:
        reference = self.archive.get_best()
        states, marginal, conditional = self._build_regressions(reference)
        current = self.archive.get_origin(reference) if reference else []
        rankings: list[list[list[ScoredEquation]]] = []
        polynomials: list[list[list[ScoredEquation]]] = []
        discounted: list[list[ScoredEquation]] = []
        for regressions in marginal, conditional:
            rankings.append([])
            polynomials.append([])
            for search, regression in zip(self._searches, regressions, strict=False):
                if reference and self.should_stop():
                    return
                index = search.index
                search.set_context([*current[:index], *current[index + 1 :]])
                known = current[index : index + 1]
                scored = search.propose_from_library(regression, known)
                scored += [search.fit(each, regression) for each in known]
                rankings[-1].append(self._keep_feasible(index, scored))
                if regressions is marginal:
                    discounted.append(self._rank_discounted(index, scored, regression))
                scored = [each for each in scored if is_polynomial(each.equation.form)]
                polynomials[-1].append(self._keep_feasible(index, scored))
        # Flexible terms that stand in for monomials in several equations must be replaced at once.
        for ranking, others in zip(polynomials, rankings, strict=True):
            gaps = [x[0].cost - y[0].cost for x, y in zip(ranking, others, strict=True) if x and y]
            if gaps and max(gaps) < 3 * _REACH:
                self._fit_joins(states, ranking, _POLYNOMIAL_JOINED_COUNT)
        if any(x[:1] != y[:1] for x, y in zip(discounted, rankings[0], strict=True)):
            self._fit_joins(states, discounted, _JOINED_COUNT)
        self._fit_systems(states, reference, rankings)
        if np.median(np.diff(self.problem.search_rows.offsets)) < _FEW_ROWS:
            self._fit_neighbours()

    def _rank_discounted(
        self, index: int, scored: list[ScoredEquation], regression: WeakRegression
    ) -> list[ScoredEquation]:
        """Rank as the evidence does where no equation explains the data down to their noise."""

        def discount(each: ScoredEquation) -> ScoredEquation:
            log_ratio = math.log(max(each.variance, 1)) / 2
            return each._replace(
                cost=each.cost - compute_misfit_discount(log_ratio, len(regression.target))
            )

        return self._keep_feasible(index, [discount(x) for x in scored if x.cost < math.inf])

    def _keep_feasible(self, index: int, scored: list[ScoredEquation]) -> list[ScoredEquation]:
        """Return the best of `scored` that meet the equation's own constraints."""
        kept: dict[Expr, ScoredEquation] = {}
        for each in sorted(scored, key=lambda each: each.cost):
            first = next(iter(kept.values()), each)
            if each.cost == math.inf or (len(kept) > 1 and each.cost > first.cost + _REACH):
                break
            if each.equation.form not in kept and self.archive.admits_equation(
                index, each.equation
            ):
                kept[each.equation.form] = each
            if len(kept) == 2 * _SUBSTITUTED_COUNT:
                break
        return [*kept.values()]

    def _fit_systems(
        self,
        states: dict[str, Array],
        reference: SystemCandidate | None,
        rankings: Sequence[Sequence[Sequence[ScoredEquation]]],
    ) -> None:
        """Fit the best joins of each ranking, then the best system with one equation replaced."""
        guess, rankings = self._evaluate_states(states), [each for each in rankings if each]
        for ranking in rankings:
            self._fit_joins(states, ranking, _JOINED_COUNT)
        for ranking in rankings[-1:] if len(self._searches) > 1 or reference else ():
            for index, scored in enumerate(ranking):
                best = self.archive.get_best()
                for each in scored[:_SUBSTITUTED_COUNT] if best else ():
                    assert best is not None
                    equations = self.archive.get_origin(best)
                    equations[index] = each.equation
                    self._add_system(equations, guess, best.scales)

    def _fit_joins(
        self, states: dict[str, Array], ranking: Sequence[Sequence[ScoredEquation]], limit: int
    ) -> None:
        guess = self._evaluate_states(states)
        for joined in _generate_joins(ranking, limit) if all(ranking) else ():
            scales = np.ones(guess.shape[1])
            scales[: len(joined)] = np.sqrt([max(each.variance, 1) for each in joined])
            self._add_system([each.equation for each in joined], guess, scales)

    def _evaluate_states(self, states: dict[str, Array]) -> Array:
        """Return the phase variables at the rows, from their spline coefficients."""
        basis, columns = self.problem.basis, np.transpose([*states.values()])
        orders = range(self.problem.variables.order)
        return np.hstack([basis.evaluate(basis.positions, order) @ columns for order in orders])

    def _add_system(self, equations: list[Equation], guess: Array, scales: Array) -> None:
        variants = (
            balance_equations(equations, self._weights) if self._weights.size else [equations]
        )
        for variant in variants:
            if not (self.should_stop() and self.archive.get_best()):
                self.archive.add(variant, guess, scales, equations)

    def _fit_neighbours(self) -> None:
        """Fit the best system with one term dropped or added, by integration alone."""
        for search in self._searches:
            if best := self.archive.get_best():
                equations, index = self.archive.get_origin(best), search.index
                for neighbour in list_neighbours(search, equations[index]):
                    varied = [*equations[:index], neighbour, *equations[index + 1 :]]
                    self._add_system(varied, best.states, best.scales)

    def _run_without_weak_form(self) -> None:
        """Take a step for a system with hidden states, which only integration can fit."""
        problem = self.problem
        if self.archive.get_best() is None:
            seed = problem.options.seed + self.evaluations
            if start := fit_linear_start(problem.constraints, self.archive.scorer, seed):
                self._add_system(*start, np.ones(len(problem.variables.phase_variables)))
        self.progress.evaluations += 1  # so that a budget is spent even if nothing is new
        self._fit_neighbours()

    def _run_engine(self, max_evaluations: float) -> None:
        problem, reference = self.problem, self.archive.get_best()
        states, marginal, conditional = self._build_regressions(reference)
        current = self.archive.get_origin(reference) if reference else []
        regressions, jobs = conditional or marginal, []
        replicas = max(len(self.client.nthreads()), 1) if self.client else 1
        budget = _ENGINE_EVALUATIONS * 2 ** min(self.progress.cycle, _MAX_DOUBLINGS)
        known = []
        for search, regression in zip(self._searches, marginal, strict=True):
            index, form = search.index, search.space.vocabulary.form
            search.set_context([*current[:index], *current[index + 1 :]])
            known.append([search.fit(each, regression) for each in current[index : index + 1]])
            if not known[index]:
                known[index] = search.propose_from_library(regression)[:3]
            is_unexplained = not known[index] or known[index][0].variance > _UNEXPLAINED_VARIANCE
            limit = 20 if form and not form.calls else budget * (4 if is_unexplained else 1)
            limit = int(max(min(limit, max_evaluations / len(marginal) / replicas), 20))
            rows = problem.weak_form.sample_slopes(states, index, _ENGINE_ROWS)
            starts = [each.equation.to_expr() for each in known[index]]
            for replica in range(replicas):
                seed = problem.options.seed + 1009 * self.progress.cycle + 101 * replica
                jobs.append((problem.build_equation_problem(index, *rows, seed), starts, limit))
        if self.client is None:
            results = [search_formulas(*job, self.should_stop) for job in jobs]
        else:
            futures = [self.client.submit(search_formulas, *job, pure=False) for job in jobs]
            results = self.client.gather(futures)
        self.progress.evaluations += sum(spent for _, spent in results)
        ranking = []
        for search, regression in zip(self._searches, regressions, strict=True):
            index = search.index
            exprs = [e for found, _ in results[index * replicas :][:replicas] for e in found]
            equations = [
                *{x.form: x for e in exprs[::-1] for x in search.list_spellings(e)}.values()
            ]
            equations += [each.equation for each in known[index]]
            scored = [search.fit(each, regression) for each in equations]
            best = [each.equation for each in sorted(scored, key=lambda each: each.cost)[:6]]
            ranking.append(
                self._keep_feasible(index, scored + search.propose_from_library(regression, best))
            )
        self._fit_systems(states, reference, [ranking])


def _generate_joins(
    ranking: Sequence[Sequence[ScoredEquation]], limit: int
) -> Iterator[list[ScoredEquation]]:
    """Yield the `limit` choices of one equation from each list with the lowest total cost."""
    first = (0,) * len(ranking)
    pending, seen = [(0.0, first)], {first}
    while pending and limit and pending[0][0] < _REACH:
        (cost, choice), limit = heapq.heappop(pending), limit - 1
        yield [scored[rank] for scored, rank in zip(ranking, choice, strict=True)]
        for index, (scored, rank) in enumerate(zip(ranking, choice, strict=True)):
            other = (*choice[:index], rank + 1, *choice[index + 1 :])
            if rank + 1 < len(scored) and other not in seen:
                seen.add(other)
                heapq.heappush(pending, (cost + scored[rank + 1].cost - scored[rank].cost, other))


@np.errstate(all="ignore")
def _linearise(equations: list[Equation], columns: dict[str, Array]) -> Linearisation | None:
    """Return the right-hand sides at `columns`, or None if they are not finite."""
    size, values, by_variable, by_parameter = len(next(iter(columns.values()))), [], [], []
    for equation in equations:
        form = equation.form
        rates, jacobian = JacobianEvaluator(form, columns, [0, size]).evaluate(equation.get_array())
        partials = {
            name: evaluate(differentiate_expr(form, name), columns, equation.values)
            + np.zeros(size)
            for name in form.get_names()
        }
        if not np.isfinite([rates, *partials.values()]).all():
            return None
        values.append(rates)
        by_variable.append(partials)
        by_parameter.append(jacobian)
    return Linearisation(values, by_variable, by_parameter)
