"""ragzarr on MinIO, beside bare s3fs calls that move the same bytes.

python -m benchmarks.buckets [direct | delayed] [WORKLOAD ...]
"""

import itertools
import sys
from functools import partial

import numpy as np
import s3fs

import ragzarr as rz
from benchmarks import workloads
from benchmarks.timing import race, report
from ragzarr.storage.remote import CONNECTIONS
from tests.support import servers
from tests.support.delay import delayed

SCAN_BYTES = 64 * 2**20  # asked for in one call
PIECE_BYTES = 16 * 2**20  # the peer's requests, which are as large as ragzarr's


class Bare:
    """The samples end to end, in as many objects as ragzarr has shards. It decodes nothing."""

    def __init__(self, options, samples, shard_rows):
        config = {
            "max_pool_connections": CONNECTIONS,
            "response_checksum_validation": "when_required",
        }
        self.fs = s3fs.S3FileSystem(**options, config_kwargs=config, use_listings_cache=False)
        self.rows, self.samples = shard_rows, samples
        self.ends = np.cumsum([0, *(sample.nbytes for sample in samples)]).tolist()

    def write(self, prefix):
        self.prefix, starts = prefix, range(0, len(self.samples), self.rows)
        self.fs.pipe({self.path(at): b"".join(self.samples[at : at + self.rows]) for at in starts})

    def path(self, row):
        return f"{self.prefix}/{row // self.rows}"

    def span(self, start, stop):
        base = self.ends[start - start % self.rows]
        return self.path(start), self.ends[start] - base, self.ends[stop] - base

    def fetch(self, spans):
        paths, starts, stops = map(list, zip(*(s for s in spans if s[1] < s[2]), strict=True))
        return self.fs.cat_ranges(paths, starts, stops, on_error="raise", batch_size=CONNECTIONS)

    def take(self, rows):
        return self.fetch(self.span(row, row + 1) for row in rows)

    def scan(self, rows):
        cuts = sorted(
            {rows.start, rows.stop, *(r for r in range(0, rows.stop, self.rows) if r > rows.start)}
        )
        return self.fetch(
            (path, at, min(at + PIECE_BYTES, stop))
            for path, start, stop in itertools.starmap(self.span, itertools.pairwise(cuts))
            for at in range(start, stop, PIECE_BYTES)
        )


def each(call, arguments):
    for argument in arguments:
        call(argument)


def measure(workload, options, label):
    samples, count = workload.samples, len(workload.samples)
    url, flat = (f"s3://{servers.BUCKET}/{each}" for each in ("ragzarr", "flat"))
    writer = None

    def write():
        writer.extend({"x": samples})
        writer.close()

    def clear(which):
        nonlocal writer
        if which == "ragzarr":
            writer = rz.create(url, {"x": workload.tensor}, overwrite=True, storage_options=options)
        elif bare.fs.exists(flat):
            bare.fs.rm(flat, recursive=True)

    clear("ragzarr")
    write()
    ds = rz.open(url, storage_options=options)
    bare = Bare(options, samples, ds._session.view.columns["x"].meta.layout.shard_rows)
    compare(f"{label}: write", {"ragzarr": write, "s3fs": partial(bare.write, flat)}, 2, 3, clear)

    x, rng = rz.open(url, storage_options=options)["x"], np.random.default_rng(1)
    batches = [rng.choice(count, 64, replace=False).tolist() for _ in range(4)]
    step = SCAN_BYTES * count // workload.nbytes
    slices = [slice(start, min(start + step, count)) for start in range(0, count, step)]
    if not all(map(np.array_equal, x[:], samples)):
        raise AssertionError("ragzarr read wrong values")
    if b"".join(bare.take(batches[0])) != b"".join(samples[row] for row in batches[0]):
        raise AssertionError("s3fs read wrong values")
    for what, theirs, arguments in (
        ("random batches", bare.take, batches),
        ("scan", bare.scan, slices),
    ):
        calls = {
            "ragzarr": partial(each, x.__getitem__, arguments),
            "s3fs": partial(each, theirs, arguments),
        }
        compare(f"{label}: {what}", calls, 1.25, 5)


def compare(what, calls, most, repeats, before=None):
    times = race(calls, repeats, before)
    detail = f"{times['ragzarr']:.3f} s against {times['s3fs']:.3f} s"
    report(f"{what} / s3fs", times["ragzarr"] / times["s3fs"], at_most=most, detail=detail)


def main(arguments):
    if not servers.MINIO:
        print(f"skipped: {servers.NO_MINIO}")
        return
    with servers.minio() as direct, delayed(direct) as slow:
        routes = {"direct": direct, "delayed": slow}
        for name in [each for each in arguments if each not in routes] or workloads.NAMES:
            try:
                workload = workloads.load(name)
            except workloads.NoDataError as reason:
                print(f"{name}: skipped: {reason}")
                continue
            for route in [each for each in arguments if each in routes] or routes:
                measure(workload, routes[route], f"{name}, {route}")


if __name__ == "__main__":
    main(sys.argv[1:])
