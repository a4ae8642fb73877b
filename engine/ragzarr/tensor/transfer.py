"""Takes rows from one tensor for another, as stored chunks wherever the two agree on them."""

from collections.abc import Iterator

import numpy as np

from ragzarr.format import keys
from ragzarr.format.grid import stretches
from ragzarr.format.types import Ints
from ragzarr.schema.samples import NOTHING, Batch
from ragzarr.tensor.column import Column
from ragzarr.tensor.edits import OVERHEAD
from ragzarr.tensor.indexing import compact
from ragzarr.tensor.tiled import TiledArray
from ragzarr.tensor.writer import Writer

BLOCK_BYTES = 32 * 2**20


def blocks(shapes: Ints, itemsize: int, most: int = BLOCK_BYTES) -> Iterator[slice]:
    """Cuts samples into stretches of about `most` bytes of memory."""
    sizes = shapes.prod(axis=1) * itemsize + OVERHEAD
    for _, start, stop in stretches((np.cumsum(sizes) - sizes) // most):
        yield slice(start, stop)


def same_chunks(source: Column, target: Column) -> bool:
    """Whether a stored chunk of one is a stored chunk of the other."""
    one, other = source.meta, target.meta
    return (
        isinstance(source.data, TiledArray)
        and isinstance(target.data, TiledArray)
        and one.layout.tile == other.layout.tile
        and (one.spec.dtype, one.spec.ragged) == (other.spec.dtype, other.spec.ragged)
        and one.spec.compression == other.spec.compression
    )


def take(source: Column, rows: Ints, shapes: Ints, target: Writer, places: Ints) -> Batch:
    """`source`'s rows, of stored shapes `shapes`, as a batch for `target`'s rows `places`."""
    present = None if source.flags is None else source.flags.read(compact(rows))
    if present is not None:
        shapes = shapes * present[:, None]
    if not same_chunks(source, target.column):
        samples = source.values(compact(rows), shapes)
        if present is not None and not isinstance(samples, list):
            samples = [samples[at, ...] if flag else NOTHING for at, flag in enumerate(present)]
        return Batch(samples, shapes, present, private=True)
    assert isinstance(source.data, TiledArray)
    editor = target.editors[keys.DATA]
    adopted = np.isin(places // editor.array.meta.layout.shard_rows, list(editor.frozen))
    samples = source.data.stored_chunks(rows, shapes * ~adopted[:, None])
    return Batch(samples, shapes, present, private=True, stored=True)
