"""Zarr arrays at any URL.

zarr-python reads and writes the metadata. Chunks that are plain or zstd go straight between the
store and a scratch buffer, which is faster and holds a known amount of memory; zarr-python decodes
every other kind.
"""

import contextlib
import json
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import zarr
import zstandard
from zarr.buffer import default_buffer_prototype
from zarr.codecs import ZstdCodec
from zarr.storage import FsspecStore, LocalStore, MemoryStore

from ragzarr.blocks.arrays import Array, Data, Indexed, Target, zarr_layout
from ragzarr.blocks.grid import Box, Shape
from ragzarr.blocks.staging import check_folder, exists_error, foreign_error, staged
from ragzarr.blocks.store import Store
from ragzarr.errors import CorruptionError, DTypeError, ExistsError, NotFoundError

# On numeric arrays level 3 took up to four times as long, for up to 7% fewer bytes.
LEVEL = 1

_METADATA = ("zarr.json", ".zarray")
_KEY = re.compile(r"zarr\.json|\.zarray|\.zattrs|(c|[0-9]+)([./][0-9]+)*")


class _Chunks(Array):
    """An array whose chunks are C-ordered bytes of dtype `stored`, perhaps under zstd."""

    def __init__(
        self, name: str, store: Store, array: Any, stored: Any, zstd: bool, writing: bool = False
    ) -> None:
        layout = zarr_layout(
            array.shape,
            array.chunks,
            stored.itemsize,
            zstd=zstd,
            local=store.local,
            writing=writing,
        )
        super().__init__(name, array.dtype, layout)
        self._store, self._stored, self._zstd = store, stored, zstd
        self._key = array.metadata.encode_chunk_key
        self._fill = np.zeros((), stored)
        if array.fill_value is not None:
            self._fill[...] = array.fill_value

    def block_name(self, index: Shape) -> str:
        return f"{self.name}/{self._key(index)}"

    def read(self, index: Shape, inner: Box, out: Data, scratch: Data) -> None:
        data: Any = self._store.get(self._key(index))
        if data is None:  # Zarr leaves out chunks that hold only the fill value
            out[...] = self._fill
            return
        size, expected = len(data), self.layout.scratch
        if self._zstd:
            decoder = zstandard.ZstdDecompressor()
            try:
                with decoder.stream_reader(data, len(data) or 1, True) as reader:
                    data, size = scratch[:expected], 0
                    while size < expected and (count := reader.readinto(data[size:].data)):
                        size += count
                    size += len(reader.read(1))
            except zstandard.ZstdError as error:
                raise CorruptionError(f"{self.block_name(index)} is damaged: {error}") from error
        if size != expected:
            raise CorruptionError(
                f"{self.block_name(index)} is damaged: it does not hold the {expected} bytes of a "
                "chunk."
            )
        out[...] = np.ndarray(self.layout.chunks, self._stored, data)[inner]

    def write(self, index: Shape, inner: Box, data: Data, scratch: Data) -> None:
        chunk = np.ndarray(self.layout.chunks, self._stored, scratch)
        if data.shape != chunk.shape:
            chunk[...] = self._fill
        chunk[inner] = data
        plain = scratch[: chunk.nbytes].data
        encoded = zstandard.ZstdCompressor(LEVEL).compress(plain) if self._zstd else plain
        self._store.put(self._key(index), encoded)


class _Decoded(Indexed):
    """An array that zarr-python reads."""

    _opening = threading.Lock()

    def __init__(self, store: Store, array: Any) -> None:
        super().__init__(store.url, array, array.chunks)
        self._store, self._format, self._array = store, array.metadata.zarr_format, None

    def array(self) -> Any:
        with self._opening:
            if self._array is None:
                url, options = self._store.url, self._store.options
                store = (
                    LocalStore(url, read_only=True)
                    if self._store.local
                    else FsspecStore.from_url(url, options, read_only=True)
                )
                self._array = zarr.open_array(store, mode="r", zarr_format=self._format)
        return self._array

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_array": None}


def _in_memory(documents: dict[str, Any]) -> Any:
    buffer = default_buffer_prototype().buffer
    store = MemoryStore({key: buffer.from_bytes(data) for key, data in documents.items() if data})
    return zarr.open_array(store, mode="r")


def _direct(document: dict[str, Any], dtype: np.dtype[Any]) -> tuple[Any, bool] | None:
    """(stored dtype, whether under zstd), if `_Chunks` can read the array."""
    if document["zarr_format"] == 2:
        codec = (document.get("compressor") or {}).get("id")
        simple = document["order"] == "C" and not document.get("filters")
        return (dtype, codec == "zstd") if simple and codec in (None, "zstd") else None
    codecs = [c if isinstance(c, dict) else {"name": c} for c in document["codecs"]]
    names = [codec["name"] for codec in codecs]
    if names not in (["bytes"], ["bytes", "zstd"]) or dtype.kind not in "biufc":
        return None
    big = codecs[0].get("configuration", {}).get("endian") == "big"
    return dtype.newbyteorder(">" if big else "<"), len(names) == 2


