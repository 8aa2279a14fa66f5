"""Building blocks: the parts that many formulas have in common, up to equivalence."""

from collections import defaultdict

import numpy as np
import pandas as pd
lazy from moocore import pareto_rank

from srlang.compiled import Array
from srlang.egraph import get_class_size, get_subtree_classes
from srlang.expr.expression import Op
from srlang.expr.printing import to_text
from srlang.expr.tape import from_tape, get_subtree
from srlang.results.queries.pattern_filter import build_graph, copy_formulas
from srlang.search.view import SearchView


def sort_by_pareto_rank(entries: Array) -> Array:
    """Return the order of entries by Pareto rank, then score, for diversity in size."""
    if not len(entries):
        return np.zeros(0, np.int64)
    layers = pareto_rank(np.column_stack([entries["length"], entries["score"]]))
    return np.lexsort([entries["score"], layers])


def count_subexpressions(view: SearchView, indices: Array) -> pd.DataFrame:
    """Return the formulas' subexpressions by frequency, without those implied by a larger one."""
    formulas = copy_formulas(view, indices, untie=True)
    graph = build_graph(formulas, view.make_graph())
    users: dict[int, set[int]] = defaultdict(set)
    forms: dict[int, Array] = {}
    nested = set()
    for index in range(formulas.count):
        tape = formulas.copy_tape(index)
        core = tape[: len(tape) - len(view.suffix)]
        classes = get_subtree_classes(graph, core).tolist()
        for position in np.flatnonzero(core["op"] >= Op.NEG).tolist():
            cls, part = classes[position], get_subtree(core, position)
            if cls >= 0 and get_class_size(graph, cls) > 1 and (part["op"] == Op.VARIABLE).any():
                users[cls].add(index)
                forms[cls] = min(forms.get(cls, part), part, key=len)
                inside = classes[position + 1 - len(part) : position]
                nested |= {(inner, cls) for inner in inside if inner != cls}

    implied = {inner for inner, outer in nested if users.get(inner) == users[outer]}
    rows = [
        (to_text(from_tape(part, view.problem.data.features)), len(part), len(users[cls]))
        for cls, part in forms.items()
        if cls not in implied
    ]
    rows.sort(key=lambda row: (-row[2], -row[1], row[0]))
    table = pd.DataFrame(rows, columns=["pattern", "size", "formulas"])
    table = table.astype({"pattern": str, "size": int, "formulas": int})
    return table.assign(share=table["formulas"] / max(formulas.count, 1))
