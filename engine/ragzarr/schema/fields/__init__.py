"""The kinds of field, and how they come back from a manifest."""

from collections.abc import Mapping
from typing import Any

from ragzarr.format.spec import Spec
from ragzarr.schema.declare import Tensor
from ragzarr.schema.field import Field, plain_option
from ragzarr.schema.fields.audio import Audio
from ragzarr.schema.fields.images import Image, Mask
from ragzarr.schema.fields.labels import BBox, ClassLabel
from ragzarr.schema.fields.lists import List
from ragzarr.schema.fields.strings import Bytes, Text

__all__ = ["Audio", "BBox", "Bytes", "ClassLabel", "Image", "List", "Mask", "Text"]

_KINDS: dict[str, type[Field]] = {
    each.kind: each for each in (Audio, BBox, Bytes, ClassLabel, Image, List, Mask, Text)
}


def to_json(declared: Field | Spec) -> dict[str, Any]:
    """The whole declaration, in JSON's own types."""
    return dict(plain_option(declared))


def from_json(document: Mapping[str, Any]) -> Field | Tensor:
    """The inverse of `to_json`."""
    options = dict(document)
    kind = options.pop("kind")
    if "inner" in options:
        options["inner"] = from_json(options["inner"])
    return Tensor(**options) if kind == "tensor" else _KINDS[kind](**options)


def restore(document: Mapping[str, Any], parts: Mapping[str, Spec]) -> Field | None:
    """The field that is stored so. None if its kind, an option or its tensors are unknown."""
    try:
        field = from_json({**document, **_KINDS[document["kind"]].options_in(parts)})
    except (LookupError, StopIteration, TypeError, ValueError):
        return None
    assert isinstance(field, Field)
    return field if _outline(field.parts) == _outline(parts) else None


def _outline(parts: Mapping[str, Spec]) -> dict[str, Any]:
    return {name: (spec.shape, spec.dtype, spec.optional) for name, spec in parts.items()}
