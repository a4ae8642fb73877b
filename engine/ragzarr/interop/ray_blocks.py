"""Between Ray Data's blocks, which are Arrow tables, and columns of samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ragzarr._extras import require
from ragzarr.errors import SchemaError
from ragzarr.interop.arrowtypes import split, with_nulls
from ragzarr.schema.declare import Tensor
from ragzarr.schema.field import Field
from ragzarr.schema.fields import Bytes, List, Text

pa = require("pyarrow", "ray")
extensions = require("ray.data.extensions", "ray")


def to_table(batch: Mapping[str, Any], schema: Mapping[str, Tensor | Field]) -> Any:
    """A column's type follows from its declaration, so it is the same in every block."""
    return pa.table({name: _to_arrow(values, schema[name]) for name, values in batch.items()})


def _to_arrow(values: Any, declared: Tensor | Field) -> Any:
    if isinstance(declared, Text | Bytes):
        return pa.array(
            values, pa.large_string() if isinstance(declared, Text) else pa.large_binary()
        )
    if declared.dtype.kind == "c" or (isinstance(declared, Field) and not declared.arrays):
        return extensions.ArrowPythonObjectArray.from_objects(list(values))
    kind = pa.from_numpy_dtype(declared.dtype)
    absent = np.array([each is None for each in values] if declared.optional else [], bool)
    if not declared.shape:
        if declared.optional:
            values = np.array([0 if each is None else each for each in values], declared.dtype)
        return pa.array(values, kind, mask=absent if declared.optional else None)
    if isinstance(values, np.ndarray) and values.size:
        return extensions.ArrowTensorArray.from_numpy(values)
    blank = np.empty((0,) * len(declared.shape), declared.dtype)
    samples = [blank if each is None else each for each in values]
    shapes = np.array([each.shape for each in samples], np.int64).reshape(-1, blank.ndim)
    flat = np.concatenate([blank.ravel(), *(each.ravel() for each in samples)])
    data = pa.LargeListArray.from_arrays(np.r_[0, shapes.prod(axis=1).cumsum()], pa.array(flat))
    steps = np.arange(0, shapes.size + 1, blank.ndim, dtype=np.int32)
    storage = pa.StructArray.from_arrays(
        [data, pa.ListArray.from_arrays(steps, pa.array(shapes.ravel()))],
        ["data", "shape"],
        mask=pa.array(absent) if absent.any() else None,
    )
    return extensions.ArrowVariableShapedTensorType(kind, blank.ndim).wrap_array(storage)


def flat_columns(table: Any) -> dict[str, Any]:
    """Arrow arrays by full name. A struct is a group; where it is null, so are its members."""
    found, todo = {}, list(zip(table.column_names, table.columns, strict=True))
    while todo:
        name, array = todo.pop(0)
        if isinstance(array, pa.ChunkedArray):
            array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        if pa.types.is_struct(array.type):
            names = (f"{name}/{field.name}" for field in array.type)
            todo[:0] = zip(names, array.flatten(), strict=True)
        else:
            found[name] = array
    return found


def samples_of(array: Any) -> Any:
    """One array, or a list. Numbers keep their dtype, also beside nulls."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if _is_list(array.type):
        return split(array, samples_of(array.flatten()))
    if not (_is_number(array.type) or _is_tensor(array.type)) or array.null_count == len(array):
        return array.to_pylist()
    found = (array.drop_null() if array.null_count else array).to_numpy(zero_copy_only=False)
    return with_nulls(array, list(found) if found.dtype.hasobject else found)


def declaration(name: str, array: Any) -> Tensor | Field:
    """What holds the values of this column, going by its type and by the nulls that it has."""
    kind, optional = array.type, bool(array.null_count)
    if pa.types.is_dictionary(kind):
        return declaration(name, array.dictionary_decode())
    if _is_number(kind):
        return Tensor((), kind.to_pandas_dtype(), optional=optional)
    if _is_tensor(kind):
        value = kind.storage_type["data"].type if None in kind.shape else kind.storage_type
        if _is_number(value.value_type):
            return Tensor(tuple(kind.shape), value.value_type.to_pandas_dtype(), optional=optional)
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return Text(optional=optional)
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return Bytes(optional=optional)
    if _is_list(kind):
        inner = declaration(name, array.flatten())
        if isinstance(inner, Field) or inner.ragged or inner.optional:
            return List(inner, optional=optional)
        size = kind.list_size if pa.types.is_fixed_size_list(kind) else None
        return Tensor((size, *inner.shape), inner.dtype, optional=optional)
    raise SchemaError(
        f'The column "{name}" holds {kind}, which says nothing that ragzarr can store. Convert '
        "it, leave it out with drop_columns, or declare the columns with schema=."
    )


def _is_number(kind: Any) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    )


def _is_list(kind: Any) -> bool:
    tests = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(kind) for test in tests)


def _is_tensor(kind: Any) -> bool:
    return isinstance(kind, pa.BaseExtensionType) and hasattr(kind, "shape")
