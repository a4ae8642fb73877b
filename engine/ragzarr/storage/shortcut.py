"""Reads ranges of S3 objects without botocore, whose work on a request costs more than sending it.

A transport repeats a request that botocore has made, for other objects and ranges. Whatever goes
wrong with it, botocore then makes the request, and so decides what the fault means.
"""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from ragzarr.storage import obstores
from ragzarr.storage.obstores import ObstoreTransport
from ragzarr.storage.routes import Route, route_of
from ragzarr.storage.signing import SignedTransport

logger = logging.getLogger(__name__)

Transport: TypeAlias = ObstoreTransport | SignedTransport

_LEASE_SECONDS = 60  # botocore refreshes credentials at least ten minutes before they expire
_REST_SECONDS = 60  # for a kind of transport that fails before it has ever worked


class Shortcut:
    """Which transport one client uses in one process, if any. Races between threads are benign."""

    def __init__(self) -> None:
        self.transport: Transport | None = None
        self._taught: tuple[Any, Route] | None = None  # by which client, and what
        self._due = math.inf
        self._proven: set[type] = set()
        self._resting: dict[type, float] = {}  # until when

    def learn(self, client: Any, body: Any, name: str) -> None:
        """From the body of the client's reply to a GET of `name`."""
        if self._due == math.inf and (route := route_of(body, name)):
            self._taught, self._due = (client, route), 0.0

    @property
    def due(self) -> bool:
        """Whether to `renew` before the next request."""
        return self._due <= time.monotonic()

    async def renew(self) -> None:
        """Choose a transport, and give it the client's present credentials."""
        assert self._taught is not None
        try:
            self.transport = await self._choose(*self._taught)
        except AttributeError as error:  # transports rely on names that botocore keeps private
            logger.debug("No transport fits this version of botocore: %s", error)
            self.transport = None
        self._due = time.monotonic() + _LEASE_SECONDS

    async def _choose(self, client: Any, route: Route) -> Transport | None:
        if route.region is not None:
            credentials = client._request_signer._credentials
            route = route._replace(keys=await credentials.get_frozen_credentials())
        kinds: list[type[Transport]] = [SignedTransport]
        if obstores.suits(client, route):
            kinds.insert(0, ObstoreTransport)
        now = time.monotonic()
        ready = (kind(client, route) for kind in kinds if self._resting.get(kind, 0) <= now)
        return next(ready, None)

    @contextmanager
    def trying(self, transport: Transport) -> Iterator[None]:
        """Swallows a failure. No transport is then used until botocore has got through."""
        kind = type(transport)
        try:
            yield
        except Exception as error:  # noqa: BLE001
            # Not the message: a server's may quote the request, with its session token.
            logger.debug("%s left a request to botocore: %s", kind.__name__, type(error).__name__)
            if transport is self.transport:
                self.transport, self._due = None, math.inf
                if kind not in self._proven:
                    self._resting[kind] = time.monotonic() + _REST_SECONDS
        else:
            self._proven.add(kind)
