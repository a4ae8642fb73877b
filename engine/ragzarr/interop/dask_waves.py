"""Runs a Dask graph a few outputs at a time, and each of its tasks once."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ragzarr._extras import require
from ragzarr.compute.schedulers import cpu_count


def current_client() -> Any:
    """The client that `compute()` would use, or None."""
    client = getattr(require("dask.base", "dask").get_scheduler(), "__self__", None)
    return client if hasattr(client, "nthreads") else None


class Waves:
    """A result that a later wave needs stays with the scheduler until then, and no longer."""

    def __init__(self, graph: Mapping[Hashable, Any], waves: Iterable[Sequence[Hashable]]) -> None:
        """`waves` lists, for each call of `run`, the keys of the graph that it will use."""
        dependencies = require("dask.core", "dask").get_dependencies
        self._graph = graph
        self._client = current_client()
        self._held: dict[Hashable, Any] = {}
        self._number = 0
        self._own: list[list[Hashable]] = []
        self._borrowed: list[set[Hashable]] = []
        self._last_use: dict[Hashable, int] = {}  # of the keys that several waves use
        owners: dict[Hashable, int] = {}
        for number, keys in enumerate(waves):
            own, borrowed, todo = [], set(), list(keys)
            while todo:
                key = todo.pop()
                if key not in graph:  # a future that the graph only refers to
                    continue
                if key not in owners:
                    owners[key] = number
                    own.append(key)
                    todo.extend(dependencies(graph, key))
                elif owners[key] != number:
                    borrowed.add(key)
                    self._last_use[key] = number
            self._own.append(own)
            self._borrowed.append(borrowed)

    def run(self, tasks: Mapping[Hashable, Any]) -> list[Any]:
        """The results of the next wave's tasks. If one raises, none is left running."""
        own, borrowed = self._own[self._number], self._borrowed[self._number]
        graph = {key: self._graph[key] for key in own}
        graph.update({key: self._held[key] for key in borrowed})
        graph.update(tasks)
        kept = [key for key in own if key in self._last_use]
        run = self._locally if self._client is None else self._on_cluster
        results, held = run(graph, list(tasks), kept)
        self._held.update(zip(kept, held, strict=True))
        for key in borrowed:
            if self._last_use[key] == self._number:
                del self._held[key]
        self._number += 1
        return results

    def _on_cluster(
        self, graph: dict[Hashable, Any], wanted: list[Hashable], kept: list[Hashable]
    ) -> tuple[list[Any], list[Any]]:
        futures, held = self._client.get(graph, [wanted, kept], sync=False)
        require("distributed", "dask").wait(futures)
        return self._client.gather(list(futures)), held

    def _locally(
        self, graph: dict[Hashable, Any], wanted: list[Hashable], kept: list[Hashable]
    ) -> tuple[list[Any], list[Any]]:
        literal = require("dask.task_spec", "dask").DataNode
        if require("dask.base", "dask").get_scheduler() is require("dask.local", "dask").get_sync:
            results, held = require("dask.local", "dask").get_sync(graph, [wanted, kept])
        else:
            # A pool of our own, because Dask does not wait for the other tasks when one raises.
            with ThreadPoolExecutor(local_threads(), "ragzarr") as pool:
                results, held = require("dask.threaded", "dask").get(
                    graph, [wanted, kept], pool=pool
                )
        return list(results), [literal(key, value) for key, value in zip(kept, held, strict=True)]


def local_threads() -> int:
    return int(require("dask", "dask").config.get("num_workers", None) or cpu_count())
