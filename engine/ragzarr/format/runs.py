"""Many small flat frames at once, with no Python statement run for each.

These are shortcuts for `ChunkCodec`: they write the same bytes and read the same values.
"""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ragzarr.format import frames
from ragzarr.format.checksum import crc32c
from ragzarr.format.chunks import PROBE_FROM, ChunkCodec
from ragzarr.format.frames import FIRST_BYTE
from ragzarr.format.types import Array, Buffer, Ints, overlapping

_COPY_BELOW = 512  # bytes; so small a part is quicker to copy twice than to take a view of
_FILLERS = np.array([bytes(4 + gap) for gap in range(8)], object)  # a checksum's place, and a gap
_BUT_LAST_FLAG = 0xFF_FFFE_FFFF  # bytes 8 to 12 of a frame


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
    return {None: frames.BLOCK, "auto": PROBE_FROM - 1}.get(codec.compression, 0)


def encode_run(
    codec: ChunkCodec, parts: Iterable[Array], sizes: Ints
) -> tuple[bytearray, Ints, Ints]:
    """Stored chunks end to end, with gaps that keep their alignment; their offsets; lengths."""
    lengths = frames.flat_size(sizes, codec.padded) + 4
    gaps = -lengths % codec.alignment
    starts = np.cumsum(lengths + gaps) - lengths - gaps
    sealed = starts + lengths - 4
    ends = map(_ends(codec.padded).__getitem__, sizes.tolist())
    fillers = _FILLERS[gaps].tolist()
    made: Iterable[Buffer]
    if sizes.mean() < _COPY_BELOW:
        # real.join((head, tail)) is head + real + tail, in one call.
        made = list(map(bytes.join, map(np.ndarray.tobytes, parts), ends))
        run = _interleaved(made, fillers)
    else:
        heads, tails = zip(*ends, strict=False)
        run = _interleaved(heads, map(np.ascontiguousarray, parts), tails, fillers)
        view = memoryview(run)
        made = (view[a:b] for a, b in zip(starts.tolist(), sealed.tolist(), strict=False))
    overlapping(run, "<u4")[sealed] = np.fromiter(map(crc32c, made), np.uint32, len(sizes))
    return run, starts, lengths


def _interleaved(*columns: Any) -> bytearray:
    pieces: list[Any] = [b""] * (len(columns) * len(columns[-1]))
    for at, column in enumerate(columns):
        pieces[at :: len(columns)] = column
    return bytearray().join(pieces)


def view_run(
    codec: ChunkCodec, memory: memoryview, starts: Ints, stops: Ints, heights: Ints
) -> tuple[list[Array], Ints]:
    """Views of the flat parts in checked chunks, and the positions that need `codec.decode`.

    Part `i` has the shape `(heights[i], *tile[1:])`. A height of 0 gives an empty array.
    """
    inner, unit = codec.tile[1:], codec.alignment
    step = math.prod(inner) * codec.dtype.itemsize
    reals, first = heights * step, starts + FIRST_BYTE
    ends = first + reals
    fits = (ends < stops) & (first & (unit - 1) == 0)
    if len(memory) >= 16:
        # The 13 bytes before the real ones: a fixed header, then the size of a raw block.
        words = overlapping(memory, "V16")[starts * fits].view("<i8")
        low, high = np.frombuffer(frames.flat_ends(0, codec.padded)[0] + bytes(3), "<i8")
        fits &= (words[::2] == low) & (words[1::2] & _BUT_LAST_FLAG == reals << 19 | high)
    # Row `i` of `rows` starts `unit` bytes after row `i - 1`, so one slice with a step of a
    # whole row gives a contiguous array at any aligned offset.
    count = max((len(memory) - step) // unit + 1, 0)
    strides = (unit, *np.empty((1, *inner), codec.dtype).strides[1:])
    rows = np.ndarray((count, *inner), codec.dtype, memory, 0, strides)
    shift, skip = unit.bit_length() - 1, step // unit
    cuts = zip((first >> shift).tolist(), (ends * fits >> shift).tolist(), strict=False)
    parts = [rows[a:b] for a, b in cuts] if skip == 1 else [rows[a:b:skip] for a, b in cuts]
    return parts, np.flatnonzero((heights > 0) > fits)
