"""What each operation costs on a bucket, counted at the server; and what happens when it fails."""

import itertools
import json
import multiprocessing
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

import ragzarr as rz
from ragzarr.storage import remote
from tests.support import servers, web
from tests.support.checks import noise, same

SIZE = 40_000
SCHEMA = {"x": rz.Tensor((None,), "uint8", shard_rows=32)}


@pytest.fixture
def watched(bucket):
    """The bucket by way of a relay, and the relay."""
    with web.serve(web.relay(bucket.options["endpoint_url"])) as server:
        yield replace(bucket, options={**bucket.options, "endpoint_url": server.url}), server


@pytest.fixture
def samples(bucket, rng):
    made = [noise(rng, (SIZE - row,), "uint8") for row in range(64)]
    with bucket.create(SCHEMA) as ds:
        ds.extend({"x": made})
    return made


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr(remote, "_FIRST_WAIT", 0.001)


def sample_bytes(requests):
    return sum(each.received for each in requests if each.method == "GET" and "c." in each.path)


def test_opening_takes_at_most_three_requests(bucket, watched):
    place, server = watched
    with bucket.create({f"t{number}": "int8" for number in range(6)}, length=10**9) as ds:
        for number in range(4):
            ds.attrs["n"] = number
            ds.commit()
    place.open()
    assert [each.lists for each in server.since()] == [False] * 2

    root = lambda request: request.method != "GET" and b'"ragzarr":' in request.body  # noqa: E731
    server.intercept = lambda request: (400, {}, b"") if root(request) else None
    ds = place.open("r+")
    ds.attrs["n"] = "unpublished"
    with pytest.raises(rz.StorageError, match="is committed"):
        ds.commit()
    server.since()
    assert place.open().attrs["n"] == "unpublished"
    assert [each.lists for each in server.since()] == [False] * 3


def test_what_reads_cost(watched, samples):
    place, server = watched
    x = place.open()["x"]
    x[[0, 32]]
    server.since()

    same(x[7], samples[7])
    (request,) = server.since()
    assert SIZE - 7 < request.received < SIZE + 64

    same(x[[11, 9, 10, 40]], [samples[row] for row in (11, 9, 10, 40)])
    assert len(server.since()) == 2

    same(x[:], samples)
    assert len(server.since()) == 2

    rows = list(range(0, 64, 16))
    all_arrived = threading.Barrier(len(rows), timeout=30)
    server.intercept = lambda request: all_arrived.wait() < 0
    same(x[rows], samples[::16])
    assert len(server.since()) == len(rows)


def test_a_bulk_write_uploads_each_byte_once(watched, rng):
    place, server = watched
    ds = place.create(SCHEMA)
    server.since()
    ds.extend({"x": list(noise(rng, (32, SIZE), "uint8"))})
    assert [each.method != "GET" for each in server.since()] == [True]  # one shard, one upload
    ds.extend({"x": each} for each in noise(rng, (70, SIZE), "uint8"))
    ds.close()
    requests = server.since()
    assert 70 * SIZE < sum(len(each.body) for each in requests) < 70 * SIZE * 1.01
    assert sum(each.received for each in requests) < SIZE


def read_epoch(ds, seed):
    order = sorted(range(len(ds)), key=lambda row: hash((row, seed)))
    found = [each for at in range(0, len(ds), 8) for each in ds["x", order[at : at + 8]]]
    return [each for _, each in sorted(zip(order, found, strict=True))]


def test_a_second_epoch_comes_from_the_cache(bucket, watched, samples, tmp_path):
    place, server = watched
    same(read_epoch(place.open(cache=tmp_path), 1), samples)
    assert 64 * SIZE * 0.99 < sample_bytes(server.since()) < 64 * SIZE * 1.01
    same(read_epoch(place.open(cache=tmp_path), 2), samples)
    same(place.open(cache=tmp_path)["x", :], samples)
    fetched = [each for each in server.since() if "Range" in each.headers]
    assert fetched == []

    with bucket.open("r+") as ds:
        ds["x", 5] = samples[5] = samples[5][::-1].copy()
    same(place.open(cache=tmp_path)["x", :], samples)


def fill_cache(ds, seed):
    read_epoch(ds, seed)


def test_processes_share_a_cache(new_place, rng, tmp_path):
    place, made = new_place("minio"), list(noise(rng, (64, SIZE), "uint8"))
    with place.create(SCHEMA) as ds:
        ds.extend({"x": made})
    with web.serve(web.relay(place.options["endpoint_url"])) as server:
        ds = rz.open(place.url, storage_options={"endpoint_url": server.url}, cache=tmp_path)
        context = multiprocessing.get_context("spawn")
        children = [context.Process(target=fill_cache, args=(ds, seed)) for seed in range(2)]
        for child in children:
            child.start()
        for child in children:
            child.join()
            assert child.exitcode == 0
        server.since()
        same(read_epoch(ds, 3), made)
        assert sample_bytes(server.since()) == 0


