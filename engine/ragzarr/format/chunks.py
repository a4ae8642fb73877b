"""Turns the real part of one inner chunk into stored bytes and back."""

import math
import zlib
from typing import Any

import numpy as np

from ragzarr.format import frames
from ragzarr.format.checksum import seal
from ragzarr.format.frames import FIRST_BYTE
from ragzarr.format.types import Array, Buffer, Shape, byte_view

COMPRESSIONS = ("auto", None, "zstd", "gzip", "blosc", "lz4")

# "auto" stores anything smaller as it is: the probe alone would cost more than the write.
PROBE_FROM = 16 * 1024

# This many bytes before a stored frame put its real bytes on a 16-byte boundary.
LEAD = 3

_GZIP_LEVEL, _BLOSC_LEVEL = 1, 5
_BLOSC_NAMES = {"blosc": "zstd", "lz4": "lz4"}


def codec_document(compression: str | None, dtype: np.dtype[Any]) -> dict[str, Any]:
    """The Zarr codec that reads what `ChunkCodec` writes."""
    if compression == "gzip":
        return {"name": "gzip", "configuration": {"level": _GZIP_LEVEL}}
    if compression in _BLOSC_NAMES:
        configuration = {
            "typesize": dtype.itemsize,
            "cname": _BLOSC_NAMES[compression],
            "clevel": _BLOSC_LEVEL,
            "shuffle": "shuffle",
            "blocksize": 0,
        }
        return {"name": "blosc", "configuration": configuration}
    return {"name": "zstd", "configuration": {"level": 1, "checksum": False}}


