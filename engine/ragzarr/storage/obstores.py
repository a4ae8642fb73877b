"""obstore as a transport for ranges of S3 objects. It does HTTP and TLS outside the GIL."""

import importlib.util
import os
import re
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import cache, lru_cache
from typing import Any

from ragzarr import _forking
from ragzarr.errors import ArgumentError
from ragzarr.storage.remote import CONNECTIONS
from ragzarr.storage.replies import RangeBody, Reply
from ragzarr.storage.routes import Route

_WHOLE = 2**21  # a longer body is copied out as it arrives, so that it is never held twice
_PIECE = 2**18
_FORKED_WITHOUT_EXEC = 0x40  # among Linux's flags of a process

# obstore would obey these variables, botocore does not, and no argument cancels them.
_ITS_OWN = re.compile(r"AWS_(PROXY_|SSE_|SERVER_SIDE_|ROOT_CERT|HTTP2_)")

_making = threading.Lock()


def suits(client: Any, route: Route) -> bool:
    """Whether obstore is installed and wanted, and would connect as the client does."""
    if not _wanted() or _forked():
        return False
    config, session = client.meta.config, client._endpoint.http_session
    special = (
        (route.base.startswith("https:") and (session._verify is not True or config.client_cert))
        or config.proxies
        or urllib.request.getproxies().keys() - {"no"}
        or config.max_pool_connections < CONNECTIONS
        or any(map(_ITS_OWN.match, os.environ))
    )
    return not special and importlib.util.find_spec("obstore") is not None


def _wanted() -> bool:
    given = os.environ.get("RAGZARR_OBSTORE", "").strip()
    if given not in ("", "0", "1"):
        raise ArgumentError(f"RAGZARR_OBSTORE must be 0 or 1, not {given!r:.40}.")
    return given != "0"


def _forked() -> bool:
    """obstore's threads do not survive a fork, and a request then waits for them for ever."""
    if _forking.generation:
        return True
    # The parent may have used obstore and never have imported ragzarr.
    with suppress(OSError), open("/proc/self/stat", "rb") as file:
        return bool(int(file.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    return False


class ObstoreTransport:
    def __init__(self, client: Any, route: Route) -> None:
        config = client.meta.config
        self._settings = route, config.connect_timeout, config.read_timeout
        self._store: Any = None

    def get(self, name: str, start: int, stop: int, token: str) -> Reply | None:
        """None if the object has another version.

        Blocks, which in one of `threads()` is quicker than obstore's coroutines are.
        """
        from obstore.exceptions import PreconditionError

        if self._store is None:
            with _making:
                self._store = _store(*self._settings)
        try:
            result = self._store.get(name, options={"range": (start, stop), "if_match": token})
        except PreconditionError:
            return None
        meta, (start, stop) = result.meta, result.range
        if stop - start <= _WHOLE:
            return Reply(memoryview(result.bytes()), start, meta["size"], meta["e_tag"])
        body = RangeBody(start, stop)
        for piece in result.stream(_PIECE):
            body.add(piece)
        return body.reply(meta["size"], meta["e_tag"])


@cache
def threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CONNECTIONS, "ragzarr-obstore")


@lru_cache(16)  # so handles share connections, and a forked child never drops its parent's
def _store(route: Route, connect: float | None, read: float | None) -> Any:
    from obstore.store import S3Store

    keys = route.keys

    def credentials() -> Any:
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": None,
        }

    never = timedelta(days=365)
    # obstore takes whatever is not given here from the environment.
    return S3Store(
        "unused",
        endpoint=route.base,
        aws_endpoint_url_s3=route.base,
        virtual_hosted_style_request=True,  # which adds nothing to the endpoint
        region=route.region or "us-east-1",
        credential_provider=credentials,  # rules out its own search, even when it does not sign
        skip_signature=keys is None,
        request_payer=False,
        s3_express=False,
        retry_config={"max_retries": 0},
        client_options={
            "allow_http": route.base.startswith("http:"),
            "allow_invalid_certificates": False,
            "connect_timeout": timedelta(seconds=connect) if connect else never,
            "read_timeout": timedelta(seconds=read) if read else never,
            "timeout": never,
        },
    )
