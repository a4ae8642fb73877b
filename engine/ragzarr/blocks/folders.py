"""Folders of block files named i_j_k.hdf5 or i_j_k.npy."""

import contextlib
import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from ragzarr.blocks import hdf5, npy
from ragzarr.blocks.arrays import Array, Data, Target, indexed_layout, reporting
from ragzarr.blocks.grid import Box, Layout, Shape, check_count, clip, indices, raw_layout
from ragzarr.blocks.npy import Header
from ragzarr.blocks.raw import read_box, write_at, write_box
from ragzarr.blocks.staging import check_folder, staged
from ragzarr.errors import ArgumentError, CorruptionError, DTypeError, NotFoundError, ShapeError

# Without the array's shape, a folder that has lost its last blocks would pass for a smaller array.
MANIFEST = ".blocks.json"
_BLOCK = re.compile(r"([0-9]+(?:_[0-9]+)*)\.(hdf5|h5|npy)")


def _file_name(index: Shape, suffix: str) -> str:
    return f"{'_'.join(map(str, index))}.{suffix}"


class _Folder(Array):
    """Reads blocks. `offsets` and `fortran` hold each one's header fields."""

    def __init__(self, path: str, suffix: str, dtype: Any, layout: Layout) -> None:
        super().__init__(path, dtype, layout)
        self.suffix = suffix
        self.offsets = np.zeros(layout.grid, dtype=np.int64)
        self.fortran = np.zeros(layout.grid, dtype=bool)
        self.names: dict[Shape, str] = {}  # only those spelled otherwise, such as 01_02.npy

    def block_name(self, index: Shape) -> str:
        return os.path.join(self.name, self.names.get(index) or _file_name(index, self.suffix))

    def read(self, index: Shape, inner: Box, out: Data, scratch: Data) -> None:
        path, offset = self.block_name(index), int(self.offsets[index])
        if offset < 0:
            with hdf5.open_dataset(path, hdf5.DEFAULT) as dataset:
                out[...] = dataset[inner]
            return
        block = self.layout.stored_shape(index)
        if self.fortran[index]:
            block, inner, out = block[::-1], inner[::-1], out.T
        with reporting(f"read {path}"):
            read_box(path, offset, block, inner, out, scratch[: self.layout.scratch])


def open_folder(path: str) -> Array:
    """Open a folder, having checked that every block is there with the right shape and dtype."""
    names, suffix = _list(path)
    manifest = _read_manifest(path)
    if manifest is None and not names:
        raise NotFoundError(
            f"{path} holds no Zarr array, and no block files such as 0_0_0.hdf5 or 0_0_0.npy."
        )
    suffix = suffix or (manifest or {}).get("format", "npy")
    if manifest:
        shape, chunks, dtype = manifest["shape"], manifest["block_shape"], manifest["dtype"]
        _check_grid(path, names, suffix, raw_layout(shape, chunks, 1).grid)
    else:
        axes = Counter(map(len, names)).most_common(1)[0][0]
        grid = tuple(1 + max(i[k] for i in names if len(i) == axes) for k in range(axes))
        _check_grid(path, names, suffix, grid)
    read_header = npy.read_header if suffix == "npy" else hdf5.read_header
    known: dict[Header, Header] = {}  # blocks are many, and their headers few
    headers = {}
    for index in sorted(names):
        header = read_header(os.path.join(path, names[index]))
        headers[index] = known.setdefault(header, header)
    if not manifest:
        shape, chunks, dtype = _infer(headers, grid)
    folder = _assemble(path, suffix, names, headers, raw_layout(shape, chunks, 1), dtype)
    folder.attrs = manifest["attributes"] if manifest else {}
    return folder


def _list(path: str) -> tuple[dict[Shape, str], str | None]:
    names: dict[Shape, str] = {}
    suffix = first = None
    with reporting(f"list {path}"):
        listing = sorted(os.listdir(path))
    for name in listing:
        if match := _BLOCK.fullmatch(name):
            index = tuple(map(int, match[1].split("_")))
            suffix, first = suffix or match[2], first or name
            if index in names or match[2] != suffix:
                raise CorruptionError(
                    f"{path} holds blocks of two arrays: {names.get(index, first)} and {name}."
                )
            names[index] = name
    return names, suffix


def _read_manifest(path: str) -> dict[str, Any] | None:
    file = os.path.join(path, MANIFEST)
    if not os.path.exists(file):
        return None
    with reporting(f"read {file}"), open(file, "rb") as stream:
        try:
            manifest: dict[str, Any] = json.load(stream)
            shape, chunks = tuple(manifest["shape"]), tuple(manifest["block_shape"])
            for n, chunk in zip(shape, chunks, strict=True):
                if type(n) is not int or type(chunk) is not int or n < 0 or chunk < 1:
                    raise ValueError(f"shape {shape} in blocks of {chunks}")
            dtype = np.dtype(manifest["dtype"])
            attributes = dict(manifest["attributes"])
        except (ValueError, KeyError, TypeError) as error:
            raise CorruptionError(
                f"{file} is damaged ({error!r}). Without it, the blocks alone give the shape."
            ) from error
    manifest.update(shape=shape, block_shape=chunks, dtype=dtype, attributes=attributes)
    return manifest


def _check_grid(path: str, names: dict[Shape, str], suffix: str, grid: Shape) -> None:
    for index, name in names.items():
        if len(index) != len(grid) or any(i >= n for i, n in zip(index, grid, strict=True)):
            raise ShapeError(f"{os.path.join(path, name)} lies outside the grid of {grid} blocks.")
    if missing := math.prod(grid) - len(names):
        first = next(index for index in indices(grid) if index not in names)
        raise CorruptionError(
            f"The block {os.path.join(path, _file_name(first, suffix))} is missing"
            + (f", and {missing - 1} more" if missing > 1 else "")
            + f" of the grid of {grid}."
        )


