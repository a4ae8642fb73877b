"""The training loader. `plans` and `windows` decide the order; `source` does all the reading."""

from ragzarr.loader.loader import Loader

__all__ = ["Loader"]
