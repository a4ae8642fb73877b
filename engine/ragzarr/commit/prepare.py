"""What a writer does between staging and appending its record."""

import random
import time
from collections.abc import Iterator
from typing import Any

from ragzarr.commit import log
from ragzarr.commit.conflicts import replaced_tensors
from ragzarr.commit.publish import finish
from ragzarr.commit.snapshot import Snapshot
from ragzarr.errors import ConflictError, CorruptionError
from ragzarr.format import documents, keys
from ragzarr.format.manifest import Manifest
from ragzarr.format.records import Record, ShardGroup, group_shards
from ragzarr.storage.base import Storage

_ATTEMPTS = 200


def attempts(storage: Storage) -> Iterator[None]:
    """Paces the tries at one commit. Each lost race means that another writer got through."""
    for count in range(_ATTEMPTS):
        started = time.monotonic()
        yield
        # Writers that stay out of step waste less than ones that all rebuild after each commit.
        tries = 2 ** min(count, 4) - 1
        time.sleep(random.random() * tries * min(time.monotonic() - started, 0.25))
    raise ConflictError(
        f"Other writers of {storage.url} got in first {_ATTEMPTS} times in a row. "
        "Try again when they commit less often."
    )


def ready_for_next(snapshot: Snapshot) -> bool:
    """Finish publishing the snapshot's commit if need be. False if there is a newer one."""
    storage, manifest = snapshot.storage, snapshot.manifest
    root = log.read_root(storage)
    if root is not None and root.commit == manifest.commit:
        return True
    if snapshot.poll():
        return False
    behind = root is None or root.version < manifest.version
    record = (snapshot.record or log.read(storage, manifest.version)) if behind else None
    if record is None:
        version = manifest.version + (not behind)
        raise CorruptionError(f"{storage.where(keys.record(version))} is lost.")
    finish(storage, record)
    return True


def make_record(
    storage: Storage,
    before: Manifest | None,
    after: Manifest,
    shards: tuple[ShardGroup, ...] = (),
    **details: Any,
) -> Record:
    """The record that leads from `before`, which must be published, to `after`."""
    old = documents.node_documents(before) if before else {}
    new = documents.node_documents(after)
    fresh = details.get("action") == "create"
    return Record(
        after,
        before.commit if before else None,
        time.time(),
        shards=shards,
        documents=tuple(key for key in new if fresh or new[key] != old.get(key)),
        removed_shards=_unwanted_shards(storage, before, after, shards) if before else (),
        removed_documents=tuple(key for key in old if key not in new),
        **details,
    )


def _unwanted_shards(
    storage: Storage, before: Manifest, after: Manifest, staged: tuple[ShardGroup, ...]
) -> tuple[ShardGroup, ...]:
    """The shards of dropped tensors. Anything else in their folders is not ours, and stays."""
    unwanted = []
    for name in replaced_tensors(before, after):
        for array in before.tensors[name].arrays(name).values():
            groups = [group for group in staged if group.array == array.path]
            rewritten = {key for group in groups for key in group.shard_keys()}
            found = {keys.parse_shard(array.path, each.key) for each in storage.list(array.path)}
            unwanted += [(array.path, key, "") for key in found - rewritten if key]
    return group_shards(unwanted)
