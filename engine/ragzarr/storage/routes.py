"""How botocore reached a bucket, read off a request that worked."""

import re
from typing import Any, NamedTuple
from urllib.parse import quote

# Any other header carries a setting that only botocore would send, such as who pays or a key.
_PLAIN_HEADERS = frozenset(
    {
        *("accept", "accept-encoding", "host", "if-match", "range", "user-agent"),
        *("amz-sdk-invocation-id", "amz-sdk-request", "x-amz-checksum-mode", "x-amzn-trace-id"),
        *("authorization", "x-amz-content-sha256", "x-amz-date", "x-amz-security-token"),
    }
)
_SCOPE = re.compile(r"AWS4-HMAC-SHA256 Credential=\S+/\d{8}/([^/]+)/s3/aws4_request,")


class Route(NamedTuple):
    """Its source had been through the endpoint rules and any redirect to the bucket's region."""

    base: str  # the URL of an object is this, a slash, and its quoted name
    region: str | None  # that requests are signed for; None if they are anonymous
    keys: Any = None  # botocore's frozen credentials

    def url(self, name: str) -> str:
        return f"{self.base}/{quote(name)}"


def route_of(body: Any, name: str) -> Route | None:
    """From the body of aiobotocore's reply to a GET of `name`. None unless it was a plain one."""
    sent = getattr(getattr(body, "raw_stream", body), "request_info", None)
    if sent is None or not _PLAIN_HEADERS.issuperset(map(str.lower, sent.headers)):
        return None
    url, path, signature = str(sent.url), f"/{quote(name)}", sent.headers.get("Authorization")
    scope = _SCOPE.match(signature or "")
    if not url.endswith(path) or (signature and not scope):
        return None
    return Route(url.removesuffix(path), scope[1] if scope else None)
