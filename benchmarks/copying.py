"""rz.copy beside `cp -r`, and its peak memory beside `max_mem`. Warm cache, fsync off.

python -m benchmarks.copying [speed] [memory] [bucket] [WORKLOAD...]
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import ragzarr as rz
from benchmarks import workloads
from benchmarks.timing import race, report
from ragzarr._sizes import format_size, parse_size
from tests.support import servers

PARTS = ("speed", "memory", "bucket")

# What each job adds to `rz.copy`, given the number of rows and of axes.
JOBS = {
    "copy": lambda rows, axes: {},
    "shuffle": lambda rows, axes: {"rows": np.random.default_rng(0).permutation(rows)},
    "recompress": lambda rows, axes: {"compression": "zstd"},
    "retile": lambda rows, axes: {"tile": {1: (50_000,), 2: (64, 4), 3: (256, 256, 3)}[axes]},
}


def stored(folder, names):
    for name in names:
        try:
            load = workloads.load(name)
        except workloads.NoDataError as error:
            print(f"{name}: skipped. {error}")
            continue
        with rz.create(folder / name, {"x": load.tensor}, durable=False) as ds:
            ds.extend({"x": load.samples})
        yield folder / name


def check(source, made, rows):
    """Some rows, bit for bit."""
    rows = np.arange(len(source)) if rows is None else rows
    some = np.random.default_rng(1).integers(len(rows), size=50)
    assert len(made) == len(rows)
    for one, other in zip(made["x", some], source["x", rows[some]], strict=True):
        assert (one.shape, one.tobytes()) == (other.shape, other.tobytes())


def speed(path):
    source, target = rz.open(path), path.with_name("target")
    order = JOBS["shuffle"](len(source), 0)["rows"]
    calls = {
        "cp": partial(subprocess.run, ["cp", "-r", path, target], check=True),
        "copy": partial(rz.copy, path, target, durable=False),
        "shuffle": partial(rz.copy, path, target, rows=order, durable=False),
    }
    times = race(calls, 7, before=lambda name: shutil.rmtree(target, ignore_errors=True))
    for name, rows, most in (("copy", None, 2), ("shuffle", order, None)):
        shutil.rmtree(target)
        check(source, calls[name](), rows)
        detail = f"{times[name] * 1e3:.0f} ms, cp -r {times['cp'] * 1e3:.0f} ms"
        report(
            f"{path.name}: {name} / cp -r", times[name] / times["cp"], at_most=most, detail=detail
        )
    shutil.rmtree(target)


def memory(path):
    for job in JOBS:
        for budget in ("least", "64MB") if job in ("copy", "shuffle") else ("least",):
            measure(path, job, budget, str(path), str(path.with_name("target")))


def bucket(path, options):
    url = f"s3://{servers.BUCKET}/{path.name}"
    rz.copy(path, url, storage_options=options)
    for budget in ("least", "128MB"):
        measure(path, "shuffle", budget, url, f"{url}-target", options)
    rz.delete(url, storage_options=options)


def measure(path, job, budget, source, target, options=None):
    if budget == "least":
        ds = rz.open(source, storage_options=options)
        changes = JOBS[job](len(ds), len(ds["x"].shape) - 1)
        budget = rz.copy(ds, target, dry_run=True, storage_options=options, **changes).least_mem
    arguments = json.dumps([job, budget, source, target, options])
    command = [sys.executable, "-m", "benchmarks.copying", "trial", arguments]
    peak, allowed, seconds = json.loads(
        subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    )
    what = f"{path.name}: {job}{' on MinIO' * bool(options)}, peak memory / max_mem"
    report(what, peak / allowed, at_most=1.15, detail=f"of {format_size(allowed)}, {seconds:.2f} s")


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def trial(job, budget, url, target, options):
    """In a process of its own. Idle is after the imports, and after connecting to a bucket."""
    source = rz.open(url, storage_options=options)
    copy = partial(rz.copy, source, target, storage_options=options, durable=False)
    JOBS["shuffle"](1, 0)  # imports numpy.random
    idle = _status("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # resets the kernel's record of the peak
    changes = JOBS[job](len(source), len(source["x"].shape) - 1)
    started = time.perf_counter()
    made = copy(max_mem=budget, **changes)
    seconds, peak = time.perf_counter() - started, _status("VmHWM") - idle
    check(source, made, changes.get("rows"))
    rz.delete(target, storage_options=options)
    print(json.dumps([peak, parse_size(budget, "max_mem"), seconds]))


def main(words=()):
    if unknown := set(words) - {*PARTS, *workloads.NAMES}:
        sys.exit(
            f"Unknown: {', '.join(unknown)}. Choose from {', '.join(PARTS + workloads.NAMES)}."
        )
    parts = [word for word in words if word in PARTS] or PARTS
    names = [word for word in words if word in workloads.NAMES] or workloads.NAMES
    with tempfile.TemporaryDirectory() as folder:
        paths = list(stored(Path(folder), names))
        for path in paths if "speed" in parts else ():
            speed(path)
        if sys.platform != "linux":
            print("Memory is measured only on Linux.")
            return
        for path in paths if "memory" in parts else ():
            memory(path)
        if "bucket" in parts and not servers.MINIO:
            print(f"bucket: skipped. {servers.NO_MINIO}")
        elif "bucket" in parts:
            with servers.minio() as options:
                for path in paths:
                    bucket(path, options)


if __name__ == "__main__":
    if sys.argv[1:2] == ["trial"]:
        trial(*json.loads(sys.argv[2]))
    else:
        main(sys.argv[1:])
