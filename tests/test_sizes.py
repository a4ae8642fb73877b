import numpy as np
import pytest

from ragzarr._sizes import format_size, parse_size
from ragzarr.errors import ArgumentError


@pytest.mark.parametrize(
    ("value", "size"),
    [
        (0, 0),
        (np.int64(12), 12),
        (2e9, 2_000_000_000),
        (10**400, 10**400),
        ("4096", 4096),
        ("17 B", 17),
        ("256MB", 256_000_000),
        (" 256 mb ", 256_000_000),
        ("1.5 GiB", 3 << 29),
        ("8Mi", 8 << 20),
        ("2g", 2_000_000_000),
        ("4.35kB", 4350),
        (".5KiB", 512),
        ("1e6", 1_000_000),
    ],
    ids=lambda value: str(value)[:12],
)
def test_parse(value, size):
    assert parse_size(value, "max_mem") == size


@pytest.mark.parametrize(
    "value",
    ["", "MB", "-1MB", "1,5GB", "3 iB", "1e999999", "12 apples", -1, True, None, np.nan, np.inf],
)
def test_a_bad_size_names_its_option(value):
    with pytest.raises(ArgumentError, match="max_mem must be"):
        parse_size(value, "max_mem")


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (0, "0 B"),
        (999, "999 B"),
        (1500, "1.50 kB"),
        (9999, "10.0 kB"),
        (999_999, "1.00 MB"),
        (256 << 20, "268 MB"),
        (10**19, "10000 PB"),
    ],
)
def test_format(size, text):
    assert format_size(size) == text
