"""How often the note on conserved sums is right, on random reaction networks.

python -m benchmarks.conserved_sums --networks 300
"""

import argparse
from collections import Counter
from itertools import pairwise

import numpy as np
from scipy.integrate import odeint

from srlang.proving.systems.conserved_sums import find_conserved_sums

_NOISE_LEVELS = 0.0, 0.01, 0.05


def simulate_network(random, is_closed):
    """Return 100 rows of a mass-action network of 2 to 6 species, and its stoichiometric matrix.

    Each reaction of a closed network conserves a mass of 1 or 2 for each species. An open one has
    random yields, and a loss for each species.
    """
    count = random.integers(2, 7)
    masses, chain = random.choice([1, 1, 2], count), random.permutation(count)
    pairs = [*pairwise(chain), random.choice(count, 2, replace=False)]
    orders, changes = np.zeros((2, len(pairs), count))
    for row, (source, product) in enumerate(pairs):
        orders[row, source] = 1
        orders[row, random.integers(count)] += random.random() < 0.4
        changes[row, [source, product]] = -masses[product], masses[source]
        changes[row, product] *= 1 if is_closed else random.uniform(0.3, 1.2)
    constants = random.uniform(0.1, 1, len(pairs))
    if not is_closed:
        orders, changes = np.vstack([orders, np.eye(count)]), np.vstack([changes, -np.eye(count)])
        constants = np.append(constants, random.uniform(0, 0.1, count))

    def compute_rates(state, _):
        return (constants * np.prod(state**orders, axis=1)) @ changes

    times = np.linspace(0, 8, 100)
    return odeint(compute_rates, random.uniform(0.1, 2, count), times, rtol=1e-10), changes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=int, default=300, help="Of each kind.")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    for is_closed in True, False:
        counts = Counter()
        for seed in range(options.first_seed, options.first_seed + options.networks):
            random = np.random.default_rng(seed)
            values, changes = simulate_network(random, is_closed)
            for noise in _NOISE_LEVELS:
                noisy = values * (1 + noise * random.normal(size=values.shape))
                sums = find_conserved_sums(noisy, [0, len(noisy)])
                is_law = [not (changes @ weights).any() for weights in sums]
                counts[noise, "true"] += any(is_law)
                counts[noise, "false"] += not all(is_law)
        for noise in _NOISE_LEVELS:
            true, false = (counts[noise, key] / options.networks for key in ("true", "false"))
            kind = "closed" if is_closed else "open"
            print(f"{kind:<7} noise {noise:<5} a true sum {true:6.1%}   a false sum {false:6.1%}")


if __name__ == "__main__":
    main()
