"""A dataset that format 1 wrote. Every release must read it, and write to it. Never remake it."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

import ragzarr as rz
from tests.support.checks import same, same_in_zarr
from tests.support.places import Place


def ramp(shape, dtype, start=0):
    return (np.arange(start, start + np.prod(shape, dtype=int)) % 97).astype(dtype).reshape(shape)


def schema():
    small = {"shard_rows": 2}
    return {
        "flat": rz.Tensor((None, 2), "float32", max_shape=(5, 2), compression=None, **small),
        "strided": rz.Tensor((None, None), "uint8", tile=(4, 4), compression=None, **small),
        "group/zstd": rz.Tensor((None, None), "int16", compression="zstd", **small),
        "group/gzip": rz.Tensor((None,), "int32", max_shape=(9,), compression="gzip", **small),
        "group/blosc": rz.Tensor((None,), "int64", max_shape=(9,), compression="blosc", **small),
        "group/lz4": rz.Tensor((None,), "bool", max_shape=(9,), compression="lz4", **small),
        "optional": rz.Tensor((None,), "complex64", optional=True, **small),
        "scalar": rz.Tensor((), "uint64", **small),
        "价格": rz.Tensor((2,), "float16", optional=True, **small),
        "tiled": rz.Tensor((3, 3), "int8", tile=(2, 3), **small),
    }


def columns():
    """Three written rows, then a blank one."""
    shapes = {"flat": (3, 2), "strided": (5, 6), "group/zstd": (30, 40), "tiled": (3, 3)}
    found = {}
    for name, tensor in schema().items():
        shape = shapes.get(name, [size or 4 for size in tensor.shape])
        samples = [ramp(shape, tensor.dtype, row) for row in range(3)]
        blank = np.zeros([size or 0 for size in tensor.shape], tensor.dtype)
        found[name] = [*samples, None if tensor.optional else blank]
    found["flat"][1] = np.empty((0, 2), "float32")
    found["optional"][0] = None
    return found


@pytest.fixture
def stored(tmp_path):
    """Its last commit, which set row 2 of "flat", is logged but not published."""
    with tarfile.open(Path(__file__).with_name("format1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return Place("local", str(tmp_path / "format1"))


def test_it_reads(stored):
    ds = stored.open()
    assert (ds.schema, dict(ds.attrs), ds.version) == (schema(), {"note": ["é", 1.5]}, 3)
    assert [commit.message for commit in ds.history()] == ["", "rows", "unpublished"]
    for name, samples in columns().items():
        same([ds[name, row] for row in range(4)], samples)
    assert stored.verify() == []


def test_it_takes_more_rows(stored):
    with stored.open("r+") as ds:
        ds.extend(columns())
    for name, samples in columns().items():
        same_in_zarr(stored.zarr(), name, samples * 2)
    assert stored.verify() == []
