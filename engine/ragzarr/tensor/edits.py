"""Changes to one shard that wait in the write buffer."""

import operator
from typing import NamedTuple, TypeAlias

import numpy as np

from ragzarr.format.types import Array, Ints

# What a write buffer holds for a slot: a part, an empty array to remove the chunk, or a stored
# chunk that moves as it is.
Pending: TypeAlias = Array | memoryview

OVERHEAD = 200  # bytes of Python objects around each buffered chunk

_size_of = operator.attrgetter("nbytes")


class Parts(NamedTuple):
    """What goes into some slots of a shard."""

    slots: Ints  # ascending
    values: list[Pending]
    sizes: Ints  # in bytes
    arrays: bool  # whether no value is a stored chunk

    @classmethod
    def of(cls, chunks: dict[int, Pending]) -> "Parts":
        slots = sorted(chunks)
        values = list(map(chunks.__getitem__, slots))
        sizes = np.fromiter(map(_size_of, values), np.int64, len(values))
        return cls(np.array(slots, np.int64), values, sizes, memoryview not in map(type, values))

    def as_dict(self) -> dict[int, Pending]:
        return dict(zip(self.slots.tolist(), self.values, strict=True))


class Edit:
    """A batch that fills a shard passes through as it came: the dict is made only if asked for."""

    __slots__ = ("_chunks", "_only", "exists", "keep", "size")

    def __init__(self, exists: bool, keep: int) -> None:
        self.exists = exists  # whether there is an earlier version
        self.keep = keep  # that version's chunks count for the slots below this
        self.size = 0  # an upper bound on the memory held
        self._chunks: dict[int, Pending] = {}
        self._only: Parts | None = None

    def count(self) -> int:
        return len(self._only.values if self._only else self._chunks)

    @property
    def chunks(self) -> dict[int, Pending]:
        if only := self._only:
            self._chunks = only.as_dict()
            self._only = None
        return self._chunks

    def parts(self) -> Parts:
        return self._only or Parts.of(self._chunks)

    def update(self, parts: Parts) -> None:
        self.size += int(parts.sizes.sum()) + OVERHEAD * len(parts.values)
        if self._only or self._chunks:
            self.chunks.update(parts.as_dict())
        else:
            self._only = parts

    def own(self, parts: Parts) -> None:
        """Copy those of the arrays that are still here."""
        if chunks := self.chunks:
            chunks.update(
                (slot, part.copy())
                for slot, part in zip(parts.slots.tolist(), parts.values, strict=True)
                if isinstance(part, np.ndarray) and chunks.get(slot) is part
            )

    def cut(self, keep: int) -> None:
        """Drop the chunks of the slots from `keep` on."""
        self.keep = min(self.keep, keep)
        self._chunks = {slot: part for slot, part in self.chunks.items() if slot < keep}

    def release(self) -> None:
        self._chunks, self._only = {}, None
