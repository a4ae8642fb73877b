"""The planning, with no dataset."""

import collections
import itertools
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragzarr.loader import sizing
from ragzarr.loader.schedule import Position, Schedule
from ragzarr.loader.settings import Settings
from ragzarr.loader.shuffle import Permutation, derive
from ragzarr.loader.windows import Shards
from tests.loader.common import flat


def schedule(options, lengths=None, shard_rows=4, epochs=1):
    def shapes(rows):
        return [(1 + rows * 7 % 11 if lengths is None else lengths[rows])[:, None]]

    def shards(length):
        return Shards(np.append(np.arange(0, length, shard_rows), length))

    return Schedule(options, epochs, shapes, shards)


def steps(plan, start):
    """(position, rows) as a DataLoader gives them: from each worker in turn."""
    workers = [flat(plan.loads(start, worker)) for worker in range(start.workers)]
    turns = flat(itertools.zip_longest(*workers))
    return [(step[0], step[1].tolist()) for step in turns if step]


def batches(options, length, epoch=0, workers=1, **more):
    start = Position(epoch, length=length, workers=workers)
    return [rows for _, rows in steps(schedule(options, **more), start)]


@pytest.mark.parametrize("count", [1, 2, 3, 1000, 2**16, 2**16 + 1, 2**17, 200_001])
def test_a_permutation_has_each_number_once(count):
    found = Permutation(count, derive(count)).at(np.arange(count))
    assert np.array_equal(np.sort(found), np.arange(count))


def test_small_permutations_are_equally_likely():
    seen = collections.Counter(
        tuple(Permutation(4, derive(seed)).at(np.arange(4))) for seed in range(4800)
    )
    assert len(seen) == 24
    assert sum((count - 200) ** 2 / 200 for count in seen.values()) < 50  # chi-square, p = 0.001


@pytest.mark.parametrize("count", [100_000, 10**8, 2**40])
def test_large_permutations_mix_neighbours(count):
    tenths = Permutation(count, derive(1)).at(np.arange(50_000)) * 10 // count
    pairs = np.bincount(tenths[:-1:2] * 10 + tenths[1::2], minlength=100)
    assert ((pairs - 250) ** 2 / 250).sum() < 149  # chi-square, p = 0.001


def test_the_order_is_that_of_saved_states():
    """If this must change, so must state.FORMAT."""
    found = {
        "small": batches(Settings(4), 10)[0],
        "large": next(schedule(Settings(3)).loads(Position(length=10**8), 0))[0][1].tolist(),
        "window": batches(Settings(4, window=2), 40)[1],
        "bucket": batches(Settings(4, bucket_by="x"), 70_000)[300],
        "budget": batches(Settings(None, max_elements=30, bucket_by="x"), 100)[0],
    }
    assert found == {
        "small": [1, 2, 6, 5],
        "large": [84179885, 56668762, 71768626],
        "window": [6, 7, 4, 9],
        "bucket": [44322, 3105, 69061, 43981],
        "budget": [12, 78, 23],
    }


@st.composite
def cases(draw):
    budget = draw(st.none() | st.integers(5, 60))
    options = Settings(
        draw(st.integers(1, 6) if budget is None else st.none() | st.integers(1, 6)),
        shuffle=draw(st.booleans()),
        seed=draw(st.integers(0, 3)),
        window=draw(st.none() | st.integers(1, 3)),
        world_size=draw(st.integers(1, 4)),
        even=draw(st.sampled_from(["pad", "drop", "exact"])),
        bucket_by=draw(st.sampled_from([None, "x"])),
        max_elements=budget,
    )
    return options, draw(st.integers(0, 9) | st.integers(0, 70)), draw(st.integers(1, 3))


@settings(max_examples=300)
@given(cases())
def test_ranks_take_equal_steps_and_share_the_rows(case):
    options, length, workers = case
    ranks = [
        batches(replace(options, rank=rank), length, workers=workers)
        for rank in range(options.world_size)
    ]
    count = schedule(options).steps(Position(length=length, workers=workers))
    assert {len(each) for each in ranks} == {count}
    every, rows = flat(ranks), flat(flat(ranks))
    if options.even != "drop":
        assert set(rows) == set(range(length))
    if options.even != "pad":
        assert len(rows) == len(set(rows))
    if options.even != "exact":
        assert all(every)
    assert all(len(batch) <= (options.batch_size or length) for batch in every)
    if options.max_elements:
        for batch in every:
            padded = len(batch) * max((1 + row * 7 % 11 for row in batch), default=0)
            assert padded <= options.max_elements or len(batch) == 1
    else:
        assert abs(len(rows) - length) < options.batch_size * options.world_size
        assert options.even == "exact" or {len(batch) for batch in every} <= {options.batch_size}


@settings(max_examples=200)
@given(cases(), st.integers(0, 1000))
def test_a_resumed_loop_gives_the_rest(case, cut):
    options, length, workers = case
    plan = schedule(replace(options, rank=options.world_size - 1), epochs=2)
    whole = steps(plan, Position(length=length, workers=workers))
    assert len(whole) == plan.loop_steps(Position(length=length, workers=workers))
    if whole:
        cut %= len(whole)
        assert steps(plan, whole[cut][0]) == whole[cut + 1 :]


@settings(max_examples=60)
@given(cases())
def test_workers_do_not_change_a_full_shuffle(case):
    options, length, workers = replace(case[0], window=None), *case[1:]
    assert batches(options, length, workers=workers, epochs=2) == batches(options, length, epochs=2)


