"""Makes a target's chunks from a source that has another tile or another codec."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ragzarr.compute.recut import sources
from ragzarr.compute.recut.batches import OVERHEAD, Frames, cuts, volumes
from ragzarr.format import grid, runs
from ragzarr.format.chunks import ChunkCodec
from ragzarr.format.types import Array, Buffer, Ints, Shape
from ragzarr.storage.merging import BRIDGED
from ragzarr.tensor.column import Column
from ragzarr.tensor.indexing import compact

# (row numbers in the target, a tile's place) -> keys
KeysOf = Callable[[Any, Shape], Any]


def window_shape(old: Shape, new: Shape) -> Shape:
    """The fewest new tiles that span an old one. A large sample is decoded in such windows."""
    return tuple(-(-before // after) * after for before, after in zip(old, new, strict=True))


def encoded(codec: ChunkCodec, parts: Iterable[tuple[int, Array]], step: int) -> Iterator[Frames]:
    """From (key, part), about `step` at a time."""
    keys: list[int] = []
    lengths: list[int] = []
    pieces: list[Buffer] = []

    def batch() -> Frames:
        made = Frames(np.array(keys), np.array(lengths), memoryview(b"".join(pieces)))
        del keys[:], lengths[:], pieces[:]
        return made

    held = 0
    for key, part in parts:
        chunk = codec.encode(part)
        keys.append(key)
        lengths.append(sum(map(len, chunk)))
        # Joined now, since the pieces may share memory with a part that is about to change.
        pieces.append(b"".join([*chunk, bytes(-lengths[-1] % codec.alignment)]))
        held += lengths[-1] + OVERHEAD
        if held >= step:
            held = 0
            yield batch()
    if keys:
        yield batch()


class Recoder:
    """For a tiled target. Samples that are one tile each come in the order of their rows."""

    def __init__(self, column: Column, codec: ChunkCodec, keys_of: KeysOf, step: int) -> None:
        self._column, self._codec, self._keys_of, self._step = column, codec, keys_of, step
        self._origin = (0,) * len(codec.tile)
        flat = column.meta.spec.shape[1:] == codec.tile[1:]
        self._small = min(runs.largest_in_run(codec), codec.padded) if flat else 0

    def recode(self, rows: Ints, positions: Ints, shapes: Ints) -> Iterator[Frames]:
        """No sample may be empty."""
        sizes = volumes(shapes) * self._codec.dtype.itemsize
        for cut in cuts(sizes + self._reading_costs(rows, sizes), self._step):
            at = cut.start
            if sizes[at] > self._step:
                parts = self._large(int(rows[at]), int(positions[at]), tuple(shapes[at].tolist()))
                yield from encoded(self._codec, parts, self._step)
            else:
                samples = sources.samples(self._column, compact(rows[cut]), shapes[cut], self._step)
                yield from self._batch(samples, positions[cut], sizes[cut])

    def _reading_costs(self, rows: Ints, sizes: Ints) -> Ints:
        """Memory besides the samples: indexes, and what a bucket sends between sparse rows."""
        shards = self._column.data.shards
        fresh = np.diff(rows // shards.meta.layout.shard_rows, prepend=-1) != 0
        costs: Ints = OVERHEAD + fresh * min(16 * shards.meta.slots, self._step // 2)
        if shards.storage.remote:
            skipped = (np.diff(rows, prepend=rows[0]) - 1).clip(0, BRIDGED)
            costs += np.minimum(skipped * min(int(sizes.mean()), BRIDGED), BRIDGED)
        return costs

    def _batch(self, samples: Any, positions: Ints, sizes: Ints) -> Iterator[Frames]:
        for small, start, stop in grid.stretches((sizes <= self._small).astype(np.int64)):
            if small:
                run, _, lengths = runs.encode_run(
                    self._codec, samples[start:stop], sizes[start:stop]
                )
                keys = self._keys_of(positions[start:stop], self._origin)
                yield Frames(keys, lengths, memoryview(run))
            else:
                pairs = zip(positions[start:stop].tolist(), samples[start:stop], strict=True)
                parts = (each for pair in pairs for each in self._parts(*pair, self._origin))
                yield from encoded(self._codec, parts, self._step)

    def _parts(self, position: int, block: Array, corner: Shape) -> Iterator[tuple[int, Array]]:
        """The tiles of a sample, or of the block of it that starts with the tile `corner`."""
        tile = self._codec.tile
        if all(map(int.__le__, block.shape, tile)):
            yield self._keys_of(position, corner), block
            return
        for place in grid.tiles_of(block.shape, tile):
            key = self._keys_of(position, tuple(map(int.__add__, corner, place)))
            yield key, block[grid.window(place, block.shape, tile)]

    def _large(self, row: int, position: int, shape: Shape) -> Iterator[tuple[int, Array]]:
        tile = self._codec.tile
        window = list(window_shape(self._column.meta.layout.tile, tile))
        most = self._step // self._codec.dtype.itemsize
        for axis in reversed(range(len(window))):
            while window[axis] < shape[axis] and 2 * math.prod(map(min, window, shape)) <= most:
                window[axis] *= 2
        for place in grid.tiles_of(shape, tuple(window)):
            region = grid.window(place, shape, tuple(window))
            (block,) = self._column.regions(range(row, row + 1), region)
            assert block is not None
            corner = tuple(cut.start // edge for cut, edge in zip(region, tile, strict=True))
            yield from self._parts(position, block, corner)
