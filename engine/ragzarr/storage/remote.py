"""What S3, GCS and HTTP share: retries, versioned ranges fetched at once, and the disk cache."""

import asyncio
import collections
import logging
import random
import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from fsspec.asyn import get_loop

from ragzarr import _forking
from ragzarr.errors import AccessError, Error, StorageError
from ragzarr.format.types import Buffer
from ragzarr.storage.base import Blob, ChangedError, HeldBlob, Span, Storage
from ragzarr.storage.cache import DiskCache
from ragzarr.storage.merging import Request, merge_spans
from ragzarr.storage.replies import PassingError, RefusedError, Reply

logger = logging.getLogger(__name__)
T = TypeVar("T")

CONNECTIONS = 128

_ATTEMPTS = 6
_FIRST_WAIT = 0.1  # seconds, doubled each time: about 3 in all, which outlasts GCS's rate limit
_AHEAD_BYTES = 128 * 2**20  # fetched ahead of a reader


class RemoteBlob(Blob):
    __slots__ = ("key", "mark", "size", "storage", "token")

    def __init__(self, storage: "RemoteStorage", key: str, size: int, token: str | None) -> None:
        self.storage, self.key, self.size, self.token = storage, key, size, token
        self.mark: tuple[int, bytes] | None = None

    def read(self, start: int, length: int) -> Buffer:
        (blob,) = self.storage.gather([(self, start, length)])
        return blob.read(start, length)

    def recognise_by(self, start: int, mark: bytes) -> None:
        self.mark = start, mark

    def check(self, reply: Reply | None, start: int, stop: int) -> Reply | None:
        """The reply to a request for that range; None unless it is of this version."""
        # Some servers ignore the condition, so look at what they say they sent.
        if reply is None or reply.size != self.size or self.token not in (None, reply.token):
            return None
        if not reply.start <= start < stop <= reply.start + len(reply.data):
            raise PassingError("the reply held another range")
        return reply


class _Gone(Blob):
    __slots__ = ("where",)

    def __init__(self, where: str) -> None:
        self.where = where

    def read(self, start: int, length: int) -> Buffer:
        raise ChangedError(f"{self.where} changed while it was being read.")


