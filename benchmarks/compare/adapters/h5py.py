"""An HDF5 dataset of variable-length rows, each sample raveled.

It is contiguous, and written in one call. A batch is one read of its sorted rows, which was 2 to
6 times faster than a read for each. HDF5's filters, for zstd or checksums, do not reach
variable-length data.
"""

import os

import h5py
import numpy as np

from benchmarks.compare.adapters.base import Adapter


class H5py(Adapter):
    def write(self, samples):
        os.makedirs(self.path)
        flat = np.fromiter((sample.ravel() for sample in samples), object, len(samples))
        with h5py.File(f"{self.path}/x.h5", "w", libver="latest") as file:
            kind = h5py.vlen_dtype(self.dtype)
            file.create_dataset("x", flat.shape, kind).write_direct(flat.view(kind))
        self.shapes = [sample.shape for sample in samples]

    def open(self):
        self.file = h5py.File(f"{self.path}/x.h5")
        self.reader = self.file["x"]

    def close(self):
        self.file.close()

    def shaped(self, flat, shapes):
        return list(map(np.ndarray.reshape, flat, shapes)) if self.inner else list(flat)

    def scan(self, start, stop):
        return self.shaped(self.reader[start:stop], self.shapes[start:stop])

    def take(self, rows):
        ascending, back = np.unique(rows, return_inverse=True)
        return self.shaped(self.reader[ascending][back], (self.shapes[row] for row in rows))

    def one(self, row):
        return self.reader[row].reshape(self.shapes[row])
