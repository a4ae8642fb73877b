"""Plans that shuffle the shards, and then the rows within a few shards at a time.

The shuffled shards, end to end, make a *stream*. Each rank takes one stretch of it, and divides
that among its *lanes*, one for each worker process. A rank's steps go to its lanes in turn.

    shards   | 7   | 2   | 5   | 0   | 3   | 6   | 1   | 4   |
    ranks    |           0           |           1           |
    lanes    |     0     |     1     |     0     |     1     |
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ragzarr.format.types import Ints
from ragzarr.loader.plans import NO_ROWS, Epoch, Load, Plan, fixed_steps, share
from ragzarr.loader.shuffle import noise, shuffled


class Shards(NamedTuple):
    """Shard `i` holds `rows[edges[i]:edges[i + 1]]`. None stands for all the rows in order."""

    edges: Ints
    rows: Ints | None = None


class _Stream:
    def __init__(self, epoch: Epoch, shards: Shards) -> None:
        self._epoch, self._rows = epoch, shards.rows
        key = epoch.key("shards")
        order = shuffled(len(shards.edges) - 1, key)
        self._starts, self._sizes = shards.edges[order], np.diff(shards.edges)[order]
        self.edges = np.concatenate([[0], np.cumsum(self._sizes)])
        # Each shard starts at a random row and wraps round. So where a rank's stretch ends in
        # a shard, or rows are dropped, it is not the same rows every epoch.
        key = epoch.key("turns")
        self._turns = 0 * order if key is None else (noise(key, order) >> np.uint64(2)).astype(int)

    def window(self, start: int, stop: int) -> Ints:
        """The rows between two positions, shuffled. Past its end the stream starts again."""
        positions = (start + shuffled(stop - start, self._epoch.key("window", start))) % self.edges[
            -1
        ]
        shard = np.searchsorted(self.edges, positions, "right") - 1
        inside = (positions - self.edges[shard] + self._turns[shard]) % self._sizes[shard]
        found: Ints = self._starts[shard] + inside
        return found if self._rows is None else self._rows[found]


class Windowed(Plan):
    """Batches of a fixed size. A window ends at the last whole batch of its last shard."""

    def __init__(self, epoch: Epoch, shards: Shards, lanes: int) -> None:
        settings = epoch.settings
        assert settings.batch_size is not None
        self._epoch, self._stream, self._lanes = epoch, _Stream(epoch, shards), lanes
        self._batch = settings.batch_size
        self._steps = fixed_steps(settings, epoch.length)
        used = self._steps * self._batch * settings.world_size
        used = epoch.length if settings.even == "exact" else used
        self._mine = share(used, settings.world_size, settings.rank)

    def steps(self, part: int) -> int:
        return self._steps

    def loads(self, part: int, steps: range) -> Iterator[Load]:
        """`steps` are all in one lane, and reach to its end."""
        if not steps:
            return
        done, lane = divmod(steps[0], self._lanes)
        cut = share(self._steps, self._lanes, lane)
        start = self._mine.start + cut.start * self._batch
        stop = min(self._mine.start + cut.stop * self._batch, self._mine.stop)
        ends = self._window_ends(start, cut.stop - cut.start)
        for first, last in itertools.pairwise(ends[np.searchsorted(ends, done, "right") - 1 :]):
            low, high = (min(start + each * self._batch, stop) for each in (first, last))
            batches = self._batches(low, high, last - first)
            wanted = range(max(first, done), last)
            yield [(at * self._lanes + lane, batches[at - first]) for at in wanted]

    def _window_ends(self, start: int, batches: int) -> list[int]:
        """Where a lane's windows begin and end, counted in batches."""
        edges, window = self._stream.edges[:-1], self._epoch.settings.window
        assert window is not None
        inner = edges[np.searchsorted(edges, start, "right") :][window - 1 :: window]
        ends = np.unique((inner - start) // self._batch)
        return [0, *ends[(ends > 0) & (ends < batches)].tolist(), batches]

    def _batches(self, start: int, stop: int, count: int) -> list[Ints]:
        epoch, size = self._epoch, self._batch
        rows = epoch.grouped(self._stream.window(start, stop), size, epoch.key("sizes", start))
        whole = len(rows) // size
        order = [*shuffled(whole, epoch.key("steps", start)).tolist(), *range(whole, count)]
        return [rows[at * size : (at + 1) * size] for at in order]


class WindowedBudget(Plan):
    """Batches within a budget. Part `i` is window `i` of every lane of every rank.

    All of those have the same number of rows, and are given the same number of batches. So each
    lane plans the others' windows too, from their shapes.
    """

    def __init__(self, epoch: Epoch, shards: Shards, lanes: int) -> None:
        ranks, window = epoch.settings.world_size, epoch.settings.window
        assert window is not None
        self._epoch, self._stream = epoch, _Stream(epoch, shards)
        self._lanes = lanes if epoch.length >= ranks * lanes else 1  # no lane without a row
        self._takers = ranks * self._lanes
        parts = -(-(len(shards.edges) - 1) // (window * self._takers))
        self.parts = max(min(parts, epoch.length // self._takers), 1)
        self._last: tuple[int, list[Ints]] = (-1, [])

    def steps(self, part: int) -> int:
        return len(self._batches(part))

    def loads(self, part: int, steps: range) -> Iterator[Load]:
        if steps:
            batches = self._batches(part)
            yield [(step, batches[step]) for step in steps]

    def _batches(self, part: int) -> list[Ints]:
        if self._last[0] != part:
            self._last = part, self._plan(part) if self._epoch.length else []
        return self._last[1]

    def _filled(self, taker: int, part: int) -> list[Ints]:
        epoch = self._epoch
        stretch = share(epoch.length, self._takers, taker)
        cut = share(stretch.stop - stretch.start, self.parts, part)
        start, stop = stretch.start + cut.start, stretch.start + cut.stop
        if start == stop:  # fewer rows than ranks
            return [
                self._stream.window(taker, taker + 1) if epoch.settings.even == "pad" else NO_ROWS
            ]
        return epoch.filled(self._stream.window(start, stop), epoch.key("sizes", start))

    def _plan(self, part: int) -> list[Ints]:
        epoch, first = self._epoch, self._epoch.settings.rank * self._lanes
        mine, count, fewest_rows = {}, 0, epoch.length
        for taker in range(self._takers):
            batches = self._filled(taker, part)
            count, fewest_rows = max(count, len(batches)), min(fewest_rows, sum(map(len, batches)))
            if first <= taker < first + self._lanes:
                mine[taker] = batches
        if epoch.settings.even == "drop":
            count = min(count, fewest_rows)
        lanes = []
        for taker, batches in mine.items():
            batches = epoch.evened(batches, count, epoch.key("even", part, taker))
            order = shuffled(count, epoch.key("steps", part, taker))
            lanes.append([batches[at] for at in order.tolist()])
        return [batch for turn in zip(*lanes, strict=True) for batch in turn]
