"""The targets, and whether the results meet them. Each is a limit on ragzarr's figure."""

from dataclasses import dataclass

from benchmarks.compare.adapters import SYSTEMS
from benchmarks.compare.sources import REAL, SEEDED
from benchmarks.compare.suites import OPERATIONS, SUITES

CACHE_MEGABYTES = 256 * 2**20 / 1e6  # a handle's cache of indexes and sidecars


@dataclass(frozen=True)
class Cell:
    value: float
    limit: float | None = None
    close: bool = False  # the fastest and slowest rounds lie on both sides of the limit
    mixed: bool = False  # its two figures come from different runs

    @property
    def lost(self):
        return self.limit is not None and self.value > self.limit


def ratio(ours, theirs, limit=None):
    """None unless both were measured."""
    if not _measured(ours, theirs):
        return None
    close = limit is not None and ours.low / theirs.high <= limit < ours.high / theirs.low
    return Cell(ours.median / theirs.median, limit, close, ours.run != theirs.run)


def _measured(*results):
    return all(result and result.status == "ok" for result in results)


@dataclass(frozen=True, eq=False)
class Line:
    """One limit across the workloads. This kind divides ragzarr's figure by a peer's."""

    suite: str
    operation: str
    limit: float | dict[str, float]  # or one for each workload
    peer: str = "ragzarr"
    workloads: tuple[str, ...] = SEEDED + REAL

    @property
    def label(self):
        return f"{OPERATIONS[self.operation].label} / {SYSTEMS[self.peer].label}"

    def cell(self, results, workload):
        def find(system="ragzarr", operation=self.operation, times=1):
            return results.get((self.suite, workload, operation, system, times))

        return self.judge(find, self.limit_of(workload))

    def limit_of(self, workload):
        return self.limit[workload] if isinstance(self.limit, dict) else self.limit

    def judge(self, find, limit):
        return ratio(find(), find(self.peer), limit)


class TenTimes(Line):
    @property
    def label(self):
        return f"{OPERATIONS[self.operation].label}, ten times the rows / once"

    def judge(self, find, limit):
        return ratio(find(times=10), find(), limit)


class Memory(Line):
    @property
    def label(self):
        return f"{OPERATIONS[self.operation].label}, MB more for ten times the rows"

    def judge(self, find, limit):
        more, once = find(times=10), find()
        if not _measured(more, once):
            return None
        return Cell((more.median - once.median) / 1e6, limit, mixed=more.run != once.run)


class Size(Line):
    label = "stored size / real bytes"

    def judge(self, find, limit):
        return Cell(find().median, limit) if _measured(find()) else None


class Append(Line):
    label = "append loop / write"

    def judge(self, find, limit):
        return ratio(find(), find(operation="write"), limit)


def _lines(suite, operations, limits, workloads=SEEDED + REAL):
    return [
        Line(suite, operation, limit, peer, workloads)
        for operation in operations
        for peer, limit in limits.items()
    ]


_READS = ("scan", "batches")
_PEERS = ("lance", "arrayrecord", "h5py", "deeplake", "tensorstore", "zarr", "zarrs")
_CHUNKED = ("lance", "tensorstore", "zarr", "zarrs")
_BUCKETS = ("minio", "delayed", "bucket")
_SINGLE = {"images": 1 / 3, "audio": 1 / 3, "tokens": 1 / 10, "boxes": 1 / 10}

TARGETS = {
    "Local scans and random batches: at most 1.5 times the floor": _lines(
        "local", _READS, {"floor": 1.5}
    ),
    "Local writes and single reads: at most 2 and 3 times the floor": [
        Line("local", "write", 2, "floor"),
        Line("local", "single", 3, "floor"),
    ],
    "Local: no slower than any peer, but within 1.5 times of mapped Arrow": _lines(
        "local", ("write", *_READS), {"arrow": 1.5} | dict.fromkeys(_PEERS, 1)
    ),
    "Local single reads: 3 times faster on images and audio, 10 times on tokens and boxes": [
        Line("local", "single", _SINGLE, peer, SEEDED) for peer in _CHUNKED
    ],
    "Compressed: no slower than TensorStore or Lance, at a size within a tenth": [
        *_lines("compressed", ("write", *_READS, "single"), {"tensorstore": 1, "lance": 1}),
        *_lines("compressed", ["size"], {"tensorstore": 1.1, "lance": 1.1}),
    ],
    **{
        f"{SUITES[suite].title}: no slower than Lance, and 3 times faster than padded zarr": _lines(
            suite, _READS, {"lance": 1, "zarr": 1 / 3, "zarrs": 1 / 3}
        )
        for suite in _BUCKETS
    },
    "Ten times the rows: times within 1.3, and memory within the cache": [
        *(
            TenTimes("rows", operation, 1.3, workloads=SEEDED)
            for operation in ("write", *_READS, "single", "open")
        ),
        Memory("rows", "read-memory", CACHE_MEGABYTES, workloads=SEEDED),
        Memory("rows", "write-memory", CACHE_MEGABYTES, workloads=SEEDED),
    ],
    "Local: size within 1.05 (boxes 1.4), and a loop of append within 5 times of one write": [
        Size("local", "size", dict.fromkeys(SEEDED, 1.05) | {"boxes": 1.4}, workloads=SEEDED),
        Append("local", "append", 5, workloads=SEEDED),
    ],
    **{
        f"{SUITES[suite].title}: near bare s3fs": [
            Line(suite, "write", 2, "s3fs", SEEDED),
            *_lines(suite, _READS, {"s3fs": 1.25}, SEEDED),
        ]
        for suite in _BUCKETS
    },
}


def judge(results):
    """Target -> line -> workload -> Cell, or None where it was not measured."""
    return {
        title: {
            line: {workload: line.cell(results, workload) for workload in line.workloads}
            for line in lines
        }
        for title, lines in TARGETS.items()
    }
