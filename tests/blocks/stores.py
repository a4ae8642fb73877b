"""Arrays of each kind, written and read without ragzarr."""

import re
from itertools import product

import h5py
import numpy as np
import pytest
import zarr

from ragzarr.errors import ArgumentError

# kind -> (name, the options that make ragzarr write it)
TARGETS = {
    "npy": ("a.npy", {}),
    "hdf5": ("a.h5:/data", {}),
    "hdf5-chunked": ("a.h5:/data", {}),
    "zarr": ("a.zarr", {}),
    "zarr-plain": ("a.zarr", {"compression": None}),
    "npy-blocks": ("a", {"format": "npy"}),
    "hdf5-blocks": ("a", {}),
}
SOURCES = [
    *TARGETS,
    *("npy-fortran", "hdf5-gzip", "zarr-v2", "zarr-blosc", "zarr-sharded", "zarr-big-endian"),
    *("npy-blocks-fortran", "hdf5-blocks-gzip"),
]


def numbers(shape, dtype="i4"):
    return (1 + np.arange(np.prod(shape, dtype=int))).astype(dtype).reshape(shape)


def boxes(shape, chunks):
    for index in product(*(range(-(-n // c)) for n, c in zip(shape, chunks, strict=True))):
        box = tuple(slice(i * c, (i + 1) * c) for i, c in zip(index, chunks, strict=True))
        yield "_".join(map(str, index)), box


def put(folder, kind, data, chunks=None):
    """Store `data` in `folder`, and return its location."""
    folder.mkdir(parents=True, exist_ok=True)
    order = np.asfortranarray if kind.endswith("fortran") else np.asarray
    gzip = "gzip" if kind.endswith("gzip") else None
    if "blocks" in kind:
        (folder / "a").mkdir()
        for name, box in boxes(data.shape, chunks):
            if kind.startswith("npy"):
                np.save(folder / "a" / f"{name}.npy", order(data[box]))
            else:
                with h5py.File(folder / "a" / f"{name}.hdf5", "w") as file:
                    file.create_dataset("data", data=data[box], compression=gzip)
        return folder / "a"
    if kind.startswith("npy"):
        np.save(folder / "a.npy", order(data))
        return folder / "a.npy"
    if kind.startswith("hdf5"):
        chunks = None if kind == "hdf5" else tuple(map(min, chunks, data.shape))
        with h5py.File(folder / "a.h5", "w") as file:
            file.create_dataset("data", data=data, chunks=chunks, compression=gzip)
        return f"{folder}/a.h5:/data"
    options = {
        "zarr": {},
        "zarr-plain": {"compressors": None},
        "zarr-v2": {"zarr_format": 2},
        "zarr-blosc": {"compressors": zarr.codecs.BloscCodec()},
        "zarr-sharded": {"shards": tuple(2 * c for c in chunks)},
        "zarr-big-endian": {"serializer": zarr.codecs.BytesCodec(endian="big")},
    }[kind]
    zarr.create_array(folder / "a.zarr", data=data, chunks=chunks, **options)
    return folder / "a.zarr"


def target(folder, kind, chunks):
    """Keyword arguments of `rechunk` for a target of this kind."""
    name, options = TARGETS[kind]
    chunks = None if kind in ("npy", "hdf5") else chunks
    return {"target": f"{folder}/{name}", "chunks": chunks, **options}


def assert_holds(folder, kind, data, chunks):
    def same(found, expected):
        np.testing.assert_array_equal(np.asarray(found), np.asarray(expected), strict=True)

    if "blocks" in kind:
        suffix = kind.removesuffix("-blocks")
        expected = {f"{name}.{suffix}": box for name, box in boxes(data.shape, chunks)}
        assert {path.name for path in (folder / "a").glob("[!.]*")} == set(expected)
        for name, box in expected.items():
            if suffix == "npy":
                same(np.load(folder / "a" / name), data[box])
            else:
                with h5py.File(folder / "a" / name) as file:
                    same(file["data"][...], data[box])
    elif kind == "npy":
        same(np.load(folder / "a.npy"), data)
    elif kind.startswith("hdf5"):
        with h5py.File(folder / "a.h5") as file:
            same(file["data"][...], data)
            if kind == "hdf5-chunked" and data.size and data.ndim:
                assert file["data"].chunks == tuple(map(min, chunks, data.shape))
    else:
        array = zarr.open_array(folder / "a.zarr", mode="r")
        assert array.chunks == chunks
        same(np.asarray(array[...], array.dtype), data.astype(data.dtype.newbyteorder("<")))


def least(job):
    """The least budget, as `job(max_mem)` names it in its refusal."""
    with pytest.raises(ArgumentError, match="The least that would do") as refusal:
        job(0)
    return int(re.search(r"(\d+) bytes", str(refusal.value))[1])


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
