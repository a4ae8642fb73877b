"""Sound files, through soundfile."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ragzarr import _extras
from ragzarr.errors import DTypeError
from ragzarr.format.types import Array
from ragzarr.schema.casting import cast
from ragzarr.schema.media import files

DTYPES = ("int16", "int32", "float32", "float64")
SUFFIXES = (
    ".aif",
    ".aifc",
    ".aiff",
    ".au",
    ".caf",
    ".flac",
    ".mp3",
    ".oga",
    ".ogg",
    ".opus",
    ".w64",
    ".wav",
)
MAX_VALUES = 2**30  # frames times channels: over three hours of stereo at 44.1 kHz

# Bits of an integer sample by subtype, where that is not 16.
_WIDE = {"PCM_24": 24, "PCM_32": 32, "ALAC_20": 20, "ALAC_24": 24, "ALAC_32": 32, "DWVW_24": 24}
_FLOAT32 = ("FLOAT", "VORBIS", "OPUS", "MPEG_LAYER_I", "MPEG_LAYER_II", "MPEG_LAYER_III")
_BITS_HELD = {"int16": 16, "int32": 32, "float32": 24, "float64": 53}
_BLOCK_VALUES = 2**22
_WRONG_SIZE = re.compile(r"(?:data|SSND|Data Size|Riff size|riff) +: (\d+) \(should be (\d+)\)")


class Header(NamedTuple):
    shape: tuple[int, int]  # frames, channels
    dtype: np.dtype[Any]  # the narrowest of DTYPES that holds the samples as they are
    sample_rate: int


class Sound:
    def __init__(self, file: Any, label: str) -> None:
        self._file, self.label = file, label
        self._bits = _WIDE.get(file.subtype, 16)
        if file.subtype == "DOUBLE" or file.subtype in _FLOAT32:
            dtype = "float64" if file.subtype == "DOUBLE" else "float32"
        else:
            dtype = "int32" if self._bits > 16 else "int16"
        self.header = Header((file.frames, file.channels), np.dtype(dtype), file.samplerate)

    def read(self, dtype: np.dtype[Any]) -> Array:
        """(frames, channels), scaled to the full range of `dtype`. Refuses to drop bits."""
        own = self.header.dtype
        if own.kind == "f" and dtype.kind == "f":
            return cast(self._frames(own), dtype)
        if own.kind == "f" or self._bits > _BITS_HELD[dtype.name]:
            wider = own.name if dtype.kind == "i" else "float64"
            raise DTypeError(
                f"{self.label} has {self._file.subtype} samples, which {dtype.name} cannot hold. "
                f'Declare dtype="{wider}", or convert it yourself.'
            )
        return self._frames(dtype)

    def _frames(self, dtype: np.dtype[Any]) -> Array:
        """In blocks, so that memory follows what the file holds and not what it claims."""
        frames, channels = self.header.shape
        if frames * channels > MAX_VALUES:
            raise files.TooLargeError(
                f"{self.label} claims {frames} frames of {channels} channels, over the limit of "
                f"{MAX_VALUES} values for a file. Split it, or give an array."
            )
        step = _BLOCK_VALUES // channels
        blocks = [self._file.read(step, dtype.name, always_2d=True)]
        while len(blocks[-1]) == step:
            blocks.append(self._file.read(step, dtype.name, always_2d=True))
        found: Array = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        estimated = self._file.format == "MP3"
        if (len(found) < frames and not estimated) or _is_cut(self._file.extra_info):
            raise DTypeError(f"{self.label} is cut short: it ends after {len(found)} frames.")
        return found


def _is_cut(log: str) -> bool:
    """libsndfile reads what is left of a cut file, and only notes it in its log."""
    if "Ogg : File ended unexpectedly" in log:
        return True
    # A program that writes to a pipe cannot know the size, and puts a number near 2 or 4 GiB.
    sizes = [(int(claimed), int(found)) for claimed, found in _WRONG_SIZE.findall(log)]
    return any(found < claimed and not 0x7F000000 <= claimed < 2**32 for claimed, found in sizes)


@contextmanager
def opened(source: Any) -> Iterator[Sound]:
    soundfile, label = _extras.require("soundfile", "audio"), files.label(source)
    with files.open_binary(source) as stream:
        try:
            # By descriptor where there is one: that is quicker, and the name cannot mislead.
            handle = stream.fileno() if hasattr(stream, "raw") else stream
            with soundfile.SoundFile(handle, closefd=False) as file:
                yield Sound(file, label)
        except soundfile.SoundFileError as error:
            cause = getattr(error, "error_string", error)
            raise DTypeError(f"{label} is not a readable sound: {cause}") from None


def is_named_as_one(path: Any) -> bool:
    return os.fsdecode(path).lower().endswith(SUFFIXES)


def header(source: Any) -> Header:
    """Of a path, bytes or an open file. Decodes nothing."""
    with opened(source) as sound:
        return sound.header
