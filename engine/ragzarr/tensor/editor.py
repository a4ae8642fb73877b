"""The write buffer of one Zarr array, and its way into staging."""

from collections.abc import Iterable
from itertools import count

from ragzarr.format import keys
from ragzarr.format.ranges import Ranges
from ragzarr.format.types import ShardKey
from ragzarr.storage.base import ChangedError
from ragzarr.tensor.edits import Edit, Parts
from ragzarr.tensor.rewrite import Rewrite
from ragzarr.tensor.shardset import RETRIES, ShardSet


class Editor:
    """`flush` may run for different shards at once. Nothing else is thread-safe."""

    def __init__(self, array: ShardSet, *, flat: bool) -> None:
        self.array = array
        self._flat = flat  # whether no part is narrower than its tile
        self._prefix = keys.new_id()[:12]
        self._attempts: dict[ShardKey, count[int]] = {}
        self._borrowed: list[tuple[Edit, Parts]] = []
        self.finished: set[int] = set()  # shard numbers whose last row was just written
        self.frozen: set[int] = set()  # shard numbers that were adopted whole, and ignore writes

    def edit(self, key: ShardKey, exists: bool) -> Edit:
        """Open a shard for changes. This alone changes no value."""
        if key not in self.array.edits:
            exists = exists or key in self.array.staged
            self.array.edits[key] = Edit(exists, self.array.meta.slots if exists else 0)
        return self.array.edits[key]

    def put(self, edit: Edit, parts: Parts, *, private: bool) -> None:
        edit.update(parts)
        if not private:
            self._borrowed.append((edit, parts))

    def own(self) -> None:
        """Copy the caller's arrays that are still buffered. Those already staged cost no copy."""
        while self._borrowed:
            edit, parts = self._borrowed[-1]
            edit.own(parts)
            self._borrowed.pop()

    def cut(self, known: Iterable[ShardKey], rows: int) -> None:
        """Drop each chunk that lies wholly past `rows`. `known` are committed shards with some."""
        array, layout = self.array, self.array.meta.layout
        for key in {*known, *array.staged, *array.edits}:
            keep = max(-((key[0] * layout.shard_rows - rows) // layout.chunk_rows), 0)
            if keep < array.meta.slots and key[0] not in self.frozen:
                self.edit(key, True).cut(keep)

    def flush(self, key: ShardKey) -> None:
        """Stage one shard. If that fails, its changes stay in the buffer."""
        array, staging = self.array, self.array.workspace.staging
        assert staging is not None
        edit = array.edits[key]
        parts = edit.parts()
        kept = parts.slots.searchsorted(edit.keep) < edit.keep
        for _ in range(RETRIES):
            try:
                earlier = array.load([key])[key] if kept else None
                rewrite = Rewrite(array, parts, earlier, edit.keep, flat=self._flat)
                if rewrite.steps or edit.exists:
                    self._stage(key, rewrite)
            except ChangedError:
                array.loaded.pop(key, None)
                continue
            del array.edits[key]
            edit.release()
            return
        raise array.unsteady()

    def _stage(self, key: ShardKey, rewrite: Rewrite) -> None:
        array, staging = self.array, self.array.workspace.staging
        assert staging is not None
        tag = f"{self._prefix}-{next(self._attempts.setdefault(key, count()))}"
        pieces = rewrite.pieces(staging.commit, keys.shard(array.meta.path, key))
        staging.put(array.staged_key(key, tag), pieces)
        earlier, array.staged[key] = array.staged.get(key), tag
        array.loaded.pop(key, None)
        if earlier and earlier.startswith(self._prefix):
            staging.discard([array.staged_key(key, earlier)])

    def stored(self) -> Ranges | None:
        """Which shards of a fixed array exist, once all is staged."""
        meta = self.array.meta
        if meta.stored is None:
            return None
        return meta.stored | Ranges.of(map(meta.shard_number, self.array.staged))

    def committed_from(self, rows: int) -> list[ShardKey]:
        """The committed shards of a fixed array that reach past `rows`."""
        meta = self.array.meta
        first = meta.shard_number((rows // meta.layout.shard_rows, *(0 for _ in meta.grid)))
        return list(map(meta.shard_key, (meta.stored or Ranges()).within(first, 2**63 - 1)))
