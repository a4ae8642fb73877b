"""What every importer returns: a schema, and items that any worker can turn into rows."""

import bisect
import contextlib
import itertools
import logging
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from typing import Any

from ragzarr.compute.progress import Progress, metered
from ragzarr.compute.schedulers import Scheduler, check_scheduler, open_runner
from ragzarr.compute.transforms import Columns, transform
from ragzarr.dataset.dataset import Dataset
from ragzarr.errors import ArgumentError, DTypeError, SchemaError, ShapeError
from ragzarr.format import keys
from ragzarr.interop.files import Options, SourceError, Tree
from ragzarr.interop.nesting import Refused
from ragzarr.schema.catalog import Catalog
from ragzarr.storage.locate import Location

logger = logging.getLogger(__name__)

# Gives an item's rows, or Columns, with at least the columns named. Raises SourceError for an item
# that is damaged.
Reader = Callable[[Any, list[str]], Iterable[Mapping[str, Any]]]

_CHECKED_AT_ONCE = 32


class Skips:
    """Lists what is unreadable, or raises at the first."""

    def __init__(self, allowed: bool) -> None:
        self.allowed = allowed
        self.messages: list[str] = []

    def add(self, message: str) -> None:
        if not self.allowed:
            raise SourceError(message)
        self.messages.append(message)

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except SourceError as error:
            if not self.allowed:
                raise
            self.messages.append(str(error))


def without(names: Iterable[str], exclude: Collection[str]) -> list[str]:
    """The names that are neither excluded nor in a group that is."""
    groups = tuple(f"{name}/" for name in ([exclude] if isinstance(exclude, str) else exclude))
    return [name for name in names if not f"{name}/".startswith(groups)]


class Source:
    """Data in another format, ready to be stored. The `from_` functions make these.

    schema: what the dataset will have. Edit it to choose a compression or a wider dtype.
    attrs: the dataset's attributes.
    ignored: the files in the folder that are of another kind.
    skipped: a message for each thing that `skip_errors` has left out; complete after `store`.
    """

    def __init__(
        self,
        origin: Tree | str,
        schema: Mapping[str, Any],
        items: Iterable[Any],
        read: Reader,
        *,
        exclude: Collection[str],
        skips: Skips,
        attrs: Mapping[str, Any] | None = None,
        ignored: Sequence[str] = (),
        large_items: bool = True,
    ) -> None:
        self._origin = origin  # keeps an unpacked archive on disk
        self._where = origin if isinstance(origin, str) else origin.where
        self._items, self._read, self._skips, self._large = items, read, skips, large_items
        if not schema:
            cause = f" {skips.messages[0]}" if skips.messages else ""
            raise SourceError(f"{self._where} has nothing to import.{cause}")
        self.schema = usable(schema, exclude)
        self.attrs = dict(attrs or {})
        self.ignored = list(ignored)
        self.skipped = list(skips.messages)

    def store(
        self,
        url: Location,
        *,
        overwrite: bool = False,
        scheduler: Scheduler = "serial",
        workers: int | None = None,
        progress: bool | Progress = False,
        storage_options: Options = None,
    ) -> Dataset:
        """Create the dataset in one commit, and open it read-only.

        A failure leaves no dataset, or with `overwrite` the old one, whole.
        """
        check_scheduler(scheduler, workers)
        read = partial(_rows, self._read, list(self.schema))
        items = self._items
        total = len(items) if isinstance(items, Sized) else None
        if self._skips.allowed:
            bad = self._unreadable(read, total, scheduler, workers, progress)
            self.skipped = [*self._skips.messages, *bad.values()]
            if bad and len(bad) == total:
                raise SourceError(f"Nothing in {self._where} is readable. {self.skipped[0]}")
            items = (item for at, item in enumerate(items) if at not in bad)
            total = total and total - len(bad)
        name = self._where.rpartition("/")[2].encode(errors="replace").decode()
        with metered(progress, total) as meter:
            dataset = transform(self.schema)(read)(items).store(
                url,
                overwrite=overwrite,
                scheduler=scheduler,
                workers=workers,
                batch_size=1 if self._large else None,
                attrs=self.attrs,
                message=f"import {name}",
                progress=lambda done, _: meter.reach(done),
                storage_options=storage_options,
            )
        for message in self.skipped:
            logger.info("Skipped: %s", message)
        return dataset

    def _unreadable(
        self,
        read: Any,
        total: int | None,
        scheduler: str,
        workers: int | None,
        progress: bool | Progress,
    ) -> dict[int, str]:
        """Reads everything once ahead, so that an item is stored whole or not at all."""
        numbered, size = enumerate(self._items), 1 if self._large else _CHECKED_AT_ONCE
        groups = iter(lambda: list(itertools.islice(numbered, size)), [])
        bad: dict[int, str] = {}
        with (
            open_runner(scheduler, workers) as runner,
            metered(progress, total, label="checking") as meter,
        ):
            check = partial(_check, read, Catalog.parse(self.schema))
            for count, found in runner.map(check, groups):
                bad.update(found)
                meter.advance(count)
        return bad

    def __repr__(self) -> str:
        return f"<ragzarr source {self._where!r}: {list(self.schema)}>"


def _rows(read: Reader, names: list[str], item: Any) -> Iterator[Mapping[str, Any]]:
    for output in read(item, names):
        chosen = {name: output[name] for name in names}
        yield Columns(chosen) if isinstance(output, Columns) else chosen


def _check(read: Any, catalog: Catalog, group: list[tuple[int, Any]]) -> tuple[int, dict[int, str]]:
    bad = {}
    for at, item in group:
        try:
            for output in read(item):
                columns = (
                    output if isinstance(output, Columns) else {n: [output[n]] for n in output}
                )
                catalog.encode(columns, range(len(next(iter(columns.values())))))
        except SourceError as error:
            bad[at] = str(error)
        except (DTypeError, ShapeError) as error:
            bad[at] = re.sub(r" row \d+:", f" of item {at}:", str(error), count=1)
    return len(group), bad


def usable(schema: Mapping[str, Any], exclude: Collection[str]) -> dict[str, Any]:
    """The columns that are not excluded. Refuses those that cannot be stored."""
    exclude = [exclude] if isinstance(exclude, str) else list(exclude)
    for name in exclude:
        if len(without(schema, [name])) == len(schema):
            raise ArgumentError(f"There is no column {name!r} to exclude, only {list(schema)}.")
    kept = {name: schema[name] for name in without(schema, exclude)}
    if not kept:
        raise ArgumentError("Every column is excluded, so there is nothing left.")
    refused = {name: each.reason for name, each in kept.items() if isinstance(each, Refused)}
    refused = refused or _bad_names(list(kept))
    if refused:
        causes = " ".join(
            f"{name!r:.200} cannot be stored: {why}." for name, why in refused.items()
        )
        raise SchemaError(f"The column {causes} {leave_out(list(refused))}")
    return kept


def leave_out(names: list[str]) -> str:
    flags = " ".join(f"--exclude {shlex.quote(name)}" for name in names)
    return f"To leave {'it' if len(names) == 1 else 'them'} out: {flags} (exclude={names})."


def _bad_names(names: list[str]) -> dict[str, str]:
    def problem(count: int) -> str:
        try:
            keys.check_names(names[:count])
        except SchemaError as error:
            return str(error).rstrip(".")
        return ""

    if not problem(len(names)):
        return {}
    count = bisect.bisect(range(len(names)), False, key=lambda count: bool(problem(count)))
    return {names[count - 1]: problem(count)}