@pytest.mark.parametrize("even", ["pad", "drop", "exact"])
@pytest.mark.parametrize("length", [1, 50, 70_001])
def test_global_batches_are_the_same_on_any_number_of_ranks(even, length):
    size = 12 if length < 100 else 1200

    def joined(ranks):
        options = Settings(size // ranks, world_size=ranks, even=even)
        each = [batches(replace(options, rank=rank), length) for rank in range(ranks)]
        return [flat(step) for step in zip(*each, strict=True)]

    assert joined(1) == joined(2) == joined(3) == joined(12)


@pytest.mark.parametrize("more", [{"bucket_by": "x"}, {"max_elements": 900, "bucket_by": "x"}])
def test_several_pools_cover_the_rows_and_resume(more):
    plans = [
        schedule(Settings(100, rank=rank, world_size=2, even="exact", **more)) for rank in (0, 1)
    ]
    ranks = [steps(plan, Position(length=70_001, workers=3)) for plan in plans]
    assert [at for at, _ in ranks[0]] == [at for at, _ in ranks[1]]
    assert sorted(flat(rows for _, rows in flat(ranks))) == list(range(70_001))
    assert steps(plans[1], ranks[1][-100][0]) == ranks[1][-99:]


@pytest.mark.parametrize(
    "more",
    [{}, {"window": 2}, {"bucket_by": "x"}, {"max_elements": 4000, "bucket_by": "x"}],
    ids=str,
)
def test_seeds_and_epochs_give_other_batches(more):
    def members(seed, epoch):
        found = batches(Settings(3, seed=seed, **more), 200, epoch, lengths=np.arange(800, 1000))
        return frozenset(map(frozenset, found))

    assert members(0, 1) == members(0, 1)
    assert len({members(0, 0), members(0, 1), members(1, 0), members(1, 1)}) == 4


@pytest.mark.parametrize("window", [None, 1])
def test_dropping_loses_other_rows_each_epoch(window):
    options = Settings(4, even="drop", window=window)
    epochs = [batches(options, 10, epoch, shard_rows=100) for epoch in range(8)]
    assert set(flat(flat(epochs))) == set(range(10))


def test_a_window_mixes_that_many_shards():
    found = np.array(flat(batches(Settings(4, window=3), 12 * 20, shard_rows=20))) // 20
    windows = found.reshape(4, 60)
    assert [len(set(each)) for each in windows] == [3] * 4
    assert all(np.count_nonzero(np.diff(each)) > 25 for each in windows)
    assert set(windows[0]) != {0, 1, 2}


@pytest.mark.parametrize("more", [{}, {"max_elements": 40}])
def test_ranks_and_workers_take_different_shards(more):
    touched = []
    for rank, worker in itertools.product(range(2), range(3)):
        plan = schedule(Settings(4, window=2, rank=rank, world_size=2, **more), shard_rows=10)
        loads = plan.loads(Position(length=995, workers=3), worker)
        touched.append({row // 10 for _, rows in flat(loads) for row in rows.tolist()})
    assert sum(map(len, touched)) <= 100 + 6  # one is shared where two stretches meet


def padding(found, shapes):
    padded = sum(len(rows) * shapes[rows].max(axis=0).prod() for rows in found)
    return 1 - sum(shapes[rows].prod(axis=1).sum() for rows in found) / padded


def test_bucketing_and_budgets_cut_padding(rng):
    lengths = rng.lognormal(np.log(200), 1, 40_000).astype(int).clip(1, 8192)

    def run(options):
        return batches(options, len(lengths), lengths=lengths)

    assert padding(run(Settings(64)), lengths[:, None]) > 0.8
    bucketed = run(Settings(64, bucket_by="x"))
    assert padding(bucketed, lengths[:, None]) < 0.1
    longest = [lengths[rows].max() for rows in bucketed]
    assert abs(np.corrcoef(longest[:-1], longest[1:])[0, 1]) < 0.2  # not served short to long
    filled = run(Settings(None, bucket_by="x", max_elements=16384))
    assert lengths.sum() / (len(filled) * 16384) > 0.9


def test_bucketing_looks_at_every_axis(rng):
    shapes = np.c_[rng.integers(200, 641, (16384, 2)), np.full(16384, 3)]
    by_area = np.argsort(shapes.prod(axis=1)).reshape(-1, 64)
    assert padding(by_area, shapes) > 0.3
    assert padding(sizing.by_size(shapes, 64, derive(0)).reshape(-1, 64), shapes) < 0.1


def test_a_batch_is_filled_until_one_more_would_not_fit(rng):
    shapes = [rng.integers(1, 9, (2000, 2)), rng.integers(0, 50, (2000, 1))]

    def cost(start, stop):
        return (stop - start) * sum(each[start:stop].max(axis=0).prod() for each in shapes)

    cuts = sizing.fill(shapes, 5000, None)
    assert [cut.start for cut in cuts] == [0, *(cut.stop for cut in cuts[:-1])]
    for cut in cuts[:-1]:
        assert cost(cut.start, cut.stop) <= 5000 < cost(cut.start, cut.stop + 1)


@pytest.mark.parametrize(
    "more", [{}, {"window": 4}, {"bucket_by": "x"}, {"max_elements": 500}], ids=str
)
def test_planning_for_a_hundred_million_rows_takes_little_memory(more):
    plan = schedule(Settings(64, **more), shard_rows=8192)
    place = (2000, 3) if "max_elements" in more else (0, 1_000_000)
    tracemalloc.start()
    try:
        (position, rows), *_ = next(plan.loads(Position(3, *place, length=10**8), 0))
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()
    assert (position.part, position.step - 1) == place
    assert len(set(rows.tolist())) > 40
