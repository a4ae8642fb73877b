"""`view["name"]`: one tensor of a view, read through the same tensor of each dataset."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ragzarr.dataset.rowwise import Parts, Sidecar, as_array, each_sample, interleave, split_key
from ragzarr.errors import ReadOnlyError, ShapeError
from ragzarr.format.types import Array, Ints, Shape
from ragzarr.tensor import collate
from ragzarr.tensor.indexing import as_rows, select_rows

if TYPE_CHECKING:
    from ragzarr.dataset.views import DatasetView


class ViewTensor:
    def __init__(self, view: "DatasetView", name: str) -> None:
        self._view = view
        self.name = name

    @property
    def dtype(self) -> Any:
        return self._view._bases[0][self.name].dtype

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The number of rows, then the declared shape, with None on ragged axes."""
        return (len(self), *self._view._bases[0][self.name].shape[1:])

    @property
    def max_shape(self) -> Shape:
        """The widest of the datasets' bounds on a sample's shape."""
        bounds = [base[self.name].max_shape for base in self._view._bases]
        return tuple(map(max, zip(*bounds, strict=True)))

    @property
    def shapes(self) -> Sidecar:
        return Sidecar(self, "shapes", partial(self._sidecar, "shapes"))

    @property
    def present(self) -> Sidecar:
        """False for the rows that are None."""
        return Sidecar(self, "present", partial(self._sidecar, "present"))

    def _sidecar(self, kind: str, index: Any) -> Any:
        index, *rest = index if isinstance(index, tuple) and index else (index,)
        selected = select_rows(index, len(self))
        rows = as_rows(selected)
        parts = self._view._gather(rows, lambda base, mine: getattr(base[self.name], kind)[mine])
        found = interleave(parts, len(rows))
        found = found[(0 if isinstance(selected, int) else slice(None), *rest)]
        return found.copy() if rest else found

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, key: Any) -> Any:
        view, name = self._view, self.name
        index, region = split_key(key) if isinstance(key, tuple) else (key, ())
        rows = select_rows(index, len(view))
        if isinstance(rows, int):
            base, row = view._find(rows)
            return base[(name, row, *region)]
        parts = view._gather(rows, lambda base, mine: base[(name, mine, *region)])
        return view._samples(name, parts, len(rows))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise read_only()

    def __iter__(self) -> Iterator[Any]:
        for rows in self._view._blocks([self.name]):
            yield from each_sample(self[rows])

    def padded(self, rows: Any = ..., pad_value: Any = 0) -> tuple[Array, Ints]:
        """The rows as one array, padded to the largest of them, and their true shapes."""
        parts, shapes = self._collated(rows, lambda tensor, rows: tensor.padded(rows, pad_value))
        if len(parts) == 1:
            return parts[0][0], shapes
        largest = np.max([batch.shape[1:] for batch, _ in parts], axis=0).astype(int).tolist()
        out = np.full((len(shapes), *largest), pad_value, parts[0][0].dtype)
        for batch, at in parts:
            out[(at, *map(slice, batch.shape[1:]))] = batch
        return out, shapes

    def packed(self, rows: Any = ...) -> tuple[Array, Ints]:
        """The rows raveled and laid end to end, and their true shapes."""
        parts, shapes = self._collated(rows, lambda tensor, rows: tensor.packed(rows))
        if len(parts) == 1:
            return parts[0][0], shapes
        sizes = shapes.prod(axis=1)
        split = [(np.split(values, np.cumsum(sizes[at])[:-1]), at) for values, at in parts]
        return collate.pack(interleave(split, len(shapes)), parts[0][0].dtype), shapes

    def _collated(self, index: Any, read: Callable[[Any, Any], Any]) -> tuple[Parts, Ints]:
        rows = as_rows(select_rows(index, len(self)))
        found = self._view._gather(rows, lambda base, mine: read(base[self.name], mine))
        shapes = interleave([(pair[1], at) for pair, at in found], len(rows))
        return [(pair[0], at) for pair, at in found], shapes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if not isinstance(self[0:0], np.ndarray):
            raise ShapeError(
                f'"{self.name}" does not read as one array. '
                f'Use view["{self.name}"].padded(rows), or index it for a list.'
            )
        return as_array(self, dtype, copy)

    def __repr__(self) -> str:
        return f'<ragzarr tensor "{self.name}": a view of {len(self)} rows>'


def read_only() -> ReadOnlyError:
    return ReadOnlyError(
        "A view is read-only. Write through the dataset itself, or make a new one from the view "
        "with ragzarr.copy."
    )
