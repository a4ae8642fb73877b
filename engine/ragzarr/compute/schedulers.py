"""One way to run tasks: in line, on threads, on processes, on Dask or on Ray.

    with open_runner("processes", workers=4) as runner:
        runner.require_shared(url)
        for result in runner.map(function, items):
            ...

A task whose worker dies runs again, so it must be safe to repeat. Workers may have another working
directory: give them absolute paths.
"""

import contextlib
import numbers
import os
import pickle
import queue
import tempfile
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from typing import Any, Literal, TypeVar, get_args

import cloudpickle
import loky
from fsspec.core import split_protocol, strip_protocol

from ragzarr._extras import require
from ragzarr.errors import ArgumentError, WorkerError

Scheduler = Literal["serial", "threads", "processes", "dask", "ray"]
SCHEDULERS: tuple[str, ...] = get_args(Scheduler)
_INLINE_BYTES = 2**18
ATTEMPTS = 4  # the default of both Dask and Ray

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


class _Pool(Runner):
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


class _Threads(_Pool):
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


class _Remote(_Pool):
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


class _Processes(_Remote, _Threads):
    """A thread drives each process, so a death costs, and is blamed on, only its own task."""

    def __init__(self, name: str, workers: int) -> None:
        super().__init__(name, workers)
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(workers):
            self._idle.put(None)  # started on first use

    def _share(self, function: Callable[..., Any]) -> Any:
        return _dumps(function)

    def _submit(self, function: Any, item: Any) -> Any:
        return self._threads.submit(self._run, function, _dumps(item))

    def _run(self, function: bytes, item: bytes) -> Any:
        process = self._idle.get()
        try:
            for _ in range(ATTEMPTS):
                # loky, unlike multiprocessing, neither forks nor runs __main__ again.
                process = process or loky.ProcessPoolExecutor(1)
                try:
                    return process.submit(_call, function, item).result()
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


class _Dask(_Remote):
    def __init__(self, workers: int | None, stack: contextlib.ExitStack) -> None:
        self._dask = require("distributed", "dask")
        try:
            self._client, ours = self._dask.get_client(), False
        except ValueError:
            self._client, ours = self._start(workers or cpu_count(), stack), True
        # An adaptive cluster has no workers until it is given tasks.
        capacity = sum(self._client.nthreads().values())
        super().__init__("dask", workers or capacity or 1)
        if workers and not ours:
            self._take_share(capacity)

    def _start(self, workers: int, stack: contextlib.ExitStack) -> Any:
        cluster = self._dask.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address=None,
            # Without this the scheduler's HTTP server still takes port 8787, or warns.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        )
        stack.enter_context(cluster)
        return stack.enter_context(self._dask.Client(cluster, set_as_default=False))

    def _share(self, function: Callable[..., Any]) -> Any:
        data = _dumps(function)
        if len(data) < _INLINE_BYTES:  # Dask would queue tasks on the worker that has their input
            return data
        # A task, since scattered data would be lost with the worker that holds it.
        return self._client.submit(bytes, data, pure=False)

    def _submit(self, function: Any, item: Any) -> Any:
        return self._client.submit(_call, function, _dumps(item), pure=False)

    def _result(self, task: Any) -> Any:
        try:
            outcome = task.result()
        except self._dask.KilledWorker as error:
            raise self._died() from error
        return self._unpack(outcome)

    def _drain(self, tasks: list[Any]) -> None:
        for task in tasks:  # cancelling would forget a running task without stopping it
            with contextlib.suppress(futures.CancelledError):
                task.exception()

    def _all_see(self, path: str) -> bool:
        return all(self._client.run(os.path.exists, path).values())


