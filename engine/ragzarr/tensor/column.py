"""Reads one tensor: its data array together with its sidecars."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ragzarr.errors import CorruptionError
from ragzarr.format import keys
from ragzarr.format.manifest import TensorMeta
from ragzarr.format.ranges import Ranges
from ragzarr.format.types import Array, Ints, Rows, Shape, row_array
from ragzarr.tensor.dense import DenseArray
from ragzarr.tensor.indexing import compact
from ragzarr.tensor.picker import Picker
from ragzarr.tensor.regions import Region
from ragzarr.tensor.scan import SCAN_FROM
from ragzarr.tensor.shardset import ShardSet, Wanted, Workspace
from ragzarr.tensor.tiled import TiledArray


class Column:
    """Rows are already checked against the length. Results are the caller's to change."""

    def __init__(self, name: str, meta: TensorMeta, workspace: Workspace, base_rows: int) -> None:
        self.name = name
        self.meta = meta
        self.workspace = workspace
        self.base_rows = base_rows
        arrays = {
            kind: ShardSet(array, workspace, base_rows) for kind, array in meta.arrays(name).items()
        }
        self.data = self.data_array(arrays[keys.DATA])
        self.sizes = DenseArray(arrays[keys.SHAPES]) if meta.spec.ragged else None
        self.flags = DenseArray(arrays[keys.PRESENT]) if meta.spec.optional else None
        self._blank = meta.spec.blank_shape
        self.picker = None
        local = not workspace.snapshot.storage.remote
        if local and self.sizes and isinstance(self.data, TiledArray) and self.data.flat:
            self.picker = Picker(self.data, self.sizes, meta.bound[0])

    def data_array(self, shards: ShardSet) -> DenseArray | TiledArray:
        return DenseArray(shards) if shards.meta.dense else TiledArray(shards, self.meta.spec)

    def stored_shapes(self, rows: Rows) -> Ints:
        """As the sidecar has them, with zeros for unwritten rows. Not the caller's to change."""
        if self.sizes is None:
            return np.broadcast_to(np.array(self._blank, np.int64), (len(rows), len(self._blank)))
        shapes = self.sizes.read(rows)
        largest = np.ascontiguousarray(shapes.T).view(np.uint64).max(axis=1, initial=0)
        if any(map(int.__gt__, largest.tolist(), self.meta.bound)):
            where = self.workspace.snapshot.storage.where(self.sizes.shards.meta.path)
            raise CorruptionError(f"{where} has a shape outside max_shape {self.meta.bound}.")
        return shapes

    def committed_rows(self) -> Ranges:
        """A ragged tensor's committed rows that can hold a sample: those in a sidecar shard."""
        assert self.sizes is not None
        meta = self.sizes.shards.meta
        spans = np.array((meta.stored or Ranges()).to_json()) * meta.layout.shard_rows
        return Ranges(spans).within(0, self.base_rows)

    def shapes(self, rows: Rows) -> Ints:
        shapes: Ints = np.maximum(self.stored_shapes(rows), np.array(self._blank, np.int64))
        return np.ascontiguousarray(shapes)

    def present(self, rows: Rows) -> Array:
        return np.ones(len(rows), bool) if self.flags is None else self.flags.read(rows)

    def one(self, row: int) -> Array | None:
        if self.flags and not self.flags.row(row):
            return None
        picker = self.picker
        if picker and picker.applies() and (sample := picker.take((row,))[0][0]) is not None:
            return sample  # type: ignore[no-any-return]
        if isinstance(self.data, DenseArray):
            return self.data.row(row).copy()
        shape = tuple(self.sizes.row(row).tolist()) if self.sizes else self._blank
        if not all(map(int.__le__, shape, self.meta.bound)) or min(shape) < 0:
            self.stored_shapes(range(row, row + 1))  # raises
        return self.data.one(row, shape)

    def values(self, rows: Rows, shapes: Ints | None = None) -> Any:
        """A list if the tensor is ragged, else one array. None comes as a blank sample."""
        if isinstance(self.data, DenseArray):
            return self.data.read(rows)
        picker = self.picker
        if picker and picker.applies() and not (isinstance(rows, range) and len(rows) >= SCAN_FROM):
            found, left = picker.take(rows if isinstance(rows, range) else rows.tolist())
            return self._complete(rows, found, left) if left else found
        return self.tiled(rows, shapes)

    def tiled(self, rows: Rows, shapes: Ints | None) -> Any:
        """As `values`, but scattered rows leave no tables in the cache."""
        assert isinstance(self.data, TiledArray)
        spec, scanner = self.meta.spec, self.data.scanner
        out = [None] * len(rows) if spec.ragged else np.zeros((len(rows), *self._blank), spec.dtype)
        if scanner and isinstance(rows, range) and len(rows) >= SCAN_FROM:
            left = scanner.fill(out, rows, self.stored_shapes)
            return self._complete(rows, out, left) if left else out
        shapes = self.stored_shapes(rows) if shapes is None else shapes
        return self._general(range(len(rows)), rows, shapes, out)

    def _complete(self, rows: Rows, out: Any, left: list[int]) -> Any:
        """Read what a shortcut left."""
        left.sort()
        rest = compact(row_array(rows)[left])
        return self._general(left, rest, self.stored_shapes(rest), out)

    def _general(self, positions: Sequence[int], rows: Rows, shapes: Ints, out: Any) -> Any:
        assert isinstance(self.data, TiledArray)
        numbers = rows if isinstance(rows, range) else rows.tolist()
        self.data.read(positions, numbers, list(map(tuple, shapes.tolist())), out)
        return out

    def many(self, rows: Rows) -> Any:
        """A list if the tensor is ragged or optional, else one array."""
        values = self.values(rows)
        if self.flags is None:
            return values
        if not isinstance(values, list):
            values = [values[at, ...] for at in range(len(rows))]
        flags = self.flags.read(rows).tolist()
        return [value if flag else None for value, flag in zip(values, flags, strict=True)]

    def region(self, row: int, index: tuple[Any, ...], shape: Shape) -> Region:
        return Region(index, shape, f'"{self.name}" row {row}')

    def regions(self, rows: Rows, index: tuple[Any, ...]) -> list[Array | None]:
        """`sample[index]` for each row, from the tiles that it touches."""
        present = self.present(rows).tolist()
        regions = [
            self.region(row, index, tuple(shape)) if flag else None
            for row, shape, flag in zip(rows, self.shapes(rows).tolist(), present, strict=True)
        ]
        if isinstance(self.data, DenseArray):
            values = self.data.read(rows)
            return [
                np.array(values[at, ...][index], order="C") if flag else None
                for at, flag in enumerate(present)
            ]
        dtype = self.meta.spec.dtype
        blocks = [np.zeros(region.block if region else 0, dtype) for region in regions]
        wanted, targets = self.touched(rows, regions)
        for position, part in self.data.parts(wanted):
            at, outside, inside = targets[position]
            blocks[at][outside] = part[inside]
        return [
            None if region is None else np.require(block[region.index], None, ("C", "W"))
            for region, block in zip(regions, blocks, strict=True)
        ]

    def touched(
        self, rows: Rows, regions: list[Region | None]
    ) -> tuple[list[Wanted], list[tuple[int, Any, Any]]]:
        """The chunks under the regions, and for each (which region, block index, part index)."""
        assert isinstance(self.data, TiledArray)
        wanted, targets = [], []
        shapes = self.stored_shapes(rows).tolist()
        for at, (row, region) in enumerate(zip(row_array(rows).tolist(), regions, strict=True)):
            for place, outside, inside in region.tiles(self.data.tile) if region else ():
                wanted.append(self.data.locate(row, place, shapes[at]))
                targets.append((at, outside, inside))
        return wanted, targets
