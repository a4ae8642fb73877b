"""Decompresses many small chunks that lie end to end, in a few calls that release the GIL."""

from itertools import pairwise

import numpy as np

from ragzarr.format import frames
from ragzarr.format.chunks import ChunkCodec
from ragzarr.format.grid import stretches
from ragzarr.format.types import Array, Ints, byte_view
from ragzarr.tensor.threads import spread

_TASK_BYTES = 2**17


def inflate(
    codec: ChunkCodec, memory: memoryview, slots: Ints, starts: Ints, stops: Ints, heights: Ints
) -> dict[int, Array]:
    """Flat parts, by slot, from those of the checked chunks that can be read this way.

    These are used up, and the others stay as they are. Raises ValueError.
    """
    fit = frames.strip_padding(memory, starts, stops, heights * codec.step, codec.padded)
    edges = np.concatenate([[0], np.cumsum(heights * fit)])
    tasks, parts = [], []
    for task, first, last in stretches((edges[:-1] * codec.step // _TASK_BYTES + 1) * fit):
        if task:
            tops = (edges[first : last + 1] - edges[first]).tolist()
            rows = np.empty((tops[-1], *codec.tile[1:]), codec.dtype)
            tasks.append((memory[starts[first] : stops[last - 1]], byte_view(rows)))
            parts += [rows[top:end] for top, end in pairwise(tops)]
    spread(lambda task: frames.decode_prefix(*task, several=True), tasks)
    return dict(zip(slots[fit].tolist(), parts, strict=True))
