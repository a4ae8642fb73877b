"""Zstd frames (RFC 8878) whose padding is run-length blocks, so that nobody ever builds it.

    flat        header | raw: real bytes | RLE: zeros
    strided     header | raw: a run | RLE | raw: a run | RLE | ... | RLE: the rest | end
    compressed  header | the library's blocks, up to the last real byte | RLE: zeros

The header declares the size of the padded chunk. No block may exceed 128 KiB, raw or RLE, so a
longer stretch is several blocks. A chunk is one frame, made by at most one run of the compressor:
TensorStore rejects a second frame, and blocks spliced from two runs decode to wrong data.
"""

import functools
import math
import threading
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import numpy as np
import zstandard

from ragzarr.format.types import Array, Buffer, Ints, Shape, overlapping, scratch

BLOCK = 128 * 1024
HEADER = 10  # magic, descriptor, window, 32-bit content size
FIRST_BYTE = HEADER + 3  # where a stored frame's real bytes begin

# Other writers leave the window's mantissa 0. Ours is 1 for stored and 2 for compressed frames.
STORED = b"\x28\xb5\x2f\xfd\x80\x39"
_WINDOW_LOG = 19
_COMPRESSED = b"\x28\xb5\x2f\xfd\x80" + bytes([(_WINDOW_LOG - 10) << 3 | 2])

_SKIPPABLE = 0x184D2A50
_RAW, _RLE = 0, 1
_Size = TypeVar("_Size", int, Ints)


def _block(kind: int, size: int, *, last: bool = False) -> bytes:
    return (size << 3 | kind << 1 | last).to_bytes(3, "little")


_BYTES = [bytes([value]) for value in range(256)]
_FULL_ZEROS = _block(_RLE, BLOCK) + b"\0"


def _zeros(size: int, *, last: bool) -> bytes:
    if size == 0:
        return b""
    full, rest = divmod(size - 1, BLOCK)
    return _FULL_ZEROS * full + _block(_RLE, rest + 1, last=last) + b"\0"


def flat_ends(real: int, padded: int) -> tuple[bytes, bytes]:
    """What goes before the first and after the last real byte of a flat frame."""
    first = _block(_RAW, min(real, BLOCK), last=real == padded <= BLOCK)
    return STORED + padded.to_bytes(4, "little") + first, _zeros(padded - real, last=True)


def flat_heads(reals: Ints, padded: int) -> bytes:
    """The first of `flat_ends` for frames of one raw block, end to end."""
    heads = np.empty((len(reals), FIRST_BYTE + 1), np.uint8)
    heads[:, :HEADER] = np.frombuffer(flat_ends(0, padded)[0], np.uint8, HEADER)
    heads[:, HEADER:].view("<u4")[:, 0] = reals << 3 | (reals == padded)
    return heads[:, :-1].view(f"V{FIRST_BYTE}").tobytes()


