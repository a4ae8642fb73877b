"""Checks every stored byte of a dataset."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ragzarr.commit import log
from ragzarr.commit.snapshot import Snapshot
from ragzarr.dataset.lifecycle import Options
from ragzarr.dataset.view import View
from ragzarr.errors import AccessError, CorruptionError, ReadOnlyError
from ragzarr.format import documents, frames, grid, keys
from ragzarr.format.chunks import LEAD, ChunkCodec
from ragzarr.format.manifest import ArrayMeta
from ragzarr.format.ranges import Ranges
from ragzarr.format.types import Shape, ShardKey, byte_view
from ragzarr.storage.locate import Location, connect
from ragzarr.tensor.column import Column
from ragzarr.tensor.shardset import ShardSet, Workspace

# For each slot of a shard, the shape of the part that it holds. None for a fixed array.
_Expected = dict[int, Shape] | None


def verify(url: Location, *, storage_options: Options = None) -> list[str]:
    """The problems found, each naming its object; empty if the dataset is sound.

    Checks every checksum, that sidecars and data agree, that the padding is zeros, and that the
    Zarr metadata and the log are whole. It may run beside writers.
    """
    storage = connect(url, storage_options)
    for _ in range(3):
        try:
            snapshot = Snapshot.latest(storage)
        except CorruptionError as error:
            return [str(error)]
        check = _Check(snapshot)
        check.run()
        news = None
        with suppress(CorruptionError):  # a damaged record is among the problems already
            news = snapshot.poll()
        if not (news and check.problems):  # else they may be a writer's changes, seen half-way
            break
    # What only other Zarr readers see is in flux while a commit is being published.
    outside = [] if news or snapshot.record else check.outside
    return list(dict.fromkeys(check.problems + outside))


class _Check:
    def __init__(self, snapshot: Snapshot) -> None:
        self.storage = snapshot.storage
        self.manifest = snapshot.manifest
        self.view = View(Workspace(snapshot))
        self.problems: list[str] = []
        self.outside: list[str] = []

    def run(self) -> None:
        self.storage.map(self._record, range(1, self.manifest.version + 1))
        self.storage.map(self._document, documents.node_documents(self.manifest).items())
        for column in self.view.columns.values():
            for sidecar in (column.sizes, column.flags):
                if sidecar:
                    self._fixed(sidecar.shards.meta)
            if column.sizes is None:
                self._fixed(column.data.shards.meta)
            else:
                self._ragged(column)

    def _record(self, version: int) -> None:
        try:
            if log.read(self.storage, version) is None:
                self.problems.append(f"{self.storage.where(keys.record(version))} is lost.")
        except CorruptionError as error:
            self.problems.append(str(error))

    def _document(self, item: tuple[str, dict[str, object]]) -> None:
        key, expected = item
        if not documents.holds(data := self.storage.get(key), expected):
            what = "lost" if data is None else "damaged"
            self.outside.append(f"{self.storage.where(key)} is {what}.{documents.REPAIR_ADVICE}")

    def _fixed(self, meta: ArrayMeta) -> None:
        wanted = set(map(meta.shard_key, meta.stored or Ranges()))
        for key in sorted(wanted):
            self._shard(meta, key, None, self.problems)
        self._others(meta, wanted)

    def _ragged(self, column: Column) -> None:
        assert column.sizes is not None
        meta, sidecar = column.data.shards.meta, column.sizes.shards.meta
        size, tile = meta.layout.shard_rows, meta.layout.tile
        seen: set[ShardKey] = set()
        for number in column.committed_rows().groups(size):
            block = range(number * size, min((number + 1) * size, self.manifest.length))
            try:
                shapes, present = column.stored_shapes(block), column.present(block)
            except CorruptionError as error:
                self.problems.append(str(error))
                return
            if shapes[~present].any():
                where = self.storage.where(sidecar.path)
                self.problems.append(f"{where} gives a shape to a row that is None, in {block}.")
            expected: dict[ShardKey, dict[int, Shape]] = {}
            for slot, shape in enumerate(shapes.tolist()):
                for place in grid.tiles_of(shape, tile):
                    parts = expected.setdefault((number, *place), {})
                    parts[slot] = grid.part_shape(place, shape, tile)
            for key, parts in expected.items():
                self._shard(meta, key, parts, self.problems)
            seen.update(expected)
        self._others(meta, seen)

    def _others(self, meta: ArrayMeta, wanted: set[ShardKey]) -> None:
        """A shard that no sample needs must be empty, or other Zarr readers would show it."""
        with suppress(AccessError, ReadOnlyError):  # listing is not always allowed
            for entry in self.storage.list(meta.path):
                key = keys.parse_shard(meta.path, entry.key)
                if key is not None and key not in wanted:
                    self._shard(meta, key, {}, self.outside)

    def _shard(self, meta: ArrayMeta, key: ShardKey, expected: _Expected, found: list[str]) -> None:
        # With no limit on the rows, so that chunks past the length show.
        array = ShardSet(meta, Workspace(self.view.snapshot), 2**62)
        try:
            shard = array.load([key])[key]
            held = set(np.flatnonzero(shard.index[:, 0] >= 0).tolist())
            parts = self._fixed_parts(array, key, held) if expected is None else expected
            first = key[0] * meta.layout.shard_rows
            if extra := held - parts.keys():
                row = first + min(extra) * meta.layout.chunk_rows
                self.outside.append(f"{shard.where} has a stray chunk for row {row}.")
            if missing := parts.keys() - held:
                found.append(f"{shard.where} lacks row {first + min(missing)}.")
            slots = sorted(held & parts.keys())
            for at, chunk in array.read([(key, slot, None) for slot in slots]):
                for cause in _chunk_problems(array.codec, chunk, parts[slots[at]]):
                    row = first + slots[at] * meta.layout.chunk_rows
                    found.append(f"{shard.where} is damaged at row {row}: {cause}.")
        except CorruptionError as error:
            found.append(str(error))

    def _fixed_parts(self, array: ShardSet, key: ShardKey, held: set[int]) -> dict[int, Shape]:
        meta, layout = array.meta, array.meta.layout
        rows = self.manifest.length - key[0] * layout.shard_rows
        part = grid.part_shape(key[1:], meta.row_shape, layout.tile)
        shape = array.codec.tile if meta.dense else part
        return {slot: shape for slot in held if slot * layout.chunk_rows < rows}


def _chunk_problems(codec: ChunkCodec, chunk: memoryview, shape: Shape) -> Iterator[str]:
    """Whether every Zarr reader gets the part that ragzarr does, with zeros around it."""
    try:
        part = codec.decode(bytearray(LEAD) + chunk, LEAD, LEAD + len(chunk), shape)
        if codec.zstd and chunk[: len(frames.STORED)] == frames.STORED:
            # Comparing with a fresh frame checks the padding without inflating it.
            sound = b"".join(ChunkCodec(codec.tile, codec.dtype, None).encode(part)) == chunk
        else:
            padded = codec.decode_padded(chunk)
            padded[tuple(map(slice, shape))] = 0
            sound = not np.frombuffer(byte_view(padded), np.uint8).any()
        if not sound:
            yield f"it is not zeros outside the shape {shape}"
    except ValueError as error:
        yield str(error)
