"""Peak memory while 2 GB streams in, beside the same loop writing to a flat file."""

import resource
import subprocess
import sys
import tempfile

import numpy as np

import ragzarr as rz
from benchmarks.timing import report

TOTAL = 2 * 10**9
SCHEMA = {"x": rz.Tensor((None,), "uint8")}


def samples(size):
    source = np.random.default_rng(0).integers(0, 256, 2 * size, np.uint8)
    return (source[: size // 2 + row * 7919 % size].copy() for row in range(TOTAL // size))


def flat_file(path, size):
    with open(path, "wb") as file:
        file.writelines(samples(size))


def generator(path, size):
    with rz.create(path, SCHEMA, durable=False) as ds:
        ds.extend({"x": sample} for sample in samples(size))


def append(path, size):
    with rz.create(path, SCHEMA, durable=False) as ds:
        for sample in samples(size):
            ds.append({"x": sample})


def assign(path, size):
    with rz.create(path, SCHEMA, length=TOTAL // size, durable=False) as ds:
        for row, sample in enumerate(samples(size)):
            ds["x", row] = sample


def peak_megabytes(call, size):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", __spec__.name, call.__name__, f"{folder}/x", str(size)]
        return float(subprocess.check_output(command))


def main():
    for size in (4_000, 1_000_000):
        floor = peak_megabytes(flat_file, size)
        for call in (generator, append, assign):
            peak = peak_megabytes(call, size)
            what = f"2 GB in samples of {size:,} B by {call.__name__}: peak MB"
            report(what, peak, at_most=500, detail=f"{peak / floor:.1f} times the flat file's")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        globals()[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
        unit = 1 if sys.platform == "darwin" else 1024
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6)
