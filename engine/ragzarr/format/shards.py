"""The end of a shard: a trailer that Zarr readers skip, then Zarr's index.

    chunks, with gaps | "ragzarr1" | commit id | CRC of the shard's key | index | CRC of the index

The commit id makes each version of a shard unique, so no two share an ETag.
"""

import numpy as np

from ragzarr.format.checksum import INTACT, crc32c, seal
from ragzarr.format.frames import FIRST_BYTE
from ragzarr.format.types import Buffer, Ints

_MAGIC = b"ragzarr1"
TRAILER = len(_MAGIC) + 16 + 4


def end_size(slots: int) -> int:
    return TRAILER + 16 * slots + 4


def empty_index(slots: int) -> Ints:
    """An (offset, length) a slot. Zarr marks a missing chunk with all bits set, here -1."""
    return np.full((slots, 2), -1, np.int64)


def gap_before(offset: int, alignment: int) -> int:
    """Bytes to skip at `offset` so that a stored frame's real bytes are aligned."""
    return -(offset + FIRST_BYTE) % alignment


def trailer(commit: str, key: str) -> bytes:
    return _MAGIC + bytes.fromhex(commit) + crc32c(key.encode()).to_bytes(4, "little")


def encode_end(index: Ints, commit: str, key: str) -> bytes:
    return trailer(commit, key) + b"".join(seal([index.astype("<i8").tobytes()]))


def decode_end(tail: Buffer, size: int, slots: int, key: str) -> tuple[Ints, bytes]:
    """The index and the trailer, from the last bytes of a shard. Raises ValueError."""
    length = 16 * slots + 4
    view = memoryview(tail)
    if len(view) < length:
        raise ValueError(f"it has {size} bytes, fewer than its index takes")
    if crc32c(view[-length:]) != INTACT:
        raise ValueError("its index fails its checksum")
    found = bytes(view[-length - TRAILER : -length])
    if found.startswith(_MAGIC) and found[-4:] != trailer("", key)[-4:]:
        raise ValueError("it was written for another key")
    index = np.frombuffer(view[-length:-4], "<i8").astype(np.int64).reshape(slots, 2)
    offsets, lengths = index[:, 0], index[:, 1]
    inside = (offsets >= 0) & (lengths > 4) & (offsets <= size - length - lengths)
    if not (inside | (offsets & lengths == -1)).all():
        raise ValueError("its index points outside it")
    return index, found
