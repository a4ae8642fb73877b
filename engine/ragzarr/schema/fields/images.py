"""`Image` and `Mask`."""

from functools import cached_property
from typing import Any

import numpy as np

from ragzarr.errors import DTypeError, SchemaError, ShapeError
from ragzarr.format.spec import Spec, whole_number
from ragzarr.format.types import Array
from ragzarr.schema.casting import cast
from ragzarr.schema.field import STORAGE_OPTIONS, ArrayField
from ragzarr.schema.media import files, images
from ragzarr.schema.samples import ValueChecker

ENCODINGS = (None, "jpeg", "png")


class Image(ArrayField):
    """An image a row. Takes an array, a PIL image, a path or a file's bytes; reads as an array.

    shape: (height, width) or (height, width, channels), with None where it varies.
    encoding: None stores pixels. "jpeg" or "png" keeps a file of that format as it is, and
        stores anything else as a PNG, which loses nothing.
    quality: with "jpeg", compress what is not yet a JPEG at this quality, from 1 to 100.

    Files are turned upright by their EXIF orientation, palettes are expanded, and CMYK becomes
    RGB. Channels are added or dropped only where nothing is lost, and values are never rescaled
    to another dtype. Arrays are taken as they are.
    """

    kind = "image"
    costly = True

    encoding: str | None
    quality: int | None
    pixels: Spec  # what the decoded images obey

    def __init__(
        self,
        shape: Any = (None, None, 3),
        dtype: Any = "uint8",
        *,
        max_shape: Any = None,
        encoding: str | None = None,
        quality: int | None = None,
        compression: str | None = "auto",
        optional: bool = False,
        tile: Any = None,
        shard_rows: int | None = None,
    ) -> None:
        spec = self._declare(
            shape,
            dtype,
            max_shape=max_shape,
            compression=compression,
            optional=optional,
            tile=tile,
            shard_rows=shard_rows,
        )
        if len(spec.shape) not in (2, 3):
            raise SchemaError(
                f"An image's shape is (height, width) or (height, width, channels), not {shape}."
            )
        if not isinstance(encoding, str | None) or encoding not in ENCODINGS:
            raise SchemaError(f"encoding must be one of {ENCODINGS}, not {encoding!r}.")
        if quality is not None:
            quality = whole_number("quality", quality, 1, 100)
            if encoding != "jpeg":
                raise SchemaError('quality applies only with encoding="jpeg".')
        self._set(encoding=encoding, quality=quality, pixels=spec)
        if encoding:
            self._set(direct=False, parts=_encoded_parts(spec))

    @property
    def shape_parts(self) -> tuple[str, ...]:
        return ("/shape",) if self.encoding else ()

    @cached_property
    def _checker(self) -> ValueChecker:
        return ValueChecker(self.pixels)

    def encode(self, value: Any) -> tuple[Any, ...]:
        if files.is_file(value) or images.is_pil(value):
            with images.opened(value) as picture:
                if self._keeps_jpeg(picture):
                    blank = np.broadcast_to(self.dtype.type(0), picture.header.shape)
                    self._checked(blank)
                    picture.skim()
                    return _stored(picture.data or b"", blank)
                value = self._fitted(picture.read(), picture.label)
                if picture.data is not None and picture.format == self.encoding:
                    return _stored(picture.data, self._checked(value))
        if not self.encoding:
            return (value,)
        pixels = self._checked(value)
        return _stored(images.compress(pixels, self.quality) if pixels.size else b"", pixels)

    def _keeps_jpeg(self, picture: images.Picture) -> bool:
        """Whether the file is stored as it is, whatever its pixels are."""
        if not picture.format == self.encoding == "jpeg" or picture.data is None:
            return False
        return self.shape[2:] in ((None,), picture.header.shape[2:])

    def _checked(self, value: Any) -> Array:
        pixels = self._checker.one(value, 0)
        assert pixels is not None
        return pixels

    def _fitted(self, pixels: Array, label: str) -> Array:
        """A file's pixels with this field's channels and dtype."""
        if pixels.dtype.itemsize > self.dtype.itemsize and self.dtype.kind != "f":
            raise DTypeError(
                f"{label} has {8 * pixels.dtype.itemsize} bits a channel, which "
                f'{self.dtype.name} would cut. Declare dtype="{pixels.dtype.name}", or convert '
                "it yourself."
            )
        channels = self.shape[2] if len(self.shape) == 3 else 1
        fitted = images.with_channels(pixels, channels)
        if fitted is None:
            raise ShapeError(
                f"{label} is {images.describe_channels(pixels)}, which the shape {self.shape} "
                "cannot hold. Declare the shape (None, None, None), or convert it yourself."
            )
        return cast(fitted if len(self.shape) == 3 else fitted[..., 0], self.dtype)

    def encode_in_bulk(self, values: Any) -> Any:
        return None if self.encoding else super().encode_in_bulk(values)

    def decode(self, *samples: Array) -> Array:
        if not self.encoding:
            return samples[0]
        data, shape = samples[0], np.maximum(samples[1], self.pixels.blank_shape).tolist()
        if not data.size:
            return np.zeros(shape, self.dtype)
        with images.opened(data.tobytes(), trusted=True) as picture:
            if list(picture.header.shape[:2]) != shape[:2]:
                raise ShapeError(f"its shape is {picture.header.shape}, and not {tuple(shape)}.")
            return np.require(self._fitted(picture.read(), picture.label), None, ("C", "W"))

    def decode_to_files(self, *samples: Array) -> Any:
        return samples[0].tobytes() if self.encoding else samples[0]


def _encoded_parts(pixels: Spec) -> dict[str, Spec]:
    if pixels.dtype.name not in ("uint8", "uint16") or (*pixels.blank_shape, 0)[2] > 4:
        raise SchemaError(
            "An encoded image is uint8 or uint16 with at most 4 channels, not "
            f"{pixels.dtype.name} in {pixels.shape}. Leave encoding out."
        )
    if pixels.tile:
        raise SchemaError("An encoded image is stored whole, so it takes no tile.")
    options = {name: getattr(pixels, name) for name in STORAGE_OPTIONS}
    return {
        "/bytes": Spec((None,), "uint8", **options),
        "/shape": Spec((len(pixels.shape),), "int64", optional=pixels.optional),
    }


def _stored(data: bytes, pixels: Array) -> tuple[Array, Array]:
    return np.frombuffer(data, np.uint8), np.array(pixels.shape, np.int64)


class Mask(ArrayField):
    """A class or an instance number for each pixel. Takes what `Image` takes.

    A file's own numbers are kept: a palette is not expanded, and 1 bit gives 0 and 1.
    """

    kind = "mask"
    costly = True

    def __init__(
        self,
        shape: Any = (None, None),
        dtype: Any = "uint8",
        *,
        max_shape: Any = None,
        compression: str | None = "auto",
        optional: bool = False,
        tile: Any = None,
        shard_rows: int | None = None,
    ) -> None:
        spec = self._declare(
            shape,
            dtype,
            max_shape=max_shape,
            compression=compression,
            optional=optional,
            tile=tile,
            shard_rows=shard_rows,
        )
        if len(spec.shape) < 2 or spec.dtype.kind not in "biu":
            raise SchemaError(
                "A Mask holds bools or integers on two or more axes, not "
                f"{spec.dtype.name} in {spec.shape}."
            )

    def encode(self, value: Any) -> tuple[Any]:
        if files.is_file(value) or images.is_pil(value):
            with images.opened(value) as picture:
                value = picture.read_numbers()
            if len(self.shape) == 2 and value.shape[2] == 1:
                value = value[..., 0]
        return (value,)
