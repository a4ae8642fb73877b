import itertools
import os
import signal
import uuid

import numpy as np
import pytest

import ragzarr as rz
from ragzarr.errors import ArgumentError
from ragzarr.interop.dask import store, to_dask
from tests.compute.transforming import RemoteScheduler, assert_holds, row, rows
from tests.support.checks import noise, same, same_in_zarr
from tests.support.seam import Watched

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
db = pytest.importorskip("dask.bag")

RAGGED = {"x": rz.Tensor((None, 2), "int32", shard_rows=4)}


@pytest.mark.usefixtures("dask_client")
class TestTransforms(RemoteScheduler):
    scheduler = "dask"


@pytest.fixture(params=["cluster", "threads"])
def anywhere(request):
    if request.param == "cluster":
        request.getfixturevalue("dask_client")


def counted(folder, array, chunks):
    """Leaves a file in `folder` each time that a chunk is computed."""
    folder.mkdir()

    def note(block):
        (folder / uuid.uuid4().hex).touch()
        return block

    return da.from_array(array, chunks).map_blocks(note, meta=array[:0])


def batches(*sizes):
    edges = list(itertools.accumulate(sizes, initial=0))
    return [dask.delayed([row(i)["x"] for i in range(*pair)]) for pair in itertools.pairwise(edges)]


@pytest.mark.parametrize("kind", ["local", "minio"])
def test_partitions_of_three_and_five_fill_shards_of_four(dask_client, new_place, kind, rng):
    place, wide = new_place(kind), noise(rng, (8, 5000), "float32")
    tensors = {"x": batches(3, 0, 5), "meta": {"wide": da.from_array(wide, ((5, 3), 2000))}}
    schema = {**RAGGED, "meta/wide": rz.Tensor((5000,), "float32", shard_rows=4)}
    ds = store(tensors, place.url, schema=schema, storage_options=place.options)
    same(ds["meta/wide", :], wide)
    same(ds["x", :], [row(i)["x"] for i in range(8)])
    same_in_zarr(place.zarr(), "x", [row(i)["x"] for i in range(8)])
    assert (ds.version, place.verify()) == (2, [])
    assert [key for key in place.keys() if "wide/data/c" in key or "staged" in key] == [
        "meta/wide/data/c.0.0",
        "meta/wide/data/c.1.0",
    ]


def test_each_partition_is_computed_once_across_waves(anywhere, local, tmp_path):
    values = np.arange(210.0).reshape(70, 3)
    source = counted(tmp_path / "calls", values, (2, 3))
    mask, kept = source[:, 0] % 2 == 0, values[values[:, 0] % 2 == 0]
    tensors = {
        "filtered": source[mask],
        "centred": (source - source.mean())[::2].rechunk((9, 3)),  # needs every chunk at once
        "known": np.arange(35),
    }
    seen = []
    ds = store(tensors, local.url, progress=lambda *pair: seen.append(pair))
    same(ds[:], {"filtered": kept, "centred": kept - values.mean(), "known": np.arange(35)})
    assert len(os.listdir(tmp_path / "calls")) == 35
    assert seen[-1] == (40, 40)


def test_an_error_stops_the_later_waves_and_commits_nothing(anywhere, local, tmp_path):
    source = counted(tmp_path / "calls", np.arange(200) + 250, 1)
    with dask.config.set(num_workers=2), pytest.raises(rz.DTypeError, match=r"cannot hold 2\d\d"):
        store({"x": source}, local.url, schema={"x": "uint8"})
    assert len(os.listdir(tmp_path / "calls")) <= 32
    assert local.keys() == []


def test_unequal_lengths_are_given_and_nothing_is_committed(anywhere, local):
    numbers = da.arange(10, chunks=3)
    for short in numbers[:4], numbers[numbers < 4]:
        with pytest.raises(rz.ShapeError, match='"all" has 10, "few" has 4'):
            store({"all": numbers, "few": short}, local.url)
        assert local.keys() == []


