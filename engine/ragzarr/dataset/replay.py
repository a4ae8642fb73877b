"""Does a transaction's work again on top of the commits that got in before it."""

from dataclasses import replace

from ragzarr.commit.conflicts import Work, changed_keys, find_clash, replaced_tensors
from ragzarr.commit.snapshot import News, Snapshot
from ragzarr.dataset.transaction import Transaction
from ragzarr.errors import ConflictError, SchemaError
from ragzarr.format.ranges import Ranges
from ragzarr.tensor.writer import Writer


def refuse_clash(old: Transaction, news: News) -> Work:
    work = old.work()
    if clash := find_clash(work, news):
        raise _conflict(old, clash)
    return work


def replay(old: Transaction, news: News) -> Transaction:
    """Raises ConflictError if the two clash. `old` stays valid whatever happens."""
    refuse_clash(old, news)  # first, since draining may need shards that a winner dropped
    old.drain()
    work = refuse_clash(old, news)
    assert news.latest is not None
    snapshot = Snapshot(old.snapshot.storage, news.latest.manifest, news.latest)
    new = Transaction(snapshot, old.staging)
    new.changed, new.resized = True, old.resized
    _replay_schema(old, new, work)
    cut = old.kept < work.base.length
    shift = 0 if cut else new.length - old.kept
    for name, writer in old.writers.items():
        if name in new.writers:
            _merge_meta(writer, new.writers[name])
            _adopt(writer, new.writers[name], news, min(old.kept, new.length) if shift else None)
    if cut:
        new.cut(old.kept)
    new.length = old.length + shift
    for name, writer in old.writers.items():
        written = writer.written.total()
        if written:
            new.copy_rows(name, writer.column, written.within(0, old.kept))
            new.copy_rows(name, writer.column, written.within(old.kept, old.length), shift)
    for writer in new.writers.values():
        for editor in writer.editors.values():
            editor.frozen.clear()
    return new


def _replay_schema(old: Transaction, new: Transaction, work: Work) -> None:
    for name in replaced_tensors(work.base, work.result):
        new.drop(name)
    added = replaced_tensors(work.result, work.base)
    try:
        new.add({name: replace(work.result.tensors[name], stored={}) for name in added})
    except SchemaError as error:
        raise _conflict(old, f"added a tensor that clashes with this handle's ({error})") from None
    for before, after, target in (
        (work.base.attrs, work.result.attrs, new.attrs),
        (work.base.fields, work.result.fields, new.fields),
    ):
        for key in changed_keys(before, after):
            if key in after:
                target[key] = after[key]
            else:
                target.pop(key, None)


def _merge_meta(old: Writer, new: Writer) -> None:
    """Bounds only grow, so two changes to one merge as their maximum."""
    mine, theirs = old.column.meta, new.column.meta
    if mine.id != theirs.id:
        return
    pairs = zip(mine.spec.limits, theirs.spec.limits, strict=True)
    limits = [None if one is None or other is None else max(one, other) for one, other in pairs]
    spec = theirs.spec if theirs.spec.max_shape is None else theirs.spec.replace(max_shape=limits)
    new.set_bound(spec, tuple(map(max, mine.bound, theirs.bound)))
    if mine.settled and not theirs.settled:
        new.settle(mine.layout)


def _adopt(old: Writer, new: Writer, news: News, below: int | None) -> None:
    """Take over the staged shards that no winner touched and in which no row moves."""
    if old.column.meta.id != new.column.meta.id:
        return
    for kind, editor in old.editors.items():
        array, target = editor.array, new.editors[kind]
        if array.meta.layout != target.array.meta.layout:
            continue
        touched = news.shards.get(array.meta.path, Ranges())
        unfinished = {key[0] for key in array.edits}
        for key, tag in array.staged.items():
            moves = below is not None and (key[0] + 1) * array.meta.layout.shard_rows > below
            if not moves and key[0] not in touched and key[0] not in unfinished:
                target.array.staged[key] = tag
                target.frozen.add(key[0])


def _conflict(old: Transaction, clash: str) -> ConflictError:
    return ConflictError(
        f"Another writer {clash} after version {old.snapshot.manifest.version} of "
        f"{old.snapshot.storage.url}. Nothing of this handle's was committed. Call rollback(), "
        "then make the change again."
    )
