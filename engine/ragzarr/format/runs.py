"""Encodes many small flat frames at once. Stored ones take no Python statement each.

This is a shortcut for `ChunkCodec.encode`, and writes the same bytes.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ragzarr.format import frames
from ragzarr.format.checksum import crc32c
from ragzarr.format.chunks import PROBE_FROM, ChunkCodec
from ragzarr.format.types import Array, Ints, overlapping

_FILLERS = np.array([bytes(4 + gap) for gap in range(8)], object)  # a checksum's place, and a gap

# A larger stored part is quicker to write from where it lies than to copy twice.
_LARGEST = {None: 32 * 1024, "auto": PROBE_FROM - 1, "zstd": frames.BLOCK // 2}


class _Ends(dict[int, bytes]):
    """One of `frames.flat_ends`, by the number of real bytes."""

    def __init__(self, padded: int, which: int) -> None:
        self._padded, self._which = padded, which

    def __missing__(self, real: int) -> bytes:
        if len(self) >= 2**14:
            self.clear()
        end = self[real] = frames.flat_ends(real, self._padded)[self._which]
        return end


@functools.lru_cache(maxsize=16)
def _ends(padded: int) -> tuple[Callable[[int], bytes], Callable[[int], bytes]]:
    return _Ends(padded, 0).__getitem__, _Ends(padded, 1).__getitem__


def largest_in_run(codec: ChunkCodec) -> int:
    """The most real bytes that a flat part may have for `encode_run`."""
    return _LARGEST.get(codec.compression, 0)


def encode_run(
    codec: ChunkCodec, parts: Sequence[Array], sizes: Ints
) -> tuple[bytearray, Ints, Ints]:
    """Stored chunks end to end, with gaps that keep their alignment; their offsets; lengths."""
    reals = sizes.tolist()
    try:
        made = _frames(codec, parts, reals)
    except TypeError:  # a part is not contiguous
        made = _frames(codec, list(map(np.ascontiguousarray, parts)), reals)
    if codec.compression == "zstd":
        lengths = np.fromiter(map(len, made), np.int64, len(made)) + 4
    else:
        lengths = frames.flat_size(sizes, codec.padded) + 4
    gaps = -lengths & (codec.alignment - 1)
    stops = np.cumsum(lengths + gaps) - gaps
    pieces = made * 2
    pieces[::2], pieces[1::2] = made, _FILLERS[gaps].tolist()
    run = bytearray().join(pieces)
    overlapping(run, "<u4")[stops - 4] = np.fromiter(map(crc32c, made), np.uint32, len(made))
    return run, stops - lengths, lengths


def _frames(codec: ChunkCodec, parts: Sequence[Any], reals: list[int]) -> list[bytes]:
    head, tail = _ends(codec.padded)
    if codec.compression == "zstd":
        return frames.encode_small(
            map(head, reals), map(np.ndarray.tobytes, parts), map(tail, reals)
        )
    return list(map(b"".join, zip(map(head, reals), parts, map(tail, reals), strict=True)))
