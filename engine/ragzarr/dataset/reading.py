"""The reads of the public classes. Each runs on one view, and may be run again on another."""

from typing import Any

import numpy as np

from ragzarr.dataset.view import View
from ragzarr.errors import DTypeError, ShapeError
from ragzarr.format.manifest import TensorMeta
from ragzarr.format.types import Array, Ints, Rows
from ragzarr.schema.casting import cast
from ragzarr.tensor import collate
from ragzarr.tensor.column import Column
from ragzarr.tensor.indexing import as_rows, select_rows


def metadata(view: View, name: str) -> TensorMeta:
    return view.column(name).meta


def samples(view: View, name: str, index: Any, region: tuple[Any, ...] = ()) -> Any:
    rows = select_rows(index, view.length)
    if not region:
        return view.read(name, rows, Column.one if isinstance(rows, int) else Column.many)
    found = view.read(name, as_rows(rows), Column.regions, region)
    column = view.column(name)
    spec = column.meta.spec
    if isinstance(rows, int):
        return found[0]
    if spec.ragged or spec.optional:
        return found
    shape = column.region(0, region, spec.blank_shape).result
    return np.array(found, spec.dtype).reshape(len(rows), *shape)


def whole_rows(view: View, index: Any, names: list[str] | None = None) -> dict[str, Any]:
    rows = select_rows(index, view.length)
    call = Column.one if isinstance(rows, int) else Column.many
    names = list(view.columns) if names is None else names
    for name in names:
        view.column(name)  # a transaction empties its queues here, before any threads start
    found = view.snapshot.storage.map(lambda name: view.read(name, rows, call), names)
    return dict(zip(names, found, strict=True))


def sidecar(view: View, name: str, call: Any, index: Any) -> Any:
    """`call` is `Column.shapes` or `Column.present`."""
    index, *rest = index if isinstance(index, tuple) and index else (index,)
    rows = select_rows(index, view.length)
    found = view.read(name, as_rows(rows), call)
    found = found[(0 if isinstance(rows, int) else slice(None), *rest)]
    return found.copy() if rest else found


def padded(view: View, name: str, index: Any, pad_value: Any) -> tuple[Array, Ints]:
    spec = view.column(name).meta.spec
    try:
        fill = cast(pad_value, spec.dtype).reshape(())
    except (DTypeError, ValueError) as error:
        kind = DTypeError if isinstance(error, DTypeError) else ShapeError
        raise kind(f'"{name}": pad_value must be one {spec.dtype.name} value: {error}') from None
    values, shapes, present = view.read(name, as_rows(select_rows(index, view.length)), _batch)
    if spec.ragged:
        return collate.pad(values, shapes, fill, spec.blank_shape), shapes
    values[~present] = fill
    return values, shapes


def packed(view: View, name: str, index: Any) -> tuple[Array, Ints]:
    spec = view.column(name).meta.spec
    values, shapes, _ = view.read(name, as_rows(select_rows(index, view.length)), _batch)
    return collate.pack(values, spec.dtype) if spec.ragged else values.reshape(-1), shapes


def _batch(column: Column, rows: Rows) -> tuple[Any, Ints, Array]:
    shapes = column.shapes(rows)
    return column.values(rows, shapes), shapes, column.present(rows)
