"""Importing a Parquet file of token lists: its time beside the two halves of the job, and memory.

python -m benchmarks.importing [time | memory]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import ragzarr as rz
from benchmarks import workloads
from benchmarks.timing import race, report
from ragzarr import interop

# The kernel's own peak. `getrusage` would count the memory of the parent, which it inherits.
_IMPORT = """
import re, sys
from ragzarr import interop
interop.from_parquet(sys.argv[1]).store(sys.argv[2])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def write(path, samples, copies):
    """All in one row group, which is the hardest to stream."""
    offsets = np.cumsum([0, *map(len, samples)])
    column = pa.ListArray.from_arrays(offsets, np.concatenate(samples))
    table = pa.table({"tokens": pa.chunked_array([column] * copies)})
    pq.write_table(table, path, row_group_size=len(table))


def measure_time(folder, tokens):
    source, target = folder / "tokens.parquet", folder / "dataset"
    write(source, tokens.samples, 1)

    def batched_write():
        with rz.create(target, {"tokens": rz.Tensor((None,), "int32")}) as dataset:
            dataset.extend({"tokens": tokens.samples})

    calls = {
        "read": lambda: pq.read_table(source),
        "write": batched_write,
        "import": lambda: interop.from_parquet(source).store(target),
    }
    times = race(calls, repeats=3, before=lambda name: shutil.rmtree(target, ignore_errors=True))
    shutil.rmtree(target, ignore_errors=True)
    assert np.array_equal(calls["import"]()["tokens"].packed()[0], np.concatenate(tokens.samples))
    report(
        f"import {tokens.nbytes / 1e6:.0f} MB / (pyarrow's read + a batched write)",
        times["import"] / (times["read"] + times["write"]),
        at_most=3,
        detail=", ".join(f"{name} {seconds:.2f} s" for name, seconds in times.items()),
    )


def measure_memory(folder, tokens):
    peaks = []
    for copies in (1, 10):
        source, target = folder / f"{copies}.parquet", folder / f"{copies}"
        write(source, tokens.samples, copies)
        output = subprocess.check_output([sys.executable, "-c", _IMPORT, source, target])
        assert len(rz.open(target)) == copies * len(tokens.samples)
        peaks.append(int(output) * 1024 / 1e6)
    report(
        "peak memory at ten times the size / at the size",
        peaks[1] / peaks[0],
        at_most=1.25,
        detail=f"{peaks[0]:.0f} MB, then {peaks[1]:.0f} MB",
    )


def main():
    tokens, measures = workloads.load("tokens"), {"time": measure_time, "memory": measure_memory}
    for name in sys.argv[1:] or measures:
        with tempfile.TemporaryDirectory() as folder:
            measures[name](Path(folder), tokens)


if __name__ == "__main__":
    main()
