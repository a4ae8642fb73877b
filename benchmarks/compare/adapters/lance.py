"""A Lance dataset, in the column type and encoding that did best of those tried.

A sample is one large_binary value: a list of its elements took 2 to 3 times as long on images.
Tiny values go in mini-blocks, where zstd sees several at once. Compressed tokens are the exception:
a list of integers, which Lance bit-packs, is smaller than zstd's frames and 3 times as fast.
Sorting the rows of a batch saves a third on long samples.
"""

import os

import numpy as np

from benchmarks.compare import machine

# By default it leaves two cores to I/O.
os.environ.setdefault("LANCE_CPU_THREADS", str(machine.cores()))

import lance
import pyarrow as pa

from benchmarks.compare.adapters.base import CONNECTIONS, ZSTD_LEVEL, Adapter
from benchmarks.compare.adapters.columnar import parts, record_batches

BATCH_BYTES = 8 * 2**20
TINY_BYTES, LONG_BYTES = 2**10, 2**14  # of the mean sample


class Lance(Adapter):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.options = self.bucket and self.bucket.object_store_options
        self.batch_rows = max(1, BATCH_BYTES // self.mean_bytes)
        if self.bucket:
            os.environ.setdefault("LANCE_IO_THREADS", str(CONNECTIONS))

    def field(self):
        if self.zstd and self.dtype == np.int32:
            return pa.field("x", pa.large_list(pa.field("item", pa.int32(), False)), False)
        encoding = {"compression": "none"}
        if self.zstd:
            encoding = {"compression": "zstd", "compression-level": str(ZSTD_LEVEL)}
        if self.mean_bytes < TINY_BYTES:
            encoding["structural-encoding"] = "miniblock"
        metadata = {f"lance-encoding:{key}": value for key, value in encoding.items()}
        return pa.field("x", pa.large_binary(), False, metadata)

    def write(self, samples):
        schema = pa.schema([self.field()])
        batches = record_batches(samples, schema, self.batch_rows)
        lance.write_dataset(batches, self.path, schema, storage_options=self.options)
        self.shapes = [sample.shape for sample in samples]

    def open(self):
        self.reader = lance.dataset(self.path, storage_options=self.options)

    def scan_all(self, count, step):
        """Its own scanner, which reads ahead."""
        start = 0
        for batch in self.reader.to_batches(batch_size=min(step, self.batch_rows)):
            yield self.views(*parts(batch["x"]), self.shapes[start : start + len(batch)])
            start += len(batch)

    def take(self, rows):
        if self.mean_bytes < LONG_BYTES:
            return self.in_order(rows)
        ascending = sorted(rows)
        found = dict(zip(ascending, self.in_order(ascending), strict=True))
        return [found[row] for row in rows]

    def in_order(self, rows):
        found, shapes = [], [self.shapes[row] for row in rows]
        for chunk in self.reader.take(rows)["x"].chunks:
            found += self.views(*parts(chunk), shapes[len(found) : len(found) + len(chunk)])
        return found
