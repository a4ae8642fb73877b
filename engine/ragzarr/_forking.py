"""Locks and counters that stay right in a forked child."""

import os
import threading
import weakref

# Counts the forks that led to this process. Comparing it is cheaper than `os.getpid()`.
generation = 0


class Lock:
    """A reentrant lock that a child never inherits in the held state."""

    __slots__ = ("__weakref__", "held")

    def __init__(self) -> None:
        self.held = threading.RLock()  # use as `with lock.held:`
        _locks.add(self)


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


def _after_fork() -> None:
    global generation
    generation += 1
    for lock in _locks:
        lock.held = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)
