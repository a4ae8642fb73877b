"""`Loader`: its arguments, and its position from loop to loop."""

import functools
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from ragzarr._arguments import choice, flag, integer, positive_or_none
from ragzarr.dataset import views
from ragzarr.errors import ArgumentError
from ragzarr.loader import state
from ragzarr.loader.batches import Batch, Batcher, Transform
from ragzarr.loader.collate import Collator
from ragzarr.loader.schedule import Position, Schedule
from ragzarr.loader.settings import Settings, rank_and_size
from ragzarr.loader.source import Source

_MAX_THREADS, _MAX_PREFETCH = 1024, 2**16
_SMALL_SAMPLES = 4096  # rows to a shard, from which samples are a few KiB at most


class Loader:
    """Batches of a dataset or a view: shuffled, split over ranks, and exactly resumable.

    A batch is a dict of the tensors, plus "_rows". The order is a pure function of the seed, the
    epoch and the position. One `for` loop runs `epochs` epochs, and the next loop carries on
    from wherever it ended.

    batch_size    rows of a batch on each rank; under `max_elements`, the most, or None
    tensors       the names to load; by default, all
    window        shuffle the shards, then the rows of this many shards at a time
    even          "pad" fills the last batch with repeated rows, "drop" drops it, and "exact"
                  leaves it smaller or empty
    bucket_by     a ragged tensor whose like sizes go in one batch
    max_elements  fill each batch up to this many padded elements
    collate       "list", "padded" (see `pad_value` and `mask`) or "packed"
    transform     maps each sample's dict to another, on the threads, before collating
    threads       that make batches; with 0, the caller's does
    prefetch      the most batches that are made ahead
    """

    def __init__(
        self,
        ds: views.Readable,
        batch_size: int | None,
        *,
        tensors: str | Iterable[str] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        epochs: int | None = 1,
        window: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        even: str = "pad",
        bucket_by: str | None = None,
        max_elements: int | None = None,
        collate: str = "list",
        pad_value: Any = 0,
        mask: bool = False,
        transform: Transform | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
    ) -> None:
        settings = Settings(
            positive_or_none("batch_size", batch_size),
            flag("shuffle", shuffle),
            integer("seed", seed, 0, 2**128),
            positive_or_none("window", window),
            *rank_and_size(rank, world_size),
            choice("even", even, "pad", "drop", "exact"),
            bucket_by,
            positive_or_none("max_elements", max_elements),
        )
        if transform is not None and not callable(transform):
            raise ArgumentError(f"transform must be a function, not {transform!r:.80}.")
        source = Source(ds, tensors)
        measured = _measured(source, settings)
        shapes = functools.partial(source.shapes, measured)
        self._schedule = Schedule(
            settings, positive_or_none("epochs", epochs), shapes, source.shards
        )
        self._schedule.require_progress(len(ds))
        collator = Collator(choice("collate", collate, "list", "padded", "packed"), pad_value, mask)
        _check_collator(collator, source, transformed=transform is not None)
        if threads is None:
            threads = _default_threads(source, settings, transformed=transform is not None)
        threads = integer("threads", threads, 0, _MAX_THREADS)
        prefetch = max(2 * threads, 4) if prefetch is None else prefetch
        prefetch = integer("prefetch", prefetch, 0, _MAX_PREFETCH)
        self._batcher = Batcher(source, collator, transform, settings.seed, threads, prefetch)
        self._names = [*source.names, *measured]
        self._position = Position()
        self._restored = False  # whether the position is from a state, and no loop has used it
        self._turn = 0  # counts loops and jumps, so that an overtaken loop can tell

    @property
    def epoch(self) -> int:
        """Of the last batch. After a whole loop, it is the first epoch of the next."""
        return self._position.epoch

    @property
    def steps_per_epoch(self) -> int:
        """In the present epoch. Under `max_elements` it varies, and takes reading every shape."""
        return self._schedule.steps(self._upcoming())

    def __len__(self) -> int:
        """The steps of one whole loop, over all its epochs, on every rank."""
        return self._loop_steps(replace(self._upcoming(), workers=1))

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Generator[Batch, None, None]:
        start = self._begin(1)
        yield from self._follow(self._batches(start, 0))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was taken, as JSON. The same on every rank."""
        return state.save(self._position, self._identity(), self._schedule.settings)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """The next loop gives what the saved one had left. It reads nothing that it skips."""
        self._jump(self._parse(saved), restored=True)

    def set_epoch(self, epoch: int) -> None:
        """Start the next loop at this epoch. A state just loaded keeps its step in that epoch."""
        epoch = integer("epoch", epoch, 0, state.MAX_EPOCH)
        if not (self._restored and epoch == self._position.epoch):
            self._jump(Position(epoch), restored=False)

    def __repr__(self) -> str:
        settings = self._schedule.settings
        return (
            f"<ragzarr.Loader of {self._batcher.source.names}: rank {settings.rank} of "
            f"{settings.world_size}, epoch {self.epoch}>"
        )

    # What follows is shared with ragzarr.interop.torch, whose workers make the batches.

    def _identity(self) -> str:
        return views.identity(self._batcher.source.dataset, self._names)

    def _parse(self, saved: Any) -> Position:
        length = len(self._batcher.source.dataset)
        at = state.load(saved, self._identity(), self._schedule.settings, length)
        self._schedule.require_inside(at)
        return at

    def _jump(self, position: Position, *, restored: bool) -> None:
        self._position, self._restored = position, restored
        self._turn += 1

    def _loop_steps(self, at: Position) -> int:
        if self._schedule.epochs is None:
            raise TypeError("A loader with epochs=None has no length. See its steps_per_epoch.")
        return self._schedule.loop_steps(at)

    def _upcoming(self) -> Position:
        """Where a loop that starts now has its first batch."""
        at = self._position
        # The last loop was left after its last batch. One that was saved there resumes as empty.
        if not self._restored and self._schedule.ends_loop(at):
            at = Position(self._schedule.following(at.epoch))
        return (
            at if at.length is not None else replace(at, length=len(self._batcher.source.dataset))
        )

    def _begin(self, workers: int) -> Position:
        at = self._upcoming()
        self._schedule.require_workers(at, workers)
        self._jump(replace(at, workers=workers), restored=False)
        return self._position

    def _batches(
        self, start: Position, worker: int
    ) -> Generator[tuple[Position, Batch], None, None]:
        assert start.length is not None
        self._batcher.source.catch_up(start.length)
        self._schedule.require_progress(start.length)
        windows = self._schedule.settings.window is not None
        return self._batcher.run(self._schedule.loads(start, worker), windows=windows)

    def _follow(
        self, steps: Generator[tuple[Position, Any], None, None]
    ) -> Generator[Any, None, None]:
        """Moves the position as each batch is taken, and not as it is made."""
        turn = self._turn
        with closing(steps):
            for self._position, batch in steps:
                yield batch
                if turn != self._turn:
                    raise ArgumentError(
                        "This loop cannot go on: since its last batch, the loader has begun "
                        "another, or was moved by load_state_dict() or set_epoch()."
                    )
        self._position = Position(self._schedule.following(self._position.epoch))


def _measured(source: Source, settings: Settings) -> list[str]:
    """The names whose shapes decide the batches."""
    name = settings.bucket_by
    if name is not None:
        if not isinstance(name, str):
            raise ArgumentError(f"bucket_by must be one tensor's name, not {name!r:.80}.")
        if not source.form(name).ragged:
            raise ArgumentError(f'bucket_by needs a ragged tensor, but "{name}" has one shape.')
        return [name]
    ragged = [name for name, form in source.forms.items() if form.ragged]
    if settings.max_elements is not None and not ragged:
        raise ArgumentError("max_elements needs a ragged tensor to measure. Use batch_size alone.")
    return [] if settings.max_elements is None else ragged


def _check_collator(collator: Collator, source: Source, *, transformed: bool) -> None:
    if flag("mask", collator.mask) and collator.kind != "padded":
        raise ArgumentError('mask=True needs collate="padded".')
    if transformed:  # it may change any name or dtype
        return
    if isinstance(collator.pad_value, Mapping):
        for name in collator.pad_value:
            if name not in source.forms:
                raise ArgumentError(f"pad_value names {name!r}, which is not in {source.names}.")
    for name, form in source.forms.items():
        if collator.kind != "list" and form.arrays and not form.stacks:
            collator.fill(name, form.dtype)


def _default_threads(source: Source, settings: Settings, *, transformed: bool) -> int:
    """More threads help while they wait, copy or decode. Otherwise they fight over the GIL."""
    if transformed or source.costly:
        return 4
    if settings.window is not None:
        return 1
    if source.remote:
        return 4
    return 1 if min(map(source.shard_rows, source.bases)) >= _SMALL_SAMPLES else 4
