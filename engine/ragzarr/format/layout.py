"""Chooses how a tensor is cut into chunks and shards. Pure functions of plain values."""

import math
from dataclasses import dataclass

import numpy as np

from ragzarr.format.grid import count_tiles
from ragzarr.format.spec import Spec
from ragzarr.format.types import Ints, Shape

KIB, MIB = 2**10, 2**20

_MAX_TILE = 4 * MIB  # what another Zarr reader inflates to get one small sample
_MIN_TILE = 128 * KIB  # for an unbounded tensor, whose first samples may mislead
_SHARD = 32 * MIB  # of real data
_SHARD_ALL_TILES = 128 * MIB  # so that the shards being filled fit the write buffer together
_SHARD_IF_FULL = 4096 * MIB  # below S3's 5 GB for one copy
_MAX_SLOTS = 8192  # an index of 128 KiB, which small datasets and cold reads pay in full
_DENSE_CHUNK = 32 * KIB
_DENSE_SHARD_ROWS = 2**18  # each commit rewrites the last shard


@dataclass(frozen=True)
class Layout:
    """Inner chunks of shape `(chunk_rows, *tile)` in shards of `(shard_rows, *tile)`."""

    tile: Shape
    chunk_rows: int
    shard_rows: int


def sidecar_layout(row_shape: Shape) -> Layout:
    return Layout(row_shape, 4096, 2**16)


def choose_layout(spec: Spec, shapes: Ints | None = None) -> Layout:
    """The layout for `spec`, given the shapes of some typical samples if there are any."""
    if shapes is None or not shapes.all(axis=1).any():
        shapes = np.array([[1 if size is None else size for size in spec.shape]], np.int64)
    itemsize = spec.dtype.itemsize
    tile = spec.tile or _choose_tile(spec, tuple(shapes.max(axis=0).tolist()))
    tile_bytes = math.prod(tile) * itemsize
    if not spec.ragged and tile == spec.shape and 2 * tile_bytes <= _DENSE_CHUNK:
        return _dense_layout(tile, tile_bytes, spec.shard_rows)
    in_tile = np.minimum(shapes, tile).prod(axis=1, dtype=float).mean() * itemsize
    in_all = shapes.prod(axis=1, dtype=float).mean() * itemsize
    rows = min(_SHARD / max(in_tile, 1), _SHARD_ALL_TILES / max(in_all, 1), _MAX_SLOTS)
    rows = min(_power_below(rows * 1.4), _power_below(_SHARD_IF_FULL / tile_bytes))
    return Layout(tile, 1, spec.shard_rows or rows)


def _dense_layout(tile: Shape, row_bytes: int, shard_rows: int | None) -> Layout:
    chunk_rows = _power_below(_DENSE_CHUNK / row_bytes)
    if shard_rows is None:
        return Layout(tile, chunk_rows, min(_power_below(_SHARD / row_bytes), _DENSE_SHARD_ROWS))
    divisors = (rows for rows in range(min(chunk_rows, shard_rows), 0, -1) if not shard_rows % rows)
    return Layout(tile, next(divisors), shard_rows)


def _power_below(value: float) -> int:
    return 1 << max(int(value).bit_length() - 1, 0)


def _choose_tile(spec: Spec, largest: Shape) -> Shape:
    limits = [None if limit is None else max(limit, 1) for limit in spec.limits]
    # Only zstd frames make padding free. With other codecs, keep the tile close to the samples.
    free_padding = spec.compression in ("auto", None, "zstd")
    tile = []
    for limit, size, fixed in zip(limits, largest, spec.shape, strict=True):
        near = 2 * _power_below(size * (1.5 if free_padding else 0.999))
        whole = free_padding or fixed is not None
        tile.append(near if limit is None else limit if whole else min(limit, near))

    def size_of() -> int:
        return math.prod(tile) * spec.dtype.itemsize

    while size_of() < _MIN_TILE:
        open_axes = [axis for axis, limit in enumerate(limits) if tile[axis] != limit]
        if not open_axes:
            break
        axis = min(open_axes, key=tile.__getitem__)
        tile[axis] = min(2 * tile[axis], limits[axis] or 2 * tile[axis])
    while size_of() > _MAX_TILE:
        # First cut what the samples do not use, so that they stay in few tiles.
        spare = [axis for axis, edge in enumerate(tile) if edge > 1 and edge >= 2 * largest[axis]]
        axis = max(spare or range(len(tile)), key=tile.__getitem__)
        tile[axis] = -(-tile[axis] // 2)
    return tuple(tile)


def better_layout(spec: Spec, layout: Layout, shapes: Ints, bound: Shape) -> Layout | None:
    """A new layout, if `layout` would scatter one of the samples over many tiny objects."""
    if spec.tile or not spec.ragged:
        return None
    tiles = (-(-shapes // np.array(layout.tile))).prod(axis=1, dtype=float)
    sizes = shapes.prod(axis=1, dtype=float) * spec.dtype.itemsize
    scattered = (tiles > 16) & (sizes < 16 * KIB * tiles)
    if not scattered.any():
        return None
    tile = _choose_tile(spec, bound)
    if 4 * count_tiles(bound, tile) > count_tiles(bound, layout.tile):
        return None
    rows = _power_below(_SHARD_IF_FULL / (math.prod(tile) * spec.dtype.itemsize))
    return Layout(tile, 1, spec.shard_rows or min(layout.shard_rows, rows))
