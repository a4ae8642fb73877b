"""Lays out the samples of a batch as a list, a padded array or a packed one. No I/O."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ragzarr.errors import ArgumentError, DTypeError, ShapeError
from ragzarr.format.types import Array, Ints, Shape
from ragzarr.schema.casting import cast
from ragzarr.tensor import collate

ROWS, SEED = "_rows", "_seed"
RESERVED = frozenset((ROWS, SEED))

_NUMBERS = (int, float, complex, np.number, np.bool_)


class Form(NamedTuple):
    """What is declared of a name's values. It decides their container; the data never does."""

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    optional: bool = False
    arrays: bool = True  # False for text and the like, which always come as a list
    coded: bool = False  # whether what is stored has to be decoded

    @classmethod
    def of(cls, declared: Any) -> "Form":
        """From a Tensor or a field."""
        arrays, direct = getattr(declared, "arrays", True), getattr(declared, "direct", True)
        return cls(declared.shape, declared.dtype, declared.optional, arrays, not direct)

    @property
    def ragged(self) -> bool:
        return None in self.shape

    @property
    def stacks(self) -> bool:
        return self.arrays and not self.ragged and not self.optional

    @property
    def blank(self) -> Shape:
        return tuple(size or 0 for size in self.shape)

    def admits(self, shape: Shape) -> bool:
        return len(shape) == len(self.shape) and all(
            size in (None, found) for size, found in zip(self.shape, shape, strict=True)
        )


class Collator(NamedTuple):
    kind: str = "list"
    pad_value: Any = 0  # one for all, or a dict by name in which 0 is the default
    mask: bool = False

    def fill(self, name: str, dtype: np.dtype[Any]) -> Array:
        value = self.pad_value
        value = value.get(name, 0) if isinstance(value, Mapping) else value
        try:
            return cast(value, dtype).reshape(())
        except ValueError as error:
            raise DTypeError(
                f'"{name}": pad_value must be one {dtype.name} value: {error} '
                "A dict gives each name its own."
            ) from None

    def columns(self, columns: Mapping[str, Any], forms: Mapping[str, Form]) -> dict[str, Any]:
        """From what reading several rows gives."""
        if self.kind == "list":
            return dict(columns)
        batch = dict(columns)
        for name, column in columns.items():
            if forms[name].arrays and not forms[name].stacks:
                for suffix, value in self._laid_out(name, column, forms[name]).items():
                    if suffix and name + suffix in columns:
                        raise ArgumentError(f'Collating "{name}" would replace "{name}{suffix}".')
                    batch[name + suffix] = value
        return batch

    def samples(
        self, samples: Sequence[Mapping[str, Any]], declared: Mapping[str, Form]
    ) -> dict[str, Any]:
        """From a dict for each row. A declaration counts only if the values still obey it."""
        columns, forms = {}, {}
        for name in samples[0] if samples else ():
            values = [sample[name] for sample in samples]
            columns[name], forms[name] = _column(name, values, declared.get(name), self.kind)
        return self.columns(columns, forms)

    def _laid_out(self, name: str, column: list[Any], form: Form) -> dict[str, Array]:
        found = {}
        if form.optional:
            found["/present"] = np.array([each is not None for each in column], bool)
            blank = np.zeros(form.blank, form.dtype)
            if blank.size:
                blank[...] = self.fill(name, form.dtype)
            column = [blank if each is None else each for each in column]
        if not form.ragged:
            return {"": np.array(column, form.dtype).reshape(len(column), *form.blank), **found}
        shapes = np.array([each.shape for each in column], np.int64)
        shapes = found["/shapes"] = shapes.reshape(len(column), len(form.shape))
        if self.kind == "packed":
            return {**_packed(column, shapes, form), **found}
        found[""] = collate.pad(column, shapes, self.fill(name, form.dtype), form.blank)
        if self.mask:
            found["/mask"] = _mask(shapes, found[""].shape[1:], form)
        return found


def _packed(column: list[Array], shapes: Ints, form: Form) -> dict[str, Array]:
    values = collate.pack(column, form.dtype)
    if None in form.shape[1:]:
        sizes = shapes.prod(axis=1)
    else:
        sizes = shapes[:, 0]
        values = values.reshape(int(sizes.sum()), *form.blank[1:])
    # Attention kernels take 32-bit offsets.
    offsets = np.zeros(len(column) + 1, np.int32 if len(values) < 2**31 else np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return {"": values, "/offsets": offsets}


def _mask(shapes: Ints, padded: Shape, form: Form) -> Array:
    """True on real values. It leaves out the fixed axes at the end, such as channels."""
    axes = len(form.shape) - form.shape[::-1].index(None)
    mask = np.ones((len(shapes), *padded[:axes]), bool)
    for axis in range(axes):
        inside = np.arange(padded[axis]) < shapes[:, axis, None]
        mask &= np.expand_dims(inside, tuple(each + 1 for each in range(axes) if each != axis))
    return mask


def _column(name: str, values: list[Any], declared: Form | None, kind: str) -> tuple[Any, Form]:
    """The values in their container, and the form that they have."""
    other = values, Form((), np.dtype(object), arrays=False)
    if not all(
        each is None or isinstance(each, _NUMBERS) or hasattr(each, "__array__") for each in values
    ):
        return other
    arrays = [None if each is None else np.asarray(each) for each in values]
    real = [each for each in arrays if each is not None]
    if not real:
        return (values, declared._replace(optional=True)) if declared else other
    dtypes, shapes = {each.dtype for each in real}, {each.shape for each in real}
    if any(dtype.kind not in "biufc" for dtype in dtypes):
        return other
    axes = sorted({len(shape) for shape in shapes})
    if len(axes) > 1:
        if kind == "list":
            return other
        raise ShapeError(f'"{name}" cannot be {kind}: its samples have {axes} axes.')
    obeys = declared is not None and declared.arrays and all(map(declared.admits, shapes))
    form = Form(
        declared.shape if declared and obeys else (None,) * axes[0],
        np.result_type(*dtypes),
        len(real) < len(values) or bool(declared and declared.optional),
    )
    if form.stacks:
        return np.array(arrays, form.dtype), form
    return (values if kind == "list" else arrays), form
