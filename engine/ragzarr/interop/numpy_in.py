""".npy and .npz files, and folders of numbered chunks."""

import bisect
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ragzarr.compute.steps import Columns
from ragzarr.format.types import Array
from ragzarr.interop import numpy_manifest
from ragzarr.interop.files import Options, Path, SourceError, Tree, locate
from ragzarr.interop.nesting import Refused, attempt, list_of
from ragzarr.interop.npyfiles import NpyArray, aligned, arrays_in
from ragzarr.interop.source import Skips, Source, leave_out, without
from ragzarr.schema.declare import Tensor
from ragzarr.schema.fields import Bytes, Text

SUFFIXES = (".npy", ".npz")
_ITEM_BYTES = 64 * 2**20
_BLOCK_BYTES = 8 * 2**20
_BLOCK_ROWS = 2**16
_NUMBERED = re.compile(r"(.*?)[-_. /]*([0-9]{1,30})(?:-of-[0-9]+)?", re.DOTALL)


@dataclass
class _Column:
    chunks: list[NpyArray]  # in order
    fields: tuple[str, ...]  # the way into a structured dtype
    whole: bool  # whether a file is one sample

    def __post_init__(self) -> None:
        counts = (1 if self.whole else chunk.shape[0] for chunk in self.chunks)
        self.starts = [0, *itertools.accumulate(counts)]

    def dtypes(self) -> Iterator[np.dtype[Any]]:
        for chunk in self.chunks:
            dtype = chunk.dtype
            for name in self.fields:
                dtype = dtype.base[name]
            yield dtype

    def read(self, rows: range, step: int) -> Iterator[Array]:
        """Blocks of at most `step` rows."""
        for at in range(bisect.bisect(self.starts, rows.start) - 1, len(self.chunks)):
            chunk, first = self.chunks[at], self.starts[at]
            if first >= rows.stop:
                return
            low, high = max(rows.start - first, 0), min(rows.stop, self.starts[at + 1]) - first
            for block in [chunk.whole()[None]] if self.whole else chunk.blocks(low, high, step):
                for name in self.fields:
                    block = block[name]
                if block.dtype.kind in "mM":
                    block = block.astype(np.int64)
                yield block.tolist() if block.dtype.kind in "SU" else block


def from_numpy(
    source: Path | Tree,
    *,
    one_per_file: bool = False,
    exclude: Collection[str] = (),
    skip_errors: bool = False,
    storage_options: Options = None,
) -> Source:
    """An .npy or .npz file, a folder of them, or what `to_numpy` wrote.

    Each array is a column, with its rows along the first axis. Files that differ only in a final
    number (x_0.npy, x_1.npy; or x/0.npy) are chunks of one column. With `one_per_file`, each
    array is one sample.
    """
    tree, skips = locate(source, storage_options), Skips(skip_errors)
    if manifest := numpy_manifest.read_manifest(tree):
        return numpy_manifest.from_manifest(tree, manifest, exclude, skips)
    files, ignored = tree.pick(SUFFIXES, "NumPy files")
    arrays: list[NpyArray] = []
    for file in files:
        with skips.guard():
            arrays += arrays_in(file)
    columns, attrs, refused = {}, {}, {}
    for name, chunks in _grouped(arrays, tree.single, one_per_file).items():
        if not one_per_file and any(not chunk.shape for chunk in chunks):
            if any(chunk.shape or chunk.dtype.kind not in "biufU" for chunk in chunks):
                refused[name] = Refused(f"{chunks[0].where} has no rows, and is no number or text")
                continue
            attrs[name] = _attribute(chunks)
            continue
        if not one_per_file and not skips.messages:
            _refuse_gaps(chunks)
        for fields in _leaves(chunks):
            columns["/".join((name, *fields))] = _Column(chunks, fields, one_per_file)
    schema = {name: _declare(column) for name, column in columns.items()} | refused
    usable = [name for name in without(schema, exclude) if not isinstance(schema[name], Refused)]
    kept = {name: columns[name] for name in usable}
    cuts = {tuple(chunk.file.key for chunk in column.chunks) for column in kept.values()}
    if skips.messages and len(cuts) > 1 and max(map(len, cuts)) > 1:
        raise SourceError(f"{skips.messages[0]} Skipping it could put the columns out of step.")
    times = {name: next(column.dtypes()).base for name, column in kept.items()}
    if units := {name: dtype.name for name, dtype in times.items() if dtype.kind in "mM"}:
        attrs["numpy_types"] = units
    details: dict[str, Any] = {"attrs": attrs, "ignored": ignored, "skips": skips}
    return Source(tree, schema, _ranges(kept), partial(_read, kept), exclude=exclude, **details)


def _numbered(stored: NpyArray) -> tuple[str, int | None]:
    stem = re.sub(r"\.np[yz]$", "", stored.file.key, flags=re.IGNORECASE)
    match = _NUMBERED.fullmatch(stem)
    return (match[1], int(match[2])) if match else (stem, None)


