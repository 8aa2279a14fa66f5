"""A model in textbook form: read into a normal form, arranged, written, and then checked.

Forms are tried from the most readable to the most cautious. The first that has the model's values,
stays within the limits and keeps every proof is taken.
"""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from weakref import WeakSet

import numpy as np

from srlang.algebra.absorption import absorb_coefficient
from srlang.algebra.arranging import Arranger
from srlang.algebra.cost import compute_cost
from srlang.algebra.normal_form import Sum, Symbol
from srlang.algebra.numbers import (
    FittedNumber,
    get_first,
    get_range,
    get_view_values,
    remove_round_off,
)
from srlang.algebra.reading import Normalizer
from srlang.algebra.sign_analysis import SignAnalysis
from srlang.algebra.writing import ExpressionWriter, absorb_parameter_signs
from srlang.compiled import Array
from srlang.data.origins import choose_origin, is_far_from_zero
from srlang.expr.expression import Expr, Op, variable
from srlang.expr.operators import BY_NAME
from srlang.expr.printing import count_written_nodes
from srlang.fitting.exactness import may_be_exact
from srlang.fitting.jacobian import JacobianEvaluator
from srlang.interval.expressions import enclose_expr
from srlang.language.statements import Range
from srlang.models.model import Model
from srlang.models.textbook.rule_choice import apply_textbook_rules, apply_user_rules
from srlang.models.textbook.stated_values import extract_stated_value
from srlang.models.textbook.trial_rows import subsample_model
from srlang.problem.offsets import cancel_offsets
from srlang.problem.options import SPECS

_ANY_OPERATOR = frozenset(operator.op for operator in BY_NAME.values())
_MAX_SIZE = 200  # nodes; the normal form recurses, and larger formulas are unreadable
_MIN_STABILITY_GAIN = 3.0  # the factor by which centring must cut sensitivity to rounding
_POSITION_TOLERANCE = 1.5  # how much a subtree's complexity varies with its position
_ROUND_OFF, _PERTURBATION = 1e-10, 4e-15
# The relative errors of coefficients that factoring allows, by the kind of data.
_EXACT_TOLERANCE, _ROUNDED_TOLERANCE, _NOISY_TOLERANCE = 1e-9, 1e-4, 0.05
_MAX_FACTORED_PARAMETERS = 24
# What is raised where a number leaves float64's range, or a part of the formula is 0/0.
_OUT_OF_RANGE = ArithmeticError, ValueError, IndexError
_canonical_models: WeakSet[Model] = WeakSet()


def to_textbook_form(model: Model) -> Model:
    """Return the same function, up to round-off, in canonical textbook form."""
    if (
        model in _canonical_models
        or model.form.size > _MAX_SIZE
        or not np.isfinite(model.values).all()
    ):
        return model
    if model.problem.space.template.has_offsets:
        model = type(model)(model.problem, cancel_offsets(model.form), model.values, model.bounds)
    simpler = extract_stated_value(model)
    if simpler and is_within_limits(simpler, model) and preserves_proofs(simpler, model):
        model = simpler
    _canonical_models.add(result := _select_canonical_form(model))
    return result


def factor_approximately(model: Model) -> Iterator[Model]:
    """Yield `model` in a form with fewer parameters that nearly equals it, to be refitted."""
    if model.form.size > _MAX_SIZE or not 2 < model.values.shape[1] <= _MAX_FACTORED_PARAMETERS:
        return
    builder = _Canonicalizer(model)
    for tolerance in [_ROUNDED_TOLERANCE] * builder.may_be_exact + [_NOISY_TOLERANCE]:
        with suppress(*_OUT_OF_RANGE):
            factored = builder.build_form({}, False, True, tolerance)
            if factored.values.size < model.values.size:
                yield factored


