"""`Dataset`, the handle that `create` and `open` return."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ragzarr.commit import log
from ragzarr.dataset import reading, writing
from ragzarr.dataset.attrs import Attrs
from ragzarr.dataset.catalogs import catalog_of
from ragzarr.dataset.iteration import in_blocks
from ragzarr.dataset.rowwise import each_row, each_sample
from ragzarr.dataset.session import Session
from ragzarr.dataset.tensorview import TensorView
from ragzarr.errors import ArgumentError, CorruptionError, RowError
from ragzarr.format import keys
from ragzarr.schema.declare import Tensor
from ragzarr.schema.field import Field

if TYPE_CHECKING:
    from ragzarr.dataset.views import DatasetView


class Commit(NamedTuple):
    version: int
    time: datetime
    message: str
    length: int


class Dataset:
    """Named tensors of one length. Get one from `ragzarr.create` or `ragzarr.open`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def url(self) -> str:
        return self._session.storage.url

    @property
    def version(self) -> int:
        """The commit that this handle is at. Creating a dataset is commit 1."""
        return self._session.view.snapshot.manifest.version

    @property
    def schema(self) -> dict[str, Tensor | Field]:
        """A copy of the declarations, by full name."""
        return catalog_of(self._session.view).schema

    @property
    def attrs(self) -> Attrs:
        return Attrs(self._session)

    def __len__(self) -> int:
        return self._session.view.length

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in catalog_of(self._session.view).tensors

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self._session.view.columns and key not in self:
                raise self._session.view.unknown(key)
            return TensorView(self._session, key)
        if not isinstance(key, tuple):
            return self._session.read(reading.whole_rows, key)
        if len(key) == 2 and type(key[0]) is str and not isinstance(key[1], tuple):
            return self._session.read(reading.samples, *key)
        name, index = _split(key)
        return self[name][index]

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, str | tuple):
            name, index = _split(key) if isinstance(key, tuple) else (key, ...)
            TensorView(self._session, name)[index] = value
        else:
            self._session.write(writing.assign, key, value)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        names = reading.names_of(self._session.view)
        for rows, found in in_blocks(self._session, names, self.__getitem__):
            batch = {name: each_sample(values) for name, values in found.items()}
            for _ in range(rows.stop - rows.start):
                try:
                    yield {name: next(samples) for name, samples in batch.items()}
                except StopIteration:  # the handle moved to a commit with fewer rows
                    return

    def __getitems__(self, rows: list[int]) -> list[dict[str, Any]]:
        """Several rows in one read. PyTorch's DataLoader calls this."""
        return each_row(self[list(rows)], len(rows))

    def select(self, rows: Any) -> "DatasetView":
        """A read-only view of some rows, in the order given. It copies nothing."""
        from ragzarr.dataset.views import select

        return select(self, rows)

    def append(self, row: Mapping[str, Any]) -> None:
        """Add one row. An optional tensor that is left out gets None."""
        self._session.write(writing.append, row)

    def extend(self, rows: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> None:
        """Add a dict of columns, or any iterable of rows. If it raises, none of them is added."""
        writing.extend(self._session, rows)

    def resize(self, length: int) -> None:
        """Cut rows off for good, or add blank ones."""
        self._session.write(writing.resize, length)

    def add_tensor(self, name: str, spec: Any) -> None:
        """Add a tensor, or a dict of them, whose rows are blank."""
        self._session.write(writing.add_tensor, name, spec)

    def drop_tensor(self, name: str) -> None:
        """Remove a tensor, or every tensor in the group of that name."""
        self._session.write(writing.drop_tensor, name)

    def commit(self, message: str = "") -> int:
        """Make the pending writes lasting and visible, all or none. Returns the version."""
        if not isinstance(message, str):
            raise ArgumentError(f"A commit message is text, not a {type(message).__name__}.")
        return self._session.commit(message)

    def rollback(self) -> None:
        """Drop the pending writes."""
        self._session.rollback()

    def refresh(self) -> None:
        """Move to the latest commit, with the pending writes on top."""
        self._session.refresh()

    def history(self) -> list[Commit]:
        """The commits up to this handle's, oldest first."""
        storage = self._session.storage

        def entry(version: int) -> Commit:
            record = log.read(storage, version)
            if record is None:
                raise CorruptionError(f"{storage.where(keys.record(version))} is lost.")
            time = datetime.fromtimestamp(record.time, UTC)
            return Commit(version, time, record.message, record.manifest.length)

        return list(storage.map(entry, range(1, self.version + 1)))

    def close(self) -> None:
        """Commit, then let go of the dataset. Closing twice is harmless."""
        self._session.close(keep=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            self._session.close(keep=kind is None)
        finally:
            self._session.close(keep=False)

    def _repr_html_(self) -> str:
        from ragzarr.dataset.summary import summary

        return summary(self._session.view)

    def __repr__(self) -> str:
        session, view = self._session, self._session.opened
        state = "closed" if session.closed else f"mode {session.mode}"
        if view is not None:
            version = view.snapshot.manifest.version
            state = f"{view.length} rows of {reading.names_of(view)}, version {version}, {state}"
        return f"<ragzarr.Dataset {self.url!r}: {state}>"


def _split(key: tuple[Any, ...]) -> tuple[str, Any]:
    if not key or not isinstance(key[0], str):
        raise RowError('Put the tensor\'s name first, as in ds["image", 3], and rows in a list.')
    return key[0], key[1] if len(key) == 2 else key[1:]
