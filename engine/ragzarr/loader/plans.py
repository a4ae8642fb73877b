"""Which rows make which batch in one epoch. A plan's only I/O is asking for shapes.

An epoch is a run of *parts*, and a part is a run of steps. With a fixed batch size the epoch is
one part. Under `max_elements` the number of steps depends on the shapes, so each pool of rows is
a part, and a position in one can be found without planning those before it.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ragzarr.format.types import Ints
from ragzarr.loader import sizing
from ragzarr.loader.settings import Settings
from ragzarr.loader.shuffle import Permutation, derive, shuffled

# Batches to read together, as (step, rows).
Load: TypeAlias = list[tuple[int, Ints]]

NO_ROWS: Ints = np.empty(0, np.int64)

# Changing any of these changes the order, and so needs a new `state.FORMAT`.
_POOL_BATCHES = 256  # sorted together: on lognormal lengths they leave about 5% of padding
_POOL_STEPS = 16  # at least, however many ranks there are
_POOL_ROWS = 2**15  # under `max_elements`, and at least
_POOL_ROWS_A_RANK = 2**12

_STRETCH = 8192  # positions of the permutation that are worked out at a time


@dataclass(frozen=True)
class Epoch:
    settings: Settings
    number: int
    length: int
    shapes: Callable[[Ints], list[Ints]]  # of some rows, in each tensor that sizes a batch

    def key(self, *purpose: int | str) -> int | None:
        """None when nothing is to be shuffled."""
        return derive(self.settings.seed, self.number, *purpose) if self.settings.shuffle else None

    def grouped(self, rows: Ints, per_batch: int, key: int | None) -> Ints:
        """`rows`, with like sizes side by side if that is asked for."""
        if self.settings.bucket_by is None:
            return rows
        return rows[sizing.by_size(self.shapes(rows)[0], per_batch, key)]

    def filled(self, rows: Ints, key: int | None) -> list[Ints]:
        """`rows` as batches within the budget."""
        budget, most = self.settings.max_elements, self.settings.batch_size
        assert budget is not None
        shapes = self.shapes(rows)
        if self.settings.bucket_by is not None:
            typical = max(float(shapes[0].prod(axis=1, dtype=np.float64).mean()), 1)
            per_batch = min(max(int(budget / typical), 1), most or len(rows))
            order = sizing.by_size(shapes[0], per_batch, key)
            rows, shapes = rows[order], [shapes[0][order]]
        return [rows[cut] for cut in sizing.fill(shapes, budget, most)]

    def evened(self, batches: list[Ints], count: int, key: int | None) -> list[Ints]:
        """Exactly `count` batches. Rows are repeated or lost only if splitting cannot do it."""
        batches = sizing.split_up(batches, count)
        if len(batches) == count:
            return batches
        order = shuffled(len(batches), key).tolist()
        if len(batches) > count:
            return [batches[at] for at in sorted(order[:count])]
        spare = [batches[at] for at in order] if self.settings.even == "pad" else [NO_ROWS]
        return [*batches, *itertools.islice(itertools.cycle(spare), count - len(batches))]


def fixed_steps(settings: Settings, length: int) -> int:
    """The steps of an epoch whose batches have a fixed size."""
    assert settings.batch_size is not None
    whole, rest = divmod(length, settings.batch_size * settings.world_size)
    return whole + bool(rest and settings.even != "drop")


def share(count: int, takers: int, taker: int) -> slice:
    """One of `takers` nearly equal stretches of `count` things. The first are the longer."""
    each, more = divmod(count, takers)
    return slice(taker * each + min(taker, more), (taker + 1) * each + min(taker + 1, more))


class Plan(ABC):
    """One rank's epoch. `parts` and `steps` are the same on every rank."""

    parts = 1

    @abstractmethod
    def steps(self, part: int) -> int: ...

    @abstractmethod
    def loads(self, part: int, steps: range) -> Iterator[Load]:
        """The batches of these steps, in order."""


