"""JSON that every parser reads alike, within limits of size and nesting."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ragzarr.errors import CorruptionError, SchemaError
from ragzarr.format.checksum import crc32c

FORMAT = 1
MAX_NESTING = 64
MAX_BYTES = 256 * 2**20


class NewerFormatError(SchemaError):
    """A later release wrote this dataset."""


def plain(value: Any, depth: int = 0) -> Any:
    """A deep copy of `value` in JSON's own types. Raises ValueError if there is none."""
    if depth > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep")
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"JSON has no {value}")
    if isinstance(value, str):
        value.encode()  # refuses a lone surrogate
    if isinstance(value, int) and value.bit_length() > 4096:
        raise ValueError("it has an integer of over 4,096 bits")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if not isinstance(value, Mapping):
        raise ValueError(f"JSON has no {type(value).__name__}")
    if not all(isinstance(key, str) for key in value):
        raise ValueError("JSON's keys are text")
    return {plain(key): plain(item, depth + 1) for key, item in value.items()}


def dumps(value: Any, *, sort_keys: bool = False) -> bytes:
    return json.dumps(value, separators=(",", ":"), allow_nan=False, sort_keys=sort_keys).encode()


def loads(data: bytes) -> Any:
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES >> 20} MiB")
    return json.loads(data)


def checksum(value: Any) -> int:
    """The same for equal values, however they were spaced and ordered in a file."""
    return crc32c(dumps(value, sort_keys=True))


def check_format(number: Any, where: str) -> None:
    if type(number) is not int or number < 1:
        raise ValueError(f"{number!r} is not a format number")
    if number > FORMAT:
        raise NewerFormatError(
            f"{where} is in format {number}, which is newer than the format {FORMAT} that this "
            "release reads. Upgrade ragzarr."
        )


@contextmanager
def parsing(where: str, advice: str = "") -> Iterator[None]:
    """Report whatever is wrong with a stored document as damage to it."""
    try:
        yield
    except NewerFormatError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = str(error)[:300].rstrip(".")
        if isinstance(error, RecursionError):
            cause = "it is nested too deeply"
        elif isinstance(error, KeyError):
            cause = f"it lacks {cause}"
        raise CorruptionError(f"{where} is damaged: {cause}.{advice}") from error
