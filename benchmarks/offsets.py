"""Whether an offset of the input, such as a calendar year, changes the family that is found.

python -m benchmarks.offsets [--seeds 3] [--offsets 0 273.15 2000]

Each law has 30 rows over 10 units of x, and noise of 0.04. Its numbers vary with the seed, but
seed 0 has them as written. `best` counts if it is exact when refitted to rows without noise, and
has no more parameters than the law.
"""

import argparse
import time
import warnings
from collections import Counter

import numpy as np
import pandas as pd

import srlang
from benchmarks.textbook import MEASURED, is_the_law
from srlang.expr.operators import evaluate
from srlang.expr.printing import to_text
from srlang.language import parse_formula

LAWS = {
    "decay": "5.0*exp(-0.4*u) + 1.0",
    "growth": "0.5*exp(0.25*u)",
    "logistic": "4.0/(1 + exp(-1.1*(u - 5.0)))",
    "peak": "4.0*exp(-0.2*(u - 4.5)^2)",
    "hyperbola": "6.0/(u + 1.5) + 1.0",
    "threshold": "0.3*(u + 0.8)^1.6",
}
ROWS, NOISE = 30, 0.04


def run_search(law, offset, seed):
    random, u = np.random.default_rng(seed), np.linspace(0, 10, ROWS)
    text = (
        MEASURED.sub(lambda m: str(float(m[0]) * random.uniform(0.85, 1.15)), law) if seed else law
    )
    clean = pd.DataFrame({"x": u + offset, "y": evaluate(parse_formula(text), {"u": u})})
    data = clean.assign(y=random.normal(clean.y, NOISE))
    best = srlang.fit(data, workers=1, progress=False, seed=seed).best
    return best, is_the_law(best, clean, len(MEASURED.findall(law)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--offsets", type=float, nargs="+", default=[0, 273.15, 2000])
    warnings.simplefilter("ignore")
    arguments, counts = parser.parse_args(), Counter()
    for offset in arguments.offsets:
        for name, law in LAWS.items():
            for seed in range(arguments.seeds):
                start_time = time.process_time()
                best, is_found = run_search(law, offset, seed)
                counts[offset] += is_found
                seconds, text = time.process_time() - start_time, to_text(best.expr, 4)
                print(f"{offset:7g} {name:10}{is_found!s:6}{seconds:5.1f} s  {text}", flush=True)
    print(f"Found, of {len(LAWS) * arguments.seeds} at each offset:", dict(counts))


if __name__ == "__main__":
    main()
