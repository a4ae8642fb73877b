"""Arithmetic on grids of blocks. No I/O."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ragzarr.errors import ArgumentError

Shape = tuple[int, ...]
Box = tuple[slice, ...]

SCRATCH = 512 << 10  # bytes moved by one system call; they stay in the CPU's cache on the way
MOST_BLOCKS = 10_000_000  # of a folder or an HDF5 dataset, each of which is listed in memory
SEEK = 32 << 10  # a seek takes about as long as moving this many bytes


@dataclass(frozen=True)
class Layout:
    """What the planner knows of a stored array."""

    shape: Shape
    chunks: Shape
    itemsize: int
    partial: bool  # blocks are plain bytes, so any part of one can be moved alone
    scratch: int  # bytes that each thread must lend to a read or write
    overhead: int = 0  # further bytes that a read or write allocates while it runs
    access: int = 4 * SEEK  # the cost of opening a block, in bytes that could be moved meanwhile
    padded: bool = False  # blocks at the far edges are stored at full size
    fortran: bool = False

    @property
    def grid(self) -> Shape:
        return tuple(-(-n // c) for n, c in zip(self.shape, self.chunks, strict=True))

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    def stored(self, axis: int, i: int) -> int:
        """The stored length on `axis` of the blocks at position `i`."""
        chunk = self.chunks[axis]
        return chunk if self.padded else min(chunk, self.shape[axis] - i * chunk)

    def written(self, axis: int, i: int, inner: slice) -> slice:
        """`inner`, with the padding after it: writing that is cheaper than a seek for each row."""
        at_edge = i * self.chunks[axis] + inner.stop == self.shape[axis]
        return slice(inner.start, self.stored(axis, i)) if axis and at_edge else inner

    def stored_shape(self, index: Shape) -> Shape:
        return tuple(self.stored(axis, i) for axis, i in enumerate(index))


def raw_layout(shape: Shape, chunks: Shape | None, itemsize: int, **more: Any) -> Layout:
    """The layout of uncompressed blocks; with `chunks=None`, of one contiguous array."""
    chunks = whole(shape) if chunks is None else chunks
    scratch = max(min(SCRATCH, math.prod(chunks) * itemsize), itemsize)
    return Layout(shape, chunks, itemsize, partial=True, scratch=scratch, **more)


def check_count(layout: Layout) -> None:
    if layout.blocks > MOST_BLOCKS:
        raise ArgumentError(
            f"Blocks of {layout.chunks} would cut shape {layout.shape} into {layout.blocks:,}, "
            f"and the limit is {MOST_BLOCKS:,}. Use larger blocks, or Zarr."
        )


def whole(shape: Shape) -> Shape:
    return tuple(max(n, 1) for n in shape)


def clip(chunks: Shape, shape: Shape) -> Shape:
    return tuple(map(min, chunks, whole(shape)))


def parse_chunks(value: Any, shape: Shape, name: str) -> Shape:
    """A block shape from one number, or one for each axis; -1 and None mean a whole axis."""
    try:
        items = list(value) if hasattr(value, "__len__") else [value] * len(shape)
        if any(isinstance(item, bool) for item in items):
            raise TypeError
        sizes = [-1 if item is None else operator.index(item) for item in items]
    except TypeError:
        raise ArgumentError(f"{name} must hold whole numbers, not {value!r}.") from None
    if len(sizes) != len(shape):
        raise ArgumentError(
            f"{name} {tuple(sizes)} has {len(sizes)} axes, but the array has shape {shape}."
        )
    if any(size < 1 and size != -1 for size in sizes):
        raise ArgumentError(
            f"{name} must be 1 or more on each axis, or -1 for all of it, not {tuple(sizes)}."
        )
    return tuple(n if size == -1 else size for size, n in zip(sizes, whole(shape), strict=True))


def extents(box: Box) -> Shape:
    return tuple(s.stop - s.start for s in box)


def unravel(number: int, grid: Sequence[int]) -> Shape:
    """The `number`th index of `grid` in C order. Unlike `product`, this holds no axis in memory."""
    index = []
    for length in reversed(grid):
        number, i = divmod(number, length)
        index.append(i)
    return tuple(reversed(index))


def indices(grid: Sequence[int]) -> Iterator[Shape]:
    return (unravel(number, grid) for number in range(math.prod(grid)))


def overlaps(start: int, stop: int, chunk: int) -> Iterator[tuple[int, slice, slice]]:
    """For each block under `start:stop`: its position, and their overlap in it and in the range."""
    for i in range(start // chunk, -(-stop // chunk)):
        origin = i * chunk
        low, high = max(start, origin), min(stop, origin + chunk)
        yield i, slice(low - origin, high - origin), slice(low - start, high - start)


def pieces(box: Box, chunks: Shape) -> Iterator[tuple[Shape, Box, Box]]:
    """`overlaps` on every axis: (block index, box within the block, box within `box`)."""
    if not box:
        yield (), (), ()
        return
    for index, inner, outer in pieces(box[:-1], chunks[:-1]):
        for i, within, place in overlaps(box[-1].start, box[-1].stop, chunks[-1]):
            yield (*index, i), (*inner, within), (*outer, place)


def slab(shape: Shape, elements: int) -> Shape:
    """The largest run of whole rows, planes and so on with at most `elements` elements."""
    sizes = []
    for length in reversed(shape):
        sizes.append(max(1, min(length, elements)))
        elements //= max(length, 1)
    return tuple(reversed(sizes))


def slabs(box: Box, elements: int) -> Iterator[tuple[Box, Box]]:
    """Cut `box` in C order into boxes of at most `elements`: (that box, its place in `box`)."""
    shape = extents(box)
    for _, _, place in pieces(tuple(slice(0, n) for n in shape), slab(shape, elements)):
        yield shift(place, [s.start for s in box]), place


def shift(box: Box, by: Sequence[int]) -> Box:
    return tuple(slice(s.start + n, s.stop + n) for s, n in zip(box, by, strict=True))


class Spans(NamedTuple):
    """How a box in a C-ordered block is moved: a call for each `rows` indices of `axis`, under
    each index of the axes before it."""

    axis: int
    rows: int
    strides: Shape  # of the block, in bytes
    row_bytes: int  # from the first byte wanted under one index of `axis` to the last
    seeks: int
    nbytes: int  # in all, with the gaps that are read over


def spans(block: Shape, box: Shape, itemsize: int, scratch: int, *, writing: bool) -> Spans:
    """Plan the system calls for a box of shape `box`. Both shapes have at least one axis.

    A read passes over a gap that is cheaper than a seek; a write may not.

        ..####....####....####..     one read, or three writes
    """
    strides = tuple(math.prod(block[k + 1 :]) * itemsize for k in range(len(block)))
    gap = 0 if writing else SEEK
    axis, row_bytes = len(block) - 1, itemsize
    while True:
        joins = box[axis] == 1 or strides[axis] - row_bytes <= gap
        span = (box[axis] - 1) * strides[axis] + row_bytes
        if not joins or span > scratch or axis == 0:
            break
        axis, row_bytes = axis - 1, span
    rows = min(box[axis], (scratch - row_bytes) // strides[axis] + 1) if joins else 1
    calls, outer = -(-box[axis] // rows), math.prod(box[:axis])
    nbytes = outer * ((box[axis] - calls) * strides[axis] + calls * row_bytes)
    if nbytes > math.prod(box) * itemsize:
        seeks = outer * calls
    else:  # calls that follow on from each other need no seek
        seeks = math.prod(box[: max((k for k, n in enumerate(box) if n < block[k]), default=0)])
    return Spans(axis, rows, strides, row_bytes, seeks, nbytes)
