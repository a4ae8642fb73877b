"""What a server answers to a read."""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ragzarr.format.types import Buffer, scratch
from ragzarr.storage.base import HeldBlob


class PassingError(Exception):
    """A fault that may not happen again, such as a dropped connection or a 503."""


class RefusedError(Exception):
    """A request's object is missing, or its condition does not hold."""


class _Handover(HeldBlob):
    """Fetched bytes that each have one reader, who can therefore take them without a copy."""

    __slots__ = ()

    def take(self, start: int, length: int, *, briefly: bool = False) -> tuple[memoryview, int]:
        return self._data, start - self._offset


class Reply(NamedTuple):
    data: Buffer
    start: int  # of `data` in the object. A server may send more than was asked for.
    size: int  # of the object
    token: str | None = None
    memory: memoryview | None = None  # `data`, after the bytes that align it as in the object

    def blob(self, *, shared: bool) -> HeldBlob:
        if shared or self.memory is None:
            return HeldBlob(self.data, self.start)
        return _Handover(self.memory, self.start - self.start % 16)


# What an unsatisfiable range means: the object is empty, or is a shorter version.
EMPTY = Reply(b"", 0, 0)


class RangeBody:
    """Collects a range straight into the memory that its samples will be views of."""

    def __init__(self, start: int, stop: int) -> None:
        self._start = start
        self._done = start % 16
        self._memory = scratch(self._done + stop - start)

    def add(self, piece: Buffer) -> None:
        self._memory[self._done : self._done + len(piece)] = piece
        self._done += len(piece)

    def reply(self, size: int, token: str | None) -> Reply:
        if self._done != len(self._memory):
            raise PassingError("the reply was cut short")
        return Reply(self._memory[self._start % 16 :], self._start, size, token, self._memory)


async def receive(
    read: Callable[[int], Awaitable[bytes]], content_range: str | None, token: str | None
) -> Reply:
    """Read a body, whole or a range."""
    match = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", content_range or "")
    if match is None:
        pieces = []
        while piece := await read(2**20):
            pieces.append(piece)
        data = b"".join(pieces)
        return Reply(data, 0, len(data), token)
    start, last, size = map(int, match.groups())
    body = RangeBody(start, last + 1)
    while piece := await read(2**20):
        body.add(piece)
    return body.reply(size, token)
