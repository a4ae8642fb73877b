"""The panel that shows how one tensor's shapes, or one label's classes, are spread."""

from typing import Any

import numpy as np

from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.summary import counted, text
from ragzarr.format.types import Array, Ints
from ragzarr.schema.fields import Audio, BBox, Bytes, ClassLabel, Image, List, Mask, Text

_BLOCK, _BLOCKS = 4096, 32  # a larger dataset is sampled in runs of rows, to keep requests few
_BINS = 24
_CLASSES = 8
_PICTURE = ("height", "width", "channels")
_AXES: dict[type, tuple[str, ...]] = {
    Audio: ("frames", "channels"),
    BBox: ("boxes",),
    Bytes: ("bytes",),
    Image: _PICTURE,
    List: ("items",),
    Mask: _PICTURE[:2],
    Text: ("bytes",),
}


def sampled_rows(length: int) -> Ints:
    if length <= _BLOCK * _BLOCKS:
        return np.arange(length)
    starts = np.linspace(0, length // _BLOCK - 1, _BLOCKS).astype(np.int64) * _BLOCK
    return (starts[:, None] + np.arange(_BLOCK)).reshape(-1)


def panel(dataset: Dataset, name: str, declared: Any) -> str:
    tensor, rows = dataset[name], sampled_rows(len(dataset))
    present = tensor.present[rows]
    shapes = tensor.shapes[rows][present]
    labels = _AXES.get(type(declared), ())
    parts = [
        _histogram(labels[axis] if axis < len(labels) else f"axis {axis}", shapes[:, axis])
        for axis, size in enumerate(declared.shape)
        if size is None and len(shapes)
    ]
    label = declared.inner if isinstance(declared, List) and declared.direct else declared
    if isinstance(label, ClassLabel):
        few = rows[present][: _BLOCK * _BLOCKS if label is declared else _BLOCK]
        parts.append(_classes(label, tensor.packed(few)[0]))
        if len(few) < len(shapes):
            parts.append(_note(f"Classes are counted in {counted(len(few), 'row')}."))
    elif not declared.ragged:
        shape = declared.shape
        parts.append(_note(f"Always of shape {shape}." if shape else "One number a row."))
    if not present.all():
        parts.append(_note(f"None in {counted(int((~present).sum()), 'row')}."))
    if len(rows) < len(dataset):
        parts.append(_note(f"From a sample of {counted(len(rows), 'row')}."))
    return f"<section><h3>{text(name)}</h3>{''.join(parts)}</section>"


def _note(sentence: str) -> str:
    return f'<p class="note">{sentence}</p>'


def _histogram(label: str, sizes: Ints) -> str:
    least, most = int(sizes.min()), int(sizes.max())
    if least == most:
        return _note(f"{label}: always {least:,}")
    width = -(-(most - least + 1) // _BINS)
    counts = np.bincount((sizes - least) // width).tolist()
    bars = []
    for at, count in enumerate(counts):
        start = least + at * width
        span = f"{start:,}" if width == 1 else f"{start:,} to {start + width - 1:,}"
        height = max(100 * count / max(counts), 3) if count else 0  # one outlier still shows
        bars.append(f'<i style="height:{height:.0f}%" title="{span}: {counted(count, "row")}"></i>')
    return (
        f'<figure><div class="bars">{"".join(bars)}</div><figcaption class="ends note">'
        f"<span>{least:,}</span><span>{label}, median {np.median(sizes):,.0f}</span>"
        f"<span>{most:,}</span></figcaption></figure>"
    )


def class_name(label: ClassLabel, number: int) -> str:
    names = label.names or ()
    return names[number] if 0 <= number < len(names) else str(number)


def _classes(label: ClassLabel, values: Array) -> str:
    numbers, counts = np.unique(values, return_counts=True)
    lines = [
        f'<div class="class" style="--share:{100 * counts[at] / counts.max():.0f}%">'
        f"<bdi>{text(class_name(label, numbers[at]), 60)}</bdi><span>{counts[at]:,}</span></div>"
        for at in np.argsort(-counts, kind="stable")[:_CLASSES]
    ]
    return "".join(lines) + _note(f"{len(numbers):,} of {label.num_classes:,} classes occur.")
