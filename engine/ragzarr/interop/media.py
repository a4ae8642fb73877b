"""Finds the field that holds every image, or every sound, from their headers."""

import io
from typing import Any

import numpy as np

from ragzarr.errors import DTypeError, NotFoundError, ShapeError, StorageError
from ragzarr.interop.files import File, SourceError
from ragzarr.schema.fields import Audio, Image
from ragzarr.schema.media import images, sounds


class NamedBytes(io.BytesIO):
    """A file's content, with a name for a field's errors to give."""

    def __init__(self, data: bytes, name: str) -> None:
        super().__init__(data)
        self.name = name


def content(file: File) -> NamedBytes:
    return NamedBytes(file.read(), file.where)


class ImageSurvey:
    read_header = staticmethod(images.header)

    def __init__(self, *, decode: bool = False) -> None:
        self._decode = decode
        self._channels: set[int] = set()
        self._formats: set[str | None] = set()
        self.dtypes: set[np.dtype[Any]] = set()

    def add(self, header: images.Header) -> None:
        self._channels.add(header.shape[2])
        self._formats.add(header.format)
        self.dtypes.add(header.dtype)

    def declare(self, *, optional: bool = False) -> Image:
        # Grey photos among colour ones become colour, so that they batch together.
        found = {3} if self._channels in ({1, 3}, set()) else self._channels
        channels = min(found) if len(found) == 1 else None
        dtype = np.result_type("uint8", *self.dtypes)
        encoding = "jpeg" if "jpeg" in self._formats else "png"
        plain = self._decode or dtype.kind != "u"
        shape = (None, None, channels)
        return Image(shape, dtype, encoding=None if plain else encoding, optional=optional)


class AudioSurvey:
    read_header = staticmethod(sounds.header)

    def __init__(self) -> None:
        self._channels: set[int] = set()
        self._dtypes: set[np.dtype[Any]] = set()
        self.rates: set[int] = set()

    def add(self, header: sounds.Header) -> None:
        self._channels.add(header.shape[1])
        self._dtypes.add(header.dtype)
        self.rates.add(header.sample_rate)

    def declare(self, *, optional: bool = False) -> Audio:
        channels = min(self._channels) if len(self._channels) == 1 else None
        rate = min(self.rates) if len(self.rates) == 1 else None
        shape = (None,) if channels == 1 else (None, channels)
        return Audio(rate, shape, np.result_type("int16", *self._dtypes), optional=optional)


def header_of(survey: ImageSurvey | AudioSurvey, file: File) -> Any:
    """The file's header, or the SourceError that says why it has none."""
    in_place = file.path == file.where
    try:
        return survey.read_header(file.path if in_place else content(file))
    except SourceError as error:
        return error
    except (DTypeError, ShapeError, NotFoundError, StorageError) as error:
        if isinstance(error, OSError) and not in_place:
            raise  # the bucket's failure, and not the file's
        return SourceError(str(error))
