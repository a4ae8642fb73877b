"""Ranges of S3 objects that go round botocore: which do, and that nothing else tells them apart."""

import logging
import multiprocessing
import pickle
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from aiobotocore.credentials import AioRefreshableCredentials
from aiobotocore.session import AioSession

import ragzarr as rz
from ragzarr.storage import remote, shortcut
from ragzarr.storage.base import ChangedError
from ragzarr.storage.locate import connect
from tests.storage.test_conformance import AWKWARD
from tests.support import servers, web
from tests.support.checks import noise, same

CONTENT = bytes(range(251)) * 12_000
FILE = f"/{servers.BUCKET}/data/a"


def sender(request):
    if "Amz-Sdk-Invocation-Id" in request.headers:
        return "botocore"
    return "signed" if "botocore" in request.headers["User-Agent"].lower() else "obstore"


def senders(server):
    return [sender(each) for each in server.since()]


def read(blob, start=5, length=100):
    assert bytes(blob.read(start, length)) == CONTENT[start : start + length]


def opened(server, name="a", url=f"s3://{servers.BUCKET}/data", **options):
    blob, _ = connect(url, {"endpoint_url": server.url, **options}).open(name, 1)
    server.since()
    return blob


@pytest.fixture
def files(tmp_path):
    """Answers as a bucket would, but accepts any signature."""
    path = tmp_path / FILE.lstrip("/")
    path.parent.mkdir(parents=True)
    path.write_bytes(CONTENT[:1000])
    return web.files(tmp_path)


@pytest.fixture
def server(files, monkeypatch):
    monkeypatch.setattr(remote, "_FIRST_WAIT", 0.001)
    with web.serve(files) as server:
        yield server


@pytest.fixture
def minio(new_place):
    """A place on a server that checks signatures, and a relay to it."""
    place = new_place("minio")
    place.storage().put("a", [CONTENT])
    with web.serve(web.relay(place.options["endpoint_url"])) as server:
        yield place, server


def test_ranges_are_signed_and_tied_to_their_version(transport, minio):
    place, server = minio
    place.storage().put(AWKWARD, [CONTENT])
    blob = opened(server, AWKWARD, place.url)
    read(blob)
    read(blob, 7, len(CONTENT) - 7)
    requests = server.since()
    assert [sender(each) for each in requests] == [transport] * 2
    assert {each.headers.get("If-Match") for each in requests} == {blob.token}

    place.storage().put(AWKWARD, [CONTENT[::-1]])
    with pytest.raises(ChangedError):
        read(blob)


def test_a_replaced_object_is_not_held_against_the_transport(transport, server, tmp_path):
    blob = opened(server)
    (tmp_path / FILE.lstrip("/")).write_bytes(CONTENT[:999])
    with pytest.raises(ChangedError):
        read(blob)
    blob, _ = blob.storage.open("a", 1)
    server.since()
    read(blob)
    assert senders(server) == [transport]


def test_a_server_that_ignores_the_condition_is_noticed(transport, server, files):
    blob = opened(server)
    server.intercept = lambda request: (206, files(request)[1] | {"ETag": '"new"'}, bytes(100))
    with pytest.raises(ChangedError):
        read(blob)
    assert senders(server)[0] == transport


