"""Creating, opening and deleting datasets."""

import itertools
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ragzarr.commit import log
from ragzarr.commit.prepare import attempts, make_record, ready_for_next
from ragzarr.commit.publish import publish
from ragzarr.commit.snapshot import Snapshot
from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.session import Session, WriteSession
from ragzarr.dataset.writing import checked_length
from ragzarr.errors import (
    ArgumentError,
    CorruptionError,
    ExistsError,
    NotFoundError,
    ReadOnlyError,
)
from ragzarr.format import documents, keys
from ragzarr.format.manifest import Manifest, TensorMeta
from ragzarr.format.records import Record
from ragzarr.schema.catalog import Catalog
from ragzarr.storage.base import Storage
from ragzarr.storage.locate import Location, connect

Options = Mapping[str, Any] | None


def create(
    url: Location,
    schema: Mapping[str, Any],
    *,
    length: int = 0,
    overwrite: bool = False,
    storage_options: Options = None,
    durable: bool = True,
) -> Dataset:
    """Commit a dataset of `length` blank rows, and return a writable handle.

    The location must be empty, or hold a ragzarr dataset if `overwrite` is true.
    """
    catalog = Catalog.parse(schema)
    tensors = {name: TensorMeta.new(spec) for name, spec in catalog.specs.items()}
    manifest = Manifest(1, keys.new_id(), checked_length(length), tensors, catalog.documents)
    storage = writable(connect(url, storage_options, durable=durable))
    for _ in attempts(storage):
        before = vacate(storage, overwrite=overwrite)
        manifest = replace(manifest, version=before.version + 1 if before else 1)
        record = make_record(storage, before, manifest, action="create")
        if log.append(storage, record):
            publish(storage, record)
            break
    return Dataset(WriteSession(storage, Snapshot(storage, manifest)))


def open(
    url: Location,
    mode: str = "r",
    *,
    storage_options: Options = None,
    durable: bool = True,
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | str = "10GB",
) -> Dataset:
    """A handle at the latest commit: read-only, or writable with `mode="r+"`.

    `cache` is a local folder that keeps up to `cache_size` of what is read from a bucket.
    """
    if mode not in ("r", "r+"):
        raise ArgumentError(f'mode must be "r" or "r+", not {mode!r}. create() makes a dataset.')
    storage = connect(url, storage_options, durable=durable, cache=cache, cache_size=cache_size)
    if mode == "r":
        return Dataset(Session(storage, Snapshot.latest(storage)))
    return Dataset(WriteSession(writable(storage), Snapshot.latest(storage)))


def delete(url: Location, *, storage_options: Options = None) -> None:
    """Remove a dataset's own objects, and nothing else. Stop its writers first."""
    storage = writable(connect(url, storage_options))
    for _ in attempts(storage):
        last = last_commit(storage)
        if last is None:
            raise NotFoundError(f"There is no ragzarr dataset at {storage.url}.")
        if last.action != "delete":
            _publish_if_possible(storage, last)
            tombstone = Manifest(last.manifest.version + 1, keys.new_id())
            last = make_record(storage, last.manifest, tombstone, action="delete")
            if not log.append(storage, last):
                continue
        _finish_delete(storage, last)
        return


def writable(storage: Storage) -> Storage:
    if not storage.writable:
        raise ReadOnlyError(f"{storage.url} can only be read. Write through s3:// or gs://.")
    return storage


def last_commit(storage: Storage) -> Record | None:
    """The newest record, going by the log, so that a damaged root is no obstacle."""
    try:
        root = log.read_root(storage)
    except CorruptionError:
        root = None
    versions = log.versions(storage) if root is None else [root.version]
    last = log.read(storage, versions[-1]) if versions else None
    if last is None and root is not None:
        last = Record(root, None, 0.0)  # a copy that left out the log
    if last is not None:
        *_, last = last, *log.after(storage, last.manifest.version)
    return last


def _publish_if_possible(storage: Storage, record: Record) -> None:
    """Damage must not keep a dataset from being replaced or deleted."""
    with suppress(CorruptionError):
        ready_for_next(Snapshot(storage, record.manifest, record))


def vacate(storage: Storage, *, overwrite: bool) -> Manifest | None:
    """The commit that a new dataset replaces, or None if the location is empty."""
    try:
        last = last_commit(storage)
    except documents.ForeignError as error:
        raise ExistsError(f"{error} It is never overwritten. Choose another location.") from None
    if last is not None and last.action == "delete":
        _finish_delete(storage, last)
    elif last is not None:
        if not overwrite:
            raise ExistsError(
                f"There is already a dataset at {storage.url}. Pass overwrite=True to replace "
                'it, or open it with mode="r+".'
            )
        _publish_if_possible(storage, last)
        return last.manifest
    for entry in storage.list():
        if not entry.key.startswith(f"{keys.PRIVATE}/") and entry.key != ".DS_Store":
            if log.read(storage, 1):  # another writer has just made one
                return vacate(storage, overwrite=overwrite)
            raise ExistsError(
                f"{storage.url} holds {entry.key!r} and is not a ragzarr dataset, so it is never "
                "overwritten. Choose an empty location."
            )
    return None


def _finish_delete(storage: Storage, tombstone: Record) -> None:
    publish(storage, tombstone)
    leftovers = itertools.chain(storage.list(keys.STAGED), storage.list(keys.TEMPORARY))
    storage.delete([entry.key for entry in leftovers])
    # Oldest first, so that a handle whose own record is there can trust the ones after it.
    for version in log.versions(storage):
        if version <= tombstone.manifest.version:
            storage.delete([keys.record(version)])
    storage.delete([keys.LOCK, keys.temporary()])  # the second prunes its empty folder
