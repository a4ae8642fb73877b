"""The write-once objects that wait for a commit."""

import logging
from collections.abc import Iterable

from ragzarr.errors import StorageError
from ragzarr.format import keys
from ragzarr.format.types import Buffer
from ragzarr.storage.base import Storage

logger = logging.getLogger(__name__)


class Staging:
    """One writer's share of `_ragzarr/staged/<id>/`. Workers may stage under the same id."""

    def __init__(self, storage: Storage, commit: str | None = None) -> None:
        self.storage = storage
        self.commit = commit or keys.new_id()
        self.keys: set[str] = set()

    def put(self, key: str, pieces: Iterable[Buffer]) -> None:
        self.keys.add(key)  # first, since a write that fails may still leave its object
        self.storage.put(key, pieces)

    def discard(self, unwanted: Iterable[str] | None = None) -> None:
        """Delete some objects, or all. What a failure leaves is harmless, and `vacuum` takes it."""
        doomed = list(self.keys if unwanted is None else unwanted)
        try:
            if doomed:
                self.storage.delete(doomed)
            self.keys.difference_update(doomed)
        except StorageError as error:
            logger.warning("Staged objects were left behind: %s", error)
