"""The cases, their data, and a check of each result that does not use ragzarr."""

import json
import shutil
import zlib
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import zarr

# Kinds of array: a folder of "hdf5" or "npy" blocks, one contiguous HDF5 "file", or "zarr".
SUFFIX = {"hdf5": "", "npy": "", "file": ".h5", "zarr": ".zarr"}


@dataclass(frozen=True)
class Case:
    name: str
    source: str
    source_chunks: tuple  # of a "file": the slabs that it is made, and read by Dask, in
    target: str
    target_chunks: tuple  # of a "file": the slabs that Dask writes
    max_mem: str
    shape: tuple = (800, 800, 800)  # of float16: 1.02 GB
    threads: int = 2

    def source_path(self, folder):
        name = "-".join(map(str, (self.source, *self.shape, *self.source_chunks)))
        return Path(folder) / (name + SUFFIX[self.source])

    def target_path(self, folder):
        return Path(folder) / ("target" + SUFFIX[self.target])


SLABS, BLOCKS, ODD = (20, 800, 800), (100, 100, 100), (140, 70, 130)
CASES = [
    Case("slabs-to-blocks", "hdf5", SLABS, "hdf5", BLOCKS, "256MB"),
    Case("blocks-to-slabs", "hdf5", BLOCKS, "hdf5", SLABS, "256MB"),
    Case("misaligned", "hdf5", ODD, "hdf5", BLOCKS, "256MB"),
    Case("small-budget", "npy", SLABS, "npy", (200, 200, 200), "32MB"),
    Case("split", "file", SLABS, "hdf5", BLOCKS, "256MB"),
    Case("merge", "hdf5", BLOCKS, "file", SLABS, "256MB"),
    Case("zarr-slabs-to-blocks", "zarr", SLABS, "zarr", BLOCKS, "256MB"),
    Case("zarr-misaligned", "zarr", ODD, "zarr", BLOCKS, "256MB"),
]


def load(path):
    """Cases from a JSON list of objects with the fields of `Case`."""
    return [make(fields) for fields in json.loads(Path(path).read_text())]


def make(fields):
    return Case(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})


def boxes(shape, chunks):
    for index in product(*(range(-(-n // c)) for n, c in zip(shape, chunks, strict=True))):
        sides = zip(index, chunks, shape, strict=True)
        yield index, tuple(slice(i * c, min((i + 1) * c, n)) for i, c, n in sides)


def block_path(folder, index, kind):
    return Path(folder) / f"{'_'.join(map(str, index))}.{kind}"


def read_block(path):
    if path.suffix == ".npy":
        return np.load(path)
    with h5py.File(path, "r") as file:
        return file["data"][...]


def write_block(path, data):
    if path.suffix == ".npy":
        np.save(path, np.ascontiguousarray(data))
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=data)


def create_zarr(path, shape, chunks, level):
    codec, config = zarr.codecs.ZstdCodec(level=level), {"write_empty_chunks": True}
    return zarr.create_array(
        path, shape=shape, chunks=chunks, dtype="f2", compressors=codec, config=config
    )


def reference(folder, shape):
    """The array, mapped from a .npy file: 12-bit noise around a slope, as a scanner gives."""
    path = Path(folder) / f"reference-{'-'.join(map(str, shape))}.npy"
    if not path.exists():
        unfinished = path.with_suffix(".tmp")
        data = np.lib.format.open_memmap(unfinished, "w+", "f2", shape)
        rng = np.random.default_rng(0)
        for i in range(len(data)):
            noise = rng.standard_normal(shape[1:], dtype="f4")
            data[i] = np.rint(1000 + 1000 * i / len(data) + 40 * noise)
        data.flush()
        unfinished.rename(path)
    return np.load(path, mmap_mode="r")


def remove(path):
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def prepare(case, folder):
    path = case.source_path(folder)
    if path.exists():
        return
    data, unfinished = reference(folder, case.shape), path.with_name("unfinished")
    remove(unfinished)
    if case.source == "file":
        with h5py.File(unfinished, "w") as file:
            file.create_dataset("data", data=data)
    elif case.source == "zarr":
        create_zarr(unfinished, case.shape, case.source_chunks, level=3)[...] = data
    else:
        unfinished.mkdir()
        for index, box in boxes(case.shape, case.source_chunks):
            write_block(block_path(unfinished, index, case.source), data[box])
    unfinished.rename(path)


def warm(case, folder):
    """Put the source in the page cache, so that no run depends on the one before."""
    path, buffer = case.source_path(folder), bytearray(1 << 20)
    for name in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
        with open(name, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def check(case, folder):
    """Whether the target holds the reference's bits, in the blocks that were asked for."""
    path = case.target_path(folder)
    name = "-".join(map(str, ("checksums", *case.shape, *case.target_chunks)))
    expected = Path(folder) / f"{name}.json"  # kept, to spare reading the reference for each run

    def checksums(read):
        blocks = (read(index, box) for index, box in boxes(case.shape, case.target_chunks))
        return [f"{b.dtype} {b.shape} {zlib.crc32(np.ascontiguousarray(b))}" for b in blocks]

    if not expected.exists():
        data = reference(folder, case.shape)
        expected.write_text(json.dumps(checksums(lambda index, box: data[box])))

    def same(read):
        return checksums(read) == json.loads(expected.read_text())

    if case.target == "file":
        with h5py.File(path, "r") as file:
            return same(lambda index, box: file["data"][box])
    if case.target == "zarr":
        array = zarr.open_array(path, mode="r")
        return array.chunks == case.target_chunks and same(lambda index, box: array[box])
    return same(lambda index, box: read_block(block_path(path, index, case.target)))
