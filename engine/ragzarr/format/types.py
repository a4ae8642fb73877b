"""Type names that the layers share."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.int64]
Shape: TypeAlias = tuple[int, ...]

# A shard's place in its array's grid: its number along the rows, then its tile's coordinates.
ShardKey: TypeAlias = tuple[int, ...]

# One-dimensional and one byte an item, so that `len` is its size.
Buffer: TypeAlias = bytes | bytearray | memoryview

# Row numbers, already checked against the length. A `range` always has step 1.
Rows: TypeAlias = range | Ints


def row_array(rows: Rows) -> Ints:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


def scratch(size: int) -> memoryview:
    """Writable, 16-byte aligned memory that is not cleared first."""
    return np.empty(size, np.uint8).data


def byte_view(array: Array) -> memoryview:
    """The bytes of `array` in C order; a copy only if it is not contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def overlapping(buffer: Buffer, dtype: str) -> Array:
    """A view whose item `i` starts at byte `i`, to gather or scatter unaligned integers."""
    count = len(buffer) - np.dtype(dtype).itemsize + 1
    return np.ndarray((max(count, 0),), dtype, buffer, 0, (1,))
