"""Decides each tensor's layout in the target, how it gets there, and how memory is shared out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ragzarr._sizes import format_size
from ragzarr.compute.recut.batches import volumes
from ragzarr.compute.recut.recoding import window_shape
from ragzarr.compute.recut.sources import Selection, stored_shapes
from ragzarr.errors import ArgumentError
from ragzarr.format import keys
from ragzarr.format.grid import count_tiles
from ragzarr.format.layout import MIB, Layout, choose_layout
from ragzarr.format.manifest import TensorMeta
from ragzarr.format.spec import Spec
from ragzarr.format.types import Ints, Shape

_RESERVE = 2 * MIB  # for Python objects, codec contexts and the chunks of sidecars
_LEAST_SPARE = MIB
_SLOT = 256  # bytes of indexes and tables for each row of a shard that is being made
_MOST_CACHE = 32 * MIB
_CONNECTIONS = 8 * MIB  # buffers of the requests in flight to one bucket
_LEAST_PART, _MOST_PART = 5 * MIB, 64 * MIB  # of an upload; S3 takes no smaller
_PART_COPIES = 4
_MOST_ROOM = 2**32  # sorting longer runs gains nothing
_SEEK_BYTES = 128 * 1024  # samples of this size are worth fetching one by one, in any order
_TYPICAL = 1024  # shapes kept for choosing a layout
_FEW_TILES = 16
_ZSTD = ("auto", None, "zstd")


class Survey(NamedTuple):
    """What the selected rows of one tensor hold."""

    nbytes: dict[int, int]  # real bytes, for each dataset that has any of the rows
    largest: int  # bytes of one sample
    extent: Shape  # the most on each axis
    typical: Ints  # shapes


def survey(selection: Selection, name: str, spec: Spec, budget: int) -> Survey:
    """Reads shapes, and no sample."""
    nbytes: dict[int, int] = {}
    largest, extent = 0, (0,) * len(spec.shape)
    typical, seen = [], 0
    every = max(selection.length // _TYPICAL, 1)
    shares = Shares.of(budget // 4, remote=False)
    for base, rows, _ in selection.scan(shares.rows):
        shapes = stored_shapes(selection.views[base].columns[name], rows, shares.step)
        sizes = volumes(shapes)
        nbytes[base] = nbytes.get(base, 0) + int(sizes.sum()) * spec.dtype.itemsize
        largest = max(largest, int(sizes.max()) * spec.dtype.itemsize)
        extent = tuple(
            max(most, int(axis.max())) for most, axis in zip(extent, shapes.T, strict=True)
        )
        if len(some := shapes[-seen % every :: every]):
            typical.append(some.copy())
        seen += len(rows)
    return Survey(nbytes, largest, extent, np.concatenate([np.array([extent], np.int64), *typical]))


@dataclass(frozen=True)
class TensorPlan:
    name: str
    meta: TensorMeta  # in the target, without its shards
    nbytes: int
    moved: frozenset[int]  # the datasets whose stored chunks are the target's as they are
    recoded: frozenset[int]
    one_tile: bool  # whether every sample fits one
    sorts: bool  # whether it is read in the sources' order, and sorted into the target's
    memory: int  # for one sample or tile on its way, and one shard's index


def plan_tensor(
    selection: Selection, name: str, spec: Spec, bound: Shape, budget: int
) -> TensorPlan:
    with selection.unchanged(name):
        found = survey(selection, name, spec, budget)
    olds = {base: selection.views[base].columns[name].meta for base in found.nbytes}
    nbytes = sum(found.nbytes.values())
    layout = _layout(spec, found, olds)
    meta = TensorMeta(spec, keys.new_id(), bound, layout, settled=bool(nbytes) or not spec.ragged)
    moved = frozenset(base for base, old in olds.items() if _same_chunks(old, meta))
    recoded = frozenset(base for base in olds if base not in moved and found.nbytes[base])
    memory = 3 * min(found.largest, _tile_bytes(meta))
    for old in map(olds.__getitem__, recoded):
        window = map(min, window_shape(old.layout.tile, layout.tile), found.extent)
        block = min(math.prod(window) * spec.dtype.itemsize, found.largest)
        memory = max(memory, 2 * block + 3 * _coding(old, found) + 4 * _coding(meta, found))
    slots = max(each.layout.shard_rows // each.layout.chunk_rows for each in (meta, *olds.values()))
    memory += 64 * slots + _SLOT * min(layout.shard_rows // layout.chunk_rows, selection.length)
    one_tile = all(map(int.__le__, found.extent, layout.tile))
    sorts = selection.scattered and nbytes < _SEEK_BYTES * selection.length
    return TensorPlan(name, meta, nbytes, moved, recoded, one_tile, sorts, memory)


def _layout(spec: Spec, found: Survey, olds: dict[int, TensorMeta]) -> Layout:
    """A source's tile wherever it will do, so that the most chunks move as they are."""
    fresh = choose_layout(spec, found.typical)

    def suits(old: TensorMeta) -> bool:
        # A tile that was chosen for free padding is too large for a codec that pays for it.
        padding = spec.compression in _ZSTD or old.spec.compression not in _ZSTD
        return old.settled and (spec.tile == old.layout.tile if spec.tile else padding)

    def rank(base: int) -> tuple[int, int]:
        tiles = count_tiles(found.extent, olds[base].layout.tile)
        return max(tiles, _FEW_TILES), -found.nbytes[base]

    candidates = [base for base, old in olds.items() if suits(old)]
    if not candidates:
        return fresh
    old = olds[min(candidates, key=rank)]
    if spec.shard_rows == old.spec.shard_rows:
        return old.layout
    return choose_layout(spec.replace(tile=old.layout.tile), found.typical)


