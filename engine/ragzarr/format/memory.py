"""Memory for bytes on their way through. Fresh pages cost more than the copy that fills them."""

import threading

from ragzarr.format.types import scratch

_KEPT = 8 * 2**20  # for each thread that has needed so much
_MOST_EXPECTED = 31 * 2**20  # glibc ignores blocks over 32 MiB
_expected = 0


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


def expect(size: int) -> None:
    """Say that results of this many bytes in all will be made and freed, again and again.

    glibc gives freed memory back to the system, unless it has seen one block of half that size
    freed. So show it one: the block is never touched, and costs two system calls.
    """
    global _expected
    if (size := min(size, _MOST_EXPECTED)) > _expected:
        _expected = size
        scratch(size)
