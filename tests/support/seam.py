"""Wraps the storage seam, to count, fail or pause its calls."""

from contextlib import nullcontext

from ragzarr.errors import StorageError
from ragzarr.storage.base import Storage

WRITES = ("put", "create", "replace", "copy", "remove", "delete")


class Watched(Storage):
    """Calls `hook(number, name, arguments, done)` before and after each call, one at a time."""

    def __init__(self, inner, hook=None, *, locking=True):
        self.inner, self.hook, self.locking = inner, hook, locking
        self.url, self.remote = inner.url, inner.remote
        self.calls = []

    def _call(self, name, *arguments):
        number = len(self.calls)
        self.calls.append((name, *arguments))
        if self.hook:
            self.hook(number, name, arguments, False)
        result = getattr(self.inner, name)(*arguments)
        if name == "list":
            result = iter(list(result))
        if self.hook:
            self.hook(number, name, arguments, True)
        return result

    def named(self, *names):
        return [call for call in self.calls if call[0] in names]

    def gather(self, spans):
        return self.inner.gather(spans)

    def exclusive(self):
        return self.inner.exclusive() if self.locking else nullcontext()

    def map(self, call, items, **_):
        return [call(item) for item in items]


for _name in (*WRITES, "get", "open", "token", "list", "sync"):
    setattr(Watched, _name, lambda self, *arguments, _name=_name: self._call(_name, *arguments))
Watched.__abstractmethods__ = frozenset()


class Died(BaseException):
    """The process is gone: no handler runs, and no later call reaches storage."""


def failing(at, *, after, dies):
    """A hook that fails call number `at`, before its effect or after it."""
    dead = False

    def hook(number, name, arguments, done):
        nonlocal dead
        if dead or (number, done) == (at, after):
            dead = dies
            raise Died if dies else StorageError(f"injected into {name}")

    return hook
