"""split, merge and rechunk on real files."""

import os
import tracemalloc

import h5py
import numpy as np
import pytest
import zarr

from ragzarr import blocks
from ragzarr.errors import ArgumentError
from tests.blocks.stores import SOURCES, TARGETS, assert_holds, files, least, numbers, put, target

DATA, OLD, NEW = numbers((7, 11, 9)), (4, 4, 5), (3, 7, 4)


@pytest.mark.parametrize(("n", "source"), list(enumerate(SOURCES)), ids=SOURCES)
@pytest.mark.parametrize("tight", [True, False])
def test_every_source_and_target(tmp_path, n, source, tight):
    kind = list(TARGETS)[(n + 3 * tight) % len(TARGETS)]
    old = put(tmp_path / "in", source, DATA, OLD)

    def job(max_mem):
        return blocks.rechunk(old, **target(tmp_path / "out", kind, NEW), max_mem=max_mem)

    job(least(job) if tight else "1GB")
    assert_holds(tmp_path / "out", kind, DATA, NEW)
    assert len(os.listdir(tmp_path / "out")) == 1


@pytest.mark.parametrize("format", ["hdf5", "npy"])
@pytest.mark.parametrize("kind", ["npy", "hdf5", "zarr"])
def test_split_then_merge(tmp_path, format, kind):
    blocks.split(put(tmp_path / "in", "hdf5", DATA), tmp_path / "a", NEW, format=format)
    assert_holds(tmp_path, f"{format}-blocks", DATA, NEW)
    blocks.merge(tmp_path / "a", target(tmp_path / "out", kind, None)["target"])
    assert_holds(tmp_path / "out", kind, DATA, NEW)


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("shape", [(), (0, 5), (5,), (2, 3, 2, 3, 2)])
def test_any_number_of_axes_and_empty_arrays(tmp_path, kind, shape):
    data, chunks = numbers(shape), (2,) * len(shape)
    new = target(tmp_path, kind, chunks)
    if not shape and "blocks" in kind:
        with pytest.raises(ArgumentError, match="no axes"):
            blocks.rechunk(data, **new)
        return
    blocks.rechunk(data, **new)
    assert_holds(tmp_path, kind, data, chunks)
    assert blocks.verify(new["target"], data)


@pytest.mark.parametrize("dtype", ["?", ">i2", "f2", "c16", "S3", "M8[s]", "i1,f8"])
def test_dtypes_survive(tmp_path, dtype):
    data = numbers((5, 4)).astype(dtype)
    chain = ["npy-blocks", "npy"]
    chain += ["hdf5-blocks", "hdf5-chunked"] * (data.dtype.kind != "M")
    chain += ["zarr"] * (data.dtype.kind not in "SV")  # zarr-python warns about those
    source = data
    for kind in chain:
        new = target(tmp_path / kind, kind, (2, 3))
        blocks.rechunk(source, **new)
        assert_holds(tmp_path / kind, kind, data, (2, 3))
        source = new["target"]
        assert blocks.verify(source, data)


