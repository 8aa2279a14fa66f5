"""Time to read a million rows, as a ratio to `pandas.read_csv` when it is told the format."""

import io
import time
import timeit
from functools import partial

import numpy as np
import pandas as pd

from srlang.data import parse_table


def measure_seconds(read):
    return min(timeit.repeat(read, timer=time.process_time, number=1, repeat=3))


def main():
    values = np.random.default_rng(0).normal(size=(100_000, 4)).tolist()
    text = "a,b,c,d\n" + "".join(",".join(map(repr, row)) + "\n" for row in values) * 10
    formats = {
        "plain": (text, {}),
        "CRLF": (text.replace("\n", "\r\n"), {}),
        "decimal commas": (text.replace(",", ";").replace(".", ","), {"sep": ";", "decimal": ","}),
        "spaces": (text.replace(",", " "), {"sep": r"\s+"}),
        "quoted text": (text.replace("\n", ',"a, b"\n'), {}),
    }
    for name, (spelled, dialect) in formats.items():
        content = spelled.encode()
        ours = measure_seconds(partial(parse_table, content, name))
        theirs = measure_seconds(lambda c=content, d=dialect: pd.read_csv(io.BytesIO(c), **d))
        print(f"{name:15} {ours:5.2f} s  {ours / theirs:4.1f}x pandas")


if __name__ == "__main__":
    main()
