"""The reads of the public classes. Each runs on one view, and may be run again on another.

A `name` is a field's or a tensor's. The tensors under a field can be read by their own names.
"""

from typing import Any

import numpy as np

from ragzarr.dataset.catalogs import catalog_of
from ragzarr.dataset.view import View
from ragzarr.errors import DTypeError, RowError, ShapeError
from ragzarr.format.manifest import TensorMeta
from ragzarr.format.spec import Spec
from ragzarr.format.types import Array, Ints, Rows, Shape
from ragzarr.schema.casting import cast
from ragzarr.schema.field import Field
from ragzarr.schema.samples import shapes_of
from ragzarr.tensor import collate
from ragzarr.tensor.column import Column
from ragzarr.tensor.indexing import as_rows, select_rows
from ragzarr.tensor.regions import Region

_SCAN_ROWS = 2**18


def metadata(view: View, name: str) -> TensorMeta:
    """Of a tensor."""
    return view.column(name).meta


def names_of(view: View) -> list[str]:
    return list(catalog_of(view).tensors if view.fields else view.columns)


def declared(view: View, name: str) -> Field | Spec:
    """Either has `shape`, `dtype`, `ragged` and `optional`."""
    field = catalog_of(view).fields.get(name) if name in view.fields else None
    return field or view.column(name).meta.spec


def _coded(view: View, name: str) -> Field | None:
    """The field of that name, unless it reads as its tensor does."""
    field = catalog_of(view).fields.get(name) if name in view.fields else None
    return None if field is None or field.direct else field


def _first_tensor(name: str, field: Field | None) -> str:
    return name + next(iter(field.parts)) if field else name


def samples(view: View, name: str, index: Any, region: tuple[Any, ...] = ()) -> Any:
    rows = select_rows(index, view.length)
    if name in view.fields and (field := _coded(view, name)):
        found = _read_names(view, [name], rows)[name]
        return _regions_of(name, field, found, rows, region) if region else found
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


def _regions_of(name: str, field: Field, found: Any, rows: Any, region: tuple[Any, ...]) -> Any:
    """Index decoded values: arrays as NumPy does, and text and lists as Python does."""

    def part(value: Any, row: int) -> Any:
        try:
            if isinstance(value, np.ndarray):
                return np.array(value[region], order="C")
            if len(region) > 1:
                raise IndexError("it takes one index")
            return value if value is None or region[0] is Ellipsis else value[region[0]]
        except (IndexError, TypeError, ValueError) as error:
            raise RowError(f'"{name}" row {row}: {error}.') from None

    if isinstance(rows, int):
        return None if found is None else part(found, rows)
    parts = [
        None if each is None else part(each, row) for each, row in zip(found, rows, strict=True)
    ]
    if not field.stacks:
        return parts
    shape = Region(region, found.shape[1:], f'"{name}"').result
    return np.array(parts, field.dtype).reshape(len(rows), *shape)


def whole_rows(view: View, index: Any, names: list[str] | None = None) -> dict[str, Any]:
    rows = select_rows(index, view.length)
    if view.fields:
        return _read_names(view, names_of(view) if names is None else names, rows)
    return read_tensors(view, list(view.columns) if names is None else names, rows)


def read_tensors(view: View, names: list[str], rows: int | Rows) -> dict[str, Any]:
    """As they are stored: no field is decoded."""
    call = Column.one if isinstance(rows, int) else Column.many
    for name in names:
        view.column(name)  # a transaction empties its queues here, before any threads start
    found = view.snapshot.storage.map(lambda name: view.read(name, rows, call), names)
    return dict(zip(names, found, strict=True))


def _read_names(view: View, names: list[str], rows: int | Rows) -> dict[str, Any]:
    catalog = catalog_of(view)
    tensors = {name: catalog.tensors.get(name, (name,)) for name in names}
    found = read_tensors(view, [each for group in tensors.values() for each in group], rows)
    values = {}
    for name, group in tensors.items():
        parts = [found[each] for each in group]
        if name not in catalog.fields:
            values[name] = parts[0]
        elif isinstance(rows, int):
            values[name] = catalog.decode_one(name, parts, rows)
        else:
            values[name] = catalog.decode(name, parts, rows)
    return values


