"""The writes of the public classes. Each checks all of its input before it changes anything."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ragzarr.dataset import reading
from ragzarr.dataset.catalogs import catalog_of, forget
from ragzarr.dataset.session import Session, WriteSession
from ragzarr.dataset.transaction import Transaction
from ragzarr.errors import ArgumentError, DTypeError, SchemaError, ShapeError, TensorNameError
from ragzarr.format import keys
from ragzarr.format.manifest import TensorMeta
from ragzarr.format.spec import MAX_SIZE, Spec, whole_number
from ragzarr.format.types import Rows, Shape
from ragzarr.schema.catalog import Catalog
from ragzarr.schema.declare import flatten
from ragzarr.schema.field import Field
from ragzarr.schema.samples import as_column, is_scalar
from ragzarr.tensor.column import Column
from ragzarr.tensor.indexing import as_rows, select_rows


def checked_length(length: Any) -> int:
    try:
        return whole_number("The length", length, 0, MAX_SIZE)
    except SchemaError as error:
        raise ArgumentError(str(error)) from None


def _require_writable(transaction: Transaction, name: str) -> None:
    """The name must be a field's, or that of a tensor outside the known fields."""
    if not transaction.fields:
        transaction.writer(name)
        return
    catalog = catalog_of(transaction)
    if name in catalog.tensors:
        catalog.refuse_foreign([name])
        return
    for field in catalog.fields:
        if keys.inside(name, field):
            raise TensorNameError(
                f'"{name}" lies inside the field "{field}", which is changed only as a whole.'
            )
    catalog.refuse_foreign(each for each in catalog.foreign if keys.inside(each, name))
    raise transaction.unknown(name)


