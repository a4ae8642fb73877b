"""`ds.attrs`."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from ragzarr.dataset.session import Session
from ragzarr.dataset.transaction import Transaction
from ragzarr.errors import DTypeError, SchemaError
from ragzarr.format import strictjson
from ragzarr.format.documents import RESERVED_ATTR

_MAX_BYTES = 16 * 2**20


class Attrs(MutableMapping[str, Any]):
    """JSON values, committed with the data. Reading gives a copy: assign it back to change it."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def __getitem__(self, key: str) -> Any:
        return strictjson.plain(self._session.view.attrs[key])

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._session.view.attrs))

    def __len__(self) -> int:
        return len(self._session.view.attrs)

    def __setitem__(self, key: str, value: Any) -> None:
        self._session.write(_set, {key: value})

    def update(self, *others: Any, **values: Any) -> None:
        """Sets all of them, or none if one is refused."""
        self._session.write(_set, dict(*others, **values))

    def __delitem__(self, key: str) -> None:
        self._session.write(_delete, key)

    def __repr__(self) -> str:
        return repr(dict(self))


def _set(transaction: Transaction, values: dict[Any, Any]) -> None:
    checked = {}
    for key, value in values.items():
        if not isinstance(key, str) or key == RESERVED_ATTR:
            raise SchemaError(f'An attribute is named by any text but "{RESERVED_ATTR}": {key!r}.')
        try:
            checked[strictjson.plain(key)] = strictjson.plain(value)
        except ValueError as error:
            raise DTypeError(f"The attribute {key!r} is not JSON: {error}.") from None
        if len(strictjson.dumps(checked[key])) > _MAX_BYTES:
            raise DTypeError(f"The attribute {key!r} is over 16 MiB. Store it in a tensor.")
    transaction.attrs.update(checked)
    transaction.changed |= bool(checked)


def _delete(transaction: Transaction, key: str) -> None:
    del transaction.attrs[key]
    transaction.changed = True
