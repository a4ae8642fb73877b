"""Read-only views of some rows of one or more datasets: `ds.select(rows)` and `concat`."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ragzarr.dataset import reading, rowmap
from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.joining import Contents, inside, join
from ragzarr.dataset.rowmap import RowMap
from ragzarr.dataset.tensorview import each_sample
from ragzarr.dataset.view import View
from ragzarr.errors import ArgumentError, ReadOnlyError, RowError, ShapeError
from ragzarr.format import strictjson
from ragzarr.format.types import Array, Ints, Rows, Shape
from ragzarr.schema.catalog import Catalog
from ragzarr.tensor import collate, transfer
from ragzarr.tensor.indexing import as_rows, select_rows

_LOOK_AHEAD = 4096  # rows whose shapes iteration reads at a time
_ITERATION_BYTES = 8 * 2**20

Readable: TypeAlias = "Dataset | DatasetView"

# What each base gave, and where its rows go in the result.
_Parts: TypeAlias = list[tuple[Any, Ints | slice]]


class DatasetView:
    """Rows of one or more datasets, read like a `Dataset`. It holds row numbers and no samples.

    The row numbers are fixed when the view is made. Reads go through the datasets' handles.
    """

    def __init__(self, bases: Sequence[Dataset], rows: RowMap) -> None:
        self._bases = tuple(bases)
        self._rows = rows

    def _contents(self) -> Contents:
        return join([contents(base._session.view) for base in self._bases])

    @property
    def schema(self) -> dict[str, Any]:
        """A copy of the declarations, by full name, wide enough for every dataset."""
        if len(self._bases) == 1:
            return self._bases[0].schema
        joined = self._contents()
        return Catalog(joined.specs, joined.fields).schema

    @property
    def attrs(self) -> Mapping[str, Any]:
        """A read-only copy of the attributes, without those on which the datasets disagree."""
        return MappingProxyType(strictjson.plain(self._contents().attrs))

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, name: object) -> bool:
        return name in self._bases[0]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            self._bases[0][key]  # raises if there is no such name
            return ViewTensor(self, key)
        if isinstance(key, tuple):
            if not key or not isinstance(key[0], str):
                raise RowError(
                    'Put the tensor\'s name first, as in view["image", 3], and rows in a list.'
                )
            return ViewTensor(self, key[0])[key[1] if len(key) == 2 else key[1:]]
        rows = select_rows(key, len(self))
        if isinstance(rows, int):
            base, row = self._find(rows)
            found = base[row]
            return found if base is self._bases[0] else {name: found[name] for name in self._names}
        parts = self._gather(rows, Dataset.__getitem__)
        if len(self._bases) == 1:
            return parts[0][0]
        return {
            name: self._samples(name, [(batch[name], at) for batch, at in parts], len(rows))
            for name in self._names
        }

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise _read_only()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for rows in self._blocks(self._names):
            yield from _each_row(self[rows], rows.stop - rows.start)

    def __getitems__(self, rows: list[int]) -> list[dict[str, Any]]:
        """Several rows in one read. PyTorch's DataLoader calls this."""
        return _each_row(self[list(rows)], len(rows))

    def select(self, rows: Any) -> "DatasetView":
        """A read-only view of some of these rows, in the order given. It copies nothing."""
        return select(self, rows)

    def __repr__(self) -> str:
        urls = [repr(base.url) for base in self._bases[:3]]
        more = f" and {len(self._bases) - 3} more" if len(self._bases) > 3 else ""
        return f"<ragzarr.DatasetView: {len(self)} rows of {', '.join(urls)}{more}>"

    @property
    def _names(self) -> list[str]:
        return reading.names_of(self._bases[0]._session.view)

    def _find(self, position: int) -> tuple[Dataset, int]:
        base, row = rowmap.parse(self._rows.address(position))
        return self._bases[base], row

    def _gather(self, positions: Rows, read: Callable[[Dataset, Rows], Any]) -> _Parts:
        """One read for each base that has any of the rows; with no rows, one of the first."""
        found = locate(self, positions) or [(self._bases[0], range(0), slice(None))]
        return [(read(base, rows), at) for base, rows, at in found]

    def _samples(self, name: str, parts: _Parts, count: int) -> Any:
        """A list if any base gives lists for this tensor, even one that has none of these rows."""
        found = _interleave(parts, count)
        if len(self._bases) == 1 or not isinstance(found, np.ndarray):
            return found
        optional = any(reading.declared(base._session.view, name).optional for base in self._bases)
        return list(each_sample(found)) if optional else found

    def _blocks(self, names: list[str]) -> Iterator[slice]:
        """Cuts the rows into slices of bounded memory."""

        def read(base: Dataset, rows: Rows) -> Ints:
            return base._session.read(reading.row_bytes, names, rows)

        for start in range(0, len(self), _LOOK_AHEAD):
            rows = range(start, min(start + _LOOK_AHEAD, len(self)))
            sizes = _interleave(self._gather(rows, read), len(rows))
            for cut in transfer.blocks(sizes[:, None], 1, _ITERATION_BYTES):
                yield slice(start + cut.start, start + cut.stop)


