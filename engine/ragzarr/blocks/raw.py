"""Blocks that are plain bytes at known places in local files.

That covers .npy files and uncompressed HDF5 datasets. Reading and writing them with system calls
takes no library lock, and lets several processes fill one file.
"""

import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from ragzarr.blocks.arrays import Array, Data, reporting
from ragzarr.blocks.grid import Box, Layout, Shape, extents, slabs, spans
from ragzarr.errors import CorruptionError


class RawArray(Array):
    """Blocks in one file: at `offsets[index]`, or a full block apart from one offset."""

    def __init__(
        self, name: str, dtype: np.dtype[Any], layout: Layout, path: str, offsets: Data | int
    ) -> None:
        super().__init__(name, dtype, layout)
        self._path = path
        self._offsets = offsets

    def _offset(self, index: Shape) -> int:
        if not isinstance(self._offsets, int):
            return int(self._offsets[index])
        number = 0
        for i, length in zip(index, self.layout.grid, strict=True):
            number = number * length + i
        return self._offsets + number * math.prod(self.layout.chunks) * self.dtype.itemsize

    def read(self, index: Shape, inner: Box, out: Data, scratch: Data) -> None:
        block = self.layout.stored_shape(index)
        if self.layout.fortran:
            block, inner, out = block[::-1], inner[::-1], out.T
        with reporting(f"read {self.name}"):
            lent = scratch[: self.layout.scratch]
            read_box(self._path, self._offset(index), block, inner, out, lent)

    def write(self, index: Shape, inner: Box, data: Data, scratch: Data) -> None:
        layout, offset = self.layout, self._offset(index)
        block, lent = layout.stored_shape(index), scratch[: layout.scratch]
        wide = tuple(map(layout.written, range(len(index)), index, inner))
        with reporting(f"write {self.name}"), open(self._path, "r+b", buffering=0) as file:
            if wide == inner:
                write_box(file.fileno(), offset, block, inner, data, lent)
                return
            for box, place in slabs(wide, lent.size // data.itemsize):
                padded, real = np.ndarray(extents(box), data.dtype, lent), data[place]
                lent[: padded.nbytes] = 0
                padded[tuple(map(slice, real.shape))] = real
                write_box(file.fileno(), offset, block, box, padded, lent)


def read_box(path: str, offset: int, block: Shape, inner: Box, out: Data, scratch: Data) -> None:
    """Fill `out` from the box `inner` of a C-ordered block that starts at `offset`."""
    with open(path, "rb", buffering=0) as file:
        for place, size, strides, rows in _calls(offset, block, inner, out, scratch, False):
            direct = size == rows.nbytes and rows.flags.c_contiguous
            into = rows.reshape(-1).view(np.uint8) if direct else scratch[:size]
            while into.size:
                count = os.preadv(file.fileno(), [into.data], place)
                if not count:
                    raise CorruptionError(f"{path} is cut short: it has no byte {place}.")
                into, place = into[count:], place + count
            if not direct:
                rows[...] = np.ndarray(rows.shape, rows.dtype, scratch, strides=strides)


def write_box(fd: int, offset: int, block: Shape, inner: Box, data: Data, scratch: Data) -> None:
    """Write `data` to the box `inner` of a C-ordered block that starts at `offset`."""
    for place, size, _, rows in _calls(offset, block, inner, data, scratch, True):
        if rows.flags.c_contiguous:
            write_at(fd, rows.reshape(-1).view(np.uint8).data, place)
        else:
            np.ndarray(rows.shape, rows.dtype, scratch)[...] = rows
            write_at(fd, scratch[:size].data, place)


def write_at(fd: int, data: bytes | memoryview, place: int) -> None:
    while data:
        count = os.pwrite(fd, data, place)
        data, place = data[count:], place + count


def _calls(
    offset: int, block: Shape, inner: Box, data: Data, scratch: Data, writing: bool
) -> Iterator[tuple[int, int, Shape, Data]]:
    """For each system call: its place and size, the strides there, and its rows of `data`."""
    if not block:
        block, inner, data = (1,), (slice(0, 1),), data[None]
    plan = spans(block, data.shape, data.itemsize, scratch.size, writing=writing)
    offset += sum(s.start * stride for s, stride in zip(inner, plan.strides, strict=True))
    strides = plan.strides[plan.axis :]
    for start, line in _lines(offset, data, plan.strides[: plan.axis]):
        for first in range(0, len(line), plan.rows):
            rows = line[first : first + plan.rows]
            size = (len(rows) - 1) * strides[0] + plan.row_bytes
            yield start + first * strides[0], size, strides, rows


def _lines(offset: int, data: Data, strides: Shape) -> Iterator[tuple[int, Data]]:
    """Each subarray under the first `len(strides)` axes, and its place."""
    if not strides:
        yield offset, data
        return
    for start, plane in _lines(offset, data, strides[:-1]):
        yield from zip(
            range(start, start + len(plane) * strides[-1], strides[-1]), plane, strict=True
        )
