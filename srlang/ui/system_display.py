"""Systems of differential equations as text and HTML."""

from srlang.dynamics.system import OdeSystem
from srlang.dynamics.system_notes import is_exact_fit
from srlang.expr.printing import format_number
from srlang.ui.display import (
    escape_text,
    format_percentage,
    format_verdict,
    render_line,
    render_math,
    render_notes,
    render_table,
    render_verdicts,
)

_MAX_LISTED_VIEWS = 20


def format_system_error(system: OdeSystem) -> str:
    if is_exact_fit(system):
        return "exact, up to the solver's tolerance"
    return "RMSE " + ", ".join(f"{error:.3g} in {state}" for state, error in system.rmse.items())


def _format_parameter_rows(system: OdeSystem) -> list[tuple[str, list[str]]]:
    """Return each view's name and values, or for `refit_ode` the values with standard errors."""
    if system.view_names:
        rows = [
            (str(view), [format_number(value, system.digits) for value in values])
            for view, values in zip(
                system.view_names[:_MAX_LISTED_VIEWS], system.values, strict=False
            )
        ]
        rest = len(system.view_names) - len(rows)
        return rows + [(f"{rest:,} more views", ["…"] * len(system.params))] * (rest > 0)
    if system.probability is not None:
        return []
    pairs = zip(system.params.values(), system.standard_errors.values(), strict=True)
    return [
        ("", [f"{format_number(value, system.digits)} ± {error:.2g}" for value, error in pairs])
    ]


def format_system(system: OdeSystem, with_notes: bool = True) -> str:
    details = [format_system_error(system)]
    for view, cells in _format_parameter_rows(system) if system.params else ():
        pairs = ", ".join(map("{} = {}".format, system.params, cells))
        details.append(f"{view}: {pairs}" if view else pairs)
    details += map(format_verdict, system.verdicts)
    notes = [f"Note: {note}" for note in system.notes] if with_notes else []
    return "\n".join([*system.format_equations(), *(f"    {line}" for line in details), *notes])


def render_system(system: OdeSystem, with_notes: bool = True) -> str:
    facts = [escape_text(format_system_error(system))]
    if system.probability is not None:
        facts.append(escape_text(f"probability {format_percentage(system.probability)}"))
    if system.verdicts:
        facts.append("feasible" if system.feasible else "<b>not feasible</b>")
    parts = [
        render_line(render_math(system.latex()), "font-size:115%;overflow-x:auto;padding:0.3em 0"),
        render_line(" · ".join(facts)),
    ]
    if system.params and (rows := _format_parameter_rows(system)):
        header = ["view" * bool(system.view_names), *map(escape_text, system.params)]
        cells = [[escape_text(view), *values] for view, values in rows]
        parts.append(render_table(header, cells, numeric=len(header)))
    if system.verdicts:
        parts.append(render_verdicts(system.verdicts))
    return f"<div>{''.join(parts)}{render_notes(system.notes if with_notes else ())}</div>"
