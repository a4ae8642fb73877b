"""Plans, run on arrays in memory that count what happens to each element."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragzarr import blocks
from ragzarr.blocks.arrays import Array, origin
from ragzarr.blocks.grid import Layout, extents, raw_layout, shift
from ragzarr.blocks.planner import _cuts, make_plan
from ragzarr.blocks.plans import Pass, summarize
from ragzarr.blocks.sweep import execute
from ragzarr.errors import ArgumentError, DTypeError
from tests.blocks.stores import least, numbers

seeded = settings(max_examples=120, derandomize=True, deadline=None, database=None)


class Counting(Array):
    def __init__(self, layout, data):
        super().__init__("model", data.dtype, layout)
        self.data, self.touched, self.calls = data, np.zeros(data.shape, int), []

    def _touch(self, index, inner):
        self.calls.append(index)
        box = shift(inner, origin(self.layout, index))
        self.touched[box] += 1
        return box

    def read(self, index, inner, out, scratch):
        out[...] = self.data[self._touch(index, inner)]

    def write(self, index, inner, data, scratch):
        assert self.layout.partial or extents(inner) == self.layout.stored_shape(index)
        self.data[self._touch(index, inner)] = data


@st.composite
def layouts(draw):
    axes = draw(st.integers(1, 4))
    longest = (200, 40, 16, 9)[axes - 1]
    shape = tuple(draw(st.integers(1, longest)) for _ in range(axes))

    def layout():
        chunks = tuple(draw(st.integers(min(n, 2), max(n // 2, min(n, 3)))) for n in shape)
        if draw(st.booleans()):
            return raw_layout(shape, chunks, 4)
        return Layout(shape, chunks, 4, partial=False, scratch=0)

    return layout(), layout()


def run(plan, source, target):
    data = numbers(source.shape)
    old, new = Counting(source, data), Counting(target, np.zeros_like(data))
    execute(plan, old, new, runner=None, temp_dir=None, progress=False)
    np.testing.assert_array_equal(new.data, data)
    assert (old.touched == 1).all()
    assert (new.touched == 1).all()
    if not plan.temporary_bytes:
        assert (plan.reads, plan.writes) == (len(old.calls), len(new.calls))


@seeded
@given(layouts(), st.floats(0, 1), st.integers(1, 3))
def test_a_plan_covers_each_element_once_within_its_budget(sides, share, workers):
    floor = least(lambda max_mem: make_plan(*sides, max_mem))
    budget = floor * (1 + (workers == 3)) + int(share**2 * sides[0].nbytes)
    plan = make_plan(*sides, budget, workers, threads=True)
    assert plan.peak_memory <= budget
    run(plan, *sides)


@seeded
@given(layouts(), st.data())
def test_every_cut_that_the_search_may_choose_is_right(sides, data):
    source, target = sides
    cuts = []
    for lengths in zip(source.shape, source.chunks, target.chunks, strict=True):
        options = _cuts(*lengths, partial=False)
        keeping = [cut for cut in options if cut.kept]
        cuts.append(data.draw(st.sampled_from(keeping * 4 + options)))
    team = data.draw(st.sampled_from([(1, 1), (2, 1), (1, 2)]))
    run(summarize(Pass(source, target, tuple(cuts), *team)), source, target)


def test_keeping_on_three_axes_at_once():
    source, target = (Layout((23, 31, 29), c, 4, False, 0) for c in ((3, 5, 4), (4, 3, 5)))
    sides = zip(source.shape, source.chunks, target.chunks, strict=True)
    cuts = tuple(next(c for c in _cuts(*s, False) if c.kept and c.part == s[0]) for s in sides)
    plan = summarize(Pass(source, target, cuts))
    assert (plan.strategy, plan.reads, plan.writes) == ("keep", source.blocks, target.blocks)
    run(plan, source, target)


@settings(seeded, max_examples=50)
@given(st.data(), st.sampled_from(["npy", "zarr"]), st.sampled_from(["npy", "zarr"]))
def test_large_plans_fit_and_move_blocks_once_if_the_budget_allows(data, old, new):
    shape = data.draw(st.lists(st.integers(2, 3000), min_size=1, max_size=4))
    reads, writes = ([data.draw(st.integers(1, n - 1)) for n in shape] for _ in range(2))

    def plan(max_mem):
        formats = {"source_format": old, "target_format": new}
        return blocks.plan(shape, "f2", reads, writes, max_mem=max_mem, workers=2, **formats)

    floor = least(plan)
    with pytest.raises(ArgumentError):
        plan(floor - 1)
    budget = floor * data.draw(st.sampled_from([1, 2, 10, 100]))
    assert plan(budget).peak_memory <= budget
    cluster = 2 * math.prod(map(min, shape, map(math.lcm, reads, writes)))
    ample = plan(floor + cluster)
    for count, chunks in (ample.reads, reads), (ample.writes, writes):
        assert count == math.prod(-(-n // c) for n, c in zip(shape, chunks, strict=True))


@pytest.mark.parametrize(
    ("reads", "writes", "format", "max_mem", "strategy"),
    [
        ((20, 800, 800), 100, "hdf5", "256MB", "clustered"),
        ((140, 70, 130), 100, "zarr", "256MB", "keep"),
        ((20, 800, 800), 100, "hdf5", "32MB", "partial"),
        ((140, 70, 130), 100, "zarr", "32MB", "reread"),
        ((1, 800, 800), (800, 20, 20), "zarr", "32MB", "temporary"),
    ],
)
def test_the_strategy_follows_the_budget(reads, writes, format, max_mem, strategy):
    formats = {"source_format": format, "target_format": format}
    plan = blocks.plan((800,) * 3, "f2", reads, writes, max_mem=max_mem, **formats)
    assert plan.strategy == strategy
    assert plan.temporary_bytes == (2 * 800**3 if strategy == "temporary" else 0)


def test_no_worker_is_left_with_most_of_the_array():
    plan = blocks.plan((800,) * 3, "f2", (140, 70, 130), 100, max_mem="256MB", workers=2)
    (trip,) = plan._passes
    assert trip.threads == 2 or math.prod(extents(trip.part(0))) <= 800**3 / 2


def test_a_trillion_elements_are_planned_without_walking_them():
    plan = blocks.plan((10**12,), "u1", 1000, 777)
    assert (plan.reads, plan.writes) == (10**9, -(-(10**12) // 777))


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"shape": (4, -1)}, ArgumentError, "shape"),
        ({"shape": (2**40, 2**40)}, ArgumentError, "shape"),
        ({"dtype": object}, DTypeError, "fixed size"),
        ({"dtype": "nothing"}, DTypeError, "not a dtype"),
        ({"target_chunks": (2,)}, ArgumentError, "has 1 axes"),
        ({"target_chunks": (2, 0)}, ArgumentError, "1 or more"),
        ({"target_chunks": (2, 1.5)}, ArgumentError, "whole numbers"),
        ({"source_format": "tiff"}, ArgumentError, "source_format"),
        ({"max_mem": "lots"}, ArgumentError, "max_mem"),
        ({"workers": 0}, ArgumentError, "workers"),
    ],
)
def test_bad_arguments(change, error, cause):
    good = {"shape": (4, 4), "dtype": "f2", "source_chunks": 2, "target_chunks": (1, None)}
    with pytest.raises(error, match=cause):
        blocks.plan(**good | change)
