"""Which tiles a sample touches, and where."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ragzarr.format.types import Ints, Shape


def tile_counts(shape: Shape, tile: Shape) -> Shape:
    return tuple(-(-size // edge) for size, edge in zip(shape, tile, strict=True))


def count_tiles(shape: Shape, tile: Shape) -> int:
    return math.prod(tile_counts(shape, tile))


def tiles_of(shape: Shape, tile: Shape) -> Iterator[Shape]:
    """The coordinates of the tiles that hold a sample, in C order. None if it is empty."""
    return iter(()) if 0 in shape else itertools.product(*map(range, tile_counts(shape, tile)))


def tiles_of_any(shapes: Ints, tile: Shape) -> set[Shape]:
    """The tiles that at least one of the samples touches."""
    counts = -(-shapes[shapes.all(axis=1)] // np.array(tile, np.int64))
    if len(counts) and counts.max() == 1:
        return {(0,) * len(tile)}
    distinct = set(map(tuple, counts.tolist()))
    return {place for each in distinct for place in itertools.product(*map(range, each))}


def window(place: Shape, shape: Shape, tile: Shape) -> tuple[slice, ...]:
    """The part of a sample that lies in the tile at `place`."""
    return tuple(
        slice(at * edge, min((at + 1) * edge, size))
        for at, size, edge in zip(place, shape, tile, strict=True)
    )


def part_shape(place: Shape, shape: Shape, tile: Shape) -> Shape:
    return tuple(cut.stop - cut.start for cut in window(place, shape, tile))


def stretches(values: Ints) -> Iterator[tuple[int, int, int]]:
    """(value, start, stop) for each stretch of equal neighbours."""
    if len(values):
        edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
        yield from zip(values[edges[:-1]].tolist(), edges, edges[1:], strict=False)
