"""A Lance dataset."""

import lance
import pyarrow as pa

from benchmarks.compare.adapters.base import ZSTD_LEVEL, Adapter
from benchmarks.compare.adapters.columnar import parts, record_batches


class Lance(Adapter):
    version = "stable"
    structure = "fullzip"
    batch_bytes = 8 * 2**20

    @property
    def options(self):
        return self.bucket and self.bucket.object_store_options

    def write(self, samples):
        encoding = {"compression": "zstd" if self.zstd else "none"}
        if self.structure:
            encoding["structural-encoding"] = self.structure
        if self.zstd:
            encoding["compression-level"] = str(ZSTD_LEVEL)
        metadata = {f"lance-encoding:{key}": value for key, value in encoding.items()}
        schema = pa.schema([pa.field("x", pa.large_binary(), nullable=False, metadata=metadata)])
        batches = record_batches(samples, schema, max(1, self.batch_bytes // self.mean_bytes))
        lance.write_dataset(
            batches,
            self.path,
            schema,
            data_storage_version=self.version,
            storage_options=self.options,
        )
        self.shapes = [sample.shape for sample in samples]

    def open(self):
        self.reader = lance.dataset(self.path, storage_options=self.options)

    def arrays(self, table, shapes):
        found = []
        for chunk in table["x"].chunks:
            found += self.views(*parts(chunk), shapes[len(found) : len(found) + len(chunk)])
        return found

    def scan(self, start, stop):
        table = self.reader.to_table(offset=start, limit=stop - start)
        return self.arrays(table, self.shapes[start:stop])

    def scan_all(self, count, step):
        start = 0
        for batch in self.reader.to_batches(batch_size=step):
            yield self.views(*parts(batch["x"]), self.shapes[start : start + len(batch)])
            start += len(batch)

    def take(self, rows):
        return self.arrays(self.reader.take(rows), [self.shapes[row] for row in rows])