class _Ray(_Remote):
    def __init__(self, workers: int | None, stack: contextlib.ExitStack) -> None:
        self._ray = ray = require("ray", "ray")
        ours = not ray.is_initialized() and not os.environ.get("RAY_ADDRESS")
        if ours:
            self._start(workers or cpu_count(), stack)
        elif not ray.is_initialized():
            stack.callback(ray.shutdown)
            ray.init()
        capacity = int(ray.cluster_resources().get("CPU", 0))
        super().__init__("ray", workers or capacity or 1)
        if workers and not ours:
            self._take_share(capacity)
        self._task = ray.remote(max_retries=ATTEMPTS - 1)(_call)

    def _start(self, workers: int, stack: contextlib.ExitStack) -> None:
        # Ray swaps an explicit 127.0.0.1 for the machine's outward address, unless it is in its
        # single-machine mode. Its daemons read that from the environment; this process already has.
        mode = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
        constants = require("ray._private.ray_constants", "ray")
        for name, value in mode.items():
            if name not in os.environ:
                os.environ[name] = value
                stack.callback(os.environ.pop, name, None)
        was = getattr(constants, "ENABLE_RAY_CLUSTER", True)
        stack.callback(setattr, constants, "ENABLE_RAY_CLUSTER", was)
        constants.ENABLE_RAY_CLUSTER = False
        stack.callback(self._ray.shutdown)
        self._ray.init(address="local", num_cpus=workers, include_dashboard=False)

    def _share(self, function: Callable[..., Any]) -> Any:
        return self._ray.put(_dumps(function))

    def _submit(self, function: Any, item: Any) -> Any:
        return self._task.remote(function, _dumps(item))

    def _result(self, task: Any) -> Any:
        errors = self._ray.exceptions
        try:
            outcome = self._ray.get(task)
        except (errors.WorkerCrashedError, errors.OutOfMemoryError) as error:
            raise self._died() from error
        return self._unpack(outcome)

    def _drain(self, tasks: list[Any]) -> None:
        self._ray.wait(tasks, num_returns=len(tasks), fetch_local=False)

    def _all_see(self, path: str) -> bool:
        on_node = require("ray.util.scheduling_strategies", "ray").NodeAffinitySchedulingStrategy
        exists = self._ray.remote(num_cpus=0)(lambda: os.path.exists(path))
        probes = [
            exists.options(scheduling_strategy=on_node(node["NodeID"], soft=False)).remote()
            for node in self._ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU")
        ]
        return all(self._ray.get(probes))


def _dumps(value: object) -> bytes:
    try:
        data: bytes = cloudpickle.dumps(value)
    except (pickle.PicklingError, TypeError) as error:
        raise ArgumentError(
            f"A task cannot be sent to another process: {error}. Open files, locks and "
            'connections inside the function, or use scheduler="threads".'
        ) from error
    return data


def _call(function: bytes, item: bytes) -> bytes:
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


def cpu_count() -> int:
    """The CPUs that this process may use, given its affinity and its container's quota."""
    return int(loky.cpu_count())


def check_scheduler(scheduler: str, workers: int | None) -> None:
    """Refuse bad options without starting anything."""
    if scheduler not in SCHEDULERS:
        raise ArgumentError(f"scheduler must be one of {', '.join(SCHEDULERS)}, not {scheduler!r}.")
    if workers is not None and (
        not isinstance(workers, numbers.Integral) or isinstance(workers, bool) or workers < 1
    ):
        raise ArgumentError(f"workers must be a whole number, 1 or more, or None, not {workers!r}.")


@contextlib.contextmanager
def open_runner(scheduler: str, workers: int | None = None) -> Iterator[Runner]:
    """Start `workers` workers, or borrow the caller's Dask client or Ray cluster.

    `workers=None` means one for each CPU, or all that the borrowed cluster has. Leaving the block
    stops only what was started here.
    """
    check_scheduler(scheduler, workers)
    workers = None if workers is None else int(workers)
    with contextlib.ExitStack() as stack:
        runner: Runner
        if scheduler == "serial":
            runner = Runner(scheduler, 1)
        elif scheduler in ("threads", "processes"):
            pool = _Threads if scheduler == "threads" else _Processes
            runner = pool(scheduler, workers or cpu_count())
        else:
            runner = (_Dask if scheduler == "dask" else _Ray)(workers, stack)
        stack.callback(runner.close)
        yield runner
