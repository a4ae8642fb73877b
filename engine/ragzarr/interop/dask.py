"""Dask collections into a dataset, and tensors out as Dask collections."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ragzarr._extras import require
from ragzarr.compute.partitions import partition_rows
from ragzarr.compute.pieces import Blueprint, Piece, PieceWriter, Pile
from ragzarr.compute.progress import Progress, metered
from ragzarr.compute.schedulers import open_runner
from ragzarr.compute.target import Mode, Target, check_mode
from ragzarr.dataset import lifecycle
from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.tensorview import TensorView
from ragzarr.dataset.viewtensor import ViewTensor
from ragzarr.errors import ArgumentError, SchemaError, ShapeError
from ragzarr.format import keys
from ragzarr.format.layout import choose_layout
from ragzarr.interop.dask_waves import Waves, current_client, local_threads
from ragzarr.schema.declare import Tensor, flatten
from ragzarr.storage.locate import Location, connect

__all__ = ["store", "to_dask"]

_WAVE = 16  # partitions for each thread, so that the wait at a wave's end is a small share


@dataclass(frozen=True)
class _Input:
    """One tensor's partitions."""

    keys: list[Hashable]
    collections: list[Any]
    sizes: tuple[int, ...] | None = None  # None unless all are known
    array: Any = None


def store(
    tensors: Mapping[str, Any],
    url: Location,
    *,
    schema: Mapping[str, Any] | None = None,
    mode: Mode = "create",
    overwrite: bool = False,
    attrs: Mapping[str, Any] | None = None,
    message: str = "",
    progress: bool | Progress = False,
    storage_options: Mapping[str, Any] | None = None,
    durable: bool = True,
) -> Dataset:
    """Store Dask collections of one length as tensors, in one commit. Returns a read-only handle.

    Each is an array with a sample along its first axis, a bag of samples, or a list of delayed
    batches of samples. `schema` may declare any of them, and must declare those that are not
    arrays. The work runs on the current Dask client, or on threads if there is none.
    """
    check_mode(mode, overwrite)
    if not isinstance(tensors, Mapping) or not tensors:
        raise ArgumentError('store takes a dict of names to Dask collections, as in {"x": array}.')
    inputs = {name: _parse(name, value) for name, value in flatten(tensors)}
    _require_equal({name: sum(each.sizes) for name, each in inputs.items() if each.sizes})
    storage = connect(url, storage_options, durable=durable)
    present = lifecycle.open(storage).schema if mode == "append" else {}
    schema = _schema(inputs, dict(flatten(schema or {})), present)
    options = ("dask", None) if current_client() else ("threads", local_threads())
    with Target(storage) as target, open_runner(*options) as runner:
        runner.require_shared(storage.url)
        target.open(schema, mode, overwrite=overwrite)
        target.require_names(inputs)
        target.dataset.attrs.update(attrs or {})
        pile, lengths = Pile(), dict.fromkeys(inputs, 0)
        total = sum(len(each.keys) for each in inputs.values())
        with metered(progress, total, "partition") as meter:
            for name, piece in _stage_all(inputs, target, _WAVE * runner.workers):
                pile.add(piece)
                lengths[name] += next(iter(piece.parts.values())).count
                meter.advance(1)
        _require_equal(lengths)
        target.require_rows(max(lengths.values()), "Dask")
        target.commit(runner, pile, message)
    return lifecycle.open(storage)


def _parse(name: str, value: Any) -> _Input:
    dask = require("dask", "dask")
    arrays, delayed = require("dask.array", "dask"), require("dask.delayed", "dask").Delayed
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        value = arrays.from_array(value, name=False)
    if isinstance(value, arrays.Array):
        return _parse_array(name, value)
    if isinstance(value, require("dask.bag", "dask").Bag):
        # Optimising turns lazy partitions into lists, and must not hide what others share.
        value = value.map_partitions(list)
        return _Input(value.__dask_keys__(), [value])
    batches = [value] if isinstance(value, delayed) else value
    if isinstance(batches, list | tuple) and all(isinstance(each, delayed) for each in batches):
        return _Input([each.key for each in batches], list(batches))
    raise ArgumentError(
        f'"{name}" is a {type(value).__name__}. Give a Dask array, a bag, or a list of delayed '
        "batches." + " A series has .to_dask_array()." * dask.is_dask_collection(value)
    )


def _parse_array(name: str, array: Any) -> _Input:
    if not array.ndim:
        raise ShapeError(f'"{name}" has no axis for the rows. Reshape it.')
    known = not math.isnan(array.shape[0])
    if any(count > 1 for count in array.numblocks[1:]):
        if any(map(math.isnan, array.shape[1:])):
            raise ShapeError(
                f'"{name}" has samples cut into chunks of unknown size. Call compute_chunk_sizes().'
            )
        whole = dict.fromkeys(range(1, array.ndim), -1)
        largest = max(array.chunks[0]) * math.prod(array.shape[1:]) * array.dtype.itemsize
        array = array.rechunk({0: "auto", **whole} if largest > 2**28 else whole, method="tasks")
    found = [(array.name, number, *[0] * (array.ndim - 1)) for number in range(array.numblocks[0])]
    return _Input(list(found), [array], array.chunks[0] if known else None, array)