def _same_chunks(old: TensorMeta, new: TensorMeta) -> bool:
    mine, theirs = ((m.layout.tile, m.layout.chunk_rows, m.spec.compression) for m in (old, new))
    return mine == theirs


def _tile_bytes(meta: TensorMeta) -> int:
    return math.prod(meta.layout.tile) * meta.spec.dtype.itemsize


def _coding(meta: TensorMeta, found: Survey) -> int:
    """The bytes that a codec works on for one chunk."""
    flat = meta.spec.compression in _ZSTD and meta.spec.shape[1:] == meta.layout.tile[1:]
    return min(found.largest, _tile_bytes(meta)) if flat else _tile_bytes(meta)


def cache_bytes(budget: int) -> int:
    """For the sources' indexes and sidecars."""
    return min(budget // 16, _MOST_CACHE)


class Shares(NamedTuple):
    """What a job does with the memory that it is free to use."""

    step: int  # bytes in a batch. Up to 8 are about at once.
    rows: int  # whose shapes and chunk positions are in hand at once, at about 256 bytes each
    room: int  # for sorting
    part: int = 0  # bytes of an upload

    @property
    def ample(self) -> bool:
        """Whether there is room for a second thread, with its batch and its own heap."""
        return self.step >= MIB

    @classmethod
    def of(cls, spare: int, *, remote: bool) -> "Shares":
        # From a disk, a batch should stay in the CPU's cache. From a bucket, more is faster.
        step = min(max(spare // 32, 2**15), 64 * MIB if remote else MIB)
        return cls(step, min(max(spare // 2048, 512), 2**14), min(spare // 2, _MOST_ROOM))


def least_memory(
    plans: Sequence[TensorPlan], rows: int, *, buckets: int, uploads: bool
) -> tuple[int, int]:
    """(the bytes that a job needs whatever its budget, the least budget). `rows` is in bytes."""
    fixed = _RESERVE + rows + max((plan.memory for plan in plans), default=0)
    fixed += _CONNECTIONS * buckets + _PART_COPIES * _LEAST_PART * uploads
    need = fixed + _LEAST_SPARE
    return fixed, min(-(-need * 16 // 15), need + _MOST_CACHE)


def share_out(budget: int, fixed: int, least: int, *, remote: bool, uploads: bool) -> Shares:
    if budget < least:
        raise ArgumentError(
            f"max_mem={format_size(budget)} is too little for this job. The least that will do is "
            f"{least} bytes ({format_size(least)})."
        )
    spare = budget - cache_bytes(budget) - fixed
    part = min(_LEAST_PART + spare // 2 // _PART_COPIES // MIB * MIB, _MOST_PART)
    spare -= _PART_COPIES * (part - _LEAST_PART) * uploads
    return Shares.of(spare, remote=remote)._replace(part=part)
