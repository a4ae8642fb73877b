"""A view with uncommitted changes, in a write buffer of bounded size."""

from collections.abc import Mapping
from dataclasses import replace

from ragzarr import _forking
from ragzarr.commit.conflicts import Work
from ragzarr.commit.snapshot import Snapshot
from ragzarr.commit.staging import Staging
from ragzarr.dataset.view import View
from ragzarr.format import keys
from ragzarr.format.layout import better_layout
from ragzarr.format.manifest import Manifest, TensorMeta
from ragzarr.format.ranges import Ranges
from ragzarr.format.records import ShardGroup, group_shards
from ragzarr.format.types import Array, Ints, Rows, ShardKey
from ragzarr.schema.samples import Batch
from ragzarr.tensor import transfer
from ragzarr.tensor.column import Column
from ragzarr.tensor.editor import Editor
from ragzarr.tensor.indexing import compact
from ragzarr.tensor.shardset import Workspace
from ragzarr.tensor.threads import spread
from ragzarr.tensor.writer import Change, Writer

BUFFER_BYTES = 192 * 2**20
_QUEUE_BYTES = 16 * 2**20
_UPLOAD_BYTES = 64 * 2**20
_SPREAD_FROM = 4 * 2**20
_LARGE = 32 * 1024  # threads that write smaller chunks would only queue for the GIL
_COPY_ROWS = 2**16


