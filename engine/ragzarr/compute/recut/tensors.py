"""Stages one tensor of the target: its data, and then its sidecars."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from ragzarr.compute.recut import sources
from ragzarr.compute.recut.batches import OVERHEAD, Frames, one_ahead, volumes
from ragzarr.compute.recut.fetching import fetch
from ragzarr.compute.recut.output import ArrayWriter, Uploader
from ragzarr.compute.recut.planning import Shares, TensorPlan
from ragzarr.compute.recut.recoding import Recoder, encoded
from ragzarr.compute.recut.sorting import Sorter
from ragzarr.compute.recut.sources import Leg, Selection
from ragzarr.format import grid, keys
from ragzarr.format.manifest import TensorMeta
from ragzarr.format.ranges import Ranges
from ragzarr.format.types import Array, Ints, Rows, byte_view, row_array
from ragzarr.tensor.column import Column
from ragzarr.tensor.dense import DenseArray


class TensorCopy:
    """`report` gets the share of the tensor that is done, from 0 to 1."""

    def __init__(
        self,
        selection: Selection,
        plan: TensorPlan,
        shares: Shares,
        temp_dir: str | None,
        report: Callable[[float], None],
    ) -> None:
        self._selection, self._plan, self._shares = selection, plan, shares
        self._temp_dir, self._report = temp_dir, report
        self._step = shares.step
        self._columns = [view.columns[plan.name] for view in selection.views]

    def stage(self, uploader: Uploader) -> TensorMeta:
        """Returns the metadata to commit."""
        plan, stored = self._plan, {}
        for kind, meta in plan.meta.arrays(plan.name).items():
            writer = ArrayWriter(meta, self._selection.length, uploader)
            with self._selection.unchanged(plan.name), ExitStack() as stack:
                stream = self._dense(writer, kind) if meta.dense else self._tiled(writer)
                # Not while sorting, whose first batch takes so long that Ctrl-C would wait.
                if self._shares.ample and not (meta.dense or plan.sorts):
                    stream = stack.enter_context(closing(one_ahead(stream)))
                writer.write(stream, self._written if kind == keys.DATA else lambda _: None)
            if meta.stored is not None and writer.written:
                stored[kind] = Ranges.of(map(meta.shard_number, writer.written))
        self._report(1)
        return replace(plan.meta, stored=stored)

    def _written(self, rows: int) -> None:
        share = min(rows / self._selection.length, 1)
        self._report((1 + share) / 2 if self._plan.sorts else share)

    def _sorter(self, alignment: int) -> Sorter:
        return Sorter(alignment, self._shares.room, self._step, self._temp_dir)

    # Arrays with a chunk for each tile of each row

    def _tiled(self, writer: ArrayWriter) -> Iterator[Frames]:
        selection, plan = self._selection, self._plan
        if not plan.nbytes:
            return
        sorter = self._sorter(writer.codec.alignment)
        if plan.sorts:
            yield from sorter.sort(self._frames(writer, self._first_pass()))
            return
        size = plan.meta.layout.shard_rows
        if plan.one_tile:  # rows in order then give frames in order, across shards too
            size *= max(self._shares.rows // size, 1)
        for start in range(0, selection.length, size):
            legs = selection.legs(start, start + size)
            frames = self._frames(writer, legs)
            in_order = plan.one_tile or (len(legs) == 1 and legs[0].base in plan.moved)
            yield from frames if in_order else sorter.sort(frames)

    def _first_pass(self) -> Iterator[Leg]:
        done = 0
        for leg in self._selection.scan(self._shares.rows):
            yield leg
            done += len(leg.rows)
            self._report(done / self._selection.length / 2)

    def _frames(self, writer: ArrayWriter, legs: Iterable[Leg]) -> Iterator[Frames]:
        for base, rows, positions in legs:
            column = self._columns[base]
            shapes = sources.stored_shapes(column, rows, self._step)
            filled = np.flatnonzero(volumes(shapes))
            if len(filled) == 0:
                continue
            rows, positions = _some(rows, filled), _some(positions, filled)
            if base in self._plan.moved and self._plan.one_tile:
                wanted = writer.keys_of(positions, writer.origin)
                yield from fetch(column.data.shards, writer.origin, rows, wanted, self._step)
            elif base in self._plan.moved:
                yield from self._tiles(writer, column, rows, positions, shapes[filled])
            else:
                recoder = Recoder(column, writer.codec, writer.keys_of, self._step)
                yield from recoder.recode(rows, positions, shapes[filled])

    def _tiles(
        self, writer: ArrayWriter, column: Column, rows: Ints, positions: Ints, shapes: Ints
    ) -> Iterator[Frames]:
        """Stored chunks, one tile after another."""
        tile = writer.codec.tile
        for place in sorted(grid.tiles_of_any(shapes, tile)):
            some = (shapes > np.multiply(place, tile)).all(axis=1)
            wanted = writer.keys_of(positions[some], place)
            yield from fetch(column.data.shards, place, rows[some], wanted, self._step)

    # Arrays with several rows to a chunk

    def _dense(self, writer: ArrayWriter, kind: str) -> Iterator[Frames]:
        selection, size = self._selection, writer.meta.layout.chunk_rows
        if selection.scattered:
            values = self._values(writer, kind, selection.scan(self._shares.rows))
            yield from self._chunked(writer, 0, self._sorter(1).sort(values))
            return
        block = size * max(self._shares.rows // size, 1)
        for start in range(0, selection.length, block):
            legs = selection.legs(start, start + block)
            base, rows, positions = legs[0]
            array = _array_of(self._columns[base], kind)
            whole = len(rows) // size if array and _lines_up(array, rows, writer) else 0
            if array and whole:
                numbers = np.arange(whole)
                wanted = writer.keys_of(numbers + start // size, writer.origin)
                numbers += rows[0] // size
                yield from fetch(array.shards, writer.origin, numbers, wanted, self._step)
                legs[0] = Leg(base, rows[whole * size :], positions[whole * size :])
            yield from self._chunked(
                writer, start // size + whole, self._values(writer, kind, legs)
            )

    def _values(self, writer: ArrayWriter, kind: str, legs: Iterable[Leg]) -> Iterator[Frames]:
        """Each row's bytes, keyed by its number in the target."""
        size = math.prod(writer.meta.row_shape) * writer.meta.dtype.itemsize
        for base, rows, positions in legs:
            column = self._columns[base]
            tiled = kind == keys.DATA and not isinstance(column.data, DenseArray)
            count = max(self._step // (size + OVERHEAD * tiled), 1)
            for start in range(0, len(rows), count):
                values = self._read(column, kind, rows[start : start + count])
                lengths = np.full(len(values), size)
                yield Frames(
                    row_array(positions[start : start + count]), lengths, byte_view(values)
                )

    def _read(self, column: Column, kind: str, rows: Rows) -> Array:
        if kind == keys.PRESENT:
            return sources.presence(column, rows, self._step)
        shapes = sources.stored_shapes(column, rows, self._step)
        return shapes if kind == keys.SHAPES else sources.samples(column, rows, shapes, self._step)

    def _chunked(self, writer: ArrayWriter, first: int, rows: Iterable[Frames]) -> Iterator[Frames]:
        """Chunks numbered from `first`, from their rows in order. Zeros fill the last."""
        codec = writer.codec
        parts = (
            (writer.keys_of(number, writer.origin), chunk.view(codec.dtype).reshape(codec.tile))
            for number, chunk in enumerate(_regrouped(rows, codec.padded), first)
        )
        return encoded(codec, parts, self._step)


def _some(rows: Rows, at: Ints) -> Ints:
    return at + rows.start if isinstance(rows, range) else rows[at]


def _array_of(column: Column, kind: str) -> DenseArray | None:
    array = {keys.DATA: column.data, keys.SHAPES: column.sizes, keys.PRESENT: column.flags}[kind]
    return array if isinstance(array, DenseArray) else None


def _lines_up(array: DenseArray, rows: Rows, writer: ArrayWriter) -> bool:
    """Whether the rows, which start a chunk of the target, start the same chunk in the source."""
    shards = array.shards
    return (
        isinstance(rows, range)
        and rows.start % array.size == 0
        and rows.stop <= shards.base_rows
        and (shards.codec.tile, shards.codec.compression)
        == (writer.codec.tile, writer.codec.compression)
    )


def _regrouped(batches: Iterable[Frames], size: int) -> Iterator[Array]:
    """The batches' bytes, `size` at a time. Each array is valid until the next is asked for."""
    chunk, used = np.empty(size, np.uint8), 0
    for _, _, data in batches:
        while len(data):
            count = min(size - used, len(data))
            chunk.data[used : used + count] = data[:count]
            data, used = data[count:], used + count
            if used == size:
                used = 0
                yield chunk
    if used:
        chunk[used:] = 0
        yield chunk
