"""Where a job writes: checks beforehand, and the one commit that makes a target appear."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import replace

from ragzarr.commit import log
from ragzarr.commit.prepare import attempts, make_record
from ragzarr.commit.publish import publish
from ragzarr.commit.snapshot import Snapshot
from ragzarr.commit.staging import Staging
from ragzarr.dataset.lifecycle import vacate, writable
from ragzarr.errors import AccessError, ArgumentError, ConflictError, CorruptionError, StorageError
from ragzarr.format import keys
from ragzarr.format.manifest import Manifest
from ragzarr.format.records import Record, ShardGroup
from ragzarr.storage.base import Storage
from ragzarr.storage.local import LocalStorage


def _path(storage: Storage) -> str:
    """Its URL in one spelling, with a slash at the end."""
    scheme, colon, rest = storage.url.partition("://")
    scheme = {"s3a": "s3", "gcs": "gs"}.get(scheme, scheme)
    return f"{scheme}{colon}{rest}".rstrip("/") + "/"


def _overlap(one: Storage, other: Storage) -> bool:
    return _path(one).startswith(_path(other)) or _path(other).startswith(_path(one))


def _server(storage: Storage) -> object:
    """Two servers may each have a bucket of one name."""
    options = getattr(storage, "_options", {})
    return options.get("endpoint_url") or (options.get("client_kwargs") or {}).get("endpoint_url")


def refuse_overlaps(targets: Sequence[Storage]) -> None:
    for one, other in itertools.pairwise(sorted(targets, key=_path)):
        if _overlap(one, other):
            raise ArgumentError(
                f"The targets {one.url} and {other.url} are the same, or one lies in the other."
            )


class Target:
    """Nothing shows at the location, and what is there stays whole, until `commit`."""

    def __init__(self, storage: Storage, *, overwrite: bool) -> None:
        self.storage = writable(storage)
        self.staging = Staging(storage)
        self._overwrite = overwrite
        self._seen = 0  # the version that was there at the start
        self._offered = False  # whether what is staged may belong to a commit

    def check(self, sources: Sequence[Snapshot], *, may_write: bool) -> None:
        """Refuse a location that is taken, or that is a source under any name."""
        storage = self.storage
        for source in sources:
            if _overlap(storage, source.storage) and _server(storage) == _server(source.storage):
                raise self._is_source(source.storage)
        before = vacate(storage, overwrite=self._overwrite)
        self._seen = before.version if before else 0
        for source in sources if before and may_write else ():
            if self._has_history(source) and self._shows_in(source.storage):
                raise self._is_source(source.storage)

    def _has_history(self, source: Snapshot) -> bool:
        """True for the source itself, and for a copy of its files."""
        try:
            return log.still_holds(self.storage, source.manifest)
        except CorruptionError:
            return True

    def _shows_in(self, source: Storage) -> bool:
        """Whether an object written here turns up there, through whatever mount or proxy."""
        key = keys.temporary()
        self.storage.put(key, [b"probe"])
        try:
            return source.get(key) is not None
        except AccessError:  # what S3 says of a missing key to callers who may not list
            return False
        finally:
            self.storage.delete([key])

    def _is_source(self, source: Storage) -> ArgumentError:
        return ArgumentError(
            f"The target {self.storage.url} is the source {source.url}, or one lies in the other. "
            "Write to another location."
        )

    def commit(self, manifest: Manifest, shards: tuple[ShardGroup, ...], message: str) -> Manifest:
        storage = self.storage
        storage.sync(self.staging.keys)
        for _ in attempts(storage):
            before = vacate(storage, overwrite=self._overwrite)
            self._require_staged()
            manifest = replace(manifest, version=before.version + 1 if before else 1)
            record = make_record(
                storage, before, manifest, shards, action="create", message=message
            )
            if self._append(record):
                break
        publish(storage, record)
        return manifest

    def _append(self, record: Record) -> bool:
        self._offered = True
        try:
            self._offered = log.append(self.storage, record)
        except (AccessError, ArgumentError):
            self._offered = False
            raise
        except log.InDoubtError as error:
            raise StorageError(
                f"It is not known whether {self.storage.url} was committed: {error.__cause__} It "
                "is complete, or as it was before. Open it to see which."
            ) from error
        return self._offered

    def _require_staged(self) -> None:
        """A vacuum or a delete since the start may have taken what this job staged."""
        if not self._overwrite:  # there has been no dataset here to do either to
            return
        commit = self.staging.commit
        revoked = any(commit in record.revoked for record in log.after(self.storage, self._seen))
        found = {entry.key for entry in self.storage.list(f"{keys.STAGED}/{commit}")}
        if revoked or not found >= self.staging.keys:
            raise ConflictError(
                f"{self.storage.url} was vacuumed or deleted while this job wrote to it. "
                "Nothing was committed. Run the job again."
            )

    def clean_up(self) -> None:
        if not self._offered:
            self.staging.discard()

    def temp_dir(self) -> str | None:
        """On the target's disk if it has one, since /tmp is often in memory."""
        if not isinstance(self.storage, LocalStorage):
            return None
        folder = self.storage.url
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        return folder
