"""Sets of integers, held and stored as half-open ranges."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ragzarr.format.types import Array, Ints, Rows


class Ranges:
    """An immutable set of non-negative integers."""

    __slots__ = ("_edges",)

    def __init__(self, pairs: Any = ()) -> None:
        """From (start, stop) pairs in any order; they may touch or overlap."""
        table = np.array(pairs, np.int64).reshape(-1, 2)
        table = table[table[:, 0] < table[:, 1]]
        if len(table) > 1:
            table = table[np.argsort(table[:, 0], kind="stable")]
            reach = np.maximum.accumulate(table[:, 1])
            apart = table[1:, 0] > reach[:-1]
            table = np.stack([table[np.r_[True, apart], 0], reach[np.r_[apart, True]]], axis=1)
        self._edges: Ints = table.reshape(-1)

    @classmethod
    def of(cls, numbers: Rows | Iterable[int]) -> "Ranges":
        if isinstance(numbers, range):
            return cls([(numbers.start, numbers.stop)])
        starts = numbers if isinstance(numbers, np.ndarray) else np.fromiter(numbers, np.int64)
        return cls(np.stack([starts, starts + 1], axis=1))

    @classmethod
    def union(cls, sets: Iterable["Ranges"]) -> "Ranges":
        return cls(np.concatenate([np.empty(0, np.int64), *(each._edges for each in sets)]))

    @classmethod
    def from_json(cls, pairs: Any) -> "Ranges":
        for start, stop in pairs:
            if type(start) is not int or type(stop) is not int or not 0 <= start < stop < 2**63:
                raise ValueError(f"{start!r} to {stop!r} is not a range")
        return cls(pairs)

    def to_json(self) -> list[list[int]]:
        pairs: list[list[int]] = self._edges.reshape(-1, 2).tolist()
        return pairs

    def __or__(self, other: "Ranges") -> "Ranges":
        return Ranges.union((self, other))

    def __bool__(self) -> bool:
        return len(self._edges) > 0

    def __len__(self) -> int:
        return int((self._edges[1::2] - self._edges[::2]).sum())

    def __iter__(self) -> Iterator[int]:
        for start, stop in self.to_json():
            yield from range(start, stop)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ranges) and np.array_equal(self._edges, other._edges)

    def __contains__(self, number: int) -> bool:
        return bool(self._edges.searchsorted(number, "right") & 1)

    def __repr__(self) -> str:
        return f"Ranges({self.to_json()})"

    @property
    def pieces(self) -> int:
        return len(self._edges) // 2

    def holds(self, numbers: Ints) -> Array:
        """For each number, whether it is in the set."""
        return (self._edges.searchsorted(numbers, "right") & 1).astype(bool)

    def within(self, start: int, stop: int) -> "Ranges":
        return Ranges(self._edges.clip(start, max(start, stop)))

    def groups(self, size: int) -> "Ranges":
        """`number // size` for each number."""
        return Ranges((self._edges.reshape(-1, 2) + np.array([0, size - 1])) // size)

    def first_shared(self, other: "Ranges") -> int | None:
        """The least number in both sets. It is the start of a range in one of them."""
        mine, theirs = self._edges[::2], other._edges[::2]
        shared = np.concatenate([mine[other.holds(mine)], theirs[self.holds(theirs)]])
        return int(shared.min()) if len(shared) else None

    def blocks(self, size: int) -> Iterator[Ints]:
        """The numbers in order, at most `size` at a time."""
        counts = self._edges[1::2] - self._edges[::2]
        ends = np.cumsum(counts)
        total = len(self)
        for done in range(0, total, size):
            ranks = np.arange(done, min(done + size, total))
            which = ends.searchsorted(ranks, "right")
            yield self._edges[1::2][which] - ends[which] + ranks


class GrowingRanges:
    """Collects ranges at a cost that does not grow with what it already holds."""

    def __init__(self) -> None:
        self._sets = [Ranges()]
        self._loose = 0

    def add(self, ranges: Ranges) -> None:
        self._sets.append(ranges)
        self._loose += ranges.pieces + 8
        if self._loose > max(4096, self._sets[0].pieces):
            self.total()

    def total(self) -> Ranges:
        if len(self._sets) > 1:
            self._sets, self._loose = [Ranges.union(self._sets)], 0
        return self._sets[0]
