"""What S3 and GCS share: a bucket and a prefix, conditional writes, and paged listings."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ragzarr.errors import ArgumentError, NotFoundError
from ragzarr.format.types import Buffer
from ragzarr.storage.base import Entry
from ragzarr.storage.cache import DiskCache
from ragzarr.storage.remote import RemoteStorage
from ragzarr.storage.replies import RefusedError


class BucketStorage(RemoteStorage):
    def __init__(
        self, scheme: str, rest: str, options: Mapping[str, Any], cache: DiskCache | None
    ) -> None:
        super().__init__(scheme, rest, options, cache)
        self._bucket, *parts = rest.split("/")
        if not self._bucket or "@" in self._bucket or ":" in self._bucket:
            raise ArgumentError(
                f"The URL must look like {scheme}://bucket/path. Credentials go in storage_options."
            )
        self._prefix = "".join(f"{part}/" for part in parts if part)
        self.url = f"{scheme}://{self._bucket}/{self._prefix}".rstrip("/")

    def _name(self, key: str) -> str:
        return self._prefix + key

    def _folder(self, folder: str) -> str:
        return self._name(f"{folder}/" if folder else "")

    def _no_bucket(self) -> NotFoundError:
        return NotFoundError(f'The bucket "{self._bucket}" does not exist. Create it first.')

    # Each of the three raises RefusedError. A token of None asks that there be no object.

    @abstractmethod
    def _write(self, key: str, data: bytes, token: str | None) -> None: ...

    @abstractmethod
    def _copy(self, source: str, key: str, token: str | None) -> None: ...

    @abstractmethod
    def _remove(self, key: str, token: str) -> None: ...

    @abstractmethod
    def _page(self, folder: str, cursor: str | None) -> tuple[Iterator[Entry], str | None]:
        """Entries by their full names, and the cursor of the next page."""

    def create(self, key: str, data: bytes) -> bool:
        return _accepted(self._write, key, data, None)

    def replace(self, key: str, data: bytes, token: str | None) -> bool:
        return _accepted(self._write, key, data, token)

    def copy(self, source: str, key: str, token: str | None) -> bool:
        return _accepted(self._copy, source, key, token)

    def remove(self, key: str, token: str | None) -> bool:
        # Some stores ignore a condition on a delete. Looking first narrows that to one request.
        return token is None or (self.token(key) == token and _accepted(self._remove, key, token))

    def list(self, folder: str = "") -> Iterator[Entry]:
        cursor = None
        while True:
            entries, cursor = self._page(folder, cursor)
            for entry in entries:
                if not entry.key.endswith("/"):  # consoles make these to stand for folders
                    yield entry._replace(key=entry.key.removeprefix(self._prefix))
            if not cursor:
                return


def _accepted(request: Callable[..., None], *arguments: Any) -> bool:
    try:
        request(*arguments)
    except RefusedError:
        return False
    return True


def in_parts(pieces: Iterable[Buffer], size: int) -> Iterator[tuple[bytes, bool]]:
    """(bytes, whether they are the last): parts of exactly `size`, then one of up to that."""
    held: list[Buffer] = []
    room = size
    for piece in pieces:
        while len(piece) > room:
            view = memoryview(piece)
            yield b"".join([*held, view[:room]]), False
            held, piece, room = [], view[room:], size
        held.append(piece)
        room -= len(piece)
    yield b"".join(held), True
