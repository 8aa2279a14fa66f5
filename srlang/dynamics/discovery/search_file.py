"""A saved search for differential equations, in the container of every saved search."""

from dataclasses import asdict, fields, replace
from typing import IO, Any, NamedTuple

import numpy as np

from srlang.dynamics.discovery.equation import Equation
from srlang.dynamics.discovery.ode_problem import OdeProblem
from srlang.dynamics.discovery.system_evidence import Forms, SystemCandidate, list_parameters
from srlang.dynamics.discovery.system_search import SearchProgress, SystemSearch
from srlang.dynamics.trajectories import MAX_STATES, Trajectories
from srlang.expr.expression import Expr, Op, from_postorder
from srlang.expr.tape import get_arity
from srlang.language.statements import ConstraintSet, RuleSet
from srlang.problem.options import Options
from srlang.search.budget import RunStopReason
from srlang.storage.container import ZipReader, ZipWriter, get_entry, require
from srlang.storage.manifest import STORED_OPTIONS, read_passages, serialise_passage

KIND = "differential equations"
_SYSTEMS, _MAX_SAVED_SOLUTIONS = "systems.json", 32
_ARRAYS = "times", "values", "input_values", "offsets", "view_of_run", "source_rows", "sigma"
_LABELS = "states", "inputs", "run_names", "view_names", "notes"


class OdeSnapshot(NamedTuple):
    search: SystemSearch
    stop_reason: RunStopReason | None = None
    annotations: dict[str, Any] | None = None


def serialise_problem(problem: OdeProblem) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the manifest's entries for `problem`, and its arrays by name."""
    data = {each.name: getattr(problem.trajectories, each.name) for each in fields(Trajectories)}
    arrays = {name: data.pop(name) for name in _ARRAYS}
    entries = {
        "kind": KIND,
        "data": data | {"stated_units": dict(data["stated_units"])},
        "order": problem.variables.order,
        "options": {name: getattr(problem.options, name) for name in STORED_OPTIONS},
        "rules": [*map(serialise_passage, problem.options.rules.passages)],
        "constraints": [*map(serialise_passage, problem.constraints.passages)],
    }
    return entries, {name: array for name, array in arrays.items() if array is not None}


def write_ode_search(saved: OdeSnapshot, file: IO[bytes]) -> None:
    search, archive = saved.search, saved.search.archive
    entries, arrays = serialise_problem(search.problem)
    entries["progress"] = asdict(replace(search.progress, evaluations=search.evaluations))
    solved = [*dict.fromkeys(filter(None, [archive.get_best(), *archive.iter_ranked()]))]
    solved, records = solved[:_MAX_SAVED_SOLUTIONS], []
    for forms, candidate in archive.candidates.items():
        origin = [[_serialise_form(form), values] for form, values in archive.origins[forms]]
        records.append({"forms": [*map(_serialise_form, forms)], "origin": origin})
        if candidate:
            records[-1] |= {
                "log_posterior": candidate.log_posterior,
                "loss": candidate.loss,
                "solution": solved.index(candidate) if candidate in solved else 0,
            } | {name: getattr(candidate, name).tolist() for name in ("values", "widths", "scales")}
    with ZipWriter(file) as writer:
        writer.write_manifest(
            entries | {"stop_reason": saved.stop_reason, "annotations": saved.annotations or None}
        )
        for name, array in arrays.items():
            writer.write_array(f"data/{name}", array)
        writer.write_json(_SYSTEMS, records)
        writer.write_array("solutions", np.array([each.states for each in solved], float))


def _serialise_form(form: Expr) -> list[tuple[str, str, float]]:
    return [(node.op.name, node.name, node.value) for node in form.iter_nodes()]


def read_ode_problem(reader: ZipReader, changes: dict[str, Any]) -> OdeProblem:
    """Return the saved problem, with the options in `changes` replaced."""
    manifest = reader.manifest
    require(manifest.get("kind") == KIND, "its kind of search is unknown")
    stored, data = get_entry(manifest, "options", dict), get_entry(manifest, "data", dict)
    require(set(stored) <= set(STORED_OPTIONS), "it has an unknown option")
    sources = {
        "rules": RuleSet((), read_passages(reader, "rules")),
        "constraints": ConstraintSet(passages=read_passages(reader, "constraints")),
    }
    options = Options.create(**stored | changes | sources)
    return OdeProblem.build(
        _read_trajectories(reader, data), options, get_entry(manifest, "order", int)
    )


