"""Carries out a schedule: reads, decodes, transforms and collates, on threads."""

import functools
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ragzarr.dataset.rowwise import each_sample
from ragzarr.errors import ArgumentError, CorruptionError, Error, RowError
from ragzarr.format.types import Ints
from ragzarr.loader.ahead import ahead
from ragzarr.loader.collate import RESERVED, ROWS, SEED, Collator
from ragzarr.loader.schedule import Position, Step
from ragzarr.loader.shuffle import derive, noise
from ragzarr.loader.source import Held, Source

Batch: TypeAlias = dict[str, Any]
Transform: TypeAlias = Callable[[dict[str, Any]], Mapping[str, Any]]

# The position after a batch, its rows, and what gives their stored samples.
_Job: TypeAlias = tuple[Position, Ints, Callable[[], dict[str, Any]]]
_Loads: TypeAlias = Generator[list[Step], None, None]


@dataclass(frozen=True)
class Batcher:
    source: Source
    collator: Collator
    transform: Transform | None
    seed: int
    threads: int
    prefetch: int

    def run(self, loads: _Loads, *, windows: bool) -> Generator[tuple[Position, Batch], None, None]:
        jobs = self._from_windows(loads) if windows else self._one_by_one(loads)
        return ahead(self._make, jobs, self.threads, self.prefetch)

    def _one_by_one(self, loads: _Loads) -> Generator[_Job, None, None]:
        for load in loads:
            for position, rows in load:
                yield position, rows, functools.partial(self._read, self.source.read, rows)

    def _from_windows(self, loads: _Loads) -> Generator[_Job, None, None]:
        """The next window loads while this one is handed out."""
        behind = min(self.threads, self.prefetch, 1)
        with closing(ahead(self._window, loads, behind, 1)) as windows:
            for load, held in windows:
                start = 0
                for position, rows in load:
                    cut = slice(start, start + len(rows))
                    yield position, rows, functools.partial(held.take, cut)
                    start = cut.stop

    def _window(self, load: list[Step]) -> tuple[list[Step], Held]:
        return load, self._read(self.source.hold, np.concatenate([rows for _, rows in load]))

    def _read(self, read: Callable[[Ints], Any], rows: Ints) -> Any:
        try:
            return read(rows)
        except (CorruptionError, RowError) as error:
            row, cause = self._culprit(rows, error)
            _blame(cause, _named(rows) if row is None else f"row {row}")
            raise cause from cause.__cause__
        except Error as error:
            _blame(error, _named(rows))
            raise

    def _culprit(self, rows: Ints, error: Error) -> tuple[int | None, Error]:
        """A row that fails when it is read alone, and its error. Halving finds it in few reads."""
        rows = np.sort(rows)
        while len(rows):
            half = rows[: (len(rows) + 1) // 2]
            try:
                self.source.hold(half)
            except (CorruptionError, RowError) as again:
                if len(half) == 1:
                    return int(half[0]), again
                rows = half
            else:
                rows = rows[len(half) :]
        return None, error

    def _make(self, job: _Job) -> tuple[Position, Batch]:
        position, rows, stored = job
        columns = self.source.decode(stored(), rows)
        if self.transform is None or not len(rows):
            batch = self.collator.columns(columns, self.source.forms)
        else:
            samples = self._transformed(self.transform, columns, rows, position.epoch)
            try:
                batch = self.collator.samples(samples, self.source.forms)
            except Error as error:
                _blame(error, _named(rows))
                raise
        batch[ROWS] = rows.copy()
        return position, batch

    def _transformed(
        self, transform: Transform, columns: dict[str, Any], rows: Ints, epoch: int
    ) -> list[dict[str, Any]]:
        seeds = noise(derive(self.seed, epoch, "transform"), rows) >> np.uint64(1)
        columns = {**columns, ROWS: rows.copy(), SEED: seeds.tolist()}
        samples: list[dict[str, Any]] = []
        each_row = zip(*map(each_sample, columns.values()), strict=True)
        for row, values in zip(rows.tolist(), each_row, strict=True):
            try:
                result = transform(dict(zip(columns, values, strict=True)))
                samples.append(_checked(result, samples[0] if samples else None))
            except StopIteration as error:  # it would end the caller's loop as if all were well
                raise RuntimeError(f"The transform raised StopIteration at row {row}.") from error
            except Exception as error:
                _blame(error, f"row {row}")
                raise
        return samples


def _checked(result: Any, first: dict[str, Any] | None) -> dict[str, Any]:
    if not isinstance(result, Mapping) or not all(isinstance(name, str) for name in result):
        raise ArgumentError(f"A transform must return a dict by name, not {result!r:.80}.")
    sample = {name: value for name, value in result.items() if name not in RESERVED}
    if first is not None and sample.keys() != first.keys():
        raise ArgumentError(
            f"The transform returned {list(sample)}, but {list(first)} for an earlier row."
        )
    return sample


def _named(rows: Ints) -> str:
    more = f" and {len(rows) - 8} more" if len(rows) > 8 else ""
    return f"row{'s' * (len(rows) != 1)} {', '.join(map(str, rows[:8].tolist()))}{more}"


def _blame(error: BaseException, rows: str) -> None:
    """Names the rows in the message, or in a note if the error makes its own. Keeps its type."""
    if error.args == (str(error),):
        error.args = (f"{error} (while loading {rows})",)
    else:
        error.add_note(f"It came while loading {rows}.")
