"""The files that an importer reads: one file, a folder or an archive, at any URL."""

import contextlib
import gzip
import io
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
import weakref
import zipfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any, TypeAlias
from urllib.parse import unquote

from ragzarr.errors import ArgumentError, Error, MissingExtraError, NotFoundError, StorageError
from ragzarr.storage.base import Blob, Storage
from ragzarr.storage.local import LocalStorage
from ragzarr.storage.locate import connect

Path: TypeAlias = str | os.PathLike[str]
Options: TypeAlias = Mapping[str, Any] | None

ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_READ_AHEAD = 2**20


class SourceError(Error, ValueError):
    """What is being imported is damaged, or is not what it should be."""


@contextlib.contextmanager
def blaming(where: str) -> Iterator[None]:
    """Whatever a parser raises becomes a SourceError that names the file."""
    try:
        yield
    except (SourceError, StorageError, MissingExtraError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if type(error) is KeyError:  # whose text is only the key
            cause = f"the entry {cause} is missing"
        raise SourceError(f"{where} cannot be read: {cause.rstrip('. ')}.") from error


class _BlobReader(io.RawIOBase):
    def __init__(self, blob: Blob) -> None:
        self._blob, self._at = blob, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(offset + (0, self._at, self._blob.size)[whence], 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        count = max(min(len(buffer), self._blob.size - self._at), 0)
        if count:
            self._blob.read_into(self._at, memoryview(buffer).cast("B")[:count])
        self._at += count
        return count

    def readall(self) -> bytes:
        return self.read(max(self._blob.size - self._at, 0)) or b""


@dataclass(frozen=True)
class File:
    """Small and picklable, so that a worker can open it."""

    storage: Storage
    key: str
    shown: str  # the folder, as messages give it

    @property
    def where(self) -> str:
        return f"{self.shown}/{self.key}"

    @property
    def path(self) -> str | None:
        """Where it is on the local disk, if it is."""
        return self.storage.where(self.key) if isinstance(self.storage, LocalStorage) else None

    def exists(self) -> bool:
        if self.path:
            return os.path.isfile(self.path)
        return self.storage.open(self.key, 1) is not None

    def open(self) -> IO[bytes]:
        if self.path and self.exists():  # so never a pipe, which would hang
            with blaming(self.where):
                return open(self.path, "rb")
        found = None if self.path else self.storage.open(self.key, 1)
        if found is None:
            raise SourceError(f"{self.where} is missing.")
        return io.BufferedReader(_BlobReader(found[0]), _READ_AHEAD)

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    @contextlib.contextmanager
    def inflated(self) -> Iterator[IO[bytes]]:
        """Open, through gzip if the file is compressed."""
        with self.open() as stream:
            compressed = stream.read(2) == b"\x1f\x8b"
            stream.seek(0)
            yield gzip.GzipFile(fileobj=stream) if compressed else stream  # type: ignore[misc]


@dataclass(eq=False)
class Tree:
    """A folder and its files. For a source that is one file, its folder and only that file."""

    storage: Storage
    shown: str
    keys: list[str] = field(default_factory=list)
    single: bool = False
    url: Path | None = field(default=None, repr=False)  # as given, so maybe with credentials

    @property
    def where(self) -> str:
        return self.file(self.keys[0]).where if self.single else self.shown

    def file(self, key: str) -> File:
        return File(self.storage, key, self.shown)

    def pick(self, suffixes: Collection[str], what: str) -> tuple[list[File], list[str]]:
        """The files of a kind, and the keys of the strays. A file given by name is never stray."""
        ends = tuple(suffixes)
        wanted = {
            key: self.file(key)
            for key in self.keys
            if self.single or (key.lower().endswith(ends) and not is_hidden(key))
        }
        if not wanted:
            raise SourceError(f"{self.shown} holds no {what} ({', '.join(ends)}).")
        return list(wanted.values()), [key for key in self.keys if key not in wanted]

    def inside(self, name: object, named_by: str) -> File:
        """The file that an annotation file or a manifest names, which must lie in this folder."""
        if not isinstance(name, str) or not name or "\0" in name:
            raise SourceError(f"{named_by} has {name!r:.80} where a file's name should be.")
        key = _confined(name)
        file = self.file(key or "")
        root = os.path.join(self.storage.url, "")
        if key is None or (file.path and not os.path.realpath(file.path).startswith(root)):
            raise SourceError(f"{named_by} names {name!r:.200}, which leads outside {self.shown}.")
        return file


def _confined(name: str) -> str | None:
    key = posixpath.normpath(name.replace("\\", "/"))
    return None if re.match(r"/|\.\.?(/|$)|[A-Za-z][A-Za-z0-9+.-]*:/", key) else key


def is_hidden(key: str) -> bool:
    return any(part.startswith(".") or part in ("__MACOSX", "@eaDir") for part in key.split("/"))


def natural(key: str) -> tuple[Any, ...]:
    """A sort key that puts 2.png before 10.png."""
    parts = re.split(r"([0-9]{1,30})", key)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], key


def split_url(url: Path) -> tuple[str, str]:
    """The URL of the folder that holds `url`, and its name in there."""
    connect(url)  # refuses what is not a path or a URL
    text = os.fspath(url)
    match = re.fullmatch(r"([A-Za-z][A-Za-z0-9+:-]*://)(.*)", text, re.DOTALL)
    if match is None or match[1].lower() in ("file://", "local://"):
        return os.path.split(os.path.abspath(os.path.expanduser(match[2] if match else text)))
    web = match[1].lower().startswith("http")
    rest, mark, query = match[2].partition("?") if web else (match[2], "", "")
    folder, _, name = rest.rstrip("/").rpartition("/")
    if not folder and match[1].lower() != "memory://":
        return text, ""
    return f"{match[1]}{folder}{mark}{query}", unquote(name) if web else name


def options_for(url: Path, own: Options, other: object, others: Options) -> Options:
    """Its own options, or those of the job's other end, unless that is another kind of store."""

    def scheme(location: object) -> str | None:
        match = re.match(r"(s3|gs|gcs|http)[as]?://", str(location), re.IGNORECASE)
        return match[1].lower().replace("gcs", "gs") if match else None

    if own is not None:
        return own
    return others if scheme(other) in (None, scheme(url)) else None


def folder_at(url: Path, options: Options) -> Tree:
    """Not listed, and it need not exist."""
    storage = connect(url, options)
    return Tree(storage, storage.url, url=url)


def locate(source: Path | Tree, options: Options) -> Tree:
    if isinstance(source, Tree):
        return source
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(f"The source must be a path or a URL, not a {type(source).__name__}.")
    parent, name = split_url(source)
    tree = folder_at(parent, options)
    if name and tree.file(name).exists():
        if name.lower().endswith(ARCHIVES):
            return _unpack(tree.file(name))
        tree.keys, tree.single = [name], True
        return tree
    tree = folder_at(source, options)
    tree.keys = _listing(tree.storage) if tree.storage.writable else []  # HTTP cannot list
    if not tree.keys:
        raise NotFoundError(f"There is no file at {tree.shown}, nor a folder with files in it.")
    return tree


def _listing(storage: Storage) -> list[str]:
    if isinstance(storage, LocalStorage):
        return sorted(_walk(storage.url), key=natural) if os.path.isdir(storage.url) else []
    return sorted((entry.key for entry in storage.list()), key=natural)


def _walk(root: str) -> Iterator[str]:
    """Follows links, as people assemble folders from them, but not one that leads back up."""
    waiting = [("", frozenset([root]))]
    while waiting:
        prefix, above = waiting.pop()
        with blaming(f"{root}/{prefix}"), os.scandir(f"{root}/{prefix}") as entries:
            for entry in entries:
                if not entry.is_dir():
                    yield prefix + entry.name
                elif (real := os.path.realpath(entry.path)) not in above:
                    waiting.append((f"{prefix}{entry.name}/", above | {real}))


def _unpack(archive: File) -> Tree:
    """Into a temporary folder, which lasts as long as the result."""
    root = os.path.realpath(tempfile.mkdtemp(prefix="ragzarr-"))
    tree = Tree(LocalStorage(root), archive.where)
    weakref.finalize(tree, shutil.rmtree, root, ignore_errors=True)
    with blaming(archive.where), archive.open() as stream:
        for name, size, member in _members(archive, stream):
            target = tree.inside(name, archive.where).path or ""
            if size > shutil.disk_usage(root).free:
                raise SourceError(f"{archive.where} does not fit in {root}. Set TMPDIR.")
            os.makedirs(os.path.dirname(target), exist_ok=True)
            with member, open(target, "wb") as out:
                shutil.copyfileobj(member, out)
    top = [name for name in os.listdir(root) if not is_hidden(name)]
    if len(top) == 1 and os.path.isdir(f"{root}/{top[0]}"):
        tree.storage, tree.shown = LocalStorage(f"{root}/{top[0]}"), f"{tree.shown}/{top[0]}"
    tree.keys = _listing(tree.storage)
    return tree


def _members(archive: File, stream: IO[bytes]) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Files only. No link is ever made, so nothing can be written through one."""
    if archive.key.lower().endswith(".zip"):
        with zipfile.ZipFile(stream) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, entry.file_size, zipped.open(entry)
        return
    with tarfile.open(fileobj=stream) as tar:
        for member in tar:
            # A link reads as the member that it names, and fails if the archive has none.
            if not member.isdir() and (content := tar.extractfile(member)):
                yield member.name, member.size, content
