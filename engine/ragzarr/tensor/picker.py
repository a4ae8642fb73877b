"""Reads scattered flat samples from local storage, in the fewest steps that keep every check."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ragzarr.format import frames
from ragzarr.format.checksum import INTACT, crc32c
from ragzarr.format.chunks import LEAD
from ragzarr.format.types import Array, Shape
from ragzarr.storage.base import ChangedError
from ragzarr.tensor.dense import DenseArray
from ragzarr.tensor.shardset import COPY_BELOW, Shard
from ragzarr.tensor.tiled import TiledArray

_LEAD = bytearray(LEAD)
_FIRST = LEAD + frames.FIRST_BYTE


class Picker:
    """A shortcut for a tensor with no pending writes, whose first axis alone is ragged."""

    def __init__(self, data: TiledArray, sizes: DenseArray, most: int) -> None:
        self._data, self._sizes = data, sizes
        self._most = min(most, data.tile[0])
        self._step = data.shards.codec.padded // data.tile[0]
        # Shard number -> (the shard, its index, the first axis of each of its samples).
        self._tables: dict[int, tuple[Shard | None, Any, Any]] = {}
        # First axis -> (the shape, how a small stored frame of that shape starts).
        self._forms: dict[int, tuple[Shape, bytes]] = {}

    def take(self, rows: Iterable[int]) -> tuple[list[Any], list[int]]:
        """The samples, and the positions that are left for the general path."""
        shards, tables, forms = self._data.shards, self._tables, self._forms
        size, dtype, ndarray = self._data.size, shards.meta.dtype, np.ndarray
        found: list[Array | None] = []
        left = []
        for row in rows:
            shard, index, heights = tables.get(row // size) or self._load(row // size)
            slot = row % size
            height = heights[slot]
            form = forms.get(height) or self._form(height)
            if not height:
                found.append(np.empty((0, *self._data.tile[1:]), dtype))
                continue
            if form and shard and (start := index[2 * slot]) >= 0:
                length = index[2 * slot + 1]
                try:
                    if length < COPY_BELOW:
                        chunk = shard.blob.read(start, length)
                        if chunk[:13] == form[1] and crc32c(chunk) == INTACT:
                            found.append(ndarray(form[0], dtype, _LEAD + chunk, _FIRST))
                            continue
                    found.append(shards.fetch(shard, shard.blob, start, length, form[0]))
                    continue
                except (ChangedError, TypeError):  # the second: shorter than its header says
                    tables.pop(row // size, None)
            left.append(len(found))
            found.append(None)
        return found, left

    def _load(self, number: int) -> tuple[Shard | None, Any, Any]:
        data, shards = self._data, self._data.shards
        rows = range(number * data.size, (number + 1) * data.size)
        heights = np.ascontiguousarray(self._sizes.read(rows)[:, 0])
        key = (number, *data.origin)
        shard = shards.load([key])[key] if heights.any() else None
        entry = shard, shard and shard.table, heights.data
        shards.workspace.cache.add(self._tables, number, entry, 3 * heights.nbytes)
        return entry

    def _form(self, height: int) -> tuple[Shape, bytes] | None:
        if not 0 < height <= self._most:
            return None
        codec = self._data.shards.codec
        head = frames.flat_ends(height * self._step, codec.padded)[0]
        form = (height, *codec.tile[1:]), head if codec.zstd else b""
        if len(self._forms) < 2**14:
            self._forms[height] = form
        return form
