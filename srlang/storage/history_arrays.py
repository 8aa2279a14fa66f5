"""The evaluated formulas as flat post-order node arrays, with node kinds stored by name."""

import math

import numpy as np

from srlang.compiled import Array
from srlang.egraph import Graph
from srlang.expr.expression import Op
from srlang.expr.operators import BY_NAME
from srlang.expr.tape import TOKEN, get_arity
from srlang.search.formula_list import FormulaList
from srlang.search.novelty import NoveltyFilter, filter_drafts
from srlang.search.view import SearchView
from srlang.storage.container import ZipReader, ZipWriter, get_entry, require

_LEAVES = {"number": Op.NUMBER, "input": Op.VARIABLE, "param": Op.PARAM, "shared": Op.SHARED}
_KINDS = _LEAVES | {name: operator.op for name, operator in BY_NAME.items()}
_ARITIES = np.array([get_arity(op) for op in Op], np.int8)


def write_history(writer: ZipWriter, view: SearchView) -> None:
    history, problem = view.history, view.problem
    arrays = _to_arrays(history) | {
        "loss": problem.to_reported_loss(history.get_column("loss")),
        "contender": view.get_contender_mask(),
    }
    if problem.held_out is not None:
        arrays["validation_loss"] = problem.to_reported_loss(
            history.get_column("held_out_loss"), held_out=True
        )
    if history.get_column("repaired").any():
        arrays["repaired"] = history.get_column("repaired")
        arrays["unrepaired"] = history.unrepaired[: history.value_count][
            _get_repaired_mask(history)
        ]
    writer.write_json("formulas/kinds.json", {"kinds": list(_KINDS)})
    for name, array in arrays.items():
        writer.write_array(f"formulas/{name}", array)


def write_pending(writer: ZipWriter, formulas: FormulaList) -> None:
    for name, array in _to_arrays(formulas).items() if formulas.count else ():
        writer.write_array(f"waiting/{name}", array)


def _to_arrays(formulas: FormulaList) -> dict[str, Array]:
    tokens = formulas.tokens[: formulas.token_count]
    ops, positions = np.ascontiguousarray(tokens["op"]), np.zeros(len(Op), np.uint8)
    positions[list(_KINDS.values())] = range(len(_KINDS))
    return {
        "sizes": formulas.get_column("length").astype(np.int32),
        "nodes": positions[ops],
        "symbols": tokens["symbol"][_has_symbol(ops)].astype(np.int32),
        "numbers": tokens["value"][ops == Op.NUMBER],
        "values": formulas.values[: formulas.value_count],
    }


def _has_symbol(ops: Array) -> Array:
    return (ops == Op.VARIABLE) | (ops == Op.SHARED)


def _get_repaired_mask(formulas: FormulaList) -> Array:
    """Return a mask of the values that belong to repaired formulas."""
    counts = formulas.get_column("parameters").astype(np.int64) * formulas.views
    return np.repeat(formulas.get_column("repaired"), counts)


def read_sizes(reader: ZipReader, prefix: str = "formulas") -> Array:
    return reader.read_array(f"{prefix}/sizes", np.int32, None)


def read_history(reader: ZipReader, view: SearchView) -> tuple[FormulaList, Array]:
    """Return the evaluated formulas, and a mask of the contenders among them."""
    history = _read_formulas(reader, "formulas", view)
    if reader.has_member("formulas/repaired.npy"):
        history.get_column("repaired")[:] = reader.read_array(
            "formulas/repaired", np.bool_, history.count
        )
        indices = np.flatnonzero(_get_repaired_mask(history))
        history.unrepaired[indices] = reader.read_array(
            "formulas/unrepaired", np.float64, len(indices)
        )
    return history, reader.read_array("formulas/contender", np.bool_, history.count)


def read_pending(reader: ZipReader, view: SearchView) -> FormulaList:
    """Return the formulas that were injected but not yet evaluated."""
    if not reader.has_member("waiting/sizes.npy"):
        return FormulaList(view.problem.views)
    return _read_formulas(reader, "waiting", view)


