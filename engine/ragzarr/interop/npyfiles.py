"""Reads .npy files, and the members of .npz files, a block of rows at a time."""

import contextlib
import math
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ragzarr.format.types import Array, Shape
from ragzarr.interop.files import File, blaming


@dataclass(frozen=True)
class NpyArray:
    """One array in a file."""

    file: File
    member: str | None  # of an .npz file
    shape: Shape
    dtype: np.dtype[Any]
    fortran: bool
    offset: int  # of the values

    @property
    def where(self) -> str:
        return self.file.where + (f" ({self.member})" if self.member else "")

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @contextlib.contextmanager
    def _values(self) -> Iterator[IO[bytes]]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(blaming(self.where))
            stream = stack.enter_context(self.file.open())
            if self.member:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                stream = stack.enter_context(archive.open(self.member))
            stream.seek(self.offset)
            yield stream

    def whole(self) -> Array:
        with self._values() as stream:
            values = _take(stream, math.prod(self.shape), self.dtype)
            return values.reshape(self.shape, order="F" if self.fortran else "C")

    def blocks(self, start: int, stop: int, step: int) -> Iterator[Array]:
        """Rows `start` to `stop`, at most `step` at a time."""
        cuts = ((at, min(at + step, stop)) for at in range(start, stop, step))
        if self.fortran:  # a row is scattered over the whole file
            path = None if self.member else self.file.path
            array = np.load(path, mmap_mode="r") if path else self.whole()
            yield from (np.ascontiguousarray(array[low:high]) for low, high in cuts)
            return
        with self._values() as stream:
            stream.seek(self.offset + start * self.row_bytes)
            for low, high in cuts:
                shape = (high - low, *self.shape[1:])
                yield _take(stream, math.prod(shape), self.dtype).reshape(shape)


def _take(stream: IO[bytes], count: int, dtype: np.dtype[Any]) -> Array:
    return np.frombuffer(stream.read(count * dtype.itemsize), dtype, count)


def arrays_in(file: File) -> list[NpyArray]:
    """Reads headers only."""
    with blaming(file.where), file.open() as stream:
        zipped = stream.read(2) == b"PK"
        size = stream.seek(0, 2)
        stream.seek(0)
        if not zipped:
            return [_header(file, None, stream, size)]
        found = []
        with zipfile.ZipFile(stream) as archive:
            for entry in archive.infolist():
                with archive.open(entry) as member:
                    found.append(_header(file, entry.filename, member, entry.file_size))
        return found


def _header(file: File, member: str | None, stream: IO[bytes], size: int) -> NpyArray:
    version = npy.read_magic(stream)
    read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read(stream)
    if version == (3, 0) and dtype.names:  # which differs from 2.0 in having UTF-8 names
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    needed = stream.tell() + math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or (size < needed and not dtype.hasobject):
        raise ValueError(f"it has {size} bytes, but its shape {shape} needs {needed}")
    return NpyArray(file, member, shape, dtype, fortran and len(shape) > 1, stream.tell())


def aligned(streams: Mapping[str, Iterator[Any]]) -> Iterator[dict[str, Any]]:
    """Blocks with equal numbers of rows, from streams of the same rows that are cut differently."""
    held: dict[str, Any] = dict.fromkeys(streams, ())
    while held:
        for name, stream in streams.items():
            while not len(held[name]):
                held[name] = next(stream, None)
                if held[name] is None:
                    return
        count = min(map(len, held.values()))
        yield {name: block[:count] for name, block in held.items()}
        held = {name: block[count:] for name, block in held.items()}
