"""The state of a dataset at one commit. All of its Zarr metadata follows from this."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ragzarr.format import keys, strictjson
from ragzarr.format.grid import tile_counts
from ragzarr.format.layout import Layout, choose_layout, sidecar_layout
from ragzarr.format.ranges import Ranges
from ragzarr.format.spec import MAX_SHARD_ROWS, MAX_SIZE, Spec, checked_tile, whole_number
from ragzarr.format.types import Shape, ShardKey


@dataclass(frozen=True)
class ArrayMeta:
    """One Zarr array of shape `(rows, *row_shape)`."""

    path: str
    dtype: np.dtype[Any]
    row_shape: Shape
    layout: Layout
    compression: str | None
    # Which shards exist, by `shard_number`. None for ragged data, where the sidecar tells.
    stored: Ranges | None

    @property
    def slots(self) -> int:
        return self.layout.shard_rows // self.layout.chunk_rows

    @property
    def dense(self) -> bool:
        """Whether a chunk is a block of whole rows, and not a tile of one row."""
        return self.layout.chunk_rows > 1 or not self.row_shape

    @cached_property
    def grid(self) -> Shape:
        return tile_counts(self.row_shape, self.layout.tile)

    def shard_number(self, key: ShardKey) -> int:
        """The shard's position in C order, which never changes for a fixed array."""
        number = key[0]
        for at, count in zip(key[1:], self.grid, strict=True):
            number = number * count + at
        return number

    def shard_key(self, number: int) -> ShardKey:
        place: Shape = ()
        for count in reversed(self.grid):
            number, at = divmod(number, count)
            place = (at, *place)
        return (number, *place)


@dataclass(frozen=True)
class TensorMeta:
    spec: Spec
    id: str  # changes when the tensor's stored shards are replaced as a whole
    bound: Shape  # the data array's shape after the rows
    layout: Layout
    settled: bool  # until samples are stored, the layout is a guess
    stored: dict[str, Ranges] = field(default_factory=dict)  # by array, for the fixed ones

    @classmethod
    def new(cls, spec: Spec) -> "TensorMeta":
        bound = tuple(limit or 0 for limit in spec.limits)
        return cls(spec, keys.new_id(), bound, choose_layout(spec), settled=not spec.ragged)

    def arrays(self, name: str) -> dict[str, ArrayMeta]:
        spec = self.spec
        found = {keys.DATA: (spec.dtype, self.bound, self.layout, spec.compression)}
        if spec.ragged:
            axes = (len(spec.shape),)
            found[keys.SHAPES] = (np.dtype("<i8"), axes, sidecar_layout(axes), "zstd")
        if spec.optional:
            found[keys.PRESENT] = (np.dtype(bool), (), sidecar_layout(()), "zstd")
        return {
            kind: ArrayMeta(
                f"{name}/{kind}",
                *parts,
                None if spec.ragged and kind == keys.DATA else self.stored.get(kind, Ranges()),
            )
            for kind, parts in found.items()
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "spec": self.spec.to_json(),
            "id": self.id,
            "bound": self.bound,
            "layout": vars(self.layout),
            "settled": self.settled,
            "stored": {kind: ranges.to_json() for kind, ranges in self.stored.items()},
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "TensorMeta":
        spec = Spec(**document["spec"])
        bound = tuple(whole_number("A bound", size, 0, MAX_SIZE) for size in document["bound"])
        if any(limit not in (None, size) for limit, size in zip(spec.limits, bound, strict=True)):
            raise ValueError(f"the bound {bound} contradicts {spec}")
        stored = {kind: Ranges.from_json(pairs) for kind, pairs in document["stored"].items()}
        layout = _parse_layout(document["layout"], spec)
        return cls(spec, keys.check_id(document["id"]), bound, layout, document["settled"], stored)


def _parse_layout(document: dict[str, Any], spec: Spec) -> Layout:
    shard_rows = whole_number("shard_rows", document["shard_rows"], 1, MAX_SHARD_ROWS)
    chunk_rows = whole_number("chunk_rows", document["chunk_rows"], 1, shard_rows)
    tile = checked_tile(document["tile"], len(spec.shape), chunk_rows * spec.dtype.itemsize)
    if shard_rows % chunk_rows or (chunk_rows > 1 and tile != spec.shape):
        raise ValueError(f"chunks of {chunk_rows} rows do not fit {spec}")
    return Layout(tile, chunk_rows, shard_rows)


@dataclass(frozen=True)
class Manifest:
    version: int
    commit: str
    length: int = 0
    tensors: dict[str, TensorMeta] = field(default_factory=dict)
    # Name -> {"kind": ..., ...}. A field's tensors are the one of its name, or those under it.
    fields: dict[str, dict[str, Any]] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)

    def arrays(self) -> dict[str, ArrayMeta]:
        return {
            array.path: array
            for name, tensor in self.tensors.items()
            for array in tensor.arrays(name).values()
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "format": strictjson.FORMAT,
            "version": self.version,
            "commit": self.commit,
            "length": self.length,
            # A list, because other tools may reorder the keys of an object.
            "tensors": [{"name": name, **meta.to_json()} for name, meta in self.tensors.items()],
            "fields": self.fields,
            "attrs": self.attrs,
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "Manifest":
        keys.check_names(tensor["name"] for tensor in document["tensors"])
        manifest = cls(
            whole_number("The version", document["version"], 1, 10**12 - 1),
            keys.check_id(document["commit"]),
            whole_number("The length", document["length"], 0, MAX_SIZE),
            {tensor["name"]: TensorMeta.from_json(tensor) for tensor in document["tensors"]},
            {name: dict(strictjson.plain(field)) for name, field in document["fields"].items()},
            {name: strictjson.plain(value) for name, value in document["attrs"].items()},
        )
        for name, tensor in manifest.tensors.items():
            if not tensor.spec.ragged and math.prod(tensor.bound) > MAX_SIZE:
                raise ValueError(f'one sample of "{name}" has over {MAX_SIZE} elements')
        return manifest
