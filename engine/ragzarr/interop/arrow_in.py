"""Parquet files, and Arrow files and streams."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

from ragzarr._extras import require
from ragzarr.interop import tables
from ragzarr.interop.arrowtypes import pyarrow
from ragzarr.interop.files import File, Options, Path, SourceError, Tree, blaming, locate
from ragzarr.interop.source import Skips, Source

PARQUET = (".parquet", ".parq", ".pq")
ARROW = (".arrow", ".arrows", ".feather", ".ipc")
_PART_BYTES = 32 * 2**20
_WIDTHS = {"INT64": 8, "DOUBLE": 8, "BOOLEAN": 1}


@dataclass(frozen=True)
class _Part:
    file: File
    pieces: range | None = None  # row groups or record batches; None for a whole stream
    batch_rows: int = 0  # 0 in an Arrow file, which has its own batches
    counts: dict[str, int] = field(default_factory=dict)  # of nulls
    constants: dict[str, Any] = field(default_factory=dict)  # Arrow scalars, from folders' names

    @property
    def where(self) -> str:
        if not self.batch_rows or self.pieces is None:
            return self.file.where
        return f"{self.file.where} (row groups {self.pieces[0]} to {self.pieces[-1]})"

    def nulls(self, name: str) -> int | None:
        return (
            int(not self.constants[name].is_valid)
            if name in self.constants
            else self.counts.get(name)
        )

    def batches(self, names: list[str]) -> Iterator[Any]:
        stored = [name for name in names if name not in self.constants]
        with _opened(self.file) as stream:
            for batch in self._parquet(stream, stored) if self.batch_rows else self._arrow(stream):
                for name, value in self.constants.items():
                    batch = batch.append_column(name, pyarrow().repeat(value, len(batch)))
                yield batch

    def _parquet(self, stream: Any, names: list[str]) -> Iterator[Any]:
        # Page by page: reading ahead would hold a whole row group, which can be the whole file.
        reader = require("pyarrow.parquet", "arrow").ParquetFile(
            stream, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
        )
        every = set(names) == set(reader.schema_arrow.names)
        return reader.iter_batches(self.batch_rows, self.pieces, None if every else names)  # type: ignore[no-any-return]

    def _arrow(self, stream: Any) -> Iterator[Any]:
        ipc = pyarrow().ipc
        if self.pieces is None:
            batches = ipc.open_stream(stream)
        else:
            batches = map(ipc.open_file(stream).get_batch, self.pieces)
        for batch in batches:
            yield from tables.in_slices(batch)


def _opened(file: File) -> contextlib.AbstractContextManager[Any]:
    return pyarrow().OSFile(file.path) if file.path and file.exists() else file.open()


def from_parquet(
    source: Path | Tree,
    *,
    exclude: Collection[str] = (),
    skip_errors: bool = False,
    storage_options: Options = None,
) -> Source:
    """A Parquet file, or a folder of them. A subfolder named key=value gives a column."""
    tree = locate(source, storage_options)
    return _from_files(tree, PARQUET, _parquet_parts, exclude, Skips(skip_errors))


def from_arrow(
    source: Path | Tree,
    *,
    exclude: Collection[str] = (),
    skip_errors: bool = False,
    storage_options: Options = None,
) -> Source:
    """An Arrow IPC file or stream (Feather 2 is one), or a folder of them."""
    tree = locate(source, storage_options)
    return _from_files(tree, ARROW, _arrow_parts, exclude, Skips(skip_errors))


def _from_files(
    tree: Tree,
    suffixes: tuple[str, ...],
    inspect: Callable[[File, Any], tuple[Any, list[_Part]]],
    exclude: Collection[str],
    skips: Skips,
) -> Source:
    pa = pyarrow()
    files, ignored = tree.pick(suffixes, "tables")
    schema, first, parts = None, "", []
    constants = _partitions(files)
    for at, file in enumerate(files):
        found = None
        with skips.guard(), blaming(file.where), _opened(file) as stream:
            own, found = inspect(file, stream)
        if found is None:
            continue
        added = {name: values[at] for name, values in constants.items() if name not in own.names}
        for name, value in added.items():
            own = own.append(pa.field(name, value.type))
        schema, first = (
            (own, file.where) if schema is None else (_unified(schema, own, first, file), first)
        )
        parts += [replace(part, constants=added) for part in found]
    if schema is None:
        raise SourceError(f"Nothing in {tree.where} is readable. {skips.messages[0]}")
    return tables.from_tables(tree, schema, parts, exclude=exclude, skips=skips, ignored=ignored)


def _unified(schema: Any, other: Any, first: str, file: File) -> Any:
    if schema.equals(other):
        return schema
    try:
        return tables.common_schema([schema, other])
    except (TypeError, ValueError) as error:
        raise SourceError(
            f"{first} and {file.where} differ in their columns: {error}. Import one at a time."
        ) from None


def _partitions(files: list[File]) -> dict[str, Any]:
    """For each key in folder names such as year=2020, an Arrow array of each file's value."""
    named = [
        {unquote(key): unquote(value) for key, value in re.findall(r"([^/=]+)=([^/]*)/", file.key)}
        for file in files
    ]
    columns = {}
    for key in dict.fromkeys(key for each in named for key in each):
        values: list[Any] = [each.get(key) for each in named]
        values = [None if each == "__HIVE_DEFAULT_PARTITION__" else each for each in values]
        if all(each is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", each) for each in values):
            values = [each and int(each) for each in values]
        columns[key] = pyarrow().array(values)
    return columns


def _parquet_parts(file: File, stream: Any) -> tuple[Any, list[_Part]]:
    reader = require("pyarrow.parquet", "arrow").ParquetFile(stream)
    parts, groups, size = [], [], 0
    for number in range(reader.num_row_groups):
        group = reader.metadata.row_group(number)
        columns = [group.column(at) for at in range(group.num_columns)]
        # Decoded, a column can be far larger than its dictionary-coded pages.
        decoded = sum(
            max(each.total_uncompressed_size, each.num_values * _WIDTHS.get(each.physical_type, 4))
            for each in columns
        )
        groups.append((columns, decoded / max(group.num_rows, 1)))
        size += decoded
        if size >= _PART_BYTES or number == reader.num_row_groups - 1:
            width = max(1, *(row_bytes for _, row_bytes in groups))
            rows = max(min(int(tables.BATCH_BYTES / width), tables.BATCH_ROWS), 1)
            counts = _null_counts(each for columns, _ in groups for each in columns)
            parts.append(_Part(file, range(number + 1 - len(groups), number + 1), rows, counts))
            groups, size = [], 0
    return reader.schema_arrow, parts


def _null_counts(chunks: Iterable[Any]) -> dict[str, int]:
    counts: dict[str, int] = {}
    unknown = set()
    for chunk in chunks:
        name, statistics = chunk.path_in_schema, chunk.statistics
        if statistics is not None and statistics.has_null_count:
            counts[name] = counts.get(name, 0) + statistics.null_count
        else:
            unknown.add(name)
    return {name: count for name, count in counts.items() if name not in unknown}


def _arrow_parts(file: File, stream: Any) -> tuple[Any, list[_Part]]:
    ipc, seekable = pyarrow().ipc, stream.read(6) == b"ARROW1"
    size = stream.seek(0, 2)
    stream.seek(0)
    if not seekable:
        return ipc.open_stream(stream).schema, [_Part(file)]
    reader = ipc.open_file(stream)
    batches = range(reader.num_record_batches)
    step = max(len(batches) * _PART_BYTES // size, 1)
    return reader.schema, [_Part(file, batches[at : at + step]) for at in batches[::step]]
