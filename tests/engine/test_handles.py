"""A handle's life: creating, committing, rolling back, and crossing threads and processes."""

import gc
import multiprocessing
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import zarr

import ragzarr as rz
from ragzarr.dataset import transaction
from ragzarr.storage import local as local_storage
from tests.support.checks import same
from tests.support.seam import Watched

SCHEMA = {"x": rz.Tensor((None,), "int32", shard_rows=4)}


def sample(row):
    return np.full(row % 7, row, "int32")


def filled(place, count=10):
    with place.create(SCHEMA) as ds:
        ds.extend({"x": [sample(row) for row in range(count)]})
    return place.open()


def test_with_commits_and_an_exception_rolls_back(place):
    filled(place)
    with pytest.raises(ZeroDivisionError), place.open("r+") as ds:  # noqa: PT012
        ds.extend({"x": [[1]] * 9})
        raise ZeroDivisionError
    assert len(place.open()) == 10
    assert not [key for key in place.keys() if "staged" in key]
    with pytest.raises(ValueError, match="closed"):
        ds["x", 0]


def test_a_dropped_handle_warns_only_with_pending_writes(local):
    local.create(SCHEMA)
    ds = local.open("r+")
    ds.append({"x": [1]})
    with pytest.warns(UserWarning, match="never committed"):  # noqa: PT031
        del ds
        gc.collect()


def test_history(place):
    with place.create(SCHEMA) as ds:
        ds.append({"x": [1]})
        assert ds.commit("première") == ds.commit("nothing new") == 2
    history = place.open().history()
    assert [(c.version, c.message, c.length) for c in history] == [(1, "", 0), (2, "première", 1)]
    assert abs(history[1].time - datetime.now(UTC)) < timedelta(minutes=5)


def test_a_reader_writes_nothing(local):
    filled(local)
    storage = Watched(local.storage())
    ds = rz.open(storage)
    for write in (
        lambda: ds.append({"x": [1]}),
        lambda: ds.extend([]),
        lambda: ds.__setitem__(("x", 0), [1]),
        lambda: ds.resize(1),
        lambda: ds.drop_tensor("x"),
        lambda: ds.attrs.update(a=1),
        ds.commit,
    ):
        with pytest.raises(rz.ReadOnlyError, match="r+"):
            write()
    ds[:]
    assert {call[0] for call in storage.calls} == {"get", "open"}
    before = len(storage.calls)
    assert "10 rows" in repr(ds) + repr(ds["x"])
    assert len(storage.calls) == before


@pytest.mark.parametrize("bad", [{"x": [0.5]}, {}, {"x": [1], "y": 1}, [1]])
def test_a_failed_extend_drops_only_its_own_rows(local, bad):
    with local.create(SCHEMA) as ds:
        ds.append({"x": [1]})
        with pytest.raises(rz.Error):
            ds.extend(iter([{"x": np.arange(50)}] * 20 + [bad]))
        assert (len(ds), ds["x"].max_shape) == (1, (1,))
    assert len(local.open()) == 1


def test_columns_of_unequal_length_are_refused(local):
    with local.create({"a": "int8", "b": "int8"}) as ds:
        with pytest.raises(rz.ShapeError, match="'a': 2, 'b': 1"):
            ds.extend({"a": [1, 2], "b": [1]})
        assert len(ds) == 0


def test_an_iterator_may_read_its_handle_but_not_change_it(local):
    filled(local)
    with local.open("r+") as ds:
        ds.extend(ds)
        with pytest.raises(ValueError, match="iterator"):
            ds.extend({"x": [ds.commit()]} for _ in range(2))
        same(ds["x", :], [sample(row % 10) for row in range(20)])


@pytest.mark.parametrize("how", ["generator", "append", "assign at random"])
def test_streaming_stays_within_the_buffer(local, rng, monkeypatch, how):
    monkeypatch.setattr(transaction, "BUFFER_BYTES", 2**20)
    count, block = 1000, rng.integers(0, 256, 30_000, "uint8")
    schema = {"x": rz.Tensor((None,), "uint8", shard_rows=256)}
    tracemalloc.start()
    with local.create(schema, length=count * (how == "assign at random")) as ds:
        if how == "generator":
            ds.extend({"x": block[row:]} for row in range(count))
        for row in range(count) if how == "append" else ():
            ds.append({"x": block[row:]})
        for row in rng.permutation(count) if how == "assign at random" else ():
            ds["x", row] = block[row:]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < count * block.nbytes / 2.5
    same(local.open()["x", :], [block[row:] for row in range(count)])


