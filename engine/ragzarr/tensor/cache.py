"""One memory budget over the many small dicts in which arrays keep what they have read."""

import collections
from typing import Any

from ragzarr import _forking

_BUDGET = 256 * 2**20


class Cache:
    """Evicts the oldest entry first, so that a hit is a bare dict look-up. Thread-safe."""

    def __init__(self, budget: int = _BUDGET) -> None:
        self._left = budget
        self._entries: collections.deque[tuple[dict[Any, Any], Any, int]] = collections.deque()
        self._lock = _forking.Lock()

    def add(self, table: dict[Any, Any], key: Any, value: Any, size: int) -> None:
        size += 512  # the objects around the bytes
        with self._lock.held:
            table[key] = value
            self._entries.append((table, key, size))
            self._left -= size
            while self._left < 0:
                table, key, size = self._entries.popleft()
                table.pop(key, None)
                self._left += size
