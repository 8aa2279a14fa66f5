"""Structs, spans, lanes and random streams do in compiled code what NumPy does in Python."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

from srlang.compiled import (
    ArrayField,
    Flag,
    Float,
    Int,
    Struct,
    StructField,
    inner,
    kernel,
    lanes,
    make_record_dtype,
)
from srlang.compiled.atomic_counter import fetch_and_increment
from srlang.compiled.lanes import WIDTH, load, store, where
from srlang.compiled.random import (
    Random,
    draw_bits,
    draw_index,
    draw_log_normal,
    draw_normal,
    draw_uniform,
)

ITEM = make_record_dtype(count=np.int16, price=np.float64)


class Basket(Struct):
    items = ArrayField(ITEM)
    total = Float()
    visits = Int()
    paid = Flag()


class Till(Struct):
    front = StructField(Basket)
    back = StructField(Basket)
    counts = ArrayField(np.int8)


@kernel
def ring_up(till, first, last):
    basket = till.front
    items = basket.items[first:last]
    for index in range(len(items)):
        basket.total += items[index].count * items[index].price
        till.counts[index] = -items[index].count
        items[index].price = 0.0
    basket.visits += 2**40
    basket.paid = not basket.paid
    return len(items), till.counts[0] * 100


def new_till():
    till = Till()
    till.front, till.back, till.counts = Basket(), Basket(), np.zeros(4)
    till.front.items = np.array([(1, 0.5), (2, 1.25), (3, 4.0), (4, 8.0)], ITEM)
    return till


def test_fields_start_as_zero_or_empty():
    basket = Basket()
    assert (len(basket.items), basket.total, basket.visits, basket.paid) == (0, 0, 0, False)


@pytest.mark.parametrize(("first", "last"), [(0, 4), (1, 3), (2, 99)])
def test_a_kernel_reads_and_writes_fields_and_slices_in_place(first, last):
    till = new_till()
    expected = till.front.items.copy()
    chosen = expected[first:last]
    # The second result is beyond an int8: narrow integers read as int64.
    assert ring_up(till, first, last) == (len(chosen), -100 * int(chosen["count"][0]))
    assert till.front.total == np.sum(chosen["count"] * chosen["price"])
    assert till.counts[: len(chosen)].tolist() == (-chosen["count"]).tolist()
    chosen["price"] = 0
    assert till.front.items.tolist() == expected.tolist()
    assert (till.front.visits, till.front.paid, till.back.visits) == (2**40, True, 0)


def test_a_kernel_sees_an_array_that_has_grown():
    till = new_till()
    till.front.reserve("items", 1000)
    till.reserve("counts", 1000)
    till.front.items[999] = 2, 50.0
    assert ring_up(till, 0, 2000)[0] == 1000
    assert till.front.total == 147


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_memory_of_its_own(duplicate):
    till = new_till()
    till.front.total, till.label = 0.25, "east"
    twin = duplicate(till)
    ring_up(twin, 0, 4)
    assert (twin.front.total, twin.label) == (47.25, "east")
    assert (till.front.total, till.front.items["price"].sum()) == (0.25, 13.75)


@inner
def _combine_lanes(a, b, out):
    x, y = load(a, 0), load(b, 0)
    store(out, 0, (x + y) * 2 - 1 / y)
    store(out, WIDTH, where((x < y) & (x > 0.0), -x, abs(y)))
    store(out, 2 * WIDTH, where((x == y) | (x != x), 1.0, 0.0))
    store(out, 3 * WIDTH, lanes.rint(x))
    store(out, 4 * WIDTH, lanes.sqrt(x))
    store(out, 5 * WIDTH, lanes.power_of_two(lanes.extract_exponent(y)))
    store(out, 6 * WIDTH, lanes.multiply_add(x, y, lanes.splat(3)))
    store(out, 7 * WIDTH, lanes.evaluate_polynomial(y, (1.0, 2.0, 3.0, 4.0, 5.0)))
    return lanes.sum_lanes(y)


@kernel
def combine_lanes(a, b, out):
    return _combine_lanes(a, b, out)


def test_lanes_match_numpy():
    x, y = np.random.default_rng(0).lognormal(size=(2, WIDTH))
    x[:7] = np.nan, -np.inf, -1.5, 0.5, 2.5, 0, y[6]
    out = np.zeros((8, WIDTH))
    assert combine_lanes(x, y, out.ravel()) == pytest.approx(y.sum(), rel=1e-14)
    with np.errstate(invalid="ignore"):
        exact = [
            (x + y) * 2 - 1 / y,
            np.where((x < y) & (x > 0), -x, y),
            (x == y) | np.isnan(x),
            np.rint(x),
            np.sqrt(x),
            2 ** np.floor(np.log2(y)),
        ]
    np.testing.assert_array_equal(out[:6], exact)
    np.testing.assert_allclose(out[6:], [x * y + 3, np.polyval([5, 4, 3, 2, 1], y)], rtol=1e-14)


@pytest.mark.parametrize("count", [0, 1, WIDTH, WIDTH + 1, 1000])
def test_padded_memory_is_whole_lanes_on_a_cache_line(count):
    size = lanes.pad_count(count)
    assert size % WIDTH == 0 and 0 <= size - count < WIDTH
    floats = lanes.allocate_aligned(size + 1)
    assert floats.ctypes.data % 64 == 0 and floats.tolist() == [0] * (size + 1)


@kernel
def count_tickets(counter, taken):
    for _ in range(len(taken)):
        ticket = fetch_and_increment(counter.rows)
        if ticket < len(taken):
            taken[ticket] += 1


class Counter(Struct):
    rows = ArrayField(np.int64)


def test_threads_take_each_ticket_once():
    counter, taken = Counter(), np.zeros((3, 2_000_000), np.int8)
    counter.rows = [0]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count_tickets, [counter] * 3, taken))
    assert (taken.sum(axis=0) == 1).all()


@kernel
def draw(random, out):
    for start in range(0, len(out), 5):
        out[start] = draw_bits(random)
        out[start + 1] = draw_uniform(random)
        out[start + 2] = draw_index(random, 7)
        out[start + 3] = draw_normal(random)
        out[start + 4] = draw_log_normal(random, 0.5)


def draw_samples(random, count):
    draw(random, out := np.zeros(5 * count))
    return out.reshape(-1, 5).T


def test_the_stream_is_splitmix64():
    random = Random()
    random.state = 0
    first, second = draw_samples(random, 1)[:2, 0]
    assert (first, second * 2**53) == (0xE220A8397B1DCDAF >> 11, 0x6E789E6AA1B965F4 >> 11)


def test_draws_have_their_distributions():
    _, even, whole, bell, sized = draw_samples(Random(1), 20_000)
    assert stats.kstest(even, "uniform").pvalue > 1e-3
    assert set(whole) == set(range(7))
    assert stats.chisquare(np.bincount(whole.astype(int))).pvalue > 1e-3
    assert stats.kstest(bell, "norm").statistic < 0.02
    assert stats.kstest(np.log(np.abs(sized)) / 0.5, "norm").statistic < 0.02
    assert np.mean(sized > 0) == pytest.approx(0.5, abs=0.02)


def test_a_stream_repeats_from_its_seeds_or_its_state():
    random = Random(3, 1)
    first = draw_samples(random, 10)
    assert np.array_equal(first, draw_samples(Random(3, 1), 10))
    assert not np.isin(first[0], draw_samples(Random(3, 2), 10)[0]).any()
    resumed = Random()
    resumed.state = random.state
    assert np.array_equal(draw_samples(resumed, 10), draw_samples(random, 10))
