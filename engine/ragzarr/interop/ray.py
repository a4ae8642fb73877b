"""Datasets in and out of Ray Data."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from ragzarr._extras import require
from ragzarr.compute.partitions import cut, shard_rows
from ragzarr.compute.pieces import Blueprint, Piece, PieceWriter, Pile
from ragzarr.compute.schedulers import open_runner
from ragzarr.compute.target import Mode, Target, check_mode, declared
from ragzarr.dataset import lifecycle, reading, rowwise
from ragzarr.dataset.dataset import Dataset
from ragzarr.errors import ArgumentError, Error, SchemaError
from ragzarr.interop import ray_blocks
from ragzarr.storage.locate import Location, connect

__all__ = ["RagzarrDatasink", "RagzarrDatasource", "read", "write"]

_data = require("ray.data", "ray")
_block = require("ray.data.block", "ray")

Options = Mapping[str, Any] | None

_INFERRED_FROM = 256  # rows
_BLOCK_BYTES = 32 * 2**20  # as stored
_LOOK_AHEAD = 2**16  # rows whose shapes a task reads at a time


def read(
    url: Location,
    tensors: Sequence[str] | None = None,
    *,
    storage_options: Options = None,
    **read_options: Any,
) -> Any:
    """A Ray dataset with a column for each tensor. `read_options` go to `read_datasource`."""
    source = RagzarrDatasource(url, tensors, storage_options=storage_options)
    return _data.read_datasource(source, **read_options)


def write(
    ray_dataset: Any,
    url: Location,
    *,
    schema: Mapping[str, Any] | None = None,
    mode: Mode = "create",
    overwrite: bool = False,
    attrs: Mapping[str, Any] | None = None,
    message: str = "",
    storage_options: Options = None,
    durable: bool = True,
    **write_options: Any,
) -> Dataset:
    """Store a Ray dataset's rows in their order, in one commit. Returns a read-only handle.

    Without `schema`, the first rows are computed once more, and their Arrow types decide it.
    `write_options` go to `write_datasink`.
    """
    if not isinstance(ray_dataset, _data.Dataset):
        raise ArgumentError(f"write takes a Ray dataset, not a {type(ray_dataset).__name__}.")
    check_mode(mode, overwrite)
    storage = connect(url, storage_options, durable=durable)
    options = ray_dataset.context.execution_options
    ordered, options.preserve_order = options.preserve_order, True
    try:
        if schema is None:
            schema = lifecycle.open(storage).schema if mode == "append" else _infer(ray_dataset)
        sink = RagzarrDatasink(
            storage, schema, mode=mode, overwrite=overwrite, attrs=attrs, message=message
        )
        try:
            ray_dataset.write_datasink(sink, **write_options)
        except BaseException as error:  # Ray tells the sink of errors, but not of Ctrl-C
            sink.on_write_failed(error)
            raise
    finally:
        options.preserve_order = ordered
    return lifecycle.open(storage)


def _infer(ray_dataset: Any) -> dict[str, Any]:
    first = ray_dataset.limit(_INFERRED_FROM)
    tables = list(first.iter_batches(batch_size=_INFERRED_FROM, batch_format="pyarrow"))
    if not tables:
        raise SchemaError("The Ray dataset has no rows to take a schema from. Give schema=.")
    columns = ray_blocks.flat_columns(tables[0])
    return {name: ray_blocks.declaration(name, array) for name, array in columns.items()}


class RagzarrDatasource(_data.Datasource):  # type: ignore[misc,name-defined]
    """Reads the rows that the dataset has now. A task takes whole shards where there are enough."""

    def __init__(
        self,
        url: Location,
        tensors: Sequence[str] | None = None,
        *,
        storage_options: Options = None,
    ) -> None:
        super().__init__()
        self._dataset = dataset = lifecycle.open(url, storage_options=storage_options)
        wanted = dataset.schema if tensors is None else tensors
        self._names = list(dict.fromkeys([wanted] if isinstance(wanted, str) else wanted))
        if not self._names:
            raise ArgumentError("There is nothing to read: give at least one tensor.")
        self._declared = {name: dataset[name]._declared for name in self._names}
        self._length = length = len(dataset)
        sampled = slice(0, length, max(length // 16, 1)) if length > 2**16 else slice(0, length)
        self._row_bytes = float(self._sizes(sampled).mean()) if length else 0.0

    def _sizes(self, rows: slice) -> Any:
        return self._dataset._session.read(reading.row_bytes, self._names, rows)

    def estimate_inmemory_data_size(self) -> int:
        return int(self._row_bytes * self._length)

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[Any]:
        with open_runner("ray") as runner:
            runner.require_shared(self._dataset.url, writable=False)
        step, shard = (
            max(-(-self._length // parallelism), 1),
            shard_rows(self._dataset, self._names),
        )
        return [
            _data.ReadTask(
                partial(self._blocks, rows),
                _block.BlockMetadata(
                    num_rows=len(rows),
                    size_bytes=int(self._row_bytes * len(rows)),
                    exec_stats=None,
                    input_files=None,
                ),
                per_task_row_limit=per_task_row_limit,
            )
            for rows in cut(self._length, step - step % shard or step) or [range(0)]
        ]

    def _blocks(self, rows: range) -> Iterator[Any]:
        yield from map(self._table, rowwise.blocks(rows, self._sizes, _BLOCK_BYTES, _LOOK_AHEAD))
        if not rows:
            yield self._table(slice(0, 0))

    def _table(self, rows: slice) -> Any:
        batch = self._dataset._session.read(reading.whole_rows, rows, self._names)
        return ray_blocks.to_table(batch, self._declared)


class RagzarrDatasink(_data.Datasink):  # type: ignore[misc,name-defined]
    """For one `write_datasink`. Rows land in the order of Ray's write tasks.

    That is the dataset's own order if its context has `preserve_order`, as `write` sees to.
    """

    def __init__(
        self,
        url: Location,
        schema: Mapping[str, Any],
        *,
        mode: Mode = "create",
        overwrite: bool = False,
        attrs: Mapping[str, Any] | None = None,
        message: str = "",
        storage_options: Options = None,
        durable: bool = True,
    ) -> None:
        check_mode(mode, overwrite)
        declared(schema)
        self._storage = connect(url, storage_options, durable=durable)
        self._schema, self._mode, self._overwrite = schema, mode, overwrite
        self._attrs, self._message = attrs or {}, message
        self._target: Target | None = None
        self._blueprint: Blueprint | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_target": None}  # only the driver commits

    def on_write_start(self, schema: Any = None) -> None:
        if self._target is not None:
            return
        with open_runner("ray") as runner:
            runner.require_shared(self._storage.url)
        self._target = Target(self._storage)
        self._blueprint = self._target.open(self._schema, self._mode, overwrite=self._overwrite)
        self._target.dataset.attrs.update(self._attrs)

    def write(self, blocks: Iterable[Any], ctx: Any) -> tuple[int, Piece]:
        assert self._blueprint is not None
        writer = PieceWriter(self._blueprint, 0)
        for block in blocks:
            table = _block.BlockAccessor.for_block(block).to_arrow()
            try:
                for batch in table.to_batches() if table.num_rows else ():
                    columns = ray_blocks.flat_columns(batch)
                    writer.rows.extend({k: ray_blocks.samples_of(v) for k, v in columns.items()})
            except Error as error:
                raise type(error)(
                    f"{error} (Rows count from the start of Ray's write task {ctx.task_idx}. "
                    "Tensors are declared with schema=.)"
                ) from None
        return ctx.task_idx, writer.finish()

    def on_write_complete(self, write_result: Any) -> None:
        self.on_write_start()  # Ray leaves it out if there are no blocks
        assert self._target is not None
        pile = Pile()
        for _, piece in sorted(write_result.write_returns, key=lambda each: each[0]):
            pile.add(piece)
        target, self._target = self._target, None
        with target, open_runner("ray") as runner:
            target.require_rows(max(pile.lengths().values(), default=0), "Ray")
            target.commit(runner, pile, self._message)

    def on_write_failed(self, error: BaseException) -> None:
        target, self._target = self._target, None
        if target is not None:
            target.__exit__(type(error), error, None)
