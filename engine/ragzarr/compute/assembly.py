"""A worker's second job: make full shards of the pieces, now that each one's place is known.

    pieces   |--0--|----1----|-2-|------3------|
    data     |-------|-------|-------|-------|-|     a task for a few shards of one array,
    shapes   |-------------------------------|-|     so no two workers write one object

The chunks of ragged and large samples move as they are. Sidecars and small fixed tensors have
many rows to a chunk, so theirs are cut anew. A shard that one piece already holds whole and in
its true place is not touched.
"""

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ragzarr.commit.snapshot import Snapshot
from ragzarr.commit.staging import Staging
from ragzarr.compute.pieces import Part, arrays_of
from ragzarr.compute.schedulers import Runner
from ragzarr.dataset.transaction import Transaction
from ragzarr.format import keys
from ragzarr.format.layout import Layout, better_layout, choose_layout
from ragzarr.format.manifest import Manifest, TensorMeta
from ragzarr.format.ranges import Ranges
from ragzarr.format.types import Array, Ints, ShardKey
from ragzarr.storage.base import Storage
from ragzarr.tensor import transfer
from ragzarr.tensor.column import Column
from ragzarr.tensor.dense import DenseArray
from ragzarr.tensor.indexing import compact
from ragzarr.tensor.writer import Writer

_TASK_SHARDS = 16  # at most, so about 512 MiB
_SAMPLED_PARTS, _SAMPLED_ROWS = 16, 1024  # whose shapes decide the rows to a shard
_SIDECARS_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class _Stretch:
    """Rows of a part that go to the rows from `start` to `stop`."""

    part: Part
    start: int
    stop: int
    shift: int  # from a row's number in the part to its true one

    def within(self, start: int, stop: int) -> "_Stretch":
        return replace(self, start=max(start, self.start), stop=min(stop, self.stop))

    @property
    def rows(self) -> range:
        return range(self.start - self.shift, self.stop - self.shift)


@dataclass(frozen=True)
class _Task:
    name: str
    kind: str
    meta: TensorMeta
    stretches: list[_Stretch]


def assemble(
    transaction: Transaction, runner: Runner, start: int, parts: Mapping[str, Sequence[Part]]
) -> None:
    """Write each tensor's parts, end to end, to the transaction's rows from `start` on."""
    tasks = []
    for name, each in parts.items():
        if stretches := _end_to_end(each, start):
            stretches = _lay_out(transaction, name, stretches)
            tasks.append(_plan(transaction, name, stretches, runner.workers))
    snapshot, commit = transaction.snapshot, transaction.staging.commit
    build = partial(_build, snapshot.storage, snapshot.manifest, commit)
    for name, kind, staged in runner.map(build, itertools.chain.from_iterable(tasks)):
        _adopt(transaction, name, kind, staged)


def _end_to_end(parts: Sequence[Part], start: int) -> list[_Stretch]:
    stretches = []
    for part in parts:
        if part.count:
            stretches.append(_Stretch(part, start, start + part.count, start - part.first))
            start += part.count
    return stretches


def _lay_out(transaction: Transaction, name: str, stretches: list[_Stretch]) -> list[_Stretch]:
    """Give the tensor its final layout and bound. Returns all that must then be written."""
    writer = transaction.writers[name]
    before = writer.column.meta
    bounds = np.array([each.part.meta.bound for each in stretches], np.int64)
    bound = writer.bound_with(bounds)
    if not before.settled and (layout := _first_layout(transaction, name, stretches)):
        writer.settle(layout)
    meta = writer.column.meta
    # A piece changes its tile only for a sample that the usual one would scatter.
    tiles = {each.part.meta.layout.tile for each in stretches if each.part.meta.settled}
    outgrown = tiles - {meta.layout.tile}
    if outgrown and (layout := better_layout(meta.spec, meta.layout, bounds, bound)):
        meta = replace(meta, id=keys.new_id(), layout=layout, stored={})
        start, stop, length = stretches[0].start, stretches[-1].stop, writer.column.base_rows
        old = Part(before, 0, length, None)
        around = [
            _Stretch(old, 0, min(start, length), 0),
            *stretches,
            _Stretch(old, stop, length, 0),
        ]
        stretches = [each for each in around if each.start < each.stop]
        transaction.columns[name] = Column(name, meta, transaction.workspace, 0)
        writer = transaction.writers[name] = Writer(transaction.columns[name])
    writer.set_bound(meta.spec, bound)
    writer.written.add(Ranges([(each.start, each.stop) for each in stretches]))
    return stretches


