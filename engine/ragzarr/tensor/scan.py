"""Reads consecutive flat samples a run at a time: one read, one checksum, and views for results."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np

from ragzarr.errors import CorruptionError
from ragzarr.format.contents import Contents
from ragzarr.format.memory import expect
from ragzarr.format.types import Array, Ints, Rows, scratch
from ragzarr.storage.base import Blob, ChangedError
from ragzarr.tensor.fetching import Shard, damaged, worth_threads
from ragzarr.tensor.inflation import inflate
from ragzarr.tensor.shardset import ShardSet
from ragzarr.tensor.threads import spread

SCAN_FROM = 32  # rows; for fewer, setting up the vectorised path costs more than it saves
_SPREAD_FROM = 4 * 2**20


class _Run(NamedTuple):
    shard: Shard
    contents: Contents
    slots: slice
    shift: int  # from a slot to its position in the result
    start: int
    length: int


class Scanner:
    """A shortcut for an array whose parts are as wide as their tile."""

    def __init__(self, array: ShardSet) -> None:
        self._array, self._size = array, array.meta.slots
        self._origin = (0,) * len(array.codec.tile)
        self._charts: dict[int, tuple[Shard, Contents]] = {}

    def fill(self, out: Any, rows: range, shapes: Callable[[Rows], Ints]) -> list[int]:
        """Fill a list or an array, and return the positions that are left for the general path."""
        storage, left = self._array.storage, list[int]()
        runs = self._plan(rows, shapes, left)
        blobs = storage.gather([(run.shard.blob, run.start, run.length) for run in runs])
        size = sum([run.length for run in runs])
        if storage.remote or size < _SPREAD_FROM:
            for run, blob in zip(runs, blobs, strict=True):
                self._fill(out, left, run, blob, None)
            return left
        expect(size)
        tasks = []
        for run, blob in zip(runs, blobs, strict=True):
            # As in `fetch_all`, the caller's thread makes the memory that results keep.
            memory = scratch(run.start % 16 + run.length) if isinstance(out, list) else None
            tasks.append(partial(self._fill, out, left, run, blob, memory))
        spread(call, tasks)
        return left

    def _plan(self, rows: range, shapes: Callable[[Rows], Ints], left: list[int]) -> list[_Run]:
        size, runs = self._size, []
        numbers = range(rows.start // size, -(-rows.stop // size))
        charts = self._charts_of(numbers, rows, shapes)
        for number in numbers:
            shift, chart = number * size - rows.start, charts.get(number)
            first, last = max(-shift, 0), min(len(rows) - shift, size)
            # Large compressed chunks share out more evenly one by one.
            if not chart or (
                chart[1].compressed and worth_threads(self._array.codec, chart[1].mean_length)
            ):
                left += range(first + shift, last + shift)
                continue
            for slots, start, length in chart[1].runs(first, last):
                if length:
                    runs.append(_Run(*chart, slots, shift, start, length))
                else:
                    left += range(slots.start + shift, slots.stop + shift)
        return runs

    def _charts_of(
        self, numbers: range, rows: range, shapes: Callable[[Rows], Ints]
    ) -> dict[int, tuple[Shard, Contents]]:
        """A chart holds for as long as its shard is the loaded one, and has no edits."""
        array, size, charts, heights = self._array, self._size, {}, {}
        for number in numbers:
            key = (number, *self._origin)
            if key in array.edits:
                continue
            if (chart := self._charts.get(number)) and chart[0] is array.loaded.get(key):
                charts[number] = chart
            elif array.exists(key):
                with suppress(CorruptionError):  # which may concern other rows than these
                    whole = shapes(range(number * size, (number + 1) * size))[:, 0]
                    if whole[max(rows.start - number * size, 0) : rows.stop - number * size].any():
                        heights[key] = np.ascontiguousarray(whole)
        for key, shard in array.load(heights).items() if heights else ():
            chart = charts[key[0]] = shard, Contents(array.codec, shard.index, heights[key])
            array.workspace.cache.add(self._charts, key[0], chart, chart[1].nbytes)
        return charts

    def _fill(
        self, out: Any, left: list[int], run: _Run, blob: Blob, memory: memoryview | None
    ) -> None:
        first, last = run.slots.start + run.shift, run.slots.stop + run.shift
        samples, at = None, run.start % 16
        with suppress(ChangedError):
            if memory is None:
                memory, at = blob.take(run.start, run.length, briefly=not isinstance(out, list))
            else:
                blob.read_into(run.start, memory[at:])
            samples = self._unpack(run, memory, run.start - at, left)
        if samples is None:  # the general path retries, or names the damage
            left += range(first, last)
        elif isinstance(out, list):
            out[first:last] = samples
        else:
            for position, sample in enumerate(samples, first):
                if len(sample):
                    out[position] = sample

    def _unpack(
        self, run: _Run, memory: memoryview, base: int, left: list[int]
    ) -> list[Array] | None:
        """`memory` starts at the shard's byte `base`. Samples that go to `left` come empty."""
        codec, (shard, contents, slots, shift, _, _) = self._array.codec, run
        samples = contents.views(slots, memory, base)
        if samples is None:
            return None
        others = contents.others(slots)
        if contents.compressed and codec.zstd and len(others) >= SCAN_FROM:
            held, starts, stops, heights = contents.chunks(slots)
            try:
                parts = inflate(codec, memory, held, starts - base, stops - base, heights)
            except ValueError:
                return None
            for slot, part in parts.items():
                samples[slot - slots.start] = part
                others.pop(slot, None)
        for slot, height in others.items():
            offset, length = shard.table[2 * slot], shard.table[2 * slot + 1]
            if offset < 0 or height > codec.tile[0]:
                left.append(slot + shift)
                continue
            try:
                samples[slot - slots.start] = codec.decode(
                    memory, offset - base, offset - base + length, (height, *codec.tile[1:])
                )
            except ValueError as error:
                raise damaged(shard, offset, error) from error
        return samples
