"""A search for differential equations as text and HTML."""

from html import escape

from srlang.dynamics.ode_search import OdeSearch
from srlang.expr.printing import quote_name
from srlang.ui.display import (
    CANDIDATES_TITLE,
    DECISIVE_PROBABILITY,
    STOP_REASONS,
    escape_text,
    explain_no_best,
    format_count,
    format_percentage,
    render_line,
    render_math,
    render_notes,
    render_table,
)
from srlang.ui.system_display import format_system, render_system


def format_ode_search(search: OdeSearch) -> str:
    """Return the text that `print` shows."""
    notes = "\n".join(f"Note: {note}" for note in search.notes)
    return "\n\n".join(filter(None, [format_ode_result(search), explain_no_best(search), notes]))


def format_ode_result(search: OdeSearch) -> str:
    """Return the best system, if any, the other candidates and the problem."""
    candidates, parts = search.candidates, [_describe_doubt(search)]
    for best in candidates[:1]:
        title = f"* Best, with a probability of {format_percentage(best.probability)}:"
        parts.append("\n    ".join([title, *format_system(best, with_notes=False).splitlines()]))
    lines = [
        f"{format_percentage(system.probability) if index == 0 else '':>4}  {equation}"
        for system in candidates[1:]
        for index, equation in enumerate(system.format_equations())
    ]
    parts.append("\n    ".join([CANDIDATES_TITLE, *lines]) if lines else "")
    return "\n\n".join(filter(None, [*parts, _describe_problem(search)]))


def _describe_doubt(search: OdeSearch) -> str:
    best = search.report.best
    if best is None or (best.probability or 0) >= DECISIVE_PROBABILITY:
        return ""
    return (
        "No system stands out. The best one's band allows for the others, and a run from another "
        "initial state would tell them apart."
    )


def _describe_problem(search: OdeSearch) -> str:
    data = search.problem.trajectories
    states, inputs = (", ".join(map(quote_name, x)) for x in (search.states, search.inputs))
    stop = f"; stopped: {STOP_REASONS[search.stop_reason]}" if search.stop_reason else ""
    return (
        f"States: {states}. {f'Inputs: {inputs}. ' if inputs else ''}"
        f"{format_count(len(data.times), 'row')} in {format_count(data.run_count, 'run')}.\n"
        f"{format_count(search.evaluations, 'evaluation')}{stop}."
    )


def render_ode_search(search: OdeSearch) -> str:
    candidates = search.candidates
    parts = [render_line(f"<b>{doubt}</b>")] if (doubt := _describe_doubt(search)) else []
    if candidates:
        parts.append(render_system(candidates[0], with_notes=False))
    else:
        parts.append(render_line(escape_text(explain_no_best(search))))
    if others := candidates[1:]:
        rows = [[escape(format_percentage(x.probability)), render_math(x.latex())] for x in others]
        parts += [render_line(f"<b>{CANDIDATES_TITLE}</b>"), render_table((), rows, numeric=1)]
    parts += [render_line(escape_text(_describe_problem(search))), render_notes(search.notes)]
    return f"<div>{''.join(parts)}</div>"