def _first_layout(transaction: Transaction, name: str, stretches: list[_Stretch]) -> Layout | None:
    """The pieces' tile, in shards sized by samples from all over the job."""
    filled = [each for each in stretches if each.part.meta.settled]
    if not filled:
        return None
    meta = filled[0].part.meta
    if filled[0].part.folder == transaction.staging.commit:
        return meta.layout

    def shapes(stretch: _Stretch) -> Ints:
        column = stretch.part.column(name, transaction.snapshot)
        return column.stored_shapes(stretch.rows[:_SAMPLED_ROWS])

    sampled = filled[:: -(-len(filled) // _SAMPLED_PARTS)]
    found = np.concatenate(transaction.snapshot.storage.map(shapes, sampled))
    if not found.all(axis=1).any():
        return meta.layout
    return choose_layout(meta.spec.replace(tile=meta.layout.tile), found)


def _plan(
    transaction: Transaction, name: str, stretches: list[_Stretch], workers: int
) -> Iterator[_Task]:
    """Adopts the shards that are ready, and yields tasks for the others."""
    column = transaction.columns[name]
    starts = [each.start for each in stretches]
    start, stop = starts[0], stretches[-1].stop
    for kind, array in arrays_of(column).items():
        size = array.meta.layout.shard_rows
        ready = _adopt_ready(transaction, column, kind, stretches)
        todo = Ranges.of([n for n in range(start // size, -(-stop // size)) if n not in ready])
        step = min(-(-len(todo) // (2 * workers)), _TASK_SHARDS)
        for low, high in todo.to_json():
            for number in range(low, high, step):
                rows = number * size, min(number + step, high) * size
                first = max(bisect.bisect_right(starts, rows[0]) - 1, 0)
                inside = stretches[first : bisect.bisect_left(starts, rows[1])]
                yield _Task(name, kind, column.meta, [each.within(*rows) for each in inside])


def _adopt_ready(
    transaction: Transaction, column: Column, kind: str, stretches: list[_Stretch]
) -> set[int]:
    """Take over the shards that a piece staged in their final form. Returns their numbers."""
    layout = arrays_of(column)[kind].meta.layout
    size, ready = layout.shard_rows, set[int]()
    for each in stretches:
        part = each.part
        if part.folder != transaction.staging.commit or each.shift:
            continue
        if part.meta.arrays(column.name)[kind].layout != layout:
            continue
        # The shard must have no rows of another piece, and none that are committed.
        low = each.start // size if each is stretches[0] else -(-each.start // size)
        high = -(-each.stop // size) if each is stretches[-1] else each.stop // size
        low = max(low, -(-column.base_rows // size))
        ready.update(range(low, high))
        found = {key: tag for of, key, tag in part.shards if of == kind and low <= key[0] < high}
        _adopt(transaction, column.name, kind, found)
    return ready


def _adopt(transaction: Transaction, name: str, kind: str, staged: dict[ShardKey, str]) -> None:
    array = transaction.writers[name].editors[kind].array
    array.staged.update(staged)
    transaction.staging.keys.update(itertools.starmap(array.staged_key, staged.items()))


def _build(
    storage: Storage, base: Manifest, commit: str, task: _Task
) -> tuple[str, str, dict[ShardKey, str]]:
    """Runs in a worker. A repeat stages the same shards under other names."""
    name, meta = task.name, task.meta
    committed = name in base.tensors and base.tensors[name].id == meta.id
    tensors = {name: base.tensors[name]} if committed else {}
    snapshot = Snapshot(storage, replace(base, tensors=tensors, fields={}))
    transaction = Transaction(snapshot, Staging(storage, commit))
    if not committed:
        transaction.add({name: meta})
    writer = transaction.writers[name]
    if meta.settled and not writer.column.meta.settled:
        writer.settle(meta.layout)
    writer.set_bound(meta.spec, meta.bound)
    (_move_data if task.kind == keys.DATA else _move_sidecar)(transaction, task)
    transaction.stage()
    return name, task.kind, writer.editors[task.kind].array.staged


def _move_data(transaction: Transaction, task: _Task) -> None:
    writer = transaction.writers[task.name]
    start, stop = task.stretches[0].start, task.stretches[-1].stop
    for kind, editor in writer.editors.items():
        if kind != keys.DATA:  # other tasks make those
            size = editor.array.meta.layout.shard_rows
            editor.frozen.update(range(start // size, -(-stop // size)))
    for stretch in task.stretches:
        source = stretch.part.column(task.name, transaction.snapshot)
        for rows in Ranges.of(stretch.rows).blocks(2**16):
            shapes = source.stored_shapes(compact(rows))
            for cut in transfer.blocks(shapes, task.meta.spec.dtype.itemsize):
                places = rows[cut] + stretch.shift
                batch = transfer.take(source, rows[cut], shapes[cut], writer, places)
                transaction.apply([writer.write(compact(places), batch)])


def _move_sidecar(transaction: Transaction, task: _Task) -> None:
    def sidecar(column: Column) -> DenseArray:
        array = column.sizes if task.kind == keys.SHAPES else column.flags
        assert array is not None
        return array

    def read(stretch: _Stretch) -> Array:
        return sidecar(stretch.part.column(task.name, transaction.snapshot)).read(stretch.rows)

    writer, storage = transaction.writers[task.name], transaction.snapshot.storage
    for at in range(0, len(task.stretches), _SIDECARS_AT_ONCE):
        some = task.stretches[at : at + _SIDECARS_AT_ONCE]
        values = np.concatenate(storage.map(read, some))
        rows = range(some[0].start, some[-1].stop)
        transaction.apply([sidecar(writer.column).prepare(writer.editors[task.kind], rows, values)])
