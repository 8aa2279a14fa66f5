"""The template: a skeleton with unknown *parts*, each a formula in its own inputs.

With no `form`, the whole formula is one part, whose inputs are the columns, lets and constants.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from operator import sub

import numpy as np
lazy from scipy.optimize import linprog

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, hole, variable
from srlang.expr.operators import OPERATORS, UnitRule
from srlang.language.dimensions import Dimension, to_fraction
from srlang.language.language_error import LanguageError
from srlang.language.location import Location
from srlang.language.syntactic_claims import Units
from srlang.language.vocabulary import FormCall, Vocabulary
from srlang.problem.groups import (
    DimensionalAnalysis,
    Groups,
    build_power_product,
    round_to_fractions,
    to_vectors,
)
from srlang.proving.structure import (
    UnitMismatchError,
    evaluate_exponent,
    find_unit_error,
    infer_dimension,
    is_offset,
)

Input = tuple[Expr, ...]  # its expansion at each call site of its part
_MAX_DIFFERENCES = 10  # of temperatures that a part gets as inputs


@dataclass(frozen=True)
class TemplatePart:
    name: str
    sites: tuple[int, ...]  # the holes of the skeleton that it fills
    inputs: tuple[int, ...]


class Template:
    def __init__(self, features: Sequence[str], vocabulary: Vocabulary, units: Units | None):
        self.vocabulary, self.units, self.form = vocabulary, units, vocabulary.form
        extras = list(vocabulary.values.values())
        if self.form is None:
            self.skeleton, calls = hole("0"), [FormCall("f", tuple(map(variable, features)))]
            if units and units.target and units.target.offset:
                self.skeleton -= units.target.offset
        else:
            self.skeleton, calls = self.form.body, list(self.form.calls)
            taken = {*self.form.get_names(Op.SHARED), *self.form.get_names(Op.NUMBER)}
            extras = [vocabulary.values[n] for n in vocabulary.constants if n not in taken]
        numbers: dict[Input, int] = {}
        self.parts: list[TemplatePart] = []
        for name in dict.fromkeys(call.function for call in calls):
            sites = tuple(site for site, call in enumerate(calls) if call.function == name)
            given = [*zip(*((*calls[site].arguments, *extras) for site in sites), strict=True)]
            inputs = self._apply_offsets(given)
            own = dict.fromkeys(numbers.setdefault(each, len(numbers)) for each in inputs)
            self.parts.append(TemplatePart(name, sites, tuple(own)))
        self.inputs = list(numbers)
        self.parts = self.parts or [TemplatePart("", (), ())]  # a search needs at least one part

    @cached_property
    def has_offsets(self) -> bool:
        stated = [*self._dimensions.values(), self.units and self.units.target]
        return any(dimension and dimension.offset for dimension in stated)

    def _apply_offsets(self, inputs: list[Input]) -> list[Input]:
        """Replace each input in degC or degF by its absolute value, and add their differences."""
        if not self.has_offsets:
            return inputs
        offsets = {each: self._infer_dimension(each).offset for each in inputs}
        shifted = [each for each in inputs if offsets[each]]
        pairs = [(a, b) for a, b in combinations(shifted, 2) if offsets[a] == offsets[b]]
        return [
            *(tuple(x + offsets[each] for x in each) if offsets[each] else each for each in inputs),
            *(tuple(map(sub, *pair)) for pair in pairs[:_MAX_DIFFERENCES]),
        ]

    @cached_property
    def offset_inputs(self) -> list[Expr]:
        """The inputs that `_apply_offsets` made, where there is no form."""
        lets = self.vocabulary.values.values()
        return [] if self.form else [x for x, *_ in self.inputs if x.args and x not in lets]

    def to_absolute_temperatures(self, expr: Expr) -> Expr:
        """Rewrite a formula with valid units in the skeleton and the inputs, keeping its value."""
        if self.form or not (self.units and self.has_offsets):
            return expr
        if find_unit_error(expr, self.units, self.vocabulary):
            return expr
        inputs = {x.args[0] if x.op == Op.ADD else x: x for x in self.offset_inputs}

        def rewrite(node: Expr) -> Expr:
            if node in inputs:
                return inputs[node]
            kept = [x for x in node.args if not is_offset(x)]
            if (
                node.op in (Op.ADD, Op.SUB)
                and len(kept) == 1
                and infer_dimension(node, self._dimensions)
            ):
                is_negated = node.op == Op.SUB and is_offset(node.args[0])
                return -rewrite(kept[0]) if is_negated else rewrite(kept[0])
            return Expr(node.op, tuple(map(rewrite, node.args))) if node.args else node

        if self.units.target is None and infer_dimension(expr, self._dimensions).offset:
            return expr
        return self.skeleton.map_leaves(lambda x: rewrite(expr) if x.op == Op.HOLE else x)

    @cached_property
    def bases(self) -> list[str]:
        """The base dimensions that occur. If there are none, units impose no restriction."""
        if self.units is None:
            return []
        stated = [*self._dimensions.values(), self.units.target or Dimension()]
        return sorted({base for dimension in stated for base, _ in dimension.powers})

    @cached_property
    def _dimensions(self) -> dict[str, Dimension]:
        return {} if self.units is None else self.units.inputs | self.vocabulary.constants

    @cached_property
    def input_vectors(self) -> Array:
        """Each input's dimension, as a row of exponents of the `bases`."""
        dimensions = [self._infer_dimension(each) for each in self.inputs]
        return to_vectors(dimensions, self.bases)

    def _infer_dimension(self, expansions: Input) -> Dimension:
        try:
            found = {infer_dimension(expr, self._dimensions) for expr in expansions}
        except UnitMismatchError as mismatch:
            lets = self.vocabulary.values
            name = next((name for name, value in lets.items() if value in expansions), None)
            location = self.vocabulary.locations[name] if name else self._location
            raise LanguageError(location, f"The units do not fit: {mismatch}.") from None
        if len(found) > 1:
            cause = f"{' and '.join(map(str, expansions))} fill one argument, but differ in units."
            raise LanguageError(self._location, f"{cause} Use two functions.")
        return found.pop()

    @property
    def _location(self) -> Location:
        assert self.units is not None
        return (self.form or self.units).location

    @cached_property
    def analyses(self) -> list[DimensionalAnalysis]:
        return [DimensionalAnalysis(self.input_vectors[list(part.inputs)]) for part in self.parts]

    @cached_property
    def part_vectors(self) -> Array:
        """The required dimension of each part; NaN if it is unconstrained."""
        if self.units is None or (self.form is None and self.units.target is None):
            return np.full((len(self.parts), len(self.bases)), np.nan)
        if self.form is not None:
            return self._solve_form()
        assert self.units.target is not None
        target = to_vectors([self.units.target], self.bases)
        if not self.analyses[0].can_span(target[0]):
            raise LanguageError(self.units.location, self._explain_unreachable(self.units.target))
        return target

    def find_groups(self, part: int) -> Groups | None:
        """Return a part's scale and groups, excluding lets; None if its dimension is free."""
        if not self.bases or np.isnan(self.part_vectors[part]).any():
            return None
        derived = [
            *self.vocabulary.values.values(),
            *(x for x in self.offset_inputs if x.op == Op.SUB),
        ]
        skipped = [] if self.form else [x for x in derived if x.args]
        inputs = [i for i in self.parts[part].inputs if self.inputs[i][0] not in skipped]
        factors = [self.inputs[index][0] for index in inputs]
        scale, rows = DimensionalAnalysis(self.input_vectors[inputs]).find_simplest(
            self.part_vectors[part]
        )
        groups = tuple(build_power_product(factors, row) for row in rows)
        return Groups(build_power_product(factors, scale), groups)

    def _explain_unreachable(self, target: Dimension) -> str:
        present = {base for each in self._dimensions.values() for base, _ in each.powers}
        missing = [base.strip("[]") for base, _ in target.powers if base not in present]
        cause = f"none has {' or '.join(missing)} in its units" if missing else "no powers match"
        name = next(n for n in ("k", "k0", "k_fit") if n not in self._dimensions)
        return (
            f"The target is in {target}, which cannot be made from the inputs: {cause}. If a "
            f"constant of nature or of the material is missing, add 'constant {name}: {target}', "
            "or the constant with its true units."
        )

    def _solve_form(self) -> Array:
        """Return each part's dimension: that of a product of its inputs, of least L1 norm."""
        owners = [(number, i) for number, part in enumerate(self.parts) for i in part.inputs]
        shape = len(self.parts), len(self.bases), len(owners) + 1
        of_parts = np.zeros(shape)  # linear in the exponents; the last column is the constant term
        for unknown, (number, index) in enumerate(owners):
            of_parts[number, :, unknown] = self.input_vectors[index]
        equations = np.vstack([np.zeros((1, shape[2])), *self._build_equations(of_parts)])
        # Each exponent is a difference of two positive numbers. A dummy keeps the LP non-empty.
        matrix = np.hstack([equations[:, :-1], -equations[:, :-1], 0 * equations[:, -1:]])
        found = linprog(np.ones(matrix.shape[1]), A_eq=matrix, b_eq=-equations[:, -1])
        if not found.success:
            raise LanguageError(
                self._location,
                "No formula of this form has the right units. A parameter is a pure number, "
                "unless a line such as 'constant a: kg/s' gives it units.",
            )
        exponents = found.x[: len(owners)] - found.x[len(owners) : -1]
        vectors = round_to_fractions(of_parts[:, :, :-1] @ exponents)
        self._check_form_offsets(vectors)
        return vectors

    def _check_form_offsets(self, part_vectors: Array) -> None:
        """The linear equations ignore offsets, which the form's own text must apply."""
        assert self.units is not None
        if not self.has_offsets:
            return
        calls = {
            str(site): (
                f"{part.name}(...)",
                zip(self.bases, map(to_fraction, vector), strict=True),
            )
            for part, vector in zip(self.parts, part_vectors.tolist(), strict=True)
            for site in part.sites
        }
        inputs = self.units.inputs | {
            name: Dimension.from_powers(powers) for name, powers in calls.values()
        }
        body = self.skeleton.map_leaves(
            lambda x: variable(calls[x.name][0]) if x.op == Op.HOLE else x
        )
        if fault := find_unit_error(body, replace(self.units, inputs=inputs), self.vocabulary):
            raise LanguageError(self._location, f"The units do not fit: {fault}.")

    def _build_equations(self, of_parts: Array) -> list[Array]:
        """Return the linear expressions in the exponents that must equal zero."""
        assert self.units is not None
        equations, pure = list[Array](), np.zeros(of_parts.shape[1:])
        part_at = {str(site): n for n, part in enumerate(self.parts) for site in part.sites}

        def to_constant(dimension: Dimension) -> Array:
            return np.hstack([pure[:, 1:], to_vectors([dimension], self.bases).T])

        def combine(node: Expr, args: list[Array]) -> Array:
            if node.op == Op.HOLE:
                return of_parts[part_at[node.name]]
            if not args:
                return to_constant(self._dimensions.get(node.name, Dimension()))
            operator = OPERATORS[node.op]
            match operator.units:
                case UnitRule.PRODUCT:
                    return args[0] + args[1]
                case UnitRule.QUOTIENT:
                    return args[0] - args[1]
                case UnitRule.FIXED_POWER:
                    return args[0] * float(operator.power)
                case UnitRule.SAME:
                    sized = [
                        d
                        for a, d in zip(node.args, args, strict=True)
                        if not _is_zero(a, self.has_offsets)
                    ]
                    equations.extend(each - sized[0] for each in sized)
                    return sized[0] if sized else pure
                case UnitRule.POWER if (exponent := evaluate_exponent(node.args[1])) is not None:
                    return args[0] * float(exponent)
                case UnitRule.POWER | UnitRule.PURE:
                    equations.extend(args)
            return pure

        whole = self.skeleton.fold(combine)
        target = self.units.target
        return equations if target is None else [*equations, whole - to_constant(target)]


def _is_zero(expr: Expr, has_offsets: bool) -> bool:
    """Whether `expr` is 0 or the zero of a temperature scale, which suit any term of a sum."""
    return (has_offsets and is_offset(expr)) or (expr.op == Op.NUMBER and expr.value == 0)
