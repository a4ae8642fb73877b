"""Runs jobs on threads, a bounded way ahead of whoever takes their results."""

import atexit
import sys
import threading
import time
from collections.abc import Callable, Generator
from queue import SimpleQueue
from typing import Any, Generic, TypeAlias, TypeVar

from ragzarr import _forking

T = TypeVar("T")
R = TypeVar("R")

_Box: TypeAlias = SimpleQueue[tuple[Any, BaseException | None]]
_END = object()

# Seconds to wait for running jobs, which are then left to end alone. The garbage collector can
# close a generator on any thread, even one that those jobs are waiting for.
_PATIENCE = 5


def ahead(
    call: Callable[[T], R], jobs: Generator[T, None, None], threads: int, depth: int
) -> Generator[R, None, None]:
    """`map(call, jobs)`, with at most `depth` jobs begun beyond the last result that was taken.

    `jobs` itself is advanced on the threads, one at a time. An error is raised in its turn, after
    the results before it. Closing the generator waits for the running jobs and starts no more.
    """
    if not threads or not depth:
        try:
            yield from map(call, jobs)
        finally:
            jobs.close()
        return
    crew = _Crew(call, jobs, min(threads, depth), depth)
    try:
        crew.start()
        while True:
            result, error = crew.boxes.get().get()
            if error is not None:
                raise error
            if result is _END:
                return
            crew.permits.put(None)
            yield result
    finally:
        error = None  # its traceback holds this frame
        crew.stop()


class _Crew(Generic[T, R]):
    """Holds no reference to the generator that it serves, so dropping that one stops it."""

    def __init__(
        self, call: Callable[[T], R], jobs: Generator[T, None, None], threads: int, depth: int
    ) -> None:
        self.boxes: SimpleQueue[_Box] = SimpleQueue()  # one for each job, in the jobs' order
        self.permits: SimpleQueue[None] = SimpleQueue()
        for _ in range(depth):
            self.permits.put(None)
        self._call, self._jobs = call, jobs
        self._turn = threading.Lock()
        self._stopping = False
        self._generation = _forking.generation
        self._threads = [
            threading.Thread(target=self._work, name="ragzarr-loader", daemon=True)
            for _ in range(threads)
        ]

    def start(self) -> None:
        atexit.register(self.stop)  # a daemon thread that is cut off inside C code can crash
        for thread in self._threads:
            thread.start()

    def _work(self) -> None:
        while self._one_job():
            pass

    def _one_job(self) -> bool:
        self.permits.get()
        box: _Box = SimpleQueue()
        try:
            with self._turn:
                if self._stopping:
                    return False
                self.boxes.put(box)
                job: Any = next(self._jobs, _END)
            box.put((_END if job is _END else self._call(job), None))
        except BaseException as error:  # noqa: BLE001 (raised again by the taker)
            box.put((None, error))
            return False
        return job is not _END

    def stop(self) -> None:
        # A forked child has none of the threads, and at the very end they no longer run.
        if self._stopping or self._generation != _forking.generation or sys.is_finalizing():
            return
        self._stopping = True
        atexit.unregister(self.stop)
        for _ in self._threads:
            self.permits.put(None)
        deadline = time.monotonic() + _PATIENCE
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))
        if not any(thread.is_alive() for thread in self._threads):
            self._jobs.close()
