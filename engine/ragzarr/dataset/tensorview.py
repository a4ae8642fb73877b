"""`ds["name"]`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ragzarr.dataset import reading, writing
from ragzarr.dataset.catalogs import catalog_of
from ragzarr.dataset.iteration import in_blocks
from ragzarr.dataset.rowwise import Sidecar, as_array, each_sample, split_key
from ragzarr.dataset.session import Session
from ragzarr.errors import ShapeError
from ragzarr.format.spec import Spec
from ragzarr.format.types import Array, Ints, Shape
from ragzarr.schema.field import Field
from ragzarr.tensor.column import Column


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
        return self._sidecar(Column.shapes)

    @property
    def present(self) -> Sidecar:
        """False for the rows that are None."""
        return self._sidecar(Column.present)

    def _sidecar(self, call: Any) -> Sidecar:
        read = partial(self._session.read, reading.sidecar, self.name, call)
        return Sidecar(self, call.__name__, read)

    def __len__(self) -> int:
        return self._session.view.length

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return self._session.read(reading.samples, self.name, *split_key(key))
        return self._session.read(reading.samples, self.name, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        index, region = split_key(key) if isinstance(key, tuple) else (key, ())
        self._session.write(writing.assign_tensor, self.name, index, region, value)

    def __iter__(self) -> Iterator[Any]:
        for _, batch in in_blocks(self._session, [self.name], self.__getitem__):
            yield from each_sample(batch)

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
        return as_array(self, dtype, copy)

    def __repr__(self) -> str:
        view = self._session.opened
        column = view and view.columns.get(self.name)
        field = view and catalog_of(view).fields.get(self.name)
        declared = field or (column and column.meta.spec)
        if not view or not declared:
            return f'<ragzarr tensor "{self.name}">'
        return f'<ragzarr tensor "{self.name}": {view.length} rows of {declared}>'
