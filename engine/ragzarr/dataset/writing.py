"""The writes of the public classes. Each checks all of its input before it changes anything."""

from collections.abc import Iterable, Mapping
from typing import Any

from ragzarr.dataset.session import Session, WriteSession
from ragzarr.dataset.transaction import Transaction
from ragzarr.errors import ArgumentError, SchemaError, ShapeError, TensorNameError
from ragzarr.format.manifest import TensorMeta
from ragzarr.format.spec import MAX_SIZE, Spec, whole_number
from ragzarr.format.types import Shape
from ragzarr.schema.declare import flatten, parse_schema
from ragzarr.schema.samples import as_column, is_scalar
from ragzarr.tensor.column import Column
from ragzarr.tensor.indexing import as_rows, select_rows


def checked_length(length: Any) -> int:
    try:
        return whole_number("The length", length, 0, MAX_SIZE)
    except SchemaError as error:
        raise ArgumentError(str(error)) from None


def _inside(name: str, group: str) -> bool:
    return f"{name}/".startswith(f"{group}/")


def _refuse_unknown_fields(transaction: Transaction, names: Iterable[str]) -> None:
    for group, field in transaction.fields.items():
        if any(_inside(name, group) for name in names):
            raise SchemaError(
                f'"{group}" is a field of kind {field.get("kind")!r}, which this release does '
                "not know. It reads as its plain tensors. Upgrade ragzarr to write it."
            )