FAULTS = {
    "503": lambda answer: (503, {}, b""),
    "hang up": lambda answer: "hang up",
    "short": lambda answer: (*answer[:2], answer[2][:-1]),
    "cut off": lambda answer: (
        206,
        answer[1] | {"Content-Length": "100", "Connection": "close"},
        b"",
    ),
    "other range": lambda answer: (
        206,
        answer[1] | {"Content-Range": "bytes 6-105/1000"},
        answer[2],
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_botocore_makes_up_for_a_fault(transport, server, files, fault):
    blob = opened(server)
    read(blob)
    server.since()
    server.intercept = lambda request: (
        sender(request) == transport and FAULTS[fault](files(request))
    )
    read(blob)
    *failed, last = senders(server)  # after a hang-up, aiohttp itself tries once more
    assert (set(failed), last) == ({transport}, "botocore")
    server.intercept = lambda request: None
    read(blob)
    assert senders(server) == [transport]


@pytest.mark.parametrize(
    ("status", "error", "attempts"), [(403, PermissionError, 1), (503, rz.StorageError, 6)]
)
def test_a_lasting_fault_gives_the_usual_error(transport, server, caplog, status, error, attempts):
    blob = opened(server, secret="a-secret", key="a-key", token="a-token")
    server.intercept = lambda request: (status, {}, repr(request.headers).encode())
    with caplog.at_level(logging.DEBUG, "ragzarr"), pytest.raises(error, match=str(status)) as seen:
        read(blob)
    assert senders(server) == [transport] + ["botocore"] * attempts
    assert "left a request" in caplog.text
    assert not any(word in caplog.text + str(seen.value) for word in ("a-secret", "a-token"))


def test_a_transport_that_never_works_is_left_alone(choose_transport, server):
    choose_transport("obstore")
    blob = opened(server)
    server.intercept = lambda request: sender(request) != "botocore" and (400, {}, b"")
    for _ in range(4):
        read(blob)
    assert senders(server) == ["obstore", "botocore", "signed", *["botocore"] * 3]


def test_settings_come_from_botocore_and_not_the_environment(transport, server, monkeypatch):
    with web.serve(lambda request: (500, {}, b"")) as elsewhere:
        for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT", "AWS_METADATA_ENDPOINT"):
            monkeypatch.setenv(name, elsewhere.url)
        for name in ("AWS_SKIP_SIGNATURE", "AWS_REQUEST_PAYER", "AWS_S3_EXPRESS"):
            monkeypatch.setenv(name, "true")
        monkeypatch.setenv("AWS_SESSION_TOKEN", "stray")
        region = {"region_name": "eu-west-3"}
        read(opened(server, key="given", secret="too", client_kwargs=region))
        (signed,) = server.since()
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        monkeypatch.delenv("AWS_SKIP_SIGNATURE")
        read(opened(server, anon=True))
        (anonymous,) = server.since()
        assert elsewhere.since() == []
    assert "Credential=given/" in signed.headers.get("Authorization")
    assert "/eu-west-3/s3/" in signed.headers.get("Authorization")
    assert anonymous.headers.get("Authorization") is None
    for request in (signed, anonymous):
        assert (sender(request), request.path) == (transport, FILE)
        assert request.headers.get("X-Amz-Security-Token") is None
        assert request.headers.get("X-Amz-Request-Payer") is None


def test_a_redirect_to_the_buckets_region_is_remembered(transport, server):
    moved = (
        301,
        {"x-amz-bucket-region": "ap-south-1"},
        b"<Error><Code>PermanentRedirect</Code></Error>",
    )
    server.intercept = lambda request: (
        "ap-south-1" not in request.headers.get("Authorization") and moved
    )
    read(opened(server))
    assert senders(server) == [transport]


def test_credentials_are_refreshed(transport, server, monkeypatch):
    monkeypatch.setattr(shortcut, "_LEASE_SECONDS", 0)
    current = {"access_key": "key", "secret_key": "secret", "token": "first"}

    async def refresh():
        return {**current, "expiry_time": (datetime.now(UTC) + timedelta(minutes=1)).isoformat()}

    session = AioSession()
    session._credentials = AioRefreshableCredentials(
        "", "", "", datetime.now(UTC), refresh, method="test"
    )
    blob = opened(server, session=session)
    for current["token"] in ("second", "third"):
        read(blob)
        (request,) = server.since()
        assert sender(request) == transport
        assert request.headers.get("X-Amz-Security-Token") == current["token"]


CUSTOMER_KEY = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": "k" * 32}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"requester_pays": True}, "botocore"),
        ({"s3_additional_kwargs": CUSTOMER_KEY}, "botocore"),
        ({"s3_additional_kwargs": {"ExpectedBucketOwner": "1"}}, "botocore"),
        ({"config_kwargs": {"signature_version": "s3"}}, "botocore"),
        ({"config_kwargs": {"max_pool_connections": 4}}, "signed"),
        ({"s3_additional_kwargs": {"ServerSideEncryption": "AES256"}}, "obstore"),
    ],
)
def test_no_option_is_dropped(choose_transport, server, options, expected):
    choose_transport("obstore")
    read(opened(server, **options))
    assert senders(server) == [expected]