def sidecar(view: View, name: str, call: Any, index: Any) -> Any:
    """`call` is `Column.shapes` or `Column.present`."""
    index, *rest = index if isinstance(index, tuple) and index else (index,)
    rows = select_rows(index, view.length)
    field = _coded(view, name)
    if field and call is Column.shapes:
        found = _field_shapes(view, name, field, as_rows(rows))
    else:
        found = view.read(_first_tensor(name, field), as_rows(rows), call)
    found = found[(0 if isinstance(rows, int) else slice(None), *rest)]
    return found.copy() if rest else found


def _field_shapes(view: View, name: str, field: Field, rows: Rows) -> Ints:
    """Pixels for an encoded image, bytes for text, and items for a list."""
    shapes = np.tile(np.array([size or 0 for size in field.shape], np.int64), (len(rows), 1))
    if "/shape" in field.parts:
        np.maximum(shapes, view.read(f"{name}/shape", rows, Column.values), out=shapes)
    else:
        shapes[:, 0] = view.read(_first_tensor(name, field), rows, Column.shapes)[:, 0]
    return shapes


def max_shape(view: View, name: str) -> Shape:
    field = _coded(view, name)
    bound = view.column(_first_tensor(name, field)).meta.bound
    if field is None:
        return bound
    if "/shape" not in field.parts:
        return (bound[0], *(size or 0 for size in field.shape[1:]))
    limits = field.options()["max_shape"] or field.shape
    largest = np.array([limit or 0 for limit in limits], np.int64)
    for start in range(0, view.length if None in limits else 0, _SCAN_ROWS):
        rows = range(start, min(start + _SCAN_ROWS, view.length))
        largest = np.maximum(largest, _field_shapes(view, name, field, rows).max(axis=0))
    return tuple(largest.tolist())


def row_bytes(view: View, names: list[str], index: Any) -> Ints:
    """About the memory that each row takes once it is read."""
    rows = as_rows(select_rows(index, view.length))
    sizes = np.zeros(len(rows), np.int64)
    for name in names:
        field = _coded(view, name)
        for part in field.parts if field else ("",):
            itemsize = view.column(name + part).meta.spec.dtype.itemsize
            sizes += view.read(name + part, rows, Column.shapes).prod(axis=1) * itemsize
        for part in field.shape_parts if field else ():
            pixels = [
                each.prod(axis=-1).sum() for each in view.read(name + part, rows, Column.values)
            ]
            sizes += np.array(pixels, np.int64) * declared(view, name).dtype.itemsize
    return sizes


def padded(view: View, name: str, index: Any, pad_value: Any) -> tuple[Array, Ints]:
    spec = declared(view, name)
    try:
        fill = cast(pad_value, spec.dtype).reshape(())
    except (DTypeError, ValueError) as error:
        kind = DTypeError if isinstance(error, DTypeError) else ShapeError
        raise kind(f'"{name}": pad_value must be one {spec.dtype.name} value: {error}') from None
    values, shapes, present = _arrays(view, name, index)
    if spec.ragged:
        return collate.pad(values, shapes, fill, tuple(size or 0 for size in spec.shape)), shapes
    values[~present] = fill
    return values, shapes


def packed(view: View, name: str, index: Any) -> tuple[Array, Ints]:
    spec = declared(view, name)
    values, shapes, _ = _arrays(view, name, index)
    return collate.pack(values, spec.dtype) if spec.ragged else values.reshape(-1), shapes


def _arrays(view: View, name: str, index: Any) -> tuple[Any, Ints, Array]:
    """(samples, shapes, present), with blanks for None. Text and bytes come as uint8."""
    rows = as_rows(select_rows(index, view.length))
    field = _coded(view, name)
    if field is None or "" in field.parts:
        return view.read(name, rows, _batch)
    if not field.arrays:
        raise ShapeError(
            f'A row of "{name}" is a list and not an array, so it cannot be padded or packed. '
            f'Read ds["{name}", rows].'
        )
    shapes = _field_shapes(view, name, field, rows)
    values = _read_names(view, [name], rows)[name]
    present = np.array([each is not None for each in values], bool)
    for at in np.flatnonzero(~present).tolist():
        values[at] = np.zeros(shapes[at], field.dtype)
    if not field.ragged:
        values = np.asarray(values, field.dtype).reshape(len(rows), *field.shape)
    return values, shapes, present


def _batch(column: Column, rows: Rows) -> tuple[Any, Ints, Array]:
    values, spec = column.values(rows), column.meta.spec
    shapes = shapes_of(values, len(spec.shape)) if spec.ragged else column.shapes(rows)
    return values, np.ascontiguousarray(shapes), column.present(rows)
