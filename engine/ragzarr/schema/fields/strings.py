"""`Text` and `Bytes`: one ragged tensor of uint8 each."""

from typing import Any

import numpy as np

from ragzarr.errors import DTypeError
from ragzarr.format.spec import Spec
from ragzarr.format.types import Array
from ragzarr.schema.field import Field


class _String(Field):
    max_shape: tuple[int | None, ...] | None

    def __init__(
        self,
        *,
        max_shape: Any = None,
        compression: str | None = "auto",
        optional: bool = False,
        shard_rows: int | None = None,
    ) -> None:
        spec = Spec(
            (None,),
            "uint8",
            max_shape=max_shape,
            compression=compression,
            optional=optional,
            shard_rows=shard_rows,
        )
        self._set(**vars(spec), parts={"": spec})


class Text(_String):
    """A `str` a row, stored as UTF-8. Shapes and `max_shape` count bytes."""

    kind = "text"

    def encode(self, value: Any) -> tuple[Array]:
        if not isinstance(value, str):
            hint = " Decode it, or declare Bytes()." * isinstance(value, bytes | bytearray)
            raise DTypeError(f"expected a str, but got {type(value).__name__}.{hint}")
        try:
            return (np.frombuffer(value.encode(), np.uint8),)
        except UnicodeEncodeError as error:
            raise DTypeError(
                f"character {error.start} is a lone surrogate, which UTF-8 cannot hold. Remove "
                "it, or declare Bytes()."
            ) from None

    def decode(self, *samples: Array) -> str:
        return samples[0].tobytes().decode()


class Bytes(_String):
    """A `bytes` a row."""

    kind = "bytes"

    def encode(self, value: Any) -> tuple[Array]:
        if isinstance(value, np.ndarray) and value.dtype == np.uint8:
            return (value,)
        if not isinstance(value, bytes | bytearray | memoryview):
            hint = " Encode it, or declare Text()." * isinstance(value, str)
            raise DTypeError(f"expected bytes, but got {type(value).__name__}.{hint}")
        return (np.frombuffer(bytes(value), np.uint8),)

    def decode(self, *samples: Array) -> bytes:
        return samples[0].tobytes()
