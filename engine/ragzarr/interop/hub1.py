"""Datasets of Hub 1.x, as the head of their master branch has them."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ragzarr.compute.steps import Columns
from ragzarr.errors import SchemaError
from ragzarr.format.spec import MAX_SIZE, whole_number
from ragzarr.format.types import Shape
from ragzarr.interop import jsontext
from ragzarr.interop.files import Options, Path, SourceError, Tree, blaming, locate
from ragzarr.interop.hub1chunks import MAX_CHUNK_BYTES, SIDECAR, HubArray, current_chunks
from ragzarr.interop.nesting import Refused, attempt
from ragzarr.interop.source import Skips, Source, without
from ragzarr.schema.declare import Tensor
from ragzarr.schema.fields import Audio, BBox, ClassLabel, Image, List, Mask, Text

META = "meta.json"
_ITEM_BYTES = 64 * 2**20  # of padded rows
_ITEM_ROWS = 2**16


@dataclass
class _Tensor:
    where: str
    data: HubArray
    sidecar: HubArray | None
    shape: tuple[int | None, ...]
    text: bool

    def shapes(self, rows: range) -> list[Shape]:
        if self.sidecar is None:
            return [self.data.row_shape] * len(rows)
        shapes = np.tile([size or 0 for size in self.shape], (len(rows), 1))
        dynamic = [size is None for size in self.shape]
        shapes[:, dynamic] = self.sidecar.read(rows, [self.sidecar.row_shape] * len(rows))
        for row, shape in zip(rows, shapes.tolist(), strict=True):
            if any(not 0 <= n <= most for n, most in zip(shape, self.data.row_shape, strict=True)):
                raise SourceError(
                    f"{self.where} row {row} has the shape {tuple(shape)}, outside max_shape "
                    f"{self.data.row_shape}: Hub noted the shape, and then refused the write."
                )
            if math.prod(shape) * self.data.dtype.itemsize > 8 * MAX_CHUNK_BYTES:
                raise SourceError(f"{self.where} row {row} is over the limit of 16 GiB.")
        return list(map(tuple, shapes.tolist()))

    def read(self, rows: range) -> list[Any]:
        with blaming(self.where):
            samples = self.data.read(rows, self.shapes(rows))
            if self.text:  # a code point each; a fixed shape is filled up with zeros
                texts = ["".join(map(chr, each.tolist())) for each in samples]
                return texts if self.sidecar else [text.rstrip("\0") for text in texts]
            return samples


def from_hub1(
    source: Path | Tree,
    *,
    exclude: Collection[str] = (),
    skip_errors: bool = False,
    storage_options: Options = None,
) -> Source:
    """A Hub 1.x folder, or an archive of one. Needs no Hub, and runs no pickle's code.

    Hub does not record which cells were written, so the others come as empty or zero.
    """
    tree, skips = locate(source, storage_options), Skips(skip_errors)
    if META not in tree.keys or tree.single:
        raise SourceError(f"{tree.where} is not a folder with a {META}, as a Hub 1.x dataset is.")
    meta, chunks = jsontext.load(tree.file(META)), current_chunks(tree)
    schema, tensors = {}, {}
    with blaming(tree.file(META).where):
        length = whole_number("The length", meta["shape"][0], 0, MAX_SIZE)
        for name, leaf in _leaves(meta["schema"], ""):
            try:
                tensor = _open(tree, meta, name, chunks)
            except NotImplementedError as reason:
                schema[name] = Refused(str(reason))
                continue
            schema[name], tensors[name] = _declare(leaf, tensor), tensor
            tensor.text = isinstance(schema[name], Text)
        attrs = {key: meta[key] for key in ("name", "meta_info") if meta.get(key)}
    step = _rows_in_item([tensor.data for tensor in tensors.values()])
    kept = [tensors[name] for name in without(tensors, exclude)]
    items = [
        part
        for start in range(0, length, step)
        for part in _sound_rows(kept, range(start, min(start + step, length)), skips)
    ]
    read = partial(_read, tensors)
    return Source(tree, schema, items, read, exclude=exclude, skips=skips, attrs=attrs)


def _leaves(node: Any, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(node, dict) and node.get("type") in ("SchemaDict", "FeatureDict"):
        for key, child in node["items"].items():
            yield from _leaves(child, f"{name}/{key}" if name else key)
    else:
        yield name, node if isinstance(node, dict) else {}


def _open(
    tree: Tree, meta: dict[str, Any], name: str, chunks: dict[str, dict[str, str]]
) -> _Tensor:
    def array(documents: str, folder: str) -> HubArray:
        files = {chunk: tree.inside(key, META) for chunk, key in chunks.get(folder, {}).items()}
        return HubArray.parse(meta[documents][f"/{name}"], files)

    data = array(".zarray", name)
    shape = tuple(meta[".hub.dynamic_tensor"][f"/{name}"]["shape"][1:])
    sidecar = array(f"{SIDECAR}/.zarray", f"{name}/{SIDECAR}") if None in shape else None
    if not sidecar and math.prod(data.row_shape) * data.dtype.itemsize > 8 * MAX_CHUNK_BYTES:
        raise NotImplementedError("its samples are over the limit of 16 GiB")
    return _Tensor(f'{tree.shown}: "{name}"', data, sidecar, shape, text=False)


def _declare(leaf: dict[str, Any], tensor: _Tensor) -> Any:
    """The matching field where the shape and dtype allow it, else a plain tensor."""
    kind, shape, dtype = leaf.get("type"), tensor.shape, tensor.data.dtype
    try:
        if kind == "Text" and len(shape) == 1 and dtype.kind in "iu":
            return Text()
        if kind == "ClassLabel" and shape in ((), (None,)):
            label = ClassLabel(leaf.get("_names"), num_classes=leaf.get("_num_classes"))
            return List(label) if shape else label
        if kind == "Audio":
            return Audio(leaf.get("sample_rate"), shape, dtype)
        if kind in ("Image", "BBox", "Mask", "Segmentation"):
            return {"Image": Image, "BBox": BBox}.get(kind, Mask)(shape, dtype)
    except SchemaError:
        pass
    return attempt(Tensor, shape, dtype)


def _rows_in_item(arrays: list[HubArray]) -> int:
    """Whole chunks of the widest tensor, so that those are decoded only once."""
    widths = [(math.prod(each.row_shape) * each.dtype.itemsize, each.chunks[0]) for each in arrays]
    rows = min(_ITEM_BYTES // max(sum(width for width, _ in widths), 1), _ITEM_ROWS)
    unit = min(max(widths, default=(0, 1))[1], _ITEM_ROWS)
    return max(rows - rows % unit, unit if rows >= unit // 4 else rows, 1)


def _sound_rows(tensors: list[_Tensor], rows: range, skips: Skips) -> Iterator[range]:
    """`rows`, but for those whose shape is impossible, if errors are to be skipped."""
    try:
        for tensor in tensors if skips.allowed else ():
            tensor.shapes(rows)
    except SourceError as error:
        if len(rows) == 1:
            skips.add(str(error))
            return
        for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
            yield from _sound_rows(tensors, half, skips)
    else:
        yield rows


def _read(tensors: dict[str, _Tensor], rows: range, names: list[str]) -> list[Columns]:
    return [Columns({name: tensors[name].read(rows) for name in names})]
