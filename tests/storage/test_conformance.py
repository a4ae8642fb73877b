"""The contract of the storage seam, on every back end."""

import pickle
import time

import pytest

from ragzarr.storage import s3
from ragzarr.storage.base import ChangedError

AWKWARD = "Sepal Length/价格 #1?+%20&[*]:=/c.0"


@pytest.fixture(params=["local", "memory", "moto", "gcs", "minio obstore", "minio signed"])
def storage(request, new_place, choose_transport):
    kind, _, transport = request.param.partition(" ")
    choose_transport(transport or "obstore")
    return new_place(kind).storage()


def read(storage, spans):
    blobs = storage.gather(spans)
    return [bytes(b.read(*span[1:])) for b, span in zip(blobs, spans, strict=True)]


@pytest.mark.parametrize("key", ["a", "deep/er/key", AWKWARD])
def test_an_object_from_put_to_delete(storage, key):
    assert storage.get(key) is None
    assert storage.open(key, 4) is None
    storage.put(key, [b"01", bytearray(b"23"), b"", memoryview(b"4\r")])
    assert storage.get(key) == b"01234\r"
    (entry,) = storage.list()
    assert (entry.key, entry.size) == (key, 6)
    assert abs(entry.modified - time.time()) < 300
    assert storage.copy(key, f"{key}2", None)
    assert storage.get(f"{key}2") == b"01234\r"
    storage.delete([key, f"{key}2", "never there"])
    assert list(storage.list()) == []


@pytest.mark.parametrize("size", [0, 3, 10, 1000])
def test_open_gives_the_size_and_the_tail(storage, size):
    content = (b"0123456789" * 100)[:size]
    storage.put("a", [content])
    blob, tail = storage.open("a", 10)
    assert blob.size == size
    assert bytes(tail)[-10:] == content[-10:]


def test_ranges_in_any_order(storage, rng):
    content = rng.bytes(300_000)
    storage.put("a", [content])
    storage.put("b", [content[::-1]])
    a, b = storage.open("a", 1)[0], storage.open("b", 1)[0]
    spans = [(a, 299_990, 10), (b, 5, 7), (a, 0, 1), (a, 1, 200_000), (a, 10, 5), (a, 0, 1)]
    sources = {a: content, b: content[::-1]}
    assert read(storage, spans) == [sources[blob][at : at + n] for blob, at, n in spans]


def test_a_read_never_mixes_versions(storage):
    storage.put("a", [b"old content"])
    blob, _ = storage.open("a", 1)
    for change in (
        lambda: storage.replace("a", b"new content", storage.token("a")),
        lambda: storage.delete(["a"]),
    ):
        change()
        try:
            found = read(storage, [(blob, 0, 3)])
        except ChangedError:
            assert storage.remote
        else:
            assert found == [b"old"]


def test_create_wins_once(storage):
    assert storage.create("log/1", b"first")
    assert not storage.create("log/1", b"second")
    assert storage.get("log/1") == b"first"


def test_copy_replaces_and_keeps_its_source(storage):
    storage.put("source", [b"new"])
    storage.put("key", [b"old"])
    assert storage.copy("source", "key", storage.token("key"))
    assert (storage.get("source"), storage.get("key")) == (b"new", b"new")
    assert not storage.copy("missing", "key", storage.token("key"))
    assert storage.remove("key", storage.token("key"))
    assert storage.get("key") is None


def test_a_stale_token_is_refused(new_place):
    """On MinIO, since the stand-ins for S3 and GCS ignore some conditions."""
    storage = new_place("minio").storage()
    storage.put("source", [b"stale"])
    storage.put("key", [b"one"])
    stale = storage.token("key")
    assert storage.replace("key", b"two", stale)
    for token in (stale, None):
        assert not storage.replace("key", b"stale", token)
        assert not storage.copy("source", "key", token)
    assert not storage.remove("key", stale)
    assert storage.get("key") == b"two"


def test_listing_stays_in_its_folder(storage):
    for key in ("a/1", "a/b/2", "ab/3", "a.txt"):
        storage.put(key, [b"x"])
    assert sorted(entry.key for entry in storage.list("a")) == ["a/1", "a/b/2"]
    assert list(storage.list("none")) == []


def test_listing_and_deleting_more_than_a_page(new_place):
    storage = new_place("minio").storage()
    keys = [f"k/{number:04}" for number in range(1003)]
    storage.map(lambda key: storage.put(key, [b"x"]), keys)
    assert [entry.key for entry in storage.list("k")] == keys
    storage.delete(keys)
    assert list(storage.list()) == []


@pytest.mark.parametrize("extra", [0, 1000])
def test_a_large_object_goes_in_parts(bucket, rng, monkeypatch, extra):
    part = 5 * 2**20  # S3's least
    monkeypatch.setattr(s3, "_COPY_BYTES", part)
    storage, content = bucket.storage(), rng.bytes(2 * part + extra)
    storage.part_bytes = part
    storage.put("a", [content[:7], content[7:]])
    assert storage.copy("a", "b", None)
    assert storage.get("b") == content


def test_it_survives_pickling(storage):
    storage.put("a", [b"x"])
    assert pickle.loads(pickle.dumps(storage)).get("a") == b"x"
