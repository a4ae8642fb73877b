"""PyTorch: a padding collate function, and a `Loader` run by DataLoader's worker processes.

A dataset or a view needs nothing from here to work in a DataLoader.
"""

import functools
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from ragzarr._arguments import integer
from ragzarr._extras import require
from ragzarr.errors import ArgumentError
from ragzarr.loader import Loader
from ragzarr.loader.collate import Collator, Form
from ragzarr.loader.schedule import Position
from ragzarr.loader.shuffle import derive
from ragzarr.loader.state import MAX_EPOCH, MAX_WORKERS

torch = require("torch", "torch")
_data = require("torch.utils.data", "torch")

__all__ = ["LoaderDataset", "ResumableDataLoader", "pad_collate"]


def pad_collate(
    samples: Sequence[Mapping[str, Any]],
    *,
    pad_value: Any = 0,
    mask: bool = False,
    schema: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """A `collate_fn` that gives torch tensors, laid out as by `Loader(collate="padded")`.

    Without `schema` (pass `ds.schema`), every axis of every array counts as ragged.
    """
    forms = {name: Form.of(declared) for name, declared in (schema or {}).items()}
    batch = Collator("padded", pad_value, mask).samples(samples, forms)
    return {
        name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for name, value in batch.items()
    }


class _Board:
    """Memory that a process shares with its workers, by fork or by spawn.

    It holds a position, and counts the loops since that was posted. A DataLoader tells nobody in
    the main process when a loop begins, so the workers keep the count. They need no lock, as each
    writes only its own slot: `number << 32 | token` for the last loop that it joined. All the
    workers of one loop have the same token.
    """

    def __init__(self, cells: Any = None) -> None:
        if cells is None:
            cells = torch.zeros(6 + MAX_WORKERS, dtype=torch.int64)
        self._cells = cells.share_memory_()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Board, (self._cells,)

    def post(self, at: Position) -> None:
        self._cells[:6] = torch.tensor([*astuple(at), self._newest()])

    def position(self) -> Position:
        return Position(*self._cells[:5].tolist())

    def loops(self) -> int:
        return self._newest() - int(self._cells[5])

    def join(self, worker: int, token: int) -> int:
        """How many loops came between the post and this one."""
        token %= 2**32
        slots = self._cells[6:].tolist()
        number = max((slot >> 32 for slot in slots if slot % 2**32 == token), default=0)
        if number <= slots[worker] >> 32:  # no other worker of this loop has been here yet
            number = (max(slots) >> 32) + 1
        self._cells[6 + worker] = number << 32 | token
        return max(int(number) - 1 - int(self._cells[5]), 0)

    def _newest(self) -> int:
        return int(self._cells[6:].max()) >> 32


def _worker() -> tuple[int, int, int]:
    """This worker's number, how many there are, and the seed that they share."""
    info = _data.get_worker_info()
    return (info.id, info.num_workers, info.seed - info.id) if info else (0, 1, 0)


class LoaderDataset(_data.IterableDataset):  # type: ignore[misc,name-defined]
    """A Loader as an IterableDataset, for `DataLoader(..., batch_size=None)`.

    The first loop starts at the loader's present position, and each later loop at the epochs that
    follow. It never moves the loader: to save positions, use `ResumableDataLoader`.
    """

    def __init__(self, loader: Loader) -> None:
        if not isinstance(loader, Loader):
            raise ArgumentError(f"Expected a ragzarr.Loader, not a {type(loader).__name__}.")
        self._loader = loader
        self._board = _Board()
        self._board.post(loader._upcoming())
        self._begun = (0, 0)  # in which process, and how many loops

    def set_epoch(self, epoch: int) -> None:
        """Start the next loop at this epoch, in persistent workers too."""
        at = self._board.position()
        if integer("epoch", epoch, 0, MAX_EPOCH) != at.epoch or self._board.loops():
            self._board.post(Position(epoch, length=len(self._loader._batcher.source.dataset)))

    def __len__(self) -> int:
        settings = self._loader._schedule.settings
        if settings.window and settings.max_elements:
            raise TypeError(
                "With both window and max_elements, the length depends on the number of workers. "
                "ResumableDataLoader knows it."
            )
        loops = self._board.loops()
        if settings.max_elements and loops:
            raise TypeError(
                "With max_elements, the length varies from loop to loop. Call set_epoch() first, "
                "or use ResumableDataLoader."
            )
        return self._loader._loop_steps(replace(self._start(loops), workers=1))

    def __iter__(self) -> Iterator[Any]:
        process, begun = self._begun
        begun = begun + 1 if process == os.getpid() else 1
        self._begun = os.getpid(), begun
        # A new worker joins at once, since a loop that is left early may never ask it for a batch.
        # A persistent one waits until it is asked, when all have finished with the loop before.
        return self._batches(begun, self._join(begun) if begun == 1 else None)

    def _join(self, begun: int) -> int:
        worker, workers, seed = _worker()
        integer("num_workers", workers, 1, MAX_WORKERS)
        return self._board.join(worker, derive(seed, workers, begun))

    def _start(self, loops: int) -> Position:
        at, schedule = self._board.position(), self._loader._schedule
        if not loops:
            return at
        epoch = schedule.following(at.epoch) + (loops - 1) * (schedule.epochs or 1)
        return Position(epoch, length=at.length)

    def _batches(self, begun: int, loops: int | None) -> Iterator[Any]:
        worker, workers, _ = _worker()
        at = self._start(self._join(begun) if loops is None else loops)
        self._loader._schedule.require_workers(at, workers)
        for _, batch in self._loader._batches(replace(at, workers=workers), worker):
            yield batch


class _WithPositions(LoaderDataset):
    """Its DataLoader posts the start of every loop."""

    def __iter__(self) -> Iterator[Any]:
        yield from self._loader._batches(self._board.position(), _worker()[0])


def _convert(convert: Callable[[Any], Any], step: tuple[Position, Any]) -> tuple[Position, Any]:
    return step[0], convert(step[1])


class ResumableDataLoader(_data.DataLoader):  # type: ignore[misc,name-defined]
    """A DataLoader whose workers make a Loader's batches, and that keeps the loader's position.

    It loops, saves and resumes as the loader itself does. `options` are DataLoader's.
    """

    def __init__(self, loader: Loader, **options: Any) -> None:
        owned = ("batch_size", "shuffle", "sampler", "batch_sampler", "drop_last")
        refused = [name for name in owned if options.pop(name, None)]
        if refused or options.get("in_order") is False:
            raise ArgumentError(
                f"The ragzarr.Loader decides the batches and their order. Leave out "
                f"{refused[0] if refused else 'in_order'}."
            )
        integer("num_workers", options.get("num_workers", 0), 0, MAX_WORKERS)
        convert = functools.partial(
            _convert, options.pop("collate_fn", None) or _data.default_convert
        )
        super().__init__(_WithPositions(loader), batch_size=None, collate_fn=convert, **options)
        self.loader = loader

    @property
    def _workers(self) -> int:
        return int(self.num_workers) or 1

    def __len__(self) -> int:
        return self.loader._loop_steps(replace(self.loader._upcoming(), workers=self._workers))

    def __iter__(self) -> Generator[Any, None, None]:
        self.dataset._board.post(self.loader._begin(self._workers))
        yield from self.loader._follow(step for step in super().__iter__())

    def state_dict(self) -> dict[str, Any]:
        return self.loader.state_dict()

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        at = self.loader._parse(saved)
        self.loader._schedule.require_workers(at, self._workers)
        self.loader._jump(at, restored=True)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)
