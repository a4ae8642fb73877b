"""From a URL or a path to its storage."""

import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from ragzarr._sizes import parse_size
from ragzarr.errors import ArgumentError
from ragzarr.storage.base import Storage
from ragzarr.storage.local import LocalStorage

Location: TypeAlias = str | os.PathLike[str] | Storage


def connect(
    url: Location,
    storage_options: Mapping[str, Any] | None = None,
    *,
    durable: bool = True,
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | str = "10GB",
) -> Storage:
    """Does no I/O on the dataset. A Storage passes through, which lets tests wrap the seam."""
    if isinstance(url, Storage):
        return url
    text = os.fspath(url) if isinstance(url, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise ArgumentError(f"url must be a path or a URL, not {url!r}.")
    size = parse_size(cache_size, "cache_size")
    match = re.match(r"([A-Za-z][A-Za-z0-9+:-]*)://(.*)", text, re.DOTALL)
    scheme, rest = (match[1].lower(), match[2]) if match else ("file", text)
    if scheme in ("file", "local"):
        return LocalStorage(rest, durable=durable)
    if scheme == "memory":
        from ragzarr.storage.memory import MemoryStorage

        return MemoryStorage(rest)

    from ragzarr.storage.cache import DiskCache
    from ragzarr.storage.gcs import GCSStorage
    from ragzarr.storage.http import HTTPStorage
    from ragzarr.storage.s3 import S3Storage

    kinds: dict[str, Any] = {
        **dict.fromkeys(("s3", "s3a"), S3Storage),
        **dict.fromkeys(("gs", "gcs"), GCSStorage),
        **dict.fromkeys(("http", "https"), HTTPStorage),
    }
    if scheme not in kinds:
        raise ArgumentError(
            f"ragzarr cannot use {scheme}:// URLs. "
            "Give a local path, or a URL that starts with s3, gs, gcs, memory or https."
        )
    disk = None if cache is None else DiskCache(os.fspath(cache), size)
    storage: Storage = kinds[scheme](scheme, rest, dict(storage_options or {}), disk)
    return storage
