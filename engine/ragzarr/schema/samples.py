"""Checks samples against their tensor's spec, one at a time or a batch at once."""

import operator
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ragzarr.errors import DTypeError, ShapeError
from ragzarr.format.spec import MAX_SIZE, Spec
from ragzarr.format.types import Array, Ints, Rows, Shape
from ragzarr.schema.casting import as_array, cast

# Stands for None among samples, and for a removed chunk in a write buffer.
NOTHING: Array = np.empty(0, np.uint8)

_shape_of = operator.attrgetter("shape")
_axes_of = operator.attrgetter("ndim")
_size_of = operator.attrgetter("size")
_dtype_of = operator.attrgetter("dtype")


class Batch(NamedTuple):
    """Valid samples in their tensor's dtype."""

    samples: Any  # a list, or an array with a sample along its first axis
    shapes: Ints  # zeros for None
    present: Array | None = None  # None if no sample is
    private: bool = False  # whether nobody else will change the samples
    stored: bool = False  # whether some are stored chunks in place of arrays

    def take(self, positions: Ints) -> "Batch":
        if isinstance(self.samples, np.ndarray):
            samples: Any = self.samples[positions]
        else:
            samples = list(map(self.samples.__getitem__, positions.tolist()))
        present = None if self.present is None else self.present[positions]
        return Batch(samples, self.shapes[positions], present, self.private, self.stored)


def shapes_of(samples: Sequence[Array], axes: int) -> Ints:
    """In Fortran order, in which reducing an axis is quickest."""
    if axes == 1:
        return np.fromiter(map(len, samples), np.int64, len(samples))[:, None]
    if axes == 2:  # the second axis follows from the size, which is quicker to get than a tuple
        shapes = np.empty((len(samples), 2), np.int64, "F")
        shapes[:, 0] = np.fromiter(map(len, samples), np.int64, len(samples))
        sizes = np.fromiter(map(_size_of, samples), np.int64, len(samples))
        shapes[:, 1] = sizes // np.maximum(shapes[:, 0], 1)
        empty = np.flatnonzero(shapes[:, 0] == 0)
        shapes[empty, 1] = [samples[at].shape[1] for at in empty.tolist()]
        return shapes
    flat = np.fromiter(chain.from_iterable(map(_shape_of, samples)), np.int64, len(samples) * axes)
    return np.asfortranarray(flat.reshape(len(samples), axes))


def _heights_of(values: list[Any], dtype: np.dtype[Any], width: int) -> list[int]:
    """Of those that are plainly tables of this dtype and width. One pass takes half the time."""
    kind = np.ndarray
    return [
        shape[0]
        for each in values
        if type(each) is kind
        and each.dtype is dtype
        and len(shape := each.shape) == 2
        and shape[1] == width
    ]


def is_scalar(value: Any) -> bool:
    return isinstance(value, int | float | complex) or getattr(value, "shape", None) == ()


def is_column(values: Any) -> bool:
    """Whether it is a sequence of samples, and not one value."""
    single = isinstance(values, str | bytes | bytearray | Mapping | Set) or is_scalar(values)
    return not single and isinstance(values, Iterable)


def as_column(name: str, values: Any) -> Any:
    """`values` as a list or an array with a sample along its first axis."""
    if isinstance(values, list):
        return values
    if not is_column(values):
        raise ShapeError(
            f'"{name}": expected a sequence with one sample a row, but got a '
            f"{'scalar' if is_scalar(values) else type(values).__name__}."
        )
    if not hasattr(values, "__array__"):
        return list(values)
    try:
        array = as_array(values)
    except (ShapeError, DTypeError):
        return list(values)  # the samples are checked one by one, which names the row
    return list(array) if array.dtype.kind == "O" else array


def counted(name: str, values: Any, rows: Rows) -> Any:
    if len(values) != len(rows):
        raise ShapeError(
            f'"{name}": the index selects {len(rows)} rows, but {len(values)} samples came. '
            "Give one sample a row."
        )
    return values


