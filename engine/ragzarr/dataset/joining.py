"""The schema and attributes of several datasets taken as one. No I/O."""

import json
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from ragzarr.errors import SchemaError
from ragzarr.format.keys import inside
from ragzarr.format.spec import Spec
from ragzarr.format.types import Shape
from ragzarr.schema.catalog import Catalog

# Options of a field that say how to store new values, and not what the stored ones mean.
_STORAGE = ("compression", "quality", "shard_rows", "tile")


class Contents(NamedTuple):
    """What a dataset declares. `url` is for messages."""

    url: str
    specs: dict[str, Spec]
    bounds: dict[str, Shape]
    fields: dict[str, dict[str, Any]]
    attrs: dict[str, Any]

    def only(self, names: Sequence[str]) -> "Contents":
        """These tensors, and the fields that keep all of theirs."""
        kept = {name for name in names if name in self.specs}
        fields = {
            group: field
            for group, field in self.fields.items()
            if all(name in kept for name in self.specs if inside(name, group))
        }
        specs = {name: self.specs[name] for name in names if name in kept}
        return self._replace(specs=specs, fields=fields)


def join(parts: Sequence[Contents]) -> Contents:
    """Bounds widen, a tensor is optional if it is so anywhere, and storage is the first's.

    Attributes that have different values are left out. Raises SchemaError for any other clash.
    """
    first = parts[0]
    if len(parts) == 1:
        return first
    fields = dict(first.fields)
    known = Catalog(first.specs, fields).fields
    for other in parts[1:]:
        if clash := _field_clash(first, other, known) or _tensor_clash(first, other):
            raise SchemaError(f"{first.url} and {other.url} cannot be joined: {clash}.")
        fields.update({name: _wider_field(fields[name], other.fields[name]) for name in known})
    specs = {name: _widest([part.specs[name] for part in parts]) for name in first.specs}
    bounds = {
        name: tuple(map(max, zip(*(part.bounds[name] for part in parts), strict=True)))
        for name in specs
    }
    disputed = disputed_attrs(parts)
    attrs = {key: value for part in parts for key, value in part.attrs.items()}
    attrs = {key: value for key, value in attrs.items() if key not in disputed}
    return Contents(first.url, specs, bounds, fields, attrs)


def disputed_attrs(parts: Sequence[Contents]) -> list[str]:
    seen: dict[str, set[bytes]] = {}
    for part in parts:
        for key, value in part.attrs.items():
            seen.setdefault(key, set()).add(_canonical(value))
    return [key for key, values in seen.items() if len(values) > 1]


def _canonical(value: Any) -> bytes:
    """Text in which 1, 1.0 and True differ, and the order of keys does not matter."""
    return json.dumps(value, sort_keys=True).encode()


def _meaning(field: dict[str, Any]) -> dict[str, Any]:
    """A field's document without the options that may differ between datasets that are joined."""
    return {
        key: _meaning(value) if key == "inner" else value
        for key, value in field.items()
        if key not in (*_STORAGE, "max_shape", "max_length")
    }


def _wider_field(one: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    found = dict(one)
    if "inner" in one:
        found["inner"] = _wider_field(one["inner"], other["inner"])
    if "max_length" in one:
        (found["max_length"],) = _most([[one["max_length"]], [other.get("max_length")]])
    if one.get("max_shape") is not None:
        theirs = other.get("max_shape")
        found["max_shape"] = theirs and _most([one["max_shape"], theirs])
    return found


def _most(limits: Sequence[Sequence[int | None]]) -> list[int | None]:
    """On each axis. None is no limit."""
    return [None if None in axis else max(axis) for axis in zip(*limits, strict=True)]


def _field_clash(one: Contents, other: Contents, known: Container[str]) -> str | None:
    for name in {**one.fields, **other.fields}:
        if not all(any(inside(each, name) for each in part.specs) for part in (one, other)):
            return f'only the {"first" if name in one.fields else "second"} has "{name}"'
        mine, theirs = (part.fields.get(name) for part in (one, other))
        if mine and theirs and name in known:
            mine, theirs = _meaning(mine), _meaning(theirs)
        if _canonical(mine) == _canonical(theirs):
            continue
        if mine and theirs and mine.get("kind") == theirs.get("kind"):
            keys = [key for key in {**mine, **theirs} if mine.get(key) != theirs.get(key)]
            mine, theirs = (
                {key: each.get(key) for key in ("kind", *keys)} for each in (mine, theirs)
            )
        return f'"{name}" is {_describe(mine)} in the first and {_describe(theirs)} in the second'
    return None


def _tensor_clash(one: Contents, other: Contents) -> str | None:
    for name in {**one.specs, **other.specs}:
        if name not in one.specs or name not in other.specs:
            return f'only the {"first" if name in one.specs else "second"} has "{name}"'
        left, right = one.specs[name], other.specs[name]
        if (left.shape, left.dtype) != (right.shape, right.dtype):
            return (
                f'"{name}" is {left.dtype} of shape {left.shape} in the first and {right.dtype} '
                f"of shape {right.shape} in the second"
            )
    return None


def _describe(field: dict[str, Any] | None) -> str:
    return "a plain tensor" if field is None else f"the field {json.dumps(field):.200}"


def _widest(specs: list[Spec]) -> Spec:
    limits = _most([spec.limits for spec in specs])
    first = specs[0]
    return first.replace(
        max_shape=first.max_shape if tuple(limits) == first.limits else limits,
        optional=any(spec.optional for spec in specs),
    )
