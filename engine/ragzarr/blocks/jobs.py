"""split, merge, rechunk and plan. docs/blocks.md describes their options."""

import contextlib
import math
import operator
import os
from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import DTypeLike

from ragzarr._sizes import parse_size
from ragzarr.blocks.arrays import Array, check_dtype, zarr_layout
from ragzarr.blocks.grid import Layout, Shape, clip, parse_chunks, raw_layout, whole
from ragzarr.blocks.locations import (
    Options,
    is_array,
    locate,
    open_source,
    open_target,
    target_kind,
)
from ragzarr.blocks.planner import check_budget, make_plan
from ragzarr.blocks.plans import Plan
from ragzarr.blocks.sweep import execute
from ragzarr.compute.progress import Progress
from ragzarr.compute.schedulers import Scheduler, check_scheduler, cpu_count, open_runner
from ragzarr.errors import ArgumentError, DTypeError

Path = str | os.PathLike[str]
Chunks = int | Sequence[int | None]
Size = int | float | str

MAX_MEM = "1GB"
REQUESTS = 8  # threads that a bucket gets at least, since they mostly wait


class _Common(TypedDict, total=False):
    overwrite: bool
    dry_run: bool
    scheduler: Scheduler
    workers: int | None
    temp_dir: Path | None
    progress: bool | Progress
    storage_options: Options


def rechunk(
    source: Any,
    target: Path,
    chunks: Chunks | None,
    *,
    max_mem: Size = MAX_MEM,
    format: Literal["hdf5", "npy", "zarr"] | None = None,
    compression: Literal["zstd"] | None = "zstd",
    overwrite: bool = False,
    dry_run: bool = False,
    scheduler: Scheduler = "threads",
    workers: int | None = None,
    temp_dir: Path | None = None,
    progress: bool | Progress = False,
    storage_options: Options = None,
    target_options: Options = None,
) -> Plan:
    """Copy `source` to `target` in blocks of `chunks`, within `max_mem`, and return the plan.

    Each is an HDF5 dataset ("file.h5:/data"), a .npy file, a Zarr array at any URL, or a folder of
    blocks. `chunks=None` makes a file contiguous, and gives other targets the source's blocks.
    The target appears only when it is whole.
    """
    budget = parse_size(max_mem, "max_mem")
    check_scheduler(scheduler, workers)
    if compression not in ("zstd", None):
        raise ArgumentError(f'compression must be "zstd" or None, not {compression!r}.')
    place = locate(target)
    kind = target_kind(place, format)
    remote = scheduler not in ("serial", "threads")
    if remote and is_array(source):
        raise ArgumentError(f'scheduler="{scheduler}" needs the source\'s path, not an open array.')
    array = open_source(source, storage_options)
    made = open_target(
        place,
        kind,
        array,
        _target_chunks(chunks, kind, array),
        zstd=compression is not None,
        overwrite=overwrite,
        options=storage_options if target_options is None else target_options,
    )
    if not remote or dry_run:
        count = 1 if scheduler == "serial" else thread_count(workers, source, target)
        job = make_plan(array.layout, made.layout, budget, count, threads=not remote)
        if dry_run:
            return job
    with contextlib.ExitStack() as stack:
        runner = None
        if remote:
            check_budget(array.layout, made.layout, budget)  # before a cluster is started
            runner = stack.enter_context(open_runner(scheduler, workers))
            runner.require_shared(locate(source).path, writable=False)
            runner.require_shared(place.path)
            job = make_plan(array.layout, made.layout, budget, runner.workers)
        new, folder = stack.enter_context(made.create())
        folder = folder if temp_dir is None else os.path.abspath(temp_dir)
        execute(job, array, new, runner=runner, temp_dir=folder, progress=progress)
    return job


def thread_count(workers: int | None, *ends: Any) -> int:
    if workers is not None:
        return int(workers)
    local = all(is_array(end) or locate(end).local for end in ends)
    return cpu_count() if local else max(cpu_count(), REQUESTS)


