"""Reads consecutive flat samples a run at a time: one read, one checksum, and views for results."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ragzarr.errors import CorruptionError
from ragzarr.format.contents import Contents
from ragzarr.format.types import Ints, Rows, scratch
from ragzarr.storage.base import Blob, ChangedError
from ragzarr.tensor.fetching import LARGE, Shard, damaged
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
    """A shortcut for a tensor whose first axis alone is ragged."""

    def __init__(self, array: ShardSet) -> None:
        self._array, self._size = array, array.meta.slots
        self._origin = (0,) * len(array.codec.tile)
        self._charts: dict[int, tuple[Shard, Contents]] = {}

    def take(self, rows: range, shapes: Callable[[Rows], Ints]) -> tuple[list[Any], list[int]]:
        """The samples, and the positions that are left for the general path."""
        size = self._size
        numbers = range(rows.start // size, -(-rows.stop // size))
        charts = self._charts_of(numbers, rows, shapes)
        left: list[int] = []
        runs = []
        for number in numbers:
            shift = number * size - rows.start
            first, last = max(-shift, 0), min(len(rows) - shift, size)
            chart = charts.get(number)
            if chart is None or (chart[1].compressed and chart[1].mean_length > LARGE):
                left += range(first + shift, last + shift)
                continue
            for slots, start, length in chart[1].runs(first, last):
                if length:
                    runs.append(_Run(*chart, slots, shift, start, length))
                else:
                    left += range(slots.start + shift, slots.stop + shift)
        found: list[Any] = [None] * len(rows)
        for run, samples in zip(runs, self._read_all(runs, left), strict=True):
            if len(samples) == len(rows):
                return samples, left
            first = run.slots.start + run.shift
            found[first : first + len(samples)] = samples
        return found, left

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
            else:
                with suppress(CorruptionError):  # which may concern other rows than these
                    whole = shapes(range(number * size, (number + 1) * size))[:, 0]
                    if whole[max(rows.start - number * size, 0) : rows.stop - number * size].any():
                        heights[key] = np.ascontiguousarray(whole)
        for key, shard in array.load(heights).items() if heights else ():
            chart = charts[key[0]] = shard, Contents(array.codec, shard.index, heights[key])
            array.workspace.cache.add(self._charts, key[0], chart, chart[1].nbytes)
        return charts

    def _read_all(self, runs: list[_Run], left: list[int]) -> Iterable[list[Any]]:
        storage = self._array.storage
        blobs = storage.gather([(run.shard.blob, run.start, run.length) for run in runs])
        pairs = zip(runs, blobs, strict=True)
        if storage.remote or sum([run.length for run in runs]) < _SPREAD_FROM:
            return (self._read(run, blob, None, left) for run, blob in pairs)
        # As in `fetch_all`, the caller's thread makes the memory.
        jobs = [(run, blob, scratch(run.start % 16 + run.length)) for run, blob in pairs]
        return spread(lambda job: self._read(*job, left), jobs)

    def _read(self, run: _Run, blob: Blob, memory: memoryview | None, left: list[int]) -> list[Any]:
        """Adds to `left` what is for the general path, which retries or names the damage."""
        shard, contents, slots, shift, start, length = run
        codec, samples, at = self._array.codec, None, start % 16
        others, parts = contents.others(slots), {}
        with suppress(ChangedError):
            if memory is None:
                memory, at = blob.take(start, length)
            else:
                blob.read_into(start, memory[at:])
            samples = contents.views(slots, memory, start - at)
            if samples and contents.compressed and codec.zstd and len(others) >= SCAN_FROM:
                held, starts, stops, heights = contents.chunks(slots)
                try:
                    parts = inflate(
                        codec, memory, held, starts - start + at, stops - start + at, heights
                    )
                except ValueError:
                    samples = None
        if samples is None or memory is None:
            left += range(slots.start + shift, slots.stop + shift)
            return []
        for slot, part in parts.items():
            samples[slot - slots.start] = part
        for slot in others.keys() - parts.keys():
            height = others[slot]
            offset = shard.table[2 * slot]
            if offset < 0 or height > codec.tile[0]:
                left.append(slot + shift)
                continue
            first = offset - start + at
            try:
                samples[slot - slots.start] = codec.decode(
                    memory, first, first + shard.table[2 * slot + 1], (height, *codec.tile[1:])
                )
            except ValueError as error:
                raise damaged(shard, offset, error) from error
        return samples
