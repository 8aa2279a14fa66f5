"""Serve pyoperon to peers.py. It runs in pyoperon's own Python, and imports nothing of srlang.

Requests and replies are pickled tuples on standard input and output.
"""

import pickle
import sys
import time

import numpy as np
from pyoperon.sklearn import SymbolicRegressor

regressors = []


def fit(X, y, names, settings):
    """Return the regressor's index, its CPU seconds, and the size and text of its choice."""
    regressors.append(regressor := SymbolicRegressor(**settings))
    inputs, target = np.asfortranarray(X, np.float32), np.array(y, np.float32)
    start_time = time.process_time()
    regressor.fit(inputs, target)
    seconds = time.process_time() - start_time
    formula = regressor.get_model_string(regressor.model_, 12, names)
    return len(regressors) - 1, seconds, regressor.stats_["model_complexity"], formula


def predict(index, X):
    return regressors[index].predict(np.asfortranarray(X, np.float32))


def format_front(index, names):
    regressor = regressors[index]
    return [regressor.get_model_string(row["tree"], 12, names) for row in regressor.pareto_front_]


if __name__ == "__main__":
    while sys.stdin.buffer.peek():
        name, *arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(globals()[name](*arguments), sys.stdout.buffer, protocol=5)
        sys.stdout.buffer.flush()
