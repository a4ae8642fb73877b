"""The search for the cheapest plan that fits a budget. No I/O.

Each axis has a few dozen sensible cuts. The search tries every combination on two axes at a time,
under an estimate of the time taken, until no pair improves. Time is counted in bytes: the bytes
that could have been read meanwhile.
"""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ragzarr._sizes import format_size
from ragzarr.blocks.grid import SEEK, Layout, Shape, clip, raw_layout, slab
from ragzarr.blocks.plans import Cut, Pass, Plan, summarize, thread_memory
from ragzarr.errors import ArgumentError

WRITE = 3.0  # a byte written, against one read
TOUCH = 2.0  # a byte of buffer: the kernel has to find and clear its page
STEP = 8 * SEEK  # the bookkeeping of one step
SHARING = 0.85  # threads that share a part wait for each other twice in each step
UNFIT = 1e200  # times the memory: worse than any plan that fits, and better the smaller it is

Floats = NDArray[np.float64]


class Choice(NamedTuple):
    cost: float
    passes: tuple[Pass, ...]


def check_budget(source: Layout, target: Layout, max_mem: int) -> None:
    # Plain bytes could move one element at a time, but such a job would never end.
    buffer = max(min(source.nbytes // 64, 1 << 20), source.itemsize)
    if not target.partial:
        buffer = max(buffer, math.prod(clip(target.chunks, target.shape)) * source.itemsize)
    least = buffer + thread_memory(source, target)
    if max_mem < least:
        raise ArgumentError(
            f"max_mem is {format_size(max_mem)}, too little to go from blocks of {source.chunks} "
            f"to blocks of {target.chunks}. The least that would do is {least} bytes "
            f"({format_size(least)})."
        )


def make_plan(
    source: Layout, target: Layout, max_mem: int, workers: int = 1, *, threads: bool = False
) -> Plan:
    """Plan for up to `workers` workers, which share the budget. `threads` may share a buffer."""
    check_budget(source, target, max_mem)
    if not source.nbytes or not source.shape:
        return summarize(Pass(source, target, (Cut(1, 1, 1, 0),) * len(source.shape)))
    max_mem = min(max_mem, 1 << 52)  # exact as a float
    counts = sorted({max(workers >> k, 1) for k in range(workers.bit_length())})
    teams = [(n, 1) for n in counts] + [(1, n) for n in counts[1:] if threads]

    once = _Search(source, target, teams, once=True).best(max_mem)
    # One contiguous array has no blocks to keep whole, and may be costly to cut to the other's.
    if once and all(side.blocks > 1 or not side.partial for side in (source, target)):
        return summarize(*once.passes)
    best = _Search(source, target, teams).best(max_mem)
    assert best is not None  # the smallest cuts fit any budget that passed the check
    if best.cost > 2 * (1 + WRITE) * source.nbytes / workers:  # what two passes cost at least
        detour = _through_temporary(source, target, max_mem, teams)
        if detour and detour.cost < best.cost:
            best = detour
    return summarize(*(once if once and once.cost <= 1.5 * best.cost else best).passes)


def _through_temporary(
    source: Layout, target: Layout, max_mem: int, teams: list[tuple[int, int]]
) -> Choice | None:
    """Two passes, with blocks between them that fit into the buffers of both."""
    room = (max_mem - thread_memory(source, target)) // source.itemsize
    room = max(room // max(workers for workers, _ in teams), 1)
    first, second = _natural(source, room), _natural(target, room)
    chunks = tuple(map(min, _grow(first, second, room), _grow(second, first, room)))
    between = raw_layout(source.shape, clip(chunks, source.shape), source.itemsize)
    there = _Search(source, between, teams).best(max_mem)
    back = _Search(between, target, teams).best(max_mem)
    return Choice(there.cost + back.cost, there.passes + back.passes) if there and back else None


def _natural(layout: Layout, room: int) -> Shape:
    """The shape that is cheapest to move at once."""
    chunks = clip(layout.chunks, layout.shape)
    if not layout.partial:
        return chunks
    way = -1 if layout.fortran else 1
    return slab(chunks[::way], max(min(room // 64, (1 << 20) // layout.itemsize), 1))[::way]


def _grow(chunks: Shape, towards: Shape, room: int) -> Shape:
    """Double the axes on which `chunks` falls short of `towards`, while it fits in `room`."""
    grown = list(chunks)
    while 2 * math.prod(grown) <= room:
        axis = min(range(len(grown)), key=lambda k: grown[k] / towards[k])
        if grown[axis] >= towards[axis]:
            break
        grown[axis] *= 2
    return tuple(grown)


def _doubling(start: int, limit: int) -> Iterator[int]:
    while start < limit:
        yield start
        start *= 2


def _cuts(length: int, reads: int, writes: int, partial: bool) -> list[Cut]:
    """The sensible cuts of one axis, smallest first."""
    common = math.lcm(reads, writes)
    blocks = -(-length // writes)
    parts = {length, min(3 * writes, length), min(-(-reads // writes) * writes, length)}
    parts.update(_doubling(writes, length), _doubling(common, length))
    parts.update(min(-(-blocks // n) * writes, length) for n in (2, 3, 4))
    sweeps = sorted(parts)
    if partial:
        parts.update(_doubling(reads, length))
        parts.update(-(-min(writes, length) // n) for n in (3, *_doubling(2, 2 * writes)))
    cuts = [Cut(part, part, part, 0) for part in parts]
    slack = math.gcd(reads, writes)
    if kept := min(reads, writes) - slack:
        for step in (writes, 4 * writes, 16 * writes, 256 * writes):
            buffer = step + reads - slack
            cuts += [Cut(part, step, buffer, kept) for part in sweeps if buffer + kept < part]
    return sorted(cuts, key=lambda cut: (cut.buffer, cut.part))


def _pieces(length: int, part: int, chunk: int) -> int:
    """Into how many pieces two grids together cut an axis."""
    return -(-length // part) - (-length // chunk) + (-length // math.lcm(part, chunk))


class _Search:
    """Finds one pass. With `once`, only among those that cut no block."""

    def __init__(
        self, source: Layout, target: Layout, teams: list[tuple[int, int]], *, once: bool = False
    ) -> None:
        self.source, self.target, self.teams = source, target, teams
        self.cuts: list[list[Cut]] = []
        self.tables: list[Floats] = []  # for each axis, a column for each cut
        for length, reads, writes in zip(source.shape, source.chunks, target.chunks, strict=True):
            uncut = [
                chunk
                for side, chunk in ((source, reads), (target, writes))
                if once and (side.blocks > 1 or not side.partial)
            ]
            cuts = [
                cut
                for cut in _cuts(length, reads, writes, target.partial)
                if cut.part == length or not any(cut.part % chunk for chunk in uncut)
            ]
            rows = [
                (*cut, _pieces(length, cut.part, reads), _pieces(length, cut.part, writes))
                for cut in cuts
            ]
            self.cuts.append(cuts)
            self.tables.append(np.array(rows, dtype=np.float64).T)

    def best(self, max_mem: int) -> Choice | None:
        free = [axis for axis, cuts in enumerate(self.cuts) if len(cuts) > 1] or [0]
        groups = list(combinations(free, min(len(free), 2)))
        picks, team, cost = np.zeros(len(self.cuts), dtype=np.intp), 0, math.inf
        # Let the budget out in stages, or the first pair of axes would take all of it.
        fixed = thread_memory(self.source, self.target)
        for budget in (fixed + (max_mem - fixed) // 16, max_mem):
            cost, before = math.inf, None
            while cost != before:
                before = cost
                for group in groups:
                    trials = self._vary(picks, group)
                    costs = self._costs(trials, budget)
                    row, column = np.unravel_index(costs.argmin(), costs.shape)
                    if costs[row, column] < cost * 0.999:
                        picks, team, cost = trials[:, column], int(row), float(costs[row, column])
        if cost >= UNFIT:
            return None
        cuts = tuple(options[pick] for options, pick in zip(self.cuts, picks, strict=True))
        return Choice(cost, (Pass(self.source, self.target, cuts, *self.teams[team]),))

    def _vary(self, picks: NDArray[np.intp], group: Shape) -> NDArray[np.intp]:
        choices = np.indices([len(self.cuts[axis]) for axis in group]).reshape(len(group), -1)
        trials = np.repeat(picks[:, None], choices.shape[1], axis=1)
        trials[list(group)] = choices
        return trials

    def _costs(self, trials: NDArray[np.intp], budget: int) -> Floats:
        """The cost for each team (rows) and trial (columns)."""
        columns = [table[:, picks] for table, picks in zip(self.tables, trials, strict=True)]
        part, step, buffer, kept, reads, writes = np.stack(columns, axis=1)
        lengths = np.array(self.source.shape, dtype=np.float64)[:, None]
        held = _held(part, buffer, kept) * self.source.itemsize
        parts = np.ceil(lengths / part).prod(axis=0)
        largest = (part / lengths).prod(axis=0)
        steps = np.ceil(lengths / np.where(kept, buffer - kept, step)).prod(axis=0)
        copying = steps * STEP + self.source.nbytes * (kept / buffer).sum(axis=0)
        sides = [
            (_moving(self.source, reads, writing=False), reads.prod(axis=0) / steps),
            (_moving(self.target, writes, writing=True) * WRITE, writes.prod(axis=0) / steps),
        ]
        each_thread = thread_memory(self.source, self.target)
        costs = []
        for workers, threads in self.teams:
            work = copying
            for cost, pieces in sides:
                rounds = np.ceil(pieces / threads) / pieces / SHARING
                work = work + (cost if threads == 1 else cost * rounds)
            memory = workers * (held + threads * each_thread)
            share = np.maximum(np.ceil(parts / workers) / parts, largest)  # of the busiest worker
            time = work * share + TOUCH * memory / workers
            costs.append(np.where(memory <= budget, time + memory / 64, UNFIT * memory))
        return np.stack(costs)


def _held(part: Floats, buffer: Floats, kept: Floats) -> Any:
    """The elements that one worker holds: `Pass.memory` for many trials at once."""
    if not kept.any():
        return buffer.prod(axis=0)
    order = np.argsort(kept / np.maximum(part - buffer, 1), axis=0, kind="stable")
    part, buffer, kept = (np.take_along_axis(rows, order, axis=0) for rows in (part, buffer, kept))
    outer, held = 1.0, 0.0
    for axis in range(len(part)):
        held = held * part[axis] + outer * kept[axis]
        outer = outer * buffer[axis]
    return outer + held


def _moving(layout: Layout, pieces: Floats, *, writing: bool) -> Any:
    """The cost of one side, when each axis is cut into so many pieces."""
    if not layout.partial:
        return pieces.prod(axis=0) * (layout.access + math.prod(layout.chunks) * layout.itemsize)
    # From the innermost axis out, a piece of average size costs either one seek and its whole
    # span, or what its rows cost one by one.
    span = stride = float(layout.itemsize)
    cost: Any = SEEK + span
    gapless: Any = True
    axes = range(len(pieces))
    for axis in axes if layout.fortran else reversed(axes):
        length, blocks = layout.shape[axis], layout.grid[axis]
        rows = length / pieces[axis]
        span = (rows - 1) * stride + span
        joined = np.minimum(SEEK + span, rows * cost)
        cost = np.where(gapless, joined, rows * cost) if writing else joined
        gapless = gapless & (pieces[axis] == blocks)
        stride *= length / blocks
    return pieces.prod(axis=0) * (layout.access + cost)
