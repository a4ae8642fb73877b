"""What an adapter does, and the NumPy work that several share."""

import itertools

import numpy as np

ZSTD_LEVEL = 1
CONNECTIONS = 128  # requests in flight, which is ragzarr's default


class Adapter:
    """One dataset in one system. Reads give NumPy arrays in their true shapes, really read.

    `path` does not exist yet. It is a folder, or an s3:// URL that `bucket` reaches.
    A peer may keep in memory the shapes that it saw in `write`.
    """

    has_fsync = False  # whether `write` obeys `self.fsync`; if not, the harness syncs its files
    gives_arrays = True
    warm_up_seconds = 0  # for a system with a cache that only random reads fill

    def __init__(self, path, workload, *, bucket=None, zstd=False, fsync=False):
        self.path, self.bucket, self.zstd, self.fsync = path, bucket, zstd, fsync
        self.tensor = workload.tensor
        self.dtype, self.inner = self.tensor.dtype, self.tensor.shape[1:]
        self.mean_bytes = max(1, workload.nbytes // len(workload.samples))

    @classmethod
    def most_rows(cls, workload):
        """How many of the first rows it gets. A system that would take minutes asks for fewer."""
        return len(workload.samples)

    def write(self, samples):
        raise NotImplementedError

    def open(self):
        raise NotImplementedError

    def close(self):
        """Lets go of every file, mapping and cache that `open` made."""
        self.reader = None

    def scan(self, start, stop):
        raise NotImplementedError

    def scan_all(self, count, step):
        """Yields every row in order, in lists of about `step`."""
        for start in range(0, count, step):
            yield self.scan(start, min(start + step, count))

    def take(self, rows):
        return [self.one(row) for row in rows]

    def one(self, row):
        return self.take([row])[0]

    def padded(self, rows):
        return pad(self.take(rows))

    def views(self, memory, offsets, shapes):
        """The samples that lie end to end in `memory`, between the byte `offsets`."""
        if None in self.inner:
            places = zip(shapes, offsets.tolist(), strict=False)
            return [np.ndarray(shape, self.dtype, memory, at) for shape, at in places]
        step = self.dtype.itemsize * int(np.prod(self.inner))
        rows = np.ndarray((offsets[-1] // step, *self.inner), self.dtype, memory)
        return [rows[a:b] for a, b in itertools.pairwise((offsets // step).tolist())]


def pad(samples, shape=None):
    """One array, filled out with zeros to `shape` or else to the largest of the samples."""
    shapes = [sample.shape for sample in samples]
    shape = shape or tuple(map(max, zip(*shapes, strict=True)))
    batch = np.zeros((len(samples), *shape), samples[0].dtype)
    if all(each[1:] == shape[1:] for each in shapes):
        for row, sample in enumerate(samples):
            batch[row, : len(sample)] = sample
    else:
        for row, sample in enumerate(samples):
            batch[(row, *map(slice, sample.shape))] = sample
    return batch
