"""An ArrayRecord file.

Each record is a group of its own, as its makers advise for random access, but tiny ones are
grouped to 2 KiB: boxes then write three times as fast, and read no slower. The reader has their
settings for random access. Its buffer is 4 KiB, where the default of 1 MiB made reads of short
rows ten times slower. `read(rows)` spreads over threads, which pays only with zstd.
"""

import os

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from benchmarks.compare.adapters.base import ZSTD_LEVEL, Adapter

GROUP_BYTES = 2048
RANDOM_ACCESS = "readahead_buffer_size:0,max_parallelism:0"


class ArrayRecord(Adapter):
    def write(self, samples):
        os.makedirs(self.path)
        codec = f"zstd:{ZSTD_LEVEL}" if self.zstd else "uncompressed"
        group = max(1, GROUP_BYTES // self.mean_bytes)
        writer = ArrayRecordWriter(f"{self.path}/x", f"group_size:{group},{codec}")
        for sample in samples:
            writer.write(sample.tobytes())
        writer.close()
        self.shapes = [sample.shape for sample in samples]

    def open(self):
        path = f"{self.path}/x"
        self.reader = ArrayRecordReader(path, RANDOM_ACCESS, file_reader_buffer_size=4096)

    def close(self):
        self.reader.close()

    def scan(self, start, stop):
        pairs = zip(self.shapes[start:stop], self.reader.read(start, stop), strict=True)
        return [np.ndarray(shape, self.dtype, record) for shape, record in pairs]

    def take(self, rows):
        if not self.zstd:
            return super().take(rows)
        pairs = zip(rows, self.reader.read(rows), strict=True)
        return [np.ndarray(self.shapes[row], self.dtype, record) for row, record in pairs]

    def one(self, row):
        return np.ndarray(self.shapes[row], self.dtype, self.reader.read([row])[0])
