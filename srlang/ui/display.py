"""Searches, models, verdicts and source as text and HTML.

The HTML has inline styles only and takes its colours from the page, so that it reads in any theme,
and in a saved notebook that is not trusted.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape

import numpy as np
lazy from pygments import highlight
lazy from pygments.formatters import HtmlFormatter

from srlang.data.dataset import TargetKind
from srlang.errors import SrlangError
from srlang.expr.latex import name_to_latex, to_latex
from srlang.expr.printing import format_number, quote_name, to_text
from srlang.models.symbols import get_column_symbols, substitute_symbols
lazy from srlang.api import Search
lazy from srlang.dynamics.ode_search import OdeSearch
lazy from srlang.language import lexer
lazy from srlang.language.statements import ConstraintSet, RuleSet
lazy from srlang.models.model import Model
lazy from srlang.proving.constraints.verdict import Verdict
lazy from srlang.results.front import Report
lazy from srlang.results.model_diagnostics import is_exact

DIGITS = 4
_MAX_LISTED = 20  # inputs, or views
_MAX_LISTED_OF_POPULATION = 3
_BADGES = {"proved": ("✓", "#2e7d32"), "violated": ("✗", "#c62828"), "unknown": ("?", "#9a6700")}
STOP_REASONS = {
    "evaluations": "the budget of evaluations is spent",
    "seconds": "the time is up",
    "exhausted": "every formula of this size has been tried",
    "solved": "an exact formula was found",
    "settled": "the probabilities have settled",
    "interrupted": "interrupted",
}
CANDIDATES_TITLE = "Other candidates, with their probabilities:"
DECISIVE_PROBABILITY = 0.5


def format_search(search: Search) -> str:
    """Return the text that `print` shows. Equal searches give equal text."""
    notes = "\n".join(f"Note: {note}" for note in search.notes)
    return "\n\n".join(filter(None, [format_result(search), explain_no_best(search), notes]))


def format_result(search: Search) -> str:
    """Return the best model, if any, the other candidates, a short front and the problem."""
    report, parts = search.reporter.get_report(), list[str]()
    if report.best:
        parts += filter(None, [describe_doubt(report), f"* Best: {format_model(report.best)}"])
    if others := report.candidates[1:]:
        lines = [
            f"{format_probability(m):>4}  {format_formula(m)}   ({format_error(m)})" for m in others
        ]
        parts.append("\n    ".join([CANDIDATES_TITLE, *lines]))
    if models := report.short_front:
        header, *rows = format_front(search, models)
        marks = ["*" if model is report.best else " " for model in models]
        lines = [f"  {header}", *map("{} {}".format, marks, rows), _format_omitted(report)]
        parts.append("\n".join(filter(None, lines)))
    return "\n\n".join([*parts, f"{_format_problem(search)}\n{format_progress(search)}"])


def describe_doubt(report: Report) -> str:
    """Return a warning if the best formula is more probably wrong than right, else ""."""
    if not report.best or (report.best.probability or 0) >= DECISIVE_PROBABILITY:
        return ""
    return (
        f"No formula stands out: the best has a probability of {format_probability(report.best)}. "
        "Its band allows for the others."
    )


def format_probability(model: Model) -> str:
    return format_percentage(model.probability)


def format_percentage(probability: float | None) -> str:
    """Return a percentage that is never rounded to certainty."""
    percent = round(100 * (probability or 0))
    return ">99%" if percent > 99 else "<1%" if percent < 1 else f"{percent}%"


def describe_posterior(model: Model) -> list[str]:
    """Return its probability and the noise that was found, unless it is exact or from `refit`."""
    if model.probability is None or model.noise is None or is_exact(model):
        return []
    noise = model.noise.describe(model.problem)
    return [f"probability {format_probability(model)}", *filter(None, [noise])]


def _format_omitted(report: Report) -> str:
    rest = len(report.models) - len(report.short_front)
    return f"The whole front has {rest} more." if rest else ""


def format_formula(model: Model, digits: int | None = None) -> str:
    expr = model.problem.constraints.vocabulary.name_constants(model.expr)
    return to_text(expr, digits or model.digits, model.features)


def _format_latex(model: Model) -> str:
    return to_latex(
        substitute_symbols(model, model.expr), model.digits, get_column_symbols(model).values()
    )


def format_target(model: Model) -> str:
    """Return what the formula predicts: the target, or its share of the trials."""
    data = model.problem.data
    return quote_name(data.target) if data.trials is None else data.target_label


def format_error(model: Model) -> str:
    """Return the model's error: "exact", the loss, reduced χ², or RMSE and R²."""
    if is_exact(model):
        return "exact, up to round-off"
    if model.problem.loss.target_kind == TargetKind.BINARY:
        return f"loss ({model.problem.loss.name}) {format_loss(model.loss)}"
    if model.chi2 is not None:
        return f"reduced χ² {model.reduced_chi2:.3g}"
    # Enough digits to show how far R² is from 1.
    digits = 2 - math.floor(math.log10(1 - model.r2)) if 0.9 < model.r2 < 1 - 1e-9 else 3
    return f"RMSE {model.rmse:.3g}, R² {model.r2:.{min(digits, 9)}f}"


