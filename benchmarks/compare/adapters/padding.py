"""What the systems that pad have in common: a Zarr v3 array with rows of `max_shape`.

A chunk is about twice the mean sample along its first axis, so most of the padding lies in chunks
that are never stored: on audio and tokens that is a quarter of the size, and writes twice as
fast. Short samples share a chunk. There are no shards, since each read of one fetches its index
again, and single reads took up to twice as long. There is no CRC, as is the default.
"""

import math

from benchmarks.compare.adapters.base import Adapter, pad

# They get as many of the first rows as pad to this, up to so many.
PADDED_BYTES, PADDED_ROWS = 128 * 2**20, 20_000


class Padded(Adapter):
    chunk_bytes: int

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        first, *rest = self.tensor.max_shape
        step = math.prod(rest) * self.dtype.itemsize
        height = math.ceil(first / math.ceil(first * step / (2 * self.mean_bytes)))
        self.chunk = (max(1, self.chunk_bytes // (height * step)), height, *rest)

    @classmethod
    def most_rows(cls, workload):
        tensor = workload.tensor
        row_bytes = math.prod(tensor.max_shape) * tensor.dtype.itemsize
        return min(PADDED_ROWS, PADDED_BYTES // row_bytes)

    def blocks(self, samples, rows):
        """Yields each `rows` samples as a region and its array. Whole chunks need no read first."""
        self.crops = [tuple(map(slice, sample.shape)) for sample in samples]
        most, (_, height, *rest) = self.tensor.max_shape[0], self.chunk
        for start in range(0, len(samples), rows):
            block = samples[start : start + rows]
            top = min(most, math.ceil(max(1, *map(len, block)) / height) * height)
            yield (slice(start, start + len(block)), slice(top)), pad(block, (top, *rest))

    def region(self, start, stop):
        """The least box that holds these rows."""
        return slice(start, stop), *map(max, zip(*self.crops[start:stop], strict=True))

    def cropped(self, block, start):
        crops = self.crops[start : start + len(block)]
        return [row[crop] for row, crop in zip(block, crops, strict=True)]
