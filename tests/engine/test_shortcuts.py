"""Scans, scattered reads and threads each have a path of their own, and all give the same."""

import threading
from pathlib import Path

import numpy as np
import pytest
import zarr

import ragzarr as rz
from ragzarr.format.checksum import seal
from ragzarr.tensor import threads
from tests.support.checks import noise, same, same_in_zarr

COMPRESSIONS = [None, "auto", "zstd", "lz4"]
TILE = 40_000  # rows of 8 bytes

# Either side of a copied chunk, a picked one, a compressed run, a block, and a tile.
EDGES = [0, 1, 31, 32, 33, 1020, 1024, 2047, 2048, 8191, 8192, 8193, 16_384, 16_385, TILE, TILE + 1]


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setenv("RAGZARR_THREADS", "3")
    threads.count.cache_clear()
    yield
    threads.count.cache_clear()


def sample(rng, height, dtype="int32", inner=(2,)):
    """Noise, which is stored as it is, or small numbers or one number, which compress."""
    kind = rng.integers(3)
    if kind == 0:
        return noise(rng, (height, *inner), dtype)
    return rng.integers(1, 8 if kind == 1 else 2, (height, *inner)).astype(dtype)


def filled(place, samples, compression, tile=(TILE, 2), shard_rows=128):
    shape = (None, *tile[1:])
    x = rz.Tensor(
        shape, samples[0].dtype, tile=tile, shard_rows=shard_rows, compression=compression
    )
    with place.create({"x": x}) as ds:
        ds.extend({"x": samples})
    return place.open()["x"]


def check_reads(x, samples, rng):
    for _ in range(2):  # the second time from what is cached
        same(x[:], samples)
        same(x[37:-5], samples[37:-5])
        rows = rng.integers(len(samples), size=100).tolist()
        same(x[rows], [samples[row] for row in rows])
    same([x[row] for row in range(len(samples))], samples)
    same(list(x), samples)


@pytest.mark.parametrize(
    ("kind", "compression"),
    [*(("local", each) for each in COMPRESSIONS), ("memory", "auto"), ("moto", "zstd")],
)
def test_every_size_reads_the_same_on_every_path(new_place, rng, kind, compression):
    heights = [*EDGES * 3, *rng.integers(200, size=200)]
    samples = [sample(rng, height) for height in rng.permutation(heights)]
    check_reads(filled(new_place(kind), samples, compression), samples, rng)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "complex128"])
@pytest.mark.parametrize("inner", [(), (3,)])
def test_small_compressed_samples_that_fill_their_tile_or_not(local, rng, dtype, inner):
    samples = [sample(rng, height, dtype, inner) for height in rng.integers(61, size=300)]
    check_reads(filled(local, samples, "zstd", (60, *inner)), samples, rng)
    same_in_zarr(local.zarr(), "x", samples)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_large_samples_are_written_and_read_on_threads(local, rng, compression):
    samples = [sample(rng, height) for height in rng.integers(33_000, TILE, size=70)]
    check_reads(filled(local, samples, compression, shard_rows=32), samples, rng)


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_batch_may_hold_samples_in_any_memory_order(local, rng, compression):
    plain = [sample(rng, height) for height in rng.integers(2, 50, size=128)]
    samples = [
        (each, np.asfortranarray(each), each[::-1], each[::2], np.broadcast_to(each[0], (7, 2)))[
            at % 5
        ]
        for at, each in enumerate(plain)
    ]
    same(filled(local, samples, compression)[:], samples)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_fixed_samples_with_some_never_written(local, rng, compression):
    samples = np.stack([sample(rng, 2500) for _ in range(600)])
    samples[100:300] = samples[500] = 0
    x = rz.Tensor((2500, 2), "int32", shard_rows=128, compression=compression)
    with local.create({"x": x}) as ds:
        ds.resize(600)
        written = np.flatnonzero(samples.any(axis=(1, 2)))
        ds["x", written] = samples[written]
    ds = local.open()
    first, second = ds["x", :], ds["x", 450:]
    same(first, samples)
    same(second, samples[450:])


