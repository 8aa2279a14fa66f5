"""What a search spares itself: used-up moves, small random formulas and needless waiting."""

from types import SimpleNamespace

import numpy as np
import pytest
from searches import make_search

from srlang.expr.expression import Op
from srlang.expr.tape import from_tape
from srlang.search.batch import Batch
from srlang.search.progress import is_solved
from srlang.search.variation import (
    MIXED_MOVES,
    NO_PARENT_LARGE,
    Move,
    breed_drafts,
    build_move_table,
)


def test_a_used_up_move_is_rarely_drafted_and_other_moves_go_on():
    engine = make_search(workers=1).run(200).engine
    proposer, batch = engine.proposer, Batch(1)
    parent = int(np.flatnonzero(engine.view.get_entries()["length"] == 3)[0])

    def count_drafts(move):
        engine.archive.reset_batch(batch, engine.evaluations, 200)
        proposer.breed_unexhausted(np.full(400, parent), build_move_table({move: 1}), batch)
        return proposer._drafts.count

    counts = [count_drafts(Move.HOIST) for _ in range(4)]  # which gives a visited leaf each time
    assert counts[-1] < 20 and count_drafts(Move.GRAFT) > 50 and batch.formulas.count > 10


def test_no_operator_of_a_large_random_formula_folds():
    engine = make_search(workers=1).engine
    proposer, parents = engine.proposer, np.full(600, NO_PARENT_LARGE)
    drafts, history = proposer.reset_drafts(300), engine.archive.history
    breed_drafts(proposer.breeder, proposer.novelty, history, parents, MIXED_MOVES, drafts)
    formulas = [from_tape(drafts.copy_tape(index), "ab") for index in range(drafts.count)]
    assert len(formulas) == 300 and {formula.size for formula in formulas} == {11, 12}
    operators = [node for formula in formulas for node in formula.iter_nodes() if node.args]
    assert all(any(arg.op != Op.PARAM for arg in node.args) for node in operators)


@pytest.mark.parametrize(
    ("complexities", "expected"),
    [
        ({100: 20}, 100 + 5000),
        ({100: 20, 4000: 19}, 100 + 4750),  # a new spelling
        ({100: 20, 4900: 19}, 4900 + 500),
        ({100: 40, 9000: 20}, 9000 + 5000),  # another law
        ({100: 40, 9000: 20, 9500: 19}, 9000 + 4750),
    ],
)
def test_a_simpler_exact_formula_extends_the_wait_by_its_gain(complexities, expected):
    def find_exact_champion(before=np.inf):
        return max((index for index in complexities if index < before), default=None)

    def is_solved_at(count):
        view = SimpleNamespace(
            find_exact_champion=find_exact_champion,
            get_entries=lambda: {"complexity": complexities},
            history=SimpleNamespace(count=count),
        )
        return is_solved(view)

    assert is_solved_at(expected) and not is_solved_at(expected - 1)
