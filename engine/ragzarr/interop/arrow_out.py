"""Writes a dataset as one Parquet or Arrow file."""

import io
import json
import os
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ragzarr._extras import require
from ragzarr.compute.progress import Progress, metered
from ragzarr.errors import ArgumentError, ExistsError, ReadOnlyError, ShapeError
from ragzarr.format import keys
from ragzarr.interop import arrowcodec
from ragzarr.interop.arrowtypes import pyarrow
from ragzarr.interop.files import Options, Path, folder_at, options_for, split_url
from ragzarr.interop.source import leave_out
from ragzarr.interop.stored import Exportable, Stored
from ragzarr.interop.tables import METADATA
from ragzarr.schema import fields

_GROUP_BYTES = 32 * 2**20
_MAX_VALUE_BYTES = 2**31 - 1 - 2 * _GROUP_BYTES  # Arrow's offsets have 32 bits


def to_parquet(
    dataset: Exportable,
    target: Path,
    *,
    exclude: Collection[str] = (),
    overwrite: bool = False,
    progress: bool | Progress = False,
    storage_options: Options = None,
    target_options: Options = None,
) -> None:
    """Write a dataset, a view or the dataset at a URL as one Parquet file.

    `target_options` are for the target's store, if `storage_options` do not serve it too.
    """

    def writer(sink: Any, schema: Any) -> Any:
        parquet = require("pyarrow.parquet", "arrow")
        return parquet.ParquetWriter(sink, schema, compression="zstd", write_page_checksum=True)

    pieces = _pieces(Stored(dataset, exclude, storage_options), writer, progress)
    options = options_for(target, target_options, getattr(dataset, "url", dataset), storage_options)
    _write(target, options, pieces, overwrite)


def to_arrow(
    dataset: Exportable,
    target: Path,
    *,
    exclude: Collection[str] = (),
    overwrite: bool = False,
    progress: bool | Progress = False,
    storage_options: Options = None,
    target_options: Options = None,
) -> None:
    """As `to_parquet`, but an Arrow IPC file. It is not compressed, so it can be memory-mapped."""
    pieces = _pieces(Stored(dataset, exclude, storage_options), pyarrow().ipc.new_file, progress)
    options = options_for(target, target_options, getattr(dataset, "url", dataset), storage_options)
    _write(target, options, pieces, overwrite)


class _Sink(io.RawIOBase):
    """Holds what a writer wrote until it is taken."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        return len(self._pieces[-1])

    def take(self) -> list[bytes]:
        pieces, self._pieces = self._pieces, []
        return pieces


def _pieces(
    stored: Stored, open_writer: Callable[..., Any], progress: bool | Progress
) -> Iterator[bytes]:
    pa, sink = pyarrow(), _Sink()
    columns = [
        pa.field(name, arrowcodec.type_of(each), each.optional, _noted(fields.to_json(each)))
        for name, each in stored.schema.items()
    ]
    schema = pa.schema(columns, _noted(stored.attrs))
    with (
        open_writer(sink, schema) as writer,
        metered(progress, stored.length, "row") as meter,
    ):
        for rows in stored.blocks(list(stored.catalog.specs), range(stored.length), _GROUP_BYTES):
            arrays = [_array(stored, name, rows) for name in stored.schema]
            writer.write_batch(pa.record_batch(arrays, schema=schema))
            yield from sink.take()
            meter.advance(len(rows))
    yield from sink.take()


def _noted(document: Any) -> dict[bytes, str]:
    return {METADATA: json.dumps(document)}


def _array(stored: Stored, name: str, rows: range) -> Any:
    for tensor in stored.catalog.tensors[name]:
        if (sizes := stored.sizes(tensor, rows)).max() > _MAX_VALUE_BYTES:
            raise ShapeError(
                f'"{name}" row {rows[sizes.argmax()]} has {sizes.max()} bytes, too many for one '
                f"Arrow value. Export as NumPy files. {leave_out([name])}"
            )
    return arrowcodec.encode(stored.schema[name], stored.values(name, rows))


def _write(target: Path, options: Options, pieces: Iterator[bytes], overwrite: bool) -> None:
    """The file appears whole or not at all."""
    folder, name = split_url(target)
    file = folder_at(folder, options).file(name)
    if not file.storage.writable:
        raise ReadOnlyError(f"{file.where} can only be read. Write through s3:// or gs://.")
    if not name or (file.path and os.path.exists(file.path) and not file.exists()):
        raise ArgumentError(f"The target must be a file, and {file.where} is not one.")
    if file.exists() and not overwrite:
        raise ExistsError(f"{file.where} exists. To replace it: --overwrite (overwrite=True).")
    if file.path is None:
        file.storage.put(name, pieces)
        return
    partial = f".{keys.new_id()}.partial"
    file.storage.put(partial, pieces)
    os.replace(file.storage.where(partial), file.path)
