"""Each declaration's Arrow type, and its values to that type and back, exactly.

Text and Bytes are strings and binaries, an encoded image is its file, and a List is a list. An
array is nested lists if only its first axis varies. Otherwise lists could not tell a shape such as
(0, 5) from (0, 3), so it is struct<shape, data>. A complex number is a pair of floats.
"""

import itertools
from typing import Any

import numpy as np

from ragzarr.interop import arrowtypes
from ragzarr.interop.arrowtypes import pyarrow
from ragzarr.schema.fields import Bytes, List, Text


def _is_binary(declared: Any) -> bool:
    return isinstance(declared, Bytes) or bool(getattr(declared, "encoding", None))


def _nests(declared: Any) -> bool:
    return all(declared.shape[1:]) and declared.shape[:1] != (0,)


def _real(declared: Any) -> tuple[np.dtype[Any], tuple[Any, ...]]:
    """The dtype and shape, with a complex number as two floats."""
    if declared.dtype.kind == "c":
        return np.finfo(declared.dtype).dtype, (*declared.shape, 2)
    return declared.dtype, declared.shape


def type_of(declared: Any) -> Any:
    pa = pyarrow()
    if isinstance(declared, List):
        return pa.list_(type_of(declared.inner))
    if isinstance(declared, Text) or _is_binary(declared):
        return pa.string() if isinstance(declared, Text) else pa.binary()
    dtype, shape = _real(declared)
    kind = pa.from_numpy_dtype(dtype)
    if not _nests(declared):
        return pa.struct({"shape": pa.list_(pa.int64()), "data": pa.list_(kind)})
    for size in reversed(shape[1:]):
        kind = pa.list_(kind, size)
    # Many Parquet readers fail on a null list of fixed size.
    return pa.list_(kind, -1 if declared.optional else shape[0] or -1) if shape else kind


def encode(declared: Any, values: Any) -> Any:
    """An Arrow array, from what reading rows gives, with encoded images as files."""
    pa, kind = pyarrow(), type_of(declared)
    if kind in (pa.string(), pa.binary()):
        return pa.array(values, kind)
    nulls = np.array([each is None for each in values], bool) if declared.optional else None
    given = values if nulls is None else [each for each in values if each is not None]
    if isinstance(declared, List):
        items = list(itertools.chain.from_iterable(given))
        return _lists(list(map(len, given)), encode(declared.inner, items), nulls)
    dtype, shape = _real(declared)
    if not isinstance(given, np.ndarray):
        raveled = np.concatenate([np.zeros(0, declared.dtype), *given], axis=None)
    else:
        raveled = given.reshape(-1)
    flat = raveled.view(dtype)
    if not shape:
        return pa.array(flat) if nulls is None else pa.array(_spread(flat, nulls), mask=nulls)
    data = pa.array(flat)
    if not _nests(declared):
        sizes = pa.array([size for each in given for size in each.shape], pa.int64())
        counts = [each.size * declared.dtype.itemsize // dtype.itemsize for each in given]
        parts = [
            _lists([len(declared.shape)] * len(given), sizes, nulls),
            _lists(counts, data, nulls),
        ]
        mask = None if nulls is None else pa.array(nulls)
        return pa.StructArray.from_arrays(parts, ["shape", "data"], mask=mask)
    for size in reversed(shape[1:]):
        data = pa.FixedSizeListArray.from_arrays(data, size)
    if pa.types.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(data, shape[0])
    return _lists([shape[0] or len(each) for each in given], data, nulls)


def _spread(values: Any, nulls: Any) -> Any:
    full = np.zeros(len(nulls), values.dtype)
    full[~nulls] = values
    return full


def _lists(lengths: list[int], items: Any, nulls: Any) -> Any:
    pa, counts = pyarrow(), np.array(lengths, np.int64)
    ends = np.cumsum(counts if nulls is None else _spread(counts, nulls))
    mask = None if nulls is None else pa.array(nulls)
    return pa.ListArray.from_arrays(pa.array(np.append(0, ends), pa.int32()), items, mask=mask)


def decode(declared: Any, array: Any) -> Any:
    """The inverse of `encode`."""
    if isinstance(declared, List):
        return arrowtypes.split(array, decode(declared.inner, array.flatten()))
    if isinstance(declared, Text) or _is_binary(declared):
        return array.to_pylist()
    given = array.drop_null() if array.null_count else array
    if not _nests(declared):
        data = given.field("data")
        pairs = zip(
            arrowtypes.split(data, _flat(data)), given.field("shape").to_pylist(), strict=True
        )
        values = [each.view(declared.dtype).reshape(shape) for each, shape in pairs]
    elif None in declared.shape:
        items = _flat(given).view(declared.dtype).reshape(-1, *declared.shape[1:])
        values = arrowtypes.split(given, items)
    else:
        values = _flat(given).view(declared.dtype).reshape(len(given), *declared.shape)
    return arrowtypes.with_nulls(array, values)


def _flat(array: Any) -> Any:
    while hasattr(array.type, "value_type") and not array.null_count:
        array = array.flatten()
    if array.null_count:
        raise ValueError("an array has a null element")
    return array.to_numpy(zero_copy_only=False)
