"""Imports of optional dependencies, on first use."""

import importlib
from typing import Any

from ragzarr.errors import MissingExtraError


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs the package {module.partition('.')[0]}, which did not import ({error}). "
            f'Install the extra ragzarr[{extra}]: in a checkout, pip install ".[{extra}]".'
        ) from error