class ViewTensor:
    """`view["name"]`."""

    def __init__(self, view: DatasetView, name: str) -> None:
        self._view = view
        self.name = name

    @property
    def dtype(self) -> Any:
        return self._view._bases[0][self.name].dtype

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The number of rows, then the declared shape, with None on ragged axes."""
        return (len(self), *self._view._bases[0][self.name].shape[1:])

    @property
    def max_shape(self) -> Shape:
        """The widest of the datasets' bounds on a sample's shape."""
        bounds = [base[self.name].max_shape for base in self._view._bases]
        return tuple(map(max, zip(*bounds, strict=True)))

    @property
    def shapes(self) -> "ViewSidecar":
        return ViewSidecar(self._view, self.name, "shapes")

    @property
    def present(self) -> "ViewSidecar":
        """False for the rows that are None."""
        return ViewSidecar(self._view, self.name, "present")

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, key: Any) -> Any:
        view, name = self._view, self.name
        index, region = key, ()
        if isinstance(key, tuple):
            whole = not key or (key[0] is Ellipsis and len(key) > 1)
            index, region = (..., key) if whole else (key[0], key[1:])
        rows = select_rows(index, len(view))
        if isinstance(rows, int):
            base, row = view._find(rows)
            return base[(name, row, *region)]
        parts = view._gather(rows, lambda base, mine: base[(name, mine, *region)])
        return view._samples(name, parts, len(rows))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise _read_only()

    def __iter__(self) -> Iterator[Any]:
        for rows in self._view._blocks([self.name]):
            yield from each_sample(self[rows])

    def padded(self, rows: Any = ..., pad_value: Any = 0) -> tuple[Array, Ints]:
        """The rows as one array, padded to the largest of them, and their true shapes."""
        parts, shapes = self._collated(rows, lambda tensor, rows: tensor.padded(rows, pad_value))
        if len(parts) == 1:
            return parts[0][0], shapes
        largest = np.max([batch.shape[1:] for batch, _ in parts], axis=0).astype(int).tolist()
        out = np.full((len(shapes), *largest), pad_value, parts[0][0].dtype)
        for batch, at in parts:
            out[(at, *map(slice, batch.shape[1:]))] = batch
        return out, shapes

    def packed(self, rows: Any = ...) -> tuple[Array, Ints]:
        """The rows raveled and laid end to end, and their true shapes."""
        parts, shapes = self._collated(rows, lambda tensor, rows: tensor.packed(rows))
        if len(parts) == 1:
            return parts[0][0], shapes
        sizes = shapes.prod(axis=1)
        split = [(np.split(values, np.cumsum(sizes[at])[:-1]), at) for values, at in parts]
        return collate.pack(_interleave(split, len(shapes)), parts[0][0].dtype), shapes

    def _collated(self, index: Any, read: Callable[[Any, Any], Any]) -> tuple[_Parts, Ints]:
        rows = as_rows(select_rows(index, len(self)))
        found = self._view._gather(rows, lambda base, mine: read(base[self.name], mine))
        shapes = _interleave([(pair[1], at) for pair, at in found], len(rows))
        return [(pair[0], at) for pair, at in found], shapes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if not isinstance(self[0:0], np.ndarray):
            raise ShapeError(
                f'"{self.name}" does not read as one array. '
                f'Use view["{self.name}"].padded(rows), or index it for a list.'
            )
        return _converted(self, dtype, copy)

    def __repr__(self) -> str:
        return f'<ragzarr tensor "{self.name}": a view of {len(self)} rows>'


class ViewSidecar:
    """`view[name].shapes` or `view[name].present`: index it by rows. It reads no sample."""

    def __init__(self, view: DatasetView, name: str, kind: str) -> None:
        self._view, self._name, self._kind = view, name, kind

    def __getitem__(self, index: Any) -> Any:
        index, *rest = index if isinstance(index, tuple) and index else (index,)
        selected = select_rows(index, len(self))
        rows = as_rows(selected)
        parts = self._view._gather(
            rows, lambda base, mine: getattr(base[self._name], self._kind)[mine]
        )
        found = _interleave(parts, len(rows))
        found = found[(0 if isinstance(selected, int) else slice(None), *rest)]
        return found.copy() if rest else found

    def __len__(self) -> int:
        return len(self._view)

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _LOOK_AHEAD):
            yield from self[start : start + _LOOK_AHEAD]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return _converted(self, dtype, copy)

    def __repr__(self) -> str:
        return f'<ragzarr {self._kind} of "{self._name}">'


def select(dataset: Readable, rows: Any) -> DatasetView:
    """Some rows of a dataset or a view, by slice, list, array or mask, in the order given."""
    view = as_view(dataset)
    return DatasetView(view._bases, view._rows.select(rows))


def concat(datasets: Iterable[Readable]) -> DatasetView:
    """A read-only view of the rows of several datasets or views, end to end. It copies nothing.

    They must have the same tensors, each with one dtype and one declared shape.
    """
    if isinstance(datasets, str | Dataset | DatasetView) or not isinstance(datasets, Iterable):
        raise ArgumentError(f"concat takes a list of datasets, not a {type(datasets).__name__}.")
    view = chain(datasets)
    view._contents()  # raises if the schemas clash
    return view


def chain(datasets: Iterable[Readable]) -> DatasetView:
    """As `concat`, but leaves the schemas to the caller."""
    numbers: dict[Dataset, int] = {}
    pieces = []
    for view in map(as_view, datasets):
        mine = [numbers.setdefault(base, len(numbers)) for base in view._bases]
        pieces += view._rows.renumbered(mine)
    if not numbers:
        raise ArgumentError("There is nothing to join: the list of datasets is empty.")
    return DatasetView(list(numbers), RowMap(pieces))


def as_view(source: Readable) -> DatasetView:
    if isinstance(source, DatasetView):
        return source
    if not isinstance(source, Dataset):
        raise ArgumentError(
            f"Expected a dataset or a view, not a {type(source).__name__}. "
            "ragzarr.open(url) gives a dataset."
        )
    return DatasetView([source], RowMap([range(len(source))]))


def bases(source: Readable) -> tuple[Dataset, ...]:
    """The distinct handles that lie behind a dataset or a view."""
    return source._bases if isinstance(source, DatasetView) else (source,)


def locate(source: Readable, rows: Rows) -> list[tuple[Dataset, Rows, Ints | slice]]:
    """(base, its rows, their positions in `rows`), once for each base that has any of `rows`."""
    if isinstance(source, Dataset):
        return [(source, rows, slice(None))] if len(rows) else []
    found = rowmap.by_base(source._rows.addresses(rows))
    return [(source._bases[base], mine, at) for base, mine, at in found]


def identity(source: Readable, names: Iterable[str] | None = None) -> str:
    """Text that tells these tensors (by default all) of this dataset or view from any other's.

    It survives reopening, moving the files, appending and writing rows. A view's also covers
    which rows it has, in which order.
    """
    wanted = None if names is None else list(names)
    ids = [
        sorted(
            (name, column.meta.id)
            for name, column in base._session.view.columns.items()
            if wanted is None or any(inside(name, group) for group in wanted)
        )
        for base in bases(source)
    ]
    rows = source._rows.digest() if isinstance(source, DatasetView) else None
    return hashlib.sha256(strictjson.dumps([ids, rows])).hexdigest()[:32]


def contents(view: View) -> Contents:
    metas = {name: column.meta for name, column in dict(view.columns).items()}
    specs = {name: meta.spec for name, meta in metas.items()}
    bounds = {name: meta.bound for name, meta in metas.items()}
    return Contents(view.snapshot.storage.url, specs, bounds, dict(view.fields), dict(view.attrs))


def _interleave(parts: _Parts, count: int) -> Any:
    """One array if each part is one, and otherwise one list."""
    first = parts[0][0]
    if len(parts) == 1:
        return first
    if all(isinstance(batch, np.ndarray) for batch, _ in parts):
        stacked = np.empty((count, *first.shape[1:]), first.dtype)
        for batch, at in parts:
            stacked[at] = batch
        return stacked
    listed: list[Any] = [None] * count
    for batch, at in parts:
        for position, sample in zip(np.asarray(at).tolist(), each_sample(batch), strict=True):
            listed[position] = sample
    return listed


def _each_row(batch: dict[str, Any], count: int) -> list[dict[str, Any]]:
    samples = {name: list(each_sample(values)) for name, values in batch.items()}
    return [{name: column[at] for name, column in samples.items()} for at in range(count)]


def _converted(source: Any, dtype: Any, copy: bool | None) -> Array:
    if copy is False:
        raise ValueError("Reading a ragzarr tensor always makes a copy.")
    return np.asarray(source[:], dtype)


def _read_only() -> ReadOnlyError:
    return ReadOnlyError(
        "A view is read-only. Write through the dataset itself, or make a new one from the view "
        "with ragzarr.copy."
    )
