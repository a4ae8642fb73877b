"""NumPy indexing inside one sample, reduced to the tiles that it touches."""

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from ragzarr.errors import RowError
from ragzarr.format.grid import stretches
from ragzarr.format.types import Ints, Shape


class Region:
    """`sample[index]` equals `block[region.index]`.

    The *block* is the sample with only the positions that the index uses on each axis. It is put
    together from tiles, and NumPy then applies its own rules to it.
    """

    def __init__(self, index: tuple[Any, ...], shape: Shape, where: str) -> None:
        try:
            self.result: Shape = np.broadcast_to(np.False_, shape)[index].shape
        except (IndexError, TypeError, ValueError) as error:
            raise RowError(f"{where} has shape {shape}: {error}") from None
        items = [each for item in index for each in _expand(item)]
        used = sum(_takes_axis(item) for item in items)
        self._axes: list[range | Ints] = []
        rest: list[Any] = []
        for item in items:
            if _takes_axis(item):
                positions, item = _reduce(item, shape[len(self._axes)], 0 in self.result)
                self._axes.append(positions)
            elif item is Ellipsis:
                self._axes += map(range, shape[len(self._axes) :][: len(shape) - used])
            rest.append(item)
        self._axes += map(range, shape[len(self._axes) :])
        self.index = tuple(rest)
        self.block: Shape = tuple(map(len, self._axes))

    def tiles(self, tile: Shape) -> Iterator[tuple[Shape, tuple[slice, ...], tuple[Any, ...]]]:
        """(a tile's place, where its values go in the block, which of its values they are)."""
        if 0 in self.result:
            return
        cuts = [list(_cut(each, edge)) for each, edge in zip(self._axes, tile, strict=True)]
        for combination in itertools.product(*cuts):
            place, outside, inside = zip(*combination, strict=True) if cuts else ((), (), ())
            if any(isinstance(each, np.ndarray) for each in inside):
                inside = np.ix_(*(np.r_[each] for each in inside))
            yield place, outside, inside


def _takes_axis(item: Any) -> bool:
    return item is not None and item is not Ellipsis and not isinstance(item, bool)


def _expand(item: Any) -> list[Any]:
    """A mask becomes one integer array for each of its axes, as in NumPy."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return [item]
    array = np.asarray(item)
    if array.dtype.kind == "b":
        return list(array.nonzero()) if array.ndim else [bool(array)]
    return [array.astype(np.int64) if array.ndim else operator.index(item)]


def _reduce(item: Any, size: int, empty: bool) -> tuple[range | Ints, Any]:
    """The sorted positions that `item` uses, and the item that does the same among those."""
    if isinstance(item, int):
        return range(item % (size or 1), item % (size or 1) + 1), 0
    if isinstance(item, slice):
        positions = range(size)[item]
        direction = slice(None, None, 1 if positions.step > 0 else -1)
        return positions[direction], direction
    if empty:
        return range(1), np.zeros_like(item)
    distinct, inverse = np.unique(item % size, return_inverse=True)
    return distinct, inverse.reshape(item.shape)


def _cut(positions: range | Ints, edge: int) -> Iterator[tuple[int, slice, Any]]:
    if not isinstance(positions, range):
        for place, start, stop in stretches(positions // edge):
            yield place, slice(start, stop), positions[start:stop] - place * edge
        return
    done = 0
    while done < len(positions):
        place, first = divmod(positions[done], edge)
        count = min(len(range(first, edge, positions.step)), len(positions) - done)
        inside = slice(first, first + (count - 1) * positions.step + 1, positions.step)
        yield place, slice(done, done + count), inside
        done += count
