"""Image files, through Pillow, and through imagecodecs for colour of 16 bits a channel."""

import io
import logging
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import IO, Any, NamedTuple

import numpy as np

from ragzarr import _extras
from ragzarr.errors import DTypeError, Error, ShapeError
from ragzarr.format.types import Array
from ragzarr.schema.media import files

# Those whose depth can be told. Pillow knows more, but cuts some to 8 bits without a word, and
# starts another program for EPS.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM")

_ORIENTATION, _BITS_PER_SAMPLE, _PHOTOMETRIC, _PLANAR = 274, 258, 262, 284
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_CHANNELS = {1: "grey", 2: "grey with transparency", 3: "colour", 4: "colour with transparency"}
_JPEG_EDGE = 65500


class Header(NamedTuple):
    shape: tuple[int, int, int]  # height, width and channels, once upright and expanded
    dtype: np.dtype[Any]
    format: str | None  # "jpeg", "png" and so on


class Picture:
    """An open image. Reading gives (height, width, channels), which may be read-only."""

    def __init__(self, image: Any, stream: IO[bytes] | None, label: str) -> None:
        self._image, self._stream, self.label = image, stream, label
        self.format: str | None = (image.format or "").lower().replace("mpo", "jpeg") or None
        self._bits, self._stored_channels = self._depth()

    @cached_property
    def data(self) -> bytes | None:
        """The file's bytes, if it came from one."""
        if self._stream is None:
            return None
        self._stream.seek(0)
        return self._stream.read()

    def _depth(self) -> tuple[int, int]:
        """Bits a channel, and channels, as the file has them. Pillow's mode can have fewer."""
        image, bands = self._image, len(self._image.getbands())
        if self._stream is not None and self.format == "png":
            self._stream.seek(24)
            bits, colour = self._stream.read(2)
            return bits, 2 if colour == 4 else bands
        if self._stream is not None and self.format == "tiff":
            return int(np.max(image.tag_v2.get(_BITS_PER_SAMPLE, 1))), bands
        if self._stream is not None and self.format == "ppm" and image.mode != "F":
            arguments = image.tile[0].args
            deep = image.mode == "I" or (isinstance(arguments, tuple) and arguments[-1] > 255)
            return 16 if deep else 8, bands
        return 8, bands

    @property
    def _deep_colour(self) -> bool:
        return self._bits > 8 and self._stored_channels > 1

    @cached_property
    def _orientation(self) -> int:
        image = self._image
        if self.format == "png" and "exif" not in image.info and b"eXIf" in (self.data or b""):
            image.load()  # it lies behind the pixels
        try:
            # A PNG's own `getexif` would always decode them.
            found = sys.modules["PIL.Image"].Image.getexif(image).get(_ORIENTATION)
        except (OSError, SyntaxError, ValueError, TypeError, UserWarning, struct.error):
            return 1  # as viewers treat damaged EXIF
        return found if isinstance(found, int) and 1 <= found <= 8 else 1

    @cached_property
    def header(self) -> Header:
        image = self._image
        width, height = image.size
        if self.format != "tiff" and self._orientation > 4:  # Pillow turns a TIFF by itself
            width, height = height, width
        if image.mode == "F":
            dtype = "float32"
        elif image.mode == "I" and self.format != "ppm":
            dtype = "int32"
        else:
            dtype = "uint16" if self._bits > 8 or image.mode.startswith("I;16") else "uint8"
        grey = image.mode[0] in "1IF" or image.mode in ("L", "LA", "La")
        colours = 1 if grey or (self._stored_channels == 2 and image.mode != "PA") else 3
        shape = (height, width, colours + bool(image.has_transparency_data))
        return Header(shape, np.dtype(dtype), self.format)

    def read(self) -> Array:
        header, image = self.header, self._image
        channels = header.shape[2]
        if self._deep_colour:
            return _upright(self._read_deep(), self._orientation)
        if header.dtype != np.uint8 or (image.mode in ("1", "L") and channels == 2):
            pixels = self._read_grey()
        else:
            mode = _MODES[channels]
            pixels = np.asarray(image if image.mode == mode else image.convert(mode))
        return self._turned(pixels)

    def skim(self) -> None:
        """Find damage in a JPEG by decoding it at an eighth of its size. `read` cannot follow."""
        self._image.draft(None, (1, 1))
        self._image.load()

    def _read_grey(self) -> Array:
        """With the one value that the file calls transparent, which Pillow fails to scale."""
        image = self._image
        pixels = np.asarray(image.convert("L") if image.mode == "1" else image)
        pixels = pixels.astype(self.header.dtype, copy=False)
        if self.header.shape[2] == 1:
            return pixels
        key, most = image.info["transparency"], np.iinfo(pixels.dtype).max
        if self._bits in (2, 4):
            key *= 255 // (2**self._bits - 1)
        return np.stack([pixels, np.where(pixels == key, 0, most).astype(pixels.dtype)], axis=-1)

    def _read_deep(self) -> Array:
        tags = self._image.tag_v2 if self.format == "tiff" else {}
        if self.format == "ppm" or tags.get(_PHOTOMETRIC, 2) != 2:
            raise DTypeError(
                f"{self.label} has {self._bits} bits a channel, which can be read only from a "
                "PNG or an RGB TIFF. Convert it, or give an array."
            )
        codecs = _extras.require("imagecodecs", "image")
        logging.getLogger("imagecodecs").addFilter(_matters)
        pixels: Array = (codecs.tiff_decode if tags else codecs.png_decode)(self.data)
        pixels = np.moveaxis(pixels, 0, -1) if tags.get(_PLANAR) == 2 else pixels
        return pixels[..., : self.header.shape[2]]

    def read_numbers(self) -> Array:
        """What the file stores for each pixel: a palette's indices, and few bits unscaled."""
        if self._deep_colour:
            return self.read()
        pixels = np.asarray(self._image)
        if self._image.mode == "1":
            pixels = pixels.view(np.uint8) != 0  # Pillow's True is 255
        elif self._image.mode == "L" and self._bits in (2, 4):
            pixels = pixels // (255 // (2**self._bits - 1))
        return self._turned(pixels)

    def _turned(self, pixels: Array) -> Array:
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels
        return pixels if self.format == "tiff" else _upright(pixels, self._orientation)


