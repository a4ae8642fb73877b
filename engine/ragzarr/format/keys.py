"""Every key in a dataset is built here, and every name that becomes part of one is checked."""

import os
import re
import unicodedata
from collections.abc import Iterable

from ragzarr.errors import SchemaError
from ragzarr.format.types import ShardKey

ROOT = "zarr.json"
PRIVATE = "_ragzarr"
LOG = f"{PRIVATE}/log"
STAGED = f"{PRIVATE}/staged"
TEMPORARY = f"{PRIVATE}/tmp"
LOCK = f"{PRIVATE}/lock"

DATA, SHAPES, PRESENT = "data", "shapes", "present"

MAX_DEPTH = 32
MAX_NAME_BYTES = 512  # leaves room in S3's 1,024 for a prefix and a shard's coordinates

_SHARD = re.compile(r"c(\.(0|[1-9][0-9]*))+")
_UNSAFE = re.compile(r"[\\\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def new_id() -> str:
    return os.urandom(16).hex()


def check_id(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{32}", text):
        raise ValueError(f"{text!r} is not an id")
    return text


def document(node: str) -> str:
    return f"{node}/{ROOT}"


def shard(array: str, key: ShardKey) -> str:
    return f"{array}/c.{'.'.join(map(str, key))}"


def parse_shard(array: str, key: str) -> ShardKey | None:
    """The place of the shard at `key`, or None if that is not a shard of `array`."""
    folder, _, name = key.rpartition("/")
    if folder != array or not _SHARD.fullmatch(name):
        return None
    return tuple(map(int, name.split(".")[1:]))


def record(version: int) -> str:
    return f"{LOG}/{version:012d}"


def parse_record(key: str) -> int | None:
    return int(key[-12:]) if re.fullmatch(LOG + r"/[0-9]{12}", key) else None


def staged(commit: str, tag: str, key: ShardKey) -> str:
    """`tag` tells apart the arrays of a commit, and the attempts at one shard."""
    return f"{STAGED}/{commit}/{tag}.{'.'.join(map(str, key))}"


def parse_staged(key: str) -> str | None:
    """The id that staged `key`."""
    match = re.fullmatch(STAGED + r"/([0-9a-f]{32})/.+", key)
    return match[1] if match else None


def temporary() -> str:
    return f"{TEMPORARY}/{new_id()}"


def inside(name: str, group: str) -> bool:
    """Whether it is that tensor, or lies in that field or group."""
    return f"{name}/".startswith(f"{group}/")


def parents(name: str) -> list[str]:
    """The groups above `name`, outermost first, without the root."""
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts))]


def check_name(name: object) -> str:
    if not isinstance(name, str):
        raise SchemaError(f"A tensor's name must be text, not {name!r}.")
    if problem := _problem_with(name):
        raise SchemaError(f"{name[:80]!r} cannot name a tensor: {problem}. Choose another name.")
    return str(name)


def _problem_with(name: str) -> str | None:
    parts = name.split("/")
    if _UNSAFE.search(name):
        return "it has a backslash, a control character or a lone surrogate"
    if len(parts) > MAX_DEPTH:
        return f"it is nested more than {MAX_DEPTH} deep"
    if len(name.encode()) > MAX_NAME_BYTES or any(len(part.encode()) > 255 for part in parts):
        return f"it is over {MAX_NAME_BYTES} bytes, or a part of it is over 255"
    if any(not part.strip(". ") for part in parts):
        return "a part of it is empty, or only dots and spaces"
    if any(part.startswith("__") or _folded(part) == ROOT for part in parts):
        return 'Zarr reserves "zarr.json" and names that start with "__"'
    return f'"{PRIVATE}" holds the commit log' if _folded(parts[0]) == PRIVATE else None


def _folded(name: str) -> str:
    """Equal for two names that some file system takes for the same."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


def check_names(names: Iterable[str]) -> None:
    """Refuse names that are unsafe, equal ignoring case, or one inside another."""
    nodes: dict[str, tuple[str, str]] = {}  # folded path -> (its spelling, a tensor that uses it)
    for name in names:
        for path in (*parents(check_name(name)), name):
            if _folded(path) not in nodes:
                nodes[_folded(path)] = (path, name)
                continue
            spelling, other = nodes[_folded(path)]
            if other == name:
                raise SchemaError(f'There is already a tensor named "{name}".')
            if spelling != path:
                raise SchemaError(
                    f'"{name}" and "{other}" differ only in case or Unicode form. Rename one.'
                )
            if path in (name, other):
                raise SchemaError(f'One of "{name}" and "{other}" lies in the other. Rename one.')