def absorb_fixed_coefficients(model: Model) -> Model:
    """Return `model` with 4*R as R for each fitted `constant`, as the data fix only the product."""
    vocabulary = model.problem.constraints.vocabulary
    has_constants = set(vocabulary.constants) & set(model.form.get_names(Op.SHARED))
    if not has_constants or vocabulary.form or model.form.size > _MAX_SIZE or not model.is_finite:
        return model
    return _select_canonical_form(model, absorbs_fixed=True)


def _select_canonical_form(model: Model, absorbs_fixed: bool = False) -> Model:
    builder = _Canonicalizer(model, absorbs_fixed)
    for candidate in builder.generate_candidates():
        if candidate.form == model.form and np.allclose(candidate.values, model.values, 1e-15, 0):
            return model
        is_equal = is_within_limits(candidate, model) and builder.has_same_values(candidate)
        if is_equal and preserves_proofs(candidate, model):
            # Equal parameters were merged, which may show a further factor.
            is_reduced = builder.may_be_exact and candidate.values.size < model.values.size
            return _select_canonical_form(candidate) if is_reduced else candidate
    return model


def is_anonymous(name: str, model: Model) -> bool:
    """Return whether a parameter has a generated name, and no declaration or bounds."""
    vocabulary = model.problem.constraints.vocabulary
    is_declared = name in (*model.bounds, *vocabulary.parameters, *vocabulary.shared)
    return not is_declared and re.fullmatch(r"p[0-9]+", name) is not None


def is_within_limits(candidate: Model, model: Model, extra: int = 0) -> bool:
    """Return whether `candidate` satisfies the limits of the search that gave `model`.

    It may have `extra` more parameters than `model`.
    """
    space, operators = model.problem.space, _get_allowed_operators(model)
    count = model.values.shape[1]
    declared = set(space.vocabulary.parameters) & set(model.form.get_names(Op.SHARED))
    size, limit = count_written_nodes(candidate.form), space.max_size if space.weighted else 0
    return (
        candidate.values.shape[1] <= max(count, min(count + extra, space.max_params))
        and (size <= limit or candidate.size <= max(model.size, limit))
        and all(node.op in operators for node in candidate.form.iter_nodes() if node.args)
        and (space.satisfies(candidate.form) or not space.satisfies(model.form))
        and (not space.has_abbreviations or _keeps_definitions(candidate, model))
        and candidate.has_equal_shared_values
        and declared <= set(candidate.form.get_names(Op.SHARED))
    )


def _keeps_definitions(candidate: Model, model: Model) -> bool:
    """Return whether `candidate` keeps the lets and functions that count as one node."""
    space = model.problem.space
    saved = (
        space.costs.compute_complexity(t) - space.compute_complexity(t)
        for t in map(space.to_tape, (candidate.form, model.form))
    )
    return next(saved) >= next(saved) - _POSITION_TOLERANCE


def _get_allowed_operators(model: Model) -> frozenset[Op]:
    """Return the user's operators plus those in `model`, or all if none were chosen."""
    options = model.problem.options
    if options.operators == SPECS["operators"].default and not options.as_published:
        return _ANY_OPERATOR
    own = (node.op for node in model.form.iter_nodes() if node.args)
    return frozenset({*model.problem.space.operators, *own})


def preserves_proofs(model: Model, other: Model) -> bool:
    if not model.problem.constraints.verifiable or all(model.verdicts):
        return True
    return all(new or not old for new, old in zip(model.verdicts, other.verdicts, strict=True))


