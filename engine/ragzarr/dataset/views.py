"""Read-only views of some rows of one or more datasets: `ds.select(rows)` and `concat`."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ragzarr.dataset import reading, rowmap
from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.joining import Contents, join
from ragzarr.dataset.rowmap import RowMap
from ragzarr.dataset.rowwise import Parts, blocks, each_row, each_sample, interleave
from ragzarr.dataset.view import View
from ragzarr.dataset.viewtensor import ViewTensor, read_only
from ragzarr.errors import ArgumentError, RowError
from ragzarr.format import strictjson
from ragzarr.format.keys import inside
from ragzarr.format.types import Ints, Rows
from ragzarr.schema.catalog import Catalog
from ragzarr.tensor.indexing import select_rows

Readable: TypeAlias = "Dataset | DatasetView"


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
        raise read_only()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for rows in self._blocks(self._names):
            yield from each_row(self[rows], rows.stop - rows.start)

    def __getitems__(self, rows: list[int]) -> list[dict[str, Any]]:
        """Several rows in one read. PyTorch's DataLoader calls this."""
        return each_row(self[list(rows)], len(rows))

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

    def _gather(self, positions: Rows, read: Callable[[Dataset, Rows], Any]) -> Parts:
        """One read for each base that has any of the rows; with no rows, one of the first."""
        found = locate(self, positions) or [(self._bases[0], range(0), slice(None))]
        return [(read(base, rows), at) for base, rows, at in found]

    def _samples(self, name: str, parts: Parts, count: int) -> Any:
        """A list if any base gives lists for this tensor, even one that has none of these rows."""
        found = interleave(parts, count)
        if len(self._bases) == 1 or not isinstance(found, np.ndarray):
            return found
        optional = any(reading.declared(base._session.view, name).optional for base in self._bases)
        return list(each_sample(found)) if optional else found

    def _blocks(self, names: list[str]) -> Iterator[slice]:
        """Cuts the rows into slices of bounded memory."""

        def read(base: Dataset, rows: Rows) -> Ints:
            return base._session.read(reading.row_bytes, names, rows)

        def sizes(cut: slice) -> Any:
            rows = range(cut.start, cut.stop)
            return interleave(self._gather(rows, read), len(rows))

        return blocks(range(len(self)), sizes)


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