def _schema(
    inputs: dict[str, _Input], given: dict[str, Any], present: Mapping[str, Any]
) -> dict[str, Any]:
    for name in given.keys() - inputs.keys():
        raise SchemaError(f'The schema declares "{name}", but no values came for it.')
    known = {**present, **given}
    return {name: known[name] if name in known else _spec(name, inputs[name]) for name in inputs}


def _spec(name: str, given: _Input) -> Tensor:
    array = given.array
    if array is None or array.dtype.hasobject or array.dtype.kind in "SU":
        raise SchemaError(
            f'Dask does not know what the samples of "{name}" are. Declare it, as in '
            f'schema={{"{name}": ragzarr.Tensor((None, 4), "float32")}}.'
        )
    try:
        spec = Tensor([None if math.isnan(n) else n for n in array.shape[1:]], array.dtype)
    except SchemaError as error:
        raise SchemaError(f'"{name}": {error}') from None
    sizes = given.sizes
    if spec.ragged or not sizes or len(set(sizes[:-1])) != 1:
        return spec
    # Where shards end as partitions do, each is written once, by the task that computed it.
    usual = choose_layout(spec)
    for count in range(
        max(sizes[0] // (2 * usual.shard_rows), 1), 4 * sizes[0] // usual.shard_rows + 1
    ):
        rows, rest = divmod(sizes[0], count)
        if not rest and rows <= 2 * usual.shard_rows:
            fitted = spec.replace(shard_rows=rows)
            if 4 * choose_layout(fitted).chunk_rows > usual.chunk_rows:
                return fitted
    return spec


def _require_equal(lengths: dict[str, int]) -> None:
    if len(set(lengths.values())) > 1:
        found = ", ".join(f'"{name}" has {length}' for name, length in lengths.items())
        raise ShapeError(
            f"The tensors must have equally many rows, but {found}. Nothing was stored."
        )


def _stage_all(inputs: dict[str, _Input], target: Target, wave: int) -> Iterator[tuple[str, Piece]]:
    """The tensors advance side by side, so that what they share is not held for long."""
    spec = require("dask.task_spec", "dask")
    order = sorted(
        ((name, number) for name, each in inputs.items() for number in range(len(each.keys))),
        key=lambda each: each[1] / len(inputs[each[0]].keys),
    )
    groups = [order[at : at + wave] for at in range(0, len(order), wave)]
    layers = [one.__dask_graph__() for each in inputs.values() for one in each.collections]
    graph = require("dask.highlevelgraph", "dask").HighLevelGraph.merge(*map(_layered, layers))
    waves = Waves(dict(graph), ([inputs[name].keys[n] for name, n in group] for group in groups))
    whole, commit = target.blueprint(), target.transaction.staging.commit
    blueprints = {name: whole.only(name) for name in inputs}
    starts = {
        name: list(itertools.accumulate(each.sizes, initial=target.start))
        for name, each in inputs.items()
        if each.sizes
    }
    label = f"ragzarr-store-{keys.new_id()}"
    for group in groups:
        tasks: dict[Hashable, Any] = {}
        for name, number in group:
            rows = range(*starts[name][number : number + 2]) if name in starts else None
            stage = partial(_stage, blueprints[name], name, number, rows, commit)
            key = (label, name, number)
            tasks[key] = spec.Task(key, stage, spec.TaskRef(inputs[name].keys[number]))
        yield from zip((name for name, _ in group), waves.run(tasks), strict=True)


def _layered(graph: Any) -> Any:
    kind = require("dask.highlevelgraph", "dask").HighLevelGraph
    return graph if isinstance(graph, kind) else kind.from_collections(keys.new_id(), graph)


def _stage(
    blueprint: Blueprint, name: str, number: int, rows: range | None, commit: str, batch: Any
) -> Piece:
    """Runs in a worker. `rows` are where the batch goes, if that is known."""
    placed = rows is not None and all(meta.settled for meta in blueprint.manifest.tensors.values())
    writer = PieceWriter(blueprint, rows.start if rows else 0, commit if placed else None)
    try:
        writer.rows.extend({name: batch})
        if rows is not None and writer.count != len(rows):
            raise ShapeError(f'"{name}": a chunk of {len(rows)} rows computed to {writer.count}.')
    except Exception as error:
        counted = "" if rows else ", whose rows count from 0"
        error.add_note(f'This was partition {number} of "{name}"{counted}.')
        raise
    return writer.finish()


def to_dask(tensor: TensorView | ViewTensor) -> Any:
    """`ds[name]` with a partition to a shard: an array if its rows stack, else a bag of samples."""
    if not isinstance(tensor, TensorView | ViewTensor):
        raise ArgumentError(f'to_dask takes ds["name"], not a {type(tensor).__name__}.')
    spec = require("dask.task_spec", "dask")
    cuts = partition_rows(tensor) or [range(0)]
    name = f"ragzarr-read-{keys.new_id()}"
    stacks = isinstance(tensor[0:0], np.ndarray)
    origin = (0,) * (len(tensor.shape) - 1) if stacks else ()
    graph = {}
    for number, rows in enumerate(cuts):
        key = (name, number, *origin)
        graph[key] = spec.Task(key, partial(tensor.__getitem__, slice(rows.start, rows.stop)))
    if not stacks:
        return require("dask.bag", "dask").Bag(graph, name, len(cuts))
    chunks = (tuple(map(len, cuts)), *((size,) for size in tensor.shape[1:]))
    return require("dask.array", "dask").Array(graph, name, chunks, meta=tensor[0:0])
