"""Where the flat samples of one shard lie, worked out once so that each scan has little to do."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ragzarr.format import frames
from ragzarr.format.checksum import all_intact, neighbours
from ragzarr.format.chunks import ChunkCodec
from ragzarr.format.frames import FIRST_BYTE
from ragzarr.format.types import Array, Ints, overlapping

# A result keeps its run's memory alive. NumPy asks for huge pages from 4 MiB on.
_RUN_BYTES = 8 * 2**20


def plain_slots(codec: ChunkCodec, index: Ints, heights: Ints) -> Array:
    """For each slot, whether its length and place are those of an aligned frame of one raw block.

    The frame's head has the last word.
    """
    offsets, lengths = index.T
    reals = heights * codec.step
    plain: Array = (heights > 0) & (heights <= min(codec.tile[0], frames.BLOCK // codec.step))
    plain &= lengths == frames.flat_size(reals, codec.padded) + 4
    plain &= (offsets + FIRST_BYTE) & (codec.alignment - 1) == 0
    return plain & codec.zstd


class _Slots:
    """Some of a shard's slots, with a quick way from a range of slots to a range of these."""

    __slots__ = ("_quick", "numbers")

    def __init__(self, chosen: Array) -> None:
        self.numbers = np.flatnonzero(chosen)
        self._quick = self.numbers.data  # gives Python ints

    def among(self, slots: slice) -> slice:
        return slice(bisect_left(self._quick, slots.start), bisect_left(self._quick, slots.stop))


class Contents:
    """The sample in slot `i` has the shape `(heights[i], *tile[1:])`."""

    def __init__(self, codec: ChunkCodec, index: Ints, heights: Ints) -> None:
        self._codec, self._heights = codec, heights
        offsets, lengths = np.ascontiguousarray(index.T)
        plain = plain_slots(codec, index, heights)
        self._held, self._plain = _Slots(offsets >= 0), _Slots(plain)
        self._others = _Slots((heights > 0) > plain)
        self._starts = offsets[self._held.numbers]
        self._stops = self._starts + lengths[self._held.numbers]
        runs = neighbours(self._starts, self._stops, _RUN_BYTES)
        self._breaks: list[int] = self._held.numbers[1:][runs[1:] != runs[:-1]].tolist()
        stored = int((self._stops - self._starts).sum())
        self.mean_length = stored // max(len(self._starts), 1)
        self.compressed = stored < heights.sum() * codec.step or not codec.zstd
        reals = heights * codec.step * plain
        self._head_starts = offsets[plain]
        self._heads = frames.flat_heads(reals[plain], codec.padded)
        self._shift = codec.alignment.bit_length() - 1
        self._cuts = np.stack([offsets + FIRST_BYTE, offsets + FIRST_BYTE + reals]) >> self._shift
        self._strides = (codec.alignment, *np.empty((1, *codec.tile[1:]), codec.dtype).strides[1:])
        self.nbytes = 24 * len(heights) + 24 * len(self._starts) + 29 * len(self._head_starts)

    def runs(self, first: int, last: int) -> Iterator[tuple[slice, int, int]]:
        """Cuts slots into runs whose chunks lie end to end: (slots, first byte, bytes)."""
        inside = self._breaks[bisect_right(self._breaks, first) : bisect_left(self._breaks, last)]
        for top, end in pairwise([first, *inside, last]):
            held = self._held.among(slice(top, end))
            start, stop = 0, 0
            if held.start < held.stop:
                start, stop = int(self._starts[held.start]), int(self._stops[held.stop - 1])
            yield slice(top, end), start, stop - start

    def views(self, slots: slice, memory: memoryview, base: int) -> list[Array] | None:
        """The samples of a run, as views of `memory`, which starts at the shard's byte `base`.

        Those in `others` come empty. None if a checksum or a head is wrong.
        """
        codec, held, plain = self._codec, self._held.among(slots), self._plain.among(slots)
        if not all_intact(memory, self._starts[held] - base, self._stops[held] - base):
            return None
        heads = overlapping(memory, f"V{FIRST_BYTE}")[self._head_starts[plain] - base]
        if heads.tobytes() != self._heads[FIRST_BYTE * plain.start : FIRST_BYTE * plain.stop]:
            return None
        # Row `i` of `rows` starts one unit of alignment after row `i - 1`, so one slice with a
        # step of a whole row gives a contiguous array at any aligned offset.
        count = max((len(memory) - codec.step >> self._shift) + 1, 0)
        rows = np.ndarray((count, *codec.tile[1:]), codec.dtype, memory, 0, self._strides)
        cuts = zip(*(self._cuts[:, slots] - (base >> self._shift)).tolist(), strict=False)
        skip = codec.step >> self._shift
        return [rows[a:b] for a, b in cuts] if skip == 1 else [rows[a:b:skip] for a, b in cuts]

    def chunks(self, slots: slice) -> tuple[Ints, Ints, Ints, Ints]:
        """Those of the slots that have a chunk; where each starts and stops; their heights."""
        held = self._held.among(slots)
        numbers = self._held.numbers[held]
        return numbers, self._starts[held], self._stops[held], self._heights[numbers]

    def others(self, slots: slice) -> dict[int, int]:
        """Slot -> height, for the samples that are not empty and cannot be viewed."""
        numbers = self._others.numbers[self._others.among(slots)]
        return dict(zip(numbers.tolist(), self._heights[numbers].tolist(), strict=True))
