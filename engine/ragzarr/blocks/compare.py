"""verify: two arrays, compared block by block."""

import contextlib
import math
import numbers
import os
import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ragzarr._sizes import parse_size
from ragzarr.blocks.arrays import Array, Data, origin, view
from ragzarr.blocks.grid import SCRATCH, Box, Shape, shift, slabs, unravel
from ragzarr.blocks.jobs import MAX_MEM, Path, Size, thread_count
from ragzarr.blocks.locations import Options, open_source
from ragzarr.blocks.planner import make_plan
from ragzarr.blocks.plans import Plan
from ragzarr.blocks.sweep import execute
from ragzarr.compute.progress import Progress
from ragzarr.compute.schedulers import check_scheduler
from ragzarr.errors import ArgumentError

BATCH = 1 << 13  # elements compared by value at once
BATCH_BYTES = 160  # of temporary arrays for each of them, at most


@dataclass(frozen=True)
class Comparison:
    """True if the arrays match. If not, `block` and `index` locate the first difference."""

    equal: bool
    message: str
    block: Shape | None = None
    index: Shape | None = None

    def __bool__(self) -> bool:
        return self.equal

    def __str__(self) -> str:
        return self.message


def verify(
    a: Any,
    b: Any,
    *,
    rtol: float = 0,
    atol: float = 0,
    max_mem: Size = MAX_MEM,
    workers: int | None = None,
    temp_dir: Path | None = None,
    progress: bool | Progress = False,
    storage_options: Options = None,
) -> Comparison:
    """Whether `|a - b| <= atol + rtol * |b|` everywhere, with NaN equal to NaN.

    A difference is named by the blocks of `a`, or by those of `b` if `a` is one block.
    """
    job = Verification(a, b, rtol, atol, max_mem, workers, storage_options)
    return job.run(temp_dir, progress)


class Verification:
    """A comparison that is planned, but not yet run."""

    def __init__(
        self,
        a: Any,
        b: Any,
        rtol: float,
        atol: float,
        max_mem: Size,
        workers: int | None,
        options: Options,
    ) -> None:
        budget = parse_size(max_mem, "max_mem")
        check_scheduler("threads", workers)
        for name, value in (("rtol", rtol), ("atol", atol)):
            if not isinstance(value, numbers.Real) or not float(value) >= 0:
                raise ArgumentError(f"{name} must be a number, 0 or more, not {value!r}.")
        first, second = open_source(a, options), open_source(b, options)
        self.plan: Plan | Comparison
        if first.layout.shape != second.layout.shape:
            self.plan = _unlike("shape", first, first.layout.shape, second, second.layout.shape)
        elif not _comparable(first.dtype, second.dtype):
            self.plan = _unlike("dtype", first, first.dtype, second, second.dtype)
        else:
            swapped = first.layout.blocks == 1 and second.layout.blocks > 1
            named, self._other = (second, first) if swapped else (first, second)
            self._judge = _Judge(named, swapped, rtol, atol)
            threads = thread_count(workers, a, b)
            layouts = self._other.layout, self._judge.layout
            self.plan = make_plan(*layouts, budget, threads, threads=True)

    def run(self, temp_dir: Path | None, progress: bool | Progress) -> Comparison:
        if isinstance(self.plan, Comparison):
            return self.plan
        folder = None if temp_dir is None else os.fspath(temp_dir)
        with contextlib.closing(self._judge) as judge:
            execute(self.plan, self._other, judge, runner=None, temp_dir=folder, progress=progress)
        if judge.first is None:
            return Comparison(True, "The arrays match.")
        block, index, a, b = judge.first
        where = judge.array.block_name(block)
        message = f"The first block that differs is {where}: at {index}, {a} against {b}."
        return Comparison(False, message, block, index)


def _unlike(what: str, a: Array, of_a: Any, b: Array, of_b: Any) -> Comparison:
    return Comparison(False, f"The {what}s differ: {a.name} has {of_a}, and {b.name} has {of_b}.")


