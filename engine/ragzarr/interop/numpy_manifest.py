"""The way back from `to_numpy`: a folder of .npy files, read by its manifest."""

import bisect
import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ragzarr.compute.steps import Columns
from ragzarr.format.spec import Spec
from ragzarr.format.types import Shape
from ragzarr.interop import jsontext
from ragzarr.interop.files import SourceError, Tree, blaming
from ragzarr.interop.npyfiles import NpyArray, aligned, arrays_in
from ragzarr.interop.numpy_export import FORMAT, MANIFEST
from ragzarr.interop.source import Skips, Source, without
from ragzarr.interop.stored import (
    BLOCK_BYTES,
    as_files,
    writable_values,
)
from ragzarr.schema import fields
from ragzarr.schema.catalog import Catalog
from ragzarr.tensor import transfer

_ITEM_BYTES = 64 * 2**20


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
    if MANIFEST not in tree.keys:
        return None
    file = tree.file(MANIFEST)
    text = file.read().replace(b"\0", b"")
    if not text and any(key.endswith("/00000.shapes.npy") for key in tree.keys):
        raise SourceError(f"{file.where} is empty, and the export cannot be read without it.")
    return jsontext.load(file) if b'"ragzarr-numpy' in text else None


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