def _infer(headers: dict[Shape, Header], grid: Shape) -> tuple[Shape, Shape, Any]:
    """The shape, block shape and dtype that most blocks agree on, so that the odd one is blamed."""
    shape, chunks = [], []
    for axis, count in enumerate(grid):
        inner: Counter[int] = Counter()
        last: Counter[int] = Counter()
        for index, header in headers.items():
            if len(header.shape) == len(grid):
                (last if index[axis] == count - 1 else inner)[header.shape[axis]] += 1
        chunk = max(max(inner or last, key=(inner or last).__getitem__, default=1), 1)
        chunks.append(chunk)
        edge = max(last, key=last.__getitem__, default=chunk)
        shape.append((count - 1) * chunk + max(min(edge, chunk), 1))
    dtype = Counter(header.dtype for header in headers.values()).most_common(1)[0][0]
    return tuple(shape), tuple(chunks), dtype


def _assemble(
    path: str,
    suffix: str,
    names: dict[Shape, str],
    headers: dict[Shape, Header],
    grid: Layout,
    dtype: Any,
) -> _Folder:
    dtypes = Counter(header.dtype for header in headers.values())
    if dtypes:  # the manifest's dtype has no field names or enum labels
        common = dtypes.most_common(1)[0][0]
        dtype = next((each for each in dtypes if each.str == np.dtype(dtype).str), common)
    for index, header in headers.items():
        file, expected = os.path.join(path, names[index]), grid.stored_shape(index)
        if header.shape != expected:
            raise ShapeError(f"The block {file} has shape {header.shape}, not {expected}.")
        if header.dtype != dtype:
            raise DTypeError(f"The block {file} has dtype {header.dtype}, not {dtype}.")
    fortran = 2 * sum(header.fortran for header in headers.values()) > len(headers)
    layout = raw_layout(grid.shape, grid.chunks, dtype.itemsize, fortran=fortran)
    if any(header.offset < 0 for header in headers.values()):
        decoded = indexed_layout(grid.shape, grid.chunks, dtype.itemsize)
        layout = replace(decoded, scratch=layout.scratch, padded=False)
    folder = _Folder(path, suffix, dtype, layout)
    for index, header in headers.items():
        folder.offsets[index], folder.fortran[index] = header.offset, header.fortran
        if names[index] != _file_name(index, suffix):
            folder.names[index] = names[index]
    return folder


class _NewFolder(Array):
    """Writes blocks. `frames` has the bytes before and after the data, for each block shape."""

    def __init__(self, name: str, dtype: Any, layout: Layout, path: str, suffix: str) -> None:
        super().__init__(name, dtype, layout)
        self._path, self._suffix = path, suffix
        self.frames: dict[Shape, tuple[bytes, bytes]] = {}

    def write(self, index: Shape, inner: Box, data: Data, scratch: Data) -> None:
        name, block = _file_name(index, self._suffix), self.layout.stored_shape(index)
        head, tail = self.frames[block]
        with reporting(f"write {os.path.join(self.name, name)}"):
            # Not truncated: another worker may be filling another part of the block.
            fd = os.open(os.path.join(self._path, name), os.O_CREAT | os.O_WRONLY, 0o666)
            try:
                if not any(s.start for s in inner):
                    write_at(fd, head, 0)
                    write_at(fd, tail, len(head) + math.prod(block) * data.itemsize)
                write_box(fd, len(head), block, inner, data, scratch[: self.layout.scratch])
            finally:
                os.close(fd)


class FolderTarget(Target):
    def __init__(self, path: str, suffix: str, like: Array, chunks: Shape, overwrite: bool) -> None:
        shape = like.layout.shape
        if not shape:
            raise ArgumentError(f"{like.name} has no axes, so its block would have no name.")
        if suffix == "hdf5":
            hdf5.check_storable(shape, like.dtype)
        self._path, self._suffix, self._like, self._overwrite = path, suffix, like, overwrite
        self.layout = raw_layout(shape, clip(chunks, shape), like.dtype.itemsize)
        check_count(self.layout)
        self._check()

    def _check(self) -> None:
        def belongs(name: str) -> bool:
            return name == MANIFEST or bool(_BLOCK.fullmatch(name))

        check_folder(self._path, self._overwrite, belongs, "a folder of blocks")

    @contextlib.contextmanager
    def create(self) -> Iterator[tuple[Array, str]]:
        layout, dtype = self.layout, self._like.dtype
        manifest = {
            "shape": layout.shape,
            "block_shape": layout.chunks,
            "dtype": dtype.str,
            "format": self._suffix,
            "attributes": self._like.attrs,
        }
        with staged(self._path, self._check) as (new, folder):
            array = _NewFolder(self._path, dtype, layout, new, self._suffix)
            with reporting(f"write {self._path}"):
                os.mkdir(new)
                with open(os.path.join(new, MANIFEST), "x", encoding="utf-8") as file:
                    json.dump(manifest, file)
                corners = product(*({0, n - 1} if n else () for n in layout.grid))
                for shape in set(map(layout.stored_shape, corners)):
                    if self._suffix == "npy":
                        array.frames[shape] = npy.make_header(shape, dtype), b""
                    else:
                        array.frames[shape] = hdf5.make_frame(shape, dtype, folder)
            yield array, folder
