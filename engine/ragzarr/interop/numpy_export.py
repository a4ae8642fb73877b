"""A dataset as .npy files of bounded size, with a manifest; and the way back.

manifest.json           the schema, the attributes, and each tensor's files with their rows
label/00000.npy         a fixed tensor: its rows, stacked
image/00000.npy         a ragged tensor: its samples raveled, end to end
image/00000.shapes.npy  ...and their shapes
note/00000.present.npy  an optional tensor: False for None
"""

import bisect
import io
import itertools
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ragzarr._sizes import parse_size
from ragzarr.compute.progress import Progress, metered
from ragzarr.compute.steps import Columns
from ragzarr.errors import ArgumentError, ExistsError, ReadOnlyError
from ragzarr.format.spec import Spec
from ragzarr.format.types import Array, Buffer, Shape, byte_view
from ragzarr.interop import jsontext
from ragzarr.interop.files import Options, Path, SourceError, Tree, blaming, folder_at, options_for
from ragzarr.interop.npyfiles import NpyArray, aligned, arrays_in
from ragzarr.interop.source import Skips, Source, without
from ragzarr.interop.stored import (
    BLOCK_BYTES,
    Exportable,
    Stored,
    as_files,
    windows,
    writable_values,
)
from ragzarr.schema import fields
from ragzarr.schema.catalog import Catalog
from ragzarr.storage.base import Storage
from ragzarr.tensor import transfer

MANIFEST = "manifest.json"
FORMAT = "ragzarr-numpy-1"
_ITEM_BYTES = 64 * 2**20


def to_numpy(
    dataset: Exportable,
    target: Path,
    *,
    max_file_size: int | str = "256MB",
    exclude: Collection[str] = (),
    progress: bool | Progress = False,
    storage_options: Options = None,
    target_options: Options = None,
) -> dict[str, Any]:
    """Write each tensor as .npy files in an empty folder, and return the manifest.

    No file is over `max_file_size`, but for one that holds a single sample, and the manifest.
    """
    most = parse_size(max_file_size, "max_file_size")
    if not most:
        raise ArgumentError("max_file_size must be more than 0.")
    stored = Stored(dataset, exclude, storage_options)
    options = options_for(target, target_options, getattr(dataset, "url", dataset), storage_options)
    storage = folder_at(target, options).storage
    if not storage.writable:
        raise ReadOnlyError(f"{storage.url} can only be read. Write through s3:// or gs://.")
    for entry in storage.list():
        if entry.key != ".DS_Store":
            raise ExistsError(f"{storage.url} holds {entry.key!r}. Export to an empty folder.")
    manifest: dict[str, Any] = {
        "format": FORMAT,
        "rows": stored.length,
        "schema": [{"name": n, **fields.to_json(each)} for n, each in stored.schema.items()],
        "attrs": stored.attrs,
        "tensors": {tensor: [] for tensor in stored.catalog.specs},
    }
    written: list[str] = []
    try:
        with metered(progress, stored.length * len(manifest["tensors"]), "sample") as meter:
            for tensor, entries in manifest["tensors"].items():
                for rows in _cuts(stored, tensor, most):
                    entries.append(_write(storage, stored, tensor, rows, len(entries), written))
                    meter.advance(len(rows))
        storage.put(MANIFEST, [json.dumps(manifest, indent=1).encode()])
    except BaseException:
        storage.delete(written)
        raise
    return manifest