class _Canonicalizer:
    def __init__(self, model: Model, absorbs_fixed: bool = False) -> None:
        self.model, problem, self._absorbs_fixed = model, model.problem, absorbs_fixed
        columns = dict(zip(model.form.get_names(Op.SHARED), model.values.T.tolist(), strict=True))
        self.named = {n: column for n, column in columns.items() if not is_anonymous(n, model)}
        self.parameters = {
            name: FittedNumber.from_parameter(column, index)
            for index, (name, column) in enumerate(columns.items())
            if name not in self.named
        }
        ranges = {name: problem.hull[name] for name in model.form.get_names()}
        self.form, self.lets = _abstract_lets(model)
        ranges |= {name: _enclose_range(value, problem.hull) for name, value in self.lets.items()}
        known = (node for node in model.form.iter_nodes() if node.op == Op.NUMBER and node.name)
        ranges |= {node.name: (node.value, node.value) for node in known}
        self.ranges = ranges | {name: (min(v), max(v)) for name, v in self.named.items()}
        operators = _get_allowed_operators(model)
        if Op.POW in operators and Op.DIV in operators:
            operators -= problem.options.hidden_aliases
        self.normalizer = Normalizer(SignAnalysis(self.ranges), operators)
        self._values: Array | None = None

    @property
    def may_be_exact(self) -> bool:
        """Whether the data can fix coefficients so precisely that they show a factorization."""
        return bool(may_be_exact(self.model.problem.all_rows, self.model.fit.loss))

    def generate_candidates(self) -> Iterator[Model]:
        styles = [(False, True, 0.0), (True, True, 0.0), (True, False, 0.0)]
        for compact, expand, tolerance in [
            (False, True, _EXACT_TOLERANCE)
        ] * self.may_be_exact + styles:
            with suppress(*_OUT_OF_RANGE):
                uncentred = self.build_form({}, compact, expand, tolerance)
                for model in (*self._centre_inputs(uncentred, compact, expand), uncentred):
                    yield from self._apply_user_rules(model)
                    yield model

    def _centre_inputs(self, uncentred: Model, compact: bool, expand: bool) -> Iterator[Model]:
        ranges, inputs = self.model.data_ranges, set(self.form.get_names()) - set(self.lets)
        origins = {n: choose_origin(*ranges[n]) for n in inputs if is_far_from_zero(*ranges[n])}
        if origins and self.parameters:
            with suppress(*_OUT_OF_RANGE):
                centred = self.build_form(origins, compact, expand)
                if centred.form != uncentred.form and _is_more_stable(centred, uncentred):
                    yield centred

    def build_form(
        self, origins: Mapping[str, float], compact: bool, expand: bool, tolerance: float = 0.0
    ) -> Model:
        arranger = Arranger(self.normalizer, compact, tolerance)
        terms = self.normalizer.read(self.form, self.parameters, origins, expand)
        terms, constants = self._absorb_coefficients(arranger.arrange(terms))
        tree, parameters = self._write_terms(terms, compact)
        ranges = self.ranges | {name: get_range(number) for name, number in parameters.items()}
        if (simpler := apply_textbook_rules(tree, ranges, self.normalizer.operators)) is not None:
            other = self.normalizer.read(simpler, parameters, origins, expand)
            if compute_cost(other := arranger.arrange(other)) < compute_cost(terms):
                tree, parameters = self._write_terms(other, compact)
        shows_names = len(self.model.values) > 1 and not compact  # so exp(-p2*t) keeps its sign
        tree, negated = (tree, set()) if shows_names else absorb_parameter_signs(tree)
        columns = {
            name: [remove_round_off(-v if name in negated else v) for v in get_view_values(number)]
            for name, number in parameters.items()
        }
        return self._build_model(tree, columns, constants)

    def _absorb_coefficients(self, terms: Sum) -> tuple[Sum, dict[str, list[float]]]:
        """Return `terms` with no coefficient beside a fitted `constant`, and the new values."""
        model, values = self.model, {}
        for name in (
            model.problem.constraints.vocabulary.constants if len(model.values) == 1 else ()
        ):
            if name in self.named and name not in model.bounds:
                terms, scale = absorb_coefficient(
                    terms, Symbol(name, is_input=False), self._absorbs_fixed
                )
                values[name] = [self.named[name][0] * get_first(scale)]
        return terms, values

    def _write_terms(self, terms: Sum, compact: bool) -> tuple[Expr, dict[str, FittedNumber]]:
        writer = ExpressionWriter(self.normalizer, compact)
        tree = writer.write_sum(terms)
        return tree, writer.parameters

    def _apply_user_rules(self, model: Model) -> Iterator[Model]:
        rules = model.problem.rules
        if all(rule.shipped for rule in rules.rules):
            return
        columns = dict(zip(model.form.get_names(Op.SHARED), model.values.T.tolist(), strict=True))
        ranges = self.ranges | {name: (min(v), max(v)) for name, v in columns.items()}
        if (
            tree := apply_user_rules(model.form, rules, ranges, self.normalizer.operators)
        ) is not None:
            yield self._build_model(tree, {n: v for n, v in columns.items() if n not in self.named})

    def _build_model(
        self,
        tree: Expr,
        columns: Mapping[str, list[float]],
        constants: Mapping[str, list[float]] = frozendict(),
    ) -> Model:
        """Return a model with the parameters of `columns` renamed p1, p2, ... in order.

        `constants` replace the values of named parameters.
        """
        model, old_names = self.model, tree.get_names(Op.SHARED)
        tree = tree.map_leaves(lambda x: self.lets.get(x.name, x) if x.op == Op.VARIABLE else x)
        taken = {*model.features, *self.named}
        fresh = (name for n in count(1) if (name := f"p{n}") not in taken)
        leaves = {old: Expr(Op.SHARED, name=next(fresh)) for old in old_names if old in columns}
        form = tree.map_leaves(lambda x: leaves.get(x.name, x) if x.op == Op.SHARED else x)
        values = [{**self.named, **constants, **columns}[name] for name in old_names]
        rows = np.reshape(values, (len(values), len(model.values))).T.copy()
        return Model(model.problem, form, rows, model.bounds)

    def has_same_values(self, candidate: Model) -> bool:
        """Compare with the model's predictions up to its round-off, where they are finite."""
        model = subsample_model(self.model)
        if self._values is None:
            self._values = model.predict_rows()
        defined = np.isfinite(self._values)
        if not defined.any():
            return False
        with np.errstate(all="ignore"):
            old = self._values[defined]
            allowed = _ROUND_OFF * (np.abs(old) + np.abs(old).mean())
            change = np.abs(subsample_model(candidate).predict_rows()[defined] - old)
            if not (change <= allowed).all():
                factors = 1 + _PERTURBATION * (-1) ** np.arange(model.values.shape[1])
                perturbed = Model(model.problem, model.form, model.values * factors)
                allowed += np.median(np.abs(perturbed.predict_rows()[defined] - old))
            return bool((change <= allowed).all())


