"""The floor on a bucket: bare s3fs calls that move the samples' bytes, and make no arrays.

Its objects, requests and connections are about as many and as large as ragzarr's.
"""

import itertools

import numpy as np
import s3fs

from benchmarks.compare.adapters.base import CONNECTIONS, Adapter

OBJECT_BYTES, OBJECT_ROWS = 32 * 2**20, 8192
PIECE_BYTES = 16 * 2**20


class Bare(Adapter):
    gives_arrays = False

    def connect(self):
        config = {
            "max_pool_connections": CONNECTIONS,
            "response_checksum_validation": "when_required",
        }
        options = self.bucket.s3fs_options
        return s3fs.S3FileSystem(**options, config_kwargs=config, use_listings_cache=False)

    def write(self, samples):
        self.rows = rows = min(OBJECT_ROWS, max(1, OBJECT_BYTES // self.mean_bytes))
        starts = range(0, len(samples), rows)
        self.connect().pipe({self.key(at): b"".join(samples[at : at + rows]) for at in starts})
        self.samples, self.ends = samples, None

    def open(self):
        self.reader = self.connect()
        self.ends = self.ends or np.cumsum([0, *(each.nbytes for each in self.samples)]).tolist()

    def key(self, row):
        return f"{self.path}/{row // self.rows}"

    def span(self, start, stop):
        base = self.ends[start - start % self.rows]
        return self.key(start), self.ends[start] - base, self.ends[stop] - base

    def fetch(self, spans):
        spans = [span for span in spans if span[1] < span[2]]
        if not spans:
            return []
        keys, starts, stops = map(list, zip(*spans, strict=True))
        return self.reader.cat_ranges(keys, starts, stops, on_error="raise", batch_size=CONNECTIONS)

    def scan(self, start, stop):
        cuts = [start, *range(start - start % self.rows + self.rows, stop, self.rows), stop]
        return self.fetch(
            (key, at, min(at + PIECE_BYTES, end))
            for key, first, end in itertools.starmap(self.span, itertools.pairwise(cuts))
            for at in range(first, end, PIECE_BYTES)
        )

    def take(self, rows):
        return self.fetch(self.span(row, row + 1) for row in rows)

    def one(self, row):
        key, start, stop = self.span(row, row + 1)
        return self.reader.cat_file(key, start=start, end=stop) if start < stop else b""
