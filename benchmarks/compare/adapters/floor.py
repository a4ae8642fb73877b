"""The floor on a disk: unpadded bytes in one flat file, with offsets and shapes in memory."""

import os

import numpy as np

from benchmarks.compare.adapters.base import Adapter


class Floor(Adapter):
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

    def close(self):
        os.close(self.file)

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
