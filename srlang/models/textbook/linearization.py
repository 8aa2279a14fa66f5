"""Replaces subexpressions with extreme parameters by their limiting forms.

`1e9*x**1e-9 - 1e9` approximates `log(x)`: a subexpression is nearly linear, and large numbers
amplify its variation. Likewise `1e-114*year**35` approximates an exponential.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from srlang.expr.expression import Expr, Op, call
from srlang.expr.operators import OPERATORS, evaluate
from srlang.models.model import Model
from srlang.models.textbook.trial_rows import sample_columns

_MAX_VARIATION, _MAX_MAGNITUDE = 0.03, 0.1  # a node below either is tested for linearity
_TOLERANCES = 0.03, 0.001  # the error of a tangent, relative to the node's variation
_LARGE_EXPONENT = 8
_POWERS = (Op.POW, Op.POWABS)


class _EvaluatedNode(NamedTuple):
    expr: Expr
    values: Any  # [view, row], or a shape that broadcasts to it
    varies: bool  # from row to row
    is_fitted: bool

    @property
    def mean(self) -> Any:
        return self.values.mean(axis=1, keepdims=True)


class _Tangent(NamedTuple):
    intercept: Any
    slopes: list[tuple[Any, _EvaluatedNode]]

    def is_close_to(self, values: Any, tolerance: float) -> bool:
        residuals = values - sum(slope * part.values for slope, part in self.slopes)
        return bool((np.ptp(residuals, axis=1) < tolerance * np.ptp(values, axis=1)).all())


def generate_limit_forms(model: Model) -> Iterator[Model]:
    """Yield `model` with nearly linear nodes linearised, loosest first, to be refitted."""
    counts = {model.values.shape[1]}
    for tolerance in _TOLERANCES:
        rewriter = _Linearizer(model, tolerance)
        with np.errstate(all="ignore"):
            form = model.form.fold(rewriter.rewrite_node).expr
        if len(rewriter.columns) in counts:
            return
        counts.add(len(rewriter.columns))
        values = np.hstack([rewriter.columns[name] for name in form.get_names(Op.SHARED)])
        yield Model(model.problem, form, values, model.bounds)


class _Linearizer:
    def __init__(self, model: Model, tolerance: float) -> None:
        self.tolerance, self.inputs = tolerance, sample_columns(model)
        names, self.views = model.form.get_names(Op.SHARED), len(model.values)
        self.columns = dict(zip(names, model.values.T[:, :, None], strict=True))

    def rewrite_node(self, node: Expr, args: list[_EvaluatedNode]) -> _EvaluatedNode:
        if node.op == Op.VARIABLE:
            return _EvaluatedNode(node, self.inputs[node.name][None], True, False)
        if node.op == Op.SHARED:
            return _EvaluatedNode(node, self.columns[node.name], False, True)
        if not args:
            return _EvaluatedNode(node, np.full((1, 1), node.value), False, False)
        part = _apply_operator(node.op, *args)
        if node.op in _POWERS and (exponential := self._to_exponential(*args)) is not None:
            return part._replace(expr=exponential)
        if part.varies and part.is_fitted and _may_be_linear(node.op, args, part.values[0]):
            for line in _generate_tangents(node.op, args):
                if line.is_close_to(part.values, self.tolerance):
                    return part._replace(expr=self._to_expr(line))
        return part

    def _to_exponential(self, base: _EvaluatedNode, exponent: _EvaluatedNode) -> Expr | None:
        if exponent.varies or not base.varies or abs(exponent.values[0, 0]) < _LARGE_EXPONENT:
            return None
        logarithm = _apply_operator(Op.LOGABS, base)
        if not next(_generate_tangents(Op.LOGABS, [base])).is_close_to(
            logarithm.values, self.tolerance
        ):
            return None
        rate = exponent.values / base.mean
        intercept = exponent.values * (logarithm.mean - 1)
        return call(Op.EXP, self._to_expr(_Tangent(intercept, [(rate, base)])))

    def _to_expr(self, line: _Tangent) -> Expr:
        terms = (self._add_parameter(slope) * part.expr for slope, part in line.slopes)
        return sum(terms, self._add_parameter(line.intercept))

    def _add_parameter(self, values: Any) -> Expr:
        name = f"p0{len(self.columns)}"  # the leading 0 makes it unique
        self.columns[name] = np.broadcast_to(values, (self.views, 1))
        return Expr(Op.SHARED, name=name)


def _apply_operator(op: Op, *args: _EvaluatedNode) -> _EvaluatedNode:
    values = OPERATORS[op].value(*(arg.values for arg in args))
    varies, is_fitted = any(arg.varies for arg in args), any(arg.is_fitted for arg in args)
    return _EvaluatedNode(Expr(op, tuple(arg.expr for arg in args)), values, varies, is_fitted)


def _may_be_linear(op: Op, args: list[_EvaluatedNode], values: Any) -> bool:
    """Return whether a nonlinear `op` passes a cheap test for being nearly linear."""
    is_scaling = op in (Op.MUL, Op.DIV) and not args[1].varies
    if is_scaling or op in (Op.ADD, Op.SUB, Op.NEG) or (op == Op.MUL and not args[0].varies):
        return False
    low, high = values.min(), values.max()
    return high - low < _MAX_VARIATION * abs(high) or (
        len(args) == 1 and max(high, -low) < _MAX_MAGNITUDE
    )


def _generate_tangents(op: Op, args: list[_EvaluatedNode]) -> Iterator[_Tangent]:
    """Yield tangents at the mean: in the arguments and, for a power, in its logarithm."""
    at = {"a": args[0].mean, "b": args[-1].mean}
    at["y"] = OPERATORS[op].value(*(arg.mean for arg in args))
    partials = zip(OPERATORS[op].partials, args, strict=True)
    slopes = [(evaluate(partial, at), arg) for partial, arg in partials if arg.varies]
    yield _Tangent(at["y"] - sum(slope * arg.mean for slope, arg in slopes), slopes)
    if op in _POWERS:
        logarithm = _apply_operator(Op.LOG if op == Op.POW else Op.LOGABS, args[0])
        yield from _generate_tangents(Op.EXP, [_apply_operator(Op.MUL, logarithm, args[1])])