def _format_problem(search: Search) -> str:
    data = search.problem.data
    views = f", in {len(data.view_names):,} views" if data.view_names else ""
    inputs = _join_truncated(list(map(quote_name, data.features)))
    return f"Target: {quote_name(data.target)}. Inputs: {inputs}. {len(data.y):,} rows{views}."


def _join_truncated(items: Sequence[str]) -> str:
    rest = len(items) - _MAX_LISTED
    return ", ".join(items[:_MAX_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def format_progress(search: Search | OdeSearch) -> str:
    stop = f"; stopped: {STOP_REASONS[search.stop_reason]}" if search.stop_reason else ""
    return f"{search.evaluations:,} evaluations by {search.options.method}{stop}."


def explain_no_best(search: Search | OdeSearch) -> str:
    try:
        search.best  # noqa: B018 (its error has the reason)
    except SrlangError as error:
        return str(error)
    return ""


def _build_front_cells(search: Search, models: Sequence[Model]) -> list[tuple[str, ...]]:
    """Return a header and a row of cells for each model, without the formula."""
    columns = [
        [
            "complexity",
            *(f"{model.complexity:.{search.problem.space.weighted:d}f}" for model in models),
        ],
        ["size", *(str(model.size) for model in models)],
        [f"loss ({models[0].problem.loss.name})", *(format_loss(model.loss) for model in models)],
    ]
    if search.options.validation:
        columns.append(["validation", *(format_loss(model.validation_loss) for model in models)])
    if search.problem.constraints.verifiable:
        columns.append(["feasible", *("yes" if model.feasible else "no" for model in models)])
    return list(zip(*columns, strict=True))


def format_front(
    search: Search, models: Sequence[Model], extra: Mapping[str, Sequence[str]] | None = None
) -> list[str]:
    """Return a header and an aligned line per model. `extra` holds more columns, by title."""
    rows = _build_front_cells(search, models)
    for title, cells in (extra or {}).items():
        rows = [(*row, cell) for row, cell in zip(rows, [title, *cells], strict=True)]
    formulas = ["formula", *map(format_formula, models)]
    return align_columns(rows, formulas)


def align_columns(rows: Sequence[Sequence[str]], endings: Iterable[str]) -> list[str]:
    """Return each row with right-aligned cells, followed by its item of endings."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([*map(str.rjust, row, widths), ending])
        for row, ending in zip(rows, endings, strict=True)
    ]


def format_loss(loss: float | None) -> str:
    return f"{loss:.{DIGITS}g}"


def format_model(model: Model) -> str:
    lines = [f"{format_target(model)} = {format_formula(model)}", format_error(model)]
    if facts := describe_posterior(model):
        lines.append("; ".join(facts))
    if model.problem.data.view_names and model.params:
        for view, values in _format_view_values(model):
            pairs = map("{} = {}".format, model.params, values)
            lines.append(f"{view}: {', '.join(pairs)}")
    return "\n    ".join([*lines, *map(format_verdict, model.verdicts)])


def format_verdict(verdict: Verdict) -> str:
    reason = f"  ({verdict.reason})" if verdict.reason else ""
    return f"{verdict.status:<8}  {verdict.statement}{reason}"


def _format_view_values(model: Model) -> list[tuple[str, list[str]]]:
    """Return each view's name and values, with one summary row for those past the limit."""
    views, population = model.problem.data.view_names, model.fitted_population
    count = _MAX_LISTED_OF_POPULATION if population else _MAX_LISTED
    labelled = [*zip(map(str, views[:count]), model.values, strict=False)]
    rest = len(views) - len(labelled)
    labelled = [("typical", population.typical_values), *labelled] if population else labelled
    rows = [(name, [format_number(v, model.digits) for v in values]) for name, values in labelled]
    if population:
        bound_counts = np.isfinite(population.transform.bounds).sum(axis=0)
        spreads = [
            "shared"
            if not is_random
            else f"{spread:.2g}" + ("", " in the log", " in the logit")[bound_count]
            for spread, is_random, bound_count in zip(
                population.spreads, population.is_random, bound_counts, strict=True
            )
        ]
        rows.insert(1, ("spread", spreads))
    return rows + [(f"{rest:,} more views", ["…"] * model.values.shape[1])] * (rest > 0)


def escape_text(text: object) -> str:
    """Return text as HTML in which neither the browser nor MathJax interprets markup."""
    # MathJax pairs its delimiters only within one element.
    safe = escape(str(text)).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")
    return f'<span style="white-space:pre-wrap">{safe}</span>'


def render_code(text: str) -> str:
    return f'<code style="background:none;padding:0;white-space:pre-wrap">{escape(text)}</code>'


def render_math(latex: str) -> str:
    return f"$\\displaystyle {escape(latex)}$"


def render_line(html: str, style: str = "") -> str:
    return f'<div style="margin:0.35em 0;line-height:1.4;{style}">{html}</div>'


def render_table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: int = 0) -> str:
    """Return a table of HTML cells. The first `numeric` columns are right-aligned."""

    def render_row(tag: str, cells: Sequence[str]) -> str:
        sides = ("right" if at < numeric else "left" for at in range(len(cells)))
        unbroken = ";white-space:nowrap" * (tag == "th")
        cell = '<{0} style="text-align:{1};padding:0.25em 0.6em' + unbroken + '">{2}</{0}>'
        return f"<tr>{''.join(map(cell.format, [tag] * len(cells), sides, cells))}</tr>"

    head = f"<thead>{render_row('th', header)}</thead>" if header else ""
    body = "".join(render_row("td", cells) for cells in rows)
    style = "margin:0.35em 0;table-layout:auto;border-collapse:collapse"
    return f'<table style="{style}">{head}<tbody>{body}</tbody></table>'


def render_verdicts(verdicts: Iterable[Verdict]) -> str:
    def render_cells(verdict: Verdict) -> list[str]:
        symbol, colour = _BADGES[verdict.status]
        style = f"background-color:{colour};color:#fff;padding:1px 7px;border-radius:9px"
        badge = f'<span style="{style};white-space:nowrap">{symbol} {verdict.status}</span>'
        reason = f"<br>{escape_text(verdict.reason)}" if verdict.reason else ""
        region = (
            verdict.region and f' <span style="opacity:0.7">{escape_text(verdict.region)}</span>'
        )
        return [badge, render_code(verdict.constraint.text) + region + reason]

    rows = list(map(render_cells, verdicts))
    return render_table((), rows) if rows else render_line("No constraints.")


def format_equation(model: Model, symbolic: bool = False) -> str:
    symbols = get_column_symbols(model)
    target = name_to_latex(symbols[model.target], symbols.values())
    target = target if model.problem.data.trials is None else f"P({target})"
    return f"{target} = {model.latex(symbolic=True) if symbolic else _format_latex(model)}"


def render_model(model: Model) -> str:
    facts = [format_error(model), *map(escape, describe_posterior(model))]
    facts += [f"size {model.size}"]
    if model.problem.loss.target_kind != TargetKind.BINARY:
        facts += [f"loss ({model.problem.loss.name}) {format_loss(model.loss)}"]
    if model.validation_loss is not None:
        facts.append(f"validation loss {format_loss(model.validation_loss)}")
    if model.verdicts:
        facts.append("feasible" if model.feasible else "<b>not feasible</b>")
    equation = render_math(format_equation(model))
    parts = [render_line(equation, "font-size:115%;overflow-x:auto;padding:0.3em 0")]
    parts.append(render_line(" · ".join(facts)))
    if model.problem.data.view_names and model.params:
        header = [
            "view",
            *(render_math(name_to_latex(name, model.params)) for name in model.params),
        ]
        rows = [[escape_text(view), *values] for view, values in _format_view_values(model)]
        parts.append(render_table(header, rows, numeric=len(header)))
    if model.verdicts:
        parts.append(render_verdicts(model.verdicts))
    return f"<div>{''.join(parts)}</div>"


def render_search(search: Search) -> str:
    report = search.reporter.get_report()
    parts = [
        render_model(report.best)
        if report.best
        else render_line(escape_text(explain_no_best(search)))
    ]
    if doubt := describe_doubt(report):
        parts.insert(0, render_line(f"<b>{doubt}</b>"))
    if others := report.candidates[1:]:
        rows = [
            [escape(format_probability(m)), render_math(_format_latex(m)), format_error(m)]
            for m in others
        ]
        parts += [render_line(f"<b>{CANDIDATES_TITLE}</b>"), render_table((), rows, numeric=1)]
    if models := report.short_front:
        header, *cells = _build_front_cells(search, models)
        rows = [
            ["<b>best</b>" * (model is report.best), *row, render_math(_format_latex(model))]
            for model, row in zip(models, cells, strict=True)
        ]
        parts.append(render_table(["", *header, "formula"], rows, numeric=len(header) + 1))
        parts.append(render_line(_format_omitted(report)))
    parts.append(render_line(escape_text(f"{_format_problem(search)} {format_progress(search)}")))
    parts.append(render_notes(search.notes))
    return f"<div>{''.join(parts)}</div>"


def render_notes(notes: Iterable[str]) -> str:
    return "".join(render_line(f"<b>Note:</b> {escape_text(note)}") for note in notes)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def render_rules(rule_set: RuleSet) -> str:
    """Return the highlighted source, with the included shipped rules collapsed."""
    shipped = [rule.location.text for rule in rule_set.rules if rule.shipped]
    assumed = sum(rule.assumed for rule in rule_set.rules)
    title = format_count(len(rule_set.rules), "rule") + f", {assumed} assumed" * (assumed > 0)
    html = render_line(f"<b>{title}</b>") + _render_source(rule_set.text, "RulesLexer")
    if shipped:
        summary = f"<summary>{format_count(len(shipped), 'shipped rule')}</summary>"
        listing = _render_source("\n".join(shipped), "RulesLexer")
        html += f"<details>{summary}{listing}</details>"
    return f"<div>{html}</div>"


def format_contents(constraint_set: ConstraintSet) -> str:
    judged, declared = len(constraint_set.verifiable), constraint_set.vocabulary.declaration_count
    soft = sum(c.weight is not None for c in constraint_set.verifiable)
    constraints = format_count(judged, "constraint") + f", {soft} soft" * (soft > 0)
    if not declared:
        return constraints
    return f"{constraints} and " * (judged > 0) + format_count(declared, "declaration")


def render_constraints(constraint_set: ConstraintSet) -> str:
    title = format_contents(constraint_set)
    listing = _render_source(constraint_set.text, "ConstraintsLexer")
    return f"<div>{render_line(f'<b>{title}</b>')}{listing}</div>"


def _render_source(text: str, lexer_name: str) -> str:
    """Return text highlighted with the notebook's own Pygments style sheet."""
    return highlight(text, getattr(lexer, lexer_name)(), HtmlFormatter()) if text.strip() else ""