def _grouped(arrays: list[NpyArray], single: bool, whole: bool) -> dict[str, list[NpyArray]]:
    groups: dict[tuple[str, str], list[NpyArray]] = defaultdict(list)
    for stored in arrays:
        prefix = _numbered(stored)[0]
        if single:
            prefix = stored.file.key.rpartition(".")[0]
        elif whole:
            prefix = stored.file.key.rpartition("/")[0]
        groups[prefix, (stored.member or "").removesuffix(".npy")].append(stored)
    several = len({prefix for prefix, _ in groups}) > 1
    named = {}
    for (prefix, member), chunks in groups.items():
        parts = (prefix if several or not member else "", member)
        named["/".join(filter(None, parts)) or "data"] = (
            chunks if whole else sorted(chunks, key=lambda each: _numbered(each)[1] or 0)
        )
    return named


def _refuse_gaps(chunks: list[NpyArray]) -> None:
    numbers = [_numbered(chunk)[1] for chunk in chunks]
    steps = [(b or 0) - (a or 0) for a, b in itertools.pairwise(numbers)]
    counts = [chunk.shape[0] for chunk in chunks]
    if 0 not in steps and (steps in (counts[:-1], counts[1:]) or 1 not in steps):
        return  # numbered by row, or not counted at all
    for step, (before, after) in zip(steps, itertools.pairwise(chunks), strict=True):
        if step != 1:
            cause = "a chunk is missing between them" if step else "they have the same number"
            raise SourceError(f"{before.where} is followed by {after.where}: {cause}.")


def _attribute(chunks: list[NpyArray]) -> Any:
    """An array with no axes has no rows, so it becomes an attribute."""
    values = [chunk.whole().item() for chunk in chunks]
    values = [str(v) if isinstance(v, float) and not math.isfinite(v) else v for v in values]
    return values[0] if len(set(values)) == 1 else values


def _leaves(chunks: list[NpyArray]) -> Iterator[tuple[str, ...]]:
    def walk(dtype: np.dtype[Any]) -> Iterator[tuple[str, ...]]:
        if not dtype.base.names:
            yield ()
        for name in dtype.base.names or ():
            yield from ((name, *rest) for rest in walk(dtype.base[name]))

    found = list(walk(chunks[0].dtype))
    for chunk in chunks:
        if list(walk(chunk.dtype)) != found:
            raise SourceError(f"{chunk.where} has other fields than {chunks[0].where}.")
    return iter(found)


def _declare(column: _Column) -> Any:
    if any(chunk.dtype.hasobject for chunk in column.chunks):
        return Refused("it holds pickled objects, and a pickle's code is never run")
    dtypes = {dtype.base.newbyteorder("=") for dtype in column.dtypes()}
    shapes = {
        (*chunk.shape[0 if column.whole else 1 :], *dtype.shape)
        for chunk, dtype in zip(column.chunks, column.dtypes(), strict=True)
    }
    if len(set(map(len, shapes))) > 1:
        return Refused(f"its samples differ in their number of axes, as in {sorted(shapes)[:4]}")
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
    kinds = {dtype.kind for dtype in dtypes}
    if kinds in ({"U"}, {"S"}):
        declared = Text() if kinds == {"U"} else Bytes()
        for _ in shape:
            declared = attempt(list_of, declared, None)
        return declared
    if len(dtypes) > 1 and (len(kinds) > 1 or not kinds <= set("iufc")):
        return Refused(f"its chunks mix the dtypes {sorted(map(str, dtypes))}")
    return attempt(Tensor, shape, "int64" if kinds <= set("mM") else np.result_type(*dtypes))


def _rows_in(size: int, columns: Iterable[_Column]) -> int:
    widest = (
        max(chunk.row_bytes * (chunk.shape or (1,))[0] ** column.whole for chunk in column.chunks)
        for column in columns
    )
    return max(size // max(sum(widest), 1), 1)


def _ranges(columns: dict[str, _Column]) -> list[tuple[range, int]]:
    """Runs of rows, each with the number to read at a time."""
    lengths = {name: column.starts[-1] for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        first = next(iter(lengths.values()))
        odd = [name for name, length in lengths.items() if length != first]
        raise SourceError(f"The arrays differ in their rows: {lengths}. {leave_out(odd)}")
    length = max(lengths.values(), default=0)
    if length > 2**40:
        raise SourceError(f"{length} rows are over the limit of 2**40.")
    size = _rows_in(_ITEM_BYTES, columns.values())
    # A member of an .npz file can be read only from its start, so no run begins inside one.
    zipped = [set(c.starts) for c in columns.values() if any(each.member for each in c.chunks)]
    cuts = [0]
    for cut in sorted(set.intersection(*zipped)) if zipped else range(0, length, size):
        if cuts[-1] + size <= cut < length:
            cuts.append(cut)
    step = min(_rows_in(_BLOCK_BYTES, columns.values()), _BLOCK_ROWS)
    return [(range(*pair), step) for pair in itertools.pairwise([*cuts, length]) if length]


def _read(
    columns: dict[str, _Column], item: tuple[range, int], names: list[str]
) -> Iterator[Columns]:
    return map(Columns, aligned({name: columns[name].read(*item) for name in names}))
