"""A location with its storage options, so that one test runs on every back end."""

from dataclasses import dataclass, field

import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.memory import MemoryFileSystem

import ragzarr as rz
from ragzarr.storage.locate import connect


@dataclass
class Place:
    kind: str
    url: str
    options: dict = field(default_factory=dict)

    def create(self, schema, **arguments):
        arguments.setdefault("durable", False)
        return rz.create(self.url, schema, storage_options=self.options, **arguments)

    def open(self, mode="r", **arguments):
        arguments.setdefault("durable", False)
        return rz.open(self.url, mode, storage_options=self.options, **arguments)

    def verify(self):
        return rz.verify(self.url, storage_options=self.options)

    def storage(self):
        return connect(self.url, self.options, durable=False)

    def keys(self):
        return sorted(entry.key for entry in self.storage().list())

    def zarr(self):
        """The dataset as plain zarr-python sees it."""
        if self.kind == "memory":
            files = AsyncFileSystemWrapper(MemoryFileSystem(), asynchronous=True)
            store = zarr.storage.FsspecStore(files, True, self.url.removeprefix("memory:/"))
            return zarr.open_group(store, mode="r")
        options = {"storage_options": self.options} if self.options else {}
        return zarr.open_group(self.url, mode="r", **options)
