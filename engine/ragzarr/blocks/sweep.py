"""Carries a plan out. plans.py has the picture."""

import contextlib
import math
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from ragzarr.blocks.arrays import Array, Data, reporting, view
from ragzarr.blocks.grid import Box, Shape, extents, pieces
from ragzarr.blocks.plans import Pass, Plan, Step
from ragzarr.blocks.raw import RawArray
from ragzarr.compute.progress import BYTES, Progress, metered
from ragzarr.compute.schedulers import Runner
from ragzarr.errors import ArgumentError

Move = Callable[[Shape, Box, Data, Data], None]

TASK_BYTES = 256 << 20  # a task for another process is about this large, to be worth sending


class _Worker:
    """Moves parts, one at a time. All the memory that a plan counts is allocated here, once."""

    def __init__(self, trip: Pass, source: Array, target: Array) -> None:
        self.trip, self.source, self.target = trip, source, target
        self.order = trip.order
        scratch = max(trip.source.scratch, trip.target.scratch)
        try:
            self.buffer = np.empty(trip.buffer, source.dtype)
            self.kept = [np.empty(trip.kept(k), source.dtype) for k in range(len(trip.cuts))]
            self.scratch = [np.empty(scratch, np.uint8) for _ in range(trip.threads)]
        except MemoryError as error:
            raise ArgumentError(f"max_mem is more than this machine can give: {error}") from error
        self.helpers = ThreadPoolExecutor(max(trip.threads - 1, 1), thread_name_prefix="ragzarr")
        self.stop = threading.Event()

    def close(self) -> None:
        self.helpers.shutdown()

    def move(self, number: int) -> Iterator[int]:
        """Move one part, yielding the bytes that each step finishes."""
        part = self.trip.part(number)
        if not self.target.wants(part):
            yield math.prod(extents(part)) * self.buffer.itemsize
            return
        for steps in self._steps(part, {}):
            fresh = tuple(slice(s.fresh - s.start, s.stop - s.start) for s in steps)
            box = tuple(slice(s.fresh, s.stop) for s in steps)
            self._share(self.source.read, box, self.trip.source.chunks, view(self.buffer, fresh))
            self._exchange(part, steps, fresh)
            done = view(self.buffer, tuple(slice(0, s.done - s.start) for s in steps))
            box = tuple(slice(s.start, s.done) for s in steps)
            self._share(self.target.write, box, self.trip.target.chunks, done)
            if self.stop.is_set():
                return
            yield done.nbytes

    def _steps(self, part: Box, outer: dict[int, Step]) -> Iterator[list[Step]]:
        if len(outer) == len(part):
            yield [outer[axis] for axis in range(len(part))]
            return
        axis = self.order[len(outer)]
        for step in self.trip.steps(axis, part[axis]):
            yield from self._steps(part, {**outer, axis: step})

    def _exchange(self, part: Box, steps: list[Step], fresh: Box) -> None:
        """Axis by axis, put what was kept in front of what was read, and keep the unfinished end.

        After an axis's turn the buffer is cut to output blocks on that axis.
        """
        here = list(fresh)
        there = [
            slice(s.fresh - p.start, s.stop - p.start) for s, p in zip(steps, part, strict=True)
        ]
        for axis in self.order:
            start, begun, done, stop = steps[axis]
            if begun > start:
                here[axis] = there[axis] = slice(0, begun - start)
                self.buffer[tuple(here)] = self.kept[axis][tuple(there)]
            if stop > done:
                here[axis], there[axis] = slice(done - start, stop - start), slice(0, stop - done)
                self.kept[axis][tuple(there)] = self.buffer[tuple(here)]
            here[axis] = there[axis] = slice(0, done - start)

    def _share(self, move: Move, box: Box, chunks: Shape, data: Data) -> None:
        """Read or write every block under `box`, on all of this worker's threads."""
        todo, lock = pieces(box, chunks), threading.Lock()

        def work(scratch: Data) -> None:
            try:
                while not self.stop.is_set():
                    with lock:
                        piece = next(todo, None)
                    if piece is None:
                        return
                    index, inner, outer = piece
                    move(index, inner, view(data, outer), scratch)
            except BaseException:
                self.stop.set()
                raise

        others = [self.helpers.submit(work, scratch) for scratch in self.scratch[1:]]
        work(self.scratch[0])
        for other in others:
            other.result()


def _run_here(trip: Pass, source: Array, target: Array, advance: Callable[[int], None]) -> None:
    """Each worker takes the next part that is free, so a slow part holds up no other."""
    numbers, lock, stop = iter(range(trip.parts)), threading.Lock(), threading.Event()

    def work() -> None:
        try:
            with contextlib.closing(_Worker(trip, source, target)) as worker:
                worker.stop = stop
                while not stop.is_set() and (number := next(numbers, None)) is not None:
                    for nbytes in worker.move(number):
                        with lock:
                            advance(nbytes)
        except BaseException:
            stop.set()
            raise

    with ThreadPoolExecutor(trip.workers, thread_name_prefix="ragzarr") as pool:
        try:
            others = [pool.submit(work) for _ in range(trip.workers - 1)]
            work()
            wait(others)
        finally:
            stop.set()  # after Ctrl-C
    for other in others:
        other.result()


def _run_on(
    runner: Runner, trip: Pass, source: Array, target: Array, advance: Callable[[int], None]
) -> None:
    def task(numbers: range) -> int:
        with (
            contextlib.closing(source),
            contextlib.closing(_Worker(trip, source, target)) as worker,
        ):
            return sum(nbytes for number in numbers for nbytes in worker.move(number))

    tasks = max(trip.source.nbytes // TASK_BYTES, 4 * trip.workers)
    each = max(trip.parts // tasks, 1)
    batches = (range(n, min(n + each, trip.parts)) for n in range(0, trip.parts, each))
    # The budget may pay for fewer workers than the runner has.
    at_once = trip.workers if trip.workers < runner.workers else None
    with contextlib.closing(runner.map(task, batches, at_once=at_once)) as results:
        for nbytes in results:
            advance(nbytes)


@contextlib.contextmanager
def _temporary(plan: Plan, like: Array, folder: str | None) -> Iterator[tuple[Array, str]]:
    with reporting(f"make a temporary array in {folder or tempfile.gettempdir()}"):
        fd, path = tempfile.mkstemp(prefix="ragzarr-", suffix=".tmp", dir=folder)
        os.close(fd)
    try:
        name = f"the temporary array {path}"
        yield RawArray(name, like.dtype, plan._passes[0].target, path, 0), path
    finally:
        os.remove(path)


def execute(
    plan: Plan,
    source: Array,
    target: Array,
    *,
    runner: Runner | None,
    temp_dir: str | None,
    progress: bool | Progress,
) -> None:
    """Run `plan` on the workers of `runner`, or without one on threads of this process."""
    with contextlib.ExitStack() as stack:
        stack.callback(source.close)
        arrays = [source, target]
        if plan.temporary_bytes:
            between, path = stack.enter_context(_temporary(plan, source, temp_dir))
            arrays.insert(1, between)
            if runner:
                runner.require_shared(path, writable=False)
        total = source.layout.nbytes * len(plan._passes)
        advance = stack.enter_context(metered(progress, total, BYTES)).advance
        for trip, start, end in zip(plan._passes, arrays, arrays[1:], strict=False):
            if runner:
                _run_on(runner, trip, start, end, advance)
            else:
                _run_here(trip, start, end, advance)