def _read_trajectories(reader: ZipReader, data: dict[str, Any]) -> Trajectories:
    item_types = {"run_names": str | float | int, "view_names": str | float | int}
    labels = {n: tuple(get_entry(data, n, list, item_types.get(n, str))) for n in _LABELS}
    times = reader.read_array("data/times", np.float64, None)
    shape, run_count = (len(times), len(labels["states"])), len(labels["run_names"])
    trajectories = Trajectories(
        time_name=get_entry(data, "time_name", str),
        times=times,
        values=reader.read_array("data/values", np.float64, *shape),
        input_values=reader.read_array(
            "data/input_values", np.float64, len(times), len(labels["inputs"])
        ),
        offsets=reader.read_array("data/offsets", np.int64, run_count + 1),
        view_of_run=reader.read_array("data/view_of_run", np.int64, run_count),
        source_rows=reader.read_array("data/source_rows", np.int64, len(times)),
        sigma=reader.read_array("data/sigma", np.float64, *shape)
        if reader.has_member("data/sigma.npy")
        else None,
        time_origin=get_entry(data, "time_origin", str | None),
        stated_units=get_entry(data, "stated_units", dict),
        **labels,
    )
    offsets, views = trajectories.offsets, np.unique(trajectories.view_of_run).tolist()
    is_partition = offsets[0] == 0 and offsets[-1] == len(times) and (np.diff(offsets) > 0).all()
    require(run_count and is_partition and 0 < shape[1] <= MAX_STATES, "its runs are inconsistent")
    require(views == [*range(len(labels["view_names"]) or 1)], "its views are inconsistent")
    is_sorted = all((np.diff(times[rows]) >= 0).all() for rows in trajectories.run_slices)
    is_finite = np.isfinite(times).all() and np.isfinite(trajectories.input_values).all()
    require(is_sorted and is_finite, "its times or inputs are invalid")
    return trajectories


def restore_ode_search(reader: ZipReader, problem: OdeProblem) -> OdeSnapshot:
    """Restore the file's search. `problem` may differ from the file's in runtime options only."""
    search, manifest = SystemSearch(problem), reader.manifest
    stored = get_entry(manifest, "progress", dict)
    progress = {each.name: get_entry(stored, each.name, int) for each in fields(SearchProgress)}
    require(min(progress.values()) >= 0, "its counts are out of range")
    search.progress, archive = SearchProgress(**progress), search.archive  # type: ignore[arg-type]
    solutions = reader.read_array("solutions", np.float64, ...)
    records = reader.read_json(_SYSTEMS)
    with reader.wrap_errors(_SYSTEMS):
        for record in records:
            forms = _read_forms(record["forms"], problem)
            origin = zip(
                _read_forms([f for f, _ in record["origin"]], problem),
                record["origin"],
                strict=True,
            )
            archive.origins[forms] = [
                Equation(form, {n: float(values[n]) for n in form.get_names(Op.SHARED)})
                for form, (_, values) in origin
            ]
            archive.candidates[forms] = None
            if "values" in record:
                count, scorer = len(list_parameters(forms)), archive.scorer
                archive.candidates[forms] = SystemCandidate(
                    forms,
                    np.array(record["values"], float).reshape(scorer.view_count, count),
                    float(record["log_posterior"]),
                    float(record["loss"]),
                    np.zeros((scorer.view_count, count, 0)),
                    np.array(record["widths"], float).reshape(count),
                    np.array(record["scales"], float).reshape(len(scorer.data.states)),
                    solutions[record["solution"]].reshape(scorer.data.values.shape),
                )
    reason = get_entry(manifest, "stop_reason", str | None)
    require(reason in (None, *RunStopReason), "its stop reason is unknown")
    annotations = get_entry(manifest, "annotations", dict | None)
    return OdeSnapshot(search, None if reason is None else RunStopReason(reason), annotations)


def _read_forms(documents: list[Any], problem: OdeProblem) -> Forms:
    forms = []
    for nodes in documents:
        form = from_postorder(
            (Op[op], get_arity(Op[op]), str(name), float(value)) for op, name, value in nodes
        )
        is_complete = all(len(node.args) == get_arity(node.op) for node in form.iter_nodes())
        is_known = {*form.get_names()} <= {*problem.variables.names} and not form.get_names(Op.HOLE)
        require(is_complete and is_known and form.size == len(nodes), "an equation is malformed")
        forms.append(form)
    require(len(forms) == len(problem.variables.states), "a system lacks an equation")
    return tuple(forms)
