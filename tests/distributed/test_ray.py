import os
import runpy
import signal
import time

import numpy as np
import pytest

import ragzarr as rz
from ragzarr.errors import ArgumentError
from ragzarr.schema.catalog import Catalog
from tests.compute.transforming import SCHEMA, RemoteScheduler, assert_holds, maker, row, rows
from tests.support.checks import noise, same
from tests.test_docs import ROOT, run_page

ray = pytest.importorskip("ray")
pa = pytest.importorskip("pyarrow")

from ragzarr.interop import ray_blocks  # noqa: E402
from ragzarr.interop.ray import read, write  # noqa: E402

pytestmark = [
    pytest.mark.usefixtures("ray_cluster"),
    pytest.mark.filterwarnings(r"ignore::DeprecationWarning:ray\."),  # of its own defaults
]


class TestTransforms(RemoteScheduler):
    scheduler = "ray"


def table(numbers):
    made = [row(i) for i in numbers]
    schema = Catalog.parse(SCHEMA).schema
    return ray_blocks.to_table({name: [each[name] for each in made] for name in schema}, schema)


@pytest.mark.parametrize("kind", ["local", "minio"])
def test_blocks_of_three_and_five_fill_shards_of_four_and_read_back(new_place, kind):
    first, second = new_place(kind), new_place(kind)
    options = {"storage_options": first.options}
    blocks = ray.data.from_arrow([table(range(3)), table(range(3, 8))])
    assert write(blocks, first.url, schema=SCHEMA, **options).version == 2
    assert_holds(first, range(8))
    write(read(first.url, override_num_blocks=3, **options), second.url, **options)
    assert_holds(second, range(8))
    assert second.open().schema["large"] == rz.Tensor((9000,), "int16")


def test_ragged_columns_reach_ray_as_arrays(local):
    rows(range(6)).store(local.url)
    found = read(local.url, ["x", "tiled", "text"], override_num_blocks=1)
    assert found.count() == 6
    for i, each in enumerate(found.take_all()):
        assert list(each) == ["x", "tiled", "text"]
        assert each["text"] == row(i)["text"]
        for name in "x", "tiled":
            same(None if each[name] is None else each[name].copy(), row(i)[name])


def test_order_survives_a_slow_worker_and_a_killed_one(local, tmp_path):
    make = maker()

    def unsteady(batch):
        time.sleep(0.3 * (0 in batch["id"]))
        if 7 in batch["id"] and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"x": [make(i)["x"] for i in batch["id"]], "id": batch["id"]}

    rows(range(2)).store(local.url)
    source = ray.data.range(12, override_num_blocks=4).map_batches(unsteady, batch_size=None)
    schema = {"x": SCHEMA["x"], "id": "int64"}
    ds = write(source, local.url, schema=schema, overwrite=True)
    same(ds[:], {"x": [row(i)["x"] for i in range(12)], "id": np.arange(12)})
    assert (tmp_path / "killed").exists()


def test_failures_commit_nothing(local, new_place):
    numbers = ray.data.from_arrow([pa.table({"n": [1]}), pa.table({"n": [300]})])
    with pytest.raises(rz.DTypeError, match="300"):
        write(numbers, local.url, schema={"n": "uint8"})
    with pytest.raises(rz.NotFoundError):
        local.open()
    memory = new_place("memory")
    with pytest.raises(ArgumentError, match="only in this process"):
        write(numbers, memory.url, schema={"n": "int64"})
    memory.create({"n": "int64"}, length=1).close()
    with pytest.raises(ArgumentError, match="only in this process"):
        read(memory.url).take_all()


def test_no_rows_and_appending(local):
    assert len(write(ray.data.range(0), local.url, schema={"id": "int64"})) == 0
    assert read(local.url).take_all() == []
    ds = write(ray.data.range(3, override_num_blocks=1), local.url, mode="append")
    assert ds["id", :].tolist() == [0, 1, 2]


@pytest.mark.parametrize("dtype", ["bool", "float16", "uint64", "complex64"])
@pytest.mark.parametrize("shape", [(), (2, 3), (0,), (None,), (None, 2, None)])
@pytest.mark.parametrize("optional", [False, True])
def test_blocks_keep_every_bit(new_place, rng, dtype, shape, optional):
    schema = {"x": rz.Tensor(shape, dtype, optional=optional)}
    samples = [noise(rng, [i if n is None else n for n in shape], dtype) for i in range(4)]
    samples[2] = None if optional else samples[2]
    with new_place("memory").create(schema) as ds:
        ds.extend({"x": samples})
        block = ray_blocks.to_table(ds[:], schema).slice(1)
        ds.extend({"x": ray_blocks.samples_of(ray_blocks.flat_columns(block)["x"])})
        same(ds["x", 4:], ds["x", 1:4])


def test_arrow_types_decide_the_schema():
    block = pa.table(
        {
            "big": [2**60 + 1, None],
            "tokens": pa.array([[1, 2], []], pa.list_(pa.int16())),
            "words": [["a"], None],
            "box": [{"xy": [1.0, 2.0], "raw": b"z"}] * 2,
            "when": pa.array([1, 2], pa.date32()),
        }
    )
    columns = ray_blocks.flat_columns(block)
    with pytest.raises(rz.SchemaError, match='"when" holds date32'):
        ray_blocks.declaration("when", columns.pop("when"))
    assert {name: ray_blocks.declaration(name, each) for name, each in columns.items()} == {
        "big": rz.Tensor((), "int64", optional=True),
        "tokens": rz.Tensor((None,), "int16"),
        "words": rz.List(rz.Text(), optional=True),
        "box/xy": rz.Tensor((None,), "float64"),
        "box/raw": rz.Bytes(),
    }
    assert ray_blocks.samples_of(columns["big"]) == [2**60 + 1, None]


def test_the_manuals_examples(tmp_path, monkeypatch):
    pytest.importorskip("dask")
    monkeypatch.chdir(tmp_path)
    assert run_page(ROOT / "docs" / "parallel.md")


def test_the_example_feeds_equal_reshuffled_shares(tmp_path):
    example = runpy.run_path(ROOT / "docs/examples/ray_training.py")
    kept, reports = example["main"](tmp_path)
    assert len(kept) > 100
    for epoch in zip(*reports, strict=True):
        assert len({len(each["rows"]) for each in epoch}) == 1
        assert {n for each in epoch for n in each["rows"]} == set(range(len(kept)))
    assert len({frozenset(each["rows"]) for each in reports[0]}) == example["EPOCHS"]
    assert reports[0][-1]["loss"] < reports[0][0]["loss"]
