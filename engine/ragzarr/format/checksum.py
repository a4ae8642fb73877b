"""CRC-32C as Zarr's `crc32c` codec stores it: four little-endian bytes after the data."""

import numpy as np
from fastcrc.crc32 import iscsi as crc32c

from ragzarr.format.types import Buffer, Ints, overlapping

__all__ = ["INTACT", "MAX_GAP", "all_intact", "crc32c", "neighbours", "seal"]

# The CRC of any data followed by its own CRC.
INTACT = 0x48674BC7

# The most zero bytes between two chunks that `all_intact` can step over.
MAX_GAP = 7

_POLYNOMIAL = 0x82F63B78
_INITIAL = 0xFFFFFFFF


def seal(pieces: list[Buffer]) -> list[Buffer]:
    """Append the checksum of the pieces, taken end to end."""
    value = 0
    for piece in pieces:
        value = crc32c(piece, value)
    pieces.append(value.to_bytes(4, "little"))
    return pieces


def _restart_mask(gap: int) -> int:
    """Run the register backwards from its initial value, over a checksum and `gap` zeros."""
    state = _INITIAL
    for _ in range(8 * (4 + gap)):
        state = (state ^ _POLYNOMIAL) << 1 | 1 if state >> 31 else state << 1
    return state ^ _INITIAL


_RESTART = np.array([_restart_mask(gap) for gap in range(MAX_GAP + 1)], np.uint32)


def neighbours(starts: Ints, stops: Ints, most: int) -> Ints:
    """A number for each chunk, shared by those that lie end to end within about `most` bytes."""
    gaps = starts[1:] - stops[:-1]
    apart = (gaps < 0) | (gaps > MAX_GAP) | (starts[1:] // most != starts[:-1] // most)
    return np.cumsum(np.concatenate([[0], apart]))[: len(starts)]


def all_intact(buffer: memoryview, starts: Ints, stops: Ints) -> bool:
    """Check chunks that lie in order, at most MAX_GAP zeros apart, in one pass.

    After an intact chunk the CRC register holds a known constant. XOR-ing a mask into the stored
    checksum turns that into the register's initial value, so the next chunk starts afresh and one
    call covers them all. Damage anywhere carries through to the end. `buffer` is restored.
    """
    words = overlapping(buffer, "<u4")
    places = stops[:-1] - 4
    stored = words[places]
    words[places] = stored ^ _RESTART[starts[1:] - stops[:-1]]
    intact = crc32c(buffer[starts[0] : stops[-1]]) == INTACT
    words[places] = stored
    return intact
