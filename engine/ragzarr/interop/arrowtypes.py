"""Arrow's types as nested nodes, and Arrow's arrays as the values that a dataset takes."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ragzarr._extras import require
from ragzarr.interop.files import SourceError
from ragzarr.interop.media import AudioSurvey, ImageSurvey
from ragzarr.interop.nesting import MAX_DEPTH, TOO_DEEP, Node, Refused, Step, scalar
from ragzarr.schema.declare import Tensor
from ragzarr.schema.fields import Bytes, ClassLabel, Text


def pyarrow() -> Any:
    return require("pyarrow", "arrow")


@dataclass
class ArrowNode(Node):
    unit: str | None = None  # the type of a date or a time, which is stored as its integer
    label: bool = False  # a Hugging Face class, where -1 stands for none
    survey: ImageSurvey | AudioSurvey | None = None  # Hugging Face media: struct<bytes, path>
    follow_paths: bool = False


def _is(kind: Any, *names: str) -> bool:
    types = pyarrow().types
    return any(getattr(types, f"is_{name}")(kind) for name in names)


def _is_list(kind: Any) -> bool:
    return _is(kind, "list", "large_list", "fixed_size_list", "list_view", "large_list_view")


def node_of(kind: Any, feature: Any = None, *, paths: bool = False, depth: int = 0) -> ArrowNode:
    """`feature` is what Hugging Face's metadata says of it. `paths` lets media name a file."""
    below = partial(node_of, paths=paths, depth=depth + 1)
    if depth > MAX_DEPTH:
        return ArrowNode(TOO_DEEP)
    feature = {"_type": "List", "feature": feature[0]} if isinstance(feature, list) else feature
    feature = feature if isinstance(feature, dict) else {}
    tag = feature.get("_type")
    if getattr(kind, "extension_name", None) == "arrow.fixed_shape_tensor":
        if kind.permutation and list(kind.permutation) != sorted(kind.permutation):
            return ArrowNode(Refused("its tensors have permuted axes"))
        return ArrowNode(partial(Tensor, kind.shape, kind.value_type.to_pandas_dtype()))
    if hasattr(kind, "storage_type") or _is(kind, "dictionary", "run_end_encoded"):
        return below(
            kind.storage_type if hasattr(kind, "storage_type") else kind.value_type, feature
        )
    if tag in ("Image", "Audio") and _is(kind, "struct") and set(kind.names) == {"bytes", "path"}:
        survey = ImageSurvey() if tag == "Image" else AudioSurvey()
        return ArrowNode(partial(_media, survey), survey=survey, follow_paths=paths)
    if tag == "ClassLabel" and _is(kind, "integer") and feature.get("names"):
        names = feature["names"]
        distinct = len(set(names)) == len(names)
        label = partial(ClassLabel, names if distinct else None, num_classes=len(names))
        return ArrowNode(label, label=True)
    if _is(kind, "map"):
        pair = {"key": below(kind.key_type), "value": below(kind.item_type)}
        return ArrowNode(item=ArrowNode(fields=dict(pair)))
    if _is_list(kind):
        shape = feature.get("shape") or [getattr(kind, "list_size", None)]  # Array2D and the like
        inner = {"shape": shape[1:]} if shape[1:] else feature.get("feature")
        return ArrowNode(item=below(kind.value_type, inner), size=shape[0])
    if _is(kind, "struct"):
        if len(set(kind.names)) < len(kind.names):
            return ArrowNode(Refused("two of its fields have the same name"))
        if tag == "Sequence":  # of a dict, which is stored as a dict of lists
            feature = {name: [each] for name, each in feature["feature"].items()}
        return ArrowNode(fields={f.name: below(f.type, feature.get(f.name)) for f in kind})
    return _leaf(kind)


def _media(survey: ImageSurvey | AudioSurvey, *, optional: bool) -> Any:
    mixed = isinstance(survey, AudioSurvey) and len(survey.rates) > 1  # only files keep the rates
    return Bytes(optional=optional) if mixed else survey.declare(optional=optional)


def _leaf(kind: Any) -> ArrowNode:
    if _is(kind, "boolean", "integer", "floating"):
        return ArrowNode(scalar(kind.to_pandas_dtype()))
    if _is(kind, "null"):
        return ArrowNode(scalar("float64"))
    if _is(kind, "timestamp", "date", "time", "duration"):
        return ArrowNode(scalar(f"int{kind.bit_width}"), unit=str(kind))
    if _is(kind, "string", "large_string", "string_view"):
        return ArrowNode(Text)
    if _is(kind, "binary", "large_binary", "binary_view", "fixed_size_binary"):
        return ArrowNode(Bytes)
    return ArrowNode(Refused(f"no tensor holds its type, {kind}"))


def without_views(field: Any, depth: int = 0) -> Any:
    """Polars writes strings as views, which many of pyarrow's functions do not take."""
    pa, kind = pyarrow(), field.type
    if _is(kind, "string_view", "binary_view"):
        return field.with_type(pa.large_string() if _is(kind, "string_view") else pa.large_binary())
    if depth < MAX_DEPTH and _is(kind, "struct"):
        return field.with_type(pa.struct([without_views(each, depth + 1) for each in kind]))
    if depth < MAX_DEPTH and _is(kind, "list", "large_list", "fixed_size_list"):
        item, size = without_views(kind.value_field, depth + 1), getattr(kind, "list_size", -1)
        return field.with_type(
            pa.large_list(item) if _is(kind, "large_list") else pa.list_(item, size)
        )
    return field


