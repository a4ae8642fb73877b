"""Sizes in bytes, read from options and written for people."""

import math
import numbers
import re

from ragzarr.errors import ArgumentError

_PREFIXES = "kmgtp"
_SIZE = re.compile(
    r"(?P<number>[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:e(?P<exponent>[+-]?[0-9]{1,2}))?"
    rf" *(?:(?P<prefix>[{_PREFIXES}])(?P<binary>i)?)?b?",
    re.IGNORECASE | re.ASCII,
)


def parse_size(value: object, name: str) -> int:
    """The bytes in `value`, a number or text such as "256MB" or "1.5 GiB", rounded down.

    kB, MB, GB, TB and PB are powers of 1000, and KiB to PiB powers of 1024. Case does not matter
    and the B may be left out. `name` is the option's name, for the error.
    """
    size: int | None = None
    if isinstance(value, str):
        size = _from_text(value)
    elif isinstance(value, numbers.Integral) and not isinstance(value, bool):
        size = int(value)
    elif isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
        size = math.floor(float(value))
    if size is None or size < 0:
        raise ArgumentError(
            f'{name} must be a number of bytes, 0 or more, or text such as "256MB" or "1.5 GiB", '
            f"not {value!r}."
        )
    return size


def _from_text(text: str) -> int | None:
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        return None
    from fractions import Fraction  # 4.35 * 100 is 434.99999999999994 in floating point

    size = Fraction(match["number"]) * Fraction(10) ** int(match["exponent"] or 0)
    if match["prefix"]:
        size *= (1024 if match["binary"] else 1000) ** (
            _PREFIXES.index(match["prefix"].lower()) + 1
        )
    return math.floor(size)


def format_size(n: float) -> str:
    """`n` bytes to about three digits, in powers of 1000: "999 B", "1.50 kB", "268 MB"."""
    if abs(n) < 999.5:
        return f"{n:.0f} B"
    for unit in ("kB", "MB", "GB", "TB", "PB"):  # noqa: B007 (used after the loop)
        n /= 1000
        if abs(n) < 999.5:
            break
    decimals = 2 if abs(n) < 9.995 else 1 if abs(n) < 99.95 else 0
    return f"{n:.{decimals}f} {unit}"
