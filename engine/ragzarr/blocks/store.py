"""The objects of a plain Zarr array, on local disk or through any fsspec file system."""

import contextlib
import glob
import os
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from ragzarr._extras import require
from ragzarr.blocks.arrays import reporting

_EXTRAS = {
    "s3": ("s3fs", "s3"),
    "s3a": ("s3fs", "s3"),
    "gs": ("gcsfs", "gcs"),
    "gcs": ("gcsfs", "gcs"),
    "http": ("aiohttp", "http"),
    "https": ("aiohttp", "http"),
}


class Store:
    """The objects under a URL or a local path."""

    def __init__(self, url: str, options: dict[str, Any] | None = None) -> None:
        self.url, self.options = url, dict(options or {})
        self.local = "://" not in url
        if self.local:
            self.fs, self.root = LocalFileSystem(), url
            return
        if extra := _EXTRAS.get(url.rpartition("::")[2].partition("://")[0]):
            require(*extra)
        fresh = {"use_listings_cache": False, "skip_instance_cache": True}
        with reporting(f"open {url}"):
            self.fs, root = fsspec.url_to_fs(url, **fresh | self.options)
        self.root = root.rstrip("/")

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.url, self.options)

    def get(self, key: str) -> bytes | None:
        path = f"{self.root}/{key}"
        with reporting(f"read {self.url}/{key}"), contextlib.suppress(FileNotFoundError):
            if self.local:
                with open(path, "rb", buffering=0) as file:
                    return file.readall()
            return bytes(self.fs.cat_file(path, start=0))  # without `start`, s3fs asks twice
        return None

    def put(self, key: str, data: bytes | memoryview) -> None:
        path = f"{self.root}/{key}"
        with reporting(f"write {self.url}/{key}"):
            if self.local:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "wb") as file:
                    file.write(data)
            else:
                self.fs.pipe_file(path, bytes(data))

    def listing(self) -> list[str]:
        with reporting(f"list {self.url}"), contextlib.suppress(FileNotFoundError):
            found = (path[len(self.root) + 1 :] for path in self.fs.find(self.root))
            return [key for key in found if not key.endswith("/")]
        return []

    def delete(self, keys: list[str]) -> None:
        with reporting(f"delete from {self.url}"):
            paths = [f"{self.root}/{key}" for key in keys]
            if glob.has_magic(self.root):  # `rm` would take it for a pattern, and match others
                for path in paths:
                    self.fs.rm_file(path)
            elif paths:
                self.fs.rm(paths)