def test_a_killed_worker_doubles_and_loses_no_row(dask_client, local, tmp_path):
    def dies_once(block):
        if 20 in block and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block[block % 3 > 0]

    array = da.arange(30, chunks=4).map_blocks(dies_once, chunks=((np.nan,) * 8,), dtype="int64")
    assert store({"n": array}, local.url)["n", :].tolist() == [n for n in range(30) if n % 3]
    assert (tmp_path / "killed").exists()
    assert not [key for key in local.keys() if "staged" in key]


def test_persisted_arrays_are_stored_and_memory_is_refused(dask_client, local, new_place):
    array = da.arange(9, chunks=2).persist()
    same(store({"n": array + 1, "m": array}, local.url)["m", :], np.arange(9))
    with pytest.raises(ArgumentError, match="only in this process"):
        store({"n": array}, new_place("memory").url)


def test_regular_chunks_become_shards_that_are_written_once(local, rng):
    values, storage = noise(rng, (1100, 128, 128), "uint16"), Watched(local.storage())
    same(store({"x": da.from_array(values, (500, -1, -1))}, storage)["x", :], values)
    assert len(storage.named("put")) == 3


def test_append_add_and_overwrite(local):
    store({"n": da.arange(5, chunks=2), "x": batches(5)}, local.url, schema=RAGGED)
    with pytest.raises(rz.SchemaError, match='No values came for "x"'):
        store({"n": da.arange(2)}, local.url, mode="append")
    ds = store({"n": da.arange(5, 11, chunks=4), "x": batches(1, 5)}, local.url, mode="append")
    with pytest.raises(rz.ShapeError, match="each of the 11 rows"):
        store({"short": da.arange(3)}, local.url, mode="add_tensors")
    ds = store({"twice": 2 * to_dask(ds["n"])}, local.url, mode="add_tensors")
    same(ds["x", :], [row(i)["x"] for i in (*range(5), *range(6))])
    ds = store({"n": to_dask(ds["twice"])[::-1]}, local.url, overwrite=True)
    same(ds[:], {"n": np.arange(20, -1, -2)})


def test_a_dataset_goes_out_a_partition_to_a_shard_and_back(anywhere, new_place, local):
    ds = rows(range(11)).store(new_place("local").url)
    tensors = {name: to_dask(ds[name]) for name in ds.schema}
    assert tensors["large"].chunks == ((5, 5, 1), (9000,))
    assert [len(part) for part in dask.compute(*tensors["x"].to_delayed())] == [4, 4, 3]
    assert to_dask(ds.select([9, 2])["meta/id"]).compute().tolist() == [9, 2]
    store(tensors, local.url, schema=ds.schema)
    assert_holds(local, range(11))


def test_no_rows_and_lazy_bags(local):
    words = db.from_sequence(["a", "", "é"], npartitions=2).filter(bool).map(str.upper)
    assert store({"w": words}, local.url, schema={"w": rz.Text()})["w", :] == ["A", "É"]
    ds = store({"x": da.zeros((0, 3)), "w": []}, local.url, schema={"w": rz.Text()}, overwrite=True)
    assert to_dask(ds["x"]).compute().shape == (0, 3)
    assert to_dask(ds["w"]).compute() == []


def test_bad_input_touches_nothing(local):
    for tensors, schema, error, cause in [
        (da.arange(3), None, ArgumentError, "takes a dict"),
        ({"x": [1, 2]}, None, ArgumentError, '"x" is a list'),
        ({"x": da.arange(3).sum()}, None, rz.ShapeError, "no axis for the rows"),
        ({"x": batches(2)}, None, rz.SchemaError, "Declare it"),
        ({"x": da.arange(3).astype("M8[s]")}, None, rz.SchemaError, '"x".*not a core'),
        ({"y": da.arange(3)}, RAGGED, rz.SchemaError, 'declares "x"'),
        ({"x": da.arange(4).map_blocks(np.diff, dtype=int)}, None, rz.ShapeError, "computed to 3"),
    ]:
        with pytest.raises(error, match=cause):
            store(tensors, local.url, schema=schema)
    assert local.keys() == []