def _header(dtype: np.dtype[Any], shape: Shape) -> bytes:
    """Its length does not depend on the first axis."""
    out = io.BytesIO()
    npy.write_array_header_1_0(out, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return out.getvalue()


def _row_shape(spec: Spec) -> Shape:
    return () if spec.ragged else spec.blank_shape


def _cuts(stored: Stored, tensor: str, most: int) -> Iterator[range]:
    """The rows of each file."""
    spec = stored.catalog.specs[tensor]
    room = most - len(_header(spec.dtype, (0, *_row_shape(spec))))
    side = 8 * len(spec.shape) if spec.ragged else spec.optional  # bytes a row, in another file
    most_rows = max(room // side, 1) if side else stored.length
    start = used = 0  # the open file's first row, and its bytes before this window
    for window in windows(range(stored.length)):
        ends = used + np.cumsum(stored.sizes(tensor, window))
        base = 0
        while True:
            fitting = window.start + int(np.searchsorted(ends, base + room, "right"))
            stop = max(min(fitting, start + most_rows), start + 1)
            if stop >= window.stop:
                break
            yield range(start, stop)
            start, base = stop, int(ends[stop - window.start - 1]) if stop > window.start else used
        used = int(ends[-1]) - base
    if stored.length:
        yield range(start, stored.length)


def _write(
    storage: Storage, stored: Stored, tensor: str, rows: range, number: int, written: list[str]
) -> dict[str, Any]:
    spec, entry = stored.catalog.specs[tensor], dict[str, Any]()

    def put(kind: str, dtype: Any, shape: Shape, blocks: Iterable[Array]) -> None:
        entry[kind] = f"{tensor}/{number:05d}{'' if kind == 'file' else f'.{kind}'}.npy"
        pieces: Iterable[Buffer] = map(byte_view, blocks)
        storage.put(entry[kind], itertools.chain([_header(np.dtype(dtype), shape)], pieces))
        written.append(entry[kind])

    def values(block: range) -> Array:
        samples = stored.samples(tensor, block)
        if isinstance(samples, np.ndarray):
            return samples
        blank = np.zeros(spec.blank_shape, spec.dtype)
        return np.concatenate([blank if each is None else each for each in samples], axis=None)

    count = len(rows)
    if spec.ragged:
        count = (
            sum(int(stored.sizes(tensor, w).sum()) for w in windows(rows)) // spec.dtype.itemsize
        )
    put("file", spec.dtype, (count, *_row_shape(spec)), map(values, stored.blocks([tensor], rows)))
    if spec.ragged:
        shapes = (stored.shapes(tensor, window) for window in windows(rows))
        put("shapes", "int64", (len(rows), len(spec.shape)), shapes)
    if spec.optional:
        put("present", bool, (len(rows),), (stored.present(tensor, w) for w in windows(rows)))
    return {**entry, "rows": len(rows)}


@dataclass(frozen=True)
class _Chunk:
    start: int
    rows: int
    values: NpyArray
    shapes: NpyArray | None
    present: NpyArray | None

    def read(self, low: int, high: int) -> Iterator[Any]:
        """Blocks of samples."""
        flags = next(self.present.blocks(low, high, high - low)) if self.present else None
        at = 0
        for block in self._ragged(low, high) if self.shapes else self._fixed(low, high):
            if flags is not None:
                pairs = zip(block, flags[at : at + len(block)], strict=True)
                block = [sample if flag else None for sample, flag in pairs]
            at += len(block)
            yield block

    def _fixed(self, low: int, high: int) -> Iterator[Any]:
        return self.values.blocks(low, high, max(BLOCK_BYTES // max(self.values.row_bytes, 1), 1))

    def _ragged(self, low: int, high: int) -> Iterator[Any]:
        assert self.shapes is not None
        shapes = self.shapes.whole()
        ends = np.append(0, np.cumsum(shapes.prod(axis=1)))
        if shapes.min(initial=0) < 0 or ends[-1] != self.values.shape[0]:
            raise SourceError(f"{self.shapes.where} does not fit {self.values.where}.")
        for cut in transfer.blocks(shapes[low:high], self.values.dtype.itemsize, BLOCK_BYTES):
            first, last = low + cut.start, low + cut.stop
            start, stop = int(ends[first]), int(ends[last])
            flat = next(self.values.blocks(start, stop, max(stop - start, 1)), None)
            flat = np.zeros(0, self.values.dtype) if flat is None else flat
            parts = np.split(flat, ends[first + 1 : last] - start)
            yield [
                part.reshape(shape) for part, shape in zip(parts, shapes[first:last], strict=True)
            ]


def read_manifest(tree: Tree) -> dict[str, Any] | None:
    """None unless the folder has one that `to_numpy` wrote."""
    file = tree.file(MANIFEST)
    ours = MANIFEST in tree.keys and b'"ragzarr-numpy' in file.read().replace(b"\0", b"")
    return jsontext.load(file) if ours else None


def from_manifest(
    tree: Tree, manifest: dict[str, Any], exclude: Collection[str], skips: Skips
) -> Source:
    where = tree.file(MANIFEST).where
    with blaming(where):
        if manifest["format"] != FORMAT:
            raise ValueError(f"its format is {manifest['format']!r:.40}; upgrade ragzarr")
        schema = {each.pop("name"): fields.from_json(each) for each in manifest["schema"]}
        catalog = Catalog.parse({name: schema[name] for name in without(schema, exclude)})
        chunks = {
            tensor: _chunks(tree, spec, manifest["tensors"][tensor], manifest["rows"])
            for tensor, spec in catalog.specs.items()
        }
        every = [chunk.values for each in chunks.values() for chunk in each]
        size, rows = sum(each.shape[0] * each.row_bytes for each in every), range(manifest["rows"])
        step = min(max(len(rows) * _ITEM_BYTES // max(size, 1), 1), 2**20)
        items, attrs = [rows[at : at + step] for at in rows[::step]], dict(manifest["attrs"])
    read = partial(_read, where, catalog, chunks)
    return Source(tree, schema, items, read, exclude=exclude, skips=skips, attrs=attrs)


def _chunks(tree: Tree, spec: Spec, entries: list[dict[str, Any]], length: int) -> list[_Chunk]:
    def array(entry: dict[str, Any], kind: str, dtype: Any, shape: Shape | None) -> NpyArray:
        (found,) = arrays_in(tree.inside(entry[kind], tree.file(MANIFEST).where))
        if found.dtype != dtype or found.shape != (shape or found.shape[:1]):
            raise SourceError(
                f"{found.where} holds {found.dtype} in {found.shape}, which is not what "
                f"{MANIFEST} says: {entry['rows']} rows of {spec}."
            )
        return found

    chunks, start = [], 0
    for entry in entries:
        rows = entry["rows"]
        values = array(
            entry, "file", spec.dtype, None if spec.ragged else (rows, *spec.blank_shape)
        )
        shapes = array(entry, "shapes", "int64", (rows, len(spec.shape))) if spec.ragged else None
        present = array(entry, "present", bool, (rows,)) if spec.optional else None
        chunks += [_Chunk(start, rows, values, shapes, present)] if rows else []
        start += rows
    if start != length:
        raise ValueError(f"a tensor's files have {start} rows, and the dataset {length}")
    return chunks


def _blocks(chunks: list[_Chunk], rows: range) -> Iterator[Any]:
    first = bisect.bisect(chunks, rows.start, key=lambda chunk: chunk.start) - 1
    for chunk in itertools.takewhile(lambda chunk: chunk.start < rows.stop, chunks[first:]):
        low, high = max(rows.start - chunk.start, 0), min(rows.stop - chunk.start, chunk.rows)
        yield from chunk.read(low, high)


def _read(
    where: str, catalog: Catalog, chunks: Mapping[str, list[_Chunk]], rows: range, names: list[str]
) -> Iterator[Columns]:
    schema = catalog.schema
    streams = {t: _blocks(chunks[t], rows) for name in names for t in catalog.tensors[name]}
    with blaming(f"{where} (rows {rows[0]} to {rows[-1]})"):
        for batch in aligned(streams):
            found = {n: as_files(catalog, n, [batch[t] for t in catalog.tensors[n]]) for n in names}
            yield Columns({name: writable_values(schema[name], found[name]) for name in names})
