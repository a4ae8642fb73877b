"""Checks of simple options. Each returns the value, or raises an error that names the option."""

from typing import Any

import numpy as np

from ragzarr.errors import ArgumentError


def integer(name: str, value: Any, least: int, most: float = 2**63 - 1) -> int:
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not whole or not least <= value <= most:
        bound = f"from {least} to {most}" if whole and value > most else f"of at least {least}"
        raise ArgumentError(f"{name} must be an integer {bound}, not {value!r:.80}.")
    return int(value)


def positive_or_none(name: str, value: Any) -> int | None:
    return None if value is None else integer(name, value, 1)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentError(f"{name} must be True or False, not {value!r:.80}.")
    return bool(value)


def choice(name: str, value: Any, *options: str) -> str:
    if not isinstance(value, str) or value not in options:
        raise ArgumentError(f"{name} must be one of {options}, not {value!r:.80}.")
    return value
