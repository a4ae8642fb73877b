"""One small adapter for each system. Every read gives a list of NumPy arrays in true shapes."""

import asyncio
import os

import numpy as np
import zarr
from zarr.codecs import BytesCodec, Crc32cCodec, ZstdCodec

import ragzarr as rz


class Ragzarr:
    def __init__(self, path, workload):
        self.path, self.tensor = path, workload.tensor

    def write(self, samples):
        with rz.create(self.path, {"x": self.tensor}, durable=False) as ds:
            ds.extend({"x": samples})

    def append_each(self, samples):
        with rz.create(self.path, {"x": self.tensor}, durable=False) as ds:
            for sample in samples:
                ds.append({"x": sample})

    def open(self):
        self.x = rz.open(self.path)["x"]

    def scan(self, start, stop):
        return self.x[start:stop]

    def take(self, rows):
        return self.x[rows]

    def one(self, row):
        return self.x[row]


class Floor:
    """Unpadded bytes in one flat file, with offsets and shapes in memory. No checksums."""

    def __init__(self, path, workload):
        self.path, self.dtype = path, workload.tensor.dtype
        self.inner = workload.tensor.shape[1:]

    def write(self, samples):
        os.makedirs(self.path)
        with open(f"{self.path}/flat", "wb", buffering=2**16) as file:
            sizes = list(map(file.write, samples))
        self.offsets = [0, *np.cumsum(sizes).tolist()]
        self.shapes = [sample.shape for sample in samples]

    def open(self):
        self.file = os.open(f"{self.path}/flat", os.O_RDONLY)
        if None not in self.inner:
            step = self.dtype.itemsize * int(np.prod(self.inner))
            self.tops = [offset // step for offset in self.offsets]

    def scan(self, start, stop):
        """One read for the whole range, then views."""
        first = self.offsets[start]
        memory = np.empty(self.offsets[stop] - first, np.uint8)
        os.preadv(self.file, [memory], first)
        if None in self.inner:
            places = zip(self.shapes[start:stop], self.offsets[start:stop], strict=True)
            return [np.ndarray(shape, self.dtype, memory, at - first) for shape, at in places]
        rows, tops = memory.view(self.dtype).reshape(-1, *self.inner), self.tops[start : stop + 1]
        top = tops[0]
        return [rows[a - top : b - top] for a, b in zip(tops, tops[1:], strict=False)]  # noqa: RUF007

    def take(self, rows):
        file, dtype, shapes, at = self.file, self.dtype, self.shapes, self.offsets
        return [
            np.ndarray(shapes[i], dtype, os.pread(file, at[i + 1] - at[i], at[i])) for i in rows
        ]

    def one(self, row):
        start, stop = self.offsets[row], self.offsets[row + 1]
        return np.ndarray(self.shapes[row], self.dtype, os.pread(self.file, stop - start, start))


class PaddedZarr:
    """ragzarr's layout, padded by NumPy and written by zarr-python. Shapes stay in memory."""

    def __init__(self, path, workload, shard_rows):
        self.path, self.tensor, self.shard_rows = path, workload.tensor, shard_rows

    def write(self, samples):
        tile, rows = self.tensor.max_shape, self.shard_rows
        array = zarr.create_array(
            self.path,
            shape=(len(samples), *tile),
            dtype=self.tensor.dtype,
            chunks=(1, *tile),
            shards=(rows, *tile),
            serializer=BytesCodec(),
            compressors=[ZstdCodec(level=1), Crc32cCodec()],
        )
        for start in range(0, len(samples), rows):
            block = samples[start : start + rows]
            padded = np.zeros((len(block), *tile), self.tensor.dtype)
            for row, sample in zip(padded, block, strict=True):
                row[tuple(map(slice, sample.shape))] = sample
            array[start : start + len(block)] = padded
        self.crops = [tuple(map(slice, sample.shape)) for sample in samples]

    def open(self):
        self.array = zarr.open_array(self.path, mode="r")

    def scan(self, start, stop):
        pairs = zip(self.array[start:stop], self.crops[start:stop], strict=True)
        return [padded[crop] for padded, crop in pairs]

    def take(self, rows):
        """All rows at once. `oindex` is tens of times slower than this on sharded arrays."""

        async def read():
            array = self.array.async_array
            return await asyncio.gather(*(array.getitem((row, *self.crops[row])) for row in rows))

        return asyncio.run(read())

    def one(self, row):
        return self.array[(row, *self.crops[row])]
