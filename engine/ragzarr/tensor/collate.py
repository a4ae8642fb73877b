"""Lays the samples of a batch into one array."""

from typing import Any

import numpy as np

from ragzarr.format.types import Array, Ints


def pad(samples: list[Array], shapes: Ints, fill: Array, least: tuple[int, ...]) -> Array:
    """Each sample in the corner of its row. No axis is shorter than `least`."""
    largest = np.max(shapes, axis=0, initial=0)
    shape = (len(samples), *np.maximum(largest, np.array(least, np.int64)).tolist())
    zeros = not any(fill.tobytes())  # fresh pages are zeros already
    out = np.zeros(shape, fill.dtype) if zeros else np.full(shape, fill, fill.dtype)
    if (shapes[:, 1:] == shape[2:]).all():
        for row, sample in zip(out, samples, strict=True):
            row[: len(sample)] = sample
    else:
        for row, sample in zip(out, samples, strict=True):
            row[tuple(map(slice, sample.shape))] = sample
    return out


def pack(samples: list[Array], dtype: np.dtype[Any]) -> Array:
    """The samples raveled, end to end."""
    if not samples:
        return np.empty(0, dtype)
    try:
        return np.concatenate(samples).reshape(-1)  # several times quicker, where it applies
    except ValueError:
        return np.concatenate(samples, axis=None)
