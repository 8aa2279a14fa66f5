"""Whether exact laws are printed as briefly as by their authors, in written nodes.

python -m benchmarks.brevity [--part tuning|kept-out] [--evaluations 8000]
"""

import argparse
from collections import Counter
from pathlib import Path

import srlang
from benchmarks.textbook import textbook_laws
from srlang.expr.printing import count_written_nodes, to_text
from srlang.language import parse_formula
from srlang.results.model_diagnostics import is_exact

_FILES, _CHECK_INTERVAL = ("textbook_laws.txt", "factored_laws.txt"), 500


def find_best_model(data, evaluations):
    search = srlang.Search(data, workers=1, progress=False)
    while search.evaluations < evaluations and not search.is_solved:
        search.run(evaluations=_CHECK_INTERVAL)
    return search.best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["tuning", "kept-out"])
    parser.add_argument("--evaluations", type=int, default=8000)
    parser.add_argument("--only", type=lambda text: text.split(","))
    arguments, counts = parser.parse_args(), Counter()
    for file_name in _FILES:
        lines = (Path(__file__).parent / file_name).read_text().splitlines()
        formulas = dict(line.split(": ")[:2] for line in lines if not line.startswith("#"))
        for index, (name, data, *_) in enumerate(textbook_laws(0, 0, file_name)):
            part = "kept-out" if index % 3 == 2 else "tuning"
            if arguments.part not in (None, part) or name not in (arguments.only or [name]):
                continue
            model = find_best_model(data, arguments.evaluations)
            size = count_written_nodes(parse_formula(formulas[name], list(data)))
            verdict = "missed" if not is_exact(model) else "brief" if model.size <= size else "long"
            counts[part, verdict] += 1
            text = to_text(model.expr, 4)
            print(f"{name:22}{part:9}{verdict:7}{model.size:3}{size:3}  {text}", flush=True)
    print(dict(sorted(counts.items())))


if __name__ == "__main__":
    main()
