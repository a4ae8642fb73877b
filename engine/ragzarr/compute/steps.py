"""Runs a transform's functions on items, and writes what they return to a piece."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ragzarr.compute import sources
from ragzarr.compute.pieces import Blueprint, Piece, PieceWriter
from ragzarr.errors import SchemaError, ShapeError
from ragzarr.schema.declare import flatten


class Columns(dict[str, Any]):
    """Many rows, as `Dataset.extend` takes them. A transform may return or yield these."""

    def rows(self) -> Iterator[dict[str, Any]]:
        columns = dict(flatten(self))
        counts = {name: len(values) for name, values in columns.items()}
        if len(set(counts.values())) > 1:
            raise ShapeError(f"The columns must be of one length, but they have {counts} samples.")
        for values in zip(*columns.values(), strict=True):
            yield dict(zip(columns, values, strict=True))


class Step(NamedTuple):
    function: Callable[..., Any]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def run(self, item: Any) -> Iterator[Mapping[str, Any]]:
        result = self.function(item, **self.kwargs)
        many = isinstance(result, Iterable) and not isinstance(result, Mapping | str | bytes)
        for output in result if many else [result]:
            if isinstance(output, Mapping):
                yield output
            elif output is not None:
                raise SchemaError(
                    f"{self.name} must return a row (a dict of tensor names to values), a list "
                    f"of rows, or None, but gave a {type(output).__name__} for a row."
                )


def outputs(steps: Sequence[Step], item: Any) -> Iterator[Mapping[str, Any]]:
    """Each step's rows are the next one's items."""
    if len(steps) == 1:
        yield from steps[0].run(item)
        return
    for output in steps[0].run(item):
        for row in output.rows() if isinstance(output, Columns) else [output]:
            yield from outputs(steps[1:], row)


class Outcome(NamedTuple):
    piece: Piece
    items: int
    seconds: float  # in the functions, without the fixed costs of a task


@dataclass(frozen=True)
class Task:
    """Called in a worker with each batch."""

    steps: tuple[Step, ...]
    source: Any  # None if batches come with their items
    blueprint: Blueprint
    offset: int  # from an item's index to its row, if each item made one
    one_each: bool

    def __call__(self, batch: sources.Batch) -> Outcome:
        rows = range(batch.start, batch.stop)
        items = sources.read(self.source, rows) if batch.items is None else batch.items
        writer = PieceWriter(self.blueprint, self.offset + batch.start)
        started = time.perf_counter()
        self.write(writer, items, batch.start)
        seconds = time.perf_counter() - started
        return Outcome(writer.finish(), len(rows), seconds)

    def write(self, writer: PieceWriter, items: Iterable[Any], index: int) -> None:
        rows = writer.rows
        try:
            for item in items:
                before = writer.count if self.one_each else 0
                for output in outputs(self.steps, item):
                    (rows.extend if isinstance(output, Columns) else rows.append)(output)
                if self.one_each and writer.count != before + 1:
                    raise ShapeError(
                        f"New tensors need exactly one row for each item, but item {index} gave "
                        f"{writer.count - before}. For no value, return None in an optional tensor."
                    )
                index += 1
        except Exception as error:
            error.add_note(f"The transform {self.steps[-1].name} was at item {index}.")
            raise
