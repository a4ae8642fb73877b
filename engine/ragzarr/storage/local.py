"""A folder on a POSIX file system."""

import collections
import errno
import fcntl
import functools
import os
import resource
import stat
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

from ragzarr.errors import AccessError, Error, StorageError
from ragzarr.format import keys, strictjson
from ragzarr.format.types import Buffer, scratch
from ragzarr.storage.base import Blob, ChangedError, Entry, Storage

F = TypeVar("F", bound=Callable[..., Any])

_MISSING = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EXDEV)
_WRITE_BYTES, _WRITE_PIECES = 2**18, 512  # per system call; the pieces stay in the CPU's cache


def _failure(error: OSError, path: str) -> StorageError:
    kind = AccessError if isinstance(error, PermissionError) else StorageError
    failure = kind(f"Cannot use {error.filename or path}: {error.strerror or error}.")
    failure.errno = error.errno
    return failure


def _translated(method: F) -> F:
    @functools.wraps(method)
    def wrapper(self: "LocalStorage", *args: Any) -> Any:
        try:
            return method(self, *args)
        except Error:
            raise
        except OSError as error:
            raise _failure(error, self.url) from error

    return cast(F, wrapper)


class _Descriptor:
    """Closes when the last reader lets go, so that no thread reads a reused number."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.number)


class _File(Blob):
    """Reads through an open descriptor, which keeps its version even if the path is replaced."""

    __slots__ = ("__weakref__", "_descriptor", "_identity", "_path", "size")

    # The files that may hold a descriptor, oldest first, over all datasets in the process.
    _open: collections.deque[weakref.ref["_File"]] = collections.deque()  # noqa: RUF012
    _most_open = max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, 0) or 4096

    def __init__(self, path: str) -> None:
        self._path = path
        self._identity: tuple[int, int, int] | None = None
        self._descriptor: _Descriptor | None = None
        self._connect()

    def _connect(self) -> _Descriptor:
        descriptor = _Descriptor(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK))
        status = os.fstat(descriptor.number)
        identity = (status.st_ino, status.st_mtime_ns, status.st_size)
        if not stat.S_ISREG(status.st_mode) or self._identity not in (None, identity):
            raise FileNotFoundError(self._path)
        self._identity, self.size, self._descriptor = identity, status.st_size, descriptor
        self._open.append(weakref.ref(self))
        if len(self._open) > self._most_open and (oldest := self._open.popleft()()):
            oldest._descriptor = None
        return descriptor

    def _failed(self, error: OSError | None) -> StorageError:
        if error is None or isinstance(error, _MISSING):
            return ChangedError(f"{self._path} changed while it was being read.")
        return _failure(error, self._path)

    def read(self, start: int, length: int) -> Buffer:
        try:
            descriptor = self._descriptor or self._connect()
            data = os.pread(descriptor.number, length, start)
        except OSError as error:
            raise self._failed(error) from error
        if len(data) == length:
            return data
        out = scratch(length)
        self.read_into(start, out)
        return out

    def read_into(self, start: int, out: memoryview) -> None:
        try:
            descriptor = self._descriptor or self._connect()
            while (done := os.preadv(descriptor.number, (out,), start)) != len(out) and done:
                start, out = start + done, out[done:]
        except OSError as error:
            raise self._failed(error) from error
        if done != len(out):
            raise self._failed(None)


class LocalStorage(Storage):
    def __init__(self, path: str, *, durable: bool = True) -> None:
        self.url = os.path.realpath(os.path.expanduser(path))
        self._durable = durable

    def _path(self, key: str) -> str:
        return f"{self.url}/{key}" if key else self.url

    @_translated
    def get(self, key: str) -> bytes | None:
        try:
            descriptor = _Descriptor(os.open(self._path(key), os.O_RDONLY | os.O_NONBLOCK))
            size = min(os.fstat(descriptor.number).st_size, strictjson.MAX_BYTES + 1)
            with open(descriptor.number, "rb", closefd=False) as file:
                return file.read(size)
        except _MISSING:
            return None

    @_translated
    def open(self, key: str, tail: int) -> tuple[Blob, Buffer] | None:
        try:
            file = _File(self._path(key))
        except _MISSING:
            return None
        tail = min(tail, file.size)
        return file, file.read(file.size - tail, tail)

    @_translated
    def put(self, key: str, pieces: Iterable[Buffer]) -> None:
        path = self._path(key)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        number = self._in_folder(path, lambda: os.open(path, flags, 0o666))
        try:
            _write_all(number, pieces)
            # The kernel's stamp is coarse and inodes are reused; this tells versions apart.
            with suppress(PermissionError):
                os.utime(number, ns=(time.time_ns(),) * 2)
            if self._durable:
                os.fsync(number)
        except BaseException:
            with suppress(OSError):
                os.unlink(path)
            raise
        finally:
            os.close(number)

    @contextmanager
    def _temporary(self, data: bytes | None) -> Iterator[str]:
        key = keys.temporary()
        try:
            if data is not None:
                self.put(key, [data])
            yield self._path(key)
        finally:
            with suppress(OSError):
                os.unlink(self._path(key))

    @_translated
    def create(self, key: str, data: bytes) -> bool:
        path = self._path(key)
        with self._temporary(data) as temporary:
            try:
                self._in_folder(path, lambda: os.link(temporary, path))
            except FileExistsError:
                return False
            except OSError as error:
                if error.errno not in _NO_LINKS:
                    raise
                with self.exclusive():
                    if os.path.exists(path):
                        return False
                    self._in_folder(path, lambda: os.replace(temporary, path))
        return True

    @_translated
    def replace(self, key: str, data: bytes, token: str | None) -> bool:
        path = self._path(key)
        with self._temporary(data) as temporary:
            self._in_folder(path, lambda: os.replace(temporary, path))
        return True

    @_translated
    def copy(self, source: str, key: str, token: str | None) -> bool:
        """A hard link, so no bytes move, and the source outlives a half-synced rename."""
        origin, path = self._path(source), self._path(key)
        if not os.path.exists(origin):
            return False
        with self._temporary(None) as temporary:
            try:
                self._in_folder(temporary, lambda: os.link(origin, temporary))
            except OSError as error:
                if error.errno not in _NO_LINKS:
                    raise
                import shutil

                self._in_folder(temporary, lambda: shutil.copy2(origin, temporary))
                self._fsync(temporary)
            self._in_folder(path, lambda: os.replace(temporary, path))
        return True

    @_translated
    def delete(self, keys: Iterable[str]) -> None:
        """Also removes the folders that this leaves empty."""
        keys = tuple(keys)
        for key in keys:
            with suppress(*_MISSING):
                os.unlink(self._path(key))
        for folder in _folders(keys):
            with suppress(OSError):
                os.rmdir(self._path(folder))

    def list(self, folder: str = "") -> Iterator[Entry]:
        try:
            with os.scandir(self._path(folder)) as found:
                for item in found:
                    key = f"{folder}/{item.name}" if folder else item.name
                    if item.is_dir(follow_symlinks=False):
                        yield from self.list(key)
                        continue
                    with suppress(FileNotFoundError):
                        status = item.stat(follow_symlinks=False)
                        yield Entry(key, status.st_size, status.st_mtime)
        except _MISSING:
            if not folder and os.path.isfile(self.url):
                yield Entry(os.path.basename(self.url), 0, 0.0)
        except Error:
            raise
        except OSError as error:
            raise _failure(error, self.url) from error

    @_translated
    def sync(self, keys: Iterable[str]) -> None:
        if self._durable:
            for folder in _folders(keys):
                with suppress(*_MISSING):
                    self._fsync(self._path(folder))

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        number = self._lock()
        try:
            yield
        finally:
            fcntl.flock(number.number, fcntl.LOCK_UN)  # closing would leave it to a forked child

    @_translated
    def _lock(self) -> _Descriptor:
        path = self._path(keys.LOCK)
        flags = os.O_RDWR | os.O_CREAT
        descriptor = _Descriptor(self._in_folder(path, lambda: os.open(path, flags, 0o666)))
        fcntl.flock(descriptor.number, fcntl.LOCK_EX)
        return descriptor

    def _fsync(self, path: str) -> None:
        if self._durable:
            descriptor = _Descriptor(os.open(path, os.O_RDONLY))
            os.fsync(descriptor.number)

    def _in_folder(self, path: str, action: Callable[[], Any]) -> Any:
        """Run `action`, making the folder of `path` if needed. Others may prune it meanwhile."""
        for _ in range(16):
            try:
                return action()
            except FileNotFoundError:
                with suppress(FileNotFoundError):
                    self._make_folder(os.path.dirname(path))
        return action()

    def _make_folder(self, path: str) -> None:
        parent = os.path.dirname(path)
        if not os.path.exists(parent):
            self._make_folder(parent)
        with suppress(FileExistsError):
            os.mkdir(path)
        if len(path) <= len(self.url):  # `sync` reaches only the folders inside
            with suppress(PermissionError):
                self._fsync(parent)


def _folders(found: Iterable[str]) -> list[str]:
    """Every folder above the keys, innermost first, down to the dataset's own ("")."""
    nearest = {key.rpartition("/")[0] for key in found}
    above = {folder for key in nearest for folder in ("", *keys.parents(key), key)}
    return sorted(above, key=len, reverse=True)


def _write_all(number: int, pieces: Iterable[Buffer]) -> None:
    held: list[Buffer] = []
    size = 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size >= _WRITE_BYTES or len(held) >= _WRITE_PIECES:
            _write(number, held, size)
            held, size = [], 0
    if size:
        _write(number, held, size)


def _write(number: int, pieces: list[Buffer], size: int) -> None:
    done = os.writev(number, pieces)
    if done < size:
        rest = memoryview(b"".join(pieces))[done:]
        while rest:
            rest = rest[os.write(number, rest) :]