def flat_size(real: _Size, padded: int) -> _Size:
    return HEADER + real + 3 * -(-real // BLOCK) + 4 * -(-(padded - real) // BLOCK)


def encode_flat(real: memoryview, padded: int) -> list[Buffer]:
    """A frame whose padding all comes last, as pieces that share memory with `real`."""
    size = len(real)
    head, tail = flat_ends(size, padded)
    pieces: list[Buffer] = [head, real[:BLOCK]]
    for start in range(BLOCK, size, BLOCK):
        part = real[start : start + BLOCK]
        pieces += (_block(_RAW, len(part), last=start + len(part) == padded), part)
    pieces.append(tail)
    return pieces


def join_flat(frame: memoryview, real: int) -> None:
    """Close up the block headers in place, leaving the real bytes together from FIRST_BYTE."""
    for count, done in enumerate(range(BLOCK, real, BLOCK), 1):
        start, size = FIRST_BYTE + done, min(BLOCK, real - done)
        frame[start : start + size] = frame[start + 3 * count : start + 3 * count + size]


class Strided(NamedTuple):
    """Where things lie in the stored frame of a sample that is narrower than its tile.

    The sample is a grid of equal runs. Each axis of the grid has a constant stride in the frame,
    so one strided copy moves the real bytes in or out.
    """

    head: bytes  # the first FIRST_BYTE bytes
    size: int
    run: int  # bytes in a run
    counts: Shape
    strides: Shape
    marks: tuple[tuple[int, int, bytes], ...]  # (axes it repeats over, offset, block headers)

    def encode(self, real: memoryview) -> memoryview:
        frame = scratch(self.size)
        frame[:HEADER] = self.head[:HEADER]
        for axes, offset, mark in self.marks:
            kind = f"V{len(mark)}"
            places = np.ndarray(self.counts[:axes], kind, frame, offset, self.strides[:axes])
            places[...] = np.void(mark)
        for inside, outside in self._pairs(frame, real):
            inside[...] = outside
        return frame

    def decode(self, frame: Buffer, part: Array) -> None:
        for inside, outside in self._pairs(frame, part):
            outside[...] = inside

    def _pairs(self, frame: Buffer, real: Array | memoryview) -> list[tuple[Array, Array]]:
        runs = np.ndarray((*self.counts, self.run), np.uint8, real)
        if self.run <= BLOCK:
            return [(np.ndarray(runs.shape, np.uint8, frame, FIRST_BYTE, (*self.strides, 1)), runs)]
        pairs = []
        for count, done in enumerate(range(0, self.run, BLOCK)):
            outside = runs[..., done : done + BLOCK]
            offset = FIRST_BYTE + done + 3 * count
            inside = np.ndarray(outside.shape, np.uint8, frame, offset, (*self.strides, 1))
            pairs.append((inside, outside))
        return pairs


@functools.lru_cache(maxsize=2048)
def plan_strided(shape: Shape, tile: Shape, itemsize: int) -> Strided:
    """Lay out a non-empty `shape` that is short of `tile` on some axis after the first."""
    cut = max(axis for axis in range(len(shape)) if shape[axis] < tile[axis])
    run = math.prod(shape[cut:]) * itemsize
    marks, size = [], 0
    for done in range(0, run, BLOCK):
        marks.append((cut, HEADER + size, _block(_RAW, min(BLOCK, run - done))))
        size += 3 + min(BLOCK, run - done)
    strides: Shape = ()
    for axis in range(cut, -1, -1):
        if axis < cut:
            strides = (size, *strides)
            size *= shape[axis]
        padding = (tile[axis] - shape[axis]) * math.prod(tile[axis + 1 :]) * itemsize
        mark = _zeros(padding, last=False) + (b"" if axis else _block(_RAW, 0, last=True))
        if mark:
            marks.append((axis, HEADER + size, mark))
            size += len(mark)
    head = STORED + (math.prod(tile) * itemsize).to_bytes(4, "little") + marks[0][2]
    return Strided(head, HEADER + size, run, shape[:cut], strides, tuple(marks))


class _Contexts(threading.local):
    """A reused context is several times faster on small buffers, but serves one thread."""

    def __init__(self) -> None:
        parameters = zstandard.ZstdCompressionParameters.from_level(1, window_log=_WINDOW_LOG)
        self.compressor = zstandard.ZstdCompressor(compression_params=parameters)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def encode_compressed(prefix: Buffer, padded: int) -> list[Buffer]:
    """A frame of `prefix`, compressed, then zeros up to `padded` bytes."""
    frame = _contexts.compressor.compress(prefix)
    view = memoryview(frame)
    first = last = zstandard.frame_header_size(frame)
    while not frame[last] & 1:
        header = int.from_bytes(frame[last : last + 3], "little")
        last += 3 + (1 if header >> 1 & 3 == _RLE else header >> 3)
    tail = _zeros(padded - len(prefix), last=True)
    flag = bytes([frame[last] & ~1 if tail else frame[last]])
    head = _COMPRESSED + padded.to_bytes(4, "little")
    return [head, view[first:last], flag, view[last + 1 :], tail]


def encode_small(
    heads: Iterable[bytes], reals: Iterable[bytes], tails: Iterable[bytes]
) -> list[bytes]:
    """For each, the shorter of a compressed and a flat frame, given its `flat_ends`.

    Only a part of which the compressor makes one block is compressed.
    """
    compress, made = _contexts.compressor.compress, []
    for head, real, tail in zip(heads, reals, tails, strict=True):
        frame = compress(real)
        first = zstandard.frame_header_size(frame)
        if len(frame) - first - 3 < len(real) and frame[first] & 1:
            flag = _BYTES[frame[first] ^ bool(tail)]
            made.append(b"".join((_COMPRESSED, head[6:HEADER], flag, frame[first + 1 :], tail)))
        else:
            made.append(head + real + tail)
    return made


def strip_padding(memory: memoryview, starts: Ints, stops: Ints, reals: Ints, padded: int) -> Array:
    """Make ordinary frames of the real bytes alone, in place, from chunks that lie in order.

    It applies to our chunks that have one block and then padding, and returns which those are.
    Their padding, checksum and gap become a skippable frame, so neighbours form one stream.
    """
    fit: Array = (reals > 0) & (reals < padded) & (stops - starts > FIRST_BYTE + 8)
    if not fit.any():
        return fit
    words, size = overlapping(memory, "<u4"), padded.to_bytes(4, "little")
    heads, blocks = overlapping(memory, f"V{HEADER}")[starts * fit], words[starts * fit + HEADER]
    fit &= (heads == np.void(STORED + size)) | (heads == np.void(_COMPRESSED + size))
    ends = starts + FIRST_BYTE + np.where(blocks >> 1 & 3 == _RLE, 1, (blocks & 0xFFFFFF) >> 3)
    fit &= (reals <= BLOCK) & (ends + 4 * -((reals - padded) // BLOCK) + 4 == stops)
    firsts, ends = starts[fit], ends[fit]
    words[firsts + len(STORED)] = reals[fit]
    words[firsts + HEADER] = blocks[fit] | 1
    words[ends] = _SKIPPABLE
    words[ends + 4] = np.append(starts[1:], stops[-1])[fit] - ends - 8
    return fit


def decode_prefix(frame: Buffer, out: memoryview, *, several: bool = False) -> None:
    """Inflate anybody's zstd frame, or frames, until `out` is full. Raises ValueError."""
    try:
        reader = _contexts.decompressor.stream_reader(frame, read_across_frames=several)
        done = reader.readinto(out)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error
    if done != out.nbytes:
        raise ValueError(f"it holds {done} bytes where {out.nbytes} are needed")


def looks_compressible(real: memoryview) -> bool:
    """Whether eight small pieces, spread over `real`, compress to well under half."""
    step = len(real) // 8
    width = min(max(step // 128, 128), 512, step)
    probe = np.ndarray((8,), f"V{width}", real, (step - width) // 16 * 8, (step,)).tobytes()
    return len(_contexts.compressor.compress(probe)) <= 0.42 * len(probe)
