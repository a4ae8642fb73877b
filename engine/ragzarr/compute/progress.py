"""The option `progress`: nothing, a bar, or the caller's function."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

# Called with the work done and the total, which is None where it cannot be known.
Progress = Callable[[int, Any], object]

BYTES = "B"


class Meter:
    """Counts a job's work, and tells `report` of each change."""

    def __init__(self, report: Callable[[int], object], done: int) -> None:
        self._report, self._done = report, done

    def advance(self, count: int) -> None:
        self.reach(self._done + count)

    def reach(self, done: int) -> None:
        self._done = done
        self._report(done)


@contextlib.contextmanager
def metered(
    progress: bool | Progress,
    total: int | None,
    unit: str = "item",
    *,
    done: int = 0,
    label: str | None = None,
) -> Iterator[Meter]:
    if progress is True:
        from tqdm import tqdm

        looks = {"desc": label, "unit": unit, "unit_scale": unit == BYTES, **_screen()}
        with tqdm(total=total, initial=done, **looks) as bar:
            yield Meter(lambda now: bar.update(now - bar.n), done)
    elif callable(progress):
        progress(done, total)
        yield Meter(lambda now: progress(now, total), done)
    else:
        yield Meter(lambda now: None, done)


def _screen() -> dict[str, int]:
    """A size for a terminal that reports none, as in some containers. tqdm would draw nothing."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if not all(os.get_terminal_size(sys.stderr.fileno())):
            return {"ncols": 79, "nrows": 23}
    return {}
