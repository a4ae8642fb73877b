"""`gs://`, by the JSON API over gcsfs's session and credentials. A token is a generation."""

import io
import json
import secrets
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

from ragzarr._extras import require
from ragzarr.errors import AccessError, StorageError
from ragzarr.format.types import Buffer
from ragzarr.storage.base import Entry
from ragzarr.storage.bucket import BucketStorage, in_parts
from ragzarr.storage.replies import EMPTY, RefusedError, Reply, receive

_BINARY = {"Content-Type": "application/octet-stream"}
_JSON = {"Content-Type": "application/json"}


class _Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: Reply

    def json(self) -> Any:
        return json.loads(bytes(self.body.data))


class _StatusError(Exception):
    """(the status, the server's message)."""


class GCSStorage(BucketStorage):
    def _connect(self) -> Any:
        gcsfs = require("gcsfs.core", "gcs")
        fixed = {"use_listings_cache": False, "skip_instance_cache": True, "asynchronous": False}
        return gcsfs.GCSFileSystem(**{**self._options, **fixed})

    def _object(self, key: str) -> str:
        return f"b/{self._bucket}/o/{quote(self._name(key), safe='')}"

    async def _call(
        self, method: str, path: str, headers: Any = None, data: Any = None, **query: Any
    ) -> _Answer:
        # gcsfs's own request method hides the status, and retries for half a minute.
        fs = self._fs
        await fs._set_session()
        async with fs.session.request(
            method,
            path if "://" in path else f"{fs.base}{path}",
            params=fs._get_params(query),
            headers=fs._get_headers(headers),
            data=data,
            timeout=fs.requests_timeout or 300,
            allow_redirects=False,  # 308 acknowledges a part of an upload
        ) as reply:
            names = ("Content-Range", "X-Goog-Generation")
            body = await receive(reply.content.read, *map(reply.headers.get, names))
        if reply.status == 404 and b"bucket does not exist" in body.data:
            raise self._no_bucket()
        if reply.status in (404, 412):
            raise RefusedError(reply.status)
        if reply.status >= 300 and reply.status not in (308, 416):
            raise _StatusError(reply.status, reply.reason or "")
        return _Answer(reply.status, reply.headers, body)

    def _classify(self, error: Exception, key: str) -> Exception:
        from google.auth.exceptions import GoogleAuthError, TransportError

        if isinstance(error, _StatusError):
            return self._by_status(error.args[0], error.args[1], key)
        if isinstance(error, GoogleAuthError) and not isinstance(error, TransportError):
            return AccessError(f"The credentials for {self.url} do not work: {error}")
        return self._by_kind(error, key, (TransportError,))

    def explain_absence(self) -> None:
        # Servers may answer alike for a missing object and a missing bucket.
        with suppress(AccessError):
            self._page("zarr.json", None)

    def _do(self, key: str, method: str, path: str, *rest: Any, **query: Any) -> _Answer:
        return self._run(key, partial(self._call, method, path, *rest, **query))

    async def _fetch(self, key: str, bytes_range: str | None, token: str | None) -> Reply | None:
        url = f"{self._fs._location}/download/storage/v1/{self._object(key)}"
        asked = {"Range": bytes_range} if bytes_range else None
        try:
            answer = await self._call("GET", url, asked, alt="media", ifGenerationMatch=token)
        except RefusedError:
            return None
        return EMPTY if answer.status == 416 else answer.body

    async def _head(self, key: str) -> tuple[int, str | None] | None:
        try:
            found = (await self._call("GET", self._object(key))).json()
        except RefusedError:
            return None
        return int(found["size"]), str(found["generation"])

    def _upload(self, key: str, data: bytes | None, **query: Any) -> _Answer:
        """The whole object, or with None the start of an upload in parts."""
        # By default GCS lets caches serve a public object for an hour after it has changed.
        body = json.dumps({"name": self._name(key), "cacheControl": "no-cache"}).encode()
        kind, headers = "resumable", _JSON
        if data is not None:
            line = f"--{secrets.token_hex(16)}"
            head = f"{line}\r\nContent-Type: application/json\r\n\r\n"
            middle = f"\r\n{line}\r\nContent-Type: application/octet-stream\r\n\r\n"
            body = b"".join([head.encode(), body, middle.encode(), data, f"\r\n{line}--".encode()])
            kind, headers = "multipart", {"Content-Type": f"multipart/related; boundary={line[2:]}"}

        def request() -> Awaitable[_Answer]:
            url = f"{self._fs._location}/upload/storage/v1/b/{self._bucket}/o"
            # aiohttp sends a file in steps, without blocking its loop.
            return self._call("POST", url, headers, io.BytesIO(body), uploadType=kind, **query)

        try:
            return self._run(key, request)
        except RefusedError as error:
            if error.args == (404,):
                raise self._no_bucket() from None
            raise

    def put(self, key: str, pieces: Iterable[Buffer]) -> None:
        session, done = None, 0
        for body, last in in_parts(pieces, self.part_bytes):
            if last and not done:
                self._upload(key, body)
                return
            if session is None:
                session = self._upload(key, None).headers["Location"]
            end = done + len(body)
            asked = {**_BINARY, "Content-Range": f"bytes {done}-{end - 1}/{end if last else '*'}"}
            try:
                status, _, _ = self._run(
                    key,
                    lambda: self._call("PUT", session, asked, io.BytesIO(body)),  # noqa: B023
                )
            except RefusedError:
                status = 404
            if (status == 308) == last or status >= 400:
                raise StorageError(f"The upload of {self.where(key)} broke off ({status}).")
            done = end

    def _write(self, key: str, data: bytes, token: str | None) -> None:
        self._upload(key, data, ifGenerationMatch=token or "0")

    def _copy(self, source: str, key: str, token: str | None) -> None:
        path = f"{self._object(source)}/rewriteTo/{self._object(key)}"
        progress: dict[str, Any] = {}
        while not progress.get("done"):
            query = {
                "ifGenerationMatch": token or "0",
                "rewriteToken": progress.get("rewriteToken"),
            }
            progress = self._do(key, "POST", path, _JSON, **query).json()

    def _remove(self, key: str, token: str | None) -> None:
        self._do(key, "DELETE", self._object(key), ifGenerationMatch=token)

    def delete(self, keys: Iterable[str]) -> None:
        def remove(key: str) -> None:
            with suppress(RefusedError):
                self._remove(key, None)

        self.map(remove, keys)

    def _page(self, folder: str, cursor: str | None) -> tuple[Iterator[Entry], str | None]:
        query = {"prefix": self._folder(folder), "pageToken": cursor}
        try:
            reply = self._do(folder, "GET", f"b/{self._bucket}/o", **query).json()
        except RefusedError:
            raise self._no_bucket() from None
        entries = (
            Entry(
                each["name"], int(each["size"]), datetime.fromisoformat(each["updated"]).timestamp()
            )
            for each in reply.get("items") or ()
        )
        return entries, reply.get("nextPageToken")
