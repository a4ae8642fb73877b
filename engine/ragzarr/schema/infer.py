"""Proposes a schema that holds some rows."""

import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ragzarr._arguments import positive_or_none
from ragzarr.errors import Error, SchemaError
from ragzarr.format import keys
from ragzarr.format.spec import MAX_AXES
from ragzarr.format.types import Shape
from ragzarr.schema.casting import as_array
from ragzarr.schema.declare import Tensor, flatten
from ragzarr.schema.field import Field
from ragzarr.schema.fields import Audio, Bytes, Image, List, Text
from ragzarr.schema.fields.audio import is_pair
from ragzarr.schema.media import images, sounds
from ragzarr.schema.samples import as_column

_PYTHON_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


def infer_schema(
    rows: Iterable[Mapping[str, Any]] | Mapping[str, Any], *, limit: int | None = None
) -> dict[str, Tensor | Field]:
    """A schema, by full name, that holds these rows, or a dict of columns.

    It looks at every row, or at the first `limit`, and uses up that much of an iterator.
    An axis is fixed where all the arrays agree; a Python list may have any length. A name is
    optional if a row lacks it or has None. A `str` is text: give a file as a `pathlib.Path`.
    """
    limit = positive_or_none("limit", limit)
    seen: dict[str, _Seen] = {}
    count = 0
    for row in itertools.islice(_each_row(rows), limit):
        if not isinstance(row, Mapping):
            raise SchemaError(f"Row {count} is a {type(row).__name__}, and not a dict.")
        for name, value in flatten(row):
            try:
                seen.setdefault(name, _Seen()).add(value)
            except Error as error:
                raise type(error)(f'"{name}" row {count}: {error}') from None
        count += 1
    if not count:
        raise SchemaError("There are no rows to infer a schema from.")
    groups = {group for name in seen for group in keys.parents(name)}
    seen = {name: each for name, each in seen.items() if each.kind or name not in groups}
    keys.check_names(seen)
    return {name: _proposal(name, each, count) for name, each in seen.items()}


def _each_row(rows: Any) -> Iterable[Any]:
    if isinstance(rows, Mapping):
        columns = {name: as_column(name, values) for name, values in flatten(rows)}
        counts = {name: len(values) for name, values in columns.items()}
        if len(set(counts.values())) > 1:
            raise SchemaError(
                f"The columns must be of one length, but they have {counts} samples. "
                "Put a single row in a list."
            )
        return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    if not isinstance(rows, Iterable) and not hasattr(rows, "__getitem__"):
        raise SchemaError(f"Expected rows or a dict of columns, not a {type(rows).__name__}.")
    found: Iterable[Any] = iter(rows)
    return found


def _proposal(name: str, seen: "_Seen", rows: int) -> Tensor | Field:
    seen.optional |= seen.count < rows
    try:
        return seen.declaration()
    except SchemaError as error:
        raise SchemaError(f'"{name}": {error}') from None


