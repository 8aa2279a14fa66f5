"""`fit_ode` and `OdeSearch`: the search for differential equations, as users see it."""

import io
import json
import math
import os
import time as clock
import warnings
from collections.abc import Mapping
from contextlib import closing
from typing import Any, Self

import numpy as np
import pandas as pd
lazy from tqdm.auto import tqdm

from srlang.dynamics.discovery.ode_problem import OdeProblem
from srlang.dynamics.discovery.search_file import (
    KIND,
    OdeSnapshot,
    read_ode_problem,
    restore_ode_search,
    serialise_problem,
    write_ode_search,
)
from srlang.dynamics.discovery.system_report import SystemReport
from srlang.dynamics.discovery.system_search import SystemSearch
from srlang.dynamics.system import OdeSystem
from srlang.dynamics.trajectories import read_trajectories
from srlang.errors import SrlangError
from srlang.presentation import call_presenter
from srlang.problem.options import ODE_UNSUPPORTED_OPTIONS, SPECS, Options
from srlang.search.budget import RunStopReason, trap_interrupt
from srlang.search.run_control import RunControl
from srlang.storage import RUNTIME_OPTIONS, Source, complete_changes, open_reader
from srlang.storage.atomic import replace_atomically
from srlang.storage.container import resolve_save_path
lazy from srlang.proving.systems.conserved_sums import suggest_conservation

DEFAULT_OPERATORS = f"{SPECS['operators'].default} abs"  # as in quadratic drag


def fit_ode(
    data: Any,
    time: Any = "t",
    states: Any = None,
    inputs: Any = None,
    run: Any = None,
    order: int = 1,
    **options: Any,
) -> OdeSearch:
    """Search for differential equations whose solutions follow the trajectories in `data`.

    `states` are by default all columns of numbers without another role. `inputs` drive the system,
    and `run` separates experiments. With `order=2`, the equations give second derivatives. The
    options are those of `fit`. See docs/dynamics.md.
    """
    return OdeSearch(data, time, states, inputs, run, order, **options).run()


def read_ode_search(source: Source, options: Mapping[str, Any] | None = None) -> OdeSearch:
    """Load a saved search, with the runtime options in `options` replaced."""
    changes = complete_changes(dict(options or {}))
    with open_reader(source) as reader, reader.label_errors():
        saved = restore_ode_search(reader, read_ode_problem(reader, changes | {"client": None}))
    search = OdeSearch.__new__(OdeSearch)
    search._initialise(saved, changes.get("client"))
    return search


