"""How far a job has come, kept in the message of each commit that it makes.

    resize: 2000 of 5000 items [source 5f1c09aa, job 0be27d41]

So the rows and the count are committed together, and the dataset holds nothing extra.
"""

import dataclasses
import hashlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ragzarr.commit import log
from ragzarr.errors import ArgumentError
from ragzarr.format.manifest import Manifest
from ragzarr.storage.base import Storage

_ENDING = re.compile(r": (\d+) of (\d+|\?) items \[source (\w{8}), job (\w{8})\]\Z")


@dataclass(frozen=True)
class Checkpoint:
    done: int
    total: int | None  # unknown until an iterable ends
    source: str  # a digest of the mode and the first item
    job: str  # of the functions' names and their arguments

    @property
    def finished(self) -> bool:
        return self.done == self.total

    def message(self, title: str) -> str:
        total = "?" if self.total is None else self.total
        return f"{title}: {self.done} of {total} items [source {self.source}, job {self.job}]"


def last_checkpoint(storage: Storage, latest: Manifest, now: Checkpoint) -> Checkpoint | None:
    """Where an earlier run of this job stopped. Only the log since the last `create` counts.

    An unfinished job is known by its source alone, since its function may have been mended.
    """
    kept, other = latest.length, None
    for version in range(latest.version, 0, -1):
        record = log.read(storage, version)
        if record is None:
            break
        if match := _ENDING.search(record.message):
            total = None if match[2] == "?" else int(match[2])
            found = Checkpoint(int(match[1]), total, match[3], match[4])
            same = found.job == now.job and now.total in (None, total)
            if found.source == now.source and (same or not found.finished):
                if kept < record.manifest.length:
                    raise ArgumentError(
                        f"Rows of {storage.url} were cut off after version {version}, where the "
                        "job stopped, so it cannot be resumed. Start it again."
                    )
                return found
            other = other or found
            if found.source == now.source:
                break  # what came before was finished by this one
        kept = min(kept, record.kept)
        if not record.kept:
            break
    if other and not other.finished:
        raise ArgumentError(
            f"The unfinished job in {storage.url} had another mode, or a source with another "
            "first item. Give the same items in the same order, or leave out resume=True."
        )
    return None


def digest(value: Any) -> str:
    """The same in every process. Of what is not plain data, only the type counts."""
    hashed = hashlib.blake2b(digest_size=4)
    for each in _plain(value, 6):
        hashed.update(b"%d:%s" % (len(each), each))
    return hashed.hexdigest()


def _plain(value: Any, depth: int) -> Iterator[bytes]:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        yield np.asarray(value).flat[:65536].tobytes()
    elif isinstance(value, str | bytes):
        yield ascii(value[:65536]).encode()
    elif value is None or isinstance(value, int | float | range):
        yield repr(value).encode()
    elif depth and isinstance(value, Mapping | list | tuple):
        for each in itertools.islice(value.items() if isinstance(value, Mapping) else value, 256):
            yield from _plain(each, depth - 1)
    elif depth and dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        yield from _plain([getattr(value, each.name, None) for each in fields], depth)
    else:
        yield type(value).__name__.encode()
