"""Randomness as pure functions of a key, so that any position can be reached at once.

None of it uses NumPy's generators, whose streams may change between releases and so between a
checkpoint and its resume.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray

from ragzarr.format.types import Ints

_TABLE_UP_TO = 2**16  # a Feistel network over few bits favours some orders, and a table is cheap
_ROUNDS = 8
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def derive(*parts: int | str) -> int:
    """A 64-bit key. Keys of different parts are unrelated: (0, 1) is not (1, 0)."""
    text = "/".join(map(str, parts)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


def noise(key: int, counters: NDArray[np.integer]) -> NDArray[np.uint64]:
    """64 random bits for each counter (SplitMix64). Distinct counters give distinct values."""
    bits: NDArray[np.uint64] = counters.astype(np.uint64) * _GOLDEN + np.uint64(key)
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def shuffled(count: int, key: int | None) -> Ints:
    """The numbers below `count` in a random order; in order if there is no key."""
    numbers = np.arange(count)
    return numbers if key is None else np.argsort(noise(key, numbers))


class Permutation:
    """A random order of the numbers below `count`, in memory that does not grow with it."""

    def __init__(self, count: int, key: int | None) -> None:
        self._count = count
        self._table = shuffled(count, key) if key is not None and count <= _TABLE_UP_TO else None
        self._keys = [] if key is None else [derive(key, number) for number in range(_ROUNDS)]

    def at(self, positions: Ints) -> Ints:
        if self._table is not None:
            return self._table[positions]
        if not self._keys:
            return positions.copy()
        # The network permutes up to the next power of two. Following a number's cycle until it
        # is back in range makes that a permutation of the range, in under two turns on average.
        found = self._network(positions)
        outside = np.flatnonzero(found >= self._count)
        while len(outside):
            found[outside] = self._network(found[outside])
            outside = outside[found[outside] >= self._count]
        return found

    def _network(self, numbers: Ints) -> Ints:
        """A Feistel network whose halves may differ by one bit, and swap widths each round."""
        bits = (self._count - 1).bit_length()
        high_bits, low_bits = bits // 2, bits - bits // 2
        high, low = numbers >> low_bits, numbers & ((1 << low_bits) - 1)
        for key in self._keys:
            high, low = low, high ^ (noise(key, low) >> np.uint64(64 - high_bits)).view(np.int64)
            high_bits, low_bits = low_bits, high_bits
        return high << low_bits | low
