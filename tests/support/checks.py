"""Assertions on samples, and on what other Zarr readers see."""

import numpy as np


def same(found, expected):
    """Bit for bit, with shapes and dtypes; also lists and dicts of samples, and None."""
    if expected is None:
        assert found is None
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        for name in expected:
            same(found[name], expected[name])
    elif isinstance(expected, list):
        assert isinstance(found, list)
        assert len(found) == len(expected)
        for one, other in zip(found, expected, strict=True):
            same(one, other)
    else:
        assert isinstance(found, np.ndarray)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert found.tobytes() == expected.tobytes()
        assert found.flags.c_contiguous
        assert found.flags.aligned
        assert found.flags.writeable


def same_in_zarr(group, name, samples):
    """The whole padded array, and its sidecars, hold exactly these samples."""
    data = group[f"{name}/data"]
    expected = np.zeros((len(samples), *data.shape[1:]), data.dtype)
    for row, sample in enumerate(samples):
        if sample is not None:
            expected[(row, *map(slice, sample.shape))] = sample
    assert data.shape == expected.shape
    assert data[...].tobytes() == expected.tobytes()
    if f"{name}/shapes" in group:
        for shape, sample in zip(group[f"{name}/shapes"][...].tolist(), samples, strict=True):
            blank = sample is None or (not sample.size and not any(shape))
            assert tuple(shape) == ((0,) * len(shape) if blank else sample.shape)
    if f"{name}/present" in group:
        assert group[f"{name}/present"][...].tolist() == [each is not None for each in samples]


def noise(rng, shape, dtype):
    """Random bits, so NaNs with payloads and -0.0 too."""
    dtype = np.dtype(dtype)
    size = int(np.prod(shape, dtype=np.int64)) * dtype.itemsize
    bits = rng.integers(0, 2 if dtype.kind == "b" else 256, size, np.uint8)
    return bits.view(dtype).reshape(shape)
