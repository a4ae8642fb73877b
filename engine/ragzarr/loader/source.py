"""Reads the chosen tensors of a dataset or a view, and decodes fields only when asked."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ragzarr.dataset import reading, rowmap, views
from ragzarr.dataset.catalogs import catalog_of
from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.rowwise import each_sample
from ragzarr.dataset.view import View
from ragzarr.errors import ArgumentError, RowError
from ragzarr.format.types import Ints, Rows
from ragzarr.loader.collate import RESERVED, Form
from ragzarr.loader.windows import Shards
from ragzarr.schema.catalog import Catalog
from ragzarr.tensor.indexing import as_rows, select_rows

_FEW_RUNS = 64  # consecutive rows read faster, but each run of them is a call of its own


class _Coded(NamedTuple):
    """A field's value as it is stored."""

    catalog: Catalog
    samples: tuple[Any, ...]


class Held(NamedTuple):
    """Rows that were read together. Row `i` of those asked for is entry `places[i]`."""

    columns: dict[str, Any]
    places: Ints

    def take(self, cut: slice) -> dict[str, Any]:
        places = self.places[cut]
        listed = places.tolist()
        return {
            name: [column[at] for at in listed] if isinstance(column, list) else column[places]
            for name, column in self.columns.items()
        }


class Source:
    """Thread-safe, and picklable if the dataset is."""

    def __init__(self, dataset: views.Readable, tensors: Any) -> None:
        self.bases = views.bases(views.as_view(dataset))
        self.dataset = dataset
        self.names = _chosen(dataset, tensors)
        self.forms = {name: self.form(name) for name in self.names}
        declared = [self.bases[0]._session.read(reading.declared, name) for name in self.names]
        self.costly = any(getattr(each, "costly", False) for each in declared)
        self.remote = any(base._session.storage.remote for base in self.bases)
        self._shards: tuple[int, Shards] | None = None

    def form(self, name: str) -> Form:
        """Optional if it is so in any of a view's datasets."""
        each = [Form.of(base._session.read(reading.declared, name)) for base in self.bases]
        return each[0]._replace(optional=any(form.optional for form in each))

    def catch_up(self, length: int) -> None:
        """A worker's handle may date from before rows were appended."""
        if len(self.dataset) < length and isinstance(self.dataset, Dataset):
            self.dataset.refresh()

    def shapes(self, names: list[str], rows: Ints) -> list[Ints]:
        return [self.dataset[name].shapes[rows] for name in names]

    def shard_rows(self, base: Dataset) -> int:
        """Of the tensor with the fewest, which is the one whose samples are largest."""
        return base._session.read(_shard_rows, self.names)

    def shards(self, length: int) -> Shards:
        """The first `length` rows, grouped by the shard that they are stored in."""
        found = self._shards
        if found is None or found[0] != length:
            pieces = views.as_view(self.dataset)._rows.select(slice(length))
            sizes = list(map(self.shard_rows, self.bases))
            found = self._shards = length, _group(pieces, sizes)
        return found[1]

    def read(self, rows: Ints) -> dict[str, Any]:
        """A list or an array for each name, still to `decode`."""
        if isinstance(self.dataset, Dataset):
            return self.dataset._session.read(_stored, self.names, rows)
        return self.hold(rows).take(slice(None))

    def hold(self, rows: Ints) -> Held:
        """Reads many rows in the order in which they are stored."""
        if len(rows) and rows.max() >= len(self.dataset):
            raise RowError(f"The dataset has shrunk to {len(self.dataset)} rows.")
        calls: list[tuple[Dataset, Any]] = []
        places, count = np.empty(len(rows), np.int64), 0
        for base, found, at in views.locate(self.dataset, rows):
            mine = np.asarray(found)
            order = np.argsort(mine)
            places[np.arange(len(rows))[at][order]] = np.arange(count, count + len(mine))
            count += len(mine)
            calls += [(base, run) for run in _runs(mine[order])]
        calls = calls or [(self.bases[0], slice(0))]
        storage = max((base._session.storage for base, _ in calls), key=lambda each: each.remote)
        parts = storage.map(lambda call: call[0]._session.read(_stored, self.names, call[1]), calls)
        return Held({name: _joined([part[name] for part in parts]) for name in self.names}, places)

    def decode(self, columns: dict[str, Any], rows: Ints) -> dict[str, Any]:
        """What `ds[name, rows]` gives for each name."""
        for name, form in self.forms.items():
            column = columns[name]
            if form.coded:
                pairs = zip(column, rows.tolist(), strict=True)
                column = [each.catalog.decode_one(name, each.samples, row) for each, row in pairs]
                if form.stacks:
                    column = np.array(column, form.dtype).reshape(len(rows), *form.blank)
            elif form.optional and not isinstance(column, list):
                column = list(each_sample(column))
            columns[name] = column
        return columns


