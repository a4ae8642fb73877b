"""`s3://`, through s3fs's client, with the conditions that s3fs's own methods do not expose."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

from ragzarr import _forking
from ragzarr._extras import require
from ragzarr.errors import AccessError, StorageError
from ragzarr.format.types import Buffer
from ragzarr.storage.base import Blob, Entry
from ragzarr.storage.bucket import BucketStorage, in_parts
from ragzarr.storage.obstores import ObstoreTransport, threads
from ragzarr.storage.remote import CONNECTIONS, RemoteBlob
from ragzarr.storage.replies import EMPTY, PassingError, RefusedError, Reply, receive
from ragzarr.storage.shortcut import Shortcut
from ragzarr.storage.signing import SignedTransport

_COPY_BYTES = 5 * 2**30  # the most that S3 copies in one request
_ABSENT = ("NoSuchKey", "NotFound", "404", "NoSuchUpload", "PreconditionFailed", "412")
_PASSING = ("RequestTimeout", "SlowDown", "XAmzContentSHA256Mismatch", "IncompleteBody")


class S3Storage(BucketStorage):
    @cached_property
    def _sizes(self) -> dict[str, int | None]:
        """Of the objects staged here, which saves a request when each is copied."""
        return {}

    @cached_property
    def _shortcuts(self) -> dict[int, Shortcut]:
        """By process, as the clients are."""
        return defaultdict(Shortcut)

    def _connect(self) -> Any:
        s3fs = require("s3fs", "s3")
        config = {
            "max_pool_connections": CONNECTIONS,
            "retries": {"total_max_attempts": 1},  # they are counted in one place, in `remote`
            # Chunks carry their own checksums, and a ranged reply has none to check.
            "response_checksum_validation": "when_required",
            **self._options.get("config_kwargs", {}),
        }
        fixed = {"use_listings_cache": False, "skip_instance_cache": True, "asynchronous": False}
        fs = s3fs.S3FileSystem(**{**self._options, "config_kwargs": config, **fixed})
        if fs.session is None:
            fs.session = require("aiobotocore.session", "s3").AioSession(**fs.kwargs)
            fs.session.register_component("data_loader", _service_models())
        return fs

    async def _call(self, method: str, **arguments: Any) -> Any:
        fs = self._fs
        await fs.set_session()
        function = getattr(await fs.get_s3(self._bucket), method)
        # Adds what the user gave s3fs, such as encryption settings, where the method takes it.
        arguments = fs._get_s3_method_kwargs(function, fs.req_kw, Bucket=self._bucket, **arguments)
        try:
            return await function(**arguments)
        except Exception as error:
            if _code(error) in _ABSENT:
                raise RefusedError from error
            raise

    def _classify(self, error: Exception, key: str) -> Exception:
        from botocore import exceptions

        code = _code(error)
        if code == "NoSuchBucket":
            return self._no_bucket()
        if isinstance(error, exceptions.ClientError):
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            if code in _PASSING:
                return PassingError(f"the server answered {code}")
            return self._by_status(403 if code == "ExpiredToken" else status, code, key)
        if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
            return AccessError(
                f"No credentials were found for {self.url}. Set them up as for the AWS command "
                'line, or pass storage_options ({"anon": True} for a public bucket).'
            )
        network = (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
        )
        return self._by_kind(error, key, network)

    async def _fetch(self, key: str, bytes_range: str | None, token: str | None) -> Reply | None:
        asked = {name: each for name, each in (("Range", bytes_range), ("IfMatch", token)) if each}
        try:
            reply = await self._call("get_object", Key=self._name(key), **asked)
        except RefusedError:
            return None
        except Exception as error:
            if _code(error) == "InvalidRange":
                return EMPTY
            raise
        try:
            client = await self._fs.get_s3(self._bucket)
            self._shortcuts[_forking.generation].learn(client, reply["Body"], self._name(key))
            return await receive(reply["Body"].read, reply.get("ContentRange"), reply.get("ETag"))
        finally:
            reply["Body"].close()

    def _start_range(self, blob: RemoteBlob, start: int, stop: int, shared: bool) -> Future[Blob]:
        shortcut = self._shortcuts[_forking.generation]
        if shortcut.due:
            self._run(blob.key, shortcut.renew)
        patiently = partial(super()._start_range, blob, start, stop, shared)
        transport, token = shortcut.transport, blob.token
        if token is None or not isinstance(transport, ObstoreTransport):
            return patiently()

        def fetch() -> Blob:
            with shortcut.trying(transport):
                reply = transport.get(self._name(blob.key), start, stop, token)
                if reply and blob.check(reply, start, stop):
                    return reply.blob(shared=shared)
            return patiently().result()

        try:
            return threads().submit(fetch)
        except RuntimeError:  # Python starts no work in a pool once the main thread has ended
            return patiently()

    async def _exact(self, blob: RemoteBlob, start: int, stop: int) -> Reply | None:
        shortcut = self._shortcuts[_forking.generation]
        if blob.token is not None and isinstance(transport := shortcut.transport, SignedTransport):
            with shortcut.trying(transport):
                reply = await transport.get(self._name(blob.key), start, stop, blob.token)
                return blob.check(reply, start, stop)
        return await super()._exact(blob, start, stop)

    async def _head(self, key: str) -> tuple[int, str | None] | None:
        try:
            reply = await self._call("head_object", Key=self._name(key))
        except RefusedError:
            return None
        return reply["ContentLength"], reply["ETag"]

    def _do(self, method: str, key: str, **arguments: Any) -> Any:
        return self._run(key, partial(self._call, method, Key=self._name(key), **arguments))

    def put(self, key: str, pieces: Iterable[Buffer]) -> None:
        parts = in_parts(pieces, self.part_bytes)
        first, last = next(parts)
        self._sizes[key] = len(first) if last else None
        if last:
            self._do("put_object", key, Body=first)
            return
        bodies = itertools.chain([first], (body for body, _ in parts))
        del first
        steps = (partial(self._do, "upload_part", key, Body=body) for body in bodies)
        try:
            self._multipart(key, steps, {})
        except RefusedError:
            # The last request was repeated after it had worked, or the upload was aborted.
            if self.token(key) is None:
                raise StorageError(f"The upload of {self.where(key)} was aborted.") from None

    def _multipart(
        self, key: str, steps: Iterable[Callable[..., Any]], condition: Mapping[str, str]
    ) -> None:
        upload = {"UploadId": self._do("create_multipart_upload", key)["UploadId"]}
        try:
            parts = []
            for number, step in enumerate(steps, 1):
                reply = step(PartNumber=number, **upload)
                parts.append(
                    {"PartNumber": number, "ETag": reply.get("CopyPartResult", reply)["ETag"]}
                )
            whole = {"MultipartUpload": {"Parts": parts}}
            self._do("complete_multipart_upload", key, **whole, **upload, **condition)
        except BaseException:
            with suppress(StorageError, RefusedError):
                self._do("abort_multipart_upload", key, **upload)
            raise

    def _write(self, key: str, data: bytes, token: str | None) -> None:
        self._do("put_object", key, Body=data, **_condition(token))

    def _copy(self, source: str, key: str, token: str | None) -> None:
        """As a multipart upload, since MinIO ignores conditions on a plain copy."""
        size = self._sizes.get(source) or self._do("head_object", source)["ContentLength"]
        origin = {"Bucket": self._bucket, "Key": self._name(source)}
        step = partial(self._do, "upload_part_copy", key, CopySource=origin)
        spans = [(at, min(at + _COPY_BYTES, size) - 1) for at in range(0, size, _COPY_BYTES)]
        ranged = [partial(step, CopySourceRange=f"bytes={low}-{high}") for low, high in spans]
        self._multipart(key, ranged if len(spans) > 1 else [step], _condition(token))

    def _remove(self, key: str, token: str) -> None:
        self._do("delete_object", key, IfMatch=token)

    def delete(self, keys: Iterable[str]) -> None:
        keys = tuple(keys)
        for key in keys:
            self._sizes.pop(key, None)
        if len(keys) <= 4:
            self.map(partial(self._do, "delete_object"), keys)
            return
        for start in range(0, len(keys), 1000):
            objects = [{"Key": self._name(key)} for key in keys[start : start + 1000]]
            batch = {"Objects": objects, "Quiet": True}
            reply = self._run(keys[start], partial(self._call, "delete_objects", Delete=batch))
            for failure in reply.get("Errors", ()):
                if failure["Code"] not in _ABSENT:
                    kind = AccessError if failure["Code"] == "AccessDenied" else StorageError
                    raise kind(
                        f"Cannot delete s3://{self._bucket}/{failure['Key']}: {failure['Code']}."
                    )

    def _page(self, folder: str, cursor: str | None) -> tuple[Iterator[Entry], str | None]:
        asked = {
            "Prefix": self._folder(folder),
            **({"ContinuationToken": cursor} if cursor else {}),
        }
        reply = self._run(folder, partial(self._call, "list_objects_v2", **asked))
        entries = (
            Entry(each["Key"], each["Size"], each["LastModified"].timestamp())
            for each in reply.get("Contents", ())
        )
        return entries, reply.get("NextContinuationToken")


@cache
def _service_models() -> Any:
    """Parsing these is most of the cost of a new client, so all share one copy."""
    from botocore.loaders import create_loader

    return create_loader(os.environ.get("AWS_DATA_PATH"))


def _code(error: Exception) -> str:
    response = getattr(error, "response", None)
    return str(response.get("Error", {}).get("Code", "")) if isinstance(response, dict) else ""


def _condition(token: str | None) -> dict[str, str]:
    return {"IfNoneMatch": "*"} if token is None else {"IfMatch": token}
