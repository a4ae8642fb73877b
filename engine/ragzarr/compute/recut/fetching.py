"""Reads stored chunks, checked but not decoded, with no Python statement run for each."""

from collections.abc import Iterator

import numpy as np

from ragzarr.compute.recut.batches import OVERHEAD, Frames, aligned, cuts, offsets
from ragzarr.errors import CorruptionError
from ragzarr.format import keys as names
from ragzarr.format.checksum import INTACT, all_intact, crc32c
from ragzarr.format.grid import stretches
from ragzarr.format.types import Ints, Shape, scratch
from ragzarr.storage.base import ChangedError
from ragzarr.storage.merging import BRIDGED
from ragzarr.tensor.fetching import Shard, damaged
from ragzarr.tensor.shardset import RETRIES, ShardSet


def fetch(array: ShardSet, place: Shape, chunks: Ints, keys: Ints, step: int) -> Iterator[Frames]:
    """The chunks of these numbers along the rows, in the tile at `place`, about `step` at a time.

    A fixed array's chunks may be absent, and are then left out. `keys` has one for each chunk.
    """
    for _ in range(RETRIES):
        done = 0
        try:
            for done, frames in _fetch(array, place, chunks, keys, step):  # noqa: B007
                yield frames
        except ChangedError:  # another writer's commit replaced a shard
            array.loaded.clear()
            chunks, keys = chunks[done:], keys[done:]
        else:
            return
    raise array.unsteady()


def _fetch(
    array: ShardSet, place: Shape, chunks: Ints, keys: Ints, step: int
) -> Iterator[tuple[int, Frames]]:
    """Each batch comes with the number of chunks that are dealt with by then."""
    slots = array.meta.slots
    visits = [each for each in stretches(chunks // slots) if array.exists((each[0], *place))]
    most = min(max(step // (16 * slots), 1), 64)  # shards whose indexes are held at once
    for first in range(0, len(visits), most):
        some = visits[first : first + most]
        loaded = array.load({(number, *place) for number, _, _ in some})
        shards = [loaded[(number, *place)] for number, _, _ in some]
        tables = []
        for which, (number, start, stop) in enumerate(some):
            starts, lengths = (
                shards[which].index.take(chunks[start:stop] - number * slots, axis=0).T
            )
            table = [np.arange(start, stop), np.full(stop - start, which), starts, lengths]
            if starts.min() < 0:
                if array.meta.stored is None:  # a ragged sample's chunks are always stored
                    where = array.storage.where(names.shard(array.meta.path, (number, *place)))
                    raise CorruptionError(f"{where} lacks row {chunks[start + starts.argmin()]}.")
                table = [column[starts >= 0] for column in table]
            tables.append(table)
        positions, owners, starts, lengths = map(np.concatenate, zip(*tables, strict=True))
        for cut, data in _read(array, shards, owners, starts, lengths, step):
            yield int(positions[cut.stop - 1]) + 1, Frames(keys[positions[cut]], lengths[cut], data)


def _read(
    array: ShardSet, shards: list[Shard], owners: Ints, starts: Ints, lengths: Ints, step: int
) -> Iterator[tuple[slice, memoryview]]:
    """Chunks that lie end to end in a shard take one read."""
    sizes = aligned(lengths, array.codec.alignment)
    edges = offsets(sizes)
    gaps = np.ones(len(starts), np.int64)
    gaps[1:] = (starts[1:] - starts[:-1] - sizes[:-1]) | (owners[1:] != owners[:-1])
    apart = gaps != 0
    costs = sizes + OVERHEAD * apart
    if array.storage.remote:
        costs += gaps.clip(0, BRIDGED)
    for cut in cuts(costs, step):
        apart[cut.start] = True
        firsts = np.flatnonzero(apart[cut]) + cut.start
        lasts = np.append(firsts[1:], cut.stop) - 1
        # Only a read's last chunk goes without its zeros, which the shard need not have.
        counts = starts[lasts] + lengths[lasts] - starts[firsts]
        blobs = [shards[owner].blob for owner in owners[firsts].tolist()]
        spans = list(zip(blobs, starts[firsts].tolist(), counts.tolist(), strict=True))
        inside = edges[cut] - edges[cut.start]
        data = scratch(int(edges[cut.stop] - edges[cut.start]))
        _clear_ends(data, edges[lasts + 1] - edges[cut.start], array.codec.alignment)
        targets = inside[firsts - cut.start].tolist()
        for blob, (_, start, count), at in zip(
            array.storage.gather(spans), spans, targets, strict=True
        ):
            blob.read_into(start, data[at : at + count])
        if not all_intact(data, inside, inside + lengths[cut]):
            for at, (low, length) in enumerate(zip(inside, lengths[cut], strict=True), cut.start):
                if crc32c(data[low : low + length]) != INTACT:
                    raise damaged(shards[owners[at]], starts[at], "it fails its checksum")
        yield cut, data


def _clear_ends(data: memoryview, ends: Ints, alignment: int) -> None:
    np.frombuffer(data, f"u{alignment}")[ends // alignment - 1] = 0
