"""A search's results: the posterior over its systems, and its front, as `OdeSystem`s."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import count

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.discovery.equation import GENERATED, Equation, rename_parameters
from srlang.dynamics.discovery.ode_problem import OdeProblem
from srlang.dynamics.discovery.system_archive import SystemArchive
from srlang.dynamics.discovery.system_evidence import SystemCandidate, list_parameters
from srlang.dynamics.system import OdeSystem
from srlang.dynamics.trajectory_fit import FitEffort, fit_system
from srlang.expr.expression import Expr, Op
from srlang.expr.operators import evaluate
from srlang.expr.sign_normalization import normalize_signs
from srlang.models.model import Model
from srlang.models.textbook import to_textbook_form
from srlang.problem.complexity import NATS_PER_UNIT

_REACH = 8.0  # nats behind the best, beyond which a system is left out
_MAX_SYSTEMS, _MAX_RESCORED = 32, 5
_MAX_CANDIDATES, _CANDIDATE_ODDS = 5, 20
_MAX_MIXTURE, _MIXTURE_MASS = 8, 0.99
_SAME_FIELD = 1e-3  # the relative difference of two right-hand sides, away from the data
_FINAL_FIT = FitEffort(40, 1e-8, 50_000, 1e-4, noise_updates=3)


class SystemReport:
    """A snapshot of an archive, which a running search does not change."""

    def __init__(self, problem: OdeProblem, archive: SystemArchive) -> None:
        self._problem, self._archive = problem, archive
        self._ranked = [*archive.iter_ranked()]
        self._systems: dict[SystemCandidate, OdeSystem | None] = {}

    @cached_property
    def probabilities(self) -> dict[SystemCandidate, float]:
        """Each feasible family of systems with its probability, the most probable first."""
        scores, record = dict[SystemCandidate, float](), -math.inf
        for candidate in self._ranked:
            if candidate.log_posterior < record - _REACH or len(scores) == _MAX_SYSTEMS:
                break
            score = candidate.log_posterior - self._archive.compute_penalty(candidate)
            if score > -math.inf and not any(self._is_same(candidate, each) for each in scores):
                scores[candidate], record = score, max(record, score)
        if self._problem.search_rows is not self._problem.trajectories:
            scores = self._rescore(scores)
        total = np.logaddexp.reduce([*scores.values()], initial=-math.inf)
        ranked = sorted(scores, key=lambda each: -scores[each])
        return {each: math.exp(scores[each] - total) for each in ranked}

    def _rescore(self, scores: dict[SystemCandidate, float]) -> dict[SystemCandidate, float]:
        """Return the scores of the leading systems on all rows."""
        rescored = {}
        for each in sorted(scores, key=lambda each: -scores[each])[:_MAX_RESCORED]:
            guess = self._problem.guess_all_states(each.states)
            if whole := self._archive.full_scorer.score(
                each.forms, each.values, guess, each.scales
            ):
                rescored[whole] = whole.log_posterior - self._archive.compute_penalty(whole)
        return {each: score for each, score in rescored.items() if score > -math.inf} or scores

    @cached_property
    def _probe_points(self) -> dict[str, Array]:
        """The typical values of the variables, combined as no trajectory does."""
        generator = np.random.default_rng(0)
        return {name: generator.permutation(x) for name, x in self._problem.sample.items()}

    @np.errstate(all="ignore")
    def _is_same(self, one: SystemCandidate, other: SystemCandidate) -> bool:
        """Return whether the two give the same vector field."""
        for pair in zip(one.get_equations(), other.get_equations(), strict=True):
            a, b = (evaluate(each.form, self._probe_points, each.values) for each in pair)
            if np.nansum((a - b) ** 2) > _SAME_FIELD**2 * np.nansum(a**2):
                return False
        return True

    def get_system(self, candidate: SystemCandidate) -> OdeSystem | None:
        """Return `candidate` in textbook form and fitted to all rows, or None if that fails."""
        if candidate not in self._systems:
            system = self._build_system(candidate, *self._write_forms(candidate, True))
            is_proved = self._archive.compute_penalty(candidate) < math.inf
            if is_proved and not (system and system.feasible):
                plain = self._write_forms(candidate, False)
                system = self._build_system(candidate, *plain, is_fixed=True)
            if system:
                system.probability = self.probabilities.get(candidate)
                system.complexity = self.compute_complexity(candidate)
                system.loss = candidate.loss
            self._systems[candidate] = system
        return self._systems[candidate]

    def compute_complexity(self, candidate: SystemCandidate) -> float:
        return round(self._problem.prior.compute_system_cost(candidate.forms) / NATS_PER_UNIT, 2)

    def _write_forms(
        self, candidate: SystemCandidate, is_textbook: bool
    ) -> tuple[list[Expr], dict[str, Array]]:
        """Return the forms with the parameters p1, p2, ..., and each one's values by view."""
        forms, values = (
            [*candidate.forms],
            dict(zip(candidate.names, candidate.values.T, strict=True)),
        )
        if is_textbook and len(candidate.values) == 1:
            uses = Counter(name for form in forms for name in form.get_names(Op.SHARED))
            tied = {name for name, use_count in uses.items() if use_count > 1}
            for index, equation in enumerate(candidate.get_equations()):
                equation = self._to_textbook_form(index, _make_positive(equation, tied), tied)
                forms[index] = equation.form
                values |= {name: np.array([value]) for name, value in equation.values.items()}
        problem = self._problem
        taken = {*problem.variables.names, *problem.constraints.parameters}
        fresh = (name for n in count(1) if (name := f"p{n}") not in taken)
        names = {n: next(fresh) if n.startswith(GENERATED) else n for n in list_parameters(forms)}
        forms = [normalize_signs(form, [Op.MUL]) if is_textbook else form for form in forms]
        forms = [rename_parameters(form, names) for form in forms]
        return forms, {names[n]: values[n] for n in names}

    def _to_textbook_form(self, index: int, equation: Equation, tied: set[str]) -> Equation:
        """Rewrite `equation`. The parameters that other equations share keep their identity."""
        own = [n for n in equation.values if n.startswith(GENERATED) and n not in tied]
        anonymous = {name: f"p{position + 1000}" for position, name in enumerate(own)}
        problem = self._problem.equation_problems[index]
        form, values = rename_parameters(equation.form, anonymous), equation.get_array()[None]
        model = to_textbook_form(Model(problem, form, values))
        names = model.form.get_names(Op.SHARED)
        kept = {*equation.values} - {*own}
        renamed = {n: n if n in kept else f"{GENERATED}{index}:{n}" for n in names}
        written = dict(zip(renamed.values(), model.values[0].tolist(), strict=True))
        result = _make_positive(Equation(rename_parameters(model.form, renamed), written), tied)
        is_consistent = all(result.values.get(name) == equation.values[name] for name in kept)
        return result if is_consistent else equation

    @np.errstate(all="ignore")
    def _build_system(
        self,
        candidate: SystemCandidate,
        forms: Sequence[Expr],
        values: dict[str, Array],
        is_fixed: bool = False,
    ) -> OdeSystem | None:
        problem, variables = self._problem, self._problem.variables
        by_state, names = dict(zip(variables.states, forms, strict=True)), [*values]
        rates, data = variables.to_first_order(by_state), self._archive.full_scorer.data
        start = np.reshape([*values.values()], (len(names), len(candidate.values))).T
        prior = self._archive.scorer.build_prior(names, start if is_fixed else None)
        states = problem.guess_all_states(candidate.states)
        formulas = [rates[name] for name in data.states]
        fit = fit_system(formulas, data, names, start, _FINAL_FIT, states=states, prior=prior)
        return OdeSystem(problem.constraints, by_state, names, fit) if fit else None

    @cached_property
    def systems(self) -> list[OdeSystem]:
        """Every system of the posterior."""
        return [*filter(None, map(self.get_system, self.probabilities))]

    @cached_property
    def candidates(self) -> list[OdeSystem]:
        """The most probable system, with the mixture for its bands, and its alternatives."""
        mixture: list[tuple[float, OdeSystem]] = []
        for candidate, probability in self.probabilities.items():
            if len(mixture) == _MAX_MIXTURE or sum(p for p, _ in mixture) > _MIXTURE_MASS:
                break
            if (system := self.get_system(candidate)) and system.feasible:
                mixture.append((probability, system))
        if mixture:
            mixture[0][1].mixture = mixture
        leading = mixture[:_MAX_CANDIDATES]
        return [system for p, system in leading if p * _CANDIDATE_ODDS >= mixture[0][0]]

    @property
    def best(self) -> OdeSystem | None:
        return next(iter(self.candidates), None)

    @cached_property
    def front(self) -> list[OdeSystem]:
        """Each feasible system that fits better than all simpler ones, and `best`."""
        pool = [*self.probabilities][:1] + self._ranked
        front, record = list[OdeSystem](), math.inf
        for each in sorted(pool, key=lambda each: (self.compute_complexity(each), each.loss)):
            is_better = each.loss < 0.99 * record and not self._is_same(each, pool[0])
            is_feasible = is_better and self._archive.compute_penalty(each) < math.inf
            if (each is pool[0] or is_feasible) and (system := self.get_system(each)):
                front, record = [*front, system], min(record, each.loss)
        return [*dict.fromkeys(front)]

    def get_least_infeasible(self) -> OdeSystem | None:
        return self.get_system(self._ranked[0]) if self._ranked else None


def _make_positive(equation: Equation, names: set[str]) -> Equation:
    """Move the signs of the generated parameters among `names` into the form."""
    form, values = equation
    negative = {n for n in values if n in names and n.startswith(GENERATED) and values[n] < 0}
    form = form.map_leaves(lambda x: -x if x.op == Op.SHARED and x.name in negative else x)
    return Equation(form, {n: -value if n in negative else value for n, value in values.items()})
