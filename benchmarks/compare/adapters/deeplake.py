"""A Deep Lake dataset.

A column of `Bytes` gave random batches 5 to 9 times faster than one of `Array`. It has no zstd.
It keeps the chunks that it has read in memory, so its warm reads may not touch its files.
"""

from pathlib import Path

import numpy as np

from benchmarks.compare.adapters.base import Adapter

# The library reports its use over the network. A new network namespace has no address at all.
if "LOCAL" in Path("/proc/self/net/fib_trie").read_text():
    raise RuntimeError("Deep Lake is imported only under `unshare -n`.")

import deeplake


class DeepLake(Adapter):
    warm_up_seconds = 1

    def write(self, samples):
        dataset = deeplake.create(self.path)
        dataset.add_column("x", deeplake.types.Bytes())
        dataset.append({"x": [sample.tobytes() for sample in samples]})
        dataset.commit()
        self.shapes = [sample.shape for sample in samples]

    def open(self):
        self.dataset = deeplake.open_read_only(self.path)  # a column does not keep it alive
        self.reader = self.dataset["x"]

    def close(self):
        self.dataset = self.reader = None

    def scan(self, start, stop):
        pairs = zip(self.shapes[start:stop], self.reader[start:stop], strict=True)
        return [np.ndarray(shape, self.dtype, record) for shape, record in pairs]

    def take(self, rows):
        pairs = zip(rows, self.reader[rows], strict=True)
        return [np.ndarray(self.shapes[row], self.dtype, record) for row, record in pairs]

    def one(self, row):
        return np.ndarray(self.shapes[row], self.dtype, self.reader[row])