def _read_formulas(reader: ZipReader, prefix: str, view: SearchView) -> FormulaList:
    """Read and validate the formulas and values under prefix."""
    problem, suffix, sizes = view.problem, view.suffix, read_sizes(reader, prefix)
    allowed = (len(suffix) < sizes) & (sizes <= problem.space.max_size)
    require(allowed.all(), "a formula has a size that the options rule out")
    tokens = _read_tokens(reader, prefix, int(sizes.sum()), len(problem.data.features))
    _require_trees(tokens, sizes, suffix)
    formulas = _to_formula_list(tokens, sizes, problem.space.max_size)
    formulas.views, formulas.value_count = problem.views, formulas.value_count * problem.views
    formulas.values = reader.read_array(f"{prefix}/values", np.float64, formulas.value_count)
    formulas.unrepaired = np.zeros(formulas.value_count)
    formulas.entries["first_value"] *= problem.views
    return formulas


def _read_tokens(reader: ZipReader, prefix: str, count: int, inputs: int) -> Array:
    kinds = get_entry(reader.read_json("formulas/kinds.json"), "kinds", list, str)
    nodes = reader.read_array(f"{prefix}/nodes", np.uint8, count)
    require((nodes < len(kinds)).all(), "a node is of no kind")
    ops = np.array([_KINDS.get(kind, -1) for kind in kinds], np.int16)[nodes]
    if (ops < 0).any():
        require(False, f"it uses the unknown operator {kinds[nodes[ops.argmin()]][:40]!r}")
    named, numeric, tokens = _has_symbol(ops), ops == Op.NUMBER, np.zeros(count, TOKEN)
    symbols = reader.read_array(f"{prefix}/symbols", np.int32, int(named.sum()))
    numbers = reader.read_array(f"{prefix}/numbers", np.float64, int(numeric.sum()))
    is_input = ops[named] == Op.VARIABLE
    known = (symbols >= 0).all() and (symbols[is_input] < inputs).all()
    require(known, "a formula uses an input that the data lack")
    require(not np.isnan(numbers).any(), "a formula has NaN for a number")
    tokens["op"], tokens["symbol"][named], tokens["value"][numeric] = ops, symbols, numbers
    tokens["value"][(ops == Op.PARAM) | (ops == Op.SHARED)] = math.nan
    return tokens


def _require_trees(tokens: Array, sizes: Array, suffix: Array) -> None:
    """Require that each formula is one well-formed post-order tree that ends in suffix."""
    ends, formulas = np.cumsum(sizes), np.arange(1, len(sizes) + 1)
    depths = np.cumsum(1 - _ARITIES[tokens["op"]])
    balanced = np.array_equal(depths[ends - 1], formulas)
    require(balanced and (depths >= np.repeat(formulas, sizes)).all(), "a formula is malformed")
    tails = tokens["op"][ends[:, None] + np.arange(-len(suffix), 0)]
    require((tails == suffix["op"]).all(), "a formula lacks the outer form that the options give")


def _to_formula_list(tokens: Array, sizes: Array, max_size: int) -> FormulaList:
    """Build a FormulaList; a pass-through filter computes subtree sizes and parameter counts."""
    drafts, formulas = FormulaList(), FormulaList()
    drafts.reserve("entries", len(sizes))
    drafts.entries["first_token"], drafts.entries["length"] = np.cumsum(sizes) - sizes, sizes
    drafts.tokens, drafts.count = tokens, len(sizes)
    novelty = NoveltyFilter(Graph(), tokens[:0], max_size, max_size)
    novelty.disabled = True
    novelty.reserve("scratch", max_size)  # it was sized for the blank graph
    for name, rows in ("entries", len(sizes)), ("tokens", len(tokens)), ("values", len(tokens)):
        formulas.reserve(name, rows)
    filter_drafts(novelty, drafts, formulas, 0, len(sizes))
    return formulas
