"""Datasets of Hugging Face and of PyTorch."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ragzarr._arguments import integer
from ragzarr._extras import require
from ragzarr.errors import ArgumentError, SchemaError
from ragzarr.format.spec import MAX_SIZE
from ragzarr.interop import tables
from ragzarr.interop.files import blaming
from ragzarr.interop.source import Skips, Source, leave_out, without
from ragzarr.schema import declare
from ragzarr.schema.infer import infer_schema

_STREAM_ROWS = 256
_PART_BYTES = 32 * 2**20
_SAMPLED_ROWS = 1000


def checked_count(num: Any) -> int | None:
    return None if num is None else integer("num", num, 0, MAX_SIZE)


@dataclass(frozen=True)
class _Slice:
    """Rows of a Hugging Face dataset. One that is on disk pickles as the paths of its files."""

    table: Any  # slicing it gives an Arrow table
    rows: range
    step: int
    first: int = 0  # the number of the table's first row, in a stream

    @property
    def where(self) -> str:
        return f"The dataset (rows {self.first + self.rows[0]} to {self.first + self.rows[-1]})"

    def nulls(self, name: str) -> None:
        return None

    def batches(self, names: list[str]) -> Iterator[Any]:
        for start in self.rows[:: self.step]:
            table = self.table[start : min(start + self.step, self.rows.stop)]
            yield from table.select(names).combine_chunks().to_batches()


@dataclass(frozen=True)
class _Stream:
    dataset: Any

    def __iter__(self) -> Iterator[_Slice]:
        first = 0
        for table in self.dataset.iter(_STREAM_ROWS):
            yield _Slice(table, range(len(table)), len(table), first)
            first += len(table)


def from_huggingface(
    dataset: Any,
    *,
    split: str | None = None,
    num: int | None = None,
    exclude: Collection[str] = (),
    skip_errors: bool = False,
) -> Source:
    """A `datasets.Dataset` or `IterableDataset`, a dict of splits, or a name for `load_dataset`.

    `num` takes only the first rows. A stream is read twice, first to find the schema.
    """
    datasets, num = require("datasets", "huggingface"), checked_count(num)
    if isinstance(dataset, str):
        dataset, split = datasets.load_dataset(dataset, split=split), None
    if isinstance(dataset, Mapping):
        if split not in dataset and (split is not None or len(dataset) != 1):
            raise ArgumentError(f"split must be one of {list(dataset)}, not {split!r}.")
        dataset, split = dataset[split or next(iter(dataset))], None
    if not isinstance(dataset, datasets.Dataset | datasets.IterableDataset):
        raise ArgumentError(f"Expected a Hugging Face dataset, not a {type(dataset).__name__}.")
    if split is not None:
        raise ArgumentError("split goes with a name or a dict of splits, and this is one split.")
    parts: Iterable[tables.Part]
    if isinstance(dataset, datasets.Dataset):
        rows = range(len(dataset))[:num]
        width = max(dataset.data.nbytes // max(len(dataset.data), 1), 1)
        size, step = max(_PART_BYTES // width, 1), max(tables.BATCH_BYTES // width, 1)
        table, step = dataset.with_format("arrow"), min(step, tables.BATCH_ROWS)
        parts = [_Slice(table, rows[at : at + size], step) for at in rows[::size]]
    else:
        parts = _Stream((dataset if num is None else dataset.take(num)).with_format("arrow"))
    if dataset.features is not None:
        schema = dataset.features.arrow_schema
    elif schemas := {part.table.schema: None for part in parts}:
        with blaming("The dataset"):
            schema = tables.common_schema(list(schemas))
    else:
        raise ArgumentError("The stream has no rows and no features, so it has no schema.")
    return tables.from_tables(
        "a Hugging Face dataset",
        schema,
        parts,
        exclude=exclude,
        skips=Skips(skip_errors),
        follow_paths=True,
    )


def from_torch(
    dataset: Any,
    schema: Mapping[str, Any] | None = None,
    *,
    names: Sequence[str] | None = None,
    num: int | None = None,
    exclude: Collection[str] = (),
    skip_errors: bool = False,
) -> Source:
    """A map-style or iterable dataset, whose items are dicts, tuples or single values.

    `names` names a tuple's members: by default the schema's names, or "data" and "label" for a
    pair. With no `schema`, one is inferred from at most 1,000 items.
    """
    num, skips = checked_count(num), Skips(skip_errors)
    streams = any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__)
    indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and not streams
    if isinstance(dataset, str | Mapping) or not (indexed or isinstance(dataset, Iterable)):
        raise ArgumentError(f"Expected a PyTorch dataset, not a {type(dataset).__name__}.")
    if isinstance(dataset, Iterator) and (schema is None or skip_errors):
        raise ArgumentError("An iterator can be read only once: give a schema, and no skip_errors.")
    flat = None if schema is None else dict(declare.flatten(schema))
    names = names or (flat and list(flat)) or None
    read = partial(_read_item, dataset if indexed else None, names, exclude)
    items: Any = range(len(dataset))[:num] if indexed else _Numbered(dataset, num)
    flat = dict(infer_schema(_sample(items, read, skip_errors))) if flat is None else flat
    flat = {name: flat[name] for name in without(flat, exclude)}
    return Source(
        "a PyTorch dataset", flat, items, read, exclude=(), skips=skips, large_items=False
    )


@dataclass(frozen=True)
class _Numbered:
    items: Iterable[Any]
    num: int | None

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        return enumerate(itertools.islice(self.items, self.num))


def _sample(items: Any, read: Any, skip: bool) -> Iterator[dict[str, Any]]:
    if isinstance(items, range) and len(items) > _SAMPLED_ROWS:
        items = np.linspace(0, len(items) - 1, _SAMPLED_ROWS).astype(int).tolist()
    for item in itertools.islice(items, _SAMPLED_ROWS):
        with Skips(skip).guard():
            yield from read(item, [])


def _read_item(
    dataset: Any,
    names: Sequence[str] | None,
    exclude: Collection[str],
    item: Any,
    wanted: list[str],
) -> list[dict[str, Any]]:
    number, value = item if dataset is None else (item, None)
    with blaming(f"Item {number}"):
        value = value if dataset is None else dataset[number]
    if not isinstance(value, Mapping):
        members = value if isinstance(value, tuple) else (value,)
        usual = {1: ["data"], 2: ["data", "label"]}.get(len(members))
        names = names or getattr(value, "_fields", usual) or list(map(str, range(len(members))))
        if len(names) != len(members):
            raise SchemaError(f"Item {number} has {len(members)} members, for the names {names}.")
        value = dict(zip(names, members, strict=True))
    row = dict(declare.flatten(value))
    row = {name: row[name] for name in without(row, exclude)}
    if wanted and (extra := [name for name in row if name not in wanted and row[name] is not None]):
        raise SchemaError(f"Item {number} has {extra}, which the schema lacks. {leave_out(extra)}")
    return [dict.fromkeys(wanted) | row]
