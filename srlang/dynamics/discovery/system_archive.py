"""The systems that a search has fitted, with their feasibility."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import count

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.discovery.equation import (
    GENERATED,
    Equation,
    drop_zero_terms,
    rename_parameters,
)
from srlang.dynamics.discovery.ode_problem import OdeProblem
from srlang.dynamics.discovery.system_evidence import (
    Forms,
    SystemCandidate,
    SystemScorer,
    list_parameters,
)
from srlang.dynamics.discovery.system_snapping import snap_parameters
from srlang.expr.expression import Expr, Op, number
from srlang.problem.feasibility import ConstraintChecker
from srlang.problem.space import Space
lazy from srlang.proving.systems.projection import eliminate_parameters
lazy from srlang.proving.systems.verdicts import verify_system

_SNAP_REACH = 6.0  # nats behind the best, beyond which a snapped system is not fitted
_MAX_SNAP_GAIN = 15.0  # for each parameter


class SystemArchive:
    def __init__(self, problem: OdeProblem) -> None:
        self._problem, self.evaluations = problem, 0
        sigma = {name: each.sigma for name, each in problem.noise.items()}
        self.scorer = SystemScorer(problem, problem.search_rows, sigma)
        self.candidates: dict[Forms, SystemCandidate | None] = {}  # None if it cannot be integrated
        self.origins: dict[Forms, Sequence[Equation]] = {}  # before snapping and balancing
        self._checkers = [*map(ConstraintChecker, problem.equation_problems)]
        self._penalties: dict[SystemCandidate, float] = {}

    @cached_property
    def full_scorer(self) -> SystemScorer:
        """The scorer on all rows."""
        data = self._problem.trajectories
        if data is self._problem.search_rows:
            return self.scorer
        sigma = {name: each.sigma for name, each in self._problem.full_noise.items()}
        return SystemScorer(self._problem, data, sigma)

    def add(
        self, equations: Sequence[Equation], guess: Array, scales: Array, origin: Sequence[Equation]
    ) -> None:
        """Fit the system of `equations` unless it is known, and then its snapped form."""
        forms = tuple(each.form for each in equations)
        if forms in self.candidates:
            return
        values = {name: value for each in equations for name, value in each.values.items()}
        start = np.array([[values[name] for name in list_parameters(forms)]], float)
        candidate = self._fit(forms, start, guess, scales, origin)
        if candidate and forms == tuple(each.form for each in origin):
            self.origins[forms] = origin = candidate.get_equations()
        if (
            candidate
            and self._may_be_best(candidate)
            and self.compute_penalty(candidate) == math.inf
        ):
            candidate = self._meet_equalities(candidate, origin) or candidate
        for _ in range(2):  # the first fit may be too loose for a normal approximation
            if candidate is None:
                return
            threshold = self.get_record() - _SNAP_REACH - candidate.log_posterior
            if threshold > _MAX_SNAP_GAIN * len(candidate.names):
                return
            snapped = snap_parameters(candidate, self._problem.prior)
            if not snapped or snapped.gain < threshold:
                return
            if _renumber_parameters(snapped.forms) in map(_renumber_parameters, self.candidates):
                return
            spaces = (each.space for each in self._problem.equation_problems)
            if not all(
                space.is_unrestricted or _is_legal(space, form)
                for space, form in zip(spaces, snapped.forms, strict=True)
            ):
                return
            candidate = self._fit(*snapped[:2], candidate.states, candidate.scales, origin)

    def _may_be_best(self, candidate: SystemCandidate) -> bool:
        return candidate.log_posterior > self.get_record() - _SNAP_REACH * len(candidate.names)

    def _meet_equalities(
        self, candidate: SystemCandidate, origin: Sequence[Equation]
    ) -> SystemCandidate | None:
        """Fit the nearest system that meets the equalities among the constraints identically."""
        problem, values = (
            self._problem,
            dict(zip(candidate.names, candidate.values[0], strict=True)),
        )
        formulas = dict(zip(problem.variables.states, candidate.forms, strict=True))
        ranges = self._get_ranges(candidate)
        reduced = eliminate_parameters(
            problem.constraints, formulas, values, ranges, problem.sample
        )
        if reduced is None:
            return None
        exprs = [drop_zero_terms(reduced.formulas[state]) for state in formulas]
        forms = tuple(equation.form for equation in map(Equation.from_expr, exprs, count()))
        if forms in self.candidates:
            return None
        start = np.array([[reduced.values[name] for name in list_parameters(forms)]], float)
        return self._fit(forms, start, candidate.states, candidate.scales, origin)

    def _fit(
        self, forms: Forms, start: Array, guess: Array, scales: Array, origin: Sequence[Equation]
    ) -> SystemCandidate | None:
        self.evaluations += 1
        candidate = self.scorer.score(forms, start, guess, scales)
        self.candidates[forms], self.origins[forms] = candidate, origin
        return candidate

    def get_origin(self, candidate: SystemCandidate) -> list[Equation]:
        """Return the equations of `candidate` with parameters of their own, to vary one of them."""
        return list(self.origins[candidate.forms])

    def admits_equation(self, index: int, equation: Equation) -> bool:
        """Return whether `equation` is proved to meet its own constraints."""
        checker = self._checkers[index]
        if not checker.constraints:
            return True
        tape = self._problem.equation_problems[index].space.to_tape(bind_values(equation))
        return checker.find_unproved([tape]) is None

    def compute_penalty(self, candidate: SystemCandidate) -> float:
        """Return the cost in nats of the constraints that are not proved: inf for a hard one."""
        if not self._problem.constraints.stated:
            return 0.0
        if candidate not in self._penalties:
            problem, penalty = self._problem, 0.0
            for view in range(len(candidate.values)):
                formulas = dict(zip(problem.variables.states, candidate.forms, strict=True))
                values = dict(zip(candidate.names, candidate.values[view].tolist(), strict=True))
                ranges = self._get_ranges(candidate)
                for verdict in verify_system(problem.constraints, formulas, ranges, values, False):
                    weight = verdict.constraint.weight
                    penalty += 0 if verdict else math.inf if weight is None else weight
            self._penalties[candidate] = penalty
        return self._penalties[candidate]

    def _get_ranges(self, candidate: SystemCandidate) -> dict[str, tuple[float, float]]:
        columns = zip(self.scorer.data.states, candidate.states.T, strict=True)
        fitted = {name: (float(each.min()), float(each.max())) for name, each in columns}
        return fitted | self._problem.trajectories.ranges

    def iter_ranked(self) -> Iterator[SystemCandidate]:
        """Yield the fitted systems, the most probable first, without regard to constraints."""
        fitted = filter(None, self.candidates.values())
        return iter(sorted(fitted, key=lambda each: -each.log_posterior))

    def _find_best(self) -> tuple[float, SystemCandidate | None]:
        record, best = -math.inf, None
        for candidate in self.iter_ranked():
            if candidate.log_posterior <= record:
                break
            if (score := candidate.log_posterior - self.compute_penalty(candidate)) > record:
                record, best = score, candidate
        return record, best

    def get_record(self) -> float:
        """Return the highest log posterior of a feasible system."""
        return self._find_best()[0]

    def get_best(self) -> SystemCandidate | None:
        """Return the most probable feasible system; if there is none, the most probable one."""
        return self._find_best()[1] or next(self.iter_ranked(), None)


def bind_values(equation: Equation) -> Expr:
    """Return the right-hand side with numbers for its parameters."""
    values = equation.values
    return equation.form.map_leaves(lambda x: number(values[x.name]) if x.op == Op.SHARED else x)


@lru_cache(maxsize=16384)
def _renumber_parameters(forms: Forms) -> Forms:
    """Return the same forms for all systems that differ only in their generated names."""
    generated = (name for name in list_parameters(forms) if name.startswith(GENERATED))
    names = {name: f"{GENERATED}{index}" for index, name in enumerate(generated)}
    return tuple(rename_parameters(form, names) for form in forms)


def _is_legal(space: Space, form: Expr) -> bool:
    values = dict.fromkeys(form.get_names(Op.SHARED), 1.0)
    return not space.check_expr(Equation(form, values).to_expr(), any_operator=True)