def test_only_a_dataset_is_overwritten_or_deleted(place):
    place.storage().put("notes.txt", [b"mine"])
    with pytest.raises(rz.ExistsError, match="notes.txt"):
        place.create(SCHEMA, overwrite=True)
    for call in (rz.open, rz.delete, rz.vacuum, rz.verify):
        with pytest.raises(rz.NotFoundError):
            call(place.url, storage_options=place.options)
    assert place.keys() == ["notes.txt"]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_another_tools_zarr_is_left_alone(local, zarr_format):
    zarr.create_group(local.url, zarr_format=zarr_format).create_array("x", data=np.arange(3))
    before = local.keys()
    with pytest.raises(rz.ExistsError):
        local.create(SCHEMA, overwrite=True)
    for call in (rz.open, rz.delete):
        with pytest.raises(rz.NotFoundError):
            call(local.url)
    assert local.keys() == before


def test_a_file_is_not_overwritten(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(rz.ExistsError):
        rz.create(tmp_path / "file", SCHEMA, overwrite=True)
    assert (tmp_path / "file").read_text() == "mine"


def test_overwrite_and_delete_spare_foreign_objects(place):
    reader = filled(place)
    place.storage().put("x/README", [b"mine"])
    with pytest.raises(rz.ExistsError, match="overwrite=True"):
        place.create(SCHEMA)
    place.create(SCHEMA, overwrite=True, length=10).close()
    assert not [key for key in place.keys() if "/c." in key]
    assert reader["x", 3].size == 0
    rz.delete(place.url, storage_options=place.options)
    assert place.keys() == ["x/README"]


def test_an_old_handle_is_not_fooled_by_a_new_dataset_at_its_url(place):
    reader, writer = filled(place), place.open("r+")
    writer.append({"x": [1]})
    rz.delete(place.url, storage_options=place.options)
    assert place.keys() == []
    assert not os.path.exists(place.url)
    with place.create(SCHEMA) as ds:
        ds.extend({"x": [[-1]] * 12})
    with pytest.raises(rz.ConflictError):
        writer.close()
    assert reader["x", 3].tolist() == [-1]
    assert len(reader) == len(place.open()) == 12


@pytest.mark.parametrize("url", ["ftp://host/x", "s3://", "s3://key:secret@bucket/x", "", None])
def test_a_bad_url(url):
    with pytest.raises(ValueError, match="(?i)url") as caught:
        rz.open(url)
    assert "secret" not in str(caught.value)


def read_all(ds):
    return ds["x", :]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_after_the_parent_has(place, method):
    ds = filled(place)
    expected = read_all(ds)
    context = multiprocessing.get_context(method)
    queue = context.SimpleQueue()
    workers = [context.Process(target=report, args=(ds, queue)) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
        assert worker.exitcode == 0
        same(queue.get(), expected)
    same(read_all(ds), expected)


def report(ds, queue):
    queue.put(read_all(ds))


def test_a_reader_pickles_as_its_location_and_version(place):
    ds = filled(place)
    with place.open("r+") as writer:
        writer.append({"x": [1]})
        with pytest.raises(ValueError, match="commit"):
            pickle.dumps(writer)
    assert len(pickle.dumps(ds)) < 1000
    twin = pickle.loads(pickle.dumps(ds))
    assert (twin.version, len(twin)) == (2, 10)
    same(pickle.loads(pickle.dumps(ds["x"]))[:], ds["x", :])
    twin.refresh()
    assert len(twin) == 11


def test_threads_share_a_reader_with_few_open_files(local, monkeypatch):
    monkeypatch.setattr(local_storage._File, "_open", type(local_storage._File._open)())
    monkeypatch.setattr(local_storage._File, "_most_open", 3)
    ds = filled(local, 200)
    before = len(os.listdir("/dev/fd"))
    batches = np.random.default_rng(0).integers(0, 200, (200, 16))
    with ThreadPoolExecutor(4) as pool:
        for rows, found in zip(batches, pool.map(ds["x"].__getitem__, batches), strict=True):
            same(found, [sample(row) for row in rows])
    assert len(os.listdir("/dev/fd")) <= before + 4


def test_threads_share_a_writer(local):
    with local.create({"x": "int32"}) as ds, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: ds.extend({"x": 50 * n + k} for k in range(50)), range(20)))
    assert sorted(local.open()["x", :]) == list(range(1000))
