"""Encodes many small flat frames at once, with no Python statement run for each.

This is a shortcut for `ChunkCodec.encode`, and writes the same bytes.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from ragzarr.format import frames
from ragzarr.format.checksum import crc32c
from ragzarr.format.chunks import PROBE_FROM, ChunkCodec
from ragzarr.format.types import Array, Buffer, Ints, overlapping

_COPY_BELOW = 512  # bytes; so small a part is quicker to copy twice than to take a view of
_FILLERS = np.array([bytes(4 + gap) for gap in range(8)], object)  # a checksum's place, and a gap


class _Ends(dict[int, tuple[bytes, bytes]]):
    """`frames.flat_ends` by the number of real bytes, for one size of chunk."""

    def __init__(self, padded: int) -> None:
        self._padded = padded

    def __missing__(self, real: int) -> tuple[bytes, bytes]:
        if len(self) >= 2**14:
            self.clear()
        ends = self[real] = frames.flat_ends(real, self._padded)
        return ends


_ends = functools.lru_cache(maxsize=16)(_Ends)


def largest_in_run(codec: ChunkCodec) -> int:
    """The most real bytes that a flat part may have for `encode_run`."""
    most = {None: frames.BLOCK, "auto": PROBE_FROM - 1, "zstd": frames.BLOCK // 2}
    return most.get(codec.compression, 0)


def encode_run(
    codec: ChunkCodec, parts: Iterable[Array], sizes: Ints
) -> tuple[bytearray, Ints, Ints]:
    """Stored chunks end to end, with gaps that keep their alignment; their offsets; lengths."""
    ends = map(_ends(codec.padded).__getitem__, sizes.tolist())
    made: Iterable[Buffer] | None = None
    if codec.compression == "zstd":
        made = frames.encode_small(map(np.ndarray.tobytes, parts), ends)
        lengths = np.fromiter(map(len, made), np.int64, len(sizes)) + 4
    else:
        lengths = frames.flat_size(sizes, codec.padded) + 4
        if lengths.sum() < _COPY_BELOW * len(sizes):
            # real.join((head, tail)) is head + real + tail, in one call.
            made = list(map(bytes.join, map(np.ndarray.tobytes, parts), ends))
    gaps = -lengths & (codec.alignment - 1)
    stops = np.cumsum(lengths + gaps) - gaps
    starts, sealed = stops - lengths, stops - 4
    fillers = _FILLERS[gaps].tolist()
    if made is None:
        heads, tails = zip(*ends, strict=False)
        run = _interleaved(heads, map(np.ascontiguousarray, parts), tails, fillers)
        made = map(memoryview(run).__getitem__, map(slice, starts.tolist(), sealed.tolist()))
    else:
        run = _interleaved(made, fillers)
    overlapping(run, "<u4")[sealed] = np.fromiter(map(crc32c, made), np.uint32, len(sizes))
    return run, starts, lengths


def _interleaved(*columns: Any) -> bytearray:
    pieces: list[Any] = [b""] * (len(columns) * len(columns[-1]))
    for at, column in enumerate(columns):
        pieces[at :: len(columns)] = column
    return bytearray().join(pieces)
