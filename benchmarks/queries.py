"""The time that queries take, each as the first of its kind on a finished search.

python benchmarks/queries.py [--evaluations 50000] [--method symregg]

The history is compared with printing each formula on its own, and the pattern queries with the
search that they ask about. Run it twice: the first run may include compiling.
"""

import argparse
import time

import numpy as np

import srlang
from srlang.expr.printing import to_text
from srlang.problem.space import name_parameters

PATTERNS = {"rare": "sin(sin(sin(sin(x1*x2))))", "common": "?a/(param + x1)"}
PRINTED_ALONE = 2000


def time_call(action):
    start_time = time.process_time()
    result = action()
    return time.process_time() - start_time, result


def make_problem(seed):
    random = np.random.default_rng(seed)
    X = random.uniform(1, 5, (200, 2))
    return X, X[:, 1] / (2 + X[:, 0]) + random.normal(0, 0.01, len(X))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--evaluations", type=int, default=50_000)
    parser.add_argument("--method", default="symregg")
    search = srlang.Search(*make_problem(0), workers=1, progress=False, **vars(parser.parse_args()))
    search.engine.warm_up()
    searching, _ = time_call(search.run)
    print(f"{search.evaluations:,} evaluations: {searching:.2f} s")

    queries = {f"top, {name} pattern": {"pattern": text} for name, text in PATTERNS.items()}
    queries |= {"top": {}, "top by BIC": {"by": "bic"}, "top on new data": {"by": make_problem(1)}}
    actions = {name: lambda query=query: search.top(**query) for name, query in queries.items()}
    for name, action in (actions | {"building blocks": search.building_blocks}).items():
        seconds, table = time_call(action)
        print(f"{name:22}{seconds:6.3f} s  {seconds / searching:6.1%} of that  {len(table)} rows")

    seconds, _ = time_call(lambda: search.history)
    history = search.engine.archive.history
    sample = range(0, history.count, max(history.count // PRINTED_ALONE, 1))
    standalone, _ = time_call(
        lambda: [to_text(name_parameters(history.copy_tape(i), search.features)) for i in sample]
    )
    ratio = standalone / len(sample) * history.count / seconds
    print(f"{'history':22}{seconds:6.3f} s  {ratio:.0f} times as fast as one formula at a time")
    print(f"{'history again':22}{time_call(lambda: search.history)[0]:6.3f} s")


if __name__ == "__main__":
    main()
