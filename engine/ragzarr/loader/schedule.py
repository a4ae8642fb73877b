"""Strings epochs together into one loop, and shares its steps among worker processes."""

import itertools
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import TypeAlias

from ragzarr.errors import ArgumentError
from ragzarr.format.types import Ints
from ragzarr.loader.plans import Epoch, Full, FullBudget, Plan, fixed_steps
from ragzarr.loader.settings import Settings
from ragzarr.loader.windows import Shards, Windowed, WindowedBudget


@dataclass(frozen=True)
class Position:
    """Where the next batch is. `step` counts within the part, and may be at its end."""

    epoch: int = 0
    part: int = 0
    step: int = 0
    length: int | None = None  # the rows that the loop began with; None between loops
    workers: int = 1

    @property
    def mid_epoch(self) -> bool:
        return bool(self.part or self.step)


# A batch's rows, and the position after it.
Step: TypeAlias = tuple[Position, Ints]


@dataclass(frozen=True)
class Schedule:
    settings: Settings
    epochs: int | None
    shapes: Callable[[Ints], list[Ints]]
    shards: Callable[[int], Shards]  # of the first so many rows

    def plan(self, at: Position) -> Plan:
        assert at.length is not None
        epoch = Epoch(self.settings, at.epoch, at.length, self.shapes)
        fixed = self.settings.max_elements is None
        if self.settings.window is None:
            return Full(epoch) if fixed else FullBudget(epoch)
        return (Windowed if fixed else WindowedBudget)(epoch, self.shards(at.length), at.workers)

    def following(self, epoch: int) -> int:
        """The first epoch of the next loop."""
        return epoch + 1 if self.epochs is None else (epoch // self.epochs + 1) * self.epochs

    def steps(self, at: Position) -> int:
        """In the whole of that epoch."""
        assert at.length is not None
        if self.settings.max_elements is None:
            return fixed_steps(self.settings, at.length)
        plan = self.plan(at)
        return sum(map(plan.steps, range(plan.parts)))

    def loop_steps(self, at: Position) -> int:
        """In the whole of the loop that `at` lies in."""
        assert self.epochs is not None
        if self.settings.max_elements is None:
            return self.epochs * self.steps(at)
        stop = self.following(at.epoch)
        return sum(self.steps(replace(at, epoch=each)) for each in range(stop - self.epochs, stop))

    def ends_loop(self, at: Position) -> bool:
        if self.epochs is None or not at.step or at.epoch + 1 < self.following(at.epoch):
            return False
        plan = self.plan(at)
        return at.part + 1 >= plan.parts and at.step >= plan.steps(at.part)

    def require_progress(self, length: int) -> None:
        """An endless loop over empty epochs would hang."""
        settings = self.settings
        least = settings.world_size * (1 if settings.max_elements else settings.batch_size or 1)
        if self.epochs is None and length < (least if settings.even == "drop" else 1):
            raise ArgumentError(
                f"epochs=None would never give a batch: the dataset has {length} rows"
                + (f', and even="drop" needs {least}.' if length else ".")
            )

    def require_inside(self, at: Position) -> None:
        if at.mid_epoch:
            plan = self.plan(at)
            if at.part >= plan.parts or at.step > plan.steps(at.part):
                raise ArgumentError(
                    "This state lies past the end of its epoch. It is damaged, or the shapes of "
                    "the samples have changed."
                )

    def require_workers(self, at: Position, workers: int) -> None:
        if self.settings.window is not None and at.mid_epoch and at.workers != workers:
            raise ArgumentError(
                f"This windowed epoch was begun by {at.workers} worker(s), which decides its "
                f"order, so {workers} cannot finish it. Use as many, or call set_epoch()."
            )

    def loads(self, start: Position, worker: int) -> Generator[list[Step], None, None]:
        """Every `start.workers`-th step to the end of the loop, grouped as they are to be read."""
        endless = itertools.count(start.epoch)
        epochs = endless if self.epochs is None else range(start.epoch, self.following(start.epoch))
        first_part, first_step, wait = start.part, start.step, worker
        for epoch in epochs:
            plan = self.plan(replace(start, epoch=epoch))
            for part in range(first_part, plan.parts):
                count = plan.steps(part)
                for load in plan.loads(part, range(first_step + wait, count, start.workers)):
                    yield [
                        (Position(epoch, part, step + 1, start.length, start.workers), rows)
                        for step, rows in load
                    ]
                first_step, wait = 0, (wait - max(count - first_step, 0)) % start.workers
            first_part = first_step = 0
