"""Which rows of which datasets lie behind a view. No I/O.

A row's *address* is `base << 41 | row`, where `base` counts the view's datasets. So one integer
names a row, and sorting addresses gives the order in which the rows are stored.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ragzarr.format.grid import stretches
from ragzarr.format.spec import MAX_SIZE
from ragzarr.format.types import Ints, Rows
from ragzarr.tensor.indexing import select_rows

_SHIFT = MAX_SIZE.bit_length()
_ROW = (1 << _SHIFT) - 1
_DIGEST_ROWS = 2**16

# Addresses. A range has any step and stays inside one base; an array is never changed.
Piece: TypeAlias = range | Ints


class RowMap:
    """An immutable sequence of addresses. Slices stay ranges, so they cost no memory."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self.pieces = tuple(piece for piece in pieces if len(piece))
        self._starts = np.cumsum([0, *map(len, self.pieces)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def address(self, position: int) -> int:
        which = int(self._starts.searchsorted(position, "right")) - 1
        return int(self.pieces[which][position - int(self._starts[which])])

    def addresses(self, positions: Rows) -> Ints:
        """Not the caller's to change."""
        if isinstance(positions, range):
            arrays = [_as_array(piece) for piece in self._slices(positions)]
            return arrays[0] if len(arrays) == 1 else np.concatenate([_NONE, *arrays])
        if len(self.pieces) == 1:
            return _take(self.pieces[0], positions)
        found = np.empty(len(positions), np.int64)
        for which, at in _groups(self._starts.searchsorted(positions, "right") - 1):
            found[at] = _take(self.pieces[which], positions[at] - self._starts[which])
        return found

    def stretch(self, positions: range) -> tuple[int, range] | None:
        """(base, its rows), if these positions are known to be consecutive rows of one base."""
        piece, *others = self._slices(positions)
        if others or not isinstance(piece, range) or piece.step != 1:
            return None
        base, row = parse(piece.start)
        return base, range(row, row + len(piece))

    def select(self, index: Any) -> "RowMap":
        """By any row index. An integer selects one row."""
        if isinstance(index, slice):
            select_rows(slice(0, 0, index.step), 0)
            select_rows(slice(index.start, index.stop), 0)  # each raises if its part is bad
            return RowMap(self._slices(range(len(self))[index]))
        rows = select_rows(index, len(self))
        if isinstance(rows, np.ndarray):
            return RowMap([self.addresses(rows)])
        return RowMap(self._slices(range(rows, rows + 1) if isinstance(rows, int) else rows))

    def _slices(self, positions: range) -> list[Piece]:
        if not positions:
            return []
        if positions.step < 0:
            return [piece[::-1] for piece in reversed(self._slices(positions[::-1]))]
        first, last = self._starts.searchsorted([positions[0], positions[-1]], "right").tolist()
        found = []
        for which in range(first - 1, last):
            start = positions.start - int(self._starts[which])
            stop = positions.stop - int(self._starts[which])
            cut = slice(start if start >= 0 else start % positions.step, stop, positions.step)
            found.append(self.pieces[which][cut])
        return found

    def renumbered(self, numbers: Sequence[int]) -> list[Piece]:
        """The pieces, with base `i` now called `numbers[i]`."""
        moves = (np.array(numbers, np.int64) - np.arange(len(numbers))) << _SHIFT
        if not moves.any():
            return list(self.pieces)
        found: list[Piece] = []
        for piece in self.pieces:
            if isinstance(piece, range):
                move = int(moves[piece[0] >> _SHIFT])
                found.append(range(piece.start + move, piece.stop + move, piece.step))
            else:
                found.append(piece + moves[piece >> _SHIFT])
        return found

    def digest(self) -> str:
        """The same for equal sequences, however they were built."""
        hashed = hashlib.sha256(b"%d" % len(self))
        last = step = 0
        for piece, start in zip(self.pieces, self._starts.tolist(), strict=False):
            # Only the places where the step changes count, and a range has at most two.
            known = piece[:2] if isinstance(piece, range) else piece
            for at in range(0, len(known), _DIGEST_ROWS):
                values = _as_array(known[at : at + _DIGEST_ROWS])
                steps = np.diff(values, prepend=last)
                turns = np.flatnonzero(np.diff(steps, prepend=step))
                hashed.update(np.stack([turns + start + at, steps[turns]], 1, dtype="<i8").data)
                last, step = int(values[-1]), int(steps[-1])
            last = int(piece[-1])
        return hashed.hexdigest()


_NONE: Ints = np.empty(0, np.int64)


def parse(address: int) -> tuple[int, int]:
    """(base, row)."""
    return address >> _SHIFT, address & _ROW


def by_base(addresses: Ints) -> list[tuple[int, Ints, Ints | slice]]:
    """(base, its rows, their positions in `addresses`), once for each base."""
    return [(base, addresses[at] & _ROW, at) for base, at in _groups(addresses >> _SHIFT)]


def in_turn(addresses: Ints) -> Iterator[tuple[int, Ints, slice]]:
    """Likewise for each stretch of neighbours in one base."""
    for base, start, stop in stretches(addresses >> _SHIFT):
        yield base, addresses[start:stop] & _ROW, slice(start, stop)


def _groups(numbers: Ints) -> list[tuple[int, Ints | slice]]:
    if len(numbers) and (numbers == numbers[0]).all():
        return [(int(numbers[0]), slice(None))]
    order = np.argsort(numbers, kind="stable")
    return [(number, order[start:stop]) for number, start, stop in stretches(numbers[order])]


def _as_array(piece: Piece) -> Ints:
    if not isinstance(piece, range):
        return piece
    return _take(piece, np.arange(len(piece)))


def _take(piece: Piece, positions: Ints) -> Ints:
    if isinstance(piece, range):
        return positions * (piece.step if len(piece) > 1 else 1) + piece.start
    return piece[positions]
