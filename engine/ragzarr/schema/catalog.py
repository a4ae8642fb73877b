"""A whole schema: its tensors, its fields, and the way between their values. No I/O."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from ragzarr.errors import (
    CorruptionError,
    DTypeError,
    Error,
    SchemaError,
)
from ragzarr.format import keys
from ragzarr.format.spec import Spec
from ragzarr.format.types import Array, Rows
from ragzarr.schema.declare import Tensor, as_tensor, parse_declarations, tensors_of
from ragzarr.schema.field import Field
from ragzarr.schema.media.files import TooLargeError
from ragzarr.schema.samples import Batch, Checker, as_column, counted

_MAX_THREADS = 8
_WORTH_THREADS = 0.0003  # seconds a value; below it, threads only fight over the GIL


class Catalog:
    """Immutable, thread-safe and picklable. A *name* is a field's or a plain tensor's."""

    def __init__(self, specs: Mapping[str, Spec], documents: Mapping[str, Any]) -> None:
        """From what a manifest holds: specs by tensor, and the JSON of each field."""
        self.specs = dict(specs)
        self.documents = dict(documents)
        self.fields: dict[str, Field] = {}
        self.foreign: dict[str, str] = {}  # tensor -> its field, of a kind that is not known
        owners: dict[str, str] = {}
        for name, document in documents.items():
            from ragzarr.schema.fields import restore

            inside = [each for each in specs if keys.inside(each, name)]
            field = restore(document, {each[len(name) :]: specs[each] for each in inside})
            if field is not None:
                self.fields[name] = field
            (self.foreign if field is None else owners).update(dict.fromkeys(inside, name))
        self.tensors: dict[str, tuple[str, ...]] = {}  # by name, in the schema's order
        for tensor in specs:
            name = owners.get(tensor, tensor)
            parts = self.fields[name].parts if name in self.fields else ("",)
            self.tensors[name] = tuple(name + part for part in parts)

    @classmethod
    def parse(cls, schema: Any) -> "Catalog":
        """From a schema as users write it, or as `ds.schema` gives it."""
        declared = parse_declarations(schema)
        fields = {name: each for name, each in declared.items() if isinstance(each, Field)}
        return cls(tensors_of(declared), {name: each.document() for name, each in fields.items()})

    @property
    def schema(self) -> dict[str, Tensor | Field]:
        return {name: self.fields.get(name) or as_tensor(self.specs[name]) for name in self.tensors}

    def refuse_foreign(self, tensors: Iterable[str]) -> None:
        for tensor in tensors if self.foreign else ():
            if name := self.foreign.get(tensor):
                raise SchemaError(
                    f'"{name}" is a field of kind {self.documents[name].get("kind")!r}, which '
                    "this release does not know in this form. It reads as its plain tensors. "
                    "Upgrade ragzarr to write it."
                )

    # From values to tensors. Plain tensors' values pass through. A Checker comes next.

    def lower_row(self, row: Mapping[str, Any], number: int) -> dict[str, Any]:
        """A sample by tensor, from a value by full name."""
        lowered: dict[str, Any] = {}
        for name, value in row.items():
            if name in self.fields:
                lowered.update(
                    zip(self.tensors[name], self._encode(name, value, number), strict=True)
                )
            else:
                lowered[name] = value
        return lowered

    def lower_column(self, name: str, values: Any, rows: Rows) -> dict[str, Any]:
        """A column by tensor, from exactly one value for each row."""
        field = self.fields.get(name)
        if field is None:
            return {name: values}
        values = counted(name, as_column(name, values), rows)
        if (column := field.encode_in_bulk(values)) is not None:
            return {name: column}
        pairs = list(zip(values, rows, strict=True))
        encoded = _map(lambda pair: self._encode(name, *pair), pairs, field.costly)
        return {part: [each[at] for each in encoded] for at, part in enumerate(self.tensors[name])}

    def _encode(self, name: str, value: Any, row: int) -> tuple[Any, ...]:
        field = self.fields[name]
        try:
            if value is not None:
                return field.encode(value)
            if not field.optional:
                raise DTypeError("got None. Give a value, or declare the field with optional=True.")
        except Error as error:
            raise type(error)(f'"{name}" row {row}: {error}') from error.__cause__
        return (None,) * len(field.parts)

    def encode(self, columns: Mapping[str, Any], rows: Rows) -> dict[str, Batch]:
        """Checked batches by tensor, from columns by full name. `rows` numbers the errors."""
        return {
            tensor: Checker(tensor, self.specs[tensor]).many(column, rows)
            for name, values in columns.items()
            for tensor, column in self.lower_column(name, values, rows).items()
        }

    # From tensors to values

    def decode_one(self, name: str, samples: Sequence[Array | None], row: int) -> Any:
        """The value, from a sample of each of the field's tensors."""
        if samples[0] is None:
            return None
        try:
            return self.fields[name].decode(*samples)  # type: ignore[arg-type]
        except TooLargeError as error:
            raise TooLargeError(f'"{name}" row {row}: {error}') from None
        except (ValueError, AttributeError) as error:  # the second: only some parts are None
            raise CorruptionError(f'"{name}" row {row} does not decode: {error}') from error

    def decode(self, name: str, columns: Sequence[Any], rows: Rows) -> Any:
        """What `ds[name, rows]` gives, from what reading each of `tensors[name]` gave."""
        field = self.fields.get(name)
        if field is None or field.direct:
            return columns[0]
        if "" in field.parts:  # text or bytes, which are too quick to pay for a call each
            with suppress(ValueError):  # then one by one, which names the row
                return [None if each is None else field.decode(each) for each in columns[0]]
        pairs = list(zip(zip(*columns, strict=True), rows, strict=True))
        values = _map(lambda pair: self.decode_one(name, *pair), pairs, field.costly)
        if field.stacks:
            return np.array(values, field.dtype).reshape(len(values), *field.shape)
        return values


def _map(call: Callable[[Any], Any], items: list[Any], costly: bool) -> list[Any]:
    """In order. Once an item is slow enough for threads to pay, they do the rest."""
    if not costly:
        return list(map(call, items))
    done = []
    for item in items:
        start = time.thread_time()
        done.append(call(item))
        if time.thread_time() - start > _WORTH_THREADS:
            break
    rest = items[len(done) :]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, _MAX_THREADS, len(rest))
    if threads < 2:
        return [*done, *map(call, rest)]
    with ThreadPoolExecutor(threads, "ragzarr-codec") as pool:
        return [*done, *pool.map(call, rest)]
