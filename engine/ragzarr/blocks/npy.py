""".npy files."""

import contextlib
import io
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ragzarr.blocks.arrays import Array, Target, reporting
from ragzarr.blocks.grid import Shape, raw_layout
from ragzarr.blocks.raw import RawArray
from ragzarr.blocks.staging import exists_error, staged
from ragzarr.errors import CorruptionError, DTypeError, ExistsError


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    offset: int  # of the plain bytes; -1 if only a library can read them
    fortran: bool = False


def read_header(path: str) -> Header:
    with reporting(f"read {path}"), open(path, "rb") as file:
        try:
            version = np.lib.format.read_magic(file)
            if version == (1, 0):
                shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
            elif version == (2, 0):
                shape, fortran, dtype = np.lib.format.read_array_header_2_0(file)
            else:  # NumPy has no public reader for later headers; a map reads no data
                view = np.load(path, mmap_mode="r")
                return Header(view.shape, view.dtype, view.offset, np.isfortran(view))
        except (ValueError, EOFError) as error:
            raise CorruptionError(f"{path} is not a .npy file, or is damaged: {error}") from error
        size, needed = os.fstat(file.fileno()).st_size, math.prod(shape) * dtype.itemsize
        if min(shape, default=0) < 0 or (size - file.tell() < needed and not dtype.hasobject):
            raise CorruptionError(
                f"{path} is cut short: shape {shape} of {dtype} takes {needed} bytes, "
                f"and it has {size - file.tell()}."
            )
        return Header(shape, dtype, file.tell(), fortran)


def make_header(shape: Shape, dtype: np.dtype[Any]) -> bytes:
    plain = np.lib.format.drop_metadata(dtype)  # h5py's notes, which .npy cannot hold
    fields = {"descr": np.lib.format.dtype_to_descr(plain), "fortran_order": False, "shape": shape}
    header = io.BytesIO()
    try:
        np.lib.format.write_array_header_1_0(header, fields)
    except ValueError as error:
        raise DTypeError(f"The dtype {dtype} does not fit a .npy header: {error}") from error
    return header.getvalue()


def open_npy(path: str) -> Array:
    shape, dtype, offset, fortran = read_header(path)
    layout = raw_layout(shape, None, dtype.itemsize, fortran=fortran)
    return RawArray(path, dtype, layout, path, offset)


class NpyTarget(Target):
    def __init__(self, path: str, like: Array, overwrite: bool) -> None:
        self._path, self._dtype, self._overwrite = path, like.dtype, overwrite
        self.layout = raw_layout(like.layout.shape, None, like.dtype.itemsize)
        self._header = make_header(self.layout.shape, like.dtype)
        self._check()

    def _check(self) -> None:
        if os.path.isdir(self._path):
            raise ExistsError(f"{self._path} is a folder, and is never replaced by a file.")
        if os.path.exists(self._path) and not self._overwrite:
            raise exists_error(self._path)

    @contextlib.contextmanager
    def create(self) -> Iterator[tuple[Array, str]]:
        with staged(self._path, self._check) as (new, folder):
            with reporting(f"write {self._path}"), open(new, "xb") as file:
                file.write(self._header)
                file.truncate(len(self._header) + self.layout.nbytes)
            yield RawArray(self._path, self._dtype, self.layout, new, len(self._header)), folder
