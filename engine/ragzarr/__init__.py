"""Ragged tensors on plain Zarr v3, as fast and small as unpadded flat files."""

import importlib
from typing import TYPE_CHECKING, Any

from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.lifecycle import create, delete, open
from ragzarr.dataset.vacuum import vacuum
from ragzarr.dataset.verify import verify
from ragzarr.errors import (
    ConflictError,
    CorruptionError,
    DTypeError,
    Error,
    ExistsError,
    NotFoundError,
    ReadOnlyError,
    SchemaError,
    ShapeError,
    StorageError,
    WorkerError,
)
from ragzarr.schema.declare import Tensor

if TYPE_CHECKING:
    from ragzarr.compute.recut import copy, merge, split
    from ragzarr.compute.transforms import Columns, transform
    from ragzarr.dataset.views import DatasetView, concat
    from ragzarr.loader import Loader
    from ragzarr.schema.fields import Audio, BBox, Bytes, ClassLabel, Image, List, Mask, Text
    from ragzarr.schema.infer import infer_schema

# Loaded on first use, so that a program that only reads and writes starts quickly.
_LAZY = {
    "compute.recut": ("copy", "merge", "split"),
    "compute.transforms": ("Columns", "transform"),
    "dataset.views": ("DatasetView", "concat"),
    "loader": ("Loader",),
    "schema.fields": ("Audio", "BBox", "Bytes", "ClassLabel", "Image", "List", "Mask", "Text"),
    "schema.infer": ("infer_schema",),
}


def __getattr__(name: str) -> Any:
    if name in ("blocks", "interop"):
        return importlib.import_module(f"ragzarr.{name}")
    for module, names in _LAZY.items():
        if name in names:
            return getattr(importlib.import_module(f"ragzarr.{module}"), name)
    raise AttributeError(f"module 'ragzarr' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "blocks", "interop"]


__all__ = [
    "Audio",
    "BBox",
    "Bytes",
    "ClassLabel",
    "Columns",
    "ConflictError",
    "CorruptionError",
    "DTypeError",
    "Dataset",
    "DatasetView",
    "Error",
    "ExistsError",
    "Image",
    "List",
    "Loader",
    "Mask",
    "NotFoundError",
    "ReadOnlyError",
    "SchemaError",
    "ShapeError",
    "StorageError",
    "Tensor",
    "Text",
    "WorkerError",
    "concat",
    "copy",
    "create",
    "delete",
    "infer_schema",
    "merge",
    "open",
    "split",
    "transform",
    "vacuum",
    "verify",
]