class Full(Plan):
    """Cuts one permutation of all the rows into global batches, and each of those into ranks."""

    def __init__(self, epoch: Epoch) -> None:
        settings = epoch.settings
        assert settings.batch_size is not None
        self._epoch = epoch
        self._order = Permutation(epoch.length, epoch.key("rows"))
        self._batch = settings.batch_size
        self._step_rows = settings.batch_size * settings.world_size
        self._steps = fixed_steps(settings, epoch.length)
        self._end = epoch.length if settings.even == "exact" else self._steps * self._step_rows

    def steps(self, part: int) -> int:
        return self._steps

    def loads(self, part: int, steps: range) -> Iterator[Load]:
        find = self._plain if self._epoch.settings.bucket_by is None else self._bucketed
        return ([batch] for batch in zip(steps, find(steps), strict=True))

    def _rows(self, positions: Ints) -> Ints:
        return self._order.at(positions % self._epoch.length)  # padding starts the order again

    def _mine(self, step: int) -> slice:
        """This rank's positions in a global batch."""
        settings, start = self._epoch.settings, step * self._step_rows
        cut = share(min(self._step_rows, self._end - start), settings.world_size, settings.rank)
        return slice(start + cut.start, start + cut.stop)

    def _plain(self, steps: range) -> Iterator[Ints]:
        count = max(_STRETCH // self._batch, 1)
        for first in range(0, len(steps), count):
            cuts = list(map(self._mine, steps[first : first + count]))
            starts = np.array([cut.start for cut in cuts])
            rows = self._rows((starts[:, None] + np.arange(self._batch)).ravel())
            for batch, cut in zip(rows.reshape(-1, self._batch), cuts, strict=True):
                yield batch[: cut.stop - cut.start]

    def _bucketed(self, steps: range) -> Iterator[Ints]:
        """The ranks of one step get neighbouring sizes, so that none waits long for another."""
        epoch, size = self._epoch, self._step_rows
        pool_steps = max(_POOL_BATCHES // epoch.settings.world_size, _POOL_STEPS)
        pools = max(self._steps // pool_steps, 1)
        for pool, wanted in itertools.groupby(steps, lambda step: step * pools // self._steps):
            first, last = (-(-each * self._steps // pools) for each in (pool, pool + 1))
            rows = self._rows(np.arange(first * size, min(last * size, self._end)))
            rows = epoch.grouped(rows, self._batch, epoch.key("sizes", pool))
            order = shuffled(len(rows) // size, epoch.key("steps", pool)).tolist()
            order.append(len(order))  # a short batch stays last
            for step in wanted:
                cut, shift = self._mine(step), (order[step - first] - step) * size
                yield rows[cut.start + shift : cut.stop + shift]


class FullBudget(Plan):
    """Cuts one permutation into pools, and deals each pool's batches out to the ranks."""

    def __init__(self, epoch: Epoch) -> None:
        self._epoch = epoch
        self._order = Permutation(epoch.length, epoch.key("rows"))
        pool_rows = max(_POOL_ROWS, _POOL_ROWS_A_RANK * epoch.settings.world_size)
        self.parts = max(epoch.length // pool_rows, 1)
        self._last: tuple[int, list[Ints]] = (-1, [])

    def steps(self, part: int) -> int:
        return len(self._batches(part))

    def loads(self, part: int, steps: range) -> Iterator[Load]:
        batches = self._batches(part)
        return ([(step, batches[step])] for step in steps)

    def _batches(self, part: int) -> list[Ints]:
        if self._last[0] != part:
            self._last = part, self._plan(part) if self._epoch.length else []
        return self._last[1]

    def _plan(self, part: int) -> list[Ints]:
        epoch, ranks = self._epoch, self._epoch.settings.world_size
        cut = share(epoch.length, self.parts, part)
        rows = self._order.at(np.arange(cut.start, cut.stop))
        batches = epoch.filled(rows, epoch.key("sizes", part))
        steps = -(-len(batches) // ranks)
        if epoch.settings.even == "drop":
            steps = min(steps, len(rows) // ranks)
        batches = epoch.evened(batches, steps * ranks, epoch.key("even", part))
        mine = batches[epoch.settings.rank :: ranks]
        return [mine[at] for at in shuffled(steps, epoch.key("steps", part)).tolist()]
