"""The public entry points: `Search`, `fit` and `load`."""

import io
import math
import os
import time
import warnings
from contextlib import closing
from typing import Any, Self

from srlang import storage
from srlang.errors import SrlangError
from srlang.presentation import call_presenter
from srlang.problem.options import Options
from srlang.problem.options import validate_option as checked_option
from srlang.problem.problem import Problem
from srlang.results.blocking_constraints import describe_blocking_constraint
from srlang.results.front import Reporter
from srlang.results.idle_inputs import describe_idle_inputs
from srlang.results.queries import Queries
from srlang.results.result_methods import ResultMethods
from srlang.results.review import find_next_review, review_search
from srlang.search.budget import Budget, ProgressBar, trap_interrupt
from srlang.search.engine import Engine
from srlang.search.run_control import RunControl
from srlang.storage.checkpoints import Checkpointer
lazy from srlang.dynamics.ode_search import read_ode_search
lazy from srlang.problem.notices import collect_notes, find_contradictions
lazy from srlang.results.approximation import describe_approximation
lazy from srlang.search.islands import IslandCoordinator


def fit(data: Any, target: Any = None, **options: Any) -> Search:
    """Search for formulas that predict `target`, by default the last column of `data`.

    `data` is a DataFrame, a path, an array, or a list or dict of those with one for each view.
    The options are those of `Search`.
    """
    return Search(data, target, **options).run()


def load(path: str | os.PathLike[str], *, cache: bool = True, **options: Any) -> Any:
    """Load a saved `Search` or `OdeSearch`, to query it or run it further.

    `options` may override the budget, `workers`, `progress`, `memory`, `checkpoint` and `client`.
    With `cache=False`, or if another installation wrote the file, only its portable part is read.
    """
    if not isinstance(path, str | os.PathLike):
        raise SrlangError(f"Give load the path of a saved search, not {type(path).__name__}.")
    return _read_any_search(path, cache, options)


def from_bytes(content: bytes, *, cache: bool = True, **options: Any) -> Any:
    """Load a saved search from a file's content, as `load` does from a path."""
    return _read_any_search(bytes(content), cache, options)


def _read_any_search(source: storage.Source, cache: bool, options: dict[str, Any]) -> Any:
    with storage.open_reader(source) as reader:
        is_ode = "kind" in reader.manifest
    if is_ode:
        return read_ode_search(source, options)
    return Search.from_snapshot(storage.read_search(source, cache, options), options.get("client"))