def _by_name(transaction: Transaction, given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise SchemaError(
            f"Expected a dict of tensor names to values, not a {type(given).__name__}."
        )
    flat: dict[str, Any] = {}
    for name, value in _leaves(transaction, given):
        _require_writable(transaction, name)
        if name in flat:
            raise SchemaError(f'"{name}" is given twice, nested and by its full name.')
        flat[name] = value
    return flat


def _leaves(transaction: Transaction, given: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """None for a group stands for None in each of its members."""
    for name, value in flatten(given):
        members = [name]
        if value is None and name not in (names := catalog_of(transaction).tensors):
            members = [each for each in names if keys.inside(each, name)] or members
        yield from ((member, value) for member in members)


def _refuse_missing(transaction: Transaction, given: Mapping[str, Any]) -> None:
    catalog = catalog_of(transaction)
    catalog.refuse_foreign(catalog.specs)
    for name, tensors in catalog.tensors.items():
        if name not in given and not catalog.specs[tensors[0]].optional:
            raise TensorNameError(
                f'"{name}" row {transaction.length}: no value came. Give one, or declare the '
                "tensor with optional=True."
            )


def append(transaction: Transaction, row: Any) -> None:
    writers, number = transaction.writers, transaction.length
    if transaction.fields:
        row = _lowered_row(transaction, row)
    elif type(row) is not dict or row.keys() != writers.keys():
        row = _by_name(transaction, row)
        _refuse_missing(transaction, row)
    samples = {}
    for name, value in row.items():  # a comprehension is a call, which shows in a loop of appends
        samples[name] = writers[name].checker.one(value, number)
    transaction.enqueue(number, samples)


def _lowered_row(transaction: Transaction, row: Any) -> dict[str, Any]:
    catalog = catalog_of(transaction)
    if type(row) is not dict or row.keys() != catalog.tensors.keys() or catalog.foreign:
        row = _by_name(transaction, row)
        _refuse_missing(transaction, row)
    return catalog.lower_row(row, transaction.length)


def _extend_columns(transaction: Transaction, given: Mapping[str, Any]) -> None:
    start = transaction.length
    columns = {name: as_column(name, each) for name, each in _by_name(transaction, given).items()}
    _refuse_missing(transaction, columns)
    counts = {name: len(values) for name, values in columns.items()}
    if len(set(counts.values())) > 1:
        raise ShapeError(f"The columns must be of one length, but they have {counts} samples.")
    rows = range(start, checked_length(start + max(counts.values(), default=0)))
    catalog = catalog_of(transaction)
    batches = {
        tensor: transaction.writers[tensor].checker.many(column, rows)
        for name, values in columns.items()
        for tensor, column in catalog.lower_column(name, values, rows).items()
    }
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
    if (
        transaction.fields
        or type(given) is not dict
        or not given.keys() <= transaction.writers.keys()
    ):
        given = _by_name(transaction, given)
    rows = select_rows(index, transaction.length)
    if transaction.fields:
        given = _lowered(catalog_of(transaction), given, rows)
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


def _lowered(catalog: Catalog, given: Mapping[str, Any], rows: int | Rows) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for name, value in given.items():
        field = catalog.fields.get(name)
        if field and field.direct and not field.ragged and _is_element(field, value):
            lowered[name] = _elements(name, field, value, next(iter(as_rows(rows)), 0))
        elif isinstance(rows, int):
            lowered.update(catalog.lower_row({name: value}, rows))
        else:
            lowered.update(catalog.lower_column(name, value, rows))
    return lowered


def _is_element(field: Field | None, value: Any) -> bool:
    """Whether it is a scalar to broadcast. A class's name is one; an image's path is not."""
    return is_scalar(value) or (isinstance(value, str) and field is not None and not field.costly)


def _elements(name: str, field: Field, value: Any, row: int) -> Any:
    try:
        return field.elements(value)
    except (DTypeError, ShapeError) as error:
        raise type(error)(f'"{name}" row {row}: {error}') from None


def assign_tensor(
    transaction: Transaction, name: str, index: Any, region: tuple[Any, ...], value: Any
) -> None:
    _require_writable(transaction, name)
    if not region:
        assign(transaction, index, {name: value})
        return
    field = catalog_of(transaction).fields.get(name)
    if field and not field.direct:
        raise ShapeError(f'"{name}" is {field}, so it is written a whole value at a time.')
    selected = select_rows(index, transaction.length)
    rows = as_rows(selected)
    single = isinstance(selected, int) or _is_element(field, value)
    values = [value] * len(rows) if single else list(as_column(name, value))
    if len(values) != len(rows):
        raise ShapeError(
            f'"{name}": the index selects {len(rows)} rows, but {len(values)} values came.'
        )
    if field:
        values = [_elements(name, field, *pair) for pair in zip(values, rows, strict=True)]

    def prepare(column: Column, rows: Any) -> Any:
        return transaction.writers[name].write_regions(rows, region, values)

    if len(rows):
        transaction.apply([transaction.read(name, rows, prepare)])


def resize(transaction: Transaction, length: Any) -> None:
    transaction.resize(checked_length(length))


def grow(transaction: Transaction, name: str, max_shape: Any) -> None:
    _require_writable(transaction, name)
    catalog = catalog_of(transaction)
    field, tensor = catalog.fields.get(name), catalog.tensors[name][0]
    if field and "/shape" in field.parts:
        _grow_encoded(transaction, name, field, max_shape)
        return
    before = transaction.column(tensor).meta
    if field and tensor != name:  # a list, whose first tensor has an entry for each item
        max_shape = (_wider(transaction, name, field, max_shape)[0], *before.spec.shape[1:])
    transaction.writers[tensor].grow(max_shape)
    transaction.changed |= transaction.columns[tensor].meta != before
    forget(transaction)


def _wider(
    transaction: Transaction, name: str, field: Field, max_shape: Any
) -> tuple[int | None, ...]:
    try:
        wanted = Spec(field.shape, field.dtype, max_shape=max_shape).limits
    except SchemaError as error:
        raise SchemaError(f'"{name}": {error}') from None
    bound = reading.max_shape(transaction, name)
    for axis, (old, new) in enumerate(zip(bound, wanted, strict=True)):
        if new is not None and new < old:
            raise ShapeError(
                f'"{name}": {wanted} is below max_shape {bound} on axis {axis}. A bound can only '
                "grow."
            )
    return wanted


def _grow_encoded(transaction: Transaction, name: str, field: Field, max_shape: Any) -> None:
    """No tensor has an encoded image's shape, so its bound is one of the field's options."""
    wanted = _wider(transaction, name, field, max_shape)
    if limits := field.options()["max_shape"]:
        pairs = zip(limits, wanted, strict=True)
        grown = field.replace(max_shape=[None if old is None else new for old, new in pairs])
        transaction.fields[name] = grown.document()
        transaction.changed |= grown != field


def add_tensor(transaction: Transaction, name: Any, declared: Any) -> None:
    if not isinstance(name, str):
        raise SchemaError(f"A tensor's name must be text, not {name!r}.")
    added, present = Catalog.parse({name: declared}), catalog_of(transaction)
    present.refuse_foreign(
        tensor
        for tensor, field in present.foreign.items()
        if any(keys.inside(each, field) for each in added.specs)
    )
    keys.check_names([*present.tensors, *added.tensors])
    transaction.add({each: TensorMeta.new(spec) for each, spec in added.specs.items()})
    transaction.fields.update(added.documents)
    forget(transaction)


def drop_tensor(transaction: Transaction, name: str) -> None:
    """A tensor or a field, or all that lie in the group of that name."""
    catalog = catalog_of(transaction)
    names = [each for each in catalog.tensors if keys.inside(each, name)]
    for each in names or [str(name)]:
        _require_writable(transaction, each)
    for each in names:
        for tensor in catalog.tensors[each]:
            transaction.drop(tensor)
        transaction.fields.pop(each, None)
    forget(transaction)
