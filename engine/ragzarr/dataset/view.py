"""The tensors of one commit, and the check that a read returns that commit alone."""

from collections.abc import Callable
from typing import Any, TypeVar

from ragzarr.commit.snapshot import News, Snapshot, SupersededError
from ragzarr.errors import CorruptionError, Error, TensorNameError
from ragzarr.format.ranges import Ranges
from ragzarr.format.types import Rows
from ragzarr.tensor.column import Column
from ragzarr.tensor.indexing import as_rows
from ragzarr.tensor.shardset import Workspace

T = TypeVar("T")


class View:
    """Thread-safe."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.snapshot: Snapshot = workspace.snapshot
        manifest = self.snapshot.manifest
        self.length = manifest.length
        self.attrs = manifest.attrs
        self.fields = manifest.fields
        self.columns = {
            name: Column(name, meta, workspace, manifest.length)
            for name, meta in manifest.tensors.items()
        }
        self._stale: dict[str, tuple[News | None, Ranges]] = {}

    def column(self, name: str) -> Column:
        try:
            return self.columns[name]
        except KeyError:
            raise self.unknown(name) from None

    def unknown(self, name: str) -> TensorNameError:
        import difflib

        inside = [each for each in self.columns if each.startswith(f"{name}/")]
        close = inside or difflib.get_close_matches(name[:200], self.columns)
        advice = "Did you mean" if close else "It has"
        names = ", ".join(f'"{each}"' for each in (close or list(self.columns))[:20]) or "none"
        return TensorNameError(
            f'The dataset has no tensor "{name}". {advice} {names}{"?" if close else "."}'
        )

    def read(self, name: str, rows: int | Rows, call: Callable[..., T], *arguments: Any) -> T:
        """`call(column, rows, *arguments)`. Raises SupersededError if the rows were replaced."""
        column = self.column(name)
        try:
            result = call(column, rows, *arguments)
        except Error as error:
            # Shards of two commits, seen together, can look like damage or a bad index.
            if isinstance(error, CorruptionError):
                self.snapshot.poll()
            self.check(column, rows)
            raise
        if self.snapshot.news is not None:
            self.check(column, rows)
        return result

    def check(self, column: Column, rows: int | Rows) -> None:
        news = self.snapshot.news
        if news is None or not column.base_rows:
            return
        seen, stale = self._stale.get(column.name, (None, Ranges()))
        if seen is not news:
            stale = self.snapshot.stale_rows(column.name)
            self._stale[column.name] = news, stale
        if stale and (row := stale.first_shared(Ranges.of(as_rows(rows)))) is not None:
            raise SupersededError(
                f'"{column.name}" row {row} was replaced by another writer after version '
                f"{self.snapshot.manifest.version}. Call refresh() to move to the latest commit."
            )
