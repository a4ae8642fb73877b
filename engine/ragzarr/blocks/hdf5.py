"""HDF5 datasets. h5py handles the metadata, and the data too where it is not plain bytes."""

import contextlib
import functools
import json
import math
import os
import posixpath
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from ragzarr._extras import require
from ragzarr.blocks.arrays import Array, Data, Indexed, Target, reporting
from ragzarr.blocks.grid import Layout, Shape, check_count, clip, raw_layout
from ragzarr.blocks.npy import Header
from ragzarr.blocks.raw import RawArray
from ragzarr.blocks.staging import exists_error, staged, sync, workshop
from ragzarr.errors import ArgumentError, CorruptionError, DTypeError, ExistsError, NotFoundError

DEFAULT = "/data"


def _h5py() -> Any:
    return require("h5py", "hdf5")


def _open(path: str) -> Any:
    try:
        file = _h5py().File(path, "r", rdcc_nbytes=0)  # each chunk is asked for once
    except OSError as error:
        if error.errno is None and os.path.isfile(path):
            raise CorruptionError(f"{path} is not an HDF5 file, or is damaged: {error}") from error
        raise
    return file


@contextlib.contextmanager
def open_dataset(path: str, name: str) -> Iterator[Any]:
    with reporting(f"read {path}"), _open(path) as file:
        dataset = file.get(name)
        if not isinstance(dataset, _h5py().Dataset) or dataset.shape is None:
            raise NotFoundError(
                f"{path} has no array {name}. Its top level holds: {', '.join(list(file)[:10])}."
            )
        dataset.flush()  # if the caller has it open for writing, HDF5 may be holding changes back
        yield dataset


def _is_plain(dataset: Any) -> bool:
    """Whether the file holds the elements just as NumPy lays them out."""
    options = dataset.id.get_create_plist()
    return bool(
        not (options.get_nfilters() or options.get_external_count() or dataset.dtype.hasobject)
        and not dataset.file.userblock_size
        and dataset.id.get_type() == _h5py().h5t.py_create(dataset.dtype, logical=True)
    )


def read_header(path: str) -> Header:
    """Describe the block in the file `path`."""
    with open_dataset(path, DEFAULT) as dataset:
        here = dataset.file.filename == path  # not behind an external link
        offset = dataset.id.get_offset() if here and _is_plain(dataset) else None
        return Header(dataset.shape, dataset.dtype, -1 if offset is None else offset)


def _offsets(dataset: Any, layout: Layout) -> Data | int | None:
    """Where the blocks start, if all of them are stored."""
    if dataset.chunks is None:
        offset: int | None = dataset.id.get_offset()
        return offset
    offsets = np.full(layout.grid, -1, dtype=np.int64)

    def note(chunk: Any) -> None:
        index = tuple(n // c for n, c in zip(chunk.chunk_offset, layout.chunks, strict=True))
        offsets[index] = chunk.byte_offset

    dataset.id.chunk_iter(note)
    return None if (offsets < 0).any() else offsets


def layout_of(shape: Shape, chunks: Shape | None, itemsize: int) -> Layout:
    return raw_layout(shape, chunks, itemsize, padded=chunks is not None)


def open_hdf5(path: str, name: str) -> Array:
    label = f"{path}:{name}"
    with open_dataset(path, name) as dataset:
        layout = layout_of(dataset.shape, dataset.chunks, dataset.dtype.itemsize)
        full = dataset.id.get_storage_size() >= layout.nbytes
        offsets = _offsets(dataset, layout) if full and _is_plain(dataset) else None
        array: Array
        if offsets is None:
            array = _Filtered(label, dataset, path, name)
        else:
            holder = os.path.abspath(dataset.file.filename)
            array = RawArray(label, dataset.dtype, layout, holder, offsets)
        for key in dataset.attrs:
            with contextlib.suppress(TypeError, ValueError, OSError):  # references, for one
                array.attrs[key] = json.loads(json.dumps(dataset.attrs[key], default=_to_json))
        return array


def _to_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, np.ndarray | np.generic) and value.dtype.char not in "gG":
        return value.tolist()
    raise TypeError(value)


class _Filtered(Indexed):
    """A dataset that is compressed, virtual or partly unwritten."""

    _opening = threading.Lock()

    def __init__(self, label: str, dataset: Any, path: str, name: str) -> None:
        super().__init__(label, dataset, dataset.chunks)
        self._place = path, name
        self._file = self._array = None

    def array(self) -> Any:
        with self._opening:
            if self._file is None:
                self._file = file = _open(self._place[0])
                self._array = file[self._place[1]]
        return self._array

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = self._array = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_file": None, "_array": None}


