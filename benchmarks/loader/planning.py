"""What bucketing saves, and what starting and resuming cost on 100 million rows."""

import json
import subprocess
import sys
import tempfile
import time

import numpy as np

import ragzarr as rz
from benchmarks.loader import epochs, rivals
from benchmarks.timing import report

ROWS = 10**8
MODES = {
    "full shuffle": {},
    "window=4": {"window": 4},
    "window=4, bucketed": {"window": 4, "bucket_by": "x"},
    "bucketed": {"bucket_by": "x"},
    "max_elements": {"bucket_by": "x", "max_elements": 2048},
}


def padding(_names):
    def share(name, batch_size, **options):
        ds = rz.open(epochs.stored(name, rivals.OURS[0]))
        real = padded = 0
        for batch in rz.Loader(ds, batch_size, collate="padded", **options):
            real += batch["x/shapes"].prod(axis=1).sum()
            padded += batch["x"].size
        return 100 * (1 - real / padded)

    report("tokens: % padding, batches of 64", share("tokens", 64), at_least=80)
    report("  bucketed", share("tokens", 64, bucket_by="x"), at_most=10)
    report("  bucketed, window=2", share("tokens", 64, bucket_by="x", window=2), at_most=10)
    report("  max_elements=16384", share("tokens", None, bucket_by="x", max_elements=16384))


def huge(_names):
    """The rows are made by `length=`: blank, so this measures all but reading the samples."""
    with tempfile.TemporaryDirectory() as folder:
        schema = {"x": rz.Tensor((None,), "int32"), "y": "int64"}
        rz.create(folder, schema, length=ROWS, durable=False).close()
        for mode, options in MODES.items():
            state = rz.Loader(rz.open(folder), 64, **options).state_dict()
            place = {"part": 2500, "step": 7} if "max_elements" in options else {"step": 1_400_000}
            for what, saved in ("first batch", state), ("resume", {**state, **place, "rows": ROWS}):
                command = [sys.executable, "-m", __name__, folder, json.dumps([options, saved])]
                seconds, megabytes = json.loads(subprocess.check_output(command))
                report(f"100M rows, {mode}: {what}, seconds", seconds, at_most=2)
                report("  MB, the whole process at its peak", megabytes, at_most=300)


def _first_batch(folder, options, saved):
    started = time.perf_counter()
    loader = rz.Loader(rz.open(folder), 64, **options)
    loader.load_state_dict(saved)
    loop = iter(loader)
    assert len(np.unique(next(loop)["_rows"])) == 64
    seconds = time.perf_counter() - started
    with open("/proc/self/status") as status:  # unlike getrusage's, this peak is not inherited
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return seconds, peak / 1000


if __name__ == "__main__":
    print(json.dumps(_first_batch(sys.argv[1], *json.loads(sys.argv[2]))))
