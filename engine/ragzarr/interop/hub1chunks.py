"""The arrays of a Hub 1.x dataset: Zarr v2 chunks, each name ending in the id of its commit."""

import collections
import io
import itertools
import math
import pickle
from dataclasses import dataclass
from typing import Any

import numcodecs
import numpy as np

from ragzarr._extras import require
from ragzarr.format.types import Array, Shape
from ragzarr.interop.files import File, SourceError, Tree, blaming, is_hidden

SIDECAR = "--dynamic--"
MAX_CHUNK_BYTES = 2**31
# Never looked up by id in numcodecs, where one of the codecs is pickle.
_CODECS = {"lz4": numcodecs.LZ4, "zstd": numcodecs.Zstd, "blosc": numcodecs.Blosc}


class _Inert:
    def __init__(self, *arguments: Any) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    """Builds the four types of a version.pkl, two of them as inert stand-ins. Imports nothing."""

    def find_class(self, module: str, name: str) -> Any:
        full = f"{module}.{name}"
        if full in ("hub.api.versioning.VersionNode", "datetime.datetime"):
            return type(name, (_Inert,), {})
        if full in ("collections.defaultdict", "builtins.set"):
            return set if name == "set" else collections.defaultdict
        raise ValueError(f"it asks for {full!r:.80}, and a pickle's code is never run")


def current_chunks(tree: Tree) -> dict[str, dict[str, str]]:
    """By folder and then by chunk, the key of the file that the head of master has."""
    versions: dict[str, set[str]] = collections.defaultdict(set)
    for key in tree.keys:
        if "/" in key and not is_hidden(key):
            folder, _, name = key.rpartition("/")
            name, _, commit = name.partition(":")
            versions[f"{folder}/{name}"].add(commit)
    history = sorted({commit for each in versions.values() for commit in each} - {""})
    if "version.pkl" in tree.keys:
        history, recorded = _history(tree.file("version.pkl"))
        # The record tells of files that are lost, and is silent on files that are stale.
        versions = {
            chunk: recorded.get(chunk, set()) | (versions.get(chunk, set()) & {""})
            for chunk in {*versions, *recorded}
        }
    elif len(history) > 1:
        raise SourceError(f"{tree.shown} has several versions, but its version.pkl is missing.")
    age = {commit: at for at, commit in enumerate([*history, ""])}
    found: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for chunk, commits in versions.items():
        if known := commits & age.keys():
            commit = min(known, key=age.__getitem__)
            folder, _, name = chunk.rpartition("/")
            found[folder][name] = f"{chunk}:{commit}" if commit else chunk
    return found


def _history(file: File) -> tuple[list[str], dict[str, set[str]]]:
    """Master's commits, newest first, and the commits that wrote each chunk."""
    with blaming(file.where):
        state = _Unpickler(io.BytesIO(file.read())).load()
        history: dict[str, None] = {}
        node = state["branch_node_map"]["master"]
        while node is not None:
            if node.commit_id in history:
                raise ValueError("its commits form a loop")
            history[node.commit_id] = None
            node = node.parent
        return list(history), {
            f"{tensor.strip('/')}/{chunk}": set(commits)
            for tensor, chunks in state["chunk_commit_map"].items()
            for chunk, commits in chunks.items()
        }


@dataclass
class HubArray:
    dtype: np.dtype[Any]
    row_shape: Shape
    chunks: Shape
    codec: str | None
    files: dict[str, File]

    @classmethod
    def parse(cls, document: dict[str, Any], files: dict[str, File]) -> "HubArray":
        """Raises NotImplementedError, with the reason, for an array that is not to be read."""
        dtype, codec = np.dtype(document["dtype"]), (document["compressor"] or {}).get("id")
        if dtype.hasobject or document.get("filters"):
            raise NotImplementedError("it holds pickled objects, and a pickle's code is never run")
        if codec not in (None, "png", *_CODECS):
            raise NotImplementedError(f"its compressor {codec!r:.40} is not one of Hub's")
        if document.get("order", "C") != "C" or document.get("fill_value"):
            raise NotImplementedError("it is not in C order with a fill value of 0")
        shape, chunks = tuple(map(int, document["shape"])), tuple(map(int, document["chunks"]))
        if len(chunks) != len(shape) or min(chunks) < 1 or min(shape) < 0:
            raise ValueError(f"chunks of {chunks} do not fit the shape {shape}")
        if math.prod(chunks) * dtype.itemsize > MAX_CHUNK_BYTES:
            raise NotImplementedError("its chunks are over the limit of 2 GiB")
        return cls(dtype, shape[1:], chunks, codec, files)

    def read(self, rows: range, shapes: list[Shape]) -> list[Array]:
        """Each row cropped to its shape. Decodes a chunk once, and holds one at a time."""
        samples = [np.zeros(shape, self.dtype) for shape in shapes]
        users = collections.defaultdict(list)
        for row, shape in zip(rows, shapes, strict=True):
            counts = (-(-size // edge) for size, edge in zip(shape, self.chunks[1:], strict=True))
            for place in itertools.product(*map(range, counts)):
                users[row // self.chunks[0], *place].append(row)
        for key, needing in users.items():
            if file := self.files.get(".".join(map(str, key))):  # an absent chunk is zeros
                chunk = self._decode(file)
                edges = zip(key[1:], self.chunks[1:], strict=True)
                window: Any = (*(slice(at * edge, (at + 1) * edge) for at, edge in edges), ...)
                for row in needing:
                    part = samples[row - rows.start][window]
                    part[...] = chunk[row % self.chunks[0]][tuple(map(slice, part.shape))]
        return samples

    def _decode(self, file: File) -> Array:
        with blaming(file.where):
            data = file.read()
            if self.codec == "png":
                return _from_pngs(data).astype(self.dtype).reshape(self.chunks)
            if self.codec is not None:
                data = _CODECS[self.codec]().decode(data)
            return np.frombuffer(data, self.dtype).reshape(self.chunks)


def _from_pngs(data: bytes) -> Array:
    msgpack, pillow = require("msgpack", "hub"), require("PIL.Image", "hub")
    items = msgpack.unpackb(data)[0]["items"]
    return np.stack(
        [
            np.asarray(pillow.open(io.BytesIO(item), formats=["PNG"]))
            for item in ([items] if isinstance(items, bytes) else items)
        ]
    )
