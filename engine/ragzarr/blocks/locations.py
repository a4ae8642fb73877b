"""From what a user names to a source or a target."""

import numbers
import os
import posixpath
import re
from typing import Any, NamedTuple

from ragzarr.blocks.arrays import Array, Indexed, Target
from ragzarr.blocks.folders import FolderTarget, open_folder
from ragzarr.blocks.grid import Shape
from ragzarr.blocks.hdf5 import DEFAULT, Hdf5Target, open_hdf5
from ragzarr.blocks.npy import NpyTarget, open_npy
from ragzarr.errors import ArgumentError, NotFoundError

# zarr takes half a second to import, so .zarrs is imported only for a job that needs it.

Options = dict[str, Any] | None

_HDF5 = re.compile(r"(.*?\.(?:h5|hdf5|hdf|he5|nc|mat))(?::(.*))?", re.IGNORECASE | re.DOTALL)


class Location(NamedTuple):
    path: str  # a URL, or a local path without links
    kind: str | None  # "npy", "hdf5" or "zarr", if the name tells
    dataset: str = ""

    @property
    def local(self) -> bool:
        return "://" not in self.path


def locate(name: Any) -> Location:
    if not isinstance(name, str | os.PathLike) or not (text := os.fsdecode(name)) or "\0" in text:
        raise ArgumentError(f"Expected a path or a URL, not {name!r:.80}.")
    text = re.sub(r"^(file|local)://", "", text)
    hdf5 = _HDF5.fullmatch(text)
    if re.match(r"[A-Za-z][\w+.:-]*://", text) and not (hdf5 and "://" not in hdf5[1]):
        if hdf5 or text.lower().endswith(".npy"):
            raise ArgumentError(f"{text}: HDF5 and .npy files must be local. A URL names Zarr.")
        return Location(text.rstrip("/"), "zarr")
    file, colon, dataset = text.rpartition(":/")
    if hdf5:
        file, dataset = hdf5[1], hdf5[2] or DEFAULT
    if hdf5 or (colon and os.path.isfile(os.path.expanduser(file))):
        dataset = posixpath.normpath("/" + dataset.lstrip("/"))
        if dataset == "/":
            raise ArgumentError(f"{text} names the root group. Name a dataset: {file}:{DEFAULT}.")
        return Location(_real(file), "hdf5", dataset)
    if text.lower().endswith(".npy"):
        return Location(_real(text), "npy")
    zarr = any(part.lower().endswith(".zarr") for part in os.path.normpath(text).split(os.sep))
    return Location(_real(text), "zarr" if zarr else None)


def _real(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))


def is_array(source: Any) -> bool:
    return all(hasattr(source, name) for name in ("shape", "dtype", "__getitem__"))


def open_source(source: Any, options: Options) -> Array:
    if is_array(source):
        if not all(isinstance(n, numbers.Integral) for n in source.shape):
            raise ArgumentError(f"The array has shape {source.shape}; every length must be known.")
        chunks = getattr(source, "chunks", None)
        regular = isinstance(chunks, tuple) and all(isinstance(n, int) for n in chunks)
        return Indexed(f"the {type(source).__name__} given", source, chunks if regular else None)
    place = locate(source)
    path = place.path
    if place.local and not os.path.exists(path):
        raise NotFoundError(f"{path} does not exist.")
    if place.local and not os.path.isdir(path):
        if place.kind == "hdf5":
            return open_hdf5(path, place.dataset)
        if place.kind == "npy":
            return open_npy(path)
        raise ArgumentError(f"{path} is not named as a .npy file or as HDF5 (file.h5:/data).")
    marks = ("zarr.json", ".zarray", ".zgroup")
    if place.local and not any(os.path.exists(os.path.join(path, mark)) for mark in marks):
        return open_folder(path)
    from ragzarr.blocks.store import Store
    from ragzarr.blocks.zarrs import open_zarr

    return open_zarr(Store(path, options))


def target_kind(place: Location, format: str | None) -> str:
    """One of "npy", "hdf5", "zarr", "npy-blocks" and "hdf5-blocks"."""
    if format not in (None, "hdf5", "npy", "zarr"):
        raise ArgumentError(f'format must be "hdf5", "npy" or "zarr", not {format!r}.')
    if place.kind is None or (place.kind == "zarr" and place.local and format):
        return "zarr" if format == "zarr" else f"{format or 'hdf5'}-blocks"
    if format not in (None, place.kind):
        raise ArgumentError(f'{place.path} is named as {place.kind}, but format is "{format}".')
    return place.kind


def open_target(
    place: Location,
    kind: str,
    like: Array,
    chunks: Shape | None,
    *,
    zstd: bool,
    overwrite: bool,
    options: Options,
) -> Target:
    if kind == "npy":
        return NpyTarget(place.path, like, overwrite)
    if kind == "hdf5":
        return Hdf5Target(place.path, place.dataset, like, chunks, overwrite)
    assert chunks is not None
    if kind == "zarr":
        from ragzarr.blocks.store import Store
        from ragzarr.blocks.zarrs import ZarrTarget

        return ZarrTarget(Store(place.path, options), like, chunks, zstd, overwrite)
    return FolderTarget(place.path, kind.removesuffix("-blocks"), like, chunks, overwrite)