def test_large_narrow_samples_share_no_memory(local, rng):
    samples = [noise(rng, (2000, width), "uint8") for width in rng.integers(100, 257, size=40)]
    with local.create({"x": rz.Tensor((None, None), "uint8", max_shape=(2000, 256))}) as ds:
        ds.extend({"x": samples})
    x = local.open()["x"]
    first, second = x[:], x[::-1]
    same(first, samples)
    same(second, samples[::-1])


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_scan_sees_each_write_of_its_transaction(local, rng, compression):
    samples = [sample(rng, height) for height in rng.integers(50, size=200)]
    filled(local, samples, compression)
    with local.open("r+") as ds:
        for rows in ([5], [127], range(100, 140), [199]):  # a shard's last row stages it
            same(ds["x", :], samples)
            for row in rows:
                samples[row] = sample(rng, rng.integers(50))
            ds["x", list(rows)] = [samples[row] for row in rows]
        same(ds["x", :], samples)
        ds.resize(60)
        ds.resize(200)
        same(ds["x", :], samples[:60] + [np.empty((0, 2), "int32")] * 140)


def damage(place, change):
    """Calls `change` on the first chunk of the first shard."""
    path = Path(place.url, "x/data/c.0.0.0")
    data = bytearray(path.read_bytes())
    start, length = np.frombuffer(data[-4 - 16 * 128 :][:16], "<u8").tolist()
    data[start : start + length] = change(data[start : start + length])
    path.write_bytes(data)


def flipped(chunk):
    chunk[len(chunk) // 2] ^= 1
    return chunk


def resealed(chunk):
    """A block of the reserved kind, under a good checksum."""
    chunk[10] |= 6
    return b"".join(seal([chunk[:-4]]))


@pytest.mark.parametrize("height", [40, 20_000])
@pytest.mark.parametrize(
    ("compression", "change"), [(None, flipped), ("zstd", flipped), ("zstd", resealed)]
)
def test_each_path_names_a_damaged_chunk(local, rng, height, compression, change):
    samples = [rng.integers(8, size=(height, 2), dtype="int32") for _ in range(40)]
    filled(local, samples, compression)
    damage(local, change)
    x = local.open()["x"]
    for rows in (0, slice(None), list(range(39, -1, -1))):
        with pytest.raises(rz.CorruptionError, match=r"c\.0\.0\.0 is damaged in the chunk"):
            x[rows]
    same(x[1:], samples[1:])


def test_a_bad_shape_spoils_no_other_row_of_its_shard(local, rng):
    samples = [sample(rng, 5) for _ in range(100)]
    filled(local, samples, None)
    zarr.open_array(f"{local.url}/x/shapes", mode="r+")[99] = [2**30, 2]
    x = local.open()["x"]
    same(x[:99], samples[:99])
    same(x[[3, 1]], [samples[3], samples[1]])
    for rows in (99, slice(None), [99, 1]):
        with pytest.raises(rz.CorruptionError, match="outside max_shape"):
            x[rows]


def test_iteration_on_a_bucket_reads_ahead_and_fails_in_its_turn(new_place, rng, monkeypatch):
    monkeypatch.setattr("ragzarr.dataset.iteration._REMOTE_ROWS", 40)
    place = new_place("moto")
    samples = [sample(rng, 1 + row % 9) for row in range(400)]
    same(list(filled(place, samples, None)), samples)
    place.storage().delete(["x/data/c.2.0.0"])
    found = []
    with pytest.raises(rz.CorruptionError, match="is lost"):
        found.extend(row["x"] for row in place.open())
    same(found, samples[:240])
    for thread in threading.enumerate():
        if thread.name.startswith("ragzarr-ahead"):
            thread.join(30)
            assert not thread.is_alive()


def test_blocks_read_ahead_do_not_outlast_a_refresh(new_place, monkeypatch):
    monkeypatch.setattr("ragzarr.dataset.iteration._REMOTE_ROWS", 2)
    place = new_place("moto")
    with place.create({"x": "int64"}) as ds:
        ds.extend({"x": np.zeros(8, "int64")})
    reader = place.open()
    values = iter(reader["x"])
    assert next(values) == 0
    with place.open("r+") as ds:
        ds["x", :] = 1
    reader.refresh()
    assert list(values) == [0, *[1] * 6]
