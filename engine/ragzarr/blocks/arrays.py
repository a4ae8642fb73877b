"""The seam that all block I/O crosses, and arrays that another library reads."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ragzarr.blocks.grid import Box, Layout, Shape, raw_layout, shift, slabs
from ragzarr.errors import AccessError, DTypeError, Error, NotFoundError, StorageError

Data = NDArray[Any]


def check_dtype(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject or dtype.kind == "T" or dtype.shape or not dtype.itemsize:
        raise DTypeError(
            f"{name} has dtype {dtype}. Only single elements of a fixed size are supported."
        )


class Array:
    """A stored array. Threads may share one, and it pickles as its location.

    `read` and `write` move the box `inner` of block `index`. They may use `scratch`, at least
    `layout.scratch` bytes that no other thread is using.
    """

    def __init__(self, name: str, dtype: np.dtype[Any], layout: Layout) -> None:
        check_dtype(name, dtype)
        self.name = name
        self.dtype = dtype
        self.layout = layout
        self.attrs: dict[str, Any] = {}  # plain JSON values
        self.zarr_options: dict[str, Any] = {}  # what a Zarr copy inherits

    def read(self, index: Shape, inner: Box, out: Data, scratch: Data) -> None:
        raise NotImplementedError

    def write(self, index: Shape, inner: Box, data: Data, scratch: Data) -> None:
        """Unless `layout.partial`, `inner` is all of the block that lies within the array."""
        raise NotImplementedError

    def wants(self, box: Box) -> bool:
        """Whether writing this part of the array still has a point."""
        return True

    def block_name(self, index: Shape) -> str:
        return self.name if self.layout.blocks == 1 else f"chunk {index} of {self.name}"

    def close(self) -> None:
        """Let go of open files. Another read opens them again."""


class Target:
    """An array to be made. Making this object checks the location, and changes nothing."""

    layout: Layout

    def create(self) -> contextlib.AbstractContextManager[tuple[Array, str | None]]:
        """Give the array, out of sight, and a local folder for temporary files if there is one.

        Leaving the block publishes the array; leaving it by an exception removes it.
        """
        raise NotImplementedError


class Indexed(Array):
    """Anything with `shape`, `dtype` and slicing, read through its own library."""

    def __init__(self, name: str, array: Any, chunks: Shape | None) -> None:
        dtype = np.dtype(array.dtype)
        super().__init__(name, dtype, indexed_layout(tuple(array.shape), chunks, dtype.itemsize))
        self._array = array

    def array(self) -> Any:
        return self._array

    def read(self, index: Shape, inner: Box, out: Data, scratch: Data) -> None:
        box = shift(inner, origin(self.layout, index))
        limit = self.layout.scratch // self.dtype.itemsize if self.layout.partial else out.size
        with reporting(f"read {self.block_name(index)}"):
            for piece, place in slabs(box, limit):
                out[place] = self.array()[piece]


def indexed_layout(shape: Shape, chunks: Shape | None, itemsize: int) -> Layout:
    if chunks is None:
        scratch = raw_layout(shape, None, itemsize).scratch
        return raw_layout(shape, None, itemsize, overhead=scratch)
    # A library holds a chunk encoded, decoded and as the result, and a codec may add a copy.
    overhead = 4 * math.prod(chunks) * itemsize
    return Layout(shape, chunks, itemsize, False, 0, overhead, access=1 << 20, padded=True)


def zarr_layout(
    shape: Shape, chunks: Shape, itemsize: int, *, zstd: bool, local: bool, writing: bool
) -> Layout:
    size = math.prod(chunks) * itemsize
    copies = (zstd or not writing) + (0 if local else 2)  # the encoded chunk; an HTTP client's
    context = min(16 * size + (64 << 10), 1 << 20) if writing else 256 << 10
    overhead = copies * (size + size // 128) + context * zstd
    access = (256 << 10) if local else (8 << 20)
    return Layout(shape, chunks, itemsize, False, size, overhead, access, padded=True)


def view(data: Data, box: Box) -> Data:
    """`data[box]`, which stays an array even if it has no axes."""
    return data[box] if box else data


def origin(layout: Layout, index: Shape) -> Shape:
    return tuple(i * chunk for i, chunk in zip(index, layout.chunks, strict=True))


@contextlib.contextmanager
def reporting(action: str) -> Iterator[None]:
    """Give whatever a disk, a store or a library raises as an error that says what failed."""
    try:
        yield
    except (Error, MemoryError, Warning):
        raise
    except Exception as error:
        kind: type[Error] = StorageError
        if isinstance(error, PermissionError):
            kind = AccessError
        elif isinstance(error, FileNotFoundError):
            kind = NotFoundError
        raise kind(f"Could not {action}: {str(error) or type(error).__name__}") from error
