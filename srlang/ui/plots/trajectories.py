"""Plots of a system of differential equations: against time, and in its phase space."""

from typing import Any

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.scenario import read_scenario
from srlang.dynamics.simulation_bands import solve_sensitivities
from srlang.dynamics.system import OdeSystem
from srlang.errors import SrlangError, suggest_name
from srlang.expr.operators import evaluate
from srlang.ui.plots.axes import (
    DATA,
    MAX_VIEWS,
    MODEL,
    REFERENCE,
    Axes,
    add_legend,
    prepare_axes,
    set_caption,
    set_labels,
)

_CURVE_POINTS, _MAX_POINTS, _FLOW_POINTS = 600, 5000, 30
_MAX_SIZE_RATIO = 10  # states that differ by more get a panel each


def plot_trajectories(system: OdeSystem, ax: Axes | None = None, figure: Any = None) -> Axes:
    """The measurements and the solution against time, with its 95% confidence band.

    With one run, each state has a colour. With several, each state has a panel and each run a
    colour, unless `ax` is given. They are drawn in `figure`, if any. The first is returned.
    """
    data, runs = system.trajectories, system.run_indices[:MAX_VIEWS]
    states = range(len(system.states))
    sizes = np.abs(system.fit.predictions[:, states]).max(axis=0)
    has_panels = ax is None and (len(runs) > 1 or sizes.max() > _MAX_SIZE_RATIO * sizes.min())
    if has_panels:
        panels = _make_panels(len(states), figure)
    else:
        panels = [prepare_axes(figure.subplots() if figure else ax)] * len(states)
    entries: dict[str, Any] = {}
    for position, run in enumerate(runs):
        (times, curves), rows = _solve_run(system, run), _thin_rows(system, run)
        is_linked = system.fit.segments.is_linked.any()
        band = None if is_linked else system.simulate_interval(times, run=data.run_names[run])
        for state, panel in zip(states, panels, strict=True):
            name, colour = data.states[state], f"C{position if has_panels else state}"
            is_hidden = name in data.hidden_states
            _draw_points(panel, data.times[rows], data.values[rows, state], colour)
            (line,) = panel.plot(times, curves[:, state], "--" if is_hidden else "-", color=colour)
            if band is not None:
                limits, ends = panel.dataLim.frozen(), [side[name].to_numpy() for side in band]
                panel.fill_between(times, *ends, color=colour, alpha=0.2, linewidth=0)
                panel.dataLim.set(limits)  # a wide band must not flatten the curves
            label = f"{name} (hidden)" if is_hidden else name
            entries.setdefault(str(data.run_names[run]) if has_panels else label, line)
            set_labels(panel, "", label if has_panels or len(states) == 1 else "")
    set_labels(
        panels[-1], data.time_name + " (s)" * bool(data.time_origin), panels[-1].get_ylabel()
    )
    panels[-1].locator_params(axis="x", nbins=6)
    if len(runs) < len(system.run_indices):
        set_caption(panels[0], f"the first {len(runs)} of {len(system.run_indices):,} runs")
    if len(entries) > 1:
        add_legend(panels[0], [(line, label) for label, line in entries.items()])
    return panels[0]


def _make_panels(count: int, figure: Any) -> list[Axes]:
    if figure is None:
        figure = (first := prepare_axes(None)).figure
        first.remove()
    figure.set_figheight(max(3.6, 1.7 * count))
    return [*map(prepare_axes, figure.subplots(count, sharex=True, squeeze=False)[:, 0])]


