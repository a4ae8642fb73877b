"""The systems. Only a system's own worker process imports its adapter, and so its library."""

import importlib
from dataclasses import dataclass


@dataclass(frozen=True)
class System:
    label: str
    adapter: str  # "module.Class" in this package
    packages: tuple[str, ...]  # what pip must have installed; the first gives the version
    disks: bool = True
    buckets: bool = False
    zstd: bool = False
    offline: bool = False  # runs only in a process without a network

    def load(self):
        module, name = self.adapter.split(".")
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)


SYSTEMS = {
    "ragzarr": System("ragzarr", "ragzarr.Ragzarr", ("ragzarr",), buckets=True, zstd=True),
    "no-obstore": System(
        "ragzarr without obstore",
        "ragzarr.WithoutObstore",
        ("ragzarr", "obstore"),
        disks=False,
        buckets=True,
    ),
    "floor": System("flat file", "floor.Floor", ("numpy",)),
    "s3fs": System("bare s3fs", "s3fs.Bare", ("s3fs",), disks=False, buckets=True),
    "arrow": System("Arrow, mapped", "arrow.Arrow", ("pyarrow",)),
    "lance": System("Lance", "lance.Lance", ("pylance",), buckets=True, zstd=True),
    "arrayrecord": System("ArrayRecord", "arrayrecord.ArrayRecord", ("array-record",), zstd=True),
    "h5py": System("h5py", "h5py.H5py", ("h5py",)),
    "deeplake": System("Deep Lake", "deeplake.DeepLake", ("deeplake",), offline=True),
    "tensorstore": System(
        "TensorStore, padded", "tensorstore.TensorStore", ("tensorstore",), buckets=True, zstd=True
    ),
    "zarr": System("zarr, padded", "zarr.Zarr", ("zarr",), buckets=True, zstd=True),
    "zarrs": System("zarrs, padded", "zarrs.Zarrs", ("zarrs", "zarr"), buckets=True, zstd=True),
}
