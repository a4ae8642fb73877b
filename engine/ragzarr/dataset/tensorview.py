"""`ds["name"]`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ragzarr.dataset import reading, writing
from ragzarr.dataset.catalogs import catalog_of
from ragzarr.dataset.session import Session
from ragzarr.errors import ShapeError
from ragzarr.format.spec import Spec
from ragzarr.format.types import Array, Ints, Shape
from ragzarr.schema.field import Field
from ragzarr.tensor import transfer
from ragzarr.tensor.column import Column

_LOOK_AHEAD = 4096  # rows whose shapes iteration reads at a time
_ITERATION_BYTES = 8 * 2**20


def iteration_blocks(session: Session, names: list[str]) -> Iterator[slice]:
    """Cuts the rows that there are now into slices of bounded memory."""
    length = session.view.length
    for start in range(0, length, _LOOK_AHEAD):
        rows = slice(start, min(start + _LOOK_AHEAD, length))
        sizes = session.read(reading.row_bytes, names, rows)
        for cut in transfer.blocks(sizes[:, None], 1, _ITERATION_BYTES):
            yield slice(start + cut.start, start + cut.stop)


def each_sample(batch: Any) -> Iterator[Any]:
    """The samples of a batch, as reading each by its number gives them."""
    return iter(batch) if isinstance(batch, list) else (batch[at, ...] for at in range(len(batch)))


class Sidecar:
    """`ds[name].shapes` or `ds[name].present`: index it by rows. It reads no sample."""

    def __init__(self, session: Session, name: str, call: Any) -> None:
        self._session, self._name, self._call = session, name, call

    def __getitem__(self, index: Any) -> Any:
        return self._session.read(reading.sidecar, self._name, self._call, index)

    def __len__(self) -> int:
        return self._session.view.length

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _LOOK_AHEAD):
            yield from self[start : start + _LOOK_AHEAD]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return _converted(self, dtype, copy)

    def __repr__(self) -> str:
        return f'<ragzarr {self._call.__name__} of "{self._name}">'


class TensorView:
    """One tensor or field of a dataset. It follows its handle from commit to commit."""

    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self.name = name

    @property
    def _declared(self) -> Field | Spec:
        return self._session.read(reading.declared, self.name)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._declared.dtype

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The number of rows, then the declared shape, with None on ragged axes."""
        return (len(self), *self._declared.shape)

    @property
    def max_shape(self) -> Shape:
        """The present bound on a sample's shape."""
        return self._session.read(reading.max_shape, self.name)

    @property
    def shapes(self) -> Sidecar:
        return Sidecar(self._session, self.name, Column.shapes)

    @property
    def present(self) -> Sidecar:
        """False for the rows that are None."""
        return Sidecar(self._session, self.name, Column.present)

    def __len__(self) -> int:
        return self._session.view.length

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return self._session.read(reading.samples, self.name, *_split(key))
        return self._session.read(reading.samples, self.name, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        index, region = _split(key) if isinstance(key, tuple) else (key, ())
        self._session.write(writing.assign_tensor, self.name, index, region, value)

    def __iter__(self) -> Iterator[Any]:
        for rows in iteration_blocks(self._session, [self.name]):
            yield from each_sample(self[rows])

    def padded(self, rows: Any = ..., pad_value: Any = 0) -> tuple[Array, Ints]:
        """The rows as one array, padded to the largest of them, and their true shapes."""
        return self._session.read(reading.padded, self.name, rows, pad_value)

    def packed(self, rows: Any = ...) -> tuple[Array, Ints]:
        """The rows raveled and laid end to end, and their true shapes."""
        return self._session.read(reading.packed, self.name, rows)

    def grow(self, max_shape: Any) -> None:
        """Raise the bound on a sample's shape. None lifts it from an axis."""
        self._session.write(writing.grow, self.name, max_shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        spec = self._declared
        if spec.ragged or spec.optional:
            raise ShapeError(
                f'"{self.name}" is {"ragged" if spec.ragged else "optional"}, so it is not one '
                f'array. Use ds["{self.name}"].padded(rows), or index it for a list.'
            )
        return _converted(self, dtype, copy)

    def __repr__(self) -> str:
        view = self._session.opened
        column = view and view.columns.get(self.name)
        field = view and catalog_of(view).fields.get(self.name)
        declared = field or (column and column.meta.spec)
        if not view or not declared:
            return f'<ragzarr tensor "{self.name}">'
        return f'<ragzarr tensor "{self.name}": {view.length} rows of {declared}>'


def _split(key: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """The row index and the index into each sample. A leading `...` covers axes of both."""
    if not key or (key[0] is Ellipsis and len(key) > 1):
        return ..., key
    return key[0], key[1:]


def _converted(source: Any, dtype: Any, copy: bool | None) -> Array:
    if copy is False:
        raise ValueError("Reading a ragzarr tensor always makes a copy.")
    return np.asarray(source[:], dtype)
