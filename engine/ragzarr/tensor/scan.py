"""Reads consecutive flat samples a run at a time: one read, one checksum, and views for results."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ragzarr.format import runs
from ragzarr.format.checksum import all_intact
from ragzarr.format.grid import stretches
from ragzarr.format.types import Ints
from ragzarr.storage.base import Blob, ChangedError
from ragzarr.tensor.rewrite import neighbours
from ragzarr.tensor.shardset import Shard, ShardSet, damaged

# A result keeps its run's memory alive. NumPy asks for huge pages from 4 MiB on.
_RUN_BYTES = 8 * 2**20


class _Run(NamedTuple):
    shard: Shard
    first: int  # position in the result
    entries: Ints  # of the index, for its rows, some of which may have no chunk
    start: int
    stop: int


def scan(array: ShardSet, rows: range, heights: Ints, out: Any) -> Ints:
    """Fill `out` where this path can, and return the positions that are left."""
    left = np.ones(len(rows), bool)
    planned = list(_plan(array, rows, heights))
    spans = [(run.shard.blob, run.start, run.stop - run.start) for run in planned]
    for run, blob in zip(planned, array.storage.gather(spans), strict=True):
        cut = slice(run.first, run.first + len(run.entries))
        mine = (heights[cut] <= array.codec.tile[0]) & (run.entries[:, 0] >= 0)
        parts = _read(array, run, blob, heights[cut] * mine)
        if parts is None:
            continue
        done = mine | (heights[cut] == 0)
        left[cut] = ~done
        if isinstance(out, list):
            out[cut] = parts
        else:
            for at in np.flatnonzero(done).tolist():
                out[run.first + at] = parts[at]
    return np.flatnonzero(left)


def _plan(array: ShardSet, rows: range, heights: Ints) -> Iterator[_Run]:
    size, origin = array.meta.slots, (0,) * len(array.codec.tile)
    cuts = {}
    for number in range(rows.start // size, -(-rows.stop // size)):
        key = (number, *origin)
        start, stop = max(rows.start, number * size), min(rows.stop, (number + 1) * size)
        filled = heights[start - rows.start : stop - rows.start].any()
        if filled and key not in array.edits and array.exists(key):
            cuts[key] = (start - rows.start, slice(start - number * size, stop - number * size))
    loaded = array.load(cuts)
    for key, (first, slots) in cuts.items():
        index = loaded[key].index[slots]
        held = np.flatnonzero(index[:, 0] >= 0)
        starts = index[held, 0]
        stops = starts + index[held, 1]
        if len(held):
            for _, low, high in stretches(
                neighbours(starts - starts[0], stops - starts[0], _RUN_BYTES)
            ):
                top, end = int(held[low]) if low else 0, held[high] if high < len(held) else None
                span = int(starts[low]), int(stops[high - 1])
                yield _Run(loaded[key], first + top, index[top:end], *span)


def _read(array: ShardSet, run: _Run, blob: Blob, heights: Ints) -> list[Any] | None:
    """None leaves the run to the general path, which retries or names the damaged chunk."""
    try:
        memory, at = blob.take(run.start, run.stop - run.start)
    except ChangedError:
        return None
    starts = run.entries[:, 0] - (run.start - at)
    stops = starts + run.entries[:, 1]
    held = run.entries[:, 0] >= 0
    if not all_intact(memory, starts[held], stops[held]):
        return None
    codec = array.codec
    parts, others = runs.view_run(codec, memory, starts, stops, heights)
    for row in others.tolist():
        shape = (int(heights[row]), *codec.tile[1:])
        try:
            parts[row] = codec.decode(memory, int(starts[row]), int(stops[row]), shape)
        except ValueError as error:
            raise damaged(run.shard, run.entries[row, 0], error) from error
    return parts