@pytest.mark.parametrize("style", ["path", "virtual"])
def test_a_proxy_and_the_addressing_style_are_kept(choose_transport, server, files, style):
    choose_transport("obstore")
    server.intercept = lambda request: files(web.Seen("GET", FILE, request.headers, b""))
    config = {"proxies": {"http": server.url}, "s3": {"addressing_style": style}}
    read(opened(server, endpoint_url="http://localhost:9", config_kwargs=config))
    (request,) = server.since()
    urls = {"path": f"localhost:9{FILE}", "virtual": f"{servers.BUCKET}.localhost:9/data/a"}
    assert (sender(request), request.path) == ("signed", f"http://{urls[style]}")


def test_a_private_certificate_authority_is_kept(choose_transport, files, tmp_path):
    choose_transport("obstore")
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with web.serve(files, tls) as server:
        read(opened(server, client_kwargs={"verify": str(tmp_path / "ca.pem")}))
        assert senders(server) == ["signed"]


def test_without_obstore(choose_transport, server, monkeypatch):
    choose_transport("obstore")
    monkeypatch.setitem(sys.modules, "obstore", None)
    read(opened(server))
    assert senders(server) == ["signed"]


@pytest.mark.parametrize("value", ["off", "false", "2"])
def test_a_misspelt_switch_is_refused(server, monkeypatch, value):
    monkeypatch.setenv("RAGZARR_OBSTORE", value)
    with pytest.raises(ValueError, match=f"RAGZARR_OBSTORE must be 0 or 1, not '{value}'"):
        read(opened(server))


def test_a_botocore_with_other_internals_makes_the_requests(transport, server):
    blob = opened(server)
    (taught,) = blob.storage._shortcuts.values()
    taught._taught = object(), taught._taught[1]
    read_twice(blob)
    assert senders(server) == ["botocore"] * 2


def test_a_shard_replaced_during_a_read_is_read_again(transport, minio, rng):
    place, server = minio
    place = replace(place, url=f"{place.url}/ds")
    old, new = (list(noise(rng, (3, 600_000), "uint8")) for _ in range(2))
    with place.create({"x": rz.Tensor((None,), "uint8")}) as ds:
        ds.extend({"x": old})
    x = replace(place, options={"endpoint_url": server.url}).open()["x"]
    same(x[0], old[0])

    def replace_first(request):
        if request.headers["Range"].startswith("bytes=12"):  # row 2; row 0 is let through
            server.intercept = lambda request: None
            with place.open("r+") as ds:
                ds["x", :] = new

    server.since()
    server.intercept = replace_first
    found = x[[0, 2]]
    same(found[1], new[2])
    same(found[0], new[0] if found[0][:99].tobytes() == new[0][:99].tobytes() else old[0])
    assert senders(server)[0] == transport


def test_threads_and_pickling(transport, server):
    blob, _ = pickle.loads(pickle.dumps(opened(server).storage)).open("a", 1)
    server.since()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda start: read(blob, start), range(32)))
    assert senders(server) == [transport] * 32


def read_twice(blob):
    read(blob)
    read(blob)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_without_obstore(transport, server):
    blob = opened(server)
    read(blob)
    child = multiprocessing.get_context("fork").Process(target=read_twice, args=(blob,))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    read(blob)
    assert senders(server) == [transport, "botocore", "signed", transport]


PROLOGUE = """
import os, signal, sys, threading
def opened():
    from ragzarr.storage.locate import connect
    return connect("s3://bucket/data", {"endpoint_url": sys.argv[1]}).open("a", 1)[0]
"""
FORK_BEFORE_IMPORT = """
from obstore.store import MemoryStore
MemoryStore().put("starts", b"its threads")
if not os.fork():
    signal.alarm(60)
    opened().read(0, 1)
    os._exit(0)
os.wait()
"""
AFTER_THE_MAIN_THREAD = """
blob = opened()
blob.read(0, 1)
threading.Thread(target=lambda: (threading.main_thread().join(), blob.read(0, 1))).start()
"""


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        pytest.param(
            FORK_BEFORE_IMPORT,
            ["botocore", "signed"],
            marks=pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells"),
            id="forked before the import",
        ),
        pytest.param(AFTER_THE_MAIN_THREAD, ["botocore", "obstore", "botocore"], id="at exit"),
    ],
)
def test_where_obstore_has_no_threads(choose_transport, server, script, expected):
    choose_transport("obstore")
    subprocess.run([sys.executable, "-c", PROLOGUE + script, server.url], check=True, timeout=120)
    assert senders(server) == expected
