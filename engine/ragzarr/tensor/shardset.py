"""The shards of one Zarr array as a handle sees them: committed, staged, or edited in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ragzarr.commit.snapshot import Snapshot
from ragzarr.commit.staging import Staging
from ragzarr.errors import CorruptionError, StorageError
from ragzarr.format import keys, shards
from ragzarr.format.chunks import LEAD, ChunkCodec
from ragzarr.format.manifest import ArrayMeta
from ragzarr.format.types import Buffer, Shape, ShardKey
from ragzarr.storage.base import Blob, HeldBlob
from ragzarr.tensor.cache import Cache
from ragzarr.tensor.edits import Edit, Pending
from ragzarr.tensor.fetching import Shard, fetch_all

# A chunk to read: its shard, its slot, and its part's shape (None for its stored bytes).
Wanted: TypeAlias = tuple[ShardKey, int, Shape | None]

RETRIES = 100  # of a read whose shard keeps being replaced

_WHOLE_SIDECAR = 2**19  # on a bucket, a sidecar shard up to this size comes with its index


@dataclass
class Workspace:
    """What the arrays of one handle share."""

    snapshot: Snapshot
    staging: Staging | None = None
    cache: Cache = field(default_factory=Cache)


class ShardSet:
    """Reading is thread-safe as long as nobody edits."""

    def __init__(self, meta: ArrayMeta, workspace: Workspace, base_rows: int) -> None:
        self.meta = meta
        self.workspace = workspace
        self.storage = workspace.snapshot.storage
        # Committed shards may hold later rows than these, appended by other writers.
        self.base_rows = base_rows
        layout = meta.layout
        tile = (layout.chunk_rows, *layout.tile) if meta.dense else layout.tile
        self.codec = ChunkCodec(tile, meta.dtype, meta.compression)
        self.loaded: dict[ShardKey, Shard] = {}
        self.staged: dict[ShardKey, str] = {}  # -> tag
        self.edits: dict[ShardKey, Edit] = {}

    def exists(self, key: ShardKey) -> bool:
        """For ragged data the caller knows from the sidecar, and asks only for what exists."""
        stored = self.meta.stored
        return stored is None or key in self.staged or self.meta.shard_number(key) in stored

    def staged_key(self, key: ShardKey, tag: str) -> str:
        assert self.workspace.staging is not None
        return keys.staged(self.workspace.staging.commit, tag, key)

    def load(self, wanted: Iterable[ShardKey]) -> dict[ShardKey, Shard]:
        """Shards that must exist. The result holds them even if the cache cannot."""
        found, absent = {}, []
        for key in wanted:
            if (shard := self.loaded.get(key)) is None:
                absent.append(key)
            else:
                found[key] = shard
        if absent:
            opened = self.storage.map(self._open, absent)
            if not all(key in self.staged for key in absent):
                self.workspace.snapshot.poll()  # before any other thread can see them
            for key, (shard, held) in zip(absent, opened, strict=True):
                found[key] = shard
                self.workspace.cache.add(self.loaded, key, shard, shard.index.nbytes + held)
        return found

    def _open(self, key: ShardKey) -> tuple[Shard, int]:
        meta, snapshot = self.meta, self.workspace.snapshot
        name, end = keys.shard(meta.path, key), shards.end_size(meta.slots)
        sidecar = self.storage.remote and not meta.path.endswith(keys.DATA)
        asked = max(end, _WHOLE_SIDECAR * sidecar)
        found: tuple[Blob, Buffer, str | None] | None
        if key in self.staged:
            place = self.staged_key(key, self.staged[key])
            opened = self.storage.open(place, asked)
            found = opened and (*opened, None)
        else:
            place, found = name, snapshot.open_shard(name, asked)
        where = self.storage.where(place)
        if found is None:
            raise CorruptionError(f"{where} is lost.")
        blob, tail, commit = found
        try:
            index, trailer = shards.decode_end(tail, blob.size, meta.slots, name)
        except ValueError as error:
            raise CorruptionError(f"{where} is damaged: {error}.") from error
        if commit and trailer != shards.trailer(commit, name) and not snapshot.poll():
            raise CorruptionError(f"{where} is out of date, and its staged copy is lost.")
        if key not in self.staged:
            rows = self.base_rows - key[0] * meta.layout.shard_rows
            index[max(-(-rows // meta.layout.chunk_rows), 0) :] = -1
        if self.storage.remote and len(tail) == blob.size:
            return Shard(HeldBlob(tail), index, where), len(tail)
        blob.recognise_by(blob.size - end, trailer)
        return Shard(blob, index, where), 0

    def read(self, wanted: Sequence[Wanted]) -> Iterator[tuple[int, Any]]:
        """(position in `wanted`, the part or stored bytes) for each chunk that exists.

        They come in no set order. Parts are the caller's to change; a chunk that is still in the
        write buffer comes as a part even if its stored bytes were asked for.
        """
        todo: Sequence[int] = range(len(wanted))
        if self.edits:
            todo = []
            for position, (key, slot, shape) in enumerate(wanted):
                edit = self.edits.get(key)
                if edit is None or (slot < edit.keep and slot not in edit.chunks):
                    todo.append(position)
                elif (pending := edit.chunks.get(slot)) is not None and pending.nbytes:
                    yield position, self._from_buffer(pending, shape)
        for _ in range(RETRIES):
            found = self.load(filter(self.exists, {wanted[position][0] for position in todo}))
            chunks, places, again = [], [], []
            for position in todo:
                key, slot, shape = wanted[position]
                if (shard := found.get(key)) and (start := shard.table[2 * slot]) >= 0:
                    chunks.append((shard, start, shard.table[2 * slot + 1], shape))
                    places.append(position)
            parts = fetch_all(self.storage, self.codec, chunks)
            for part, position in zip(parts, places, strict=True):
                if part is None:
                    self.loaded.pop(wanted[position][0], None)
                    again.append(position)
                else:
                    yield position, part
            if not (todo := again):
                return
        raise self.unsteady()

    def _from_buffer(self, pending: Pending, shape: Shape | None) -> Pending:
        if isinstance(pending, np.ndarray):
            return pending.copy()
        if shape is None:
            return pending
        return self.codec.decode(bytearray(LEAD) + pending, LEAD, LEAD + len(pending), shape)

    def unsteady(self) -> StorageError:
        return StorageError(
            f"The shards of {self.storage.where(self.meta.path)} were replaced {RETRIES} times "
            "while one call was using them. Try again when writers commit less often."
        )
