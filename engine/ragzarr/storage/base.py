"""What every back end provides. Keys are relative to the dataset, with "/" between parts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, TypeVar

from ragzarr.errors import StorageError
from ragzarr.format.memory import reused
from ragzarr.format.types import Buffer, scratch

T = TypeVar("T")
R = TypeVar("R")


class ChangedError(StorageError):
    """The version of an object that was being read has been replaced or removed."""


class Entry(NamedTuple):
    key: str
    size: int
    modified: float  # seconds since the epoch


class Blob(ABC):
    """One version of one object. A read gives all its bytes from that version, or ChangedError."""

    __slots__ = ()
    size: int

    @abstractmethod
    def read(self, start: int, length: int) -> Buffer: ...

    def read_into(self, start: int, out: memoryview) -> None:
        out[:] = self.read(start, len(out))

    def take(self, start: int, length: int, *, briefly: bool = False) -> tuple[memoryview, int]:
        """Memory that holds the bytes, and their offset in it, which keeps their alignment.

        They are the caller's to change and keep; if `briefly`, only until the thread's next call.
        """
        skew = start % 16
        memory = reused(skew + length) if briefly else scratch(skew + length)
        self.read_into(start, memory[skew:])
        return memory, skew

    def recognise_by(self, start: int, mark: bytes) -> None:  # noqa: B027
        """Name bytes that no other version has, for back ends without version tokens."""


class HeldBlob(Blob):
    """The bytes of an object from `offset` on, in memory."""

    __slots__ = ("_data", "_offset", "size")

    def __init__(self, data: Buffer, offset: int = 0) -> None:
        self._data = memoryview(data)
        self._offset = offset
        self.size = offset + len(data)

    def read(self, start: int, length: int) -> Buffer:
        start -= self._offset
        return self._data[start : start + length]


# `length` bytes of a blob from `start`: (blob, start, length).
Span = tuple[Blob, int, int]


class Storage(ABC):
    """A folder or a key prefix. Thread-safe, usable after a fork, and picklable.

    A missing object is None or False, never an exception. Failures raise StorageError, and
    leave it open whether a write took effect. A *token* names a version of an object, and is
    None when there is none. A write given a token returns False if the object has moved on;
    back ends that have a real `exclusive` lock may ignore tokens.
    """

    url: str  # safe to show: it has no credentials
    writable = True
    remote = False  # whether a request takes so long that it pays to overlap them

    def where(self, key: str) -> str:
        return f"{self.url}/{key}"

    def explain_absence(self) -> None:  # noqa: B027
        """Called when there is no dataset here. Raises if it knows a deeper cause."""

    @abstractmethod
    def get(self, key: str) -> bytes | None:
        """A whole small object."""

    @abstractmethod
    def open(self, key: str, tail: int) -> tuple[Blob, Buffer] | None:
        """The object's present version, and at least its last `tail` bytes (all, if fewer)."""

    def gather(self, spans: Sequence[Span]) -> Iterable[Blob]:
        """For each span, a blob that is quick to read it from. Remote ones fetch all at once."""
        return [span[0] for span in spans]

    @abstractmethod
    def put(self, key: str, pieces: Iterable[Buffer]) -> None:
        """Write a key that nobody else knows yet. Keeps no reference to the pieces."""

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Atomically write the key if it is absent. A retry may lose to its own first attempt."""

    def token(self, key: str) -> str | None:
        return None

    @abstractmethod
    def replace(self, key: str, data: bytes, token: str | None) -> bool:
        """Atomically set the key's content."""

    @abstractmethod
    def copy(self, source: str, key: str, token: str | None) -> bool:
        """Atomically give the key the source's content. False also if the source is missing."""

    def remove(self, key: str, token: str | None) -> bool:
        self.delete([key])
        return True

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Remove objects whatever their version. Missing ones are no error."""

    @abstractmethod
    def list(self, folder: str = "") -> Iterator[Entry]:
        """Every object at any depth under `folder`, in no set order."""

    def sync(self, keys: Iterable[str]) -> None:  # noqa: B027
        """Make earlier writes and removals of these keys survive a power loss."""

    def exclusive(self) -> AbstractContextManager[object]:
        """Keep other publishers out, where the back end can."""
        return nullcontext()

    def map(self, call: Callable[[T], R], items: Iterable[T], *, threads: int = 32) -> Sequence[R]:
        """Apply `call`, which does I/O, to each item: at once if that pays. Waits for them all."""
        items = tuple(items)
        if len(items) < 2 or not self.remote:
            return [call(item) for item in items]
        with ThreadPoolExecutor(min(threads, len(items)), "ragzarr") as pool:
            return tuple(pool.map(call, items))
