"""Runners on Dask and Ray: the caller's cluster, or one on loopback for the job."""

import contextlib
import os
from collections.abc import Callable
from concurrent import futures
from typing import Any

from ragzarr._extras import require
from ragzarr.compute.schedulers.pools import cpu_count
from ragzarr.compute.schedulers.remote import ATTEMPTS, Remote, pickled, run_task

_INLINE_BYTES = 2**18


class Dask(Remote):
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
        data = pickled(function)
        if len(data) < _INLINE_BYTES:  # Dask would queue tasks on the worker that has their input
            return data
        # A task, since scattered data would be lost with the worker that holds it.
        return self._client.submit(bytes, data, pure=False)

    def _submit(self, function: Any, item: Any) -> Any:
        return self._client.submit(run_task, function, pickled(item), pure=False)

    def _result(self, task: Any) -> Any:
        try:
            outcome = task.result()
        except self._dask.KilledWorker as error:
            raise self._died() from error
        return self._unpack(outcome)

    def _drain(self, tasks: list[Any]) -> None:
        """Cancelling would forget a running task without stopping it, so this waits. But not for
        workers that are gone: Ctrl-C on a terminal ends those of a local cluster too."""
        for task in tasks:
            while not task.done():
                if not self._client.nthreads():
                    self._client.cancel(tasks)
                    return
                with contextlib.suppress(futures.CancelledError, TimeoutError):
                    task.exception(timeout=0.5)

    def _all_see(self, path: str) -> bool:
        return all(self._client.run(os.path.exists, path).values())


class Ray(Remote):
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
        self._task = ray.remote(max_retries=ATTEMPTS - 1)(run_task)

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
        return self._ray.put(pickled(function))

    def _submit(self, function: Any, item: Any) -> Any:
        return self._task.remote(function, pickled(item))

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
