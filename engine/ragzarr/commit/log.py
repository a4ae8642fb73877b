"""Reads and appends to the commit log."""

from collections.abc import Iterator

from ragzarr.errors import AccessError, ArgumentError, StorageError
from ragzarr.format import documents, keys, strictjson
from ragzarr.format.manifest import Manifest
from ragzarr.format.records import Record, has_id, parse_record
from ragzarr.storage.base import Storage


class InDoubtError(StorageError):
    """A record may or may not have reached the log."""


def read_root(storage: Storage) -> Manifest | None:
    """The last commit whose publishing finished."""
    data = storage.get(keys.ROOT)
    return None if data is None else documents.parse_root(data, storage.where(keys.ROOT))


def _get(storage: Storage, version: int) -> bytes | None:
    # S3 answers "denied" for a missing key to callers who may not list. Those who rely on a
    # record's absence also read one that exists, which fails if access is really gone.
    try:
        return storage.get(keys.record(version))
    except AccessError:
        if storage.remote:
            return None
        raise


def read(storage: Storage, version: int) -> Record | None:
    data = _get(storage, version)
    where = storage.where(keys.record(version))
    return None if data is None else parse_record(data, version, where)


def after(storage: Storage, version: int) -> Iterator[Record]:
    while record := read(storage, version := version + 1):
        yield record


def versions(storage: Storage) -> list[int]:
    """By listing, which only writers and maintenance may need."""
    return sorted(filter(None, (keys.parse_record(entry.key) for entry in storage.list(keys.LOG))))


def still_holds(storage: Storage, manifest: Manifest) -> bool:
    """False if the dataset was deleted, even if another has been made at its URL since."""
    data = storage.get(keys.record(manifest.version))
    if data is not None and has_id(data, manifest.commit):
        return True
    if data is not None:
        # Damage to the record is not a new dataset, and raises here.
        parse_record(data, manifest.version, storage.where(keys.record(manifest.version)))
        return False
    root = read_root(storage)  # a copy that left out the log is still readable
    return root is not None and root.commit == manifest.commit


def is_newest(storage: Storage, manifest: Manifest) -> bool:
    # In this order: deleting removes the oldest records first.
    return _get(storage, manifest.version + 1) is None and still_holds(storage, manifest)


def append(storage: Storage, record: Record) -> bool:
    """Make the commit, or return False if another writer took its version. Safe to repeat."""
    manifest = record.manifest
    key, data = keys.record(manifest.version), record.encode()
    if len(data) > strictjson.MAX_BYTES // 2:
        raise ArgumentError("This commit's record is over 128 MiB. Commit in smaller steps.")
    failure = None
    try:
        if storage.create(key, data):
            return True
    except AccessError:
        raise
    except StorageError as error:
        failure = error
    try:
        found = storage.get(key)
    except StorageError as error:
        found, failure = None, failure or error
    if found is None:
        # A request that timed out may still arrive, so absence proves nothing.
        raise InDoubtError(
            f"It is not known whether version {manifest.version} of {storage.url} was committed: "
            f"{failure or 'its record vanished.'} Call commit() again to settle it."
        ) from failure
    return has_id(found, manifest.commit)
