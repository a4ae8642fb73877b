"""Cleans up after writers that died, and rebuilds damaged Zarr metadata."""

import math
import time
from collections import defaultdict
from dataclasses import replace
from datetime import timedelta
from typing import Any

from ragzarr.commit import log
from ragzarr.commit.prepare import attempts, make_record, ready_for_next
from ragzarr.commit.publish import finish, publish
from ragzarr.commit.snapshot import Snapshot
from ragzarr.dataset.lifecycle import Options, last_commit, writable
from ragzarr.errors import ArgumentError, CorruptionError
from ragzarr.format import documents, keys
from ragzarr.format.records import Record
from ragzarr.storage.base import Storage
from ragzarr.storage.locate import Location, connect


def vacuum(
    url: Location,
    *,
    older_than: timedelta | float = timedelta(days=1),
    storage_options: Options = None,
) -> int:
    """Remove what writers staged and abandoned, and return the number of objects removed.

    A writer counts as gone when it has staged nothing for `older_than` (a timedelta, or seconds).
    If it was only slow, its commit raises ConflictError. Also finishes an interrupted
    publishing, and rebuilds any damaged `zarr.json`.
    """
    seconds = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
    if not isinstance(seconds, int | float) or not seconds >= 0:
        raise ArgumentError(f"older_than must be a timedelta or seconds, not {older_than!r}.")
    storage = writable(connect(url, storage_options))
    _repair(storage)
    cutoff = time.time() - seconds if seconds else math.inf  # the store's clock may be ahead
    abandoned = _abandoned(storage, cutoff)
    for _ in attempts(storage):
        snapshot = Snapshot.latest(storage)
        if not ready_for_next(snapshot):
            continue
        before = snapshot.manifest
        after = replace(before, version=before.version + 1, commit=keys.new_id())
        details: dict[str, Any] = {
            "action": "vacuum",
            "message": "vacuum",
            "revoked": tuple(abandoned),
        }
        record = make_record(storage, before, after, kept=before.length, **details)
        if not abandoned:
            break
        if log.append(storage, record):
            publish(storage, record)
            break
    doomed = [key for found in abandoned.values() for key in found]
    with storage.exclusive():
        doomed += [each.key for each in storage.list(keys.TEMPORARY) if each.modified < cutoff]
        storage.delete(doomed)
    return len(doomed)


def _repair(storage: Storage) -> None:
    """Write again the documents that differ from what the last commit says."""
    try:
        snapshot = Snapshot.latest(storage)
    except CorruptionError:
        last = last_commit(storage)
        if last is None:
            raise
        every = tuple(documents.node_documents(last.manifest))
        finish(storage, replace(last, documents=every, removed_shards=(), removed_documents=()))
        return
    if ready_for_next(snapshot):
        nodes = documents.node_documents(snapshot.manifest)
        found = zip(nodes, storage.map(storage.get, nodes), strict=True)
        if wrong := tuple(key for key, data in found if not documents.holds(data, nodes[key])):
            finish(storage, Record(snapshot.manifest, None, 0.0, documents=wrong))


def _abandoned(storage: Storage, cutoff: float) -> dict[str, list[str]]:
    """Staged keys by id, for the ids whose newest object is older than `cutoff`."""
    found, active = defaultdict(list), set()
    for entry in storage.list(keys.STAGED):
        if commit := keys.parse_staged(entry.key):
            found[commit].append(entry.key)
            if entry.modified >= cutoff:
                active.add(commit)
    return {commit: each for commit, each in found.items() if commit not in active}
