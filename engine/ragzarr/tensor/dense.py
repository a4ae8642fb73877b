"""Arrays with several whole rows to a chunk: small fixed tensors, and the sidecars."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ragzarr.format.grid import stretches
from ragzarr.format.types import Array, Rows, ShardKey
from ragzarr.tensor.editor import Editor
from ragzarr.tensor.edits import Parts
from ragzarr.tensor.shardset import ShardSet

_BLOCK = 2048  # chunks held at a time, about 64 MiB
_CACHE_BELOW = 64  # chunks; a longer scan would only push out what random reads need


def _by_chunk(rows: Rows, size: int) -> Iterator[tuple[int, Any, Any]]:
    """(chunk number, index into the chunk, index into `rows`) for each chunk that is touched."""
    if isinstance(rows, range):
        for number in range(rows.start // size, -(-rows.stop // size) if rows else 0):
            first = number * size
            start, stop = max(rows.start, first), min(rows.stop, first + size)
            yield (
                number,
                slice(start - first, stop - first),
                slice(start - rows.start, stop - rows.start),
            )
        return
    numbers, inside = np.divmod(rows, size)
    order = np.argsort(numbers, kind="stable")
    for number, start, stop in stretches(numbers[order]):
        yield number, inside[order[start:stop]], order[start:stop]


class DenseArray:
    def __init__(self, shards: ShardSet) -> None:
        self.shards = shards
        self.size = shards.meta.layout.chunk_rows
        self.cached: dict[int, Array] = {}
        self._origin = (0,) * len(shards.meta.row_shape)
        self._blank = np.broadcast_to(np.zeros((), shards.meta.dtype), shards.codec.tile)

    def _place(self, number: int) -> tuple[ShardKey, int]:
        shard, slot = divmod(number, self.shards.meta.slots)
        return (shard, *self._origin), slot

    def chunks(self, numbers: Sequence[int], *, keep: bool = True) -> list[Array]:
        """Decoded chunks, which the caller must not change."""
        found: list[Any] = list(map(self.cached.get, numbers))
        absent = [position for position, chunk in enumerate(found) if chunk is None]
        if not absent:
            return found
        shards = self.shards
        wanted, fetched = [], []
        for position in absent:
            key, slot = self._place(numbers[position])
            edit = shards.edits.get(key)
            found[position] = edit.chunks.get(slot) if edit else None
            if found[position] is None:
                found[position] = self._blank
                wanted.append((key, slot, shards.codec.tile))
                fetched.append(position)
        for at, chunk in shards.read(wanted):
            number = numbers[fetched[at]]
            if wanted[at][0] not in shards.staged:
                chunk[max(shards.base_rows - number * self.size, 0) :] = 0
            found[fetched[at]] = chunk
            if keep:
                shards.workspace.cache.add(self.cached, number, chunk, chunk.nbytes)
        return found

    def row(self, row: int) -> Array:
        """A view, which the caller must not change."""
        number, inside = divmod(row, self.size)
        chunk = self.cached.get(number)
        return (self.chunks([number])[0] if chunk is None else chunk)[inside, ...]

    def read(self, rows: Rows) -> Array:
        meta = self.shards.meta
        out = np.empty((len(rows), *meta.row_shape), meta.dtype)
        pieces = list(_by_chunk(rows, self.size))
        keep = not isinstance(rows, range) or len(pieces) < _CACHE_BELOW
        for start in range(0, len(pieces), _BLOCK):
            block = pieces[start : start + _BLOCK]
            chunks = self.chunks([piece[0] for piece in block], keep=keep)
            for (_, inside, outside), chunk in zip(block, chunks, strict=True):
                out[outside] = chunk[inside]
        return out

    def prepare(self, editor: Editor, rows: Rows, values: Array) -> Callable[[], None]:
        """Do what can fail in writing distinct rows. The result does the rest."""
        size = self.size
        pieces = list(_by_chunk(rows, size))
        if editor.frozen:
            pieces = [each for each in pieces if self._place(each[0])[0][0] not in editor.frozen]
        whole = {number for number, inside, _ in pieces if _is_whole(inside, size)}
        partial = self._open(editor, [piece[0] for piece in pieces if piece[0] not in whole])

        def apply() -> None:
            for number, inside, outside in pieces:
                if number in whole:
                    self._put(editor, number, values[outside], private=False)
                else:
                    partial[number][inside] = values[outside]

        return apply

    def _open(self, editor: Editor, numbers: list[int]) -> dict[int, Array]:
        """Chunks in the write buffer, with their present values, to change in place."""
        opened = {}
        for number, chunk in zip(numbers, self.chunks(numbers, keep=False), strict=True):
            key, slot = self._place(number)
            edit = self.shards.edits.get(key)
            if edit is None or slot not in edit.chunks:
                chunk = chunk.copy()
                self._put(editor, number, chunk, private=True)
            opened[number] = chunk
        return opened

    def _put(self, editor: Editor, number: int, chunk: Array, *, private: bool) -> None:
        key, slot = self._place(number)
        edit = self.shards.edits.get(key) or editor.edit(key, self.shards.exists(key))
        editor.put(edit, Parts.of({slot: chunk}), private=private)
        self.cached.pop(number, None)

    def prepare_cut(self, editor: Editor, rows: int) -> Callable[[], None]:
        """Likewise for blanking every row from `rows` on."""
        number, inside = divmod(rows, self.size)
        split = inside and self._place(number)[0][0] not in editor.frozen
        split = split and self.chunks([number])[0] is not self._blank
        last = self._open(editor, [number] if split else [])

        def apply() -> None:
            for chunk in last.values():
                chunk[inside:] = 0
            editor.cut(editor.committed_from(rows), rows)
            self.cached.clear()

        return apply


def _is_whole(inside: Any, size: int) -> bool:
    return isinstance(inside, slice) and inside == slice(0, size)
