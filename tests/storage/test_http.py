"""Reading from servers of static files, good and poor."""

import multiprocessing
import ssl

import pytest
import trustme

import ragzarr as rz
from tests.support import web
from tests.support.checks import noise, same

NAME = "价 #1?%41"


@pytest.fixture
def samples(local, rng):
    made = [noise(rng, (5,), "int16") for _ in range(60)]
    with local.create({NAME: rz.Tensor((None,), "int16", shard_rows=32)}) as ds:
        ds.extend({NAME: made})
    return made


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("etags", [True, False])
def test_any_server_gives_the_right_rows(local, samples, tmp_path, etags, ranges):
    with web.serve(web.files(local.url, etags=etags, ranges=ranges)) as server:
        ds = rz.open(server.url, cache=tmp_path / "cache")
        same(ds[NAME, :], samples)
        assert rz.verify(server.url) == []
        with local.open("r+") as writer:
            # The shard keeps its size, and rows 1 to 30 slide into each other's places.
            writer[NAME, [0, 31]] = [[], [1] * 21]
        same(ds[NAME, [3, 2]], [samples[3], samples[2]])
        ds.refresh()
        assert ds[NAME, 0].size == 0


def test_one_sample_is_one_request(local, samples):
    with web.serve(web.files(local.url)) as server:
        ds = rz.open(server.url)
        assert len(server.since()) == 2
        ds[NAME, 0]
        server.since()
        same(ds[NAME, 9], samples[9])
        assert len(server.since()) == 1


def test_https_with_a_signed_url(local, samples):
    authority = trustme.CA()
    theirs, ours = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(theirs)
    authority.configure_trust(ours)
    with web.serve(web.files(local.url), theirs) as server:
        url = server.url.replace("//", "//me:secret@") + "/?signature=secret"
        ds = rz.open(url, storage_options={"ssl": ours})
        same(ds[NAME, :], samples)
        assert all(each.path.endswith("?signature=secret") for each in server.since())
        server.intercept = lambda request: (403, {}, b"")
        with pytest.raises(rz.StorageError, match="denied") as caught:
            ds[NAME, 0]
    assert "secret" not in repr(ds) + str(caught.value)


def test_it_is_read_only(local, samples):
    with web.serve(web.files(local.url)) as server:
        for call in (
            rz.delete,
            rz.vacuum,
            lambda url: rz.open(url, "r+"),
            lambda url: rz.create(url, {}),
        ):
            with pytest.raises(rz.ReadOnlyError):
                call(server.url)
        with pytest.raises(rz.NotFoundError):
            rz.open(f"{server.url}/elsewhere")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_reads_after_the_parent_has(local, samples, tmp_path, method):
    with web.serve(web.files(local.url)) as server:
        ds = rz.open(server.url, cache=tmp_path / "cache")
        ds[NAME, 0]
        worker = multiprocessing.get_context(method).Process(target=check, args=(ds, samples))
        worker.start()
        worker.join(120)
        assert worker.exitcode == 0


def check(ds, samples):
    same(ds[NAME, :], samples)