class ChunkCodec:
    """Encodes and decodes the chunks of one array. Thread-safe.

    A *part* is the non-empty corner of a chunk that holds real values. The rest is zeros.
    """

    def __init__(self, tile: Shape, dtype: np.dtype[Any], compression: str | None) -> None:
        self.tile = tile
        self.dtype = dtype
        self.compression = compression
        self.padded = math.prod(tile) * dtype.itemsize
        self.zstd = compression in ("auto", None, "zstd")
        self.always_compresses = compression not in ("auto", None)
        self.alignment = min(dtype.itemsize, 8)
        self._inner = tile[1:]
        self.step = math.prod(self._inner) * dtype.itemsize  # bytes along the first axis
        self._head = frames.STORED + self.padded.to_bytes(4, "little")

    def encode(self, part: Array) -> list[Buffer]:
        """The stored chunk with its checksum, in pieces that may share memory with `part`."""
        if not self.zstd:
            return seal([self._encode_padded(part)])
        real = byte_view(part)
        flat = part.shape[1:] == self._inner
        plan = None if flat else frames.plan_strided(part.shape, self.tile, part.itemsize)
        stored = plan.size if plan else frames.flat_size(len(real), self.padded)
        if limit := self._worth_compressing(real, stored, plan):
            prefix = real if flat else self._padded_prefix(part)
            pieces = frames.encode_compressed(prefix, self.padded)
            if sum(map(len, pieces)) < limit:
                return seal(pieces)
        return seal([plan.encode(real)] if plan else frames.encode_flat(real, self.padded))

    def _worth_compressing(self, real: memoryview, stored: int, plan: frames.Strided | None) -> int:
        """The size that a compressed frame has to beat, or 0 not to try."""
        if self.compression is None:
            return 0
        short_runs = plan is not None and plan.run < 64 and len(real) > 16 * plan.run
        if self.compression == "zstd" or short_runs:  # a stored run costs 7 bytes
            return stored
        return stored // 2 if len(real) >= PROBE_FROM and frames.looks_compressible(real) else 0

    def _prefix_size(self, shape: Shape) -> int:
        """Bytes of the padded chunk up to the last real one."""
        last = 0
        for size, edge in zip(shape, self.tile, strict=True):
            last = last * edge + size - 1
        return (last + 1) * self.dtype.itemsize

    def _padded_prefix(self, part: Array) -> memoryview:
        rows = np.zeros((len(part), *self._inner), self.dtype)
        rows[tuple(map(slice, part.shape))] = part
        return byte_view(rows)[: self._prefix_size(part.shape)]

    def _encode_padded(self, part: Array) -> bytes:
        chunk = np.zeros(self.tile, self.dtype)
        chunk[tuple(map(slice, part.shape))] = part
        if self.compression == "gzip":
            return zlib.compress(byte_view(chunk), _GZIP_LEVEL, wbits=31)
        from numcodecs import Blosc

        blosc = Blosc(_BLOSC_NAMES[str(self.compression)], _BLOSC_LEVEL, Blosc.SHUFFLE)
        return bytes(blosc.encode(chunk))

    def looks_flat(self, shape: Shape, length: int) -> bool:
        """Whether a stored chunk of this length probably holds its part as plain bytes."""
        return self.zstd and shape[1:] == self._inner and length > shape[0] * self.step

    def decode(
        self,
        memory: bytearray | memoryview,
        start: int,
        stop: int,
        shape: Shape,
        out: Array | None = None,
    ) -> Array:
        """The part in `memory[start:stop]`, whose checksum the caller has checked.

        The chunk's bytes are used up: where they are aligned, the result is a view of them.
        `out` is a new array to decode into, for a chunk that is not `looks_flat`. Raises
        ValueError if the chunk is not what `shape` says.
        """
        head: object = memory[start : start + frames.HEADER]
        if not (self.zstd and head == self._head):
            return self._decode_general(memoryview(memory)[start : stop - 4], shape, out)
        first = start + FIRST_BYTE
        block = int.from_bytes(memory[first - 3 : first], "little") >> 3
        if shape[1:] != self._inner:
            plan = frames.plan_strided(shape, self.tile, self.dtype.itemsize)
            if block == min(plan.run, frames.BLOCK) and stop - start == plan.size + 4:
                out = np.empty(shape, self.dtype) if out is None else out
                plan.decode(memoryview(memory)[start:stop], out)
                return out
        else:
            real = shape[0] * self.step
            whole = block == real < frames.BLOCK and first + real < stop
            if not whole and block == min(real, frames.BLOCK):
                whole = stop - start == frames.flat_size(real, self.padded) + 4
                if whole:
                    frames.join_flat(memoryview(memory)[start:stop], real)
            if whole:
                part = np.ndarray(shape, self.dtype, memory, first)
                return part.copy() if first % self.alignment else part
        raise ValueError(f"it does not hold the shape {shape} that the sidecar records")

    def _decode_general(self, frame: memoryview, shape: Shape, out: Array | None = None) -> Array:
        out = np.empty(shape, self.dtype) if out is None else out
        if shape[1:] == self._inner:
            self._decode_prefix(frame, out.data if self.zstd else byte_view(out))
            return out
        rows = np.empty((shape[0], *self._inner), self.dtype)
        self._decode_prefix(frame, byte_view(rows)[: self._prefix_size(shape)])
        out[...] = rows[tuple(map(slice, shape))]
        return out

    def _decode_prefix(self, frame: memoryview, out: memoryview) -> None:
        if self.zstd:
            frames.decode_prefix(frame, out)
        else:
            out[:] = self._inflate(frame, len(out))

    def decode_padded(self, chunk: Buffer) -> Array:
        """The whole chunk, as any Zarr reader sees it. Raises ValueError."""
        return self._decode_general(memoryview(chunk)[:-4], self.tile)

    def _inflate(self, frame: memoryview, size: int) -> memoryview:
        try:
            if self.compression == "gzip":
                return memoryview(zlib.decompressobj(31).decompress(frame, size))
            from numcodecs import Blosc

            declared, _, length = np.frombuffer(frame[4:16], "<u4")
            if (declared, length) != (self.padded, len(frame)):
                raise ValueError("its blosc header gives the wrong sizes")
            return memoryview(Blosc().decode(frame))[:size]
        except (zlib.error, RuntimeError) as error:
            raise ValueError(str(error)) from error
