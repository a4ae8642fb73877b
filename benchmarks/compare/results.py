"""Figures, and the CSV that holds them."""

import csv
import dataclasses
import math
from dataclasses import dataclass

from benchmarks.compare.adapters import SYSTEMS
from benchmarks.compare.sources import WORKLOADS
from benchmarks.compare.suites import OPERATIONS, SUITES

STATUSES = ("ok", "skipped", "failed", "wrong")

# A spreadsheet takes text that starts with one of these as a formula. A quote before it keeps it
# text, and a quote before a quote lets `read` undo that.
_GUARDED = ("=", "+", "-", "@", "\t", "\r", "\n", " ", "'")


@dataclass(frozen=True)
class Result:
    suite: str
    workload: str
    operation: str
    system: str
    times: int = 1  # the multiple of the workload's rows
    status: str = "ok"  # any other has its reason in `note`
    median: float | None = None
    low: float | None = None
    high: float | None = None
    unit: str = ""
    repeats: int = 0
    rows: int = 0
    version: str = ""
    run: str = ""
    machine: str = ""
    place: str = ""
    note: str = ""

    @property
    def key(self):
        return self.suite, self.workload, self.operation, self.system, self.times


_FIELDS = {field.name: field.type for field in dataclasses.fields(Result)}


def append(path, results):
    with open(path, "a", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        if not file.tell():
            writer.writerow(_FIELDS)
        writer.writerows(map(_cell, dataclasses.astuple(result)) for result in results)


def _cell(value):
    if isinstance(value, float):
        return f"{value:.5g}"
    return f"'{value}" if isinstance(value, str) and value.startswith(_GUARDED) else value


def read(paths):
    """Results by key. Of two with one key the later counts, unless it was skipped."""
    found = {}
    for path in paths:
        with open(path, newline="", encoding="utf-8-sig") as file:
            lines = csv.reader(file)
            try:
                if next(lines, None) != list(_FIELDS):
                    raise ValueError("these are not the columns that the benchmark writes")
                for result in map(_parse, filter(None, lines)):
                    if result.status != "skipped" or result.key not in found:
                        found[result.key] = result
            except (ValueError, csv.Error) as error:
                raise ValueError(f"{path}, line {lines.line_num}: {error}") from error
    return found


def _parse(cells):
    if len(cells) != len(_FIELDS):
        raise ValueError(f"{len(cells)} cells where {len(_FIELDS)} belong")
    result = Result(*map(_value, _FIELDS.values(), cells))
    names = *result.key[:4], result.status
    for name, known in zip(names, (SUITES, WORKLOADS, OPERATIONS, SYSTEMS, STATUSES), strict=True):
        if name not in known:
            raise ValueError(f"{name!r} is not one of {', '.join(known)}")
    if result.status == "ok":
        may_be_zero = OPERATIONS[result.operation].unit in ("bytes", "yes or no")
        for figure in (result.median, result.low, result.high):
            if figure is None or not (0 < figure < math.inf or (may_be_zero and figure == 0)):
                raise ValueError("a figure is missing or out of range")
    return result


def _value(kind, cell):
    if kind is str:
        return cell.removeprefix("'")
    if kind is int:
        return int(cell)
    return float(cell) if cell else None
