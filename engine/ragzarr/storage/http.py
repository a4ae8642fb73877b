"""`https://` and `http://`: any server of static files, read-only."""

import re
from collections.abc import Mapping
from typing import Any, NoReturn
from urllib.parse import quote, urlsplit

from ragzarr._extras import require
from ragzarr.errors import ArgumentError, ReadOnlyError
from ragzarr.storage.cache import DiskCache
from ragzarr.storage.remote import RemoteStorage
from ragzarr.storage.replies import Reply, receive


class HTTPStorage(RemoteStorage):
    writable = False

    def __init__(
        self, scheme: str, rest: str, options: Mapping[str, Any], cache: DiskCache | None
    ) -> None:
        super().__init__(scheme, rest, options, cache)
        try:
            parts = urlsplit(f"{scheme}://{rest}")
        except ValueError as error:
            raise ArgumentError(f"The URL is not valid: {error}.") from None
        path = parts.path.rstrip("/")
        # A password or a signed query goes with each request, but is never shown.
        self.url = f"{scheme}://{parts.netloc.rpartition('@')[2]}{path}"
        self._base = f"{scheme}://{parts.netloc}{path}"
        self._query = parts.query and f"?{parts.query}"

    def _connect(self) -> Any:
        require("aiohttp", "http")
        from fsspec.implementations.http import HTTPFileSystem

        return HTTPFileSystem(
            **{**self._options, "skip_instance_cache": True, "asynchronous": False}
        )

    async def _call(self, method: str, key: str, asked: dict[str, str]) -> tuple[Any, Reply] | None:
        fs = self._fs
        options = dict(fs.kwargs)
        fresh = {"Accept-Encoding": "identity", "Cache-Control": "no-cache"}
        options["headers"] = {**options.get("headers", {}), **fresh, **asked}
        url = fs.encode_url(f"{self._base}/{quote(key)}{self._query}")
        async with (await fs.set_session()).request(method, url, **options) as reply:
            if reply.status in (404, 410, 412):
                return None
            if reply.status != 416:
                reply.raise_for_status()
            return reply, await receive(
                reply.content.read, reply.headers.get("Content-Range"), None
            )

    def _classify(self, error: Exception, key: str) -> Exception:
        import aiohttp

        if isinstance(error, aiohttp.ClientResponseError):
            return self._by_status(error.status, error.message, key)
        return self._by_kind(error, key)

    async def _fetch(self, key: str, bytes_range: str | None, token: str | None) -> Reply | None:
        asked = {name: each for name, each in (("Range", bytes_range), ("If-Match", token)) if each}
        found = await self._call("GET", key, asked)
        if found is None:
            return None
        if found[0].status == 416:  # some servers refuse a suffix that is longer than the file
            return await self._fetch(key, None, token)
        return found[1]._replace(token=_token(found[0].headers, found[1].size))

    async def _head(self, key: str) -> tuple[int, str | None] | None:
        found = await self._call("HEAD", key, {})
        if found is None:
            return None
        size = int(found[0].headers.get("Content-Length", 0))
        return size, _token(found[0].headers, size)

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise ReadOnlyError(f"{self.url} can only be read, and cannot be listed.")

    put = create = replace = copy = delete = list = _refuse  # type: ignore[assignment]


def _token(headers: Mapping[str, str], size: int) -> str | None:
    """The ETag, unless it is weak, or nginx's: the size and the time, to the second only."""
    tag = headers.get("ETag")
    return None if tag is None or re.fullmatch(rf'W/.*|"[0-9a-f]{{8}}-{size:x}"', tag) else tag