def _by_name(transaction: Transaction, given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise SchemaError(
            f"Expected a dict of tensor names to values, not a {type(given).__name__}."
        )
    flat: dict[str, Any] = {}
    for name, value in flatten(given):
        transaction.writer(name)
        if name in flat:
            raise SchemaError(f'"{name}" is given twice, nested and by its full name.')
        flat[name] = value
    return flat


def _refuse_missing(transaction: Transaction, given: Mapping[str, Any]) -> None:
    for name, column in transaction.columns.items():
        if name not in given and not column.meta.spec.optional:
            raise TensorNameError(
                f'"{name}" row {transaction.length}: no value came. Give one, or declare the '
                "tensor with optional=True."
            )


def append(transaction: Transaction, row: Any) -> None:
    writers, number = transaction.writers, transaction.length
    if type(row) is not dict or row.keys() != writers.keys():
        row = _by_name(transaction, row)
        _refuse_missing(transaction, row)
    if transaction.fields:
        _refuse_unknown_fields(transaction, writers)
    samples = {name: writers[name].checker.one(value, number) for name, value in row.items()}
    transaction.enqueue(number, samples)


def _extend_columns(transaction: Transaction, given: Mapping[str, Any]) -> None:
    start = transaction.length
    columns = {name: as_column(name, each) for name, each in _by_name(transaction, given).items()}
    _refuse_missing(transaction, columns)
    _refuse_unknown_fields(transaction, transaction.writers)
    counts = {name: len(values) for name, values in columns.items()}
    if len(set(counts.values())) > 1:
        raise ShapeError(f"The columns must be of one length, but they have {counts} samples.")
    rows = range(start, checked_length(start + max(counts.values(), default=0)))
    checkers = {name: transaction.writers[name].checker for name in columns}
    batches = {name: checkers[name].many(values, rows) for name, values in columns.items()}
    if rows:
        transaction.write(rows, batches, rows.stop)


def extend(session: Session, rows: Any) -> None:
    session.write(Transaction.drain)
    assert isinstance(session, WriteSession)
    if not isinstance(rows, Iterable) and not hasattr(rows, "__getitem__"):
        raise SchemaError(f"extend takes a dict of columns or rows, not a {type(rows).__name__}.")
    with session.turn.held:
        changed, length, bounds = session.write(_savepoint)
        try:
            if isinstance(rows, Mapping):
                session.write(_extend_columns, rows)
            else:
                _extend_rows(session, rows)
        except BaseException:
            with session.lock.held:
                if changed:
                    _restore(session.transaction, length, bounds)
                else:
                    session.discard()
            raise


def _extend_rows(session: WriteSession, rows: Iterable[Any]) -> None:
    session.extending = True
    try:
        for row in rows:
            session.extending = False
            session.write(append, row)
            session.extending = True
    finally:
        session.extending = False


def _savepoint(transaction: Transaction) -> tuple[bool, int, dict[str, tuple[Spec, Shape]]]:
    transaction.drain()
    metas = {name: column.meta for name, column in transaction.columns.items()}
    bounds = {name: (meta.spec, meta.bound) for name, meta in metas.items()}
    return transaction.changed, transaction.length, bounds


def _restore(transaction: Transaction, length: int, bounds: dict[str, tuple[Spec, Shape]]) -> None:
    if transaction.length == length and not transaction.torn:
        return
    transaction.torn = True  # stays so if this fails as well
    for writer in transaction.writers.values():
        writer.queued.clear()
        writer.queued_rows.clear()
    transaction.cut(length)
    for name, bound in bounds.items():
        transaction.writers[name].set_bound(*bound)


def assign(transaction: Transaction, index: Any, given: Any) -> None:
    """Whole samples of one or more tensors."""
    if type(given) is not dict or not given.keys() <= transaction.writers.keys():
        given = _by_name(transaction, given)
    if transaction.fields:
        _refuse_unknown_fields(transaction, given)
    rows = select_rows(index, transaction.length)
    checked: dict[str, Any] = {}
    for name, value in given.items():
        checker = transaction.writers[name].checker
        if (
            not checker.spec.ragged
            and is_scalar(value)
            and (checker.spec.shape or type(rows) is not int)
        ):
            batch = checker.broadcast(value, as_rows(rows))
            checked[name] = batch.samples[0] if isinstance(rows, int) else batch
        elif isinstance(rows, int):
            checked[name] = checker.one(value, rows)
        else:
            checked[name] = checker.many(value, rows)
    if isinstance(rows, int):
        transaction.enqueue(rows, checked)
    elif len(rows):
        transaction.write(rows, checked)


def assign_tensor(
    transaction: Transaction, name: str, index: Any, region: tuple[Any, ...], value: Any
) -> None:
    transaction.writer(name)
    if not region:
        assign(transaction, index, {name: value})
        return
    _refuse_unknown_fields(transaction, [name])
    selected = select_rows(index, transaction.length)
    rows = as_rows(selected)
    single = isinstance(selected, int) or is_scalar(value)
    values = [value] * len(rows) if single else list(as_column(name, value))
    if len(values) != len(rows):
        raise ShapeError(
            f'"{name}": the index selects {len(rows)} rows, but {len(values)} values came.'
        )

    def prepare(column: Column, rows: Any) -> Any:
        return transaction.writers[name].write_regions(rows, region, values)

    if len(rows):
        transaction.apply([transaction.read(name, rows, prepare)])


def resize(transaction: Transaction, length: Any) -> None:
    transaction.resize(checked_length(length))


def grow(transaction: Transaction, name: str, max_shape: Any) -> None:
    before = transaction.column(name).meta
    _refuse_unknown_fields(transaction, [name])
    transaction.writers[name].grow(max_shape)
    transaction.changed |= transaction.columns[name].meta != before


def add_tensor(transaction: Transaction, name: Any, declared: Any) -> None:
    if not isinstance(name, str):
        raise SchemaError(f"A tensor's name must be text, not {name!r}.")
    specs = parse_schema({name: declared})
    _refuse_unknown_fields(transaction, specs)
    transaction.add({each: TensorMeta.new(spec) for each, spec in specs.items()})


def drop_tensor(transaction: Transaction, name: str) -> None:
    """A tensor, or all that lie in the group of that name."""
    names = [each for each in transaction.columns if _inside(each, name)]
    if not names:
        raise transaction.unknown(str(name))
    _refuse_unknown_fields(transaction, names)
    for each in names:
        transaction.drop(each)
