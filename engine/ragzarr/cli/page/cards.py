"""The card that shows one row."""

from typing import Any

import numpy as np

from ragzarr.cli.page import drawing
from ragzarr.cli.page.histograms import class_name
from ragzarr.dataset import reading
from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.summary import text
from ragzarr.errors import CorruptionError, ShapeError
from ragzarr.format.spec import Spec
from ragzarr.format.types import Array
from ragzarr.schema.fields import Audio, BBox, ClassLabel, Image, List, Mask

_MAX_BYTES = 256 * 2**20  # of one value that is read to be shown
_ITEMS = 6
_LABELS = 20
_BOXES = 300


class _Unread(str):
    """HTML that stands in for a value."""


def card(dataset: Dataset, schema: dict[str, Any], row: int) -> str:
    values = {name: _read(dataset, name, row) for name in schema}
    arrays = {name: each for name, each in values.items() if isinstance(each, np.ndarray)}
    overlays = _overlays(schema, arrays)
    entries = []
    for name, value in values.items():
        shape = f" {value.shape}" if name in arrays and value.ndim else ""
        shown = _value(schema[name], value, overlays.get(name, ""))
        entries.append(f"<dt><bdi>{text(name)}</bdi>{shape}</dt><dd>{shown}</dd>")
    return f"<article><h3>Row {row:,}</h3><dl>{''.join(entries)}</dl></article>"


def _read(dataset: Dataset, name: str, row: int) -> Any:
    """One damaged or huge sample should not cost the whole page."""
    try:
        if dataset._session.read(reading.row_bytes, [name], row)[0] > _MAX_BYTES:
            shape = tuple(dataset[name].shapes[row].tolist())
            return _Unread(f'<span class="note">Of shape {shape}: too large to show.</span>')
        return dataset[name, row]
    except (CorruptionError, ShapeError) as error:
        return _Unread(f'<span class="error">{text(str(error))}</span>')


def _is_picture(declared: Any, value: Array) -> bool:
    if isinstance(declared, Image):
        return True
    photo = value.ndim == 3 and value.shape[2] in (1, 3, 4)
    sized = value.ndim > 1 and min(value.shape[:2]) >= 8
    plain = isinstance(declared, Spec) and value.dtype == np.uint8
    return plain and sized and (photo or value.ndim == 2)


def _nearest(name: str, others: list[str]) -> str | None:
    """The first of those that share the most groups with `name`."""

    def shared(other: str) -> int:
        pairs = zip(name.split("/")[:-1], other.split("/")[:-1], strict=False)
        return [*(one == two for one, two in pairs), False].index(False)

    return max(others, key=shared, default=None)


def _overlays(schema: dict[str, Any], arrays: dict[str, Array]) -> dict[str, str]:
    """Each BBox goes on the nearest picture, named by the nearest labels that are as many."""
    pictures = [name for name in arrays if _is_picture(schema[name], arrays[name])]
    labels = {
        name: schema[name].inner
        for name in arrays
        if isinstance(getattr(schema[name], "inner", None), ClassLabel)
    }
    found: dict[str, str] = {}
    for name, boxes in arrays.items():
        picture = _nearest(name, pictures) if isinstance(schema[name], BBox) else None
        if picture is None or not arrays[picture].size:
            continue
        boxes = boxes.reshape(-1, 4)
        source = _nearest(name, [each for each in labels if len(arrays[each]) == len(boxes)])
        numbers = arrays[source][:_BOXES].tolist() if source else []
        classes = [(number, class_name(labels[source or ""], number)) for number in numbers]
        drawn = drawing.boxes(schema[name], boxes[:_BOXES], arrays[picture].shape, classes)
        found[picture] = found.get(picture, "") + drawn
    return found


def _value(declared: Any, value: Any, overlay: str = "") -> str:
    if isinstance(value, _Unread):
        return value
    if value is None:
        return '<span class="note">None</span>'
    if isinstance(value, str):
        return f'<p class="text" dir="auto">{text(value, 400)}</p>' if value else _EMPTY
    if isinstance(value, bytes):
        return (
            f'<code>{text(repr(value[:40]))}</code> <span class="note">{len(value):,} bytes</span>'
        )
    if isinstance(declared, List) and not (declared.direct and isinstance(declared.inner, Spec)):
        return _items(declared.inner, value)
    if isinstance(declared, ClassLabel):
        return f"<bdi>{text(class_name(declared, int(value)))}</bdi>"
    return _array(declared, np.asarray(value), overlay)


_EMPTY = '<span class="note">empty</span>'


def _items(inner: Any, items: Any) -> str:
    if not len(items):
        return _EMPTY
    limit = _LABELS if isinstance(inner, ClassLabel) else 2 if isinstance(inner, List) else _ITEMS
    shown = [_value(inner, each) for each in items[:limit]]
    more = f' <span class="note">and {len(items) - limit:,} more</span>' * (len(items) > limit)
    if isinstance(inner, ClassLabel):
        return ", ".join(shown) + more
    return f'<ol start="0"><li>{"</li><li>".join(shown)}</li></ol>{more}'


def _array(declared: Any, value: Array, overlay: str) -> str:
    if not value.size:
        return _EMPTY
    if isinstance(declared, Mask):
        return drawing.mask(value)
    if _is_picture(declared, value):
        return drawing.picture(value, overlay)
    if isinstance(declared, Audio):
        rate = declared.sample_rate
        length = (
            f'<span class="note">{len(value) / rate:.2f} s at {rate:,} Hz</span>' if rate else ""
        )
        return drawing.waveform(value) + length
    signal = value.dtype.kind == "f" or value.dtype == np.int16
    if isinstance(declared, Spec) and signal and value.ndim == 1 and len(value) >= 256:
        return drawing.waveform(value)
    corner = value[(0,) * max(value.ndim - 2, 0)]  # NumPy would print a corner on every axis
    printed = np.array2string(
        corner, 40, precision=2, suppress_small=value.ndim > 1, threshold=16, edgeitems=2
    )
    return f"<pre>{text(str(value) if not value.ndim else printed)}{' …' * (value.ndim > 2)}</pre>"
