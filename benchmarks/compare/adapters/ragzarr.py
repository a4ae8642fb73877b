"""ragzarr as it comes, which verifies a checksum on every read.

Only `compression` is set, since the default would compress some samples of an uncompressed run.
"""

import os

import ragzarr as rz
from benchmarks.compare.adapters.base import Adapter


class Ragzarr(Adapter):
    has_fsync = True

    @property
    def options(self):
        return self.bucket and self.bucket.s3fs_options

    def create(self):
        shape, most = self.tensor.shape, self.tensor.max_shape
        compression = "zstd" if self.zstd else None
        tensor = rz.Tensor(shape, self.dtype, max_shape=most, compression=compression)
        return rz.create(self.path, {"x": tensor}, durable=self.fsync, storage_options=self.options)

    def write(self, samples):
        with self.create() as ds:
            ds.extend({"x": samples})

    def append(self, samples):
        with self.create() as ds:
            for sample in samples:
                ds.append({"x": sample})

    def open(self):
        self.dataset = rz.open(self.path, storage_options=self.options)
        self.reader = self.dataset["x"]

    def close(self):
        self.dataset.close()
        self.dataset = self.reader = None

    def scan(self, start, stop):
        return self.reader[start:stop]

    def take(self, rows):
        return self.reader[rows]

    def one(self, row):
        return self.reader[row]

    def padded(self, rows):
        return self.reader.padded(rows)[0]


class WithoutObstore(Ragzarr):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        os.environ["RAGZARR_OBSTORE"] = "0"