class Transaction(View):
    """Not thread-safe. Values come already checked, and row numbers are within the length."""

    def __init__(self, snapshot: Snapshot, staging: Staging | None = None) -> None:
        self.buffer_bytes = BUFFER_BYTES  # a job with a memory budget may set its own
        self.staging = staging or Staging(snapshot.storage)
        super().__init__(Workspace(snapshot, self.staging))
        self.attrs = dict(self.attrs)
        self.fields = dict(self.fields)
        self.writers = {name: Writer(column) for name, column in self.columns.items()}
        self.kept = self.length  # the fewest rows that there have been
        self.resized = False
        self.changed = False
        self.torn = False  # a change was interrupted half-way, so only a rollback is safe
        self.generation = _forking.generation
        self._queued = 0

    def writer(self, name: str) -> Writer:
        try:
            return self.writers[name]
        except KeyError:
            raise self.unknown(name) from None

    def column(self, name: str) -> Column:
        if self.writer(name).queued:
            self.drain()
        return self.columns[name]

    # Rows

    def enqueue(self, row: int, samples: Mapping[str, Array | None]) -> None:
        """Write one row, or append it if `row` is the length."""
        if self._queued > _QUEUE_BYTES or 4 * self._queued > self.buffer_bytes:
            self.drain()  # first, so that a storage failure leaves this row unwritten
        self.torn = self.changed = True
        for name, sample in samples.items():
            self._queued += self.writers[name].enqueue(row, sample)
        if row == self.length:
            self.length += 1
        self.torn = False

    def drain(self) -> None:
        """Move the queued samples to the write buffer."""
        queues = {name: each.queue_as_batch() for name, each in self.writers.items() if each.queued}
        if queues:
            # A new layout stages shards, so that must not come between a change's two halves.
            writers = [self._fitting(name, batch.shapes) for name, (_, batch) in queues.items()]
            changes: list[Change] = []
            for writer, queue in zip(writers, queues.values(), strict=True):
                changes += (writer.write(*queue), writer.queued.clear, writer.queued_rows.clear)
            self.apply(changes)
        self._queued = 0

    def write(self, rows: Rows, batches: Mapping[str, Batch], length: int | None = None) -> None:
        """Write the same rows of several tensors, and set the length if they are new."""
        self.drain()
        writers = {name: self._fitting(name, batch.shapes) for name, batch in batches.items()}
        changes = [writers[name].write(rows, batch) for name, batch in batches.items()]
        self.apply([*changes, lambda: setattr(self, "length", length or self.length)])

    def apply(self, changes: list[Change]) -> None:
        """Make the changes, then stage the shards that are full or over the budget."""
        self.torn = self.changed = True
        for change in changes:
            change()
        try:
            self._flush(self._due())
        finally:
            for editor in self._editors():
                editor.own()
            self.torn = False

    def cut(self, length: int) -> None:
        self.drain()
        changes = [writer.cut(length) for writer in self.writers.values()]

        def note() -> None:
            self.length, self.kept = length, min(self.kept, length)

        self.apply([*changes, note])

    def resize(self, length: int) -> None:
        if length != self.length:
            self.resized = self.changed = True
            if length < self.length:
                self.cut(length)
            self.length = length

    def copy_rows(self, name: str, source: Column, rows: Ranges, shift: int = 0) -> None:
        """Write `source`'s rows to the rows `shift` further on. Stored chunks move undecoded."""
        for block in rows.blocks(_COPY_ROWS):
            shapes = source.stored_shapes(compact(block))
            for cut in transfer.blocks(shapes, source.meta.spec.dtype.itemsize):
                writer, places = self._fitting(name, shapes[cut]), block[cut] + shift
                writer.make_room(shapes)
                batch = transfer.take(source, block[cut], shapes[cut], writer, places)
                self.apply([writer.write(compact(places), batch)])

    def _fitting(self, name: str, shapes: Ints) -> Writer:
        """The tensor's writer, after laying it out anew if its tiles are far too small."""
        old = self.writers[name]
        meta = old.column.meta
        if not (meta.settled and meta.spec.ragged and (shapes > meta.layout.tile).any()):
            return old
        bound = old.bound_with(shapes)
        layout = better_layout(meta.spec, meta.layout, shapes, bound)
        if layout is None:
            return old
        rows = old.column.committed_rows().within(0, self.kept) | old.written.total()
        self._install(name, replace(meta, id=keys.new_id(), bound=bound, layout=layout, stored={}))
        try:
            self.copy_rows(name, old.column, rows)
            self.check(old.column, range(old.column.base_rows))
        except BaseException:
            self.writers[name], self.columns[name] = old, old.column
            raise
        new = self.writers[name]
        new.queued, new.queued_rows = old.queued, old.queued_rows
        return new

    # The schema

    def add(self, tensors: Mapping[str, TensorMeta]) -> None:
        keys.check_names([*self.columns, *tensors])
        for name, meta in tensors.items():
            self._install(name, meta)
        self.changed = True

    def _install(self, name: str, meta: TensorMeta) -> None:
        self.columns[name] = Column(name, meta, self.workspace, 0)
        self.writers[name] = Writer(self.columns[name])

    def drop(self, name: str) -> None:
        del self.writers[name], self.columns[name]
        self.changed = True

    # Staging

    def _editors(self) -> list[Editor]:
        return [editor for writer in self.writers.values() for editor in writer.editors.values()]

    def _due(self) -> list[tuple[Editor, ShardKey]]:
        due, others = [], []
        for editor in self._editors():
            for key, edit in editor.array.edits.items():
                if key[0] in editor.finished:
                    due.append((editor, key))
                else:
                    others.append((edit.size, editor, key))
            editor.finished.clear()
        size = sum(each[0] for each in others)
        if size > self.buffer_bytes:
            others.sort(key=lambda each: each[0])
            while size > self.buffer_bytes // 2:
                largest, editor, key = others.pop()
                due.append((editor, key))
                size -= largest
        return due

    def _flush(self, due: list[tuple[Editor, ShardKey]]) -> None:
        storage = self.snapshot.storage
        edits = [editor.array.edits[key] for editor, key in due]
        size = sum(edit.size for edit in edits)

        def flush(each: tuple[Editor, ShardKey]) -> None:
            each[0].flush(each[1])

        if storage.remote and due:  # each upload in flight holds a copy of its shard
            largest = min(max(edit.size for edit in edits) + 1, _UPLOAD_BYTES)
            storage.map(flush, due, threads=min(max(self.buffer_bytes // largest, 1), 32))
        elif size > max(_SPREAD_FROM, _LARGE * sum(edit.count() for edit in edits)):
            spread(flush, due)
        else:
            storage.map(flush, due)

    def stage(self) -> tuple[ShardGroup, ...]:
        """Stage everything that is buffered, and list all that is staged."""
        self.drain()
        editors = self._editors()
        self._flush([(editor, key) for editor in editors for key in editor.array.edits])
        return group_shards(
            (editor.array.meta.path, key, tag)
            for editor in editors
            for key, tag in editor.array.staged.items()
        )

    def work(self) -> Work:
        """The changes so far, without I/O. Its manifest is fit to commit after `stage`."""
        base = self.snapshot.manifest
        tensors = {name: writer.staged_meta() for name, writer in self.writers.items()}
        result = Manifest(
            base.version + 1, self.staging.commit, self.length, tensors, self.fields, self.attrs
        )
        rows = {
            name: (each.written.total() | Ranges.of(each.queued_rows)).within(0, self.kept)
            for name, each in self.writers.items()
        }
        overwritten = {name: ranges for name, ranges in rows.items() if ranges}
        return Work(base, result, self.kept, self.resized, overwritten)
