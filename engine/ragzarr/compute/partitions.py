"""Where to cut a dataset for parallel reading, so that each shard has one reader."""

from collections.abc import Iterable

from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.tensorview import TensorView
from ragzarr.dataset.views import Readable, bases
from ragzarr.dataset.viewtensor import ViewTensor
from ragzarr.format.keys import inside


def shard_rows(dataset: Readable, names: Iterable[str]) -> int:
    """Of the heaviest of these tensors, which has the fewest rows to a shard."""
    names = list(names)
    return min(
        column.meta.layout.shard_rows
        for base in bases(dataset)
        for tensor, column in base._session.view.columns.items()
        if any(inside(tensor, name) for name in names)
    )


def cut(length: int, step: int) -> list[range]:
    return [range(start, min(start + step, length)) for start in range(0, length, step)]


def partition_rows(tensor: TensorView | ViewTensor) -> list[range]:
    dataset = Dataset(tensor._session) if isinstance(tensor, TensorView) else tensor._view
    return cut(len(tensor), shard_rows(dataset, [tensor.name]))
