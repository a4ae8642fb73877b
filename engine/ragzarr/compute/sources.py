"""Cuts a transform's source into batches that can be sent to a worker."""

import contextlib
import io
import itertools
import os
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from ragzarr.errors import ArgumentError

T = TypeVar("T")

_SENT_BYTES = 8 * 2**20  # of items in one batch, where the driver has to hold them
_READ_BYTES = 8 * 2**20  # of a dataset's rows, that a worker reads at once
_READ_ROWS = 1024


@dataclass(frozen=True)
class Batch:
    start: int
    stop: int
    items: Iterable[Any] | None = None  # None if the worker reads them from the source itself


class Source:
    """Items in order. The driver sends them along, unless they can be read by number."""

    def __init__(self, source: Any) -> None:
        check_source(source)
        source_type = type(source)
        streams = any(each.__name__ == "IterableDataset" for each in source_type.__mro__)  # torch
        indexed = isinstance(source, Sized) and hasattr(source, "__getitem__") and not streams
        self.length = len(source) if indexed else None
        self.position = 0
        in_memory = isinstance(source, list | tuple | np.ndarray)
        # What every worker gets a copy of. pandas looks up labels unless told otherwise.
        self.shared = getattr(source, "iloc", source) if indexed and not in_memory else None
        self._indexed = source if self.shared is None else self.shared
        self._stream: Iterator[Any] = iter(()) if indexed else iter(source)
        self._ahead: list[Any] = []

    def peek(self) -> list[Any]:
        """The next item, or nothing at the end."""
        if self.length is None:
            self._ahead = self._ahead or list(itertools.islice(self._stream, 1))
            return self._ahead
        return [self._indexed[self.position]] if self.position < self.length else []

    @property
    def exhausted(self) -> bool:
        return not self.peek() if self.length is None else self.position >= self.length

    def skip(self, count: int) -> None:
        if self.length is None:
            for _ in self.draw(count):
                pass
        else:
            self.position = min(self.position + count, self.length)

    def draw(self, count: int) -> Iterator[Any]:
        """Up to `count` items, each read only when it is asked for."""
        if self.length is None:
            items: Iterator[Any] = itertools.islice(
                itertools.chain(self._drain_ahead(), self._stream), count
            )
        else:
            rows = range(self.position, min(self.position + count, self.length))
            items = read(self._indexed, rows)
        for item in items:
            self.position += 1
            yield item

    def _drain_ahead(self) -> Iterator[Any]:
        while self._ahead:
            yield self._ahead.pop()

    def batch(self, count: int) -> Batch:
        """The next `count` items, or fewer if they are large or the last."""
        start = self.position
        if self.shared is not None:
            self.skip(count)
            return Batch(start, self.position)
        items, size = [], 0
        for item in self.draw(count):
            items.append(item if self.length is not None else _detached(item))
            if (size := size + _weight(item)) >= _SENT_BYTES:
                break
        return Batch(start, self.position, items)


def check_source(source: Any) -> None:
    single = isinstance(source, str | bytes | os.PathLike | Mapping)
    if single or not (isinstance(source, Iterable) or hasattr(source, "__getitem__")):
        raise ArgumentError(
            "A transform's source is a sequence or an iterable of items, a dataset or another "
            f"transform, not a {type(source).__name__}. Open a dataset with ragzarr.open, and put "
            "a single item in a list."
        )


def read(source: Any, rows: range) -> Iterator[Any]:
    """A dataset is read in blocks, which grow while they are small."""
    if not type(source).__module__.startswith("ragzarr.") or not hasattr(source, "__getitems__"):
        yield from (source[row] for row in rows)
        return
    count = 4
    while rows:
        block, rows = source.__getitems__(list(rows[:count])), rows[count:]
        fitting = count * _READ_BYTES // max(sum(map(_weight, block)), 1)
        count = max(min(fitting, 4 * count, _READ_ROWS), 1)
        yield from block


def _weight(item: Any, depth: int = 4) -> int:
    """Roughly the memory that it holds."""
    if depth and type(item) is dict:
        return 64 + sum(_weight(each, depth - 1) for each in item.values())
    if depth and type(item) in (list, tuple) and item:
        some = item[:: -(-len(item) // 8)]
        return 64 + sum(_weight(each, depth - 1) for each in some) * len(item) // len(some)
    size = getattr(item, "nbytes", None)
    return 64 + size if isinstance(size, int) else sys.getsizeof(item)


def _detached(item: Any, depth: int = 4) -> Any:
    """A generator may reuse its buffer, or its dict, before a worker gets to the item."""
    if isinstance(item, np.ndarray | bytearray):
        return item.copy()
    if depth and type(item) is dict:
        return {key: _detached(each, depth - 1) for key, each in item.items()}
    if depth and type(item) in (list, tuple):
        return type(item)([_detached(each, depth - 1) for each in item])
    return item


def find(kind: type[T], value: object) -> list[T]:
    """The instances of `kind` that would travel with `value`, in closures too."""
    found: list[T] = []

    class Finder(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, each: object) -> Any:
            if isinstance(each, kind):
                found.append(each)
            if isinstance(each, kind | np.ndarray):
                return tuple, ()
            return super().reducer_override(each)

    with contextlib.suppress(pickle.PicklingError, TypeError):  # sending it will say why
        Finder(io.BytesIO()).dump(value)
    return found
