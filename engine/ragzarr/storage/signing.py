"""Ranges of S3 objects over aiobotocore's own connections, with one signature for each object."""

from typing import Any

from ragzarr.storage.replies import RefusedError, Reply, receive
from ragzarr.storage.routes import Route


class SignedTransport:
    """S3 accepts a signature for five minutes at the least, so this must not be kept as long."""

    def __init__(self, client: Any, route: Route) -> None:
        self._session, self._route = client._endpoint.http_session, route
        self._agent = client.meta.config.user_agent
        self._signed: dict[str, tuple[str, dict[str, str]]] = {}

    def _sign(self, name: str) -> tuple[str, dict[str, str]]:
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest

        route = self._route
        request = AWSRequest("GET", route.url(name), {"User-Agent": self._agent})
        if route.keys is not None:
            S3SigV4Auth(route.keys, "s3", route.region).add_auth(request)
        return request.url, dict(request.headers)

    async def get(self, name: str, start: int, stop: int, token: str) -> Reply | None:
        """None if the object has another version."""
        from botocore.awsrequest import AWSPreparedRequest

        url, headers = self._signed.get(name) or self._signed.setdefault(name, self._sign(name))
        headers = {**headers, "Range": f"bytes={start}-{stop - 1}", "If-Match": token}
        reply = (await self._session.send(AWSPreparedRequest("GET", url, headers, None, True))).raw
        try:
            if reply.status == 412:
                return None
            if reply.status != 206:
                raise RefusedError(reply.status)
            names = ("Content-Range", "ETag")
            return await receive(reply.content.read, *map(reply.headers.get, names))
        finally:
            reply.close()
