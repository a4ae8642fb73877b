"""Reads consecutive flat samples a run at a time: one read, one checksum, and views for results."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ragzarr.format import runs
from ragzarr.format.checksum import all_intact
from ragzarr.format.types import Ints
from ragzarr.storage.base import Blob, ChangedError
from ragzarr.tensor.rewrite import neighbours
from ragzarr.tensor.shardset import Shard, ShardSet, damaged

# A result keeps its run's memory alive. NumPy asks for huge pages from 4 MiB on.
_RUN_BYTES = 8 * 2**20


class _Run(NamedTuple):
    shard: Shard
    rows: slice  # of the result
    slots: slice  # of the shard, some of which may have no chunk
    held: Ints  # the slots that have one
    start: int
    stop: int


def scan(array: ShardSet, rows: range, heights: Ints, out: Any) -> Ints:
    """Fill `out` where this path can, and return the positions that are left."""
    left = np.ones(len(rows), bool)
    planned = list(_plan(array, rows, heights))
    spans = [(run.shard.blob, run.start, run.stop - run.start) for run in planned]
    for run, blob in zip(planned, array.storage.gather(spans), strict=True):
        wanted = heights[run.rows]
        mine = wanted * ((wanted <= array.codec.tile[0]) & (run.shard.index[run.slots, 0] >= 0))
        parts = _read(array, run, blob, mine)
        if parts is None:
            continue
        left[run.rows] = mine != wanted
        if isinstance(out, list):
            out[run.rows] = parts
        else:
            for at in np.flatnonzero(mine).tolist():
                out[run.rows.start + at] = parts[at]
    return np.flatnonzero(left)


def _plan(array: ShardSet, rows: range, heights: Ints) -> Iterator[_Run]:
    size, origin = array.meta.slots, (0,) * len(array.codec.tile)
    cuts = {}
    for number in range(rows.start // size, -(-rows.stop // size)):
        key = (number, *origin)
        start, stop = max(rows.start, number * size), min(rows.stop, (number + 1) * size)
        filled = heights[start - rows.start : stop - rows.start].any()
        if filled and key not in array.edits and array.exists(key):
            cuts[key] = start - number * size, stop - number * size
    loaded = array.load(cuts)
    for key, (first, last) in cuts.items():
        shard, shift = loaded[key], key[0] * size - rows.start
        held, breaks = shard.runs = shard.runs or _runs_of(shard.index)
        inside = breaks[bisect_right(breaks, first) : bisect_left(breaks, last)]
        for top, end in pairwise([first, *inside, last]):
            slots = held[slice(*held.searchsorted((top, end)))]
            if len(slots):
                table, low, high = shard.table, 2 * int(slots[0]), 2 * int(slots[-1])
                span = table[low], table[high] + table[high + 1]
                yield _Run(shard, slice(top + shift, end + shift), slice(top, end), slots, *span)


def _runs_of(index: Ints) -> tuple[Ints, list[int]]:
    """The slots that have a chunk, and those at which a new run starts."""
    held = np.flatnonzero(index[:, 0] >= 0)
    starts, lengths = index[held].T
    runs = neighbours(starts, starts + lengths, _RUN_BYTES)
    return held, held[1:][runs[1:] != runs[:-1]].tolist()


def _read(array: ShardSet, run: _Run, blob: Blob, heights: Ints) -> list[Any] | None:
    """None leaves the run to the general path, which retries or names the damaged chunk."""
    try:
        memory, at = blob.take(run.start, run.stop - run.start)
    except ChangedError:
        return None
    offsets, lengths = run.shard.index[run.slots].T
    starts = offsets - (run.start - at)
    stops = starts + lengths
    held = slice(None) if len(run.held) == len(starts) else run.held - run.slots.start
    if not all_intact(memory, starts[held], stops[held]):
        return None
    codec = array.codec
    parts, others = runs.view_run(codec, memory, starts, stops, heights)
    for row in others.tolist():
        shape = (int(heights[row]), *codec.tile[1:])
        try:
            parts[row] = codec.decode(memory, int(starts[row]), int(stops[row]), shape)
        except ValueError as error:
            raise damaged(run.shard, offsets[row], error) from error
    return parts