def open_zarr(store: Store) -> Array:
    for key in _METADATA:
        if (text := store.get(key)) is not None:
            break
    else:
        raise NotFoundError(f"There is no Zarr array at {store.url}.")
    documents = {key: text, ".zattrs": store.get(".zattrs") if key == ".zarray" else None}
    try:
        document = json.loads(text)
        if document.get("node_type") == "group":
            raise NotFoundError(f"{store.url} is a Zarr group. Name one of the arrays in it.")
        parsed = _in_memory(documents)
        parsed.chunks  # noqa: B018 (raises for an irregular grid)
    except (ValueError, TypeError, KeyError, AttributeError, NotImplementedError) as error:
        raise CorruptionError(f"{store.url}/{key} cannot be read as an array: {error}") from error
    direct = _direct(document, parsed.dtype)
    array = _Chunks(store.url, store, parsed, *direct) if direct else _Decoded(store, parsed)
    array.attrs = dict(parsed.attrs)
    array.zarr_options = {
        "fill_value": parsed.fill_value,
        "dimension_names": document.get("dimension_names"),
    }
    return array


def _separator(metadata: bytes | None) -> str | None:
    """What follows the "c" in the chunk keys of an array, if it has such keys."""
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
        encoding = json.loads(metadata or b"")["chunk_key_encoding"]
        encoding = {"name": encoding} if isinstance(encoding, str) else encoding
        if encoding["name"] == "default":
            return str(encoding.get("configuration", {}).get("separator", "/"))
    return None


class ZarrTarget(Target):
    """A Zarr v3 array. Its zarr.json is written last."""

    def __init__(
        self, store: Store, like: Array, chunks: Shape, zstd: bool, overwrite: bool
    ) -> None:
        self._store, self._like, self._chunks = store, like, chunks
        self._zstd, self._overwrite = zstd, overwrite
        self._check()
        self.layout = self._array(store, "/")[0].layout

    def _array(self, store: Store, separator: Any) -> tuple[Array, bytes]:
        like, documents = self._like, dict[str, Any]()
        stored = like.dtype.newbyteorder("<")
        try:
            array = zarr.create_array(
                MemoryStore(documents),
                shape=like.layout.shape,
                dtype=stored,
                chunks=self._chunks,
                compressors=ZstdCodec(level=LEVEL) if self._zstd else None,
                chunk_key_encoding={"name": "default", "separator": separator},
                attributes=like.attrs,
                zarr_format=3,
                **like.zarr_options,
            )
        except (ValueError, TypeError) as error:
            raise DTypeError(f"Zarr cannot hold {like.name} ({like.dtype}): {error}") from error
        chunks = _Chunks(self._store.url, store, array, stored, self._zstd, writing=True)
        return chunks, documents["zarr.json"].to_bytes()

    def _check(self) -> list[str]:
        """Refuse what may not be replaced. Returns a bucket's present keys."""
        store, kind = self._store, "a Zarr array"
        if store.local and not os.path.isdir(store.root):
            check_folder(store.root, self._overwrite, bool, kind)
            return []
        with contextlib.suppress(ValueError, AttributeError):
            if json.loads(store.get("zarr.json") or b"").get("node_type") == "group":
                raise ExistsError(f"{store.url} is a Zarr group, and is never replaced.")
        keys = store.listing()
        # Files named 1, 2 and 3 are chunks only if there is metadata to say so.
        described = any(key in keys for key in _METADATA)

        def belongs(key: str) -> bool:
            return bool(_KEY.fullmatch(key)) and (described or (key[0] == "c" and not store.local))

        if store.local:
            check_folder(store.root, self._overwrite, belongs, kind)
        elif foreign := [key for key in keys if not belongs(key)]:
            raise foreign_error(store.url, foreign[0] or "an object of that name", kind)
        elif keys and not self._overwrite:
            raise exists_error(store.url if described else f"An unfinished array at {store.url}")
        return keys

    @contextlib.contextmanager
    def create(self) -> Iterator[tuple[Array, str | None]]:
        if not self._store.local:
            with self._in_bucket() as array:
                yield array, None
            return
        with staged(self._store.root, self._check) as (new, folder):
            store = Store(new)
            array, metadata = self._array(store, "/")
            yield array, folder
            store.put("zarr.json", metadata)

    @contextlib.contextmanager
    def _in_bucket(self) -> Iterator[Array]:
        """A bucket cannot rename. To leave an old array whole until the new zarr.json replaces it,
        the new chunks take whichever of Zarr's two spellings is free: c/0/0 or c.0.0."""
        store = self._store
        keys = self._check()
        separator = "." if _separator(store.get("zarr.json")) == "/" else "/"
        array, metadata = self._array(store, separator)

        def ours(key: str) -> bool:
            return key.startswith(f"c{separator}")

        store.delete([key for key in keys if ours(key)])
        try:
            yield array
        except BaseException:
            with contextlib.suppress(OSError):
                store.delete([key for key in store.listing() if ours(key)])
            raise
        store.put("zarr.json", metadata)
        written = {"zarr.json"} if self.layout.shape else {"zarr.json", "c"}
        store.delete([key for key in keys if not ours(key) and key not in written])
