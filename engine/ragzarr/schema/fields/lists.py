"""`List`: any number of items a row.

A row's items lie end to end, in these tensors under the field's name:

    valid     (items,) bool     which items are not None. Optional items only; the others skip them
    sizes     (items, axes)     each item's shape. Ragged items only
    values    (elements,)       ragged items, raveled; or (items, *shape) for fixed ones
    lengths   (items,)          for a list of lists; their items follow under "item/"

If "values" is the only one, it is the tensor of the field's name.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ragzarr.errors import DTypeError, Error, SchemaError, ShapeError
from ragzarr.format.spec import Spec
from ragzarr.format.types import Array
from ragzarr.schema.declare import Tensor, as_tensor, parse_leaf
from ragzarr.schema.field import STORAGE_OPTIONS, ArrayField, Field
from ragzarr.schema.samples import ItemChecker, as_column, is_column

MAX_NESTING = 16


class List(Field):
    """Any number of items a row: captions, polygons, frames, labels.

    inner: a field, a Tensor or a dtype. If it is optional, an item may be None.
    max_length: the most items that a row may have. Left out, it grows as needed.

    A row reads as several rows of `inner` would: one array if that is fixed, else a list.
    """

    kind = "list"

    inner: Field | Tensor
    max_length: int | None
    depth: int
    _items: "_Items"

    def __init__(
        self,
        inner: Any,
        *,
        max_length: int | None = None,
        compression: str | None = "auto",
        optional: bool = False,
        shard_rows: int | None = None,
    ) -> None:
        if isinstance(inner, Mapping):
            raise SchemaError("A List cannot hold a dict. Declare a dict of Lists.")
        inner = parse_leaf(inner)
        inner = inner if isinstance(inner, Field) else as_tensor(inner)
        depth = inner.depth + 1 if isinstance(inner, List) else 1
        if depth > MAX_NESTING:
            raise SchemaError(f"Lists may be nested at most {MAX_NESTING} deep.")
        items = _Items(inner if isinstance(inner, Field) else _Plain(inner))
        options = {"compression": compression, "optional": optional, "shard_rows": shard_rows}
        parts = {name: spec.replace(**options) for name, spec in items.parts.items()}
        name, first = next(iter(parts.items()))
        if max_length is not None:
            parts[name] = first = first.replace(max_shape=(max_length, *first.shape[1:]))
        direct = len(parts) == 1
        self._set(
            **{name: getattr(first, name) for name in STORAGE_OPTIONS},
            inner=inner,
            max_length=first.limits[0],
            depth=depth,
            parts={"": first} if direct else parts,
            shape=first.shape if direct else (None,),
            dtype=inner.dtype,
            direct=direct,
            arrays=items.field.stacks,
            costly=items.field.costly,
            _items=items,
        )
        if self.arrays:
            self._set(shape=(None, *inner.shape))

    @classmethod
    def options_in(cls, parts: Mapping[str, Spec]) -> dict[str, Any]:
        return {**super().options_in(parts), "max_length": next(iter(parts.values())).limits[0]}

    @property
    def shape_parts(self) -> tuple[str, ...]:
        return tuple(name for name in self.parts if name.endswith("/shape/values"))

    def items_of(self, value: Any) -> Any:
        if not is_column(value):
            raise ShapeError(
                f"expected a list, but got {type(value).__name__}. Put a single item in a list."
            )
        items = as_column("", value)
        if self.max_length is not None and len(items) > self.max_length:
            raise ShapeError(f"{len(items)} items exceed the list's max_length {self.max_length}.")
        return items

    def encode(self, value: Any) -> tuple[Array, ...]:
        return tuple(self._items.pack(self.items_of(value)))

    def encode_in_bulk(self, values: Any) -> Any:
        return values if self.direct and isinstance(self.inner, Tensor) else None

    def elements(self, value: Any) -> Any:
        return self._items.field.elements(value)

    def decode(self, *samples: Array) -> Any:
        return self._items.unpack(iter(samples), files=False)

    def decode_to_files(self, *samples: Array) -> Any:
        return self._items.unpack(iter(samples), files=bool(self.shape_parts))


class _Plain(ArrayField):
    """A Tensor, as the item of a list."""

    def __init__(self, spec: Spec) -> None:
        self._declare(**spec.to_json())

    def encode_in_bulk(self, values: Any) -> Any:
        return values


class _Items:
    """Lays a run of one field's values into arrays, and takes them out again."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self.parts = {"/valid": Spec((None,), "bool")} if field.optional else {}
        if isinstance(field, List):
            self.parts["/lengths"] = Spec((None,), "int64")
            self.parts.update((f"/item{name}", spec) for name, spec in field._items.parts.items())
            return
        for name, spec in field.parts.items():
            if spec.ragged:
                self.parts[f"{name}/sizes"] = Spec((None, len(spec.shape)), "int64")
            shape = (None,) if spec.ragged else (None, *spec.shape)
            self.parts[f"{name}/values"] = Spec(shape, spec.dtype)

    @cached_property
    def _checkers(self) -> list[ItemChecker]:
        return [ItemChecker(spec.replace(optional=False)) for spec in self.field.parts.values()]

    def pack(self, items: Any) -> list[Array]:
        field, found = self.field, []
        places: Any = range(len(items))
        if isinstance(items, list) or field.optional:
            valid = [item is not None for item in items]
            if field.optional:
                found.append(np.array(valid, bool))
            if not all(valid):
                if not field.optional:
                    raise DTypeError(
                        f"item {valid.index(False)} is None. Give a value, or declare the list's "
                        "items with optional=True."
                    )
                places = np.flatnonzero(valid)
                items = [items[at] for at in places]
        if isinstance(field, List):
            return found + self._pack_lists(field, items, places)
        column = field.encode_in_bulk(items)
        columns = [column] if column is not None else self._encoded(items, places)
        for checker, values in zip(self._checkers, columns, strict=True):
            found += _end_to_end(checker, values, places)
        return found

    def _encoded(self, items: Any, places: Any) -> list[list[Any]]:
        encoded = _each(self.field.encode, items, places)
        return [[each[at] for each in encoded] for at in range(len(self.field.parts))]

    def _pack_lists(self, field: List, items: Any, places: Any) -> list[Array]:
        def pack(value: Any) -> list[Array]:
            inside = field.items_of(value)
            return [np.array([len(inside)], np.int64), *field._items.pack(inside)]

        packed = _each(pack, items, places) or [[np.zeros(0, np.int64), *field._items.pack([])]]
        return [np.concatenate(each) for each in zip(*packed, strict=True)]

    def unpack(self, arrays: Iterator[Array], *, files: bool) -> Any:
        field = self.field
        valid = next(arrays) if field.optional else None
        if isinstance(field, List):
            lengths = next(arrays).tolist()
            items = _cut(field._items.unpack(arrays, files=files), lengths)
        else:
            columns = [_taken_apart(spec, arrays) for spec in field.parts.values()]
            if field.direct and field.stacks:
                return columns[0]
            decode = field.decode_to_files if files else field.decode
            items = [
                decode(*(np.asarray(sample) for sample in each))
                for each in zip(*columns, strict=True)
            ]
            if field.stacks and not files:
                return np.array(items, field.dtype).reshape(len(items), *field.shape)
        if valid is None:
            return items
        filled = [None] * len(valid)
        for at, item in zip(np.flatnonzero(valid).tolist(), items, strict=True):
            filled[at] = item
        return filled


def _each(call: Any, items: Any, places: Any) -> list[Any]:
    done = []
    for at, item in zip(places, items, strict=True):
        try:
            done.append(call(item))
        except Error as error:
            raise type(error)(f"item {at}: {error}") from None
    return done


def _end_to_end(checker: ItemChecker, values: Any, places: Any) -> list[Array]:
    spec = checker.spec
    samples, shapes, *_ = checker.many(values, places)
    if not spec.ragged:
        return [np.asarray(samples, spec.dtype).reshape(len(shapes), *spec.blank_shape)]
    return [shapes, np.concatenate(samples, axis=None) if len(shapes) else np.zeros(0, spec.dtype)]


def _taken_apart(spec: Spec, arrays: Iterator[Array]) -> Any:
    if not spec.ragged:
        return next(arrays)
    shapes = next(arrays).tolist()
    pieces = _cut(next(arrays), list(map(math.prod, shapes)))
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _cut(values: Any, lengths: list[int]) -> list[Any]:
    if sum(lengths) != len(values) or min(lengths, default=0) < 0:
        raise ShapeError(f"its items take {sum(lengths)} values, but {len(values)} are stored.")
    return [values[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]
