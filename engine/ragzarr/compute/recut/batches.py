"""Batches of byte strings with keys: what every step of a copy takes and gives."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ragzarr.format.types import Ints, byte_view

OVERHEAD = 400  # bytes of Python objects around a string that is handled by itself


class Frames(NamedTuple):
    """Stored chunks end to end, each followed by zeros up to a multiple of the alignment.

    That is how they lie in a shard, so a batch is read and written in one piece.
    """

    keys: Ints  # where each one goes in the target
    lengths: Ints  # without the zeros
    data: memoryview


def one_ahead(batches: Iterator[Frames]) -> Generator[Frames, None, None]:
    """Makes each batch on a thread while the one before it is written. Close it after use."""
    with ThreadPoolExecutor(1, "ragzarr") as pool:
        coming = pool.submit(next, batches, None)
        while (frames := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield frames


def aligned(lengths: Ints, alignment: int) -> Ints:
    return (lengths + (alignment - 1)) & -alignment


def offsets(sizes: Ints) -> Ints:
    """Where each starts if they lie end to end, and then where the last one ends."""
    found = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=found[1:])
    return found


def cuts(costs: Ints, most: int) -> Iterator[slice]:
    """Stretches that cost at most `most`, or are one item."""
    edges, start = offsets(costs), 0
    while start < len(costs):
        stop = max(int(edges.searchsorted(edges[start] + most, "right")) - 1, start + 1)
        yield slice(start, stop)
        start = stop


def gather(data: memoryview, starts: Ints, sizes: Ints) -> memoryview:
    """A copy of these spans of `data`, end to end."""
    size = int(sizes[0])
    if len(sizes) > 16 and (sizes == size).all():
        everywhere = np.ndarray((len(data) - size + 1,), f"V{size}", data, 0, (1,))
        return byte_view(everywhere[starts])
    spans = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
    return memoryview(b"".join([data[start:stop] for start, stop in spans]))


def volumes(shapes: Ints) -> Ints:
    """`shapes.prod(axis=1)`, which NumPy does ten times more slowly for few axes."""
    found = np.ones(len(shapes), np.int64)
    for axis in shapes.T:
        found *= axis
    return found
