"""One system on one workload: each method here takes one figure. It lives in a worker process."""

import collections
import gc
import itertools
import time
from functools import partial

import numpy as np

from benchmarks.compare import checks, machine
from benchmarks.compare.machine import UnsupportedError

BATCH = 64
SINGLES, BUCKET_SINGLES = 8, 2  # reads between two looks at the clock
MOST_SAMPLES = 12_800  # in a round of random reads
COLD_SAMPLES = 256  # few, since each read warms the cache for the next
SCAN_ROWS, SCAN_BYTES, BUCKET_SCAN_BYTES = 1024, 32 * 2**20, 64 * 2**20  # asked for in one call


class Trial:
    """Writes the dataset that the reads use, and checks all of it."""

    def __init__(self, kind, workload, place, name, *, zstd=False, times=1, seconds=0.1):
        self.samples = workload.samples[: kind.most_rows(workload)] * times
        self.place, self.seconds = place, seconds
        self.make = partial(kind, workload=workload, bucket=place.bucket, zstd=zstd)
        self.spare_paths = (f"{place.root}/{name}-{number}" for number in itertools.count(1))
        self.adapter = self.make(f"{place.root}/{name}")
        self.check = checks.check_arrays if kind.gives_arrays else checks.check_bytes
        if place.bucket:
            self.step = max(1, BUCKET_SCAN_BYTES // self.adapter.mean_bytes)
        else:
            self.step = max(1, min(SCAN_ROWS, SCAN_BYTES // self.adapter.mean_bytes))

        self.adapter.write(self.samples)
        if not place.bucket:
            machine.sync(self.adapter.path)
        self.adapter.open()
        self._check_scan()
        # What the harness holds must not slow the collections that a system sets off.
        gc.collect()
        gc.freeze()

    def measure(self, operation, turn):
        """One figure. Every system reads the same rows in the same `turn`."""
        gc.collect()
        match operation.split("-"):
            case ["write" | "append" as method]:
                return self._write(method, fsync=False)
            case ["write", "fsync"]:
                return self._write("write", fsync=True)
            case ["open"]:
                return self._open(cold=False)
            case ["cold", "open"]:
                return self._open(cold=True)
            case ["cold", read]:
                return self._cold(read, turn)
            case ["size"]:
                real = sum(sample.nbytes for sample in self.samples)
                return self.place.size(self.adapter.path) / real
            case ["checksums"]:
                files = self.place.files(self.adapter.path)
                return float(checks.notices_damage(self.adapter, files, self.samples))
            case ["write", "memory"]:
                adapter = self.make(next(self.spare_paths))
                growth = machine.peak_growth(partial(adapter.write, self.samples))
                self.place.remove(adapter.path)
                return growth
            case ["read", "memory"]:
                self.adapter.close()
                gc.collect()
                return machine.peak_growth(self._read_everything)
            case [read]:
                return self._warm(read, turn)

    def _scan(self):
        return self.adapter.scan_all(len(self.samples), self.step)

    def _check_scan(self):
        done = 0
        for found in self._scan():
            count = len(found) if self.adapter.gives_arrays else self.step
            self.check(found, self.samples[done : done + count], f"the scan from row {done}")
            done += count
        if done < len(self.samples):
            raise checks.WrongValuesError(f"the scan ended after {done} rows")

    def _write(self, method, fsync):
        adapter = self.make(next(self.spare_paths), fsync=fsync)
        write = getattr(adapter, method)
        started = time.perf_counter()
        write(self.samples)
        if fsync and not adapter.has_fsync:
            machine.sync(adapter.path)
        seconds = time.perf_counter() - started
        adapter.open()
        rows = sorted({0, len(self.samples) // 2, len(self.samples) - 1})
        self.check(adapter.take(rows), [self.samples[row] for row in rows], method)
        adapter.close()
        self.place.remove(adapter.path)  # now, or its write-back would slow the next system
        return seconds / len(self.samples)

    def _open(self, cold):
        """Up to the first sample, so that a system gains nothing by opening lazily."""
        self._close(cold)
        started = time.perf_counter()
        self.adapter.open()
        found = self.adapter.one(0)
        seconds = time.perf_counter() - started
        self.check([found], self.samples[:1], "open")
        return seconds

    def _close(self, cold):
        self.adapter.close()
        gc.collect()
        if cold:
            machine.evict(self.adapter.path)

    def _warm(self, read, turn):
        if read != "scan":
            limit = self.seconds if turn else max(self.seconds, self.adapter.warm_up_seconds)
            return self._time(read, self._plan(read, turn, MOST_SAMPLES), limit)
        passes = [self._time_scan()]
        while sum(passes) * len(self.samples) < self.seconds / 4:
            passes.append(self._time_scan())
        return sum(passes) / len(passes)

    def _cold(self, read, turn):
        self._close(cold=True)
        self.adapter.open()
        machine.evict(self.adapter.path)  # what opening read ahead
        blocks, count = machine.blocks_read(), min(COLD_SAMPLES, len(self.samples))
        if read == "scan":
            seconds = self._time_scan()
        else:
            seconds = self._time(read, self._plan(read, turn, count))
        if machine.blocks_read() == blocks:
            raise UnsupportedError("nothing was read from a disk, so the cache was not cold")
        return seconds

    def _read_everything(self):
        self.adapter.open()
        self._time_scan()
        self._time("batches", self._plan("batches", 0, MOST_SAMPLES))

    def _plan(self, read, turn, samples):
        """The rows of each call. Random rows come in epochs, without repeats inside one."""
        count = len(self.samples)
        rng = np.random.default_rng([turn, *read.encode()])
        singles = BUCKET_SINGLES if self.place.bucket else SINGLES
        size, plan = min(count, singles if read == "single" else BATCH), []
        while len(plan) * size < samples:
            epoch = rng.choice(count, min(count, max(samples, size)) // size * size, replace=False)
            plan += epoch.reshape(-1, size).tolist()
        return plan[: max(1, samples // size)]

    def _read(self, read, rows):
        if read == "batches":
            return self.adapter.take(rows)
        if read == "padded":
            return self.adapter.padded(rows)
        one = self.adapter.one
        for row in rows[:-1]:
            one(row)
        return one(rows[-1])

    def _time_scan(self):
        started = time.perf_counter()
        collections.deque(self._scan(), maxlen=0)
        return (time.perf_counter() - started) / len(self.samples)

    def _time(self, read, plan, limit=float("inf")):
        """Seconds a sample. It stops after `limit` seconds, and then checks the last result."""
        done, started = 0, time.perf_counter()
        for rows in plan:
            found = None  # frees the last result, whose memory can then be used again
            found = self._read(read, rows)
            done += len(rows)
            if (seconds := time.perf_counter() - started) > limit:
                break
        self._verify(read, rows, found)
        return seconds / done

    def _verify(self, read, rows, found):
        expected = [self.samples[row] for row in rows]
        if read == "padded":
            checks.check_padded(found, expected, read)
        elif read == "single":
            self.check([found], expected[-1:], read)
        else:
            self.check(found, expected, read)