def _upright(pixels: Array, orientation: int) -> Array:
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels


def is_pil(value: Any) -> bool:
    module = sys.modules.get("PIL.Image")
    return isinstance(value, getattr(module, "Image", ()))


def _file_behind(image: Any) -> bytes | None:
    """The bytes of a PIL image that is still as `open` left it, and so equals its file."""
    file = getattr(image, "fp", None)
    untouched = file and getattr(image, "tile", None) and not image.decoderconfig
    if not untouched or image.format not in FORMATS or getattr(image, "is_animated", False):
        return None
    assert file is not None
    place = file.tell()
    file.seek(0)
    data: bytes = file.read()
    file.seek(place)
    return data


@contextmanager
def opened(source: Any, *, trusted: bool = False) -> Iterator[Picture]:
    """Of a PIL image, a path, bytes or an open file. `trusted` skips a PNG's own checksums."""
    pil = _extras.require("PIL.Image", "image")
    label = files.label(getattr(source, "filename", None) or source)
    with _explained(pil, label), ExitStack() as stack:
        if is_pil(source):
            data = _file_behind(source)
            if data is None:
                source.load()
                yield Picture(source, None, "the image")
                return
            source = data
        stream = stack.enter_context(files.open_binary(source))
        image = pil.open(stream, formats=FORMATS)
        if image.format == "PNG" and not trusted:
            image.verify()
            image = pil.open(stream, formats=FORMATS)
        # The further frames of a camera's JPEG are previews and depth maps.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise ShapeError(
                f"{label} has several frames. Give one as a PIL image, or all of them to a "
                "List(Image())."
            )
        image.decodermaxblock = 2**22  # each block takes the GIL again, which stalls threads
        yield Picture(image, stream, label)


@contextmanager
def _explained(pil: Any, label: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except (pil.DecompressionBombError, pil.DecompressionBombWarning) as error:
        raise files.TooLargeError(
            f"{label} is too large to decode safely: {error} If you trust it, raise "
            "PIL.Image.MAX_IMAGE_PIXELS."
        ) from None
    except pil.UnidentifiedImageError:
        raise DTypeError(
            f"{label} is not a readable image. The formats are {', '.join(FORMATS)}; give any "
            "other as a PIL image or an array."
        ) from None
    except Exception as error:  # decoders raise a dozen types on damaged input
        raise DTypeError(f"{label} is a damaged image: {str(error).rstrip('.')}.") from error


def header(source: Any) -> Header:
    """What `read` would give, without decoding."""
    with opened(source, trusted=True) as picture:
        return picture.header


def read(source: Any) -> Array:
    with opened(source) as picture:
        return picture.read()


def describe_channels(pixels: Array) -> str:
    return _CHANNELS[pixels.shape[2]]


def with_channels(pixels: Array, channels: int | None) -> Array | None:
    """The same picture in so many channels, or None if that would lose something."""
    own = pixels.shape[2]
    if channels in (None, own):
        return pixels
    if channels not in _MODES:
        return None
    opaque = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
    colour, alpha = (pixels[..., :-1], pixels[..., -1:]) if own in (2, 4) else (pixels, None)
    if channels < 3 and (colour != colour[..., :1]).any():
        return None
    colour = colour[..., :1] if channels < 3 else np.broadcast_to(colour, (*pixels.shape[:2], 3))
    if channels in (1, 3):
        return colour if alpha is None or (alpha == opaque).all() else None
    if alpha is None:
        alpha = np.full_like(pixels[..., :1], opaque)
    return np.concatenate([colour, alpha], axis=-1)


def compress(pixels: Array, quality: int | None) -> bytes:
    """A JPEG if there is a quality and JPEG can hold the image, else a PNG."""
    pixels = np.ascontiguousarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if channels not in _MODES:
        raise ShapeError(f"an encoded image has at most 4 channels, not {channels}.")
    pil = _extras.require("PIL.Image", "image")
    if pil.MAX_IMAGE_PIXELS and pixels.shape[0] * pixels.shape[1] > 2 * pil.MAX_IMAGE_PIXELS:
        raise files.TooLargeError(
            f"an image of shape {pixels.shape} would be too large to decode safely. Leave "
            "encoding out, or raise PIL.Image.MAX_IMAGE_PIXELS."
        )
    if pixels.dtype != np.uint8 and channels > 1:
        return bytes(_extras.require("imagecodecs", "image").png_encode(pixels))
    image, out = pil.fromarray(pixels), io.BytesIO()
    if quality and image.mode in ("L", "RGB") and max(image.size) <= _JPEG_EDGE:
        image.save(out, "JPEG", quality=quality)
    else:
        image.save(out, "PNG", compress_level=3)
    return out.getvalue()


def _matters(record: logging.LogRecord) -> bool:
    """libpng warns of each interlaced file, and then decodes it rightly."""
    return "Interlace handling should be turned on" not in record.getMessage()
