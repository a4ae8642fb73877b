"""Moving data in from other formats and libraries, and out to them.

Each `from_` function looks the data over and returns a `Source`, whose `store(url)` makes the
dataset. The modules `torch`, `dask` and `ray` are imported by name.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ragzarr.interop.arrow_in import from_arrow, from_parquet
    from ragzarr.interop.arrow_out import to_arrow, to_parquet
    from ragzarr.interop.coco import from_coco
    from ragzarr.interop.files import SourceError
    from ragzarr.interop.folders import from_audio, from_images
    from ragzarr.interop.frameworks import from_huggingface, from_torch
    from ragzarr.interop.hub1 import from_hub1
    from ragzarr.interop.jsonl import from_jsonl
    from ragzarr.interop.numpy_export import to_numpy
    from ragzarr.interop.numpy_in import from_numpy
    from ragzarr.interop.source import Source
    from ragzarr.interop.tfds import from_tfds

# Loaded on first use, so that the adapters beside them start quickly.
_LAZY = {
    "arrow_in": ("from_arrow", "from_parquet"),
    "arrow_out": ("to_arrow", "to_parquet"),
    "coco": ("from_coco",),
    "files": ("SourceError",),
    "folders": ("from_audio", "from_images"),
    "frameworks": ("from_huggingface", "from_torch"),
    "hub1": ("from_hub1",),
    "jsonl": ("from_jsonl",),
    "numpy_export": ("to_numpy",),
    "numpy_in": ("from_numpy",),
    "source": ("Source",),
    "tfds": ("from_tfds",),
}


def __getattr__(name: str) -> Any:
    if name in ("dask", "ray", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    for module, names in _LAZY.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "Source",
    "SourceError",
    "from_arrow",
    "from_audio",
    "from_coco",
    "from_hub1",
    "from_huggingface",
    "from_images",
    "from_jsonl",
    "from_numpy",
    "from_parquet",
    "from_tfds",
    "from_torch",
    "to_arrow",
    "to_numpy",
    "to_parquet",
]