class RemoteStorage(Storage):
    """Requests run on fsspec's event loop. Each process makes a client of its own."""

    remote = True
    part_bytes = 64 * 2**20  # an upload up to this size is one request; a larger one goes in parts

    def __init__(
        self, scheme: str, rest: str, options: Mapping[str, Any], cache: DiskCache | None
    ) -> None:
        self._arguments = scheme, rest, options, cache
        self._options = options
        self._cache = cache
        self._lock = _forking.Lock()
        self._clients: dict[int, Any] = {}  # by process; a parent's is kept, never closed or used

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    @abstractmethod
    def _connect(self) -> Any:
        """A new fsspec file system."""

    @abstractmethod
    async def _fetch(self, key: str, bytes_range: str | None, token: str | None) -> Reply | None:
        """One GET. None if the object, or that version of it, is not there."""

    @abstractmethod
    async def _head(self, key: str) -> tuple[int, str | None] | None:
        """The size and the token."""

    @abstractmethod
    def _classify(self, error: Exception, key: str) -> Exception:
        """A library's error as a PassingError or as one of ragzarr's."""

    def _by_status(self, status: int, detail: str, key: str) -> Exception:
        answer = f"the server answered {status} {detail}".strip()
        if status in (401, 403):
            return AccessError(
                f"Access to {self.where(key)} was denied: {answer}. Check the credentials and "
                "their permissions. Without permission to list, a missing object looks the same."
            )
        if status in (408, 409, 429, 500, 502, 503, 504):
            return PassingError(answer)
        return StorageError(f"{self.where(key)}: {answer}.")

    def _by_kind(self, error: Exception, key: str, network: tuple[type, ...] = ()) -> Exception:
        import aiohttp

        # A library's own message may quote a signed URL.
        cause = re.sub(r"\?\S+|(?<=//)[^/\s]+@", "", str(error)) or type(error).__name__
        if isinstance(error, (*network, aiohttp.ClientError, OSError)):
            return PassingError(f"the endpoint could not be reached, or hung up ({cause})")
        return StorageError(f"{self.where(key)}: {cause}")

    @property
    def _fs(self) -> Any:
        if _forking.generation not in self._clients:
            with self._lock.held:
                if _forking.generation not in self._clients:
                    self._clients[_forking.generation] = self._connect()
        return self._clients[_forking.generation]

    def _submit(self, make: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        try:
            _ = self._fs  # connecting may block, so not on the event loop
        except Error:
            raise
        except Exception as error:
            raise StorageError(f"Cannot connect to {self.url}: {error}") from error
        return asyncio.run_coroutine_threadsafe(make(), get_loop())

    def _run(self, key: str, request: Callable[[], Awaitable[T]]) -> T:
        return self._submit(lambda: self._retrying(key, request)).result()

    async def _retrying(self, key: str, request: Callable[[], Awaitable[T]]) -> T:
        for attempt in range(_ATTEMPTS):
            if attempt:
                await asyncio.sleep(_FIRST_WAIT * 2 ** (attempt - 1) * random.uniform(0.5, 1.5))
            try:
                return await request()
            except (Error, RefusedError):
                raise
            except Exception as error:
                cause = error
                fault = error if isinstance(error, PassingError) else self._classify(error, key)
                if not isinstance(fault, PassingError):
                    raise fault from error
                logger.debug("Attempt %d at %s failed: %s", attempt + 1, self.where(key), fault)
        raise StorageError(f"{self.where(key)}: {fault}, {_ATTEMPTS} times in a row.") from cause

    def get(self, key: str) -> bytes | None:
        reply = self._run(key, lambda: self._fetch(key, None, None))
        return None if reply is None else bytes(reply.data)

    def token(self, key: str) -> str | None:
        found = self._run(key, lambda: self._head(key))
        return None if found is None else found[1]

    def open(self, key: str, tail: int) -> tuple[Blob, Buffer] | None:
        if self._cache is not None:  # asking for the version alone lets the cache serve the rest
            found = self._run(key, lambda: self._head(key))
            if found is None:
                return None
            blob, length = RemoteBlob(self, key, *found), min(tail, found[0])
            try:
                if blob.token is not None and length:
                    return blob, blob.read(blob.size - length, length)
            except ChangedError:
                pass
        reply = self._run(key, lambda: self._fetch(key, f"bytes=-{tail}", None))
        return (
            None if reply is None else (RemoteBlob(self, key, reply.size, reply.token), reply.data)
        )

    def gather(self, spans: Sequence[Span]) -> Iterable[Blob]:
        ready: list[Blob | None] = [self._at_hand(*span) for span in spans]
        wanted = [position for position, blob in enumerate(ready) if blob is None]
        # A gap may be in the cache already, which is there to save downloads.
        frugal = self._cache is not None
        requests, which = merge_spans([spans[position] for position in wanted], frugal=frugal)
        return self._deliver(ready, requests, which)

    def _at_hand(self, blob: Blob, start: int, length: int) -> Blob | None:
        if not isinstance(blob, RemoteBlob):
            return blob
        if self._cache is None or blob.token is None:
            return None
        data = self._cache.get(self._version(blob), start, length)
        return None if data is None else HeldBlob(data, start)

    def _version(self, blob: RemoteBlob) -> str:
        return f"{self.where(blob.key)}\n{blob.token}\n{blob.size}"

    def _deliver(
        self, ready: list[Blob | None], requests: list[Request], which: list[int]
    ) -> Iterator[Blob]:
        """`requests` are in the order of first need, and `which` gives each absent span's."""
        uses = collections.Counter(which)
        futures: dict[int, Future[Blob]] = {}
        arrived: dict[int, Blob] = {}
        sent = ahead = 0
        needed = iter(which)
        try:
            for blob in ready:
                if blob is None:
                    number = next(needed)
                    while sent < len(requests) and (
                        sent <= number or (ahead < _AHEAD_BYTES and len(futures) < 4 * CONNECTIONS)
                    ):
                        futures[sent] = self._start(requests[sent])
                        ahead += requests[sent].stop - requests[sent].start
                        sent += 1
                    if number not in arrived:
                        arrived[number] = self._keep(requests[number], futures.pop(number).result())
                        ahead -= requests[number].stop - requests[number].start
                    uses[number] -= 1
                    blob = arrived[number] if uses[number] else arrived.pop(number)
                yield blob
        finally:
            for future in futures.values():
                future.cancel()

    def _start(self, request: Request) -> Future[Blob]:
        blob = request.blob
        assert isinstance(blob, RemoteBlob)
        # In the cache, the few extra bytes close the gap to the next chunk.
        stop = min(request.stop + (16 if self._cache else 0), blob.size)
        return self._start_range(blob, request.start, stop, request.shared)

    def _start_range(self, blob: RemoteBlob, start: int, stop: int, shared: bool) -> Future[Blob]:
        fetch = partial(self._range, blob, start, stop, shared)
        return self._submit(partial(self._retrying, blob.key, fetch))

    async def _range(self, blob: RemoteBlob, start: int, stop: int, shared: bool) -> Blob:
        reply = await self._exact(blob, start, stop)
        if reply and blob.token is None and blob.mark is not None and blob.mark[1]:
            at, mark = blob.mark  # versions never return, so the same mark means no change
            again = await self._exact(blob, at, at + len(mark))
            if not again or again.blob(shared=True).read(at, len(mark)) != mark:
                reply = None
        return reply.blob(shared=shared) if reply else _Gone(self.where(blob.key))

    async def _exact(self, blob: RemoteBlob, start: int, stop: int) -> Reply | None:
        reply = await self._fetch(blob.key, f"bytes={start}-{stop - 1}", blob.token)
        return blob.check(reply, start, stop)

    def _keep(self, request: Request, fetched: Blob) -> Blob:
        blob = request.blob
        assert isinstance(blob, RemoteBlob)
        if self._cache is not None and blob.token is not None and isinstance(fetched, HeldBlob):
            data = fetched.read(request.start, fetched.size - request.start)
            self._cache.put(self._version(blob), request.start, data)
        return fetched
