"""Runners in this process, and the window of tasks in flight that all the others build on."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent import futures
from typing import Any, TypeVar

import loky

T = TypeVar("T")
R = TypeVar("R")


class Runner:
    """Runs tasks one by one in the calling thread. Subclasses run them elsewhere."""

    remote = False  # whether tasks run in other processes

    def __init__(self, name: str, workers: int) -> None:
        self.name = name
        self.workers = workers  # how many tasks run at once

    def map(
        self, function: Callable[[T], R], items: Iterable[T], *, at_once: int | None = None
    ) -> Generator[R, None, None]:
        """Yield `function(item)` for each item, in order.

        At most `2 * workers` items, or `at_once` if fewer, are drawn ahead of the results taken.
        A task's exception is raised as it is, in its turn. By then no other task is running, so
        the caller may clean up; the same holds once the generator, or the runner, is closed.
        """
        for item in items:
            yield function(item)

    def require_shared(self, url: str | os.PathLike[str], *, writable: bool = True) -> None:
        """Refuse a location that the workers would not see as this process does."""

    def close(self) -> None:
        """Wait for running tasks, and stop the workers that this runner started."""


class Pool(Runner):
    """Keeps a bounded window of tasks in flight."""

    def __init__(self, name: str, workers: int) -> None:
        super().__init__(name, workers)
        self.window = 2 * workers  # a task waits behind each running one, so no worker idles
        self._flights: dict[int, deque[Any]] = {}

    def map(
        self, function: Callable[[T], R], items: Iterable[T], *, at_once: int | None = None
    ) -> Generator[R, None, None]:
        shared = self._share(function)
        flight: deque[Any] = deque()
        self._flights[id(flight)] = flight
        try:
            for item in items:
                flight.append(self._submit(shared, item))
                if len(flight) >= min(self.window, at_once or self.window):
                    yield self._next(flight)
            while flight:
                yield self._next(flight)
        finally:
            self._land(self._flights.pop(id(flight)))

    def close(self) -> None:
        for flight in list(self._flights.values()):
            self._land(flight)

    def _next(self, flight: deque[Any]) -> Any:
        result = self._result(flight[0])  # still in flight, should Ctrl-C end the wait
        flight.popleft()
        return result

    def _land(self, flight: deque[Any]) -> None:
        if flight:
            self._drain(list(flight))
            flight.clear()

    def _share(self, function: Callable[..., Any]) -> Any:
        return function

    def _submit(self, function: Any, item: Any) -> Any:
        raise NotImplementedError

    def _result(self, task: Any) -> Any:
        return task.result()

    def _drain(self, tasks: list[Any]) -> None:
        futures.wait([task for task in tasks if not task.cancel()])


class Threads(Pool):
    def __init__(self, name: str, workers: int) -> None:
        super().__init__(name, workers)
        self._threads = futures.ThreadPoolExecutor(workers, thread_name_prefix="ragzarr")

    def _submit(self, function: Any, item: Any) -> Any:
        return self._threads.submit(function, item)

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._threads.shutdown(wait=False, cancel_futures=True)


def cpu_count() -> int:
    """The CPUs that this process may use, given its affinity and its container's quota."""
    return int(loky.cpu_count())
