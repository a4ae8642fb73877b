"""One way to run tasks: in line, on threads, on processes, on Dask or on Ray.

    with open_runner("processes", workers=4) as runner:
        runner.require_shared(url)
        for result in runner.map(function, items):
            ...

A task whose worker dies runs again, so it must be safe to repeat. Workers may have another working
directory: give them absolute paths.
"""

import contextlib
from collections.abc import Iterator
from typing import Literal, get_args

from ragzarr._arguments import positive_or_none
from ragzarr.compute.schedulers.clusters import Dask, Ray
from ragzarr.compute.schedulers.pools import Runner, Threads, cpu_count
from ragzarr.compute.schedulers.remote import Processes
from ragzarr.errors import ArgumentError

__all__ = ["SCHEDULERS", "Runner", "Scheduler", "check_scheduler", "cpu_count", "open_runner"]

Scheduler = Literal["serial", "threads", "processes", "dask", "ray"]
SCHEDULERS: tuple[str, ...] = get_args(Scheduler)


def check_scheduler(scheduler: str, workers: int | None) -> None:
    """Refuse bad options without starting anything."""
    if scheduler not in SCHEDULERS:
        raise ArgumentError(f"scheduler must be one of {', '.join(SCHEDULERS)}, not {scheduler!r}.")
    positive_or_none("workers", workers)


@contextlib.contextmanager
def open_runner(scheduler: str, workers: int | None = None) -> Iterator[Runner]:
    """Start `workers` workers, or borrow the caller's Dask client or Ray cluster.

    `workers=None` means one for each CPU, or all that the borrowed cluster has. Leaving the block
    stops only what was started here.
    """
    check_scheduler(scheduler, workers)
    workers = None if workers is None else int(workers)
    with contextlib.ExitStack() as stack:
        runner: Runner
        if scheduler == "serial":
            runner = Runner(scheduler, 1)
        elif scheduler in ("threads", "processes"):
            pool = Threads if scheduler == "threads" else Processes
            runner = pool(scheduler, workers or cpu_count())
        else:
            runner = (Dask if scheduler == "dask" else Ray)(workers, stack)
        stack.callback(runner.close)
        yield runner
