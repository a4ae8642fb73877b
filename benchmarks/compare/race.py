"""Runs the systems of one suite on one workload, in turns."""

import random
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

from benchmarks.compare import sources
from benchmarks.compare.adapters import SYSTEMS
from benchmarks.compare.results import Result
from benchmarks.compare.suites import OPERATIONS, takes_part
from benchmarks.compare.worker import NoFigureError, Worker

# A system whose turns take longer gets half of the rounds, but at least so many.
SLOW_SECONDS, SLOW_REPEATS = 0.25, 3


@dataclass(frozen=True)
class Effort:
    scale: float  # of the seeded workloads' rows
    repeats: int
    seconds: float  # after which a turn of random reads stops


@dataclass
class Entrant:
    result: Result  # what all of its results share
    worker: Worker | None = None
    figures: list = field(default_factory=list)


def race(name, suite, workload, place, effort):
    """Yields a list of results for each operation, as soon as it is measured."""
    entrants = [
        Entrant(Result(name, workload.name, "", system, times))
        for system in suite.systems
        for times in suite.times
    ]
    with ExitStack() as stack:
        _start(entrants, suite, workload, place, effort, stack)
        order = random.Random(0)
        for operation in OPERATIONS:
            able = [each for each in entrants if takes_part(each.result.system, operation)]
            if operation in suite.operations and able:
                yield _rounds(able, operation, _repeats(operation, place, effort), order)


def _start(entrants, suite, workload, place, effort, stack):
    """All at once, since nothing is timed yet."""
    with tempfile.NamedTemporaryFile() as file:
        sources.save(workload, file.name)
        source = workload.name, workload.tensor, file.name
        # A real set is so small that a short turn reads much of it.
        seconds = effort.seconds / 2 if workload.name in sources.REAL else effort.seconds
        for entrant in entrants:
            name, times = entrant.result.system, entrant.result.times
            settings = {"zstd": suite.zstd, "times": times, "seconds": seconds}
            try:
                entrant.worker = stack.enter_context(closing(Worker(SYSTEMS[name], suite.cores)))
                entrant.worker.send(SYSTEMS[name], source, place, f"{name}-x{times}", settings)
            except NoFigureError as error:
                entrant.result = _without_figure(entrant.result, error)
        for entrant in entrants:
            if worker := entrant.worker:
                try:
                    rows = worker.receive()
                    entrant.result = replace(entrant.result, rows=rows, version=worker.version)
                except NoFigureError as error:
                    entrant.result = _without_figure(entrant.result, error)


def _without_figure(result, error):
    status, note = error.args
    return replace(result, status=status, note=note)


def _repeats(name, place, effort):
    operation = OPERATIONS[name]
    limits = operation.most_repeats, place.bucket and operation.most_on_buckets, effort.repeats
    return min(filter(None, limits))


def _rounds(entrants, name, repeats, order):
    operation = OPERATIONS[name]
    entrants = [
        Entrant(replace(each.result, operation=name, unit=operation.unit), each.worker)
        for each in entrants
    ]
    running = [each for each in entrants if each.result.status == "ok"]
    for turn in range(0 if operation.warm_up else 1, repeats + 1):
        for entrant in order.sample(running, len(running)):
            started = time.perf_counter()
            entrant.worker.send(name, turn)
            try:
                figure = entrant.worker.receive()
                if turn:
                    entrant.figures.append(figure)
            except NoFigureError as error:
                entrant.result = _without_figure(entrant.result, error)
            enough = turn >= max(SLOW_REPEATS, repeats // 2)
            slow = enough and time.perf_counter() - started > SLOW_SECONDS
            if slow or entrant.result.status != "ok":
                running.remove(entrant)
    return [_summary(entrant.result, entrant.figures) for entrant in entrants]


def _summary(result, figures):
    if result.status != "ok":
        return result
    median, low, high = (float(pick(figures)) for pick in (statistics.median, min, max))
    return replace(result, median=median, low=low, high=high, repeats=len(figures))
