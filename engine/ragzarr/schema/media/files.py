"""The ways that a file can be given: a path, its bytes, or an open binary file."""

import io
import os
import stat
from typing import IO, Any

from ragzarr.errors import DTypeError, NotFoundError, ShapeError, StorageError


class TooLargeError(ShapeError):
    """A file would decode to more than is safe."""


def is_file(value: Any) -> bool:
    return isinstance(value, str | bytes | bytearray | memoryview | os.PathLike | io.IOBase)


def label(source: Any) -> str:
    """How a message refers to it."""
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return repr(os.fsdecode(path)[:500]) if isinstance(path, str | os.PathLike) else "the file"


def open_binary(source: Any) -> IO[bytes]:
    """A seekable file that is the caller's to close. An open file is left where it was."""
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    try:
        if not isinstance(source, str | os.PathLike):
            return io.BytesIO(_rest_of(source))
        if not stat.S_ISREG(os.stat(source).st_mode):  # a pipe or a device may never end
            raise DTypeError(f"{label(source)} is not a regular file.")
        return open(source, "rb")
    except DTypeError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        hint = " For a URL, give the file's bytes." * ("://" in str(source))
        raise NotFoundError(f"there is no file {label(source)}.{hint}") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StorageError(f"{label(source)} cannot be read: {cause}.") from None


def _rest_of(file: Any) -> bytes:
    if isinstance(file, io.TextIOBase):
        raise DTypeError(f'{label(file)} is open as text. Open it with mode "rb".')
    start = file.tell() if file.seekable() else None
    data: bytes = file.read()
    if start is not None:
        file.seek(start)
    return data
