"""ragzarr beside flat files and padded zarr, on local disk: warm cache, checksums on, fsync off.

python -m benchmarks.local [--no-zarr] [WORKLOAD ...]
"""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import zarr

from benchmarks import workloads
from benchmarks.peers import Floor, PaddedZarr, Ragzarr
from benchmarks.timing import race, report

# Padded zarr takes minutes on a whole workload, so it gets the first rows, timed per sample.
ZARR_ROWS = {"images": 64, "audio": 128, "tokens": 1024, "boxes": 1024}


def scan(system, count, step):
    for start in range(0, count, step):
        system.scan(start, min(start + step, count))


def each(call, arguments):
    for argument in arguments:
        call(argument)


def reads(system, samples, most):
    """Name -> (call, samples read). Checks first that the system gives the right values."""
    system.open()
    count, rng = len(samples), np.random.default_rng(1)
    step = min(1024, 2**25 * count // sum(sample.nbytes for sample in samples))
    batches = [rng.choice(count, 64, replace=False).tolist() for _ in range(max(most // 64, 1))]
    singles = rng.integers(count, size=most).tolist()
    found = [*system.scan(0, count), *system.take(batches[0]), system.one(singles[0])]
    expected = [*samples, *(samples[row] for row in [*batches[0], singles[0]])]
    if not all(np.array_equal(a, b) for a, b in zip(found, expected, strict=True)):
        raise AssertionError(f"{type(system).__name__} read wrong values")
    return {
        "scan": (partial(scan, system, count, step), count),
        "random batches": (partial(each, system.take, batches), 64 * len(batches)),
        "single reads": (partial(each, system.one, singles), most),
    }


def against_floor(workload, folder):
    """Seconds a sample for ragzarr, by operation."""
    name, samples = workload.name, workload.samples
    ours, floor = Ragzarr(f"{folder}/ragzarr", workload), Floor(f"{folder}/floor", workload)
    writes = {"ragzarr": ours.write, "floor": floor.write, "append": ours.append_each}

    def clear(which):
        shutil.rmtree(floor.path if which == "floor" else ours.path, ignore_errors=True)

    times = race({which: partial(call, samples) for which, call in writes.items()}, before=clear)
    detail = f"{workload.nbytes / times['ragzarr'] / 1e6:.0f} MB/s"
    report(f"{name}: write / floor", times["ragzarr"] / times["floor"], at_most=3.5, detail=detail)
    report(f"{name}: append loop / write", times["append"] / times["ragzarr"], at_most=5)
    clear("ragzarr")
    ours.write(samples)
    stored = sum(path.stat().st_size for path in Path(ours.path).rglob("*") if path.is_file())
    most = 1.4 if name == "boxes" else 1.05
    report(f"{name}: stored / real bytes", stored / workload.nbytes, at_most=most)

    each_sample = {"write": times["ragzarr"] / len(samples)}
    mine, theirs = (reads(system, samples, min(len(samples), 12800)) for system in (ours, floor))
    for what, (call, count) in mine.items():
        times = race({"ragzarr": call, "floor": theirs[what][0]}, repeats=7)
        each_sample[what] = times["ragzarr"] / count
        report(
            f"{name}: {what} / floor",
            times["ragzarr"] / times["floor"],
            at_most=None if what == "single reads" else 2.5,
            detail=f"{each_sample[what] * 1e6:.2f} us a sample",
        )
    return each_sample


def against_zarr(workload, folder, ours):
    samples = workload.samples[: ZARR_ROWS[workload.name]]
    shard_rows = zarr.open_array(f"{folder}/ragzarr/x/data", mode="r").shards[0]
    peer = PaddedZarr(f"{folder}/zarr", workload, shard_rows)

    def clear(_):
        shutil.rmtree(peer.path, ignore_errors=True)

    theirs = {"write": race({0: partial(peer.write, samples)}, 1, clear)[0] / len(samples)}
    for what, (call, count) in reads(peer, samples, 128).items():
        theirs[what] = race({0: call}, 2)[0] / count
    for what, seconds in theirs.items():
        report(
            f"{workload.name}: {what}, padded zarr / ragzarr",
            seconds / ours[what],
            at_least=20 if what == "single reads" else None,
            detail=f"zarr: {seconds * 1e6:.0f} us a sample",
        )


def main(arguments):
    for name in [each for each in arguments if each != "--no-zarr"] or workloads.NAMES:
        try:
            workload = workloads.load(name)
        except workloads.NoDataError as reason:
            print(f"{name}: skipped: {reason}")
            continue
        with tempfile.TemporaryDirectory() as folder:
            ours = against_floor(workload, folder)
            if "--no-zarr" not in arguments:
                against_zarr(workload, folder, ours)


if __name__ == "__main__":
    main(sys.argv[1:])