@pytest.mark.parametrize("kind", ["zarr", "hdf5-blocks"])
def test_64_mib_in_a_budget_of_8_mib(tmp_path, kind):
    data = np.random.default_rng(0).integers(0, 1 << 16, (128, 512, 512), dtype="u2")
    source = put(tmp_path / "in", "zarr-plain" if kind == "zarr" else kind, data, (2, 512, 512))
    new = target(tmp_path / "out", kind, (128, 40, 128))
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(ArgumentError, match=r"The least that would do is \d+ bytes"):
        blocks.rechunk(source, **new, max_mem="1MiB")
    assert sorted(tmp_path.rglob("*")) == before

    tracemalloc.start()
    try:
        plan = blocks.rechunk(source, **new, max_mem="8MiB", workers=1)
        if kind != "zarr":
            assert blocks.verify(new["target"], source, max_mem="8MiB", workers=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert plan.peak_memory / 2 < peak <= 8 << 20
    assert_holds(tmp_path / "out", kind, data, (128, 40, 128))


@pytest.mark.parametrize("max_mem", ["1MB", "2MB", "1GB"])
@pytest.mark.parametrize(
    ("old", "kind"), [("npy", "npy-blocks"), ("npy-fortran", "npy"), ("npy-blocks", "hdf5-chunked")]
)
def test_the_plan_counts_what_happens(tmp_path, monkeypatch, old, kind, max_mem):
    data = numbers((50, 90, 120))
    source = put(tmp_path / "in", old, data, (9, 90, 70))
    moved, jumps, ends = {"preadv": 0, "pwrite": 0}, [], {}

    def count(name):
        real = getattr(os, name)

        def call(fd, buffer, place):
            size = real(fd, buffer, place)
            if not isinstance(buffer, bytes):
                moved[name] += size
                jumps.append(ends.get(name) != (os.fstat(fd).st_ino, place))
                ends[name] = os.fstat(fd).st_ino, place + size
            return size

        monkeypatch.setattr(os, name, call)

    count("preadv")
    count("pwrite")
    new = target(tmp_path / "out", kind, (50, 40, 25))
    plan = blocks.rechunk(source, **new, max_mem=max_mem, scheduler="serial")
    assert moved == {"preadv": plan.bytes_read, "pwrite": plan.bytes_written}
    # The plan counts a seek for each block opened, even just where the last call ended.
    assert plan.seeks - plan.reads - plan.writes <= sum(jumps) <= plan.seeks
    assert_holds(tmp_path / "out", kind, data, (50, 40, 25))


def test_a_temporary_array_goes_to_temp_dir_and_is_removed(tmp_path):
    data = numbers((64, 128, 128))
    source, scratch = put(tmp_path / "in", "zarr", data, (1, 128, 128)), tmp_path / "scratch"
    scratch.mkdir()
    seen = []

    def job(max_mem):
        return blocks.rechunk(
            source,
            **target(tmp_path, "zarr", (64, 16, 16)),
            max_mem=max_mem,
            temp_dir=scratch,
            workers=1,
            progress=lambda done, total: seen.append((done, total, len(os.listdir(scratch)))),
        )

    assert job(least(job) + 200_000).strategy == "temporary"
    assert seen == sorted(seen)
    assert seen[-1] == (2 * data.nbytes, 2 * data.nbytes, 1)
    assert not os.listdir(scratch)
    assert_holds(tmp_path, "zarr", data, (64, 16, 16))


@pytest.mark.parametrize(("source", "kind"), [("hdf5-gzip", "hdf5-chunked"), ("zarr", "zarr")])
def test_processes(tmp_path, monkeypatch, source, kind):
    data = numbers((64, 128, 128))
    old = put(tmp_path / "in", source, data, (16, 64, 32))
    monkeypatch.chdir(tmp_path)
    plan = blocks.rechunk(
        old, **target("out", kind, (8, 64, 128)), scheduler="processes", workers=2
    )
    assert plan.workers == 2
    assert_holds(tmp_path / "out", kind, data, (8, 64, 128))


def test_a_dry_run_gives_the_plan_and_writes_nothing(tmp_path):
    source = put(tmp_path, "hdf5-blocks", DATA, OLD)
    before = files(tmp_path)
    plan = blocks.split(source, tmp_path / "new" / "a", NEW, dry_run=True, workers=1)
    assert files(tmp_path) == before
    assert plan == blocks.plan(DATA.shape, DATA.dtype, OLD, NEW)
    assert plan == blocks.split(source, tmp_path / "new" / "a", NEW, workers=1)


def test_attributes_and_zarr_metadata_are_carried(tmp_path):
    attributes = {"unit": "µm", "times": list(range(10_000)), "more": {"a": None}}
    metadata = {"fill_value": 7, "dimension_names": ["y", "x"], "attributes": attributes}
    old = zarr.create_array(
        tmp_path / "a.zarr", shape=(4, 4), chunks=(2, 2), dtype="u1", **metadata
    )
    old[0, 0] = 1
    blocks.rechunk(tmp_path / "a.zarr", tmp_path / "b.zarr", (3, -1))
    new = zarr.open_array(tmp_path / "b.zarr")
    assert (new.fill_value, new.metadata.dimension_names) == (7, ("y", "x"))
    assert (dict(new.attrs), new.chunks) == (attributes, (3, 4))
    assert new[:, 0].tolist() == [1, 7, 7, 7]

    blocks.split(tmp_path / "b.zarr", tmp_path / "blocks", 2)
    blocks.merge(tmp_path / "blocks", tmp_path / "c.h5")
    blocks.rechunk(tmp_path / "c.h5", tmp_path / "d.zarr", 2)
    assert dict(zarr.open_array(tmp_path / "d.zarr").attrs) == attributes | {"more": '{"a": null}'}


def test_hdf5_datasets_that_are_not_plain_bytes_in_place(tmp_path):
    put(tmp_path, "hdf5", DATA)
    with h5py.File(tmp_path / "odd.h5", "w") as file:
        file["link"] = h5py.ExternalLink("a.h5", "data")
        virtual = h5py.VirtualLayout(DATA.shape, DATA.dtype)
        virtual[...] = h5py.VirtualSource(str(tmp_path / "a.h5"), "data", DATA.shape)
        file.create_virtual_dataset("virtual", virtual)
        file.create_dataset("unwritten", (4, 4), "i4", fillvalue=3)
        file.create_dataset("sparse", (3,), "i4", chunks=(1,), fillvalue=3)[1] = 5
    with h5py.File(tmp_path / "user.h5", "w", userblock_size=512) as file:
        file.create_dataset("data", data=DATA, chunks=OLD)
    expected = {"link": DATA, "virtual": DATA, "unwritten": np.full((4, 4), 3), "sparse": [3, 5, 3]}
    for name, data in expected.items():
        blocks.rechunk(f"{tmp_path}/odd.h5:/{name}", tmp_path / f"{name}.npy", None)
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npy"), data)
    assert blocks.verify(tmp_path / "user.h5", DATA)


def test_changes_in_a_file_that_is_still_open_are_seen(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("data", data=[1, 2, 3])
        dataset[1] = 9
        assert blocks.verify(tmp_path / "a.h5", np.array([1, 9, 3]))


@pytest.mark.parametrize("source", ["hdf5", "hdf5-gzip"])
def test_a_dataset_is_added_beside_its_source_and_replaced_in_place(tmp_path, source):
    old = put(tmp_path, source, DATA, OLD)
    blocks.rechunk(old, f"{tmp_path}/a.h5:/group/copy", NEW)
    blocks.rechunk(old, old, NEW, overwrite=True)
    assert_holds(tmp_path, "hdf5-chunked", DATA, NEW)
    with h5py.File(tmp_path / "a.h5") as file:
        assert (list(file), list(file["group"])) == (["data", "group"], ["copy"])
        np.testing.assert_array_equal(file["group/copy"], DATA)
