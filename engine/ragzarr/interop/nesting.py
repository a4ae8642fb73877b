"""From nested types (lists and structs, with nulls) to flat columns.

A struct becomes a group, and a list of structs a group of parallel lists:

    objects: [{box: [4 floats], tag: text}]  ->  objects/box  Tensor((None, 4))
                                                 objects/tag  List(Text())

A struct that is null somewhere gets a column `_present`, to tell it from a struct of nulls.
"""

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from ragzarr.errors import SchemaError
from ragzarr.schema.declare import Tensor
from ragzarr.schema.fields import List

MAX_DEPTH = 16
PRESENT = "_present"


class Refused(NamedTuple):
    """Stands in a schema for a column that cannot be stored."""

    reason: str


TOO_DEEP = Refused(f"it is nested more than {MAX_DEPTH} deep")


class Step(enum.Enum):
    ITEMS = enum.auto()
    PRESENCE = enum.auto()


Route: TypeAlias = tuple[str | Step, ...]  # from a row to a column's values


@dataclass
class Node:
    """A leaf, a list (`item`) or a struct (`fields`)."""

    leaf: Callable[..., Any] | Refused | None = None  # called with `optional=`
    item: "Node | None" = None
    size: int | None = None  # of a list, if fixed
    fields: "dict[str, Node] | None" = None
    null: bool = False


class Flat(NamedTuple):
    name: str
    route: Route
    declared: Any
    node: Node


def scalar(dtype: Any) -> Callable[..., Any]:
    return partial(Tensor, (), dtype)


def flatten(fields: dict[str, Node]) -> dict[str, Flat]:
    columns: dict[str, Flat] = {}
    for key, node in fields.items():
        for route, declared, leaf in _columns(node, (key,), null=False):
            parts = [PRESENT if step is Step.PRESENCE else step for step in route]
            name = "/".join(part for part in parts if isinstance(part, str))
            twice = Refused("two columns have that name")
            columns[name] = Flat(name, route, twice if name in columns else declared, leaf)
    return columns


def _columns(node: Node, route: Route, *, null: bool) -> Iterator[tuple[Route, Any, Node]]:
    """`null` tells whether a struct between here and the nearest list is ever null."""
    optional = null or node.null
    if node.fields is not None:
        if node.null or not node.fields:
            yield (*route, Step.PRESENCE), Tensor((), "bool", optional=null), Node()
        for key, child in node.fields.items():
            yield from _columns(child, (*route, key), null=optional)
    elif node.item is not None:
        for longer, inner, leaf in _columns(node.item, (*route, Step.ITEMS), null=False):
            yield longer, attempt(list_of, inner, node.size, optional=optional), leaf
    else:
        assert node.leaf is not None
        refused = isinstance(node.leaf, Refused)
        yield route, node.leaf if refused else attempt(node.leaf, optional=optional), node


def attempt(declare: Any, *arguments: Any, **options: Any) -> Any:
    try:
        return declare(*arguments, **options)
    except SchemaError as error:
        return Refused(str(error).rstrip("."))


def list_of(inner: Any, size: int | None, *, optional: bool = False) -> Any:
    if isinstance(inner, Refused):
        return inner
    if type(inner) is Tensor and not inner.optional and not inner.ragged:
        return Tensor((size, *inner.shape), inner.dtype, optional=optional)
    return List(inner, optional=optional)


def follow(value: Any, route: Sequence[str | Step]) -> Any:
    """A column's value in a row of dicts and lists. A missing key is None."""
    for at, step in enumerate(route):
        if step is Step.PRESENCE:
            return value is not None
        if value is None:
            return None
        if step is Step.ITEMS:
            rest = route[at + 1 :]
            return [follow(item, rest) for item in value] if rest else value
        value = value.get(step)
    return value