class Checker:
    def __init__(self, name: str, spec: Spec) -> None:
        self.name = name
        self.spec = spec
        self._dtype = spec.dtype
        self._least = np.array(spec.blank_shape, np.int64)
        self._most = np.array([MAX_SIZE if n is None else n for n in spec.limits], np.int64)
        self._admitted: set[Shape] = set()

    def _where(self, row: int) -> str:
        return f'"{self.name}" row {row}: '

    def _how_to_grow(self, wider: tuple[int | None, ...]) -> str:
        return f'call ds["{self.name}"].grow({wider})'

    def one(self, value: Any, row: int) -> Array | None:
        """The sample as an array, which may share memory with `value`."""
        if type(value) is not np.ndarray or value.dtype != self._dtype:
            if value is None:
                if self.spec.optional:
                    return None
                raise DTypeError(
                    f"{self._where(row)}got None. Give a value, or declare the tensor "
                    "with optional=True."
                )
            value = self.cast(value, row)
        if value.shape not in self._admitted:
            value = self._admit(value, row)
        return value  # type: ignore[no-any-return]

    def cast(self, value: Any, row: int) -> Array:
        try:
            return cast(value, self._dtype)
        except (DTypeError, ShapeError) as error:
            raise type(error)(f"{self._where(row)}{error}") from None

    def _admit(self, sample: Array, row: int) -> Array:
        spec, shape = self.spec, sample.shape
        if shape == (0,) and 0 in spec.blank_shape:
            return sample.reshape(spec.blank_shape)  # `[]` cannot spell (0, 4)
        where = f"{self._where(row)}shape {shape}"
        if len(shape) != len(spec.shape):
            raise ShapeError(
                f"{where} has {len(shape)} axes, but the tensor's shape {spec.shape} has "
                f"{len(spec.shape)}. Reshape the sample."
            )
        for axis, (size, fixed) in enumerate(zip(shape, spec.shape, strict=True)):
            if fixed not in (None, size):
                raise ShapeError(
                    f"{where} differs from the tensor's shape {spec.shape} on axis {axis}. "
                    "Reshape the sample."
                )
        for axis, size in enumerate(shape):
            if size > self._most[axis]:
                limits = zip(shape, spec.limits, strict=True)
                wider = tuple(limit and max(n, limit) if limit != 0 else n for n, limit in limits)
                raise ShapeError(
                    f"{where} exceeds max_shape {spec.limits} on axis {axis}. Resize the sample, "
                    f"or {self._how_to_grow(wider)}."
                )
        if len(self._admitted) < 2**14:
            self._admitted.add(shape)
        return sample

    def many(self, values: Any, rows: Rows) -> Batch:
        """Exactly one sample for each row."""
        values = counted(self.name, as_column(self.name, values), rows)
        batch = self._in_bulk(values)
        if (
            batch is not None
            and ((batch.shapes >= self._least) & (batch.shapes <= self._most)).all()
        ):
            return batch
        return self.batch_of(list(map(self.one, values, rows)))

    def _in_bulk(self, values: Any) -> Batch | None:
        """The common cases, without a Python call for each sample. None for any other."""
        axes = len(self.spec.shape)
        if isinstance(values, list):
            # Identity is the quickest test, and unpickled arrays have a dtype object of their own.
            dtype = self._dtype
            if values and type(values[0]) is np.ndarray and values[0].dtype == dtype:
                dtype = values[0].dtype
            if axes == 2 and (width := self.spec.shape[1]) is not None:
                heights = _heights_of(values, dtype, width)
                if len(heights) == len(values):
                    shapes = np.full((len(values), 2), width, np.int64, "F")
                    shapes[:, 0] = np.fromiter(heights, np.int64, len(values))
                    return Batch(values, shapes)
            kinds = set(map(type, values))
            if kinds == {np.ndarray}:
                if list(map(_dtype_of, values)).count(dtype) != len(values):
                    return None
                if set(map(_axes_of, values)) != {axes}:
                    return None
                return Batch(values, shapes_of(values, axes))
            # Mixed kinds would be promoted together, which can hide an integer that is too big.
            if axes or len(kinds) != 1 or not isinstance(values[0], int | float | np.generic):
                return None
        try:
            array = cast(values, self._dtype)
        except (DTypeError, ShapeError):
            return None
        if array.ndim != axes + 1:
            return None
        shape = np.array(array.shape[1:], np.int64)
        return Batch(array, np.broadcast_to(shape, (len(array), axes)))

    def batch_of(self, samples: list[Any], *, private: bool = False) -> Batch:
        """From what `one` returned."""
        axes = len(self.spec.shape)
        given = [each for each in samples if each is not None] if self.spec.optional else samples
        if len(given) == len(samples):
            return Batch(samples, shapes_of(samples, axes), None, private)
        present = np.array([each is not None for each in samples])
        shapes = np.zeros((len(samples), axes), np.int64)
        shapes[present] = shapes_of(given, axes)
        filled = [NOTHING if each is None else each for each in samples]
        return Batch(filled, shapes, present, private)

    def broadcast(self, scalar: Any, rows: Rows) -> Batch:
        """One scalar in every element of the rows of a fixed tensor."""
        value = self.cast(scalar, rows[0] if len(rows) else 0)
        return self.many(np.broadcast_to(value, (len(rows), *self.spec.blank_shape)), rows)


class ValueChecker(Checker):
    """For an array inside a field's value. Its caller says which field and row."""

    def __init__(self, spec: Spec) -> None:
        super().__init__("", spec)

    def _where(self, row: int) -> str:
        return ""

    def _how_to_grow(self, wider: tuple[int | None, ...]) -> str:
        return f"grow the field's max_shape to {wider}"


class ItemChecker(ValueChecker):
    """For the items of a list, whose positions stand in for rows."""

    def _where(self, row: int) -> str:
        return f"item {row}: "

    def _how_to_grow(self, wider: tuple[int | None, ...]) -> str:
        return f"declare the items with max_shape={wider}"
