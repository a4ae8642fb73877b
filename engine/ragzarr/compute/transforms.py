"""`@ragzarr.transform`: a function of one item, run over a source and stored as a dataset."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ragzarr.compute.jobs import Job
from ragzarr.compute.progress import Progress
from ragzarr.compute.schedulers import Scheduler
from ragzarr.compute.sources import check_source
from ragzarr.compute.steps import Columns, Step, outputs
from ragzarr.compute.target import Mode, declared
from ragzarr.dataset.dataset import Dataset
from ragzarr.errors import ArgumentError
from ragzarr.storage.locate import Location, connect

__all__ = ["Columns", "transform"]


def transform(schema: Mapping[str, Any]) -> Callable[[Callable[..., Any]], "Transform"]:
    """Decorate a function of one item that returns a row, an iterable of rows, or None.

    The function may be called twice on an item, if a worker dies.
    """
    if callable(schema):
        raise ArgumentError("transform needs the schema of its rows: @ragzarr.transform(schema).")
    declared(schema)
    return lambda function: Transform(function, schema)


class Transform:
    """Call it with a source, and keyword arguments for the function. `__wrapped__` is that."""

    def __init__(self, function: Callable[..., Any], schema: Mapping[str, Any]) -> None:
        if not callable(function):
            raise ArgumentError(f"transform decorates a function, not {function!r}.")
        functools.update_wrapper(self, function, updated=())
        self.schema = schema
        self._function = function

    def __call__(self, source: Any, /, **kwargs: Any) -> "Pipeline":
        step = Step(self._function, kwargs)
        if isinstance(source, Pipeline):
            return Pipeline(source._source, (*source._steps, step), self.schema)
        check_source(source)
        return Pipeline(source, (step,), self.schema)

    def __repr__(self) -> str:
        return f"<ragzarr transform {Step(self._function, {}).name}>"


class Pipeline:
    """Transforms with their source. Nothing runs until it is stored or iterated."""

    def __init__(self, source: Any, steps: tuple[Step, ...], schema: Mapping[str, Any]) -> None:
        self._source, self._steps, self.schema = source, steps, schema

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        """The rows as the function returns them, computed in this thread."""
        for item in self._source:
            for output in outputs(self._steps, item):
                yield from output.rows() if isinstance(output, Columns) else [output]

    def store(
        self,
        url: Location,
        *,
        scheduler: Scheduler = "serial",
        workers: int | None = None,
        mode: Mode = "create",
        overwrite: bool = False,
        commit_every: int | None = None,
        resume: bool = False,
        batch_size: int | None = None,
        attrs: Mapping[str, Any] | None = None,
        message: str | None = None,
        progress: bool | Progress = False,
        storage_options: Mapping[str, Any] | None = None,
        durable: bool = True,
    ) -> Dataset:
        """Store the rows in the source's order, in one commit, and open the result read-only.

        mode: "create" a dataset, "append" to one, or "add_tensors" to one with a row for each item.
        overwrite: replace the dataset that is there. It stays whole until the job commits.
        commit_every: also commit after every so many items.
        resume: skip the items that an earlier run of this job committed.
        batch_size: items to a task. By default a task is sized to take about two seconds.
        progress: True shows a bar. A function is called with the items done, and their total or
            None.
        """
        return Job(
            self._steps,
            self.schema,
            connect(url, storage_options, durable=durable),
            scheduler=scheduler,
            workers=workers,
            mode=mode,
            overwrite=overwrite,
            commit_every=commit_every,
            resume=resume,
            batch_size=batch_size,
            attrs=attrs or {},
            title=self._steps[-1].name if message is None else message,
            progress=progress,
        ).run(self._source)

    def __repr__(self) -> str:
        names = ", then ".join(step.name for step in self._steps)
        return f"<ragzarr pipeline: {names}, of a {type(self._source).__name__}>"
