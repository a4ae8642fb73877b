"""Reads, checks and decodes chunks whose places are known."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np

from ragzarr.errors import CorruptionError
from ragzarr.format.checksum import INTACT, crc32c
from ragzarr.format.chunks import LEAD, ChunkCodec
from ragzarr.format.memory import expect
from ragzarr.format.types import Array, Ints, Shape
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
    return length > (96 if codec.compression in (None, "auto") else 16) * 1024


def fetch(codec: ChunkCodec, chunk: Chunk, blob: Blob, room: Array | None = None) -> Any:
    """The part or the stored bytes, or None if the shard has been replaced.

    `room` is memory for the result, from `_room_for`.
    """
    shard, start, length, shape = chunk
    viewed = shape is None or codec.looks_flat(shape, length)
    memory: bytearray | memoryview
    try:
        if length < _COPY_BELOW:
            memory, at = bytearray(LEAD) + blob.read(start, length), LEAD
        elif room is None or not viewed:
            memory, at = blob.take(start, length, briefly=not viewed)
        else:
            memory, at = room.data, LEAD
            blob.read_into(start, memory[LEAD:])
    except ChangedError:
        return None
    stored = memoryview(memory)[at : at + length]
    try:
        if crc32c(stored) != INTACT:
            raise ValueError("it fails its checksum")
        if shape is None:
            return stored
        return codec.decode(memory, at, at + length, shape, None if viewed else room)
    except ValueError as error:
        raise damaged(shard, start, error) from error


def _room_for(codec: ChunkCodec, chunk: Chunk, *, remote: bool) -> Array | None:
    """Bytes to read into if the result will be a view of them, and else an array to decode into."""
    _, _, length, shape = chunk
    if shape is not None and not codec.looks_flat(shape, length):
        return np.empty(shape, codec.dtype)
    return None if remote else np.empty(LEAD + length, np.uint8)


def fetch_all(storage: Storage, codec: ChunkCodec, chunks: Sequence[Chunk]) -> Iterator[Any]:
    """`fetch` for each chunk, in order."""
    blobs = storage.gather([(shard.blob, start, length) for shard, start, length, _ in chunks])
    if len(chunks) < 2 or not worth_threads(
        codec, sum([each[2] for each in chunks]) // len(chunks)
    ):
        return map(fetch, repeat(codec), chunks, blobs)
    return _in_blocks(codec, zip(chunks, blobs, strict=True), remote=storage.remote)


def _in_blocks(
    codec: ChunkCodec, pairs: Iterator[tuple[Chunk, Blob]], *, remote: bool
) -> Iterator[Any]:
    while True:
        jobs, size = [], 0
        for chunk, blob in pairs:
            # Made here: what a helper thread allocates goes back to the system when it is freed,
            # and the next batch then pays for fresh pages.
            room = _room_for(codec, chunk, remote=remote)
            jobs.append(partial(fetch, codec, chunk, blob, room))
            size += chunk[2] if room is None else room.nbytes
            if size >= _BLOCK_BYTES:
                break
        if not jobs:
            return
        expect(size)
        yield from (spread if size >= _SPREAD_FROM else map)(partial.__call__, jobs)
