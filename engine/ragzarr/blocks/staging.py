"""Local targets are built out of sight, and take their name only when they are whole."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterator

from ragzarr.blocks.arrays import reporting
from ragzarr.errors import ArgumentError, ConflictError, ExistsError


def exists_error(name: str) -> ExistsError:
    return ExistsError(f"{name} exists. To replace it, pass overwrite=True (--overwrite).")


def check_folder(path: str, overwrite: bool, belongs: Callable[[str], bool], kind: str) -> None:
    """Refuse a folder that may not be replaced. `belongs` judges each file's relative path."""
    if path == os.path.realpath(os.curdir) or os.path.ismount(path):
        raise ArgumentError(
            f"{path} is the working directory or a mount point, so a finished folder cannot be "
            "moved there. Name a folder inside it."
        )
    if not os.path.exists(path):
        return
    if not os.path.isdir(path):
        raise ExistsError(f"{path} is a file, not {kind}, and is never replaced by one.")
    for folder, folders, files in os.walk(path):
        for name in files + [name for name in folders if os.path.islink(f"{folder}/{name}")]:
            if not belongs(key := os.path.relpath(os.path.join(folder, name), path)):
                raise foreign_error(path, key, kind)
    if os.listdir(path) and not overwrite:
        raise exists_error(path)


def foreign_error(name: str, key: str, kind: str) -> ExistsError:
    return ExistsError(
        f"{name} holds {key}, which is no part of {kind}, so it is never replaced. "
        "Choose another target."
    )


@contextlib.contextmanager
def workshop(path: str) -> Iterator[str]:
    """An empty hidden folder beside `path`, removed afterwards.

    A lock shows that its job is alive. The next job for `path` clears what a killed one left.
    """
    parent, name = os.path.split(path)
    if len(os.fsencode(name)) > 200:
        name = hashlib.sha256(os.fsencode(name)).hexdigest()
    holder = os.path.join(parent, f".{name}.partial")
    with reporting(f"write beside {path}"):
        os.makedirs(holder, exist_ok=True)
        lock = os.open(os.path.join(holder, "lock"), os.O_CREAT | os.O_RDWR, 0o666)
    try:
        _lock(lock, path)
        try:
            # A new name, in case a killed job's workers are still writing.
            folder = os.path.join(holder, uuid.uuid4().hex)
            with reporting(f"write beside {path}"):
                _clear(holder)
                os.mkdir(folder)
            yield folder
        finally:
            _clear(holder)
            with contextlib.suppress(OSError):
                os.remove(os.path.join(holder, "lock"))
    finally:
        os.close(lock)
        with contextlib.suppress(OSError):
            os.rmdir(holder)


def _lock(fd: int, path: str) -> None:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        taken = not os.fstat(fd).st_nlink  # its owner was just finishing
    except BlockingIOError:
        taken = True
    except OSError:  # some cluster file systems have no locks
        taken = False
    if taken:
        raise ConflictError(f"Another job is writing {path}.")


def _clear(holder: str) -> None:
    for name in os.listdir(holder):
        if name != "lock":
            shutil.rmtree(os.path.join(holder, name), ignore_errors=True)


@contextlib.contextmanager
def staged(path: str, check: Callable[[], object]) -> Iterator[tuple[str, str]]:
    """Give (where to build a file or folder, the workshop), and then move it to `path`.

    `check` raises if what is at `path` by then may not be replaced.
    """
    with workshop(path) as folder:
        new, old = os.path.join(folder, "new"), os.path.join(folder, "old")
        yield new, folder
        with reporting(f"finish {path}"):
            check()
            occupied = bool(os.listdir(path)) if os.path.isdir(path) else os.path.exists(path)
            if occupied:
                sync(new)  # a power cut must not cost both the old data and the new
            try:
                if occupied and os.path.isdir(path):
                    os.rename(path, old)
                os.replace(new, path)
            finally:
                if os.path.exists(old) and not os.path.exists(path):
                    os.rename(old, path)


def sync(path: str) -> None:
    """Put a file, or a folder and all within it, on the disk."""
    if os.path.isdir(path):
        for name in os.listdir(path):
            sync(os.path.join(path, name))
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
