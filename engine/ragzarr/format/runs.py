"""Many small flat frames at once, with no Python statement run for each.

These are shortcuts for `ChunkCodec`: they write the same bytes and read the same values.
"""

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from ragzarr.format import frames
from ragzarr.format.checksum import crc32c
from ragzarr.format.chunks import PROBE_FROM, ChunkCodec
from ragzarr.format.frames import FIRST_BYTE
from ragzarr.format.types import Array, Ints, overlapping

_head_of, _tail_of = operator.itemgetter(0), operator.itemgetter(1)
_BUT_LAST_FLAG = 0xFF_FFFE_FFFF  # bytes 8 to 12 of a frame


class _Ends(dict[int, tuple[bytes, bytes]]):
    """`frames.flat_ends` by the number of real bytes, then room for the checksum and the gap."""

    def __init__(self, padded: int, alignment: int) -> None:
        self._padded, self._alignment = padded, alignment

    def __missing__(self, real: int) -> tuple[bytes, bytes]:
        if len(self) >= 2**14:
            self.clear()
        head, tail = frames.flat_ends(real, self._padded)
        gap = -(frames.flat_size(real, self._padded) + 4) % self._alignment
        ends = self[real] = head, tail + bytes(4 + gap)
        return ends


_ends = functools.lru_cache(maxsize=16)(_Ends)


def largest_in_run(codec: ChunkCodec) -> int:
    """The most real bytes that a flat part may have for `encode_run`."""
    return {None: frames.BLOCK, "auto": PROBE_FROM - 1}.get(codec.compression, 0)


def encode_run(
    codec: ChunkCodec, parts: Iterable[Array], sizes: Ints
) -> tuple[bytearray, Ints, Ints]:
    """Stored chunks end to end, with gaps that keep their alignment; their offsets; lengths."""
    ends = list(map(_ends(codec.padded, codec.alignment).__getitem__, sizes.tolist()))
    pieces: list[Any] = [b""] * (3 * len(ends))
    pieces[::3], pieces[1::3], pieces[2::3] = map(_head_of, ends), parts, map(_tail_of, ends)
    try:
        run = bytearray().join(pieces)
    except TypeError:  # some part is not contiguous
        pieces[1::3] = map(np.ndarray.tobytes, pieces[1::3])
        run = bytearray().join(pieces)
    lengths = frames.flat_size(sizes, codec.padded) + 4
    steps = lengths + -lengths % codec.alignment
    starts = np.cumsum(steps) - steps
    view, sealed = memoryview(run), starts + lengths - 4
    checksums = [crc32c(view[a:b]) for a, b in zip(starts.tolist(), sealed.tolist(), strict=False)]
    overlapping(run, "<u4")[sealed] = np.fromiter(checksums, np.uint32, len(ends))
    return run, starts, lengths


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
