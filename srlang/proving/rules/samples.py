"""Test points for an identity, simplest first so that counterexamples are readable."""

from collections.abc import Sequence
from functools import cache
from itertools import product
from math import pi, prod

import numpy as np

from srlang.language.statements import Guard
from srlang.proving.rules.identities import Identity, Points, get_guard_sides
from srlang.proving.rules.screening import count_rows, evaluate_guard, satisfies_guard

TIER_SIZE = 600  # rows in each of: simple, special, ordinary and mixed values
ORDINARY_ROWS = slice(2 * TIER_SIZE, 3 * TIER_SIZE)
_MIN_FEASIBLE_ROWS, _MAX_STEPS = 20, 300

_SIMPLE = np.array([1, 2, 0, -1, -2, 3, 0.5, -0.5, -3])
_SPECIAL = [4, 5, 6, 8, 10, 1.5, 2.5, 0.25, 0.75, 1 / 3, 2 / 3, 0.1, 0.9, 1.1, 2**0.5, 0.5**0.5]
_ANGLES = [pi / 2, pi, pi / 4, 3 * pi / 2, 2 * pi, 3 * pi / 4, pi / 3, pi / 6]


def sample_identity(identity: Identity, steps: int = _MAX_STEPS) -> Points:
    """Sample the variables of `identity`, using up to `steps` steps to satisfy its guards."""
    if not identity.variables:
        return {}
    random = np.random.default_rng(0)
    pools = [build_value_pools(identity, name, steps) for name in identity.variables]
    tiers = [_combine_pools([pool[0] for pool in pools], random)]
    for tier in range(1, 4):
        first, *others = (np.resize(pool[tier], TIER_SIZE) for pool in pools)
        tiers.append(np.array([first, *map(random.permutation, others)]))
    for related in (tiers[1], tiers[3]):
        _correlate_variables(related[:, -TIER_SIZE // 4 :], random)
    points = dict(zip(identity.variables, np.hstack(tiers), strict=True))
    return _satisfy_guards(identity.guards, points, steps)


def _satisfy_guards(guards: Sequence[Guard], points: Points, steps: int) -> Points:
    """If few rows satisfy `guards`, move the others towards them by stochastic descent."""

    def measure_violation(columns: Points) -> np.ndarray:
        violations = (
            np.where(
                satisfies_guard(guard, columns),
                0,
                np.arcsinh(np.abs(evaluate_guard(guard, columns))) + 1e-300,
            )
            for guard in guards
        )
        return np.nan_to_num(sum(violations, np.zeros(count_rows(columns))), nan=1e9)

    best, random = measure_violation(points), np.random.default_rng(3)
    names = list(
        dict.fromkeys(n for guard in guards for s in get_guard_sides(guard) for n in s.get_names())
    )
    if not names or np.count_nonzero(best == 0) >= _MIN_FEASIBLE_ROWS:
        return points
    for step in range(steps):
        name = names[random.integers(len(names))]
        sizes = 10 ** random.uniform(-12 * step / steps - 1, 1, len(best))
        moved = points[name] + sizes * random.normal(size=len(best)) * (abs(points[name]) + sizes)
        moved = np.clip(moved if step % 5 else np.round(moved), -1e150, 1e150)
        trial = measure_violation(points | {name: moved})
        better = trial < best
        points = points | {name: np.where(better, moved, points[name])}
        best = np.where(better, trial, best)
        if np.mean(best == 0) > 0.5:
            break
    return points


def build_value_pools(identity: Identity, name: str, steps: int = _MAX_STEPS) -> list[np.ndarray]:
    """Return, per tier, the values of `name` that its single-variable guards allow."""
    ordinary, wide = _draw_decimals()
    special = _add_signs([0, 1, 2, *_SPECIAL, *_ANGLES, *_derive_special_values(identity.numbers)])
    mixed = np.concatenate([wide, special[:80], ordinary[:100]])
    pools = [_SIMPLE, special, ordinary, mixed]
    guards = [
        g
        for g in identity.guards
        if {used for s in get_guard_sides(g) for used in s.get_names()} == {name}
    ]

    def filter_pool(pool: np.ndarray) -> np.ndarray:
        for guard in guards:
            pool = pool[satisfies_guard(guard, {name: pool})]
        return pool

    pools = list(map(filter_pool, pools))
    allowed = np.concatenate(pools)
    if not len(allowed):
        allowed = filter_pool(_satisfy_guards(guards, {name: mixed}, steps)[name])
    return [pool if len(pool) else allowed if len(allowed) else _SIMPLE for pool in pools]


@cache
def _draw_decimals() -> tuple[np.ndarray, np.ndarray]:
    """Return short decimals of moderate magnitude, and of a wide range of magnitudes."""
    random = np.random.default_rng(1)
    ordinary = np.round(random.normal(0, 1.5, TIER_SIZE), 3)
    exponents = np.concatenate([random.uniform(-3, 3, 120), random.uniform(-20, 20, 80)])
    return ordinary, _add_signs([float(f"{10**exponent:.3g}") for exponent in exponents])


def _add_signs(magnitudes: list[float]) -> np.ndarray:
    values = np.array(list(dict.fromkeys(sign * x + 0.0 for x in magnitudes for sign in (1, -1))))
    return values[np.isfinite(values)]


def _derive_special_values(numbers: list[float]) -> list[float]:
    """Return values derived from `numbers` at which a rule may have a boundary or a pole."""
    values = list(numbers[:40])
    for x in numbers[:8]:
        values += [1 / x, x**0.5, x * x, 2 * x, x / 2, x + 1, x - 1, x * 1.001, x * 0.999]
    for x, y in product(numbers[:6], repeat=2):
        values += [x / y, x * y, x + y, x - y, (x + y) / 2, (x + 3 * y) / 4]
    return values


def _combine_pools(pools: list[np.ndarray], random: np.random.Generator) -> np.ndarray:
    """Return one tier of combinations of `pools`, simplest first; sampled if too many."""
    sizes = [len(pool) for pool in pools]
    if prod(sizes) <= TIER_SIZE:
        ranks = np.array(list(product(*map(range, sizes)))).T
    else:
        ranks = np.array([random.integers(size, size=TIER_SIZE) for size in sizes])
    order = np.resize(np.argsort(ranks.sum(axis=0), kind="stable"), TIER_SIZE)
    return np.array([pool[rank[order]] for pool, rank in zip(pools, ranks, strict=True)])


def _correlate_variables(block: np.ndarray, random: np.random.Generator) -> None:
    """In each row, make one variable equal, opposite or reciprocal to another."""
    variables, rows = block.shape
    if variables > 1:
        row, source = np.arange(rows), random.integers(variables, size=rows)
        target = (source + random.integers(1, variables, size=rows)) % variables
        values = block[source, row]
        inverse = 1 / np.where(np.abs(values) > 1e-300, values, 1)
        block[target, row] = np.choose(row % 4, [values, 0 - values, inverse, -inverse])
