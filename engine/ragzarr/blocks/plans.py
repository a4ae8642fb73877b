"""What a plan is, and exactly what it will read, write and hold. No I/O.

A pass cuts the array into independent parts. A worker moves a part through one buffer, which holds
a cluster of neighbouring blocks. On an axis where the two grids do not align, it goes in steps:
each reads up to the edge of an input block, writes the output blocks that are now whole, and keeps
the unfinished rest for the next step.

    input blocks    |     |     |     |     |
    output blocks   |       |       |       |
    step 1          |rrrrrrrrrrr|                r: read
                    |wwwwwww|kkk|                w: written   k: kept
    step 2                  |kkk|rrrrr|
                            |wwwwwww|k|
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from ragzarr._sizes import format_size
from ragzarr.blocks.grid import Box, Layout, Shape, overlaps, spans, unravel

RESERVE = 256 << 10  # for each thread's stack and Python objects


class Step(NamedTuple):
    """On one axis: `start:fresh` was kept, `fresh:stop` is read and `start:done` is written."""

    start: int
    fresh: int
    done: int
    stop: int


class Cut(NamedTuple):
    """How one axis is cut."""

    part: int
    step: int  # the least that a step writes; equal to `part` where nothing is kept
    buffer: int  # the most that a step holds
    kept: int  # the most that it leaves for the next


@dataclass(frozen=True)
class Pass:
    """One trip of all the data from `source` to `target`."""

    source: Layout
    target: Layout
    cuts: tuple[Cut, ...]
    workers: int = 1  # parts in progress at once, each with a buffer
    threads: int = 1  # threads that share the reads and writes of one part

    @property
    def grid(self) -> Shape:
        return tuple(-(-n // cut.part) for n, cut in zip(self.source.shape, self.cuts, strict=True))

    @property
    def parts(self) -> int:
        return math.prod(self.grid)

    def part(self, number: int) -> Box:
        return tuple(self._range(axis, i) for axis, i in enumerate(unravel(number, self.grid)))

    def _range(self, axis: int, i: int) -> slice:
        length = self.cuts[axis].part
        return slice(i * length, min((i + 1) * length, self.source.shape[axis]))

    def steps(self, axis: int, part: slice) -> Iterator[Step]:
        reads, writes = self.source.chunks[axis], self.target.chunks[axis]
        start = fresh = part.start
        while start < part.stop:
            stop = min(-(-(start + self.cuts[axis].step) // reads) * reads, part.stop)
            done = stop if stop == part.stop else stop // writes * writes
            yield Step(start, fresh, done, stop)
            start, fresh = done, stop

    @property
    def order(self) -> Shape:
        """The axes from the outermost loop to the innermost, so as to keep the least."""
        ratios = [cut.kept / max(cut.part - cut.buffer, 1) for cut in self.cuts]
        return tuple(sorted(range(len(ratios)), key=ratios.__getitem__))

    @property
    def buffer(self) -> Shape:
        return tuple(cut.buffer for cut in self.cuts)

    def kept(self, axis: int) -> Shape:
        """The shape that is kept for `axis`: one step of the outer loops, all of the inner."""
        outer = self.order[: self.order.index(axis)]
        return tuple(
            cut.kept if k == axis else cut.buffer if k in outer else cut.part
            for k, cut in enumerate(self.cuts)
        )

    @property
    def memory(self) -> int:
        shapes = [self.buffer, *map(self.kept, range(len(self.cuts)))]
        held = sum(map(math.prod, shapes)) * self.source.itemsize
        return self.workers * (held + self.threads * thread_memory(self.source, self.target))

    def traffic(self, *, writing: bool) -> tuple[int, int, int]:
        """(blocks opened, seeks, bytes moved) on one side."""
        layout = self.target if writing else self.source
        axes = [self._lengths(axis, layout, writing) for axis in range(len(self.cuts))]
        if not layout.partial or not axes:
            opened = math.prod(lengths.total() for lengths in axes)
            return opened, opened, opened * math.prod(layout.chunks) * layout.itemsize
        opened = seeks = nbytes = 0
        for kind in product(*(lengths.items() for lengths in axes[:: -1 if layout.fortran else 1])):
            count = math.prod(n for _, n in kind)
            block, box = zip(*(lengths for lengths, _ in kind), strict=True)
            calls = spans(block, box, layout.itemsize, layout.scratch, writing=writing)
            opened += count
            seeks += count * calls.seeks
            nbytes += count * calls.nbytes
        return opened, seeks, nbytes

    def _lengths(self, axis: int, layout: Layout, writing: bool) -> Counter[tuple[int, int]]:
        """How often each (block length, length moved) occurs along `axis`."""
        # A step never ends inside a block that it moves, so only the parts cut blocks. Their
        # pattern repeats, which spares a walk along all of a long axis.
        length, chunk, part = layout.shape[axis], layout.chunks[axis], self.cuts[axis].part
        period = math.lcm(chunk, part)
        repeats = length // period
        counts: Counter[tuple[int, int]] = Counter()
        for low, high, times in (0, period, repeats), (repeats * period, length, 1):
            for start in range(low, high, part) if times else ():
                stop = min(start + part, length)
                inside = max(stop // chunk - -(-start // chunk), 0)
                if inside:
                    counts[chunk, chunk] += inside * times
                head = -(-start // chunk) * chunk if inside else stop
                for ends in (start, head), (head + inside * chunk, stop):
                    for i, inner, _ in overlaps(*ends, chunk) if ends[0] < ends[1] else ():
                        moved = layout.written(axis, i, inner) if writing else inner
                        counts[layout.stored(axis, i), moved.stop - moved.start] += times
        return counts


def thread_memory(source: Layout, target: Layout) -> int:
    return max(source.scratch, target.scratch) + max(source.overhead, target.overhead) + RESERVE


@dataclass(frozen=True)
class Plan:
    """What a job will do. `print(plan)` gives a summary; docs/blocks.md explains each field."""

    strategy: str
    reads: int
    writes: int
    seeks: int
    bytes_read: int
    bytes_written: int
    peak_memory: int
    temporary_bytes: int
    parts: int
    workers: int
    _passes: tuple[Pass, ...] = field(repr=False)

    def __str__(self) -> str:
        source, target = self._passes[0].source, self._passes[-1].target
        rows = {
            "array": f"{source.shape}, {format_size(source.nbytes)}",
            "from": f"{source.blocks:,} x {source.chunks}",
            "to": f"{target.blocks:,} x {target.chunks}",
            "strategy": self.strategy,
            "parts": f"{self.parts:,}, {self.workers} at a time",
            "reads": f"{self.reads:,} ({format_size(self.bytes_read)})",
            "writes": f"{self.writes:,} ({format_size(self.bytes_written)})",
            "seeks": f"{self.seeks:,}",
            "peak memory": format_size(self.peak_memory),
        }
        if self.temporary_bytes:
            rows["temporary"] = format_size(self.temporary_bytes)
        return "\n".join(f"{name:<12} {value}" for name, value in rows.items())


def summarize(*passes: Pass) -> Plan:
    reads, read_seeks, bytes_read = map(
        sum, zip(*(each.traffic(writing=False) for each in passes), strict=True)
    )
    writes, write_seeks, bytes_written = map(
        sum, zip(*(each.traffic(writing=True) for each in passes), strict=True)
    )
    source, target = passes[0].source, passes[-1].target
    if len(passes) > 1:
        strategy = "temporary"
    elif bytes_read > source.nbytes if source.partial else reads > source.blocks:
        strategy = "reread"
    elif (source.blocks > 1 and reads > source.blocks) or (1 < target.blocks < writes):
        strategy = "partial"
    else:
        strategy = "keep" if any(cut.kept for cut in passes[0].cuts) else "clustered"
    return Plan(
        strategy=strategy,
        reads=reads,
        writes=writes,
        seeks=read_seeks + write_seeks,
        bytes_read=bytes_read,
        bytes_written=bytes_written,
        peak_memory=max(each.memory for each in passes),
        temporary_bytes=source.nbytes * (len(passes) - 1),
        parts=sum(each.parts for each in passes),
        workers=max(each.workers for each in passes),
        _passes=passes,
    )
