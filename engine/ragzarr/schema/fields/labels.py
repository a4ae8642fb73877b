"""`ClassLabel` and `BBox`."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from functools import cached_property
from typing import Any

import numpy as np

from ragzarr.errors import DTypeError, SchemaError, ShapeError
from ragzarr.format import strictjson
from ragzarr.format.spec import whole_number
from ragzarr.format.types import Array
from ragzarr.schema.casting import cast
from ragzarr.schema.field import ArrayField

BOX_FORMATS = ("xywh", "xyxy", "cxcywh", "yxyx")


class ClassLabel(ArrayField):
    """One class a row. Takes a name or a number, and reads as the number, an int64.

    names: the name of each class, in order.
    num_classes: how many there are, if they have no names.
    """

    kind = "class_label"

    names: tuple[str, ...] | None
    num_classes: int

    def __init__(
        self,
        names: Iterable[str] | None = None,
        *,
        num_classes: int | None = None,
        compression: str | None = "auto",
        optional: bool = False,
        shard_rows: int | None = None,
    ) -> None:
        if names is None and num_classes is None:
            raise SchemaError("A ClassLabel needs names=[...] or num_classes=.")
        names = None if names is None else _checked_names(names)
        count = len(names or ()) if num_classes is None else num_classes
        count = whole_number("The number of classes", count, 1, 2**63 - 1)
        if names is not None and len(names) != count:
            raise SchemaError(f"num_classes is {count}, but there are {len(names)} names.")
        self._declare(
            (), "int64", compression=compression, optional=optional, shard_rows=shard_rows
        )
        self._set(names=names, num_classes=count)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names or ())}

    def _number(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if value in self._numbers:
            return self._numbers[value]
        if self.names is None:
            raise DTypeError(f"got {value[:80]!r}, but the classes have no names. Give a number.")
        close = difflib.get_close_matches(value[:200], self.names[:10_000])
        advice = f"Did you mean {close[0]!r}?" if close else f"They are {_some(self.names)}."
        raise DTypeError(f"{str(value)[:80]!r} is not one of the classes. {advice}")

    def elements(self, value: Any) -> Array:
        if isinstance(value, np.ndarray) and value.dtype.kind in "UTO":
            value = value.tolist()
        many = isinstance(value, list | tuple)
        numbers = cast(list(map(self._number, value)) if many else self._number(value), self.dtype)
        outside = (numbers < 0) | (numbers >= self.num_classes)
        if outside.any():
            number = numbers[outside][0]
            hint = " For a row with no label, declare optional=True and give None." * int(
                number < 0
            )
            raise DTypeError(
                f"{number} is not a class: they are 0 to {self.num_classes - 1}.{hint}"
            )
        return numbers

    def encode(self, value: Any) -> tuple[Array]:
        value = self._number(value)
        if type(value) is int and 0 <= value < self.num_classes:
            return (np.array(value, np.int64),)
        return (self.elements(value),)

    def encode_in_bulk(self, values: Any) -> Array | None:
        try:
            return self.elements(values)
        except (DTypeError, ShapeError):
            return None  # one by one, which names the row

    def __repr__(self) -> str:
        if self.names is None:
            return super().__repr__()
        others = repr(self.replace(names=None)).removeprefix("ClassLabel(")
        return f"ClassLabel(names=[{_some(self.names)}], {others}"


def _some(names: tuple[str, ...]) -> str:
    return ", ".join([*map(repr, names[:10]), *["..."] * (len(names) > 10)])


def _checked_names(names: Any) -> tuple[str, ...]:
    if isinstance(names, str | bytes | Set | Mapping) or not isinstance(names, Iterable):
        hint = " For a count, write num_classes=." * isinstance(names, int)
        raise SchemaError(f"names must be a list of str, not a {type(names).__name__}.{hint}")
    names = list(names)
    for name, count in Counter(map(_checked_name, names)).items():
        if count > 1:
            raise SchemaError(f"The class name {name!r} is given {count} times.")
    return tuple(map(str, names))


def _checked_name(name: Any) -> str:
    if not isinstance(name, str):
        raise SchemaError(f"A class name must be a str, not {name!r}.")
    try:
        return str(strictjson.plain(name))
    except ValueError:
        raise SchemaError(f"The class name {name!r} has a lone surrogate.") from None


class BBox(ArrayField):
    """Boxes, four numbers each: any number of them a row, or one with `shape=(4,)`.

    format: what the numbers are: "xywh" (left, top, width, height, as in COCO), "xyxy",
        "cxcywh" (centre and size) or "yxyx". It is recorded; values are never converted.
    normalized: whether they are fractions of the image's size, and not pixels.
    """

    kind = "bbox"

    format: str
    normalized: bool

    def __init__(
        self,
        shape: Any = (None, 4),
        dtype: Any = "float32",
        *,
        format: str = "xywh",
        normalized: bool = False,
        max_shape: Any = None,
        compression: str | None = "auto",
        optional: bool = False,
        shard_rows: int | None = None,
    ) -> None:
        spec = self._declare(
            shape,
            dtype,
            max_shape=max_shape,
            compression=compression,
            optional=optional,
            shard_rows=shard_rows,
        )
        if spec.shape[-1:] != (4,) or len(spec.shape) > 2 or spec.dtype.kind not in "iuf":
            raise SchemaError(
                "A BBox holds integers or floats in the shape (None, 4), (n, 4) or (4,), not "
                f"{spec.dtype.name} in {spec.shape}."
            )
        if not isinstance(format, str) or format not in BOX_FORMATS:
            raise SchemaError(f"format must be one of {BOX_FORMATS}, not {format!r}.")
        if not isinstance(normalized, bool):
            raise SchemaError(f"normalized must be True or False, not {normalized!r}.")
        self._set(format=format, normalized=normalized)
