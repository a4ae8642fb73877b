"""The schema and attributes of several datasets taken as one. No I/O."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ragzarr.errors import SchemaError
from ragzarr.format.spec import Spec
from ragzarr.format.types import Shape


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


def inside(name: str, group: str) -> bool:
    return f"{name}/".startswith(f"{group}/")


def join(parts: Sequence[Contents]) -> Contents:
    """Bounds widen, a tensor is optional if it is so anywhere, and storage is the first's.

    Attributes that have different values are left out. Raises SchemaError for any other clash.
    """
    first = parts[0]
    if len(parts) == 1:
        return first
    for other in parts[1:]:
        if clash := _clash(first, other):
            raise SchemaError(f"{first.url} and {other.url} cannot be joined: {clash}.")
    specs = {name: _widest([part.specs[name] for part in parts]) for name in first.specs}
    bounds = {
        name: tuple(map(max, zip(*(part.bounds[name] for part in parts), strict=True)))
        for name in specs
    }
    disputed = disputed_attrs(parts)
    attrs = {key: value for part in parts for key, value in part.attrs.items()}
    attrs = {key: value for key, value in attrs.items() if key not in disputed}
    return Contents(first.url, specs, bounds, first.fields, attrs)


def disputed_attrs(parts: Sequence[Contents]) -> list[str]:
    seen: dict[str, set[bytes]] = {}
    for part in parts:
        for key, value in part.attrs.items():
            seen.setdefault(key, set()).add(_canonical(value))
    return [key for key, values in seen.items() if len(values) > 1]


def _canonical(value: Any) -> bytes:
    """Text in which 1, 1.0 and True differ, and the order of keys does not matter."""
    return json.dumps(value, sort_keys=True).encode()


def _clash(one: Contents, other: Contents) -> str | None:
    for group in {**one.fields, **other.fields}:
        mine, theirs = one.fields.get(group), other.fields.get(group)
        if _canonical(mine) != _canonical(theirs) and all(
            any(inside(name, group) for name in part.specs) for part in (one, other)
        ):
            return (
                f'"{group}" is {_describe(mine)} in the first and {_describe(theirs)} in the second'
            )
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
    limits = [
        None if None in axis else max(axis)
        for axis in zip(*(spec.limits for spec in specs), strict=True)
    ]
    first = specs[0]
    return first.replace(
        max_shape=first.max_shape if tuple(limits) == first.limits else limits,
        optional=any(spec.optional for spec in specs),
    )