def _target_chunks(chunks: Chunks | None, kind: str, like: Array) -> Shape | None:
    shape = like.layout.shape
    if chunks is None:
        if kind in ("npy", "hdf5"):
            return None
        if like.layout.blocks == 1 and like.layout.nbytes > 64 << 20:
            raise ArgumentError(f"{like.name} is one block, so chunks must be given.")
        return like.layout.chunks
    sizes = parse_chunks(chunks, shape, "block_shape" if "blocks" in kind else "chunks")
    if kind == "npy" and clip(sizes, shape) != whole(shape):
        raise ArgumentError(
            f"A .npy file is one block, and cannot have chunks of {sizes}. Pass chunks=None, "
            'or name a folder and pass format="npy".'
        )
    return sizes


def split(
    source: Any,
    folder: Path,
    block_shape: Chunks,
    *,
    format: Literal["hdf5", "npy"] = "hdf5",
    max_mem: Size = MAX_MEM,
    **options: Unpack[_Common],
) -> Plan:
    """Write `source` as files i_j_k.hdf5 (dataset /data) or i_j_k.npy. Options as in `rechunk`."""
    if format not in ("hdf5", "npy"):
        raise ArgumentError(f'format must be "hdf5" or "npy", not {format!r}.')
    place = locate(folder)
    if not place.local or place.kind in ("npy", "hdf5"):
        raise ArgumentError(f"split writes a local folder, and {folder} does not name one.")
    return rechunk(source, folder, block_shape, format=format, max_mem=max_mem, **options)


def merge(
    folder: Path,
    target: Path,
    *,
    chunks: Chunks | None = None,
    compression: Literal["zstd"] | None = "zstd",
    max_mem: Size = MAX_MEM,
    **options: Unpack[_Common],
) -> Plan:
    """Join the blocks in `folder` as one HDF5 dataset, .npy file or Zarr array.

    Options as in `rechunk`.
    """
    return rechunk(
        folder,
        target,
        chunks,
        format=None if locate(target).kind else "zarr",
        compression=compression,
        max_mem=max_mem,
        **options,
    )


def plan(
    shape: Sequence[int],
    dtype: DTypeLike,
    source_chunks: Chunks | None,
    target_chunks: Chunks | None,
    *,
    max_mem: Size = MAX_MEM,
    source_format: Literal["hdf5", "npy", "zarr"] = "hdf5",
    target_format: Literal["hdf5", "npy", "zarr"] = "hdf5",
    workers: int = 1,
) -> Plan:
    """Work out a job on `workers` threads from shapes alone, with no I/O.

    Chunks of None mean one contiguous array. "hdf5" and "npy" stand for uncompressed block files,
    and "zarr" for a local array under zstd. `dry_run=True` plans a job on real arrays.
    """
    check_scheduler("threads", workers)
    try:
        lengths = tuple(map(operator.index, shape))
    except TypeError:
        lengths = (-1,)
    if min(lengths, default=0) < 0 or math.prod(whole(lengths)) >= 1 << 63:
        raise ArgumentError(
            f"shape must hold whole numbers, 0 or more, with a product under 2**63, not {shape!r}."
        )
    try:
        element = np.dtype(dtype)
    except TypeError as error:
        raise DTypeError(f"{dtype!r} is not a dtype.") from error
    check_dtype("The array", element)
    source = _imagined("source", lengths, source_chunks, element.itemsize, source_format)
    target = _imagined("target", lengths, target_chunks, element.itemsize, target_format)
    count = thread_count(workers)
    return make_plan(source, target, parse_size(max_mem, "max_mem"), count, threads=True)


def _imagined(side: str, shape: Shape, chunks: Chunks | None, itemsize: int, format: str) -> Layout:
    sizes = whole(shape) if chunks is None else parse_chunks(chunks, shape, f"{side}_chunks")
    if format in ("hdf5", "npy"):
        return raw_layout(shape, clip(sizes, shape), itemsize)
    if format != "zarr":
        raise ArgumentError(f'{side}_format must be "hdf5", "npy" or "zarr", not {format!r}.')
    return zarr_layout(shape, sizes, itemsize, zstd=True, local=True, writing=side == "target")
