"""Carries a commit from staging to the Zarr keys. Any writer may, any number of times."""

from collections.abc import Callable
from functools import partial

from ragzarr.commit import log
from ragzarr.commit.staging import Staging
from ragzarr.errors import CorruptionError, NotFoundError, StorageError
from ragzarr.format import documents, keys, shards
from ragzarr.format.records import Record
from ragzarr.storage.base import Storage

# Given the destination's token, does one write; False if it was refused.
_Step = Callable[[str | None], bool]

_ROUNDS = 20


def publish(storage: Storage, record: Record) -> None:
    """`finish`, for the writer who made the commit and must not think that it failed."""
    try:
        finish(storage, record)
    except StorageError as error:
        raise StorageError(
            f"Version {record.manifest.version} of {storage.url} is committed, and ragzarr reads "
            f"it, but other Zarr readers do not see all of it yet: {error} Do not make its "
            "changes again: the next commit() by any handle, or vacuum(), finishes it."
        ) from error


def finish(storage: Storage, record: Record) -> None:
    """Returns once the commit is published, by this call or by somebody else."""
    with storage.exclusive():
        # The record must be on disk before anything that it explains.
        storage.sync([keys.record(record.manifest.version)])
        _run(storage, record, _plan(storage, record))
    Staging(storage).discard(record.moves().values())


def is_published(storage: Storage, record: Record) -> bool:
    try:
        root = log.read_root(storage)
    except (CorruptionError, NotFoundError):
        return False
    return root is not None and root.version >= record.manifest.version


def _plan(storage: Storage, record: Record) -> list[dict[str, _Step]]:
    """Waves of steps by destination. Each wave is on disk before the next starts."""
    manifest = record.manifest
    removals: dict[str, _Step] = {key: partial(storage.remove, key) for key in record.removals()}
    if record.action == "delete":
        return [removals, {keys.ROOT: partial(storage.remove, keys.ROOT)}]
    if removals and is_published(storage, record):
        return []  # a file system that ignores case may now hold new shards at those keys
    writes: dict[str, _Step] = {
        key: partial(_move, storage, record, source, key) for key, source in record.moves().items()
    }
    nodes = documents.node_documents(manifest)
    for key in nodes.keys() & set(record.documents):
        writes[key] = partial(storage.replace, key, documents.encode(nodes[key], manifest.commit))
    root = documents.encode(documents.root_document(manifest), manifest.commit)
    return [removals, writes, {keys.ROOT: partial(storage.replace, keys.ROOT, root)}]


def _run(storage: Storage, record: Record, waves: list[dict[str, _Step]]) -> None:
    """Note each destination's version, see that no newer commit exists, then write on condition.

    However long a publisher stalls after its check, a newer commit's objects have other versions,
    so its writes are refused. It then looks again, and stops.
    """
    for _ in range(_ROUNDS):
        wanted = [key for wave in waves for key in wave]
        tokens = dict(zip(wanted, storage.map(storage.token, wanted), strict=True))
        if not log.is_newest(storage, record.manifest):
            return
        while waves:
            steps = [partial(step, tokens[key]) for key, step in waves[0].items()]
            done = storage.map(lambda step: step(), steps)
            storage.sync(waves[0])
            waves[0] = {
                k: step for (k, step), ok in zip(waves[0].items(), done, strict=True) if not ok
            }
            if waves[0]:
                break
            del waves[0]
        if not waves or is_published(storage, record):
            return
    raise StorageError(f"{storage.where(next(iter(waves[0])))} keeps refusing to be written.")


def _move(storage: Storage, record: Record, source: str, key: str, token: str | None) -> bool:
    if storage.copy(source, key, token):
        return True
    # In this order: a source is deleted only after its destination is in place.
    lost = storage.open(source, 1) is None
    size = shards.end_size(record.manifest.arrays()[key.rpartition("/")[0]].slots)
    found = storage.open(key, size)
    mark = shards.trailer(record.manifest.commit, key)
    if found and found[1][-size:][: len(mark)] == mark:
        return True
    if lost and log.is_newest(storage, record.manifest):
        raise CorruptionError(f"{storage.where(source)}, the staged copy of {key}, is lost.")
    return False
