"""Reads, checks and decodes chunks whose places are known."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from operator import call
from typing import Any, TypeAlias

import numpy as np

from ragzarr.errors import CorruptionError
from ragzarr.format.checksum import INTACT, crc32c
from ragzarr.format.chunks import LEAD, ChunkCodec
from ragzarr.format.memory import expect
from ragzarr.format.types import Array, Ints, Shape, scratch
from ragzarr.storage.base import Blob, ChangedError, Storage
from ragzarr.tensor.threads import spread

_COPY_BELOW = 8192  # copying a chunk this small is cheaper than preparing memory to read it into
_SPREAD_FROM = 2**20  # waking a thread takes as long as reading a tenth of this
_BLOCK_BYTES = 32 * 2**20


class Shard:
    __slots__ = ("blob", "index", "table", "where")

    def __init__(self, blob: Blob, index: Ints, where: str) -> None:
        self.blob = blob
        self.index = index
        self.table = index.reshape(-1).data  # gives Python ints several times faster
        self.where = where


# Its shard, start and length, and its part's shape (None to have its stored bytes).
Chunk: TypeAlias = tuple[Shard, int, int, Shape | None]


def damaged(shard: Shard, start: int, cause: object) -> CorruptionError:
    return CorruptionError(f"{shard.where} is damaged in the chunk at byte {start}: {cause}.")


def worth_threads(codec: ChunkCodec, length: int) -> bool:
    """Whether chunks of this mean length gain from threads. With less, they queue for the GIL."""
    return length > (16 if codec.always_compresses else 96) * 1024


def fetch(codec: ChunkCodec, chunk: Chunk, blob: Blob, out: Array | None = None) -> Any:
    """The part or the stored bytes, or None if the shard has been replaced.

    `out` is as for `ChunkCodec.decode`.
    """
    _, start, length, shape = chunk
    memory: bytearray | memoryview
    try:
        if length < _COPY_BELOW:
            memory, at = bytearray(LEAD) + blob.read(start, length), LEAD
        else:
            viewed = shape is None or codec.looks_flat(shape, length)
            memory, at = blob.take(start, length, briefly=not viewed)
    except ChangedError:
        return None
    return _decoded(codec, chunk, crc32c(memoryview(memory)[at : at + length]), memory, at, out)


def _decoded(
    codec: ChunkCodec,
    chunk: Chunk,
    checksum: int,
    memory: bytearray | memoryview,
    at: int,
    out: Array | None = None,
) -> Any:
    shard, start, length, shape = chunk
    if checksum != INTACT:
        raise damaged(shard, start, "it fails its checksum")
    if shape is None:
        return memoryview(memory)[at : at + length]
    try:
        return codec.decode(memory, at, at + length, shape, out)
    except ValueError as error:
        raise damaged(shard, start, error) from error


def fetch_all(storage: Storage, codec: ChunkCodec, chunks: Sequence[Chunk]) -> Iterator[Any]:
    """`fetch` for each chunk, in order."""
    blobs = storage.gather([(shard.blob, start, length) for shard, start, length, _ in chunks])
    if len(chunks) < 2 or not worth_threads(
        codec, sum([each[2] for each in chunks]) // len(chunks)
    ):
        return map(fetch, repeat(codec), chunks, blobs)
    return _on_threads(codec, zip(chunks, blobs, strict=True), remote=storage.remote)


def _on_threads(
    codec: ChunkCodec, pairs: Iterator[tuple[Chunk, Blob]], *, remote: bool
) -> Iterator[Any]:
    """The caller's thread makes the memory for the results.

    What a helper allocates goes back to the system when it is freed, and the next batch would pay
    for fresh pages. A chunk whose result is a view needs only its read and checksum done there.
    """
    while True:
        tasks: list[partial[Any]] = []
        viewed, size = [], 0
        for chunk, blob in pairs:
            _, start, length, shape = chunk
            if shape is not None and not codec.looks_flat(shape, length):
                out = np.empty(shape, codec.dtype)
                tasks.append(partial(fetch, codec, chunk, blob, out))
                length = out.nbytes
            elif remote:  # its bytes are in memory already
                tasks.append(partial(fetch, codec, chunk, blob))
            else:
                memory = scratch(LEAD + length)
                viewed.append((len(tasks), chunk, memory))
                tasks.append(partial(_checksum, blob, start, memory[LEAD:]))
            if (size := size + length) >= _BLOCK_BYTES:
                break
        if not tasks:
            return
        expect(size)
        found = spread(call, tasks) if size >= _SPREAD_FROM else list(map(call, tasks))
        for at, chunk, memory in viewed:
            if found[at] is not None:
                found[at] = _decoded(codec, chunk, found[at], memory, LEAD)
        yield from found


def _checksum(blob: Blob, start: int, memory: memoryview) -> int | None:
    """Of the bytes that it reads into `memory`. None if the shard has been replaced."""
    try:
        blob.read_into(start, memory)
    except ChangedError:
        return None
    return crc32c(memory)
