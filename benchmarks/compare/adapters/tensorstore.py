"""TensorStore's zarr3 driver, padded.

Chunks of 128 KiB wrote and scanned short rows twice as fast as those of 16 KiB, and larger ones
gained little. Each row of chunks is written and scanned in its own least box, all at once. It has
no cache of chunks, as is the default, so it reads what it returns.
"""

import itertools

import tensorstore as ts

from benchmarks.compare.adapters.base import CONNECTIONS, ZSTD_LEVEL
from benchmarks.compare.adapters.padding import Padded


class TensorStore(Padded):
    has_fsync = True
    chunk_bytes = 2**17

    def spec(self):
        if not self.bucket:
            store = {"driver": "file", "path": f"{self.path}/", "file_io_sync": self.fsync}
        else:
            name, _, prefix = self.path.removeprefix("s3://").partition("/")
            store = {
                "driver": "s3",
                "bucket": name,
                "path": f"{prefix}/",
                "aws_region": self.bucket.region,
                "aws_credentials": {"type": "environment"},
                "s3_request_concurrency": {"limit": CONNECTIONS},
            }
            if self.bucket.endpoint:
                store["endpoint"] = self.bucket.endpoint
        return {"driver": "zarr3", "kvstore": store, "recheck_cached_metadata": "open"}

    def write(self, samples):
        codecs = [{"name": "bytes", "configuration": {"endian": "little"}}]
        if self.zstd:
            codecs.append({"name": "zstd", "configuration": {"level": ZSTD_LEVEL}})
        array = ts.open(
            self.spec(),
            create=True,
            shape=(len(samples), *self.tensor.max_shape),
            dtype=self.dtype,
            codec=ts.CodecSpec({"driver": "zarr3", "codecs": codecs}),
            chunk_layout=ts.ChunkLayout(chunk_shape=self.chunk),
        ).result()
        writes = [
            array[region].write(block, can_reference_source_data_indefinitely=True)
            for region, block in self.blocks(samples, self.chunk[0])
        ]
        for write in writes:
            write.result()

    def open(self):
        self.reader = ts.open(self.spec(), read=True).result()

    def scan(self, start, stop):
        rows = self.chunk[0]
        cuts = [start, *range(start - start % rows + rows, stop, rows), stop]
        reads = {a: self.reader[self.region(a, b)].read() for a, b in itertools.pairwise(cuts)}
        return [each for a, read in reads.items() for each in self.cropped(read.result(), a)]

    def take(self, rows):
        with ts.Batch() as batch:
            reads = [self.reader[(row, *self.crops[row])].read(batch=batch) for row in rows]
        return [read.result() for read in reads]

    def one(self, row):
        return self.reader[(row, *self.crops[row])].read().result()
