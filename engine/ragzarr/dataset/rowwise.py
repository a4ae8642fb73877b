"""What a dataset and a view of one do alike: going row by row, and joining batches. No I/O."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from ragzarr.format.types import Array, Ints
from ragzarr.tensor import transfer

_LOOK_AHEAD = 4096  # rows whose shapes iteration reads at a time
_ITERATION_BYTES = 8 * 2**20

# Batches, each with the positions that its rows take in the whole.
Parts: TypeAlias = list[tuple[Any, Ints | slice]]


class Sidecar:
    """`ds[name].shapes` or `ds[name].present`: index it by rows. It reads no sample."""

    def __init__(self, tensor: Any, kind: str, read: Callable[[Any], Any]) -> None:
        self._tensor, self._kind, self._read = tensor, kind, read

    def __getitem__(self, index: Any) -> Any:
        return self._read(index)

    def __len__(self) -> int:
        return len(self._tensor)

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _LOOK_AHEAD):
            yield from self[start : start + _LOOK_AHEAD]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return as_array(self, dtype, copy)

    def __repr__(self) -> str:
        return f'<ragzarr {self._kind} of "{self._tensor.name}">'


def blocks(
    rows: range,
    sizes: Callable[[slice], Ints],
    most: int = _ITERATION_BYTES,
    look_ahead: int = _LOOK_AHEAD,
) -> Iterator[slice]:
    """Cuts consecutive rows into slices of about `most` bytes. `sizes` gives some rows' bytes."""
    for start in rows[::look_ahead]:
        found = sizes(slice(start, min(start + look_ahead, rows.stop)))
        for cut in transfer.blocks(found[:, None], 1, most):
            yield slice(start + cut.start, start + cut.stop)


def each_sample(batch: Any) -> Iterator[Any]:
    """The samples of a batch, as reading each by its number gives them."""
    return iter(batch) if isinstance(batch, list) else (batch[at, ...] for at in range(len(batch)))


def each_row(batch: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    samples = {name: list(each_sample(values)) for name, values in batch.items()}
    return [{name: column[at] for name, column in samples.items()} for at in range(count)]


def interleave(parts: Parts, count: int) -> Any:
    """One array if each part is one, and otherwise one list."""
    first = parts[0][0]
    if len(parts) == 1:
        return first
    if all(isinstance(batch, np.ndarray) for batch, _ in parts):
        stacked = np.empty((count, *first.shape[1:]), first.dtype)
        for batch, at in parts:
            stacked[at] = batch
        return stacked
    listed: list[Any] = [None] * count
    for batch, at in parts:
        for position, sample in zip(np.asarray(at).tolist(), each_sample(batch), strict=True):
            listed[position] = sample
    return listed


def split_key(key: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """The row index and the index into each sample. A leading `...` covers axes of both."""
    if not key or (key[0] is Ellipsis and len(key) > 1):
        return ..., key
    return key[0], key[1:]


def as_array(source: Any, dtype: Any, copy: bool | None) -> Array:
    """For `__array__`."""
    if copy is False:
        raise ValueError("Reading a ragzarr tensor always makes a copy.")
    return np.asarray(source[:], dtype)
