"""A dataset as .npy files of bounded size, with a manifest.

manifest.json           the schema, the attributes, and each tensor's files with their rows
label/00000.npy         a fixed tensor: its rows, stacked
image/00000.npy         a ragged tensor: its samples raveled, end to end
image/00000.shapes.npy  ...and their shapes
note/00000.present.npy  an optional tensor: False for None
"""

import io
import itertools
import json
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ragzarr._sizes import parse_size
from ragzarr.compute.progress import Progress, metered
from ragzarr.errors import ArgumentError, ExistsError, ReadOnlyError
from ragzarr.format.spec import Spec
from ragzarr.format.types import Array, Buffer, Shape, byte_view
from ragzarr.interop.files import Options, Path, folder_at, options_for
from ragzarr.interop.stored import (
    Exportable,
    Stored,
    windows,
)
from ragzarr.schema import fields
from ragzarr.storage.base import Storage

MANIFEST = "manifest.json"
FORMAT = "ragzarr-numpy-1"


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
