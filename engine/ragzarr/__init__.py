"""Ragged tensors on plain Zarr v3, as fast and small as unpadded flat files."""

from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.lifecycle import create, delete, open, vacuum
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
)
from ragzarr.schema.declare import Tensor

__all__ = [
    "ConflictError",
    "CorruptionError",
    "DTypeError",
    "Dataset",
    "Error",
    "ExistsError",
    "NotFoundError",
    "ReadOnlyError",
    "SchemaError",
    "ShapeError",
    "StorageError",
    "Tensor",
    "create",
    "delete",
    "open",
    "vacuum",
    "verify",
]
