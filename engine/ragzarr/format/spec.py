"""A tensor's declaration, with the rules that a declared and a stored one both obey."""

import math
import operator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ragzarr.errors import SchemaError
from ragzarr.format.chunks import COMPRESSIONS
from ragzarr.format.types import Shape

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
MAX_AXES = 31  # with the rows, the 32 that TensorStore allows
MAX_SIZE = 2**40  # of an axis, and rows in a dataset
MAX_CHUNK_BYTES = 2**30
MAX_SHARD_ROWS = 2**20


@dataclass(frozen=True, init=False, repr=False)
class Spec:
    """Users know this class as `ragzarr.Tensor`, where its arguments are described."""

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    max_shape: tuple[int | None, ...] | None
    compression: str | None
    optional: bool
    tile: Shape | None
    shard_rows: int | None

    def __init__(
        self,
        shape: Any,
        dtype: Any,
        *,
        max_shape: Any = None,
        compression: str | None = "auto",
        optional: bool = False,
        tile: Any = None,
        shard_rows: int | None = None,
    ) -> None:
        shape = _sizes("shape", shape, None)
        dtype = _dtype(dtype)
        if max_shape is not None:
            max_shape = _checked_max_shape(shape, _sizes("max_shape", max_shape, len(shape)))
        if not isinstance(compression, str | None) or compression not in COMPRESSIONS:
            raise SchemaError(f"compression must be one of {COMPRESSIONS}, not {compression!r}.")
        if not isinstance(optional, bool | np.bool_):
            raise SchemaError(f"optional must be True or False, not {optional!r}.")
        if tile is not None:
            tile = checked_tile(tile, len(shape), dtype.itemsize)
        if shard_rows is not None:
            shard_rows = whole_number("shard_rows", shard_rows, 1, MAX_SHARD_ROWS)
        self.__dict__.update(
            shape=shape,
            dtype=dtype,
            max_shape=max_shape,
            compression=compression,
            optional=bool(optional),
            tile=tile,
            shard_rows=shard_rows,
        )

    @property
    def ragged(self) -> bool:
        return None in self.shape

    @property
    def limits(self) -> tuple[int | None, ...]:
        """The most that each axis may hold; None where it grows as needed."""
        return self.shape if self.max_shape is None else self.max_shape

    @property
    def blank_shape(self) -> Shape:
        """The shape of a row that was never written."""
        return tuple(size or 0 for size in self.shape)

    def to_json(self) -> dict[str, Any]:
        return {**self.__dict__, "dtype": self.dtype.name}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**self.to_json(), **changes})

    def __repr__(self) -> str:
        defaults = Spec((), "bool").to_json()
        options = [
            f", {name}={value!r}"
            for name, value in self.to_json().items()
            if name not in ("shape", "dtype") and value != defaults[name]
        ]
        return f"Tensor({self.shape}, {self.dtype.name!r}{''.join(options)})"


def whole_number(what: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        number = operator.index(value)
        if least <= number <= most:
            return number
    raise SchemaError(f"{what} must be an integer from {least} to {most}, not {value!r}.")


def checked_tile(tile: Any, axes: int, itemsize: int) -> Shape:
    edges = tuple(whole_number("tile", edge, 1, MAX_SIZE) for edge in _sizes("tile", tile, axes))
    if math.prod(edges) * itemsize > MAX_CHUNK_BYTES:
        raise SchemaError(f"A tile of {edges} is over the limit of 1 GiB. Use a smaller one.")
    return edges


def _sizes(what: str, value: Any, axes: int | None) -> tuple[int | None, ...]:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, int | np.integer):
        value = (value,)
    if not isinstance(value, tuple | list):
        raise SchemaError(f"{what} must be a tuple such as (None, 4), not {value!r}.")
    if len(value) > MAX_AXES:
        raise SchemaError(f"{what} has {len(value)} axes; the limit is {MAX_AXES}.")
    if axes is not None and len(value) != axes:
        raise SchemaError(f"{what} {tuple(value)} must have {axes} axes, as shape has.")
    return tuple(
        None if size is None else whole_number(f"Axis {axis} of {what}", size, 0, MAX_SIZE)
        for axis, size in enumerate(value)
    )


def _checked_max_shape(
    shape: tuple[int | None, ...], limits: tuple[int | None, ...]
) -> tuple[int | None, ...]:
    for axis, (size, limit) in enumerate(zip(shape, limits, strict=True)):
        if size is not None and limit not in (size, None):
            raise SchemaError(
                f"shape {shape} fixes axis {axis} at {size}, but max_shape {limits} gives it "
                f"{limit}. Make them equal, or put None in shape to let the axis vary."
            )
    return tuple(limit if size is None else size for size, limit in zip(shape, limits, strict=True))


def _dtype(value: Any) -> np.dtype[Any]:
    try:
        name = None if value is None or isinstance(value, list | tuple) else np.dtype(value).name
    except (TypeError, ValueError, SyntaxError):
        name = None
    if name not in DTYPES:
        raise SchemaError(f"{value!r} is not a core Zarr dtype. Use one of: {', '.join(DTYPES)}.")
    return np.dtype(str(name))
