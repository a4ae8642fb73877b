"""A memory-mapped Arrow IPC file, the storage of Hugging Face `datasets`.

Reads slice NumPy views of the mapping, with no call into Arrow, so this is far leaner than
`datasets` itself. They then copy, since a view alone has read nothing. Record batches of 256 KiB
to 8 MiB did about equally well. Compression would rule out mapping.
"""

import os

import numpy as np
import pyarrow as pa

from benchmarks.compare.adapters.base import Adapter, pad
from benchmarks.compare.adapters.columnar import parts, record_batches

BATCH_BYTES = 2**20
SCHEMA = pa.schema([pa.field("x", pa.large_binary(), nullable=False)])


class Batches(dict):
    """The bytes and offsets of each record batch, found when it is first read."""

    def __init__(self, path):
        self.file = pa.ipc.open_file(pa.memory_map(path))

    def __missing__(self, number):
        memory, offsets = parts(self.file.get_batch(number)["x"])
        return self.setdefault(number, (memory, memoryview(offsets)))


class Arrow(Adapter):
    def write(self, samples):
        os.makedirs(self.path)
        self.rows = max(1, BATCH_BYTES // self.mean_bytes)
        with pa.OSFile(f"{self.path}/x.arrow", "wb") as file, pa.ipc.new_file(file, SCHEMA) as out:
            for batch in record_batches(samples, SCHEMA, self.rows):
                out.write_batch(batch)
        self.shapes = [sample.shape for sample in samples]

    def open(self):
        self.reader = Batches(f"{self.path}/x.arrow")

    def scan(self, start, stop):
        found = []
        while start < stop:
            batch, first = divmod(start, self.rows)
            memory, offsets = self.reader[batch]
            offsets = np.asarray(offsets[first : first + stop - start + 1])
            copy, end = memory[offsets[0] : offsets[-1]].copy(), start + len(offsets) - 1
            found += self.views(copy, offsets - offsets[0], self.shapes[start:end])
            start = end
        return found

    def mapped(self, row):
        memory, offsets = self.reader[row // self.rows]
        return np.ndarray(self.shapes[row], self.dtype, memory, offsets[row % self.rows])

    def take(self, rows):
        return [self.mapped(row).copy() for row in rows]

    def one(self, row):
        return self.mapped(row).copy()

    def padded(self, rows):
        return pad([self.mapped(row) for row in rows])
