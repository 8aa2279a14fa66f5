"""The dictionary of matching pursuit: monomials, functions of them, and sinusoids."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Op
from srlang.fitting.periodogram import find_spectral_peaks
from srlang.search.guides.sample import LawSample
from srlang.search.guides.terms import SUM, LogFactor, LogTerm

_MAX_FLOAT64_ROWS = (
    500  # more are used only against noise, which single precision is good enough for
)
_MAX_CYCLES = 256


class Atoms:
    """Terms of one family. `build` makes the one whose values are in that row of `values`."""

    def __init__(self, values: Array, build: Callable[[int], LogTerm]) -> None:
        self.values, self.build = values, build

    @cached_property
    def summands(self) -> tuple[Array, Array, Array]:
        """The values divided by each row's peak magnitude, their squares, and the peaks."""
        largest = np.abs(self.values).max(axis=1)
        return *_pair_with_squares(self.values / largest[:, None]), largest

    @cached_property
    def logs(self) -> tuple[Array, Array, Array]:
        """The logarithms of the magnitudes less their mean, the squares of those, and the mean."""
        logs = np.log(np.abs(self.values) + 1e-30 * np.abs(self.values).max(axis=1)[:, None])
        means = logs.mean(axis=1)
        return *_pair_with_squares(logs - means[:, None]), means


def _pair_with_squares(columns: Array) -> tuple[Array, Array]:
    columns = columns if columns.shape[1] <= _MAX_FLOAT64_ROWS else columns.astype(np.float32)
    columns[~np.isfinite(columns.sum(axis=1))] = 0
    return columns, columns * columns


def apply_function(function: Op, *terms: LogTerm) -> LogTerm:
    return terms[0].one.with_factor(LogFactor(function, terms))


def add_one(term: LogTerm) -> LogTerm:
    return apply_function(SUM, term.one, term)


class AtomShape(NamedTuple):
    """A function of a monomial, and the monomial's scales at which to try it."""

    function: Op
    value: Callable[[Array], Array]
    term: Callable[[LogTerm], LogTerm]
    coefficients: tuple[float, ...]
    typical: tuple[float, ...] = ()  # values of the monomial in the middle of the data
    largest: tuple[float, ...] = ()
    is_summand: bool = False  # it is tried as a summand too, and not only as a factor


def _make_shape(
    function: Op, value: Callable[[Array], Array], *sizes: tuple[float, ...]
) -> AtomShape:
    coefficients, typical, largest = (*sizes, (), ())[:3]
    term = partial(apply_function, function)
    return AtomShape(function, value, term, coefficients, typical, largest, is_summand=True)


BINOMIAL = AtomShape(SUM, lambda u: 1 + u, add_one, (1, -1))
WAVES = (
    _make_shape(Op.SIN, np.sin, (0.5, 1, 2), (), (1.5, 3)),
    _make_shape(Op.COS, np.cos, (0.5, 1, 2), (), (1.5, 3)),
)
SHAPES = (
    BINOMIAL._replace(coefficients=(), typical=(0.3, 1, 3, -1), largest=(-0.9, 0.9, -0.1)),
    *WAVES,
    _make_shape(Op.EXP, np.exp, (-1,), (-0.3, -1, -4), (3,)),
    _make_shape(Op.TANH, np.tanh, (1,), (1,)),
    _make_shape(Op.LOG, np.log, (1,)),
    AtomShape(
        Op.EXP,
        np.expm1,
        lambda u: add_one(apply_function(Op.EXP, u).multiply(-1)).multiply(-1),
        (1,),
        (1, -1),
    ),
    AtomShape(
        Op.EXP, lambda u: 1 + np.exp(u), lambda u: add_one(apply_function(Op.EXP, u)), (), (2, -2)
    ),
    AtomShape(Op.LOG, np.log1p, lambda u: apply_function(Op.LOG, u.one, u), (1,), (2,)),
)


@cache
def list_exponents(inputs: int, count: int, highest: int) -> Array:
    """Return the first `count` exponent vectors up to `highest`, ordered by L1 norm."""

    def iter_vectors() -> Iterator[Array]:
        for total in range(1, inputs * highest + 1):
            for size in range(min(total, inputs), 0, -1):
                parts = [p for p in product(range(1, highest + 1), repeat=size) if sum(p) == total]
                signs = list(product((1, -1), repeat=size))
                for indices, part, sign in product(combinations(range(inputs), size), parts, signs):
                    vector = np.zeros(inputs)
                    vector[list(indices)] = np.multiply(part, sign)
                    yield vector

    return np.array(list(islice(iter_vectors(), count)))


def build_atoms(sample: LawSample, monomials: Sequence[LogTerm]) -> Atoms:
    sample.add_work(3 * len(monomials), 15 * len(monomials))
    return Atoms(sample.evaluate_monomials(monomials), monomials.__getitem__)


def concatenate_atoms(families: Sequence[Atoms]) -> Atoms:
    rows = [(family, row) for family in families for row in range(len(family.values))]
    values = np.vstack([family.values for family in families])
    return Atoms(values, lambda row: rows[row][0].build(rows[row][1]))


def apply_shape(sample: LawSample, shape: AtomShape, monomials: Atoms) -> Atoms:
    values, sizes = monomials.values, np.abs(monomials.values)
    typical, largest = np.median(sizes[:, :65], axis=1), sizes.max(axis=1)
    scales = np.array(
        [c + 0 * largest for c in shape.coefficients]
        + [size / typical for size in shape.typical]
        + [size / largest for size in shape.largest]
    )

    def build(row: int) -> LogTerm:
        return shape.term(monomials.build(row % len(values)).multiply(scales.flat[row]))

    sample.add_work(80, 30 * scales.size)
    return Atoms(shape.value(scales[:, :, None] * values).reshape(scales.size, -1), build)


def build_pair_atoms(sample: LawSample, function: Op) -> Atoms:
    """Return `function` of each sum and difference of two inputs; for SUM, the square."""
    inputs = [sample.build_monomial(row) for row in np.eye(len(sample.X))]
    pairs = [(*pair, sign) for pair in combinations(range(len(inputs)), 2) for sign in (1, -1)]
    sums = np.array([sample.X[i] + sign * sample.X[j] for i, j, sign in pairs])

    def build(row: int) -> LogTerm:
        i, j, sign = pairs[row]
        term = apply_function(function, inputs[i], inputs[j].multiply(sign))
        return term.raise_to(2, False) if function == SUM else term

    sample.add_work(3 * len(pairs), 30 * len(pairs))
    return Atoms({SUM: np.square, Op.SIN: np.sin, Op.COS: np.cos}[function](sums), build)


def build_wave_atoms(sample: LawSample, monomials: Atoms, signal: Array) -> Atoms:
    """Return sinusoids at the highest periodogram peak of `signal` over `monomials`."""
    u, max_cycles = monomials.values, min(sample.rows / 2, _MAX_CYCLES)
    ((index, frequency, phase),) = find_spectral_peaks(u, signal, 1, 0.75, max_cycles)
    angle, angles = monomials.build(index).multiply(frequency), frequency * u[index]
    terms = [apply_function(Op.SIN, angle, angle.one.multiply(phase))]
    terms += [
        apply_function(f, angle.multiply(share)) for f in (Op.SIN, Op.COS) for share in (1, 0.5)
    ]
    values = [np.sin(angles + phase)]
    values += [f(angles * share) for f in (np.sin, np.cos) for share in (1, 0.5)]
    sample.add_work(80 + 30 * len(u), 60 + 8 * len(u))
    return Atoms(np.array(values), terms.__getitem__)
