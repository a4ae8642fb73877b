"""From any run of Arrow record batches to a Source. Parquet, Arrow and Hugging Face share this."""

import contextlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from ragzarr.compute.steps import Columns
from ragzarr.interop import arrowcodec, arrowtypes
from ragzarr.interop.files import SourceError, Tree, blaming
from ragzarr.interop.nesting import Flat, Node, Refused, flatten
from ragzarr.interop.source import Skips, Source, without
from ragzarr.interop.stored import writable_values
from ragzarr.schema import fields

METADATA = b"ragzarr"  # on a field, its declaration; on a schema, the dataset's attributes
BATCH_BYTES = 8 * 2**20
BATCH_ROWS = 16384


class Part(Protocol):
    """Some rows of a table, which a worker can read."""

    @property
    def where(self) -> str: ...

    def batches(self, names: list[str]) -> Iterator[Any]:
        """Record batches of bounded size, with at least those columns."""

    def nulls(self, name: str) -> int | None:
        """How many of a flat column's values are null, if that is known without reading."""


@dataclass(frozen=True)
class _Plan:
    schema: Any
    flat: dict[str, Flat]
    declared: dict[str, Any]  # the columns that ragzarr wrote

    def arrays(self, part: Part, names: list[str]) -> Iterator[dict[str, Any]]:
        """By top-level column, in the types that all parts share."""
        for batch in part.batches(names):
            found = {name: batch.column(name) for name in names}
            for name, array in found.items():
                array.validate(full=True)  # offsets out of range would read other memory
                if array.type != (kind := self.schema.field(name).type):
                    found[name] = array.cast(kind)
            yield found


def from_tables(
    origin: Tree | str,
    schema: Any,
    parts: Iterable[Part],
    *,
    exclude: Collection[str],
    skips: Skips,
    ignored: Sequence[str] = (),
    follow_paths: bool = False,
) -> Source:
    """Iterates `parts` twice: a column is optional only if it does have a null."""
    features = _features(schema)
    schema = arrowtypes.pyarrow().schema(map(arrowtypes.without_views, schema), schema.metadata)
    declared, nodes = {}, dict[str, Node]()
    for field in schema:
        if (own := _own(field)) is not None:
            declared[field.name] = own
        with blaming(f"The column {field.name!r:.200}"):
            node = arrowtypes.node_of(field.type, features.get(field.name), paths=follow_paths)
        if field.name in nodes:
            node = arrowtypes.ArrowNode(Refused("two columns have that name"))
        nodes[field.name] = node
    wanted = {n: nodes[n] for n in without(nodes, exclude) if n not in declared}
    _observe(_Plan(schema, {}, {}), parts, wanted, skips)
    columns: dict[str, Any] = {}
    flat = {
        _renamed(n): each
        for n, each in flatten({n: nodes[n] for n in nodes if n not in declared}).items()
    }
    by_top: dict[Any, list[str]] = {name: [] for name in nodes}
    for name, each in flat.items():
        by_top[each.route[0]].append(name)
    for top, names in by_top.items():
        columns |= {top: declared[top]} if top in declared else {n: flat[n].declared for n in names}
    attrs = _metadata(schema, METADATA)
    units = {name: getattr(flat[name].node, "unit", None) for name in without(flat, exclude)}
    if any(units.values()):
        attrs["arrow_types"] = {name: unit for name, unit in units.items() if unit}
    read = partial(_read, _Plan(schema, flat, declared))
    return Source(
        origin, columns, parts, read, exclude=exclude, skips=skips, attrs=attrs, ignored=ignored
    )


def _renamed(name: str) -> str:
    """Zarr reserves the name that pandas gives to an index."""
    return name.strip("_") if re.fullmatch(r"__index_level_\d+__", name) else name


def _metadata(holder: Any, key: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(found := json.loads((holder.metadata or {}).get(key, b"{}")), dict):
            return found
    return {}


def _features(schema: Any) -> dict[str, Any]:
    """What Hugging Face says of each column."""
    info = _metadata(schema, b"huggingface").get("info")
    features = info.get("features") if isinstance(info, dict) else None
    return features if isinstance(features, dict) else {}


def _own(field: Any) -> Any:
    """The declaration that an export left, unless the column's type has been changed since."""
    with contextlib.suppress(LookupError, TypeError, ValueError):
        declared = fields.from_json(_metadata(field, METADATA))
        if arrowcodec.type_of(declared) == field.type:
            return declared
    return None


def _observe(plan: _Plan, parts: Iterable[Part], nodes: dict[str, Node], skips: Skips) -> None:
    for part in parts:
        unknown = []
        for name, node in nodes.items():
            if isinstance(node.leaf, Refused):
                continue
            count = None if arrowtypes.needs_values(node) else part.nulls(name)
            node.null |= bool(count)
            if count is None and (arrowtypes.needs_values(node) or not node.null):
                unknown.append(name)
        # A damaged part fails again when it is read, and is listed then.
        with contextlib.suppress(*[SourceError] * skips.allowed), blaming(part.where):
            for arrays in plan.arrays(part, unknown) if unknown else ():
                for name, array in arrays.items():
                    arrowtypes.observe(nodes[name], array)


def _read(plan: _Plan, part: Part, names: list[str]) -> Iterator[Columns]:
    tops = {
        name: name if name in plan.declared else str(plan.flat[name].route[0]) for name in names
    }
    with blaming(part.where):
        for arrays in plan.arrays(part, list(dict.fromkeys(tops.values()))):
            columns = Columns()
            for name, top in tops.items():
                if (declared := plan.declared.get(name)) is not None:
                    values = arrowcodec.decode(declared, arrays[top])
                    columns[name] = writable_values(declared, values)
                else:
                    flat = plan.flat[name]
                    columns[name] = arrowtypes.values_of(arrays[top], flat.route[1:], flat.node)
            yield columns


def in_slices(batch: Any) -> Iterator[Any]:
    step = max(min(BATCH_BYTES * len(batch) // max(batch.nbytes, 1), BATCH_ROWS), 1)
    return (batch.slice(start, step) for start in range(0, len(batch), step))


def common_schema(schemas: list[Any]) -> Any:
    """Types widen, but the columns must be the same. Raises TypeError or ValueError."""
    for other in schemas:
        if odd := sorted(set(schemas[0].names) ^ set(other.names)):
            raise ValueError(f"only some have {odd[:10]}")
    return arrowtypes.pyarrow().unify_schemas(schemas, promote_options="permissive")
