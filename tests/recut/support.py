"""Datasets with every kind of tensor, each with a plain model: a list of rows."""

import numpy as np

import ragzarr as rz
from ragzarr.storage.base import Blob
from ragzarr.storage.local import LocalStorage
from tests.support.checks import noise, same

SCHEMA = {
    "id": rz.Tensor((), "int64", shard_rows=6),
    "tokens": rz.Tensor((None,), "int32", shard_rows=4),
    "boxes": rz.Tensor((None, 4), "float64", max_shape=(9, 4), optional=True, compression="zstd"),
    "image": rz.Tensor((None, None), "uint8", tile=(4, 5), shard_rows=8),
    "meta/grid": rz.Tensor((3, 5), "int16", tile=(2, 3), optional=True, compression="gzip"),
    "meta/point": rz.Tensor((2,), "float32", optional=True),
}


def make_rows(rng, count, schema=SCHEMA, first=0):
    def sample(spec):
        if spec.optional and rng.random() < 0.3:
            return None
        shape = [rng.integers(10) if size is None else size for size in spec.shape]
        return noise(rng, shape, spec.dtype)

    rows = [{name: sample(spec) for name, spec in schema.items()} for _ in range(count)]
    for number, row in enumerate(rows, first):
        if "id" in row:
            row["id"] = np.array(number, np.int64)
    return rows


def store(place, rows, schema=SCHEMA, **attrs):
    with place.create(schema) as ds:
        ds.extend(rows)
        ds.attrs.update(attrs)
    return place.open()


def holds(dataset, rows):
    assert len(dataset) == len(rows)
    same(list(dataset), rows)


class Watched(LocalStorage):
    """A local folder that notes the size of each read, and calls `before` ahead of each write."""

    def __init__(self, storage, before=None):
        super().__init__(storage.url, durable=False)
        self.reads, self.before = [], before or (lambda: None)

    def open(self, key, tail):
        found = super().open(key, tail)
        return found and (_WatchedBlob(found[0], self.reads), found[1])

    def put(self, *arguments):
        self.before()
        return super().put(*arguments)

    def copy(self, *arguments):
        self.before()
        return super().copy(*arguments)


class _WatchedBlob(Blob):
    def __init__(self, blob, reads):
        self.blob, self.reads, self.size = blob, reads, blob.size

    def read(self, start, length):
        self.reads.append(length)
        return self.blob.read(start, length)
