"""What is measured: the operations, and the suites that run them."""

from dataclasses import dataclass

from benchmarks.compare.adapters import SYSTEMS
from benchmarks.compare.sources import NOISE, REAL, SEEDED

EACH = "seconds a sample"


@dataclass(frozen=True)
class Operation:
    label: str
    unit: str = EACH
    warm_up: bool = False  # a first round is thrown away
    most_repeats: int | None = None
    most_on_buckets: int | None = None


# In the order in which they run. A cold operation leaves the cache cold, so those come last.
OPERATIONS = {
    "size": Operation("stored size", "times the real bytes", most_repeats=1),
    "scan": Operation("scan"),
    "batches": Operation("random batches", warm_up=True),
    "single": Operation("single reads", warm_up=True, most_on_buckets=3),
    "padded": Operation("padded batches", warm_up=True, most_repeats=3),
    "open": Operation("open", "seconds", warm_up=True, most_on_buckets=3),
    "write": Operation("write", most_on_buckets=2),
    "append": Operation("append loop", most_repeats=3),
    "write-fsync": Operation("write with fsync", most_repeats=3),
    "cold-open": Operation("cold open", "seconds", most_repeats=3),
    "cold-scan": Operation("cold scan", most_repeats=3),
    "cold-batches": Operation("cold random batches", most_repeats=3),
    "cold-single": Operation("cold single reads", most_repeats=3),
    "cold-padded": Operation("cold padded batches", most_repeats=3),
    "read-memory": Operation("peak memory of reading", "bytes", most_repeats=1),
    "write-memory": Operation("peak memory of writing", "bytes", most_repeats=1),
    "checksums": Operation("verifies checksums", "yes or no", most_repeats=1),
}
CORE = ("size", "scan", "batches", "single", "write")
WARM = (*CORE, "padded", "open")
COLD = tuple(name for name in OPERATIONS if name.startswith("cold-"))


def takes_part(system, operation):
    if operation == "append":
        return system == "ragzarr"
    if system == "no-obstore":  # obstore only fetches samples
        return operation in ("scan", "batches", "single")
    return (system, operation) != ("s3fs", "padded")  # it makes no arrays


_ON_DISK = tuple(name for name, system in SYSTEMS.items() if system.disks)
_ON_BUCKETS = tuple(name for name, system in SYSTEMS.items() if system.buckets)
_WITH_ZSTD = tuple(name for name, system in SYSTEMS.items() if system.zstd)


@dataclass(frozen=True)
class Suite:
    title: str
    systems: tuple[str, ...]
    operations: tuple[str, ...] = WARM
    workloads: tuple[str, ...] = SEEDED + REAL
    place: str = "folder"
    zstd: bool = False
    cores: int | None = None
    times: tuple[int, ...] = (1,)  # each system runs once with each multiple of the rows


SUITES = {
    "local": Suite("Local disk", _ON_DISK, (*WARM, "append", "write-fsync", *COLD)),
    "checksums": Suite("Checksums", _ON_DISK, ("checksums",), (NOISE,)),
    "compressed": Suite("Compressed, on 2 cores", _WITH_ZSTD, CORE, zstd=True, cores=2),
    "minio": Suite("MinIO", _ON_BUCKETS, place="minio"),
    "delayed": Suite("MinIO with 20 ms added", _ON_BUCKETS, place="delayed"),
    "bucket": Suite("Your bucket", _ON_BUCKETS, place="bucket"),
    "rows": Suite(
        "Ten times the rows",
        ("ragzarr",),
        ("scan", "batches", "single", "open", "write", "read-memory", "write-memory"),
        SEEDED,
        times=(1, 10),
    ),
}
