"""Shares work on large samples among a few threads. Reads, checksums and codecs release the GIL."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

from ragzarr.errors import ArgumentError

T = TypeVar("T")
R = TypeVar("R")

_MOST = 4  # by default; more would mostly wait for the GIL


@functools.cache
def count() -> int:
    """How many threads share one call's work, the caller's included."""
    if given := os.environ.get("RAGZARR_THREADS", "").strip():
        if not (given.isdecimal() and len(given) <= 3 and int(given)):
            raise ArgumentError(f"RAGZARR_THREADS must be from 1 to 999, not {given!r:.40}.")
        return int(given)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count() - 1, "ragzarr-cpu")


def spread(call: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`call` on each item. No call is still running when this returns or raises.

    The caller works too and never waits for a helper to start, so calls may nest.
    """
    if len(items) < 2 or count() < 2:
        return list(map(call, items))
    results: list[Any] = [None] * len(items)
    todo = list(reversed(range(len(items))))

    def work() -> None:
        try:
            while True:
                try:
                    at = todo.pop()
                except IndexError:
                    return
                results[at] = call(items[at])
        finally:
            todo.clear()

    helpers = []
    try:
        with suppress(RuntimeError):  # the pool is shutting down, or there are no more threads
            for _ in range(min(count(), len(items)) - 1):
                helpers.append(_pool().submit(work))
        work()
    finally:
        todo.clear()
        helpers = [helper for helper in helpers if not helper.cancel()]
        wait(helpers)
    for helper in helpers:
        helper.result()
    return results


def _stop() -> None:
    """A process that forks should have no idle threads: Python warns of them from 3.12 on."""
    if _pool.cache_info().currsize:
        pool = _pool()
        _pool.cache_clear()
        pool.shutdown()


def _forget() -> None:
    _pool.cache_clear()
    count.cache_clear()


os.register_at_fork(before=_stop, after_in_child=_forget)