def _thin_rows(system: OdeSystem, run: int) -> slice:
    rows = system.trajectories.run_slices[run]
    return slice(rows.start, rows.stop, (rows.stop - rows.start) // _MAX_POINTS + 1)


def _draw_points(ax: Axes, x: Array, y: Array, colour: str) -> Any:
    is_dense = len(x) > 100
    size, alpha = (2.5, 0.4) if is_dense else (4.5, 0.8)
    return ax.plot(x, y, "o", color=colour, markersize=size, alpha=alpha, markeredgewidth=0)[0]


def _solve_run(system: OdeSystem, run: int) -> tuple[Array, Array]:
    """Return times and the fitted solution there, finely enough for a smooth curve."""
    data, rows = system.trajectories, _thin_rows(system, run)
    times = data.times[rows]
    if len(times) > _CURVE_POINTS or system.fit.segments.is_linked.any():
        return times, system.fit.predictions[rows]
    times = np.linspace(times[0], times[-1], _CURVE_POINTS)
    scenario = read_scenario(system, times, None, None, data.run_names[run], None)
    return times, solve_sensitivities(system, scenario)[-1]


def plot_phase(
    system: OdeSystem, x: str | None = None, y: str | None = None, ax: Axes | None = None
) -> Axes:
    """The solution in the plane of two states, with the flow if those two determine it."""
    data, variables = system.trajectories, system.variables
    for name in (name for name in (x, y) if name is not None and name not in data.states):
        raise SrlangError(f"{name!r} is no state. {suggest_name(str(name), data.states)}")
    ax = prepare_axes(ax)
    if len(data.states) == 1:
        return _plot_phase_line(system, ax)
    x = x or next(name for name in data.states if name != y)
    y = y or variables.velocities.get(x) or next(name for name in data.states if name != x)
    columns, runs = [*map(data.states.index, (x, y))], system.run_indices[:MAX_VIEWS]
    entries = []
    for position, run in enumerate(runs):
        curve, rows = _solve_run(system, run)[1][:, columns].T, _thin_rows(system, run)
        colours = (DATA, MODEL) if len(runs) == 1 else (f"C{position}",) * 2
        measured = data.values[rows][:, columns]
        points = _draw_points(ax, measured[:, 0], measured[:, 1], colours[0])
        (line,) = ax.plot(*curve, color=colours[1], linewidth=1.2)
        (start,) = ax.plot(*curve[:, 0], "s", color=colours[1], markeredgecolor="white")
        if len(runs) > 1:
            entries.append((line, str(data.run_names[run])))
        else:
            is_measured = data.is_measured[:, columns].all(axis=1).any()
            entries += [
                *[(points, "data")] * int(is_measured),
                (line, "solution"),
                (start, "start"),
            ]
    rates = variables.to_first_order(system.exprs)
    if (
        x != y
        and not system.view_names
        and {*rates[x].get_names(), *rates[y].get_names()} <= {x, y}
    ):
        limits = ax.get_xlim(), ax.get_ylim()
        grid = np.meshgrid(*(np.linspace(low, high, _FLOW_POINTS) for low, high in limits))
        point = dict(zip((x, y), grid, strict=True))
        flow = [np.ma.masked_invalid(evaluate(rates[name], point) + 0 * grid[0]) for name in (x, y)]
        ax.streamplot(*grid, *flow, color="0.8", linewidth=0.6, density=0.8, zorder=0)
        ax.set(xlim=limits[0], ylim=limits[1])
    set_labels(ax, x, y)
    add_legend(ax, entries)
    ax.get_legend().set_loc("upper right")  # a search among the streamlines would be slow
    return ax


def _plot_phase_line(system: OdeSystem, ax: Axes) -> Axes:
    """The rate of the only state against it, with the inputs at their medians."""
    data, (state,) = system.trajectories, system.states
    grid = np.linspace(*system.data_ranges[state], _CURVE_POINTS)
    medians = zip(data.inputs, np.median(data.input_values, axis=0), strict=True)
    held = {name: value for name, value in medians if name in system.forms[state].get_names()}
    ax.axhline(0, color=REFERENCE, linewidth=0.8)
    rates = [system.bind_parameters(values)[state] for values in system.values[:MAX_VIEWS]]
    lines = [ax.plot(grid, evaluate(rate, held | {state: grid}) + 0 * grid)[0] for rate in rates]
    add_legend(ax, list(zip(lines, map(str, system.view_names), strict=False)))
    if held:
        set_caption(ax, "at " + ", ".join(f"{name} = {value:.4g}" for name, value in held.items()))
    set_labels(ax, state, f"{state}'")
    return ax
