"""Reads scattered flat samples from local storage, in the fewest steps that keep every check."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from ragzarr.errors import CorruptionError
from ragzarr.format import frames
from ragzarr.format.checksum import INTACT, crc32c
from ragzarr.format.chunks import LEAD
from ragzarr.format.contents import plain_slots
from ragzarr.format.types import Shape
from ragzarr.storage.base import ChangedError
from ragzarr.tensor.dense import DenseArray
from ragzarr.tensor.fetching import Chunk, fetch, fetch_all
from ragzarr.tensor.tiled import TiledArray

_LEAD = bytearray(LEAD)
_FIRST = LEAD + frames.FIRST_BYTE

# One number says all about a row, so that a random read misses the CPU's cache once:
#   0                         the sample is empty
#   offset << _BITS | height  it is a stored frame of fewer than 2**_BITS real bytes
#   ~height                   it is any other single chunk
#   _GENERAL                  anything else
_BITS, _GENERAL = 16, -1
_HEIGHT = 2**_BITS - 1


class Picker:
    """A shortcut for a tensor whose first axis alone is ragged."""

    def __init__(self, data: TiledArray, sizes: DenseArray, most: int) -> None:
        self._data, self._sizes, self._array = data, sizes, data.shards
        self._most = min(most, data.tile[0])
        self._inner = data.tile[1:]
        # Shard number -> (its rows' entries, the `read` of its blob, the shard).
        self._pages: dict[int, tuple[memoryview, Any, Any]] = {}
        # Height -> (the length of such a stored frame, how it starts, the shape).
        self._forms: dict[int, tuple[int, bytes, Shape]] = {}

    def applies(self) -> bool:
        """Once a transaction has changed a value, it never does again."""
        data, sizes = self._array, self._sizes.shards
        return not (data.edits or data.staged or sizes.edits or sizes.staged)

    def take(self, rows: Iterable[int]) -> tuple[list[Any], list[int]]:
        """The samples, and the positions that are left for the general path."""
        pages, forms, size = self._pages, self._forms, self._data.size
        dtype, ndarray = self._array.codec.dtype, np.ndarray
        found: list[Any] = []
        left: list[int] = []
        others: dict[int, Chunk] = {}
        for row in rows:
            entries, read, shard = pages.get(row // size) or self._page(row // size)
            entry = entries[row % size]
            if entry > 0:
                length, head, shape = forms.get(entry & _HEIGHT) or self._form(entry & _HEIGHT)
                try:
                    chunk = read(entry >> _BITS, length)
                    if crc32c(chunk) == INTACT and chunk[:13] == head:
                        found.append(ndarray(shape, dtype, _LEAD + chunk, _FIRST))
                        continue
                except ChangedError:
                    pages.pop(row // size, None)
                left.append(len(found))
            elif not entry:
                found.append(ndarray((0, *self._inner), dtype))
                continue
            elif entry == _GENERAL:
                left.append(len(found))
            else:
                table, at = shard.table, 2 * (row % size)
                others[len(found)] = shard, table[at], table[at + 1], (~entry, *self._inner)
            found.append(None)
        if others:
            self._fetch(others, found, left)
        return found, left

    def _fetch(self, chunks: dict[int, Chunk], found: list[Any], left: list[int]) -> None:
        array, wanted = self._array, list(chunks.values())
        parts: Iterable[Any]
        if len(wanted) == 1:
            parts = [fetch(array.codec, wanted[0], wanted[0][0].blob)]
        else:
            parts = fetch_all(array.storage, array.codec, wanted)
        for position, part in zip(chunks, parts, strict=True):
            found[position] = part
            if part is None:
                left.append(position)
                self._pages.clear()

    def _page(self, number: int) -> tuple[memoryview, Any, Any]:
        array, size, codec = self._array, self._data.size, self._array.codec
        key, shard, entries = (number, *self._data.origin), None, np.full(size, _GENERAL)
        with suppress(CorruptionError):  # which may concern other rows than those asked for
            heights = self._sizes.read(range(number * size, (number + 1) * size))[:, 0].copy()
            entries *= heights != 0
            if entries.any():
                shard = array.load([key])[key]
                offsets = shard.index[:, 0]
                single = (heights > 0) & (heights <= self._most) & (offsets >= 0)
                small = single & plain_slots(codec, shard.index, heights)
                small &= heights <= _HEIGHT // codec.step
                entries = np.where(single, ~heights, entries)
                entries = np.where(small, offsets << _BITS | heights, entries)
        page = entries.data, shard and shard.blob.read, shard
        array.workspace.cache.add(self._pages, number, page, entries.nbytes)
        return page

    def _form(self, height: int) -> tuple[int, bytes, Shape]:
        codec = self._array.codec
        real = height * codec.step
        length, head = frames.flat_size(real, codec.padded), frames.flat_ends(real, codec.padded)[0]
        if len(self._forms) >= 2**14:
            self._forms.clear()
        form = self._forms[height] = length + 4, head, (height, *self._inner)
        return form
