"""Random streams for compiled code (SplitMix64), whose whole state is one saved integer."""

import math

import numpy as np

from srlang.compiled import Int, Struct, inner

_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MIX_1, _MIX_2 = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


class Random(Struct):
    state = Int()

    def __init__(self, *seeds: int) -> None:
        self.state = int(np.random.SeedSequence(seeds).generate_state(1, np.uint64)[0] >> 1)


@inner
def draw_bits(random: Random) -> int:
    """Return 53 random bits."""
    z = np.uint64(random.state) + _GAMMA
    random.state = int(np.int64(z))
    z = (z ^ (z >> np.uint64(30))) * _MIX_1
    z = (z ^ (z >> np.uint64(27))) * _MIX_2
    return int(np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)))


@inner
def reseed(random: Random, seed: int) -> None:
    """Reset the stream from `seed`, mixed so that consecutive seeds are uncorrelated."""
    random.state = seed
    random.state = draw_bits(random)


@inner
def draw_uniform(random: Random) -> float:
    return draw_bits(random) * 2.0**-53


@inner
def draw_index(random: Random, count: int) -> int:
    return int(draw_uniform(random) * count)


@inner
def draw_normal(random: Random) -> float:
    """Return an approximately standard normal sample (a scaled sum of three uniforms)."""
    return 2 * (draw_uniform(random) + draw_uniform(random) + draw_uniform(random) - 1.5)


@inner
def draw_log_normal(random: Random, sigma: float) -> float:
    """Return a sample with a random sign and a log-normal magnitude."""
    magnitude = math.exp(sigma * draw_normal(random))
    return magnitude if draw_bits(random) & 1 else -magnitude