class _Judge(Array):
    """A target that, for each write, reads the same box of `array` and compares the two."""

    def __init__(self, array: Array, swapped: bool, rtol: float, atol: float) -> None:
        layout, size = array.layout, array.dtype.itemsize
        # A compressed block is decoded whole, and plain bytes are read a little at a time.
        self._elements = math.prod(layout.chunks)
        if layout.partial:
            self._elements = min(self._elements, max(SCRATCH // size, 1))
        self._room = -(-self._elements * size // 64) * 64
        batch = min(self._elements, BATCH)
        layout = replace(
            layout,
            scratch=self._room + layout.scratch,
            overhead=layout.overhead + batch * (BATCH_BYTES + 2 * size) + SCRATCH,
        )
        super().__init__(array.name, array.dtype, layout)
        self.array, self._swapped, self._tolerances = array, swapped, (rtol, atol)
        self.first: tuple[Shape, Shape, str, str] | None = None  # block, index and the two values
        self._lock = threading.Lock()

    def close(self) -> None:
        self.array.close()

    def wants(self, box: Box) -> bool:
        corner = tuple(s.start for s in box)
        block = tuple(n // chunk for n, chunk in zip(corner, self.layout.chunks, strict=True))
        return self.first is None or (block, corner) < self.first[:2]

    def write(self, index: Shape, inner: Box, data: Data, scratch: Data) -> None:
        start = origin(self.layout, index)
        for piece, place in slabs(inner, self._elements):
            if not self.wants(box := shift(piece, start)):
                return
            theirs = view(data, place)
            ours = np.ndarray(theirs.shape, self.dtype, scratch)
            self.array.read(index, piece, ours, scratch[self._room :])
            a, b = (theirs, ours) if self._swapped else (ours, theirs)
            if (spot := _first_difference(a, b, *self._tolerances)) is not None:
                at = tuple(s.start + i for s, i in zip(box, spot, strict=True))
                found = index, at, str(a[spot]), str(b[spot])
                with self._lock:
                    self.first = min(self.first or found, found)
                return


def _comparable(a: np.dtype[Any], b: np.dtype[Any]) -> bool:
    if a.names or b.names:
        return a.names == b.names and all(
            a[name].shape == b[name].shape and _comparable(a[name].base, b[name].base)
            for name in a.names or ()
        )
    if a.kind == "V":
        return a == b
    return a.kind == b.kind or (a.kind in "biufc" and b.kind in "biufc")


def _first_difference(a: Data, b: Data, rtol: float, atol: float) -> Shape | None:
    # Equal bits are equal values, and integers compare far faster than float16.
    bits = f"u{a.itemsize}" if a.dtype == b.dtype and a.itemsize in (1, 2, 4, 8) else None
    for large, _ in slabs(tuple(slice(0, n) for n in a.shape), SCRATCH):
        if bits and np.array_equal(view(a, large).view(bits), view(b, large).view(bits)):
            continue
        for box, _ in slabs(large, BATCH):
            x, y = view(a, box), view(b, box)
            close = _close(np.atleast_1d(x), np.atleast_1d(y), rtol, atol)
            if not close.all():
                spot = unravel(int(close.argmin()), x.shape)
                return tuple(s.start + i for s, i in zip(box, spot, strict=True))
    return None


def _close(a: Data, b: Data, rtol: float, atol: float) -> Any:
    if a.dtype.names:
        fields = (_close(a[name], b[name], rtol, atol) for name in a.dtype.names)
        return np.all([each.reshape(*a.shape, -1).all(axis=-1) for each in fields], axis=0)
    if a.dtype.kind in "mM":
        return (a == b) | (np.isnat(a) & np.isnat(b))
    if a.dtype.kind not in "biufc":
        return a == b
    if a.dtype.kind in "biu" and b.dtype.kind in "biu" and not (rtol or atol):
        return a == b
    # Wide enough that no integer is rounded and no float16 difference overflows.
    large = any(x.dtype.kind in "iu" and x.itemsize == 8 for x in (a, b))
    wide = np.result_type(a.dtype, b.dtype, np.longdouble if large else np.float64)
    with np.errstate(all="ignore"):
        return np.isclose(a.astype(wide), b.astype(wide), rtol, atol, equal_nan=True)
