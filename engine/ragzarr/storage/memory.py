"""`memory://`: fsspec's in-process file system, so that other Zarr readers see the same objects."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from multiprocessing.reduction import ForkingPickler
from typing import Any

from fsspec.implementations.memory import MemoryFile, MemoryFileSystem

from ragzarr import _forking
from ragzarr.format import keys
from ragzarr.format.types import Buffer
from ragzarr.storage.base import Blob, Entry, HeldBlob, Storage

_publishing = _forking.Lock()


class MemoryStorage(Storage):
    def __init__(self, path: str) -> None:
        self._root = "/" + path.strip("/")
        self.url = f"memory:/{self._root}"

    def _path(self, key: str) -> str:
        return f"{self._root.rstrip('/')}/{key}"

    def _file(self, key: str, data: bytes) -> Any:
        return MemoryFile(MemoryFileSystem(), self._path(key), data)

    def get(self, key: str) -> bytes | None:
        file = MemoryFileSystem.store.get(self._path(key))
        return None if file is None else bytes(file.getvalue())

    def open(self, key: str, tail: int) -> tuple[Blob, Buffer] | None:
        data = self.get(key)
        return None if data is None else (HeldBlob(data), memoryview(data)[-tail:])

    def put(self, key: str, pieces: Iterable[Buffer]) -> None:
        MemoryFileSystem.store[self._path(key)] = self._file(key, b"".join(pieces))

    def create(self, key: str, data: bytes) -> bool:
        file = self._file(key, data)
        return MemoryFileSystem.store.setdefault(self._path(key), file) is file

    def replace(self, key: str, data: bytes, token: str | None) -> bool:
        self.put(key, [data])
        return True

    def copy(self, source: str, key: str, token: str | None) -> bool:
        data = self.get(source)
        return data is not None and self.replace(key, data, token)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            MemoryFileSystem.store.pop(self._path(key), None)

    def list(self, folder: str = "") -> Iterator[Entry]:
        prefix = self._path(f"{folder}/" if folder else "")
        for path, file in MemoryFileSystem.store.copy().items():
            if path.startswith(prefix):
                key = path.removeprefix(self._path(""))
                yield Entry(key, len(file.getvalue()), file.modified.timestamp())

    def exclusive(self) -> AbstractContextManager[object]:
        return _publishing.held


def _with_contents(storage: MemoryStorage) -> tuple[Any, ...]:
    """A spawned worker shares no memory, so multiprocessing sends it a copy, as a fork has."""
    with storage.exclusive():
        contents = {entry.key: storage.get(entry.key) for entry in storage.list()}
    return _restore, (storage.url, {key: data for key, data in contents.items() if data})


def _restore(url: str, contents: dict[str, bytes]) -> MemoryStorage:
    storage = MemoryStorage(url.removeprefix("memory://"))
    # A process that has this history already, such as the sender, keeps its own state.
    newest = max(filter(keys.parse_record, contents), default=keys.ROOT)
    if storage.get(newest) != contents.get(newest):
        storage.delete([entry.key for entry in storage.list(keys.LOG)])
        for key, data in contents.items():
            storage.put(key, [data])
    return storage


ForkingPickler.register(MemoryStorage, _with_contents)
