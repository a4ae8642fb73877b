"""zarr-python, padded.

Chunks of 512 KiB wrote and scanned short rows twice as fast as those of 128 KiB, and cost random
reads little. A bucket is reached through obstore, which takes less CPU than s3fs.
"""

import asyncio

import zarr
from zarr.codecs import ZstdCodec

from benchmarks.compare.adapters.base import CONNECTIONS, ZSTD_LEVEL
from benchmarks.compare.adapters.padding import Padded

BLOCK_CHUNKS = 32  # rows of chunks in one write

zarr.config.set({"async.concurrency": CONNECTIONS})


class Zarr(Padded):
    chunk_bytes = 2**19

    def store(self):
        if not self.bucket:
            return zarr.storage.LocalStore(self.path)
        from obstore.store import S3Store

        options = dict(self.bucket.object_store_options)
        client = {"allow_http": options.pop("allow_http")}
        store = S3Store.from_url(self.path, config=options, client_options=client)
        return zarr.storage.ObjectStore(store)

    def write(self, samples):
        array = zarr.create_array(
            self.store(),
            shape=(len(samples), *self.tensor.max_shape),
            dtype=self.dtype,
            chunks=self.chunk,
            compressors=ZstdCodec(level=ZSTD_LEVEL) if self.zstd else None,
        )
        for region, block in self.blocks(samples, BLOCK_CHUNKS * self.chunk[0]):
            array[region] = block

    def open(self):
        self.reader = zarr.open_array(self.store(), mode="r", zarr_format=3)
        self.runner = asyncio.Runner()

    def close(self):
        self.runner.close()
        self.reader = None

    def scan(self, start, stop):
        return self.cropped(self.reader[self.region(start, stop)], start)

    def take(self, rows):
        """All rows at once, each in its own shape. zarrs can fail on an integer index."""

        async def read():
            get = self.reader.async_array.getitem
            return await asyncio.gather(*(get((slice(i, i + 1), *self.crops[i])) for i in rows))

        return [block[0] for block in self.runner.run(read())]

    def one(self, row):
        return self.reader[(slice(row, row + 1), *self.crops[row])][0]
