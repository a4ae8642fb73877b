"""A worker's first job: check, encode and stage the rows that it made.

A worker seldom knows where its rows will land, since that depends on how many the others make.
So it stages them as a *piece*: shards in the dataset's own format, under names that no other
writer uses, at row numbers of its own. All that goes back to the driver is a `Part` per tensor.
"""

from dataclasses import dataclass, replace

from ragzarr.commit.snapshot import Snapshot
from ragzarr.commit.staging import Staging
from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.session import WriteSession
from ragzarr.dataset.transaction import Transaction
from ragzarr.format import keys, strictjson
from ragzarr.format.keys import inside
from ragzarr.format.layout import Layout, better_layout, choose_layout
from ragzarr.format.manifest import Manifest, TensorMeta
from ragzarr.format.types import Ints, ShardKey
from ragzarr.storage.base import Storage
from ragzarr.storage.local import LocalStorage
from ragzarr.tensor.column import Column
from ragzarr.tensor.shardset import ShardSet, Workspace
from ragzarr.tensor.writer import Writer


@dataclass(frozen=True, slots=True)
class Part:
    """Consecutive rows of one tensor, and where their chunks are."""

    meta: TensorMeta
    first: int  # the row number under which the first of them is stored
    count: int
    folder: str | None  # the id under which they are staged; None for committed rows
    shards: tuple[tuple[str, ShardKey, str], ...] = ()  # (kind of array, shard, tag)

    def column(self, name: str, snapshot: Snapshot) -> Column:
        if self.folder is None:
            return Column(name, self.meta, Workspace(snapshot), snapshot.manifest.length)
        staging = Staging(snapshot.storage, self.folder)
        column = Column(name, self.meta, Workspace(snapshot, staging), 0)
        column.picker, arrays = None, arrays_of(column)
        for kind, key, tag in self.shards:
            arrays[kind].staged[key] = tag
        return column


@dataclass(frozen=True, slots=True)
class Piece:
    parts: dict[str, Part]


class Pile:
    """The pieces of one commit, in order."""

    def __init__(self) -> None:
        self.parts: dict[str, list[Part]] = {}

    def add(self, piece: Piece) -> None:
        for name, part in piece.parts.items():
            self.parts.setdefault(name, []).append(part)

    def lengths(self) -> dict[str, int]:
        return {name: sum(part.count for part in parts) for name, parts in self.parts.items()}


def arrays_of(column: Column) -> dict[str, ShardSet]:
    arrays = {keys.DATA: column.data, keys.SHAPES: column.sizes, keys.PRESENT: column.flags}
    return {kind: array.shards for kind, array in arrays.items() if array}


@dataclass(frozen=True)
class Blueprint:
    """What a worker needs to stage pieces."""

    storage: Storage
    manifest: Manifest  # of an empty dataset with the tensors that the job writes
    scratch: str  # the id under which the job stages what will not be published

    def only(self, name: str) -> "Blueprint":
        """For pieces of one tensor or field."""
        whole = self.manifest
        tensors = {key: meta for key, meta in whole.tensors.items() if inside(key, name)}
        fields = {key: field for key, field in whole.fields.items() if key == name}
        return replace(self, manifest=replace(whole, tensors=tensors, fields=fields))


class PieceWriter(WriteSession):
    """Append rows to `rows`, then call `finish`. Whatever a failure leaves, the driver sweeps.

    `first` is the number that errors give the first row. With `commit`, the id of the driver's
    transaction, it is that row's true number, and whole shards are published as they are.
    """

    def __init__(self, blueprint: Blueprint, first: int, commit: str | None = None) -> None:
        storage = blueprint.storage
        if commit is None and type(storage) is LocalStorage:
            storage = LocalStorage(storage.url, durable=False)  # scratch outlives no power loss
        self._staging = Staging(storage, commit or blueprint.scratch)
        self._first = first
        super().__init__(storage, Snapshot(storage, blueprint.manifest))
        transaction = self.transaction
        transaction.length = first
        if commit is None:
            for name, column in transaction.columns.items():
                ballot = keys.staged(blueprint.scratch, f"layout-{column.meta.id}", (0,))
                transaction.writers[name] = _AgreeingWriter(column, ballot)

    def _view_of(self, snapshot: Snapshot) -> Transaction:
        return Transaction(snapshot, self._staging)

    def __del__(self) -> None:
        """A piece is never committed, so there is nothing to warn of."""

    @property
    def rows(self) -> Dataset:
        return Dataset(self)

    @property
    def count(self) -> int:
        return self.transaction.length - self._first

    def finish(self) -> Piece:
        transaction, parts = self.transaction, {}
        transaction.stage()
        for name, column in transaction.columns.items():
            shards = tuple(
                (kind, key, tag)
                for kind, array in arrays_of(column).items()
                for key, tag in array.staged.items()
            )
            parts[name] = Part(column.meta, self._first, self.count, self._staging.commit, shards)
        return Piece(parts)


class _AgreeingWriter(Writer):
    """Takes the layout of whichever worker chose one first.

    Chunks move undecoded only between equal tiles, and no worker can wait for the driver.
    """

    def __init__(self, column: Column, ballot: str) -> None:
        super().__init__(column)
        self._ballot = ballot

    def make_room(self, shapes: Ints) -> None:
        meta, storage = self.column.meta, self.column.workspace.snapshot.storage
        if meta.settled or not shapes.all(axis=1).any():
            return
        layout = choose_layout(meta.spec, shapes)
        found = storage.get(self._ballot)
        if found is None and not storage.create(self._ballot, strictjson.dumps(vars(layout))):
            found = storage.get(self._ballot)
        if found is not None:
            chosen = strictjson.loads(found)
            layout = Layout(**{**chosen, "tile": tuple(chosen["tile"])})
        self.settle(better_layout(meta.spec, layout, shapes, self.bound_with(shapes)) or layout)
