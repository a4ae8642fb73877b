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
    """A shortcut for a tensor whose first axis alone is ragged."""

    def __init__(self, data: TiledArray, sizes: DenseArray, most: int) -> None:
        self._data, self._sizes = data, sizes
        self._most = min(most, data.tile[0])
        self._step = data.shards.codec.padded // data.tile[0]
        self._empty = (0, *data.tile[1:])
        self._heights: dict[int, memoryview] = {}  # first axes, by shard number
        self._shards: dict[int, Shard] = {}
        # First axis -> (the shape, how a small stored frame of that shape starts).
        self._forms: dict[int, tuple[Shape, bytes]] = {}

    def __bool__(self) -> bool:
        """Whether it applies. Once a transaction has changed a value, it never does again."""
        data, sizes = self._data.shards, self._sizes.shards
        return not (data.edits or data.staged or sizes.edits or sizes.staged)

    def take(self, rows: Iterable[int]) -> tuple[list[Any], list[int]]:
        """The samples, and the positions that are left for the general path."""
        array, heights, shards, forms = self._data.shards, self._heights, self._shards, self._forms
        size, dtype, ndarray = self._data.size, array.meta.dtype, np.ndarray
        found: list[Array | None] = []
        left = []
        for row in rows:
            number, slot = row // size, row % size
            height = (heights.get(number) or self._load_heights(number))[slot]
            if not height:
                found.append(np.empty(self._empty, dtype))
                continue
            if form := forms.get(height) or self._form(height):
                shard = shards.get(number) or self._load_shard(number)
                start, length = shard.table[2 * slot], shard.table[2 * slot + 1]
                try:
                    if 0 < length < COPY_BELOW:
                        chunk = shard.blob.read(start, length)
                        if chunk[:13] == form[1] and crc32c(chunk) == INTACT:
                            found.append(ndarray(form[0], dtype, _LEAD + chunk, _FIRST))
                            continue
                    if length > 0:
                        found.append(array.fetch(shard, shard.blob, start, length, form[0]))
                        continue
                except (ChangedError, TypeError):  # the second: shorter than its header says
                    shards.pop(number, None)
            left.append(len(found))
            found.append(None)
        return found, left

    def _load_heights(self, number: int) -> memoryview:
        rows = range(number * self._data.size, (number + 1) * self._data.size)
        heights = np.ascontiguousarray(self._sizes.read(rows)[:, 0]).data
        self._data.shards.workspace.cache.add(self._heights, number, heights, heights.nbytes)
        return heights

    def _load_shard(self, number: int) -> Shard:
        key, array = (number, *self._data.origin), self._data.shards
        shard = array.load([key])[key]
        array.workspace.cache.add(self._shards, number, shard, shard.index.nbytes)
        return shard

    def _form(self, height: int) -> tuple[Shape, bytes] | None:
        if not 0 < height <= self._most:
            return None
        codec = self._data.shards.codec
        head = frames.flat_ends(height * self._step, codec.padded)[0]
        form = (height, *codec.tile[1:]), head if codec.zstd else b""
        if len(self._forms) < 2**14:
            self._forms[height] = form
        return form
