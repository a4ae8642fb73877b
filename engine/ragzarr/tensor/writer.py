"""Writes one tensor: keeps its data, its sidecars and its metadata in step."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ragzarr.errors import SchemaError, ShapeError
from ragzarr.format import grid, keys
from ragzarr.format.layout import Layout, choose_layout
from ragzarr.format.manifest import TensorMeta
from ragzarr.format.ranges import GrowingRanges, Ranges
from ragzarr.format.spec import Spec
from ragzarr.format.types import Array, Ints, Rows, Shape, ShardKey, row_array
from ragzarr.schema.samples import Batch, Checker
from ragzarr.tensor.column import Column
from ragzarr.tensor.dense import DenseArray
from ragzarr.tensor.editor import Editor
from ragzarr.tensor.edits import OVERHEAD, Parts, Pending
from ragzarr.tensor.indexing import compact
from ragzarr.tensor.shardset import ShardSet
from ragzarr.tensor.tiled import TiledArray, Updates

# A change in two halves. Making one does all that can fail and changes no value. Calling it
# only moves things in memory. So a write to several arrays happens in all of them or in none.
Change = Callable[[], None]


def together(changes: list[Change]) -> Change:
    def apply() -> None:
        for change in changes:
            change()

    return apply


class Writer:
    def __init__(self, column: Column) -> None:
        self.column = column
        self.checker = Checker(column.name, column.meta.spec)
        self.written = GrowingRanges()
        self.editors = {keys.DATA: self._data_editor()}
        for kind, array in ((keys.SHAPES, column.sizes), (keys.PRESENT, column.flags)):
            if array:
                self.editors[kind] = Editor(array.shards, flat=True)
        # Single samples wait here, as private copies, until there are enough for a batch.
        self.queued_rows: list[int] = []
        self.queued: list[Array | None] = []
        self._base = Column(column.name, column.meta, column.workspace, column.base_rows)
        self._base_tiles: tuple[int, set[Shape]] = (-1, set())

    def _data_editor(self) -> Editor:
        data = self.column.data
        return Editor(data.shards, flat=isinstance(data, DenseArray) or data.flat)

    def enqueue(self, row: int, sample: Array | None) -> int:
        """Returns the memory that this takes."""
        self.queued.append(None if sample is None else sample.copy())
        self.queued_rows.append(row)
        return OVERHEAD if sample is None else OVERHEAD + sample.nbytes

    def queue_as_batch(self) -> tuple[Rows, Batch]:
        rows = compact(np.array(self.queued_rows, np.int64))
        return rows, self.checker.batch_of(self.queued, private=True)

    def settle(self, layout: Layout) -> None:
        """Fix the layout of a tensor that has no chunks yet."""
        column = self.column
        column.meta, column.picker = replace(column.meta, layout=layout, settled=True), None
        array = column.meta.arrays(column.name)[keys.DATA]
        column.data = column.data_array(ShardSet(array, column.workspace, column.base_rows))
        self.editors[keys.DATA] = self._data_editor()

    def make_room(self, shapes: Ints) -> None:
        """Settle the layout if these are the first samples with any values."""
        meta = self.column.meta
        if not meta.settled and shapes.all(axis=1).any():
            self.settle(choose_layout(meta.spec, shapes))

    def bound_with(self, shapes: Ints) -> Shape:
        return tuple(map(max, self.column.meta.bound, shapes.max(axis=0, initial=0).tolist()))

    def grow(self, max_shape: Any) -> None:
        meta = self.column.meta
        try:
            wanted = meta.spec.replace(max_shape=max_shape).limits
        except SchemaError as error:
            raise SchemaError(f'"{self.column.name}": {error}') from None
        for axis, (old, new) in enumerate(zip(meta.bound, wanted, strict=True)):
            if new is not None and new < old:
                raise ShapeError(
                    f'"{self.column.name}": {wanted} is below max_shape {meta.bound} on axis '
                    f"{axis}. A bound can only grow."
                )
        limits = [
            None if old is None else new for old, new in zip(meta.spec.limits, wanted, strict=True)
        ]
        spec = meta.spec if meta.spec.max_shape is None else meta.spec.replace(max_shape=limits)
        self.set_bound(
            spec,
            tuple(old if new is None else new for old, new in zip(meta.bound, wanted, strict=True)),
        )

    def set_bound(self, spec: Spec, bound: Shape) -> None:
        self.column.meta = replace(self.column.meta, spec=spec, bound=bound)
        self.checker = Checker(self.column.name, spec)

    def write(self, rows: Rows, batch: Batch) -> Change:
        """Where a row is given twice, its last sample counts."""
        if not isinstance(rows, range) and not (rows[1:] > rows[:-1]).all():
            distinct, last = np.unique(rows[::-1], return_index=True)
            rows, batch = compact(distinct), batch.take(len(rows) - 1 - last)
        # NumPy reduces along a short last axis slowly, unless that axis is the outer one in memory.
        batch = batch._replace(shapes=np.asfortranarray(batch.shapes))
        self.make_room(batch.shapes)
        column, editors = self.column, self.editors
        if isinstance(column.data, DenseArray):
            changes = [column.data.prepare(editors[keys.DATA], rows, self._stacked(batch))]
        else:
            old = column.sizes.read(rows) if column.sizes else column.stored_shapes(rows)
            updates = column.data.plan_write(rows, batch, np.asfortranarray(old))
            changes = [self._update(updates, private=batch.private)]
        if column.sizes:
            changes.append(column.sizes.prepare(editors[keys.SHAPES], rows, batch.shapes))
        if column.flags:
            present = np.ones(len(rows), bool) if batch.present is None else batch.present
            changes.append(column.flags.prepare(editors[keys.PRESENT], rows, present))
        bound = self.bound_with(batch.shapes)

        def note() -> None:
            if bound != column.meta.bound:
                column.meta = replace(column.meta, bound=bound)
            self.written.add(Ranges.of(rows))
            for editor in editors.values():
                editor.finished.update(_finished(rows, editor.array.meta.layout.shard_rows))

        return together([*changes, note])

    def _stacked(self, batch: Batch) -> Array:
        if isinstance(batch.samples, np.ndarray):
            return batch.samples
        spec = self.column.meta.spec
        if batch.present is None:
            return np.array(batch.samples, spec.dtype).reshape(-1, *spec.blank_shape)
        values = np.zeros((len(batch.samples), *spec.blank_shape), spec.dtype)
        for at in np.flatnonzero(batch.present).tolist():
            values[at] = batch.samples[at]
        return values

    def _update(self, updates: Updates, *, private: bool) -> Change:
        data = self.column.data
        assert isinstance(data, TiledArray)
        exists = self._committed if self.column.sizes else data.shards.exists
        return data.prepare(self.editors[keys.DATA], updates, exists, private=private)

    def _committed(self, key: ShardKey) -> bool:
        if self._base_tiles[0] != key[0]:
            self._base_tiles = key[0], self._committed_tiles(key[0])
        return key[1:] in self._base_tiles[1]

    def _committed_tiles(self, number: int) -> set[Shape]:
        """The tiles that have a committed shard of this number, going by the sidecar."""
        base, size = self._base, self.column.meta.layout.shard_rows
        rows = range(number * size, min((number + 1) * size, base.base_rows))
        if not rows or base.sizes is None or not base.meta.settled:
            return set()
        shapes = base.sizes.read(rows)
        # What a later commit changed tells nothing of ours, and that shard will be rebuilt.
        stale = base.workspace.snapshot.stale_rows(base.name).holds(row_array(rows))
        return grid.tiles_of_any(shapes[~stale], base.meta.layout.tile)

    def write_regions(self, rows: Rows, index: tuple[Any, ...], values: list[Any]) -> Change:
        """`sample[index] = value` for each row. Only the tiles that this touches are rewritten."""
        column = self.column
        numbers = row_array(rows).tolist()
        last = sorted({row: at for at, row in enumerate(numbers)}.values())
        shapes, present = column.shapes(rows).tolist(), column.present(rows)
        regions: list[Any] = []
        for at, row in enumerate(numbers):
            where = f'"{column.name}" row {row}'
            if not present[at]:
                raise ShapeError(f"{where} is None, so it has no region. Write a whole sample.")
            regions.append(column.region(row, index, tuple(shapes[at])))
            values[at] = self.checker.cast(values[at], row)
            if values[at].shape not in ((), regions[at].result):
                raise ShapeError(
                    f"{where}: the region has shape {regions[at].result} in a sample of shape "
                    f"{tuple(shapes[at])}, but the value has shape {values[at].shape}. "
                    "To change the sample's shape, write the whole sample."
                )
        rows = row_array(rows)[last]
        regions, values = [regions[at] for at in last], [values[at] for at in last]
        if isinstance(column.data, TiledArray):
            return self._write_tiles(rows, regions, values)
        samples = column.data.read(rows)
        for at, value in enumerate(values):
            samples[at, ...][index] = value
        return self.write(rows, self.checker.many(samples, rows))

    def _write_tiles(self, rows: Ints, regions: list[Any], values: list[Array]) -> Change:
        column, dtype = self.column, self.column.meta.spec.dtype
        assert isinstance(column.data, TiledArray)
        wanted, targets = column.touched(rows, regions)
        parts = dict(column.data.parts(wanted))
        blocks = [np.zeros(region.block, dtype) for region in regions]
        for position, part in parts.items():
            at, outside, inside = targets[position]
            blocks[at][outside] = part[inside]
        for region, block, value in zip(regions, blocks, values, strict=True):
            block[region.index] = value
        changed: dict[ShardKey, dict[int, Pending]] = {}
        for position, (key, slot, shape) in enumerate(wanted):
            at, outside, inside = targets[position]
            part = parts[position] if position in parts else np.zeros(shape or (), dtype)
            part[inside] = blocks[at][outside]
            changed.setdefault(key, {})[slot] = part
        updates = {key: Parts.of(chunks) for key, chunks in changed.items()}
        change = self._update(updates, private=True)
        return together([change, lambda: self.written.add(Ranges.of(rows))])

    def cut(self, rows: int) -> Change:
        """Blank every row from `rows` on."""
        column = self.column
        dense = {keys.DATA: column.data, keys.SHAPES: column.sizes, keys.PRESENT: column.flags}
        changes = [
            array.prepare_cut(self.editors[kind], rows)
            for kind, array in dense.items()
            if isinstance(array, DenseArray)
        ]
        if isinstance(column.data, TiledArray):
            editor = self.editors[keys.DATA]
            known = list(self._ragged_from(rows)) if column.sizes else editor.committed_from(rows)
            changes.append(lambda: editor.cut(known, rows))

        def note() -> None:
            kept, self.written = self.written.total().within(0, rows), GrowingRanges()
            self.written.add(kept)

        return together([*changes, note])

    def _ragged_from(self, rows: int) -> Iterator[ShardKey]:
        base = self._base
        cut = base.committed_rows().within(rows, base.base_rows)
        for number in cut.groups(base.meta.layout.shard_rows):
            yield from ((number, *place) for place in self._committed_tiles(number))

    def staged_meta(self) -> TensorMeta:
        """The metadata to commit, once every edit is staged."""
        stored = {kind: editor.stored() for kind, editor in self.editors.items()}
        return replace(self.column.meta, stored={k: each for k, each in stored.items() if each})


def _finished(rows: Rows, size: int) -> Any:
    """The numbers of the shards whose last row is among `rows`."""
    if isinstance(rows, range):
        return range(rows.start // size, rows.stop // size)
    return (rows[rows % size == size - 1] // size).tolist()