def check_storable(shape: Shape, dtype: np.dtype[Any]) -> None:
    if len(shape) > 32:
        raise ArgumentError(f"HDF5 holds up to 32 axes, not {len(shape)}. Use .npy or Zarr.")
    try:
        _h5py().h5t.py_create(dtype, logical=True)
    except TypeError as error:
        raise DTypeError(f"HDF5 cannot hold the dtype {dtype}. Use .npy or Zarr.") from error


def _allocate(file: Any, name: str, shape: Shape, dtype: Any, chunks: Shape | None) -> Any:
    """Make a dataset whose space is set aside but not written."""
    h5py = _h5py()
    options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    # Tracking the order of attributes also lets one exceed 64 kB.
    create = functools.partial(file.create_dataset, name, shape, dtype, track_order=True)
    if not shape:  # h5py ignores the options of a scalar
        return create(data=np.zeros((), dtype))
    return create(chunks=chunks, dcpl=options, fill_time="never")


def make_frame(shape: Shape, dtype: np.dtype[Any], folder: str) -> tuple[bytes, bytes]:
    """The bytes before and after the data in the file of any block of this shape."""
    path = os.path.join(folder, "frame")
    with _h5py().File(path, "w") as file:
        offset = _allocate(file, DEFAULT, shape, dtype, None).id.get_offset()
    with open(path, "rb") as file:
        head = file.read(offset)
        file.seek(offset + math.prod(shape) * dtype.itemsize)
        return head, file.read()


class Hdf5Target(Target):
    """A dataset in a new file, or in an existing one whose other contents stay."""

    def __init__(
        self, path: str, name: str, like: Array, chunks: Shape | None, overwrite: bool
    ) -> None:
        shape = like.layout.shape
        check_storable(shape, like.dtype)
        self._path, self._name, self._like, self._overwrite = path, name, like, overwrite
        self._label = f"{path}:{name}"
        self._chunks = clip(chunks, shape) if chunks and like.layout.nbytes else None
        self.layout = layout_of(shape, self._chunks, like.dtype.itemsize)
        check_count(self.layout)
        if self._chunks and math.prod(self._chunks) * like.dtype.itemsize >= 1 << 32:
            raise ArgumentError(f"An HDF5 chunk must be under 4 GiB, and {self._chunks} is not.")
        if os.path.exists(path):
            with reporting(f"read {path}"):
                if not _h5py().is_hdf5(path):
                    raise ExistsError(f"{path} is not an HDF5 file, and is never replaced by one.")
                with _open(path) as file:
                    self._check(file)

    def _check(self, file: Any) -> None:
        if file.userblock_size and self._chunks:
            raise ArgumentError(
                f"{self._path} has a user block, and HDF5 releases disagree on where the chunks "
                "of such a file lie. Write a new file."
            )
        if self._name not in file:
            return
        if not isinstance(file.get(self._name), _h5py().Dataset):
            raise ExistsError(f"{self._label} is a group, and is never replaced by an array.")
        if not self._overwrite:
            raise exists_error(self._label)

    def _check_absent(self) -> None:
        if os.path.exists(self._path):
            raise ExistsError(f"{self._path} appeared while the job ran, and was left as it is.")

    @contextlib.contextmanager
    def create(self) -> Iterator[tuple[Array, str]]:
        if not os.path.exists(self._path):
            with staged(self._path, self._check_absent) as (new, folder):
                yield self._start(new, self._name), folder
            return
        parent, leaf = posixpath.split(self._name)
        hidden = posixpath.join(parent, f".{leaf}.partial")
        with workshop(self._path) as folder:
            try:
                yield self._start(self._path, hidden), folder
                with reporting(f"finish {self._label}"):
                    sync(self._path)
                    with _h5py().File(self._path, "r+") as file:
                        self._check(file)
                        try:
                            if self._name in file:
                                del file[self._name]
                        finally:  # Ctrl-C just here must not cost both arrays
                            file.move(hidden, self._name)
            except BaseException:
                with contextlib.suppress(OSError, KeyError), _h5py().File(self._path, "r+") as file:
                    del file[hidden]
                raise

    def _start(self, path: str, name: str) -> Array:
        """Lay the dataset out and close the file: a kill from then on cannot damage it."""
        like = self._like
        with reporting(f"write {self._label}"), _h5py().File(path, "a") as file:
            if name in file:  # left by a killed job
                del file[name]
            dataset = _allocate(file, name, self.layout.shape, like.dtype, self._chunks)
            for key, value in like.attrs.items():
                try:
                    dataset.attrs[key] = value
                except (TypeError, ValueError):  # HDF5 has no form for a dict or None
                    dataset.attrs[key] = json.dumps(value)
            offsets = _offsets(dataset, self.layout) if self.layout.nbytes else 0
        assert offsets is not None  # allocated early
        return RawArray(self._label, like.dtype, self.layout, path, offsets)
