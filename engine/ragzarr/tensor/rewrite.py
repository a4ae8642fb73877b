"""Streams the next version of a shard: kept chunks move as bytes, and new ones are encoded."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from ragzarr.format import runs, shards
from ragzarr.format.checksum import neighbours
from ragzarr.format.grid import stretches
from ragzarr.format.types import Buffer, Ints
from ragzarr.tensor import threads
from ragzarr.tensor.edits import Parts, Pending
from ragzarr.tensor.fetching import Shard
from ragzarr.tensor.shardset import ShardSet

_NONE, _KEPT, _SMALL, _OTHER = range(4)
_ENCODE_BYTES = 2**20  # of new parts at a time, so that the copies stay in the CPU's cache
_COMPRESS_BYTES = 2**18  # likewise where each step is a thread's task
_HELD_BYTES = 2**22  # for each thread, of parts that are compressed and not yet written
_MOVE_BYTES = 2**22

# Chunks that follow each other: their bytes in pieces, and each chunk's offset and length.
_Made = tuple[list[Buffer], Any, Any]


class Rewrite:
    """Chunks are written in slot order, which keeps a scan sequential after any overwrite."""

    def __init__(
        self, array: ShardSet, parts: Parts, earlier: Shard | None, keep: int, *, flat: bool
    ) -> None:
        self._array, self._earlier, codec = array, earlier, array.codec
        self._index = shards.empty_index(array.meta.slots)
        self._offset = 0
        self._values, self._sizes = parts.values, parts.sizes
        self._places = np.zeros(array.meta.slots, np.int64)  # of each slot's value
        self._places[parts.slots] = np.arange(len(parts.slots))
        kinds, groups = np.zeros((2, array.meta.slots), np.int64)
        if earlier:
            kinds[:keep] = np.where(earlier.index[:keep, 0] >= 0, _KEPT, _NONE)
        small = parts.sizes <= (runs.largest_in_run(codec) if flat else 0)
        if not parts.arrays:
            small &= [isinstance(each, np.ndarray) for each in parts.values]
        kinds[parts.slots] = np.where(small, _SMALL, _OTHER) * (parts.sizes > 0)
        step = _COMPRESS_BYTES if codec.always_compresses else _ENCODE_BYTES
        groups[parts.slots] = np.cumsum(parts.sizes) // step
        if earlier:
            starts, lengths = earlier.index[kinds == _KEPT].T
            groups[kinds == _KEPT] = neighbours(starts, starts + lengths, _MOVE_BYTES)
        used = np.flatnonzero(kinds)
        self.steps = [
            (code % 4, used[start:stop])
            for code, start, stop in stretches((4 * groups + kinds)[used])
        ]

    def pieces(self, commit: str, key: str) -> Iterator[Buffer]:
        moved, encoded = self._moved(), self._encoded()
        for kind, slots in self.steps:
            yield from self._place(slots, *next(moved if kind == _KEPT else encoded))
        # Ending on the same gap makes the bytes the same whichever way the last chunk was made.
        yield from self._place(slice(0), [shards.encode_end(self._index, commit, key)], 0, 0)

    def _place(self, slots: Any, pieces: list[Buffer], starts: Any, lengths: Any) -> list[Buffer]:
        gap = shards.gap_before(self._offset, self._array.codec.alignment)
        self._index[:, 0][slots] = starts + (self._offset + gap)
        self._index[:, 1][slots] = lengths
        self._offset += gap + sum(map(len, pieces))
        return [bytes(gap), *pieces]

    def _moved(self) -> Iterator[_Made]:
        assert self._earlier is not None
        tables = [self._earlier.index[slots] for kind, slots in self.steps if kind == _KEPT]
        spans = [
            (self._earlier.blob, int(table[0, 0]), int(table[-1].sum() - table[0, 0]))
            for table in tables
        ]
        blobs = self._array.storage.gather(spans)
        for blob, (_, start, length), table in zip(blobs, spans, tables, strict=True):
            yield [blob.read(start, length)], table[:, 0] - start, table[:, 1]

    def _encoded(self) -> Iterator[_Made]:
        steps = [step for step in self.steps if step[0] != _KEPT]
        if not self._array.codec.always_compresses:
            return map(self._encode, steps)
        sizes = [self._sizes[self._places[slots]].sum() for _, slots in steps]
        numbers = np.cumsum(sizes, dtype=np.int64) // (_HELD_BYTES * threads.count())
        blocks = (steps[start:stop] for _, start, stop in stretches(numbers))
        return chain.from_iterable(threads.spread(self._encode, block) for block in blocks)

    def _encode(self, step: tuple[int, Ints]) -> _Made:
        codec, places = self._array.codec, self._places[step[1]]
        values: Any
        if places[-1] - places[0] == len(places) - 1:
            values = self._values[places[0] : places[-1] + 1]
        else:
            values = list(map(self._values.__getitem__, places.tolist()))
        if step[0] == _SMALL and len(values) > 4:
            run, starts, lengths = runs.encode_run(codec, values, self._sizes[places])
            return [run], starts, lengths
        return self._encode_each(values)

    def _encode_each(self, values: list[Pending]) -> _Made:
        codec, offset = self._array.codec, 0
        pieces: list[Buffer] = []
        starts, lengths = [], []
        for value in values:
            made: list[Any] = (
                [value] if isinstance(value, memoryview) else codec.encode(np.asarray(value))
            )
            gap = -offset % codec.alignment
            starts.append(offset + gap)
            lengths.append(sum(map(len, made)))
            offset = starts[-1] + lengths[-1]
            pieces += (bytes(gap), *made)
        return pieces, np.array(starts), lengths
