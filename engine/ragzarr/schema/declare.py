"""`Tensor`, and schemas as users write them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from ragzarr.errors import SchemaError
from ragzarr.format import keys
from ragzarr.format.spec import MAX_SIZE, Spec
from ragzarr.schema.field import Field


class Tensor(Spec):
    """Declares a tensor: one array a row. Immutable, and equal to another with equal arguments.

    shape: the size of each axis of a sample, or None where it varies.
    dtype: a core Zarr dtype: bool, an integer, a float or a complex type.
    max_shape: the most that each axis may hold. Left out, or None on an axis, it grows as needed.
    compression: "auto" compresses the chunks where that saves half. None never does; "zstd",
        "gzip", "blosc" and "lz4" always do.
    optional: whether a sample may be None.
    tile: the shape of the pieces that a sample is cut into. Chosen for you if left out.
    shard_rows: rows to a stored object. Chosen for you if left out.
    """


def as_tensor(spec: Spec) -> Tensor:
    return Tensor(**spec.to_json())


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[Any, Any]]:
    """(full name, leaf) for each leaf of nested mappings."""
    if prefix.count("/") >= keys.MAX_DEPTH:
        raise SchemaError(f'"{prefix[:80]}" is nested more than {keys.MAX_DEPTH} deep.')
    for key, value in nested.items():
        if not isinstance(key, str):
            raise SchemaError(f"A tensor's name must be text, not {key!r}.")
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


def parse_declarations(schema: Any) -> dict[str, Spec | Field]:
    """Specs and fields by full name. A bare dtype is a scalar."""
    if not isinstance(schema, Mapping):
        raise SchemaError(
            "A schema is a dict of names to Tensors, fields or dtypes, not a "
            f"{type(schema).__name__}."
        )
    leaves = list(flatten(schema))
    keys.check_names(name for name, _ in leaves)
    return {str(name): _parse_leaf(name, leaf) for name, leaf in leaves}


def tensors_of(declared: Mapping[str, Spec | Field]) -> dict[str, Spec]:
    """The specs by tensor name, with each field as its tensors."""
    specs = {
        name + part: spec
        for name, each in declared.items()
        for part, spec in (each.parts if isinstance(each, Field) else {"": each}).items()
    }
    keys.check_names(specs)
    for name, spec in specs.items():
        if not spec.ragged and math.prod(spec.blank_shape) > MAX_SIZE:
            raise SchemaError(f'"{name}": a fixed sample may have at most {MAX_SIZE} elements.')
    return specs


def _parse_leaf(name: str, leaf: Any) -> Spec | Field:
    try:
        return parse_leaf(leaf)
    except SchemaError as error:
        raise SchemaError(f'"{name}": {error}') from None


def parse_leaf(leaf: Any) -> Spec | Field:
    if isinstance(leaf, Field):
        return leaf
    if isinstance(leaf, type) and issubclass(leaf, Field):
        raise SchemaError(f"{leaf.__name__} is a class. Write {leaf.__name__}(...).")
    if isinstance(leaf, type | str) and leaf in (str, bytes, "str", "string", "bytes"):
        raise SchemaError(f"{leaf!r} is not a core Zarr dtype. Declare Text() or Bytes().")
    return Spec(**leaf.to_json()) if isinstance(leaf, Spec) else Spec((), leaf)
