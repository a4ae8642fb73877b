"""One commit as a handle sees it, and what the handle has learnt of later ones."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from ragzarr import _forking
from ragzarr.commit import log
from ragzarr.errors import AccessError, ConflictError, CorruptionError, NotFoundError
from ragzarr.format import documents, keys
from ragzarr.format.manifest import Manifest
from ragzarr.format.ranges import Ranges
from ragzarr.format.records import Record
from ragzarr.format.types import Buffer
from ragzarr.storage.base import Blob, Storage


class SupersededError(ConflictError):
    """Rows that a handle reads were replaced by a later commit. A reader moves on and retries."""


@dataclass(frozen=True)
class News:
    """The sum of the commits after a snapshot."""

    kept: int  # the fewest rows that the dataset had at any point
    latest: Record | None = None
    replaced: bool = False  # overwritten or deleted as a whole
    resized: bool = False
    rows: dict[str, Ranges] = field(default_factory=dict)
    shards: dict[str, Ranges] = field(default_factory=dict)  # shard numbers, by array
    revoked: frozenset[str] = frozenset()

    def plus(self, record: Record, before: Manifest) -> "News":
        rows, shards = dict(self.rows), dict(self.shards)
        for name, ranges in record.rows.items():
            rows[name] = rows.get(name, Ranges()) | ranges
        for group in record.shards:
            shards[group.array] = shards.get(group.array, Ranges()) | group.numbers
        return News(
            min(self.kept, record.kept),
            record,
            self.replaced
            or record.action in ("create", "delete")
            or record.parent != before.commit,
            self.resized or not record.kept == record.manifest.length == before.length,
            rows,
            shards,
            self.revoked.union(record.revoked),
        )


class Snapshot:
    """Thread-safe.

    A shard at its Zarr key may be of this commit or any later one. So whoever opens a shard
    calls `poll` before using it; after that, `stale_rows` covers all that can differ in it.
    """

    def __init__(self, storage: Storage, manifest: Manifest, record: Record | None = None) -> None:
        self.storage = storage
        self.manifest = manifest
        self.record = record  # only while its publishing may be unfinished
        self.news: News | None = None
        self._lock = _forking.Lock()

    @classmethod
    def latest(cls, storage: Storage) -> "Snapshot":
        """Two requests, or three if a commit awaits publishing. Never lists."""
        root = log.read_root(storage)
        record = None
        for record in log.after(storage, root.version if root else 0):  # noqa: B007
            pass
        if record is None and root is not None:
            return cls(storage, root)
        if record is None or record.action == "delete":
            storage.explain_absence()
            raise NotFoundError(f"There is no ragzarr dataset at {storage.url}.")
        if root is None and record.manifest.version > 1 and storage.get(keys.ROOT) is None:
            raise CorruptionError(f"{storage.where(keys.ROOT)} is lost.{documents.REPAIR_ADVICE}")
        return cls(storage, record.manifest, record)

    @classmethod
    def at(cls, storage: Storage, version: int, commit: str) -> "Snapshot":
        """That commit, or the latest if the dataset no longer has it."""
        root = log.read_root(storage)
        if root is not None and root.commit == commit:
            return cls(storage, root)
        record = log.read(storage, version)
        if record is None or record.manifest.commit != commit:
            return cls.latest(storage)
        published = root is not None and root.version > version
        return cls(storage, record.manifest, None if published else record)

    def poll(self) -> News | None:
        """Read the records that are new since the last call."""
        with self._lock.held:
            news = self.news or News(self.manifest.length)
            known = news.latest.manifest if news.latest else self.manifest
            for record in log.after(self.storage, known.version):
                news, known = news.plus(record, known), record.manifest
            if not news.replaced and not log.still_holds(self.storage, known):
                news = replace(news, replaced=True)
            if news.latest or news.replaced:
                self.news = news
            return self.news

    def stale_rows(self, name: str) -> Ranges:
        """The tensor's rows that later commits replaced, as far as `poll` has seen."""
        news, length = self.news, self.manifest.length
        if news is None:
            return Ranges()
        now = news.latest.manifest.tensors.get(name) if news.latest else None
        if news.replaced or now is None or now.id != self.manifest.tensors[name].id:
            return Ranges([(0, length)])
        return news.rows.get(name, Ranges()) | Ranges([(news.kept, length)])

    @cached_property
    def _moves(self) -> dict[str, str]:
        return self.record.moves() if self.record else {}

    def open_shard(self, key: str, tail: int) -> tuple[Blob, Buffer, str | None] | None:
        """The shard, its end, and the commit that it must be from unless there is news."""
        source = self._moves.get(key)
        if source is not None and self.news is None:
            try:
                if staged := self.storage.open(source, tail):
                    return *staged, self.manifest.commit
            except AccessError:
                pass  # what S3 says of a missing key to callers who may not list
        found = self.storage.open(key, tail)
        return found and (*found, self.manifest.commit if source else None)
