"""Groups samples into batches by their shapes alone. Results index the shapes that were given."""

import heapq
import math
from collections.abc import Sequence

import numpy as np

from ragzarr.format.types import Ints
from ragzarr.loader.shuffle import derive, noise

# Sizes are blurred by up to this share before sorting. Otherwise a dataset that fits one pool
# would give the same batches every epoch, only in another order.
_BLUR = 0.04


def by_size(shapes: Ints, per_batch: int, key: int | None) -> Ints:
    """An order in which each stretch of `per_batch` samples is alike on every axis.

    Sorting by area would put 200 x 600 beside 600 x 200. So it sorts by the first axis that
    varies, cuts that into slabs of whole batches, and sorts each slab by the next axis.
    """
    count = len(shapes)
    sizes = shapes[:, (shapes != shapes[:1]).any(axis=0)].astype(np.float64)
    if key is not None:
        blur = noise(derive(key, "blur"), np.arange(sizes.size)) / 2.0**64
        sizes *= 1 + _BLUR * blur.reshape(sizes.shape)
    order, slabs = np.arange(count), np.zeros(count, np.int64)
    batches = -(-count // per_batch)  # in a slab
    for axis in range(sizes.shape[1]):
        # Every other slab runs backwards, so that a batch which spans two is still alike.
        order = order[np.lexsort((sizes[order, axis] * (1 - slabs % 2 * 2), slabs))]
        batches = math.ceil(batches ** (1 - 1 / (sizes.shape[1] - axis)))
        inside = np.arange(count) - np.searchsorted(slabs, slabs)
        slabs = np.cumsum(inside % (batches * per_batch) == 0) - 1
    return order


def fill(shapes: Sequence[Ints], budget: int, most: int | None) -> list[slice]:
    """Cuts the samples into stretches of at most `most`, each as long as the budget allows.

    `shapes` has an entry for each tensor that counts. A sample over the budget goes alone.
    """
    count, cuts, start, reach = len(shapes[0]), [], 0, 16
    most = most or budget  # so that samples with no elements do not make one endless batch
    while start < count:
        stop = min(start + reach, start + most, count)
        largest = sum(
            np.maximum.accumulate(each[start:stop]).prod(axis=1, dtype=np.float64)
            for each in shapes
        )
        taken = int(np.count_nonzero(largest * np.arange(1, stop - start + 1) <= budget))
        if taken == reach:
            reach *= 2
            continue
        cuts.append(slice(start, start + max(taken, 1)))
        start, reach = cuts[-1].stop, 2 * taken + 16
    return cuts


def split_up(batches: list[Ints], count: int) -> list[Ints]:
    """Halves the longest batches until there are `count`, or each is one row. Keeps the order."""
    heap = [(-len(batch), number, 0, batch) for number, batch in enumerate(batches)]
    heapq.heapify(heap)
    while heap and len(heap) < count and len(heap[0][3]) > 1:
        _, number, start, batch = heapq.heappop(heap)
        half = len(batch) // 2
        heapq.heappush(heap, (-half, number, start, batch[:half]))
        heapq.heappush(heap, (half - len(batch), number, start + half, batch[half:]))
    return [entry[3] for entry in sorted(heap, key=lambda entry: entry[1:3])]