class OdeSearch(RunControl):
    """A search for differential equations, which can be run, stopped, revised and saved."""

    def __init__(
        self,
        data: Any,
        time: Any = "t",
        states: Any = None,
        inputs: Any = None,
        run: Any = None,
        order: int = 1,
        **options: Any,
    ) -> None:
        validated = Options.create(**{"operators": DEFAULT_OPERATORS} | options)
        for name, advice in ODE_UNSUPPORTED_OPTIONS.items():
            if getattr(validated, name) != SPECS[name].default:
                raise SrlangError(f"Option '{name}' does not apply to fit_ode. {advice}")
        trajectories = read_trajectories(
            data, time, states, inputs, run, validated.view, validated.sigma
        )
        problem = OdeProblem.build(trajectories, validated.replace(client=None), order)
        self._initialise(OdeSnapshot(SystemSearch(problem)), validated.client)

    def _initialise(self, initial: OdeSnapshot, client: Any) -> None:
        super().__init__()
        self.fraction_spent = 0.0  # of the budget of the run under way
        self._client = client
        self._notes: list[str] = []
        self._resumed_evaluations = 0
        self._search, self.stop_reason, annotations = self._resume_checkpoint(initial)
        self.annotations: dict[str, Any] = annotations or {}  # JSON that is saved with it
        self._publish()

    def _publish(self) -> None:
        """Replace the report, which other threads may read while the search runs."""
        self.report = SystemReport(self.problem, self._search.archive)

    @property
    def problem(self) -> OdeProblem:
        return self._search.problem

    @property
    def options(self) -> Options:
        return self.problem.options.replace(client=self._client)

    @property
    def states(self) -> tuple[str, ...]:
        return self.problem.variables.states

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.problem.variables.inputs

    @property
    def evaluations(self) -> int:
        """The number of fits so far: of single equations, and of systems by integration."""
        return self._search.evaluations

    def run(self, evaluations: int | None = None, seconds: float | None = None) -> Self:
        """Search on for this many more evaluations or seconds; by default, the options' budget.

        Without any limit, the search goes on until more of it is unlikely to change `best`.
        """
        options, resumed = self.options, self._resumed_evaluations
        if evaluations is not None or seconds is not None:
            options, resumed = options.replace(evaluations=evaluations, seconds=seconds), 0
        with self.acquire_lock():
            try:
                self._resumed_evaluations = 0
                with trap_interrupt(self._stop):
                    self._run_budget(options, resumed)
            finally:
                self.was_stopped = self._stop.is_set()
                self._stop.clear()
                self._publish()
        return self

    def _run_budget(self, options: Options, resumed: int) -> None:
        search, start_time = self._search, clock.monotonic()
        first = self.evaluations - resumed
        allowed, seconds = options.evaluations or math.inf, options.seconds or math.inf
        is_default = allowed == seconds == math.inf
        first_cycle = 0 if resumed else search.progress.cycle
        saved_time, self.stop_reason = start_time, None

        def should_stop() -> bool:
            is_timed_out = clock.monotonic() - start_time >= seconds
            return self._stop.is_set() or (is_timed_out and bool(search.archive.candidates))

        def find_stop_reason() -> RunStopReason | None:
            if should_stop():
                return RunStopReason.INTERRUPTED if self._stop.is_set() else RunStopReason.SECONDS
            if is_default:
                return search.find_stop_reason(first_cycle)
            return RunStopReason.EVALUATIONS if self.evaluations - first >= allowed else None

        search.client, search.should_stop = self._client, should_stop
        bar = tqdm(total=1.0, leave=False, delay=0.5, disable=not options.progress,
                   bar_format="{percentage:3.0f}% {bar} {desc}")  # fmt: skip
        with closing(bar):
            while not (reason := find_stop_reason()):
                search.run_step(first + allowed - self.evaluations)
                self._publish()
                now, before = clock.monotonic(), self.fraction_spent * (bar.n > 0)
                spent = max((self.evaluations - first) / allowed, (now - start_time) / seconds)
                self.fraction_spent = before + (1 - before) / 4 if is_default else min(spent, 1.0)
                bar.set_description_str(f"{self.evaluations:,} formulas", refresh=False)
                bar.update(self.fraction_spent - bar.n)
                if now - saved_time >= options.checkpoint_seconds:
                    self._write_checkpoint()
                    saved_time = clock.monotonic()
            bar.n = bar.total  # a notebook keeps an unfinished bar, in red
        search.should_stop, self.stop_reason = bool, reason
        self._write_checkpoint()

    def revise(self, **changes: Any) -> Self:
        """Replace the `constraints` or `rules`, and re-evaluate the best systems under them."""
        if other := set(changes) - {"constraints", "rules"}:
            raise SrlangError(f"Only constraints and rules can be revised, not '{min(other)}'.")
        with self.acquire_lock():
            self._search = self._search.rebuild_for(self.problem.replace_sources(**changes))
            self._publish()
        return self

    def reconfigure(self, **changes: Any) -> Self:
        """Change the options that `load` accepts: the budget, `checkpoint`, `workers`, etc."""
        kept = {name: getattr(self.options, name) for name in RUNTIME_OPTIONS}
        other = read_ode_search(self.to_bytes(), kept | complete_changes(changes))
        with self.acquire_lock():
            self._search, self._client = other._search, other._client
            self._publish()
        return self

    @property
    def best(self) -> OdeSystem:
        """The most probable feasible system."""
        if (best := self.report.best) is not None:
            return best
        if self.evaluations == 0:
            raise SrlangError("No system has been evaluated yet. Call run() first.")
        if (nearest := self.report.get_least_infeasible()) is None:
            raise SrlangError(
                "No system so far can be integrated along the data. Run for longer, add operators, "
                "or check that the states and the time are the right columns."
            )
        lines = [f"  {v.statement}  ({v.status}: {v.reason})" for v in nearest.verdicts if not v]
        raise SrlangError(
            f"No feasible system was found in {self.evaluations:,} evaluations. These constraints "
            "are not proved for the most probable one:\n" + "\n".join(lines) + "\nRun for longer, "
            "or relax a constraint."
        )

    @property
    def candidates(self) -> list[OdeSystem]:
        """`best`, then up to four systems that are at least a twentieth as probable."""
        return list(self.report.candidates)

    @property
    def posterior(self) -> pd.DataFrame:
        """Each family of systems with its probability, the most probable first."""
        return _tabulate(self.report.systems, ["formula", "probability", "complexity", "loss"])

    @property
    def models(self) -> list[OdeSystem]:
        """The front's systems, simplest first."""
        return list(self.report.front)

    @property
    def front(self) -> pd.DataFrame:
        """Each system that fits better than all simpler ones that were tried."""
        report = self.report
        table = _tabulate(report.front, ["size", "complexity", "loss", "formula", "feasible"])
        return table.assign(best=[system is report.best for system in report.front])

    @property
    def notes(self) -> list[str]:
        """Notes for the user, such as dropped columns and sums that the data conserve."""
        data, best = self.problem.trajectories, self.report.best
        constraints = self.problem.constraints
        offer = suggest_conservation(data.states, data.values, data.offsets, constraints)
        notes = [*self._notes, *(best.notes if best else data.notes)]
        return notes + [offer] * (offer is not None and self.problem.variables.order == 1)

    def save(self, path: str | os.PathLike[str], *, cache: bool = True) -> None:
        """Write all that `srlang.load` needs to continue this search. It has no `cache`."""
        with self.acquire_lock(), replace_atomically(resolve_save_path(path)) as file:
            write_ode_search(self._snapshot, file)

    def to_bytes(self, *, cache: bool = True) -> bytes:
        """Return the content that `save` writes."""
        with self.acquire_lock(), io.BytesIO() as file:
            write_ode_search(self._snapshot, file)
            return file.getvalue()

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        return read_ode_search, (self.to_bytes(),)

    @property
    def _snapshot(self) -> OdeSnapshot:
        return OdeSnapshot(self._search, self.stop_reason, self.annotations)

    def _resume_checkpoint(self, initial: OdeSnapshot) -> OdeSnapshot:
        """Return the checkpoint's search if it is further on. Raise if it is another search."""
        problem = initial.search.problem
        path = problem.options.checkpoint and resolve_save_path(problem.options.checkpoint)
        if not path or not path.exists() or not path.stat().st_size:
            return initial
        with open_reader(path) as reader:
            with reader.label_errors():
                is_ode = reader.manifest.get("kind") == KIND
                is_same = is_ode and _is_same_problem(read_ode_problem(reader, {}), problem)
                saved = restore_ode_search(reader, problem) if is_same else None
            if saved is None:
                raise SrlangError(
                    f"The checkpoint '{problem.options.checkpoint}' holds another search. To keep "
                    "it, choose another name for this one's checkpoint. To start again, delete the "
                    "file. To continue that search, load the file."
                )
        if (extra := saved.search.evaluations - initial.search.evaluations) <= 0:
            return initial
        self._resumed_evaluations = extra
        self._notes.append(
            f"Resumed from the checkpoint '{problem.options.checkpoint}', which held "
            f"{saved.search.evaluations:,} evaluations."
        )
        return saved

    def _write_checkpoint(self) -> None:
        """On failure only warn, so that the search is not lost."""
        if (path := self.problem.options.checkpoint) is not None:
            try:
                with replace_atomically(resolve_save_path(path)) as file:
                    write_ode_search(self._snapshot, file)
            except SrlangError as error:
                warnings.warn(f"A checkpoint failed; the search is kept. {error}", stacklevel=2)

    def plot_fit(self, ax: Any = None) -> Any:
        return self.best.plot_fit(ax)

    def plot_phase(self, x: str | None = None, y: str | None = None, ax: Any = None) -> Any:
        return self.best.plot_phase(x, y, ax)

    def __repr__(self) -> str:
        return call_presenter("ode_search_display:format_ode_search", self)

    def _repr_html_(self) -> str:
        return call_presenter("ode_search_display:render_ode_search", self)


def _tabulate(systems: list[OdeSystem], columns: list[str]) -> pd.DataFrame:
    def get_cell(system: OdeSystem, column: str) -> object:
        if column != "formula":
            return getattr(system, column)
        name_equation = system.variables.format_equation_name
        return "; ".join(f"{name_equation(x)} = {text}" for x, text in system.formulas.items())

    return pd.DataFrame([[get_cell(each, c) for c in columns] for each in systems], columns=columns)


def _is_same_problem(stored: OdeProblem, current: OdeProblem) -> bool:
    """Return whether the two differ in runtime options only."""
    documents, arrays = zip(*map(serialise_problem, (stored, current)), strict=True)
    for document in documents:
        document["options"] = {
            k: v for k, v in document["options"].items() if k not in RUNTIME_OPTIONS
        }
    return (
        json.dumps(documents[0]) == json.dumps(documents[1])
        and arrays[0].keys() == arrays[1].keys()
        and all(np.array_equal(arrays[0][n], arrays[1][n], equal_nan=True) for n in arrays[0])
    )
