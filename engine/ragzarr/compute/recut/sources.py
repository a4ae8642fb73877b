"""The rows that a job reads: each dataset held at one commit, and the order to read them in."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ragzarr.compute.recut.batches import cuts
from ragzarr.dataset import rowmap
from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.rowmap import RowMap
from ragzarr.dataset.transaction import Transaction
from ragzarr.dataset.view import View
from ragzarr.errors import CorruptionError, Error, RowError
from ragzarr.format.types import Array, Ints, Rows
from ragzarr.tensor.cache import Cache
from ragzarr.tensor.column import Column
from ragzarr.tensor.dense import DenseArray
from ragzarr.tensor.indexing import compact
from ragzarr.tensor.shardset import Workspace

# Each step back may read a shard's index and a chunk of a sidecar again.
_FREE_TURNS, _ROWS_A_TURN = 16, 4096


def pin(dataset: Dataset, cache: Cache) -> View:
    """What the handle shows now, read through `cache` and never moving to another commit."""

    def pinned(view: View) -> View:
        if not (isinstance(view, Transaction) and view.changed):
            return View(Workspace(view.snapshot, cache=cache))
        view.stage()  # so that pending writes are in shards, like all other rows
        found = View(Workspace(view.snapshot, view.staging, cache))
        found.length, found.attrs, found.fields = view.length, dict(view.attrs), dict(view.fields)
        found.columns = {}
        for name, old in view.columns.items():
            new = found.columns[name] = Column(name, old.meta, found.workspace, old.base_rows)
            for mine, theirs in (
                (new.data, old.data),
                (new.sizes, old.sizes),
                (new.flags, old.flags),
            ):
                if mine and theirs:
                    mine.shards.staged = dict(theirs.shards.staged)
        return found

    return dataset._session.read(pinned)


class Leg(NamedTuple):
    """Rows of one dataset, and their row numbers in the target."""

    base: int
    rows: Rows
    positions: Rows


class Selection:
    """The rows of one target."""

    def __init__(self, views: Sequence[View], rows: RowMap) -> None:
        self.views, self._rows = views, rows
        self.length = len(rows)
        turns, last = 0, -1
        for piece in rows.pieces:
            turns += int(piece[0] < last)
            if isinstance(piece, range):
                turns += (len(piece) - 1) * (piece.step < 0)
            else:
                turns += int(np.count_nonzero(piece[1:] < piece[:-1]))
            last = piece[-1]
        # Whether reading in the target's order would jump about.
        self.scattered = turns > _FREE_TURNS + self.length // _ROWS_A_TURN

    @property
    def memory(self) -> int:
        """For row numbers: a list of them and its copy, and the order that sorts them."""
        listed = sum(len(piece) for piece in self._rows.pieces if not isinstance(piece, range))
        return 16 * listed + 16 * self.length * self.scattered

    def legs(self, start: int, stop: int) -> list[Leg]:
        """Some rows, in the target's order."""
        positions = range(start, min(stop, self.length))
        stretch = self._rows.stretch(positions)
        if stretch and stretch[1].stop <= self.views[stretch[0]].length:
            return [Leg(*stretch, positions)]
        return self._legs(self._rows.addresses(positions), np.arange(start, positions.stop))

    def scan(self, block: int) -> Iterator[Leg]:
        """All rows, `block` at a time, in an order that reads well."""
        for start in range(0, self.length, block):
            if self.scattered:
                addresses, order = self._sorted
                positions = order[start : start + block]
                yield from self._legs(addresses[positions], positions)
            else:
                yield from self.legs(start, start + block)

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints]:
        addresses = self._rows.addresses(range(self.length))
        return addresses, np.argsort(addresses)

    def _legs(self, addresses: Ints, positions: Ints) -> list[Leg]:
        legs = []
        for base, rows, cut in rowmap.in_turn(addresses):
            legs.append(Leg(base, compact(rows), positions[cut]))
            if rows.max() >= (view := self.views[base]).length:
                raise RowError(
                    f"The view has row {rows.max()} of {view.snapshot.storage.url}, which now has "
                    f"{view.length} rows. Make the view again."
                )
        return legs

    @contextmanager
    def unchanged(self, name: str) -> Iterator[None]:
        """Raises ConflictError if what was read of the tensor may be of a later commit."""
        try:
            yield
        except Error as error:
            if isinstance(error, CorruptionError):  # which is how two commits can look together
                for view in self.views:
                    view.snapshot.poll()
            self._check(name)
            raise
        self._check(name)

    def _check(self, name: str) -> None:
        if any(view.snapshot.news for view in self.views):
            for base, rows, _ in self.scan(_ROWS_A_TURN):
                self.views[base].check(self.views[base].columns[name], rows)


def stored_shapes(column: Column, rows: Rows, step: int) -> Ints:
    """The shape of what is stored for each row: zeros if it is None or was never written."""
    if column.sizes:
        return _in_steps(column.stored_shapes, column.sizes, rows, step)
    shapes = column.stored_shapes(rows)
    return shapes * presence(column, rows, step)[:, None] if column.flags else shapes


def presence(column: Column, rows: Rows, step: int) -> Array:
    if column.flags is None:
        return np.ones(len(rows), bool)
    return _in_steps(column.flags.read, column.flags, rows, step)


def samples(column: Column, rows: Rows, shapes: Ints, step: int) -> Any:
    """A list if the tensor is ragged, and otherwise one array."""
    data = column.data
    if isinstance(data, DenseArray):
        return _in_steps(data.read, data, rows, step)
    return column.tiled(rows, shapes)


def _in_steps(read: Callable[[Rows], Array], array: DenseArray, rows: Rows, step: int) -> Array:
    """A read holds every chunk that it touches, which for sparse rows is far more than they are."""
    if isinstance(rows, range):
        return read(rows)
    chunk = math.prod(array.shards.codec.tile) * array.shards.meta.dtype.itemsize
    fresh = np.diff(rows // array.size, prepend=-1) != 0
    return np.concatenate([read(rows[cut]) for cut in cuts(fresh * min(chunk, step), step)])
