"""A dataset or a view as the exporters read it: tensor by tensor, with no image decoded."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ragzarr.dataset import lifecycle, rowwise, views
from ragzarr.dataset.dataset import Dataset
from ragzarr.errors import ConflictError
from ragzarr.format.types import Ints
from ragzarr.interop.files import Options, Path
from ragzarr.interop.source import usable
from ragzarr.schema.catalog import Catalog
from ragzarr.schema.fields import List
from ragzarr.tensor import transfer
from ragzarr.tensor.column import Column

BLOCK_BYTES = 8 * 2**20
WINDOW = 2**16  # rows whose shapes are read at a time

Exportable = Dataset | views.DatasetView | Path


class Stored:
    def __init__(self, source: Exportable, exclude: Collection[str], options: Options) -> None:
        if not isinstance(source, Dataset | views.DatasetView):
            source = lifecycle.open(source, storage_options=options)
        self._source = source
        self._versions = [base.version for base in views.bases(source)]
        self.length, self.attrs = len(source), dict(source.attrs)
        self.schema = usable(source.schema, exclude) if source.schema else {}
        self.catalog = Catalog.parse(self.schema)

    def _read(self, tensor: str, rows: range, call: Any) -> Any:
        parts = [
            (base._session.read(lambda view, at: view.read(tensor, at, call), at), places)
            for base, at, places in views.locate(self._source, rows)
        ]
        for base, version in zip(views.bases(self._source), self._versions, strict=True):
            if base.version != version:
                raise ConflictError(
                    f"Rows of {base.url} were replaced during the export. Try again."
                )
        return rowwise.interleave(parts, len(rows))

    def samples(self, tensor: str, rows: range) -> Any:
        return self._read(tensor, rows, Column.many)

    def shapes(self, tensor: str, rows: range) -> Ints:
        return np.asarray(self._read(tensor, rows, Column.shapes))

    def present(self, tensor: str, rows: range) -> Any:
        return np.asarray(self._read(tensor, rows, Column.present))

    def sizes(self, tensor: str, rows: range) -> Ints:
        itemsize = self.catalog.specs[tensor].dtype.itemsize
        return self.shapes(tensor, rows).prod(axis=1) * itemsize  # type: ignore[no-any-return]

    def blocks(
        self, tensors: Sequence[str], rows: range, most: int = BLOCK_BYTES
    ) -> Iterator[range]:
        """Cuts rows into runs of about `most` bytes."""
        for window in windows(rows):
            sizes = sum(
                (self.sizes(tensor, window) for tensor in tensors), np.zeros(len(window), int)
            )
            yield from (window[cut] for cut in transfer.blocks(sizes[:, None], 1, most))

    def values(self, name: str, rows: range) -> Any:
        columns = [self.samples(tensor, rows) for tensor in self.catalog.tensors[name]]
        return as_files(self.catalog, name, columns)


def windows(rows: range) -> Iterator[range]:
    return (rows[at : at + WINDOW] for at in range(0, len(rows), WINDOW))


def as_files(catalog: Catalog, name: str, columns: Sequence[Any]) -> Any:
    """A name's values from its tensors' samples, with each encoded image as its file."""
    field = catalog.fields.get(name)
    if field is None or field.direct:
        return columns[0]
    rows = zip(*columns, strict=True)
    return [None if parts[0] is None else field.decode_to_files(*parts) for parts in rows]


def writable_values(declared: Any, values: Any) -> Any:
    """What `as_files` gave, fit to be written. An empty image has no file."""
    if values is None or not getattr(declared, "shape_parts", ()):
        return values
    if isinstance(declared, List):
        return [writable_values(declared.inner, each) for each in values]
    blank = declared.pixels.blank_shape
    return [np.zeros(blank, declared.dtype) if each == b"" else each for each in values]