def test_the_cache_is_bounded_and_may_be_damaged(bucket, samples, tmp_path):
    same(read_epoch(bucket.open(cache=tmp_path, cache_size="1MB"), 1), samples)
    assert 500_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1_000_000
    file = next(tmp_path.glob("*.sqlite"))
    good = file.read_bytes()
    for damaged in (good[:500_000] + bytes(64) + good[500_064:], good[:9000], b"junk" * 999):
        file.write_bytes(damaged)
        same(bucket.open(cache=tmp_path)["x", :], samples)
    with pytest.raises(rz.StorageError, match="cache"):
        bucket.open(cache=Path(__file__))


@pytest.mark.parametrize("fault", [(503, {}, b""), "hang up", "reply lost"], ids=str)
def test_passing_faults_are_retried(bucket, watched, no_waiting, fault):
    place, server = watched
    count = itertools.count()

    def every_third(request):
        if next(count) % 3 or request.path in failed:
            return None
        failed.add(request.path)
        return (server.answer(request) and "hang up") if fault == "reply lost" else fault

    server.intercept, failed = every_third, set()
    with place.create(SCHEMA) as ds:
        ds.extend({"x": [[1], [2, 2]]})
        failed.clear()
    assert [each.tolist() for each in place.open()["x", :]] == [[1], [2, 2]]
    assert bucket.verify() == []


def test_retries_are_bounded(watched, no_waiting):
    place, server = watched
    server.intercept = lambda request: (503, {}, b"")
    with pytest.raises(rz.StorageError, match="503.*6 times"):
        place.open()
    assert len(server.since()) == 6


def test_each_cause_has_its_own_error(bucket, watched, no_waiting, monkeypatch):
    place, server = watched
    with pytest.raises(rz.NotFoundError, match="no ragzarr dataset"):
        place.open()
    missing = replace(place, url=place.url.replace(servers.BUCKET, "absent"))
    for call in (missing.open, lambda: missing.create(SCHEMA)):
        with pytest.raises(rz.NotFoundError, match='bucket "absent" does not exist'):
            call()

    server.intercept = lambda request: (403, {}, b"")
    with pytest.raises(PermissionError, match="denied"):
        place.open()

    closed = {**place.options, "endpoint_url": f"http://127.0.0.1:{servers.free_port()}"}
    with pytest.raises(rz.StorageError, match="could not be reached"):
        replace(place, options=closed).open()

    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.setitem(sys.modules, "gcsfs.core", None)
    with pytest.raises(ImportError, match=r"ragzarr\[(s3|gcs)\]"):
        place.open()


def test_credentials_on_minio(new_place, monkeypatch):
    place = new_place("minio")
    secret = {**place.options, "key": "testkey", "secret": "testsecret"}
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(rz.StorageError, match="No credentials"):
        place.open()
    with rz.create(place.url, SCHEMA, storage_options=secret) as ds:
        ds.append({"x": [1]})
    storage = replace(place, options=secret).storage()
    stored = b"".join(storage.get(entry.key) for entry in storage.list())
    assert b"testsecret" not in stored + repr(ds).encode()
    with pytest.raises(rz.StorageError, match="denied") as caught:
        rz.open(place.url, storage_options={**secret, "secret": "mistaken"})
    assert "mistaken" not in str(caught.value)


def test_reading_needs_no_permission_to_list(minio_options):
    client = servers.s3_client(minio_options["endpoint_url"])
    client.create_bucket(Bucket="public")
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    policy = {"Version": "2012-10-17", "Statement": [rule | {"Resource": "arn:aws:s3:::public/*"}]}
    client.put_bucket_policy(Bucket="public", Policy=json.dumps(policy))
    client.close()
    writer = rz.create("s3://public/ds", SCHEMA, storage_options=minio_options)

    with web.serve(web.relay(minio_options["endpoint_url"])) as server:
        # AWS hides missing keys from those who may not list, whatever MinIO does.
        server.intercept = lambda request: server.answer(request)[0] == 404 and (403, {}, b"")
        options = {"endpoint_url": server.url, "anon": True}
        reader = rz.open("s3://public/ds", storage_options=options)
        writer.append({"x": [1]})
        writer.close()
        reader.refresh()
        assert reader["x", 0].tolist() == [1]
        assert rz.verify("s3://public/ds", storage_options=options) == []
        assert len(reader.history()) == 2
        with (
            pytest.raises(PermissionError),
            rz.open("s3://public/ds", "r+", storage_options=options) as ds,
        ):
            ds.append({"x": [2]})


def test_both_spellings_of_gcs(new_place):
    place = new_place("gcs")
    place.create(SCHEMA, length=3)
    assert len(replace(place, url=place.url.replace("gs:", "gcs:")).open()) == 3