class Search(RunControl, ResultMethods):
    """A search for formulas, which can be run, stopped, questioned, saved and continued.

    docs/options.md lists the options. Those used most are `constraints`, `rules`, `operators`,
    `max_size`, `evaluations`, `seconds` and `seed`.
    """

    def __init__(self, data: Any, target: Any = None, **options: Any) -> None:
        validated = Options.create(**options)
        # The client stays out of the problem, which models hold and users pickle.
        problem = Problem.build(data, target, validated.replace(client=None))
        self._initialise(storage.Snapshot(Engine(problem)), validated.client)
        _warn_of_contradictions(problem)

    @classmethod
    def from_snapshot(cls, saved: storage.Snapshot, client: Any) -> Self:
        """Return a Search for an engine that was restored from a file."""
        search = cls.__new__(cls)
        search._initialise(saved, client)
        return search

    def _initialise(self, initial: storage.Snapshot, client: Any) -> None:
        super().__init__()
        self.budget: Budget | None = None  # of the run under way, or the last one
        self._load_snapshot(initial, client)

    def _load_snapshot(self, initial: storage.Snapshot, client: Any) -> None:
        checkpoints = Checkpointer(initial.engine.problem.options, cache=client is None)
        engine, self.stop_reason, self._seconds, annotations = checkpoints.resume(initial)
        self.annotations: dict[str, Any] = annotations or {}  # JSON that is saved with it
        self._checkpoints, self._client = checkpoints, client
        self._set_engine(engine)

    def _set_engine(self, engine: Engine) -> None:
        self.engine, self.reporter = engine, Reporter(engine.view)
        self._queries = Queries(engine.view, self.reporter.models)
        self._runner = (
            engine if self._client is None else IslandCoordinator(engine, self._client, self._stop)
        )

    @property
    def problem(self) -> Problem:
        return self.engine.problem

    @property
    def options(self) -> Options:
        options = self.problem.options
        return options if self._client is None else options.replace(client=self._client)

    @property
    def target(self) -> str:
        return self.problem.data.target

    @property
    def features(self) -> tuple[str, ...]:
        return self.problem.data.features

    @property
    def evaluations(self) -> int:
        return self.engine.evaluations

    def run(self, evaluations: int | None = None, seconds: float | None = None) -> Self:
        """Search on for this many more evaluations or seconds; by default, the options' budget.

        What a resumed checkpoint held counts towards the options' budget.
        """
        options, by_default = self.options, evaluations is None and seconds is None
        if not by_default:
            options = options.replace(evaluations=evaluations, seconds=seconds)
        with self.acquire_lock():
            try:
                self._runner.warm_up()
                self.budget = budget = Budget(self.engine, *_get_limits(options))
                budget.needs_result = self._client is None  # a cluster may never give one
                is_unlimited = options.evaluations is None and options.seconds is None
                budget.is_default = is_unlimited and options.method != "exhaustive"
                resumed = self._checkpoints.pop_resumed_work()
                if by_default:
                    budget.charge(resumed)
                with trap_interrupt(self._stop):
                    self._run_budget(budget)
            finally:
                self.was_stopped, self.reporter.is_running = self._stop.is_set(), False
                self._stop.clear()
        return self

    def _run_budget(self, budget: Budget) -> None:
        def after_step() -> None:
            self._seconds = time.monotonic() - start_time
            budget.charge_guides()
            bar.update()
            self._checkpoints.update(self._snapshot)

        def is_over() -> bool:
            return (
                self._stop.is_set() or budget.is_timed_out or budget.is_solved or budget.is_settled
            )

        def should_stop() -> bool:
            return is_over() or budget.is_spent

        self.stop_reason, start_time = None, time.monotonic() - self._seconds
        budget.charge_guides()
        self._checkpoints.start()
        self.reporter.is_running = True
        with closing(ProgressBar(budget, self.options.progress)) as bar:
            while True:
                review_count = find_next_review(self.problem, self.evaluations)
                review_count = review_count if self._client is None else math.inf
                self._runner.advance(min(budget.limit, review_count), should_stop, after_step)
                if is_due := self.evaluations == review_count:
                    self._review(budget)
                if is_over() or not (budget.extend() if budget.is_spent else is_due):
                    break
        self._seconds = time.monotonic() - start_time
        self.stop_reason = budget.get_stop_reason(self._runner.is_exhausted)
        self._checkpoints.save(self._snapshot)

    def _review(self, budget: Budget) -> None:
        problem, is_settled = review_search(self.engine.view, self.reporter)
        budget.is_settled = is_settled and budget.is_default
        if problem is not self.problem:
            self._set_engine(self.engine.rebuild_for(problem))
            self.reporter.is_running = True
            budget.follow(self.engine)

    def revise(self, **changes: Any) -> Self:
        """Replace the `constraints` or `rules`, and re-evaluate the history under them."""
        if other := set(changes) - {"constraints", "rules"}:
            raise SrlangError(f"Only constraints and rules can be revised, not '{min(other)}'.")
        with self.acquire_lock():
            self._set_engine(self.engine.rebuild_for(self.problem.replace_sources(**changes)))
        _warn_of_contradictions(self.problem)
        return self

    def reconfigure(self, **changes: Any) -> Self:
        """Change the options that `load` accepts: the budget, `checkpoint`, `workers`, etc."""
        kept = set(storage.RUNTIME_OPTIONS)
        if {"evaluations", "seconds"} & set(changes):
            kept -= {"evaluations", "seconds"}
        options = {name: getattr(self.options, name) for name in kept} | changes
        saved = storage.read_search(self.to_bytes(), True, options)
        with self.acquire_lock():
            self._load_snapshot(saved, options["client"])
        return self

    def inject(self, formulas: Any) -> Self:
        """Queue a formula, a Model or a list of them for evaluation, as `start` does."""
        with self.acquire_lock():
            self.engine.inject_texts(checked_option("start", formulas) or ())
        return self

    @property
    def notes(self) -> list[str]:
        """Notes for the user, such as dropped columns and contradicted constraints."""
        blocked = [*self.engine.start_notes, *describe_blocking_constraint(self.engine.view)]
        best = self.reporter.get_report().best if self.evaluations else None
        idle = describe_idle_inputs(self.problem.constraints.stated, self.reporter)
        fitted = best.notes + describe_approximation(best) if best else collect_notes(self.problem)
        return [*self._checkpoints.notes, *fitted, *blocked, *idle]

    def save(self, path: str | os.PathLike[str], *, cache: bool = True) -> None:
        """Write all that `srlang.load` needs to continue this search.

        Without the `cache` the file is far smaller, but the continuation is not identical.
        """
        with self.acquire_lock():  # with a client, the e-graphs are on the cluster
            storage.save_search(self._snapshot, path, cache and self._client is None)

    @property
    def _snapshot(self) -> storage.Snapshot:
        return storage.Snapshot(self.engine, self.stop_reason, self._seconds, self.annotations)

    def to_bytes(self, *, cache: bool = True) -> bytes:
        """Return the content that `save` writes."""
        with self.acquire_lock(), io.BytesIO() as file:
            storage.write_search(self._snapshot, file, cache and self._client is None)
            return file.getvalue()

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        return from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return call_presenter("display:format_search", self)

    def _repr_html_(self) -> str:
        return call_presenter("display:render_search", self)


def _get_limits(options: Options) -> tuple[int | None, float | None]:
    """Return the (evaluations, seconds) limits. An enumeration has no default limit."""
    if options.method == "exhaustive":
        return options.evaluations, options.seconds
    return options.budget


def _warn_of_contradictions(problem: Problem) -> None:
    for message in find_contradictions(problem):
        warnings.warn(message, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))
