"""From a user's index to row numbers."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragzarr.errors import RowError
from ragzarr.format.types import Ints, Rows

_SHORT = 256  # rows; NumPy takes longer to start on so short a list than Python to finish
_KINDS = "an integer, a slice, a list or array of integers, or a boolean mask"


def select_rows(index: Any, length: int) -> int | Rows:
    """An int for an index that picks one sample, and Rows for any that picks a batch."""
    if type(index) is int:
        if -length <= index < length:
            return index % length
        raise _out_of_range(index, length)
    short = type(index) is list and len(index) <= _SHORT and set(map(type, index)) == {int}
    if short and min(index) >= 0 and max(index) < length:
        return compact(np.array(index, np.int64))
    if isinstance(index, slice):
        try:
            rows = range(length)[index]
        except (TypeError, ValueError) as error:
            raise RowError(f"{index} cannot select rows: {error}.") from None
        if len(rows) < 2 or rows.step == 1:
            return range(rows[0], rows[-1] + 1) if rows else range(0)
        return np.arange(rows.start, rows.stop, rows.step)
    if index is Ellipsis:
        return range(length)
    if isinstance(index, int | np.integer) and not isinstance(index, bool):
        return select_rows(operator.index(index), length)
    array = _as_array(index)
    if array.ndim == 0 and array.dtype.kind in "iu":
        return select_rows(int(array), length)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "biu"):
        raise RowError(f"Rows are chosen by {_KINDS}, not by {index!r:.80}.")
    if array.dtype.kind == "b":
        if len(array) != length:
            raise RowError(f"The mask has {len(array)} entries, but there are {length} rows.")
        return compact(np.flatnonzero(array))
    if not array.size:
        return range(0)
    least, most = int(array.min()), int(array.max())
    if least < -length or most >= length:
        raise _out_of_range(most if most >= length else least, length)
    numbers = array.astype(np.int64)
    return compact(numbers % length if least < 0 else numbers)


def compact(rows: Ints) -> Rows:
    """A range if the rows are consecutive, since that reads and writes faster."""
    if len(rows) == 0:
        return range(0)
    if rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all():
        return range(int(rows[0]), int(rows[-1]) + 1)
    return rows


def as_rows(rows: int | Rows) -> Rows:
    return range(rows, rows + 1) if isinstance(rows, int) else rows


def _as_array(index: Any) -> Any:
    if isinstance(index, Sequence) or hasattr(index, "__array__"):
        try:
            return np.asarray(index)
        except (TypeError, ValueError):
            pass
    return np.array(None)


def _out_of_range(row: int, length: int) -> RowError:
    return RowError(f"Row {row} is out of range: the dataset has {length} rows.")