def plain(array: Any) -> Any:
    """Without the wrappers and encodings that `node_of` looks through."""
    pa, kind = pyarrow(), array.type
    if getattr(kind, "extension_name", None) == "arrow.fixed_shape_tensor":
        return array
    if hasattr(kind, "storage_type"):
        return plain(array.storage)
    if _is(kind, "dictionary"):
        return plain(array.dictionary_decode())
    if _is(kind, "run_end_encoded"):
        return plain(require("pyarrow.compute", "arrow").run_end_decode(array))
    if _is(kind, "map"):
        pair = pa.struct([kind.key_field.with_name("key"), kind.item_field.with_name("value")])
        return array.view(pa.list_(pa.field("entries", pair, nullable=False)))
    return array


def observe(node: Node, array: Any) -> None:
    """Note where there are nulls, and what the media are like."""
    assert isinstance(node, ArrowNode)
    if isinstance(node.leaf, Refused) or not len(array):
        return
    array = plain(array)
    node.null |= array.null_count > 0
    if node.item is not None:
        observe(node.item, array.flatten())
    elif node.fields is not None:
        array = array.drop_null() if array.null_count else array
        for name, child in node.fields.items():
            observe(child, _field(array, name))
    elif node.label:
        node.null |= bool((_numbers(array.drop_null()) < 0).any())
    elif node.survey is not None:
        for data in _files(array, node):
            if data is None:
                node.null = True
            else:
                node.survey.add(node.survey.read_header(data))  # type: ignore[arg-type]


def needs_values(node: Node) -> bool:
    """Whether `observe` needs more of it than a count of nulls."""
    assert isinstance(node, ArrowNode)
    return node.leaf is None or node.label or node.survey is not None


def values_of(array: Any, route: Sequence[str | Step], leaf: Node) -> Any:
    """One value for each element: an array if they are fixed and none is null, else a list."""
    array = plain(array)
    if not route:
        return _leaf_values(array, leaf)
    step, rest = route[0], route[1:]
    if step is Step.PRESENCE:
        return _valid(array)
    if step is Step.ITEMS:
        return split(array, values_of(array.flatten(), rest, leaf))
    if rest[:1] == (Step.PRESENCE,) and array.null_count:
        return with_nulls(array, _valid(_field(array.drop_null(), step)))
    return values_of(_field(array, step), rest, leaf)


def split(lists: Any, items: Any) -> Any:
    """The flattened `items` of a list array, a run for each list."""
    size = getattr(lists.type, "list_size", None)
    if size is not None and not lists.null_count and isinstance(items, np.ndarray):
        return items.reshape(len(lists), size, *items.shape[1:])
    lengths = require("pyarrow.compute", "arrow").list_value_length(lists).drop_null()
    ends = itertools.accumulate(lengths.to_numpy().tolist(), initial=0)
    return with_nulls(lists, [items[start:stop] for start, stop in itertools.pairwise(ends)])


def with_nulls(array: Any, values: Any) -> Any:
    """`values` has one for each element that is not null."""
    if not array.null_count:
        return values
    found = iter(values)
    return [next(found) if valid else None for valid in _valid(array).tolist()]


def _valid(array: Any) -> Any:
    return array.is_valid().to_numpy(zero_copy_only=False)


def _field(structs: Any, name: str) -> Any:
    """Null also where the struct is."""
    return require("pyarrow.compute", "arrow").struct_field(structs, [name])


def _numbers(array: Any) -> Any:
    if _is(array.type, "null"):
        return np.zeros(0)
    if _is(array.type, "temporal"):
        array = array.view(f"int{array.type.bit_width}")
    return array.to_numpy(zero_copy_only=False)


def _leaf_values(array: Any, leaf: Node) -> Any:
    if isinstance(leaf, ArrowNode) and leaf.survey is not None:
        return _files(array, leaf)
    if isinstance(leaf, ArrowNode) and leaf.label:
        return [None if each is None or each < 0 else each for each in array.to_pylist()]
    if hasattr(array.type, "storage_type"):
        flat = array.storage.flatten()
        if flat.null_count:
            raise ValueError("a tensor has a null element")
        return with_nulls(array, _numbers(flat).reshape(-1, *array.type.shape))
    if _is(array.type, "boolean", "integer", "floating", "temporal", "null"):
        return with_nulls(array, _numbers(array.drop_null() if array.null_count else array))
    return array.to_pylist()


def _files(array: Any, node: ArrowNode) -> list[bytes | None]:
    found = []
    for each in array.to_pylist():
        data, path = (each["bytes"], each["path"]) if each else (None, None)
        if data is None and path is not None:
            if not node.follow_paths:
                raise SourceError(
                    f"A row holds only the path {path!r:.200} of its file, and a table's paths are "
                    "not followed. Use from_huggingface, or leave the column out with --exclude."
                )
            with require("datasets.utils.file_utils", "huggingface").xopen(path, "rb") as file:
                data = file.read()
        found.append(data)
    return found