def _abstract_lets(model: Model) -> tuple[Expr, dict[str, Expr]]:
    """Return the form with each `let` replaced by a variable, and their definitions."""
    values = model.problem.space.lets
    names = {
        value: n for n, value in values.items() if value.args and not value.get_names(Op.SHARED)
    }
    if not names:
        return model.form, {}

    def substitute(node: Expr, args: list[Expr]) -> Expr:
        if node in names:
            return variable(names[node])
        return Expr(node.op, tuple(args)) if args else node

    form = model.form.fold(substitute)
    return form, {name: values[name] for name in form.get_names() if name in values}


def _enclose_range(expr: Expr, hull: Mapping[str, Range]) -> Range:
    low, high, _ = enclose_expr(
        expr, lambda x: hull[x.name] if x.op == Op.VARIABLE else (x.value, x.value)
    )
    return (low, high) if low <= high else (-math.inf, math.inf)


def _is_more_stable(centred: Model, uncentred: Model) -> bool:
    return not _compute_sensitivity(uncentred) < _MIN_STABILITY_GAIN * _compute_sensitivity(
        centred
    ) or (uncentred.values.size > centred.values.size)


def _compute_sensitivity(model: Model) -> float:
    """Return the total change in the predictions per relative change in parameters."""
    data = subsample_model(model).problem.data
    columns = {name: data.X[:, data.features.index(name)] for name in model.form.get_names()}
    _, jacobian = JacobianEvaluator(model.form, columns, [0, len(data.y)]).evaluate(model.values[0])
    with np.errstate(all="ignore"):
        return float(np.abs(jacobian * model.values[0]).sum())
