"""The pure functions: ranges, layouts and request merging."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ragzarr as rz
from ragzarr.format.layout import choose_layout
from ragzarr.format.ranges import GrowingRanges, Ranges
from ragzarr.storage.merging import merge_spans

numbers = st.sets(st.integers(0, 60))


@given(numbers, numbers, st.integers(0, 60), st.integers(0, 60))
def test_ranges_behave_as_sets(one, other, start, stop):
    a, b = Ranges.of(one), Ranges.of(other)
    assert list(a | b) == sorted(one | other)
    assert a.first_shared(b) == min(one & other, default=None)
    assert list(a.within(start, stop)) == [n for n in sorted(one) if start <= n < stop]
    assert [n for block in a.blocks(7) for n in block] == sorted(one)
    assert Ranges.from_json(a.to_json()) == a
    assert (start in a, len(a)) == (start in one, len(one))


def test_growing_ranges_merge_neighbours():
    ranges = GrowingRanges()
    for row in range(2000):
        ranges.add(Ranges.of([row]))
    assert ranges.total().to_json() == [[0, 2000]]


@given(
    st.lists(st.tuples(st.integers(1, 200_000), st.booleans()), min_size=1, max_size=3),
    st.sampled_from(["uint8", "complex128"]),
    st.sampled_from(["auto", "gzip"]),
)
def test_any_layout_stays_within_its_limits(axes, dtype, compression):
    first = np.array([[min(size, 3) for size, _ in axes]])
    limits = [size if bounded else None for size, bounded in axes]
    spec = rz.Tensor([None] * len(axes), dtype, max_shape=limits, compression=compression)
    layout = choose_layout(spec, first)
    tile_bytes = math.prod(layout.tile) * spec.dtype.itemsize
    assert tile_bytes <= 4 * 2**20
    assert tile_bytes * layout.shard_rows < 5 * 10**9
    assert tile_bytes >= 128 * 1024 or list(layout.tile) == limits


@pytest.mark.parametrize(("length", "rows"), [(70_000, 256), (500_000, 32), (10, 2048)])
def test_shards_aim_at_32_mib_of_real_data(length, rows):
    layout = choose_layout(rz.Tensor((None,), "int16", max_shape=(560_000,)), np.array([[length]]))
    assert (layout.tile, layout.shard_rows) == ((560_000,), rows)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 2**26), st.integers(1, 2**24))))
def test_each_span_lies_in_its_request(spans):
    requests, which = merge_spans(spans)
    assert list(dict.fromkeys(which)) == list(range(len(requests)))
    for (blob, start, length), number in zip(spans, which, strict=True):
        request = requests[number]
        assert request.blob == blob
        assert request.start <= start < start + length <= request.stop <= request.start + 2**24
