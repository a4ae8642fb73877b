"""Streams the next version of a shard: kept chunks move as bytes, and new ones are encoded."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ragzarr.format import runs, shards
from ragzarr.format.checksum import neighbours
from ragzarr.format.grid import stretches
from ragzarr.format.types import Buffer
from ragzarr.tensor.fetching import Shard
from ragzarr.tensor.shardset import Edit, ShardSet, size_of

_NONE, _KEPT, _SMALL, _OTHER = range(4)
_ENCODE_BYTES = 2**19  # of small parts at a time, so that the copies stay in the CPU's cache
_MOVE_BYTES = 2**22


class Rewrite:
    """Chunks are written in slot order, which keeps a scan sequential after any overwrite."""

    def __init__(self, array: ShardSet, edit: Edit, earlier: Shard | None, *, flat: bool) -> None:
        self._array, self._chunks, self._earlier = array, edit.chunks, earlier
        self._index = shards.empty_index(array.meta.slots)
        self._offset = 0
        kinds = np.zeros(array.meta.slots, np.int64)
        self._sizes = np.zeros(array.meta.slots, np.int64)
        if earlier:
            kinds[: edit.keep] = np.where(earlier.index[: edit.keep, 0] >= 0, _KEPT, _NONE)
        slots = np.fromiter(edit.chunks, np.int64, len(edit.chunks))
        # Of a flat part, `len` tells as much as `nbytes` does, in a third of the time.
        sizes = np.fromiter(
            map(len if flat else size_of, edit.chunks.values()), np.int64, len(slots)
        )
        sizes *= array.codec.step if flat else 1
        small = sizes <= (runs.largest_in_run(array.codec) if flat else 0)
        if memoryview in map(type, edit.chunks.values()):
            small &= [isinstance(each, np.ndarray) for each in edit.chunks.values()]
        kinds[slots] = np.where(sizes == 0, _NONE, np.where(small, _SMALL, _OTHER))
        self._sizes[slots] = sizes
        groups = np.cumsum(self._sizes) // _ENCODE_BYTES
        if earlier:
            starts, lengths = earlier.index[kinds == _KEPT].T
            groups[kinds == _KEPT] = neighbours(starts, starts + lengths, _MOVE_BYTES)
        used = np.flatnonzero(kinds)
        self.steps = [
            (code % 4, used[start:stop])
            for code, start, stop in stretches((4 * groups + kinds)[used])
        ]

    def pieces(self, commit: str, key: str) -> Iterator[Buffer]:
        spans = []
        for kind, slots in self.steps:
            if kind == _KEPT and self._earlier:
                first, last = self._earlier.index[slots[[0, -1]]].tolist()
                spans.append((self._earlier.blob, first[0], sum(last) - first[0]))
        moves = zip(self._array.storage.gather(spans), spans, strict=True)
        for kind, slots in self.steps:
            if kind == _KEPT and self._earlier:
                blob, (_, start, length) = next(moves)
                starts, lengths = self._earlier.index[slots].T
                yield from self._place([blob.read(start, length)], slots, starts - start, lengths)
            elif kind == _SMALL and len(slots) > 4:
                parts: Any = map(self._chunks.__getitem__, slots.tolist())
                run, starts, lengths = runs.encode_run(self._array.codec, parts, self._sizes[slots])
                yield from self._place([run], slots, starts, lengths)
            else:
                for slot in slots.tolist():
                    part = self._chunks[slot]
                    moved = isinstance(part, memoryview)
                    made: Any = [part] if moved else self._array.codec.encode(np.asarray(part))
                    yield from self._place(made, slot, 0, sum(map(len, made)))
        # Ending on the same gap makes the bytes the same whichever way the last chunk was made.
        yield from self._place([shards.encode_end(self._index, commit, key)], slice(0), 0, 0)

    def _place(self, pieces: list[Buffer], slots: Any, starts: Any, lengths: Any) -> list[Buffer]:
        gap = shards.gap_before(self._offset, self._array.codec.alignment)
        self._index[slots, 0] = self._offset + gap + starts
        self._index[slots, 1] = lengths
        self._offset += gap + sum(map(len, pieces))
        return [bytes(gap), *pieces]
