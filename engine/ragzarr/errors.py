"""The errors that ragzarr raises.

Each takes one message, so it survives pickling, and mixes in the builtin that callers expect.
"""


class Error(Exception):
    """The base of every ragzarr error."""


class ShapeError(Error, ValueError):
    """A sample or batch has a shape that its tensor does not admit."""


class DTypeError(Error, TypeError, ValueError):
    """A value cannot be held by its tensor's dtype."""


class SchemaError(Error, ValueError):
    """A schema is not valid, a row does not match it, or this release cannot handle it."""


class NotFoundError(Error, FileNotFoundError):
    """There is no dataset, or no bucket, at a location."""


class ExistsError(Error, FileExistsError):
    """A location already holds something that the call may not replace."""


class ReadOnlyError(Error, PermissionError):
    """A write was asked of a handle or a location that only reads."""


class ConflictError(Error, RuntimeError):
    """Another writer's commit clashes with this handle's work."""


class CorruptionError(Error, OSError):
    """A stored object is damaged or lost."""


class StorageError(Error, OSError):
    """The disk or the object store failed or refused a request."""


class AccessError(StorageError, PermissionError):
    """The credentials are missing, wrong, or do not allow the request."""


class MissingExtraError(Error, ImportError):
    """A feature needs a package that is not installed."""


class ArgumentError(Error, ValueError):
    """An option has a value that makes no sense, or a handle was used after closing."""


class RowError(Error, IndexError):
    """An index selects rows or elements that do not exist."""


class TensorNameError(SchemaError, KeyError):
    """A name is not in the schema, or a row lacks one that is."""

    def __str__(self) -> str:
        # KeyError would show the message in quotes, with escapes.
        return Exception.__str__(self)


class WorkerError(Error, RuntimeError):
    """A worker process kept dying, or raised an error that could not be sent back."""
