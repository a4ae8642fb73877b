"""Goes through a handle's rows in blocks of bounded memory, reading ahead on a bucket."""

import collections
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from ragzarr import _forking
from ragzarr.dataset import reading, rowwise
from ragzarr.dataset.session import Session

T = TypeVar("T")

_AHEAD = 4  # blocks
_REMOTE_ROWS = 2**14  # in a block at most; small samples would otherwise wait on round trips


def in_blocks(
    session: Session, names: list[str], read: Callable[[slice], T]
) -> Iterator[tuple[slice, T]]:
    """Each block of the rows that there are now, with what `read` gives for it."""
    sizes = partial(session.read, reading.row_bytes, names)
    everything = range(session.view.length)
    if session.storage.remote:
        blocks = rowwise.blocks(everything, sizes, look_ahead=_REMOTE_ROWS)
        if session.mode == "r":  # a writable handle's own writes must show
            return _ahead(session, blocks, read)
    else:
        blocks = rowwise.blocks(everything, sizes)
    return ((rows, read(rows)) for rows in blocks)


def _ahead(
    session: Session, blocks: Iterator[slice], read: Callable[[slice], T]
) -> Iterator[tuple[slice, T]]:
    """A block that cannot be read raises in its turn, after all the rows before it."""
    generation, pool = _forking.generation, ThreadPoolExecutor(_AHEAD, "ragzarr-ahead")
    waiting: collections.deque[tuple[slice, Future[T], object]] = collections.deque()

    def due() -> tuple[slice, T]:
        """What was read before a fork, or before the handle moved or closed, is read again."""
        rows, future, view = waiting.popleft()
        fresh = generation == _forking.generation and view is session.opened
        return rows, future.result() if fresh else read(rows)

    try:
        while True:
            try:
                rows = next(blocks)
            except Exception as error:
                while waiting:
                    yield due()
                if isinstance(error, StopIteration):
                    return
                raise
            forked = generation != _forking.generation  # the threads stayed with the parent
            view = session.opened
            waiting.append((rows, Future() if forked else pool.submit(read, rows), view))
            if len(waiting) > _AHEAD:
                yield due()
    finally:
        if generation == _forking.generation:
            pool.shutdown(wait=False, cancel_futures=True)
