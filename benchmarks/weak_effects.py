"""Small generated tables with several inputs and much noise, beside ridge regression.

python -m benchmarks.weak_effects [--first-seed 2000] [--count 120]

Seeds below 2,000 were used for tuning.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import srlang

KINDS = "dense", "dense", "decaying", "decaying", "sparse", "none"
TEST_ROWS, BEHIND_RIDGE = 2000, 0.02


def draw_table(seed):
    """Return the kind of effects, and X, test X, y and test y. Inputs are correlated and skewed."""
    random, kind = np.random.default_rng([21, seed]), KINDS[seed % len(KINDS)]
    row_count, input_count = random.choice([20, 30, 60, 150]), random.choice([3, 5, 8, 12, 20, 40])
    shape = row_count + TEST_ROWS, input_count
    loadings = random.normal(0, random.uniform(0, 1), (2, input_count))
    latent = random.normal(size=shape) + random.normal(size=(shape[0], 2)) @ loadings
    latent /= latent.std(axis=0)
    skews = random.choice([0.1, 0.1, 0.3, 0.7], input_count)
    X = np.exp(skews * latent) * 10 ** random.uniform(-1, 3, input_count)
    ranks = random.permutation(input_count) + 1
    sizes = {"dense": 1, "decaying": 1 / ranks, "sparse": ranks <= random.choice([1, 2]), "none": 0}
    effects = np.where(random.random(input_count) < 0.5, latent, X / X.std(axis=0))
    mean = effects @ (sizes[kind] * random.normal(size=input_count))
    explained = random.uniform(0.15, 0.9)
    noise = mean.std() * np.sqrt(1 / explained - 1) or 1.0
    y = random.normal(mean - mean.mean(), noise) + random.choice([0, 5]) * (mean.std() + noise)
    return kind, X[:row_count], X[row_count:], y[:row_count], y[row_count:]


def measure(seed):
    kind, X, test_X, y, test_y = draw_table(seed)
    best = srlang.fit(X, y, workers=1, progress=False).best
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 4, 33))).fit(X, y)
    r2 = max(r2_score(test_y, np.nan_to_num(best.predict(test_X), posinf=1e9, neginf=-1e9)), -1)
    ridge_r2 = max(ridge.score(test_X, test_y), -1)
    return {
        "effects": kind,
        "R²": r2,
        "ridge's R²": ridge_r2,
        "behind ridge": r2 < ridge_r2 - BEHIND_RIDGE,
        "negative, unlike ridge": r2 < 0 < ridge_r2,
        "constant": not best.form.get_names(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--count", type=int, default=120)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    print(pd.DataFrame(map(measure, seeds)).groupby("effects").mean().round(3).to_string())


if __name__ == "__main__":
    main()
