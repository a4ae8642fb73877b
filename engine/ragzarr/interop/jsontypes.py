"""Finds the type that holds every JSON value seen at a place."""

from typing import Any

from ragzarr.interop.nesting import MAX_DEPTH, TOO_DEEP, Node, Refused, scalar
from ragzarr.schema.fields import Text

MAX_KEYS = 1000
_KINDS = {
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}


class Seen:
    def __init__(self, depth: int = 0) -> None:
        self.depth = depth
        self.count = 0  # of values that are not null
        self.null = False
        self.kind: str | None = None
        self.first = ""  # where the first value was
        self.refused = TOO_DEEP if depth > MAX_DEPTH else None
        self.least = self.most = 0  # of the integers
        self.floats = False
        self.inexact: str | None = None  # where an integer was that a float cannot hold
        self.sizes: set[int] = set()  # of lists; at most two are kept
        self.item: Seen | None = None
        self.fields: dict[str, Seen] = {}

    def add(self, value: Any, where: str) -> None:
        if value is None:
            self.null = True
            return
        self.count += 1
        kind = type(value)
        if self.kind is None:
            self.kind, self.first = _KINDS[kind], where
        elif self.kind is not _KINDS[kind] and not self.refused:
            self.refused = Refused(
                f"it has {self.kind} at {self.first}, but {_KINDS[kind]} at {where} ({value!r:.40})"
            )
        if self.refused:
            return
        if kind is str:
            self._text(value, where)
        elif kind is int:
            self._integer(value, where)
        elif kind is float:
            self.floats = True
        elif kind is list:
            self._list(value, where)
        elif kind is dict:
            self._object(value, where)

    def _text(self, value: str, where: str) -> None:
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                self.refused = Refused(f"its text at {where} has half of a surrogate pair")

    def _integer(self, value: int, where: str) -> None:
        if not self.least <= value <= self.most:
            self.least, self.most = min(self.least, value), max(self.most, value)
            if self.least < -(2**63) or self.most >= 2 ** (63 if self.least < 0 else 64):
                self.refused = Refused(f"no 64-bit type holds its integers, as of {where}")
                return
        if abs(value) > 2**53 and float(value) != value:
            self.inexact = self.inexact or where

    def _list(self, values: list[Any], where: str) -> None:
        if len(self.sizes) < 2:
            self.sizes.add(len(values))
        self.item = self.item or Seen(self.depth + 1)
        kinds = set(map(type, values))
        if kinds == {float}:
            values = values[:1]
        elif (
            kinds == {int} and -(2**53) <= (least := min(values)) <= (most := max(values)) <= 2**53
        ):
            values = [least, most]
        for value in values:
            self.item.add(value, where)

    def _object(self, values: dict[str, Any], where: str) -> None:
        for key, value in values.items():
            if key not in self.fields:
                if len(self.fields) == MAX_KEYS:
                    self.refused = Refused(f"it has over {MAX_KEYS} different keys, as of {where}")
                    return
                self.fields[key] = Seen(self.depth + 1)
            self.fields[key].add(value, where)

    def children(self) -> dict[str, Node]:
        """A key that some object lacks is null there."""
        nodes = {key: seen.node() for key, seen in self.fields.items()}
        for key, node in nodes.items():
            node.null = self.fields[key].count < self.count
        return nodes

    def node(self, *, inner: bool = False) -> Node:
        if self.floats and self.inexact and not self.refused:
            self.refused = Refused(
                f"it has floats, and at {self.inexact} an integer too big for one"
            )
        if self.refused:
            return Node(self.refused)
        if self.kind is _KINDS[dict]:
            return Node(fields=self.children(), null=self.null)
        if self.item is not None:
            # Rows of a matrix get a fixed axis. The outermost list stays free to vary.
            size = (min(self.sizes) or None) if inner and len(self.sizes) == 1 else None
            return Node(item=self.item.node(inner=True), size=size, null=self.null)
        if self.kind is _KINDS[str]:
            return Node(Text, null=self.null)
        if self.kind is _KINDS[bool]:
            return Node(scalar("bool"), null=self.null)
        whole = "uint64" if self.most >= 2**63 else "int64"
        return Node(scalar("float64" if self.floats or not self.kind else whole), null=self.null)