def _chosen(dataset: views.Readable, tensors: Any) -> list[str]:
    """Full names. A group stands for all that is in it."""
    known = list(dataset.schema)
    asked = known if tensors is None else [tensors] if isinstance(tensors, str) else tensors
    if not isinstance(asked, Iterable):
        raise ArgumentError(f"tensors must be a list of names, not {tensors!r:.80}.")
    names = []
    # A set has another order in each process.
    for name in sorted(asked, key=str) if isinstance(asked, set | frozenset) else asked:
        if not isinstance(name, str):
            raise ArgumentError(f"tensors must hold names, not {name!r:.80}.")
        names += [each for each in known if each.startswith(f"{name}/")] or [name]
    if not names:
        raise ArgumentError("There are no tensors to load.")
    if clash := RESERVED.intersection(names):
        raise ArgumentError(
            f'The loader uses the name "{min(clash)}" itself. Leave that tensor out of tensors=.'
        )
    return list(dict.fromkeys(names))


def _tensors(view: View, names: list[str]) -> dict[str, tuple[str, ...]]:
    groups = catalog_of(view).tensors
    return {name: groups.get(name, (name,)) for name in names}


def _shard_rows(view: View, names: list[str]) -> int:
    tensors = itertools.chain(*_tensors(view, names).values())
    return min(view.column(tensor).meta.layout.shard_rows for tensor in tensors)


def _stored(view: View, names: list[str], index: Any) -> dict[str, Any]:
    rows: Rows = as_rows(select_rows(index, view.length))
    if not view.fields:
        return reading.read_tensors(view, names, rows)
    catalog, groups = catalog_of(view), _tensors(view, names)
    columns: dict[str, Any] = {}
    # A field and one of its own tensors may both be asked for. Each gets samples of its own.
    tensors = list(itertools.chain(*groups.values()))
    apart = len(set(tensors)) < len(tensors)
    found = {} if apart else reading.read_tensors(view, tensors, rows)
    for name, group in groups.items():
        found = reading.read_tensors(view, list(group), rows) if apart else found
        if name in catalog.fields and not catalog.fields[name].direct:
            samples = zip(*(each_sample(found[tensor]) for tensor in group), strict=True)
            columns[name] = [_Coded(catalog, each) for each in samples]
        else:
            columns[name] = found[group[0]]
    return columns


def _runs(rows: Ints) -> list[Ints]:
    """Sorted rows as runs of consecutive ones if those are few and long, and otherwise whole."""
    breaks = np.flatnonzero(np.diff(rows) != 1) + 1
    few = len(breaks) <= min(_FEW_RUNS, len(rows) // 8)
    return np.split(rows, breaks) if few else [rows]


def _joined(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    return list(itertools.chain.from_iterable(map(each_sample, parts)))


def _group(rows: rowmap.RowMap, sizes: list[int]) -> Shards:
    """`sizes` has the rows to a shard for each base."""
    if all(isinstance(piece, range) and piece.step == 1 for piece in rows.pieces):
        edges, done = [], 0
        for piece in rows.pieces:
            base, first = rowmap.parse(int(piece[0]))
            inner = np.arange(sizes[base] - first % sizes[base], len(piece), sizes[base])
            edges += [np.array([done]), done + inner]
            done += len(piece)
        return Shards(np.concatenate([*edges, [done]]))
    addresses = rows.addresses(range(len(rows)))
    order = np.argsort(addresses, kind="stable")
    starts = addresses[order]  # becomes the address of the first row of each row's shard
    for base, mine, at in list(rowmap.in_turn(starts)):
        starts[at] -= mine % sizes[base]
    return Shards(np.concatenate([[0], np.flatnonzero(np.diff(starts)) + 1, [len(rows)]]), order)
