"""An external merge sort of frames by key, which is what a shuffle on disk comes down to."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np

from ragzarr.compute.recut.batches import OVERHEAD, Frames, aligned, cuts, gather, offsets
from ragzarr.errors import StorageError
from ragzarr.format.types import Buffer, Ints, byte_view, scratch

_RECORD = 64  # bytes of keys, lengths and sorting scratch for each frame in memory
_ENTRY = 16  # bytes of a (key, length) on disk


@dataclass
class _Run:
    """What is left of one sorted stretch of the file: `count` entries, and their frames."""

    count: int
    table: int
    data: int


def fits(room: int, nbytes: int, count: int) -> bool:
    """Whether that much is sorted without a temporary file."""
    return nbytes <= room * 3 // 4 and count <= room // 4 // _RECORD


class Sorter:
    """Holds about `room` bytes, and gives batches of about `step`. Keys must be distinct."""

    def __init__(self, alignment: int, room: int, step: int, folder: str | None) -> None:
        self._alignment, self._room, self._step, self._folder = alignment, room, step, folder
        self._memory = memoryview(b"")

    def sort(self, batches: Iterable[Frames]) -> Iterator[Frames]:
        """Takes all of `batches` before it gives any. The file has no name, so none is left."""
        with ExitStack() as stack:
            file: IO[bytes] | None = None
            runs: list[_Run] = []
            tables: list[Ints] = []
            used = count = 0
            for keys, lengths, data in batches:
                if tables and not fits(self._room, used + len(data), count + len(keys)):
                    with self._disk():
                        file = file or stack.enter_context(tempfile.TemporaryFile(dir=self._folder))
                    runs.append(self._spill(file, tables))
                    used = count = 0
                self._reserve(len(data))[used : used + len(data)] = data
                tables.append(np.stack([keys, lengths], axis=1))
                used, count = used + len(data), count + len(keys) + 4
            if file:
                runs.append(self._spill(file, tables))
                yield from self._merge(file, runs)
            elif tables:
                table = _joined(tables)
                yield from self._in_order(table, np.argsort(table[:, 0]))

    def _reserve(self, size: int) -> memoryview:
        """The buffer. It can be too small only while it is empty. Unused pages cost nothing."""
        if len(self._memory) < size:
            self._memory = scratch(max(size, self._room * 3 // 4))
        return self._memory

    def _in_order(self, table: Ints, order: Ints) -> Iterator[Frames]:
        """The frames in the buffer, which `table` lists as they lie there."""
        sizes = aligned(table[:, 1], self._alignment)
        starts = offsets(sizes)
        for first in range(0, len(order), 2**14):
            some = order[first : first + 2**14]
            for cut in cuts(sizes[some] + OVERHEAD, self._step):
                at = some[cut]
                yield Frames(
                    table[at, 0], table[at, 1], gather(self._memory, starts[at], sizes[at])
                )

    def _spill(self, file: IO[bytes], tables: list[Ints]) -> _Run:
        table = _joined(tables)
        order = np.argsort(table[:, 0])
        with self._disk():
            run = _Run(len(table), file.tell(), file.tell() + _ENTRY * len(table))
            file.write(byte_view(table[order]))
            for frames in self._in_order(table, order):
                file.write(frames.data)
            file.flush()
        return run

    def _merge(self, file: IO[bytes], runs: list[_Run]) -> Iterator[Frames]:
        """Each round fills the buffer with the least keys, in one read from each run."""
        most = self._room // 4 // _RECORD
        while runs := [run for run in runs if run.count]:
            page = max(most // len(runs), 1)
            heads = [self._head(file, run, page) for run in runs]
            limit = self._limit(heads, [run.count > page for run in runs])
            heads = [head[: head[:, 0].searchsorted(limit, "right")] for head in heads]
            sizes = [int(aligned(head[:, 1], self._alignment).sum()) for head in heads]
            memory, used = self._reserve(sum(sizes)), 0
            for run, head, size in zip(runs, heads, sizes, strict=True):
                self._read(file, run.data, memory[used : used + size])
                run.count -= len(head)
                run.table, run.data, used = run.table + head.nbytes, run.data + size, used + size
            table = _joined(heads)
            yield from self._in_order(table, np.argsort(table[:, 0]))

    def _head(self, file: IO[bytes], run: _Run, page: int) -> Ints:
        head = np.empty((min(page, run.count), 2), np.int64)
        self._read(file, run.table, byte_view(head))
        return head

    def _limit(self, heads: list[Ints], unfinished: list[bool]) -> int:
        """The greatest key up to which every frame is in `heads`, and all fit the buffer."""
        table = np.concatenate(heads)
        table = table[np.argsort(table[:, 0])]
        cut = next(cuts(aligned(table[:, 1], self._alignment), self._room * 3 // 4))
        ends = [head[-1, 0] for head, more in zip(heads, unfinished, strict=True) if more]
        return int(min([table[cut.stop - 1, 0], *ends]))

    def _read(self, file: IO[bytes], start: int, out: Buffer) -> None:
        with self._disk():
            file.seek(start)
            if file.readinto(out) != len(out):  # type: ignore[attr-defined]
                raise OSError("it was cut short")

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"Cannot use a temporary file in {self._folder or tempfile.gettempdir()}: "
                f"{error.strerror or error}. Make room there, or give another temp_dir."
            ) from error


def _joined(tables: list[Ints]) -> Ints:
    """Empties `tables`, so that their memory is not held twice."""
    table = np.concatenate(tables)
    tables.clear()
    return table