class _Seen:
    """What the values at one place had in common. An array is seen as nested sequences."""

    def __init__(self, depth: int = 0) -> None:
        self.depth = depth
        self.kind: str | None = None
        self.count = 0
        self.optional = False
        self.dtypes: set[np.dtype[Any]] = set()
        self.least = self.most = 0  # of the integers
        self.size: int | None = -1  # a sequence's length, or a file's channels; None if it varies
        self.rates: set[int] = set()
        self.channels: set[int] = set()
        self.formats: set[str | None] = set()
        self.item: _Seen | None = None
        self.listed = False  # whether a sequence was a Python list
        self.axes: set[int | None] = set()  # of the sequences; None for one that is no array

    def _is(self, kind: str, size: int | None = None) -> None:
        if self.kind not in (None, kind):
            raise SchemaError(
                f"got {kind}, where there was {self.kind} before. Make the values alike."
            )
        self.kind = kind
        self.size = size if self.size in (-1, size) else None

    def _inside(self, length: int) -> "_Seen":
        self._is("a sequence", length)
        if self.depth >= MAX_AXES:
            raise SchemaError(f"the value is nested more than {MAX_AXES} deep.")
        self.item = self.item or _Seen(self.depth + 1)
        return self.item

    def add(self, value: Any) -> Shape | None:
        """Returns the value's shape, if it is a rectangular array of numbers."""
        self.count += 1
        if value is None:
            self.optional = True
        elif isinstance(value, str):
            self._is("text")
        elif isinstance(value, bytes | bytearray | memoryview):
            self._is("bytes")
        elif type(value) in _PYTHON_DTYPES:
            self._add_numbers([value])
            return ()
        elif isinstance(value, os.PathLike) or images.is_pil(value):
            self._add_file(value)
        elif is_pair(value) and hasattr(value[0], "shape"):
            frames = as_array(value[0])
            self._add_sound(frames.shape[1] if frames.ndim > 1 else 0, frames.dtype, value[1])
        elif isinstance(value, list | tuple):
            return self._add_list(value)
        else:
            return self._add_array(value)
        return None

    def _add_numbers(self, values: Any) -> None:
        self._is("a number")
        kinds = set(map(type, values))
        self.dtypes.update(np.dtype(_PYTHON_DTYPES[kind]) for kind in kinds)
        if int in kinds:
            whole = values if len(kinds) == 1 else [each for each in values if type(each) is int]
            self._span(min(whole), max(whole))

    def _span(self, least: int, most: int) -> None:
        self.least, self.most = min(self.least, least), max(self.most, most)

    def _add_list(self, values: Any) -> Shape | None:
        item, self.listed = self._inside(len(values)), True
        if not values:
            return (0,)  # which spells an empty array of any shape
        shapes: set[Shape | None] = {()}
        if set(map(type, values)) <= _PYTHON_DTYPES.keys():
            item._add_numbers(values)
        else:
            shapes = set(map(item.add, values))
        inner = shapes.pop() if len(shapes) == 1 else None
        self.axes.add(None if inner is None else len(inner) + 1)
        return None if inner is None else (len(values), *inner)

    def _add_array(self, value: Any) -> Shape | None:
        if isinstance(value, Mapping):
            raise SchemaError("a list cannot hold dicts. Give a dict of lists.")
        array = as_array(value)
        if array.dtype.kind in "OUST" and array.ndim:
            return self._add_list(array.tolist())
        if array.dtype.kind not in "biufc":
            raise SchemaError(
                f"no tensor or field holds a {type(value).__name__}. Convert it to numbers or text."
            )
        place = self
        for axis, size in enumerate(array.shape):
            place.axes.add(array.ndim - axis)
            place = place._inside(size)
        place._is("a number")
        place.dtypes.add(array.dtype)
        if array.dtype.kind in "iu" and array.itemsize == 8 and array.size:
            place._span(int(array.min()), int(array.max()))
        return array.shape

    def _add_file(self, source: Any) -> None:
        if images.is_pil(source) or not sounds.is_named_as_one(source):
            picture = images.header(source)
            self._is("an image", picture.shape[2])
            self.dtypes.add(picture.dtype)
            self.channels.add(picture.shape[2])
            self.formats.add(None if images.is_pil(source) else picture.format)
        else:
            (_, channels), dtype, rate = sounds.header(source)
            self._add_sound(channels if channels > 1 else 0, dtype, rate)

    def _add_sound(self, channels: int, dtype: np.dtype[Any], rate: Any) -> None:
        """`channels` is 0 for a sound with one axis."""
        self._is("a sound", channels)
        self.dtypes.add(dtype)
        self.rates.add(int(rate))

    def declaration(self) -> Tensor | Field:
        optional = self.optional
        if self.kind is None:
            raise SchemaError("it is always None or empty, so it has no type yet. Declare it.")
        if self.kind in ("text", "bytes"):
            return (Text if self.kind == "text" else Bytes)(optional=optional)
        if self.kind == "an image":
            dtype = np.result_type(*self.dtypes)
            encodings = [each for each in ("jpeg", "png") if each in self.formats]
            encoding = encodings[0] if encodings and dtype.kind == "u" else None
            channels = 3 if self.channels == {1, 3} else self.size  # grey photos among colour ones
            return Image((None, None, channels), dtype, encoding=encoding, optional=optional)
        if self.kind == "a sound":
            rate = min(self.rates) if len(self.rates) == 1 else None
            shape = (None,) if self.size == 0 else (None, self.size)
            return Audio(rate, shape, np.result_type(np.int16, *self.dtypes), optional=optional)
        if self.item and (None in self.axes or len(self.axes) > 1):
            return List(self.item.declaration(), optional=optional)
        sizes, place = [], self
        while place.item:
            sizes.append(None if place is self and self.listed else place.size)
            place = place.item
        if place.kind is None:
            return place.declaration()
        return Tensor(sizes, place._dtype(), optional=optional)

    def _dtype(self) -> np.dtype[Any]:
        dtype = np.result_type(*self.dtypes)
        if all(each.kind in "biu" for each in self.dtypes):
            for each in (dtype, np.dtype("int64"), np.dtype("uint64")):
                if each.kind == "b" or (each.kind in "iu" and self._fits(each)):
                    return each
        elif max(-self.least, self.most) <= 2**53:
            return dtype
        raise SchemaError("no dtype holds all of its numbers exactly. Declare it, or make it text.")

    def _fits(self, dtype: np.dtype[Any]) -> bool:
        return bool(np.iinfo(dtype).min <= self.least and self.most <= np.iinfo(dtype).max)
