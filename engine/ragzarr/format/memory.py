"""Memory for bytes on their way through. Fresh pages cost more than the copy that fills them."""

import threading

from ragzarr.format.types import scratch

_KEPT = 8 * 2**20  # for each thread that has needed so much


class _Buffer(threading.local):
    memory = memoryview(b"")


_buffer = _Buffer()


def reused(size: int) -> memoryview:
    """Like `scratch`, but valid only until this thread's next call."""
    if size > _KEPT:
        return scratch(size)
    if size > len(_buffer.memory):
        _buffer.memory = scratch(min(2 * size, _KEPT))
    return _buffer.memory[:size]
