"""Runners whose workers are other processes, and how tasks and their errors travel."""

import os
import pickle
import queue
import tempfile
import traceback
from collections.abc import Callable
from typing import Any

import cloudpickle
import loky
from fsspec.core import split_protocol, strip_protocol

from ragzarr.compute.schedulers.pools import Pool, Threads
from ragzarr.errors import ArgumentError, WorkerError

ATTEMPTS = 4  # the default of both Dask and Ray


class Remote(Pool):
    """Workers in other processes. Everything travels as bytes, so that every scheduler treats
    values and errors alike: Dask would look inside lists, and Ray return read-only arrays."""

    remote = True

    def require_shared(self, url: str | os.PathLike[str], *, writable: bool = True) -> None:
        url = os.fspath(url)
        innermost = url.rpartition("::")[2]
        protocol = split_protocol(innermost)[0]
        if protocol == "memory":
            reason = "it exists only in this process"
        elif protocol in (None, "file", "local") and not self._shares(
            strip_protocol(innermost), writable
        ):
            reason = "some of them do not have that folder of this machine"
        else:
            return
        raise ArgumentError(
            f'The workers of scheduler="{self.name}" cannot reach {url}: {reason}. '
            'Use a shared disk or a bucket, or scheduler="threads".'
        )

    def _take_share(self, capacity: int) -> None:
        """Narrow the window only on a larger cluster: workers then idle behind a slow task."""
        if not 0 < capacity <= self.workers:
            self.window = self.workers

    def _shares(self, path: str, writable: bool) -> bool:
        while not (os.path.isdir(path) if writable else os.path.exists(path)):
            path = os.path.dirname(path)
        if not writable:
            return self._all_see(path)
        # Every machine has a /tmp: only a new file shows that it is the same one.
        with tempfile.NamedTemporaryFile(prefix=".ragzarr-probe-", dir=path) as probe:
            return self._all_see(probe.name)

    def _all_see(self, path: str) -> bool:
        raise NotImplementedError

    def _unpack(self, outcome: bytes) -> Any:
        value, trace = pickle.loads(outcome)
        if trace is None:
            return value
        raise value from WorkerError(f"in a {self.name} worker:\n{trace}")

    def _died(self) -> WorkerError:
        return WorkerError(
            f"A {self.name} worker died each time it ran one task. The task may crash the "
            "interpreter or run out of memory; with fewer workers each has more."
        )


class Processes(Remote, Threads):
    """A thread drives each process, so a death costs, and is blamed on, only its own task."""

    def __init__(self, name: str, workers: int) -> None:
        super().__init__(name, workers)
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(workers):
            self._idle.put(None)  # started on first use

    def _share(self, function: Callable[..., Any]) -> Any:
        return pickled(function)

    def _submit(self, function: Any, item: Any) -> Any:
        return self._threads.submit(self._run, function, pickled(item))

    def _run(self, function: bytes, item: bytes) -> Any:
        process = self._idle.get()
        try:
            for _ in range(ATTEMPTS):
                # loky, unlike multiprocessing, neither forks nor runs __main__ again.
                process = process or loky.ProcessPoolExecutor(1)
                try:
                    return process.submit(run_task, function, item).result()
                except loky.BrokenProcessPool as error:
                    process.shutdown(kill_workers=True)
                    process, cause = None, error
            raise self._died() from cause
        finally:
            self._idle.put(process)

    def _result(self, task: Any) -> Any:
        return self._unpack(task.result())

    def _all_see(self, path: str) -> bool:
        return True

    def close(self) -> None:
        try:
            super().close()
        finally:
            while not self._idle.empty():
                if process := self._idle.get():
                    process.shutdown()


def pickled(value: object) -> bytes:
    try:
        data: bytes = cloudpickle.dumps(value)
    except (pickle.PicklingError, TypeError) as error:
        raise ArgumentError(
            f"A task cannot be sent to another process: {error}. Open files, locks and "
            'connections inside the function, or use scheduler="threads".'
        ) from error
    return data


def run_task(function: bytes, item: bytes) -> bytes:
    """Run in a worker. Returns a pickle of (result, None) or of (exception, traceback)."""
    outcome: bytes
    try:
        outcome = cloudpickle.dumps((pickle.loads(function)(pickle.loads(item)), None))
    except (Exception, SystemExit) as error:  # noqa: BLE001 (raised again in the driver)
        trace = traceback.format_exc()
        try:
            outcome = cloudpickle.dumps((error, trace))
            pickle.loads(outcome)  # fails for most exceptions with an __init__ of their own
        except Exception:  # noqa: BLE001
            stand_in = WorkerError(f"{type(error).__name__}: {error}")
            stand_in.__notes__ = list(getattr(error, "__notes__", ()))
            outcome = pickle.dumps((stand_in, trace))
    return outcome
