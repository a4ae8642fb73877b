"""One timed run, in a process of its own so that its memory is its own."""

import contextlib
import json
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import psutil
import zarr

from benchmarks.rechunk import cases


def run_ragzarr(case, source, target):
    from ragzarr import blocks

    yield
    plan = blocks.rechunk(
        source,
        target,
        None if case.target == "file" else case.target_chunks,
        format=None if case.target == "file" else case.target,
        max_mem=case.max_mem,
        workers=case.threads,
    )
    yield plan.strategy


class BlockFiles:
    """A folder of blocks, as a source for `from_array` and a target for `store`."""

    def __init__(self, folder, kind, shape, chunks):
        self.folder, self.kind, self.chunks = folder, kind, chunks
        self.shape, self.ndim, self.dtype = shape, len(shape), np.dtype("f2")

    def _path(self, box):
        index = [s.start // chunk for s, chunk in zip(box, self.chunks, strict=True)]
        return cases.block_path(self.folder, index, self.kind)

    def __getitem__(self, box):
        return cases.read_block(self._path(box))

    def __setitem__(self, box, data):
        cases.write_block(self._path(box), data)


def run_dask(case, source, target, tuned=False):
    """`rechunk` and `store`, with no locks, no hashing and no limit on memory.

    When `tuned`, it moves a contiguous file in slabs as thick as the other side's blocks.
    """
    import dask.array as da

    yield
    reads, writes = case.source_chunks, case.target_chunks
    if tuned and case.source == "file":
        reads = (writes[0], *case.shape[1:])
    elif tuned and case.target == "file":
        writes = (reads[0], *case.shape[1:])
    with contextlib.ExitStack() as stack:
        if case.source == "file":
            old = stack.enter_context(h5py.File(source, "r"))["data"]
        elif case.source == "zarr":
            old = zarr.open_array(source, mode="r")
        else:
            old = BlockFiles(source, case.source, case.shape, reads)
        if case.target == "file":
            file = stack.enter_context(h5py.File(target, "w"))
            new = file.create_dataset("data", case.shape, "f2")
        elif case.target == "zarr":
            new = cases.create_zarr(target, case.shape, writes, level=1)  # as ragzarr does
        else:
            target.mkdir()
            new = BlockFiles(target, case.target, case.shape, writes)
        meta = np.empty((0,) * len(case.shape), "f2")
        array = da.from_array(old, reads, name=False, lock=False, meta=meta)
        array = array.rechunk(writes, method="tasks")
        da.store(array, new, lock=False, scheduler="threads", num_workers=case.threads)
    yield ""


ENGINES = {
    "ragzarr": run_ragzarr,
    "dask": run_dask,
    "dask-tuned": lambda *arguments: run_dask(*arguments, tuned=True),
}


def engines(case):
    return [
        name for name in ENGINES if name != "dask-tuned" or "file" in (case.source, case.target)
    ]


def high_water():
    """The kernel's record of this process's peak memory, which misses no spike. Linux only."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return 0


def main(engine, fields, folder):
    case = cases.make(json.loads(fields))
    # Each engine yields once when it has imported its modules, and once when it is done.
    run = ENGINES[engine](case, case.source_path(folder), case.target_path(folder))
    next(run)
    print(psutil.Process().memory_info().rss, flush=True)
    start = time.perf_counter()
    strategy = next(run)
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "peak": high_water(), "strategy": strategy}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
