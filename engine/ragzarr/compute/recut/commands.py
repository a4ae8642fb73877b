"""`copy`, `split` and `merge`. docs/copying.md describes their options."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, overload

import numpy as np

from ragzarr._arguments import integer
from ragzarr._sizes import parse_size
from ragzarr.compute.progress import Progress
from ragzarr.compute.recut.job import Job, Plan, checked_folder
from ragzarr.dataset import lifecycle, views
from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.rowmap import RowMap
from ragzarr.dataset.views import DatasetView
from ragzarr.errors import ArgumentError
from ragzarr.storage.base import Storage
from ragzarr.storage.locate import Location, connect

MAX_MEM = "1GB"

Source: TypeAlias = Location | Dataset | DatasetView


class Options(TypedDict, total=False):
    tensors: Iterable[str] | None
    shard_rows: int | Mapping[str, Any] | None
    tile: Sequence[int] | Mapping[str, Any] | None
    compression: str | Mapping[str, Any] | None
    max_mem: int | float | str
    overwrite: bool
    temp_dir: str | os.PathLike[str] | None
    progress: bool | Progress
    storage_options: Mapping[str, Any] | None
    target_options: Mapping[str, Any] | None
    durable: bool


@overload
def copy(
    source: Source,
    url: Location,
    *,
    rows: Any = None,
    dry_run: Literal[False] = False,
    **options: Unpack[Options],
) -> Dataset: ...
@overload
def copy(
    source: Source,
    url: Location,
    *,
    rows: Any = None,
    dry_run: Literal[True],
    **options: Unpack[Options],
) -> Plan: ...
def copy(
    source: Source,
    url: Location,
    *,
    rows: Any = None,
    dry_run: bool = False,
    **options: Unpack[Options],
) -> Dataset | Plan:
    """Make a new dataset of `source`'s rows, in the order given, and return a read-only handle.

    source: a URL, a dataset or a view.
    rows: a slice, a list or array of row numbers, or a mask. By default, all.
    dry_run: check everything, write nothing, and return the Plan.
    tensors: the names of the tensors, fields or groups to take. By default, all.
    shard_rows, tile, compression: as for `Tensor`; one value, or a dict by name. By default, as
        in the source. Where tile and codec stay, stored chunks move without being decoded.
    max_mem: the memory that the job may use, in bytes or as text such as "256MB". By default 1GB.
    overwrite: whether to replace a dataset at `url`. It stays whole until the new one is.
    temp_dir: where a shuffle that is larger than memory sorts. By default, beside a local target.
    progress: True for a bar, or a function of (bytes done, bytes in all).
    storage_options, target_options: for fsspec. The second, if given, is for the target.
    durable: whether to fsync a local target.
    """
    view = _opened(source, options)
    view = view if rows is None else view.select(rows)
    found = _run("copy", view, [(url, view._rows)], dry_run, options)
    return found if isinstance(found, Plan) else found[0]


@overload
def merge(
    sources: Iterable[Source],
    url: Location,
    *,
    dry_run: Literal[False] = False,
    **options: Unpack[Options],
) -> Dataset: ...
@overload
def merge(
    sources: Iterable[Source], url: Location, *, dry_run: Literal[True], **options: Unpack[Options]
) -> Plan: ...
def merge(
    sources: Iterable[Source], url: Location, *, dry_run: bool = False, **options: Unpack[Options]
) -> Dataset | Plan:
    """Make a new dataset of the sources' rows, end to end. The options are those of `copy`.

    `max_shape` widens to hold them all. Schemas that clash are refused before any write.
    """
    if isinstance(sources, str | Dataset | DatasetView) or not isinstance(sources, Iterable):
        raise ArgumentError(f"merge takes a list of sources, not a {type(sources).__name__}.")
    view = views.chain(_opened(source, options) for source in sources)
    found = _run("merge", view, [(url, view._rows)], dry_run, options)
    return found if isinstance(found, Plan) else found[0]


@overload
def split(
    source: Source,
    parts: Mapping[Any, float],
    seed: int | None = None,
    *,
    dry_run: Literal[False] = False,
    **options: Unpack[Options],
) -> list[Dataset]: ...
@overload
def split(
    source: Source,
    parts: Mapping[Any, float],
    seed: int | None = None,
    *,
    dry_run: Literal[True],
    **options: Unpack[Options],
) -> Plan: ...
def split(
    source: Source,
    parts: Mapping[Any, float],
    seed: int | None = None,
    *,
    dry_run: bool = False,
    **options: Unpack[Options],
) -> list[Dataset] | Plan:
    """Share `source`'s rows out among new datasets, and return a handle for each.

    `parts` gives each URL its fraction, and they add up to 1. With no `seed`, each takes the next
    stretch of rows. With one, rows are dealt at random; in each part they keep their order.
    The options are those of `copy`.
    """
    if not isinstance(parts, Mapping) or not parts:
        raise ArgumentError('parts must be a dict such as {"train": 0.9, "test": 0.1}.')
    view = _opened(source, options)
    sizes = part_sizes(len(view), list(parts.values()))
    if seed is None:
        ends = np.cumsum(sizes).tolist()
        rows = [
            view._rows.select(slice(end - size, end)) for end, size in zip(ends, sizes, strict=True)
        ]
    else:
        dealt = np.repeat(np.arange(len(sizes), dtype=np.min_scalar_type(len(sizes))), sizes)
        generator(seed).shuffle(dealt)
        rows = [view._rows.select(dealt == part) for part in range(len(sizes))]
    return _run("split", view, list(zip(parts, rows, strict=True)), dry_run, options)


def part_sizes(length: int, fractions: Sequence[Any]) -> list[int]:
    """Each is rounded down, and the rows that are left go to the largest remainders."""
    for each in fractions:
        if (
            isinstance(each, bool)
            or not isinstance(each, int | float | Fraction | np.integer | np.floating)
            or not 0 <= float(each) <= 1
        ):
            raise ArgumentError(f"A part's fraction must be a number from 0 to 1, not {each!r}.")
    exact = [Fraction(str(each)) for each in fractions]  # 0.1 as written, not as a float has it
    total = sum(exact, Fraction())
    if abs(float(total) - 1) > 1e-6:
        raise ArgumentError(
            f"The fractions add up to {float(total):.7g}, and must add up to 1. To leave rows "
            "out, split a view such as ds.select(rows)."
        )
    shares = [length * each / total for each in exact]
    sizes = list(map(math.floor, shares))
    needy = sorted(range(len(sizes)), key=lambda at: (sizes[at] - shares[at], shares[at]))
    for at in needy[: length - sum(sizes)]:
        sizes[at] += 1
    return sizes


def generator(seed: int) -> np.random.RandomState:
    """NumPy has frozen this one, so a seed gives the same rows under every release."""
    return np.random.RandomState(np.random.MT19937(integer("seed", seed, 0, math.inf)))


def _opened(source: Source, options: Options) -> DatasetView:
    if isinstance(source, str | os.PathLike | Storage):
        source = lifecycle.open(source, storage_options=options.get("storage_options"))
    if not isinstance(source, Dataset | DatasetView):
        raise ArgumentError(
            f"A source is a URL, a dataset or a view, not a {type(source).__name__}."
        )
    return views.as_view(source)


def _run(
    command: str,
    view: DatasetView,
    parts: list[tuple[Location, RowMap]],
    dry_run: bool,
    options: Options,
) -> list[Dataset] | Plan:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"{command}() got an unexpected keyword argument {min(unknown)!r}")
    budget = parse_size(options.get("max_mem", MAX_MEM), "max_mem")
    temp_dir = checked_folder(options.get("temp_dir"))
    access = options.get("target_options")
    access = options.get("storage_options") if access is None else access
    # None is a compression. For the other two, it leaves things as they are.
    layout = {
        name: options.get(name) for name in ("tile", "shard_rows") if options.get(name) is not None
    }
    if options.get("compression", ...) is not ...:
        layout["compression"] = options["compression"]
    job = Job(
        views.bases(view),
        [(connect(url, access, durable=options.get("durable", True)), rows) for url, rows in parts],
        budget,
        tensors=options.get("tensors"),
        layout=layout,
        overwrite=options.get("overwrite", False),
        dry_run=dry_run,
    )
    return job.plan if dry_run else job.run(command, temp_dir, options.get("progress", False))
