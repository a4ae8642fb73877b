"""What every field is: a rule that turns Python values into plain tensors, and back."""

import inspect
import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from ragzarr.format.spec import Spec
from ragzarr.format.types import Array

STORAGE_OPTIONS = ("compression", "optional", "shard_rows")


class Field:
    """Immutable, and equal to another with equal arguments, each of which is an attribute.

    A subclass sets `parts`, the specs of its tensors by what follows the field's name: "" for the
    tensor of that name, or "/bytes" and the like. All are optional if the field is.
    """

    kind: ClassVar[str]

    parts: dict[str, Spec]
    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    compression: str | None
    optional: bool
    shard_rows: int | None

    direct = False  # whether it reads exactly as its one tensor does
    arrays = False  # whether a value reads as one array
    costly = False  # whether a value can take so long that a batch is worth threads

    def _set(self, **attributes: Any) -> None:
        self.__dict__.update(attributes)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A field cannot be changed. Use replace({name}=...) for a new one.")

    @property
    def ragged(self) -> bool:
        return None in self.shape

    @property
    def stacks(self) -> bool:
        """Whether several rows read as one array, and not as a list."""
        return self.arrays and not self.ragged and not self.optional

    @property
    def shape_parts(self) -> tuple[str, ...]:
        """The parts that hold the shapes of compressed images."""
        return ()

    # Values. Errors leave it to the caller to say where. None never comes here.

    def encode(self, value: Any) -> tuple[Any, ...]:
        """A sample for each part, which its tensor then checks."""
        return (value,)

    def encode_in_bulk(self, values: Any) -> Any:
        """The column of the only part, if it needs no call for each value. Else None."""
        return None

    def elements(self, value: Any) -> Any:
        """What to store for a scalar or a region that is written into a direct field."""
        return value

    def decode(self, *samples: Array) -> Any:
        return samples[0]

    def decode_to_files(self, *samples: Array) -> Any:
        """As `decode`, but an encoded image comes as its file's bytes, and an empty one as b""."""
        return self.decode(*samples)

    # The declaration

    def options(self) -> dict[str, Any]:
        """The arguments that make this field."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**self.options(), **changes})

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            **{name: plain_option(each) for name, each in self.options().items()},
        }

    def document(self) -> dict[str, Any]:
        """What a manifest keeps: the options that the tensors' own specs do not give."""
        known = self.options_in(self.parts)
        return {name: each for name, each in self.to_json().items() if name not in known}

    @classmethod
    def options_in(cls, parts: Mapping[str, Spec]) -> dict[str, Any]:
        """The options that are read from the tensors, so that they follow changes to those."""
        first = next(iter(parts.values()))
        names = first.to_json() if "" in parts else STORAGE_OPTIONS
        accepted = inspect.signature(cls).parameters
        return {name: getattr(first, name) for name in names if name in accepted}

    @cached_property
    def _identity(self) -> str:
        return json.dumps(self.to_json(), sort_keys=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        parameters = inspect.signature(type(self)).parameters
        shown = []
        for name, value in self.options().items():
            value = value.name if isinstance(value, np.dtype) else value
            if parameters[name].default is inspect.Parameter.empty:
                shown.append(repr(value))
            elif value != parameters[name].default:
                shown.append(f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


class ArrayField(Field):
    """A field that is one tensor, and reads as it."""

    max_shape: tuple[int | None, ...] | None
    tile: tuple[int, ...] | None

    direct = True
    arrays = True

    def _declare(self, shape: Any, dtype: Any, **options: Any) -> Spec:
        spec = Spec(shape, dtype, **options)
        self._set(**vars(spec), parts={"": spec})
        return spec

    def encode_in_bulk(self, values: Any) -> Any:
        if isinstance(values, np.ndarray):
            return values if values.dtype.kind in "biufc" else None
        return values if set(map(type, values)) <= {np.ndarray} else None


def plain_option(value: Any) -> Any:
    if isinstance(value, Field):
        return value.to_json()
    if isinstance(value, Spec):
        return {
            "kind": "tensor",
            **{name: plain_option(each) for name, each in vars(value).items()},
        }
    if isinstance(value, np.dtype):
        return value.name
    return list(value) if isinstance(value, tuple) else value
