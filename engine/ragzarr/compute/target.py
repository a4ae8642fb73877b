"""The driver's side of a parallel write: the dataset, its commits, and cleaning up."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from types import TracebackType
from typing import Any, Literal, Self, get_args

from ragzarr.commit import log
from ragzarr.commit.prepare import ready_for_next
from ragzarr.commit.snapshot import Snapshot
from ragzarr.commit.staging import Staging
from ragzarr.compute.assembly import assemble
from ragzarr.compute.pieces import Blueprint, Pile
from ragzarr.compute.schedulers import Runner
from ragzarr.dataset import lifecycle
from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.replay import refuse_clash
from ragzarr.dataset.session import WriteSession
from ragzarr.dataset.transaction import Transaction
from ragzarr.errors import (
    ArgumentError,
    ConflictError,
    CorruptionError,
    Error,
    ExistsError,
    NotFoundError,
    SchemaError,
    ShapeError,
    TensorNameError,
)
from ragzarr.format import keys
from ragzarr.format.keys import inside
from ragzarr.format.manifest import Manifest
from ragzarr.schema.catalog import Catalog
from ragzarr.storage.base import Storage

logger = logging.getLogger(__name__)

Mode = Literal["create", "append", "add_tensors"]


def check_mode(mode: str, overwrite: bool) -> None:
    if mode not in get_args(Mode):
        raise ArgumentError(f"mode must be one of {', '.join(get_args(Mode))}, not {mode!r}.")
    if overwrite and mode != "create":
        raise ArgumentError(
            f'overwrite=True replaces a dataset, so it cannot go with mode="{mode}".'
        )


def declared(schema: Mapping[str, Any]) -> Catalog:
    catalog = Catalog.parse(schema)
    if not catalog.specs:
        raise SchemaError("The schema is empty. Declare at least one tensor.")
    return catalog


class Target:
    """A context in which a job commits. Enter it before the runner, so that it is left last.

    Leaving it removes all that was staged and not committed. After an error, it also removes a
    dataset that the job made and never committed to.
    """

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._scratch = keys.new_id()
        self._session: WriteSession | None = None
        self._made: Manifest | None = None
        self._names: list[str] = []
        self._offered = False  # whether what is staged may belong to a commit by now
        self.start = 0  # where the next commit's rows go
        self._appending = True

    def open(
        self,
        schema: Mapping[str, Any],
        mode: str,
        *,
        overwrite: bool = False,
        resumed: bool = False,
    ) -> Blueprint:
        """`resumed` says that an earlier run has made the dataset, or added the tensors."""
        wanted = declared(schema)
        if mode == "create" and not resumed:
            self._create(schema, overwrite)
        else:
            self._session = self._connect()
            if mode == "add_tensors" and not resumed:
                self._add(schema)
            else:
                _check_fit(wanted, self.transaction)
        transaction = self.transaction
        self._appending = mode != "add_tensors"
        self._names = list(transaction.columns if self._appending else wanted.specs)
        self.start = transaction.length if self._appending else 0
        return self.blueprint()

    def _connect(self) -> WriteSession:
        lifecycle.open(self.storage, "r+").close()  # refuses what cannot be written
        while not ready_for_next(snapshot := Snapshot.latest(self.storage)):
            pass
        # Published now, so workers find every shard at its Zarr key.
        return WriteSession(self.storage, Snapshot(self.storage, snapshot.manifest))

    def _create(self, schema: Mapping[str, Any], overwrite: bool) -> None:
        try:
            lifecycle.create(self.storage, schema).close()
        except ExistsError:
            if not overwrite or not (log.versions(self.storage) or self.storage.get(keys.ROOT)):
                raise
            self._replace(schema)
        else:
            self._session = self._connect()
            self._made = self.transaction.snapshot.manifest

    def _replace(self, schema: Mapping[str, Any]) -> None:
        """Within the job's own commit, so that the old dataset is whole until the new one is."""
        try:
            self._session = self._connect()
        except (CorruptionError, NotFoundError):  # damaged, or not ours: `create` tells which
            lifecycle.create(self.storage, schema, overwrite=True).close()
            self._session = self._connect()
        transaction = self.transaction
        for name in list(transaction.columns):
            transaction.drop(name)
        transaction.fields.clear()
        transaction.attrs.clear()
        transaction.resize(0)
        self._add(schema)

    def _add(self, schema: Mapping[str, Any]) -> None:
        for name, each in schema.items():
            self.dataset.add_tensor(name, each)

    @property
    def dataset(self) -> Dataset:
        assert self._session is not None
        return Dataset(self._session)

    @property
    def transaction(self) -> Transaction:
        assert self._session is not None
        return self._session.transaction

    def blueprint(self) -> Blueprint:
        transaction = self.transaction
        tensors = {n: replace(transaction.column(n).meta, stored={}) for n in self._names}
        fields = {
            name: field
            for name, field in transaction.fields.items()
            if any(inside(each, name) for each in tensors)
        }
        manifest = replace(
            transaction.snapshot.manifest, length=0, tensors=tensors, fields=fields, attrs={}
        )
        return Blueprint(self.storage, manifest, self._scratch)

    def require_names(self, given: Collection[str]) -> None:
        """For a job whose pieces hold one tensor each, and cannot see that another is missing."""
        for name, each in self.dataset.schema.items() if self._appending else ():
            if name not in given and not each.optional:
                raise TensorNameError(
                    f'No values came for "{name}". Give them, or declare it with optional=True.'
                )

    def require_rows(self, count: int | None, what: str) -> None:
        """New tensors must be as long as the dataset."""
        if not self._appending and count not in (None, rows := len(self.dataset)):
            raise ShapeError(
                f"New tensors need a value for each of the {rows} rows of {self.storage.url}, "
                f"but {what} gave {count}."
            )

    def commit(self, runner: Runner, pile: Pile, message: str) -> None:
        """Make one commit of the pieces. Each tensor's must add up to the same length."""
        transaction, parts = self.transaction, pile.parts
        count = max(pile.lengths().values(), default=0)
        try:
            assemble(transaction, runner, self.start, parts)
        except CorruptionError:  # shards that another writer dropped look lost
            if news := transaction.snapshot.poll():
                refuse_clash(transaction, news)
            raise
        transaction.length = max(transaction.length, self.start + count)
        transaction.changed = self._offered = True
        try:
            self.dataset.commit(message)
        except ConflictError as error:
            self._offered = False
            cause = str(error).partition(" Nothing of this")[0]
            raise ConflictError(f"{cause} The job's rows since then were not committed.") from None
        self._offered, self._made = False, None
        self.start = self.transaction.length if self._appending else self.start + count
        self._sweep(transaction.staging.commit)
        used = [
            keys.staged(self._scratch, tag, key)
            for each in parts.values()
            for part in each
            if part.folder == self._scratch
            for _, key, tag in part.shards
        ]
        Staging(self.storage).discard(used)

    def _sweep(self, folder: str) -> None:
        """By listing, since a worker that was killed never said what it had staged."""
        try:
            found = [entry.key for entry in self.storage.list(f"{keys.STAGED}/{folder}")]
        except Error as error:
            logger.warning("Staged objects may have been left behind: %s", error)
        else:
            Staging(self.storage).discard(found)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._session is None:
            return
        commit = self.transaction.staging.commit
        self._session.close(keep=False)
        self._session = None
        self._sweep(self._scratch)
        if self._offered:
            return
        self._sweep(commit)
        try:
            if self._made and kind and log.is_newest(self.storage, self._made):
                lifecycle.delete(self.storage)
        except Error as failure:
            logger.warning("The empty dataset at %s was left: %s", self.storage.url, failure)


def _check_fit(wanted: Catalog, found: Transaction) -> None:
    """The dataset's own declarations then decide limits, layout and compression."""
    for name, mine in wanted.specs.items():
        theirs = found.column(name).meta.spec
        if mine.dtype != theirs.dtype or len(mine.shape) != len(theirs.shape):
            raise SchemaError(
                f'The job declares "{name}" as {mine}, but the dataset has it as {theirs}. '
                "Declare it as the dataset does."
            )
    for name, field in wanted.documents.items():
        if field.get("kind") != found.fields.get(name, {}).get("kind"):
            raise SchemaError(
                f'The job declares "{name}" as a field of kind {field.get("kind")!r}, and the '
                "dataset does not. Declare it as the dataset does."
            )
