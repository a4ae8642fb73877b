"""The driver of a transform: hands out batches, collects pieces, and commits."""

import contextlib
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ragzarr._arguments import positive_or_none
from ragzarr.commit import log
from ragzarr.commit.snapshot import Snapshot
from ragzarr.compute.checkpoints import Checkpoint, digest, last_checkpoint
from ragzarr.compute.pieces import Piece, PieceWriter, Pile
from ragzarr.compute.progress import Progress, metered
from ragzarr.compute.schedulers import Runner, check_scheduler, open_runner
from ragzarr.compute.sources import Batch, Source, find
from ragzarr.compute.steps import Step, Task
from ragzarr.compute.target import Target, check_mode
from ragzarr.dataset import lifecycle
from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.session import Session
from ragzarr.errors import ArgumentError, NotFoundError, WorkerError
from ragzarr.storage.base import Storage

_TASK_SECONDS = 2.0  # a piece costs a few requests a tensor, which must not show
_LEAST_SECONDS = 0.1  # of the last tasks, which shrink so that the workers end together
_FIRST_ITEMS = 8
_MOST_ITEMS = 2**18


@dataclass(frozen=True)
class Job:
    """The options are those of `Pipeline.store`."""

    steps: tuple[Step, ...]
    schema: Mapping[str, Any]
    storage: Storage
    scheduler: str
    workers: int | None
    mode: str
    overwrite: bool
    commit_every: int | None
    resume: bool
    batch_size: int | None
    attrs: Mapping[str, Any]
    title: str
    progress: bool | Progress

    def __post_init__(self) -> None:
        check_scheduler(self.scheduler, self.workers)
        check_mode(self.mode, self.overwrite)
        positive_or_none("commit_every", self.commit_every)
        positive_or_none("batch_size", self.batch_size)
        if not isinstance(self.title, str):
            raise ArgumentError(f"A commit message is text, not a {type(self.title).__name__}.")

    def run(self, given: Any) -> Dataset:
        source = Source(given)
        own = self._is_target(given)
        if own and self.mode == "create":
            raise ArgumentError(
                f"{self.storage.url} is the transform's own source, and is never replaced by it. "
                'Store to another URL, or use mode="add_tensors" or mode="append".'
            )
        mark, resumed = self._starting_point(source, own)
        if not (mark and resumed and mark.finished):
            with (
                Target(self.storage) as target,
                open_runner(self.scheduler, self.workers) as runner,
            ):
                self._require_shared(runner, source)
                target.open(self.schema, self.mode, overwrite=self.overwrite, resumed=resumed)
                target.dataset.attrs.update(self.attrs)
                if self.mode == "add_tensors":
                    target.start = source.position
                target.require_rows(source.length, "the source")
                with metered(self.progress, source.length, done=source.position) as meter:
                    self._drive(runner, target, source, mark, meter.advance)
        return lifecycle.open(self.storage)

    def _is_target(self, source: Any) -> bool:
        """By commit id, which no spelling of a URL changes."""
        if not type(source).__module__.startswith("ragzarr."):
            return False
        for session in find(Session, source):
            with contextlib.suppress(NotFoundError):
                if log.still_holds(self.storage, session.view.snapshot.manifest):
                    return True
        return False

    def _require_shared(self, runner: Runner, source: Source) -> None:
        runner.require_shared(self.storage.url)
        if runner.remote:
            for url in {each.url for each in find(Storage, (self.steps, source.shared))}:  # type: ignore[type-abstract]
                runner.require_shared(url, writable=False)

    def _starting_point(self, source: Source, own: bool) -> tuple[Checkpoint | None, bool]:
        """The job's checkpoint, if it keeps one, and whether it goes on from an earlier run."""
        if not self.resume and not self.commit_every:
            return None, False
        # Adding tensors to the source changes its rows, and appending to it changes its length.
        first = [self.mode, [] if own else source.peek()]
        job = digest([(step.name, step.kwargs) for step in self.steps])
        mark = Checkpoint(0, source.length, digest(first), job)
        return self._resume(source, mark, own) if self.resume else (mark, False)

    def _resume(self, source: Source, mark: Checkpoint, own: bool) -> tuple[Checkpoint, bool]:
        try:
            latest = Snapshot.latest(self.storage).manifest
        except NotFoundError:
            return mark, False
        found = last_checkpoint(self.storage, latest, replace(mark, total=None) if own else mark)
        if found is None:  # a driver that was killed early leaves an empty dataset
            empty = latest.version == 1 and not latest.length
            return mark, empty and self.mode == "create" and not self.overwrite
        if own:
            source.length = found.total
        source.skip(found.done)
        short = source.position < found.done
        if short or (found.finished and not source.exhausted):
            raise ArgumentError(
                f"The job in {self.storage.url} stopped after {found.done} items, but this source "
                f"has {f'only {source.position}' if short else 'more'}. Give the same items in the "
                "same order, or leave out resume=True."
            )
        return found if found.finished else replace(mark, total=source.length), True

    def _drive(
        self,
        runner: Runner,
        target: Target,
        source: Source,
        mark: Checkpoint | None,
        advance: Callable[[int], None],
    ) -> None:
        done, pile = source.position, Pile()
        produce = self._in_line if runner.name == "serial" else self._on_workers
        for piece, items, last in produce(runner, target, source, advance):
            done += items
            pile.add(piece)
            if last or done > len(target.dataset):
                target.require_rows(done, "the source")
            if last or (self.commit_every and not done % self.commit_every):
                mark = mark and replace(mark, done=done, total=done if last else mark.total)
                target.commit(runner, pile, mark.message(self.title) if mark else self.title)
                pile = Pile()

    def _until_commit(self, source: Source) -> int:
        every = self.commit_every
        return every - source.position % every if every else sys.maxsize

    def _task(self, target: Target, source: Source) -> Task:
        offset, one_each = max(target.start - source.position, 0), self.mode == "add_tensors"
        return Task(self.steps, source.shared, target.blueprint(), offset, one_each)

    def _in_line(
        self, runner: Runner, target: Target, source: Source, advance: Callable[[int], None]
    ) -> Iterator[tuple[Piece, int, bool]]:
        """One piece a commit. Its place is known, so its shards are written only once."""

        def counted(count: int) -> Iterator[Any]:
            for item in source.draw(count):
                yield item
                advance(1)

        last = False
        while not last:
            task, start = self._task(target, source), source.position
            writer = PieceWriter(task.blueprint, target.start, target.transaction.staging.commit)
            count = self._until_commit(source)
            task.write(writer, counted(count), start)
            # An iterable is not asked for more until these items are committed: it may raise.
            full = source.position - start == count
            last = not full or source.position == source.length
            yield writer.finish(), source.position - start, last

    def _on_workers(
        self, runner: Runner, target: Target, source: Source, advance: Callable[[int], None]
    ) -> Iterator[tuple[Piece, int, bool]]:
        """(piece, its number of items, whether it is the last), in order."""
        pace = _Pace(runner.workers)
        sent: deque[range] = deque()

        def batches() -> Iterator[Batch]:
            while not source.exhausted:
                count = self.batch_size or pace.items(source)
                batch = source.batch(min(count, self._until_commit(source)))
                sent.append(range(batch.start, batch.stop))
                yield batch

        last = False
        with contextlib.closing(runner.map(self._task(target, source), batches())) as outcomes:
            while not last:
                try:
                    outcome = next(outcomes, None)
                except WorkerError as error:
                    error.add_note(f"The task had items {sent[0].start} to {sent[0].stop - 1}.")
                    raise
                if outcome is None:
                    yield Piece({}), 0, True
                    return
                last = sent.popleft().stop == source.length
                pace.note(outcome.items, outcome.seconds)
                advance(outcome.items)
                yield outcome.piece, outcome.items, last


class _Pace:
    """Sizes batches by how long the last ones took."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._most = _FIRST_ITEMS
        self._rate = 0.0  # items a second

    def note(self, items: int, seconds: float) -> None:
        self._rate = items / max(seconds, 1e-6)
        self._most = min(int(self._rate * _TASK_SECONDS), max(16 * items, self._most), _MOST_ITEMS)

    def items(self, source: Source) -> int:
        count = self._most
        if source.length is not None:
            share = (source.length - source.position) // (2 * self._workers)
            count = min(count, max(share, int(self._rate * _LEAST_SECONDS)))
        return max(count, 1)
