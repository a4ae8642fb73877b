"""A bounded local copy of byte ranges of remote objects, which processes can share.

Ranges are kept as they were fetched, so the first epoch downloads no more than it would without
a cache. They are filed under the object's version, so they are never stale. SQLite supplies the
locking between processes, and the oldest ranges make room for new ones.
"""

import hashlib
import logging
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ragzarr.errors import StorageError
from ragzarr.format.checksum import crc32c
from ragzarr.format.types import Buffer

logger = logging.getLogger(__name__)

_PIECE = 64 * 1024  # a hit reads whole pieces
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS pieces (
        age INTEGER PRIMARY KEY, version BLOB, start INTEGER, stop INTEGER, crc INTEGER, data BLOB);
    CREATE INDEX IF NOT EXISTS by_place ON pieces (version, start, stop);
"""
_OVERLAPPING = "version = ? AND start > ? AND start < ? AND stop > ? ORDER BY start"

# An SQLite connection must not cross a fork, so all are closed before one, and reopened on use.
_lock = threading.RLock()
_caches: weakref.WeakSet["DiskCache"] = weakref.WeakSet()


def _before_fork() -> None:
    _lock.acquire()
    for cache in _caches:
        cache.close()


os.register_at_fork(before=_before_fork, after_in_parent=_lock.release)
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


class DiskCache:
    """Thread-safe. After it is made, any trouble with the folder is a miss, never an error."""

    def __init__(self, folder: str, size: int) -> None:
        self._folder = os.path.abspath(os.path.expanduser(folder))
        self._path = os.path.join(self._folder, "ragzarr-cache-1.sqlite")
        self._size = size
        self._database: sqlite3.Connection | None = None
        try:
            os.makedirs(self._folder, exist_ok=True)
        except OSError as error:
            raise StorageError(f"Cannot use {folder} as a cache: {error.strerror}.") from error
        with _lock:
            _caches.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskCache, (self._folder, self._size)

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
        self._database = None

    __del__ = close

    def _connected(self) -> sqlite3.Connection:
        if self._database is None:
            os.makedirs(self._folder, exist_ok=True)
            # What a bucket keeps private stays private here.
            if not os.path.exists(self._path):
                os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._database = sqlite3.connect(
                self._path, 30, isolation_level=None, check_same_thread=False
            )
            self._database.executescript(
                "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = TRUNCATE;"
                f"PRAGMA synchronous = OFF; {_SCHEMA}"
            )
        return self._database

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        with _lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                logger.warning("The cache in %s was passed over: %s", self._folder, error)
                self.close()
                if type(error) is sqlite3.DatabaseError:  # damaged, not busy or full
                    with suppress(OSError):
                        os.unlink(self._path)

    def get(self, version: str, start: int, length: int) -> memoryview | None:
        with self._forgiving():
            database = self._connected()
            query = f"SELECT age, start, crc, data FROM pieces WHERE {_OVERLAPPING}"
            name, reached, parts = _digest(version), start, []
            for age, at, crc, data in database.execute(
                query, _around(name, start, start + length)
            ).fetchall():
                if not isinstance(data, bytes) or crc != _checksum(name, at, data):
                    database.execute("DELETE FROM pieces WHERE age = ?", (age,))
                elif at <= reached:
                    parts.append(memoryview(data)[reached - at : start + length - at])
                    reached += len(parts[-1])
            if reached == start + length:
                return memoryview(b"".join(parts))
        return None

    def put(self, version: str, start: int, data: Buffer) -> None:
        if 2 * len(data) > self._size:
            return  # it would push out most of the rest, and then itself
        name, view, stop = _digest(version), memoryview(data), start + len(data)
        with self._forgiving(), self._connected() as database:
            database.execute("BEGIN IMMEDIATE")
            query = f"SELECT start, stop FROM pieces WHERE {_OVERLAPPING}"
            held = database.execute(query, _around(name, start, stop)).fetchall()
            pieces, reached = [], start
            for low, high in [*held, (stop, stop)]:
                for at in range(reached, low, _PIECE):
                    piece = view[at - start : min(at + _PIECE, low) - start]
                    pieces.append((name, at, at + len(piece), _checksum(name, at, piece), piece))
                reached = max(reached, high)
            database.executemany("INSERT INTO pieces VALUES (NULL, ?, ?, ?, ?, ?)", pieces)
            while _used(database) > self._size:
                oldest = "DELETE FROM pieces WHERE age = (SELECT min(age) FROM pieces)"
                if not database.execute(oldest).rowcount:
                    break


def _around(name: bytes, start: int, stop: int) -> tuple[bytes, int, int, int]:
    """The values for `_OVERLAPPING`. The lower bound keeps the search of the index short."""
    return name, start - _PIECE, stop, start


def _digest(version: str) -> bytes:
    return hashlib.sha256(version.encode()).digest()[:16]


def _checksum(name: bytes, start: int, data: Buffer) -> int:
    return crc32c(data, crc32c(b"%s%d" % (name, start)))


def _used(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)
