"""Arrays with one tile of one row to a chunk: ragged data, and large fixed samples."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ragzarr.errors import CorruptionError
from ragzarr.format import grid, keys
from ragzarr.format.spec import Spec
from ragzarr.format.types import Array, Ints, Rows, Shape, ShardKey, row_array
from ragzarr.schema.samples import NOTHING, Batch
from ragzarr.tensor.editor import Editor
from ragzarr.tensor.edits import Parts
from ragzarr.tensor.fetching import fetch
from ragzarr.tensor.scan import Scanner
from ragzarr.tensor.shardset import ShardSet, Wanted

Updates = dict[ShardKey, Parts]


class TiledArray:
    def __init__(self, shards: ShardSet, spec: Spec) -> None:
        self.shards = shards
        self.tile = shards.meta.layout.tile
        self.size = shards.meta.layout.shard_rows
        self.origin = (0,) * len(self.tile)
        # Whether padding can only come after a part's real bytes.
        self.flat = spec.shape[1:] == self.tile[1:]
        self.scanner = Scanner(shards) if self.flat else None
        self._spec = spec
        self._ragged = spec.ragged
        self._edges = np.array(self.tile, np.int64)

    def one(self, row: int, shape: Shape) -> Array:
        shards = self.shards
        number, slot = divmod(row, self.size)
        shard = shards.loaded.get((number, *self.origin))
        if shard and not shards.edits and all(map(int.__le__, shape, self.tile)):
            start = shard.table[2 * slot]
            if start >= 0 and 0 not in shape:
                chunk = shard, start, shard.table[2 * slot + 1], shape
                if (sample := fetch(shards.codec, chunk, shard.blob)) is not None:
                    return sample  # type: ignore[no-any-return]
        out: list[Any] = [None]
        self.read([0], [row], [shape], out)
        return out[0]  # type: ignore[no-any-return]

    def read(
        self, positions: Sequence[int], rows: Sequence[int], shapes: list[Shape], out: Any
    ) -> None:
        """Fill these positions of `out`, a list of None or an array of zeros."""
        size, tile, origin, dtype = self.size, self.tile, self.origin, self._spec.dtype
        listed = isinstance(out, list)
        wanted: list[Wanted] = []
        targets: list[tuple[int, Any]] = []
        for position, row, shape in zip(positions, rows, shapes, strict=True):
            if 0 in shape:
                if listed:  # an unwritten row has zeros on its fixed axes too
                    out[position] = np.empty(tuple(map(max, shape, self._spec.blank_shape)), dtype)
            elif all(map(int.__le__, shape, tile)):
                wanted.append(((row // size, *origin), row % size, shape))
                targets.append((position, None))
                if listed and not self._ragged:
                    out[position] = np.zeros(shape, dtype)
            else:
                if listed:
                    out[position] = np.zeros(shape, dtype)
                for place in grid.tiles_of(shape, tile):
                    wanted.append(self.locate(row, place, shape))
                    targets.append((position, grid.window(place, shape, tile)))
        for at, part in self.parts(wanted):
            position, window = targets[at]
            if window is None:
                out[position] = part
            else:
                out[position][window] = part

    def locate(self, row: int, place: Shape, shape: Shape | None) -> Wanted:
        part = shape and grid.part_shape(place, shape, self.tile)
        return (row // self.size, *place), row % self.size, part

    def parts(self, wanted: Sequence[Wanted]) -> Iterator[tuple[int, Any]]:
        """As `ShardSet.read`. A ragged sample's chunks are always stored, so all must exist."""
        missing = set(range(len(wanted)))
        for found in self.shards.read(wanted):
            missing.discard(found[0])
            yield found
        if missing and self._ragged:
            key, slot, _ = wanted[min(missing)]
            where = self.shards.storage.where(keys.shard(self.shards.meta.path, key))
            raise CorruptionError(f"{where} lacks row {key[0] * self.size + slot}.")

    def stored_chunks(self, rows: Ints, shapes: Ints) -> list[Any]:
        """Samples for `prepare` on an array with the same tile and codec, without decoding."""
        samples: list[Any] = [NOTHING] * len(rows)
        wanted, targets = [], []
        single: list[bool] = np.all(shapes <= self._edges, axis=1).tolist()
        for at, (row, shape) in enumerate(zip(rows.tolist(), shapes.tolist(), strict=True)):
            if not single[at]:
                samples[at] = dict.fromkeys(grid.tiles_of(shape, self.tile), NOTHING)
            for place in samples[at] if not single[at] else [] if 0 in shape else [self.origin]:
                wanted.append(self.locate(row, place, None))
                targets.append((at, place))
        for position, chunk in self.parts(wanted):
            at, place = targets[position]
            if single[at]:
                samples[at] = chunk
            else:
                samples[at][place] = chunk
        return samples

    def plan_write(self, rows: Rows, batch: Batch, old: Ints) -> Updates:
        """The chunks that replace samples of shapes `old`. `rows` are sorted and distinct."""
        numbers, slots = np.divmod(row_array(rows), self.size)
        samples = batch.samples if isinstance(batch.samples, list) else list(batch.samples)
        spread = ((batch.shapes > self._edges) | (old > self._edges)).any(axis=1)
        sizes = batch.shapes.prod(axis=1) * self._spec.dtype.itemsize
        whole = {
            (number, *self.origin): Parts(
                slots[start:stop], samples[start:stop], sizes[start:stop], True
            )
            for number, start, stop in grid.stretches(numbers)
        }
        if not (batch.stored or spread.any()):
            return whole
        updates = defaultdict(dict, {key: parts.as_dict() for key, parts in whole.items()})
        for at in np.flatnonzero(spread).tolist():
            number, slot, sample = int(numbers[at]), int(slots[at]), samples[at]
            for place in (self.origin, *grid.tiles_of(old[at].tolist(), self.tile)):
                updates[(number, *place)][slot] = NOTHING
            shape = batch.shapes[at].tolist()
            for place in grid.tiles_of(shape, self.tile):
                if isinstance(sample, np.ndarray):
                    part = sample[grid.window(place, shape, self.tile)]
                else:
                    part = sample[place] if isinstance(sample, dict) else sample
                updates[(number, *place)][slot] = part
        return {key: Parts.of(chunks) for key, chunks in updates.items()}

    def prepare(
        self, editor: Editor, updates: Updates, exists: Callable[[ShardKey], bool], *, private: bool
    ) -> Callable[[], None]:
        """Do what can fail in making the updates. The result does the rest."""
        edits = [
            (self.shards.edits.get(key) or editor.edit(key, exists(key)), parts)
            for key, parts in updates.items()
            if key[0] not in editor.frozen
        ]

        def apply() -> None:
            for edit, parts in edits:
                editor.put(edit, parts, private=private)

        return apply
