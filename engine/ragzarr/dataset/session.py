"""A handle's life: which commit it is at, and how it moves to another."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from ragzarr import _forking
from ragzarr.commit import log
from ragzarr.commit.prepare import attempts, make_record, ready_for_next
from ragzarr.commit.publish import publish
from ragzarr.commit.snapshot import Snapshot, SupersededError
from ragzarr.dataset.replay import refuse_clash, replay
from ragzarr.dataset.transaction import Transaction
from ragzarr.dataset.view import View
from ragzarr.errors import (
    AccessError,
    ArgumentError,
    ConflictError,
    CorruptionError,
    ReadOnlyError,
    StorageError,
)
from ragzarr.format.records import Record
from ragzarr.storage.base import Storage
from ragzarr.tensor.shardset import RETRIES, Workspace

T = TypeVar("T")


class Session:
    """A read-only handle. Reads take no lock: each runs on the view that it started with."""

    mode = "r"

    def __init__(self, storage: Storage, start: Snapshot | tuple[int, str]) -> None:
        """From a snapshot, or from a version and its id, which is then read on first use."""
        self.storage = storage
        self.closed = False
        self._view = self._view_of(start) if isinstance(start, Snapshot) else None
        self._start = (0, "") if isinstance(start, Snapshot) else start

    def _view_of(self, snapshot: Snapshot) -> View:
        return View(Workspace(snapshot))

    @property
    def opened(self) -> View | None:
        """The view, if having it takes no I/O."""
        return self._view

    @property
    def view(self) -> View:
        if self._view is None:
            self._view = self._view_of(Snapshot.at(self.storage, *self._start))
        return self._view

    def __reduce__(self) -> tuple[Any, ...]:
        manifest = self._view and self._view.snapshot.manifest
        start = (manifest.version, manifest.commit) if manifest else self._start
        return type(self), (self.storage, start)

    def _require_open(self) -> None:
        if self.closed:
            raise ArgumentError(f"This handle of {self.storage.url} is closed. Open it again.")

    def read(self, call: Callable[..., T], *arguments: Any) -> T:
        """`call(view, *arguments)`, on a newer commit if the rows that it reads were replaced."""
        if self.closed:
            self._require_open()
        for _ in range(RETRIES):
            view = self._view or self.view
            try:
                return call(view, *arguments)
            except SupersededError:
                if self._view is view:
                    self._move_on()
        raise ConflictError(
            f"Rows of {self.storage.url} were replaced {RETRIES} times while one call read them. "
            "Read fewer rows at a time."
        )

    def write(self, call: Callable[..., T], *arguments: Any) -> T:
        """`call(transaction, *arguments)`."""
        raise ReadOnlyError(
            f'{self.storage.url} is open read-only. Open it with mode="r+" to change it.'
        )

    def _move_on(self) -> None:
        latest, view = Snapshot.latest(self.storage), self._view
        if (
            not view
            or view.snapshot.news
            or view.snapshot.manifest.commit != latest.manifest.commit
        ):
            self._view = self._view_of(latest)  # else the caches still hold

    def refresh(self) -> None:
        self._require_open()
        self._move_on()

    def commit(self, message: str) -> int:
        return self.write(lambda _: 0)

    def rollback(self) -> None:
        self._require_open()

    def close(self, *, keep: bool) -> None:
        self.closed = True
        if self._view:  # lets go of open files and caches
            self._view = self._view_of(self._view.snapshot)


class WriteSession(Session):
    """A writable handle. Threads take turns."""

    mode = "r+"

    def __init__(self, storage: Storage, start: Snapshot | tuple[int, str]) -> None:
        self.lock = _forking.Lock()
        # Held for a whole write call. `extend` keeps it, but not `lock`, while its iterator runs.
        self.turn = _forking.Lock()
        self.extending = False
        self._doubt: Record | None = None  # sent to the log, with no answer yet
        super().__init__(storage, start)

    def _view_of(self, snapshot: Snapshot) -> Transaction:
        return Transaction(snapshot)

    @property
    def transaction(self) -> Transaction:
        view = self._view or self.view
        assert isinstance(view, Transaction)
        if view.generation != _forking.generation:
            if view.changed:
                raise _unshareable(self.storage, "used after a fork")
            self._view = view = self._view_of(view.snapshot)  # with an id of its own
        return view

    @property
    def _pending(self) -> bool:
        view = self._view
        return isinstance(view, Transaction) and view.changed

    def __reduce__(self) -> tuple[Any, ...]:
        if self._pending:
            raise _unshareable(self.storage, "pickled")
        return super().__reduce__()

    def __del__(self) -> None:
        if self._pending and getattr(self._view, "generation", None) == _forking.generation:
            warnings.warn(
                f"A handle of {self.storage.url} was dropped with writes that were never "
                "committed. Call commit() or close(), or use `with`.",
                stacklevel=2,
            )

    def read(self, call: Callable[..., T], *arguments: Any) -> T:
        self._require_open()
        with self.lock.held:
            transaction = self.transaction
            try:
                return call(transaction, *arguments)
            except CorruptionError:
                self._explain(transaction)
                raise

    def write(self, call: Callable[..., T], *arguments: Any) -> T:
        with self.turn.held, self.lock.held:
            transaction = self.transaction
            if self.closed or self.extending or self._doubt or transaction.torn:
                self._refuse_write()
            try:
                return call(transaction, *arguments)
            except CorruptionError:
                self._explain(transaction)
                raise

    def _explain(self, transaction: Transaction) -> None:
        """Shards that another writer dropped or vacuumed look lost. Say which it is."""
        if news := transaction.snapshot.poll():
            refuse_clash(transaction, news)

    def _require_idle(self) -> None:
        self._require_open()
        if self.extending:
            raise ArgumentError(
                "The iterator given to extend() may read the handle, not change it."
            )

    def _refuse_write(self) -> None:
        self._require_idle()
        if self._doubt:
            raise StorageError("The last commit has no known outcome. Call commit() to settle it.")
        raise StorageError("A write was interrupted half-way. Call rollback(), and write again.")

    def commit(self, message: str) -> int:
        with self.turn.held, self.lock.held:
            self._require_idle()
            if not (self._doubt and self._append(self._doubt)):
                self.write(self._commit, message)
            self._publish()
            return self.view.snapshot.manifest.version

    def _commit(self, transaction: Transaction, message: str) -> None:
        if not transaction.changed:
            return
        for _ in attempts(self.storage):
            if transaction.snapshot.news:
                self._catch_up()
                transaction = self.transaction
            try:
                shards = transaction.stage()
            except CorruptionError:
                if transaction.snapshot.poll():
                    continue
                raise
            self.storage.sync(transaction.staging.keys)
            if transaction.snapshot.news or not ready_for_next(transaction.snapshot):
                continue
            work = transaction.work()
            details = {"message": message, "kept": work.kept, "rows": work.rows}
            if self._append(make_record(self.storage, work.base, work.result, shards, **details)):
                return

    def _append(self, record: Record) -> bool:
        """Until the answer is known, the staged objects may belong to a commit, and must stay."""
        transaction = self.transaction
        first, self._doubt = self._doubt is None, record
        try:
            won = log.append(self.storage, record)
        except (AccessError, ArgumentError):
            if first:
                self._doubt = None
            raise
        if won:
            self._view = self._view_of(Snapshot(self.storage, record.manifest, record))
        self._doubt = None
        if won:
            transaction.staging.discard(transaction.staging.keys - set(record.moves().values()))
        else:
            transaction.snapshot.poll()
        return won

    def _publish(self) -> None:
        snapshot = self.view.snapshot
        record = snapshot.record
        if record is None:
            return
        publish(self.storage, record)
        self._view = self._view_of(Snapshot(self.storage, record.manifest))

    def _catch_up(self) -> None:
        transaction = self.transaction
        if not transaction.changed:
            self._move_on()
        elif news := transaction.snapshot.poll():
            self._view = replay(transaction, news)

    def refresh(self) -> None:
        self.write(lambda _: self._catch_up())

    def rollback(self) -> None:
        with self.turn.held, self.lock.held:
            self._require_idle()
            behind = self._doubt or self.view.snapshot.news
            self.discard()
            if behind:
                self._move_on()

    def discard(self) -> None:
        """Forget the pending writes. Raises nothing."""
        view = self._view
        if isinstance(view, Transaction):
            if not self._doubt and view.generation == _forking.generation:
                view.staging.discard()
            self._view, self._doubt = self._view_of(view.snapshot), None

    def close(self, *, keep: bool) -> None:
        """If storage fails, the handle stays open with its writes, so that it can try again."""
        with self.turn.held, self.lock.held:
            if self.closed:
                return
            try:
                if keep and self._pending:
                    self.commit("")
            except ConflictError:
                self.close(keep=False)
                raise
            self.discard()
            self.closed = True


def _unshareable(storage: Storage, how: str) -> ArgumentError:
    return ArgumentError(
        f"A handle of {storage.url} with uncommitted writes cannot be {how}. Call commit() "
        "first, or let each process open the dataset itself."
    )
