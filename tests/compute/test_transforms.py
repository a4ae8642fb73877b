import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ragzarr as rz
from ragzarr.errors import ArgumentError, WorkerError
from ragzarr.format.chunks import ChunkCodec
from tests.compute.transforming import (
    SCHEMA,
    AnyScheduler,
    RemoteScheduler,
    assert_holds,
    failing,
    row,
    rows,
)
from tests.support.checks import same
from tests.support.seam import Watched

IN_PROCESS = pytest.mark.parametrize("scheduler", ["serial", "threads"])
numbers = rz.transform({"n": "int64"})(lambda n: {"n": n})
copied = rz.transform(SCHEMA)(dict)


class TestSerial(AnyScheduler):
    scheduler = "serial"


class TestThreads(AnyScheduler):
    scheduler = "threads"


class TestProcesses(RemoteScheduler):
    scheduler = "processes"


# Rows


@settings(max_examples=20)
@given(
    before=st.integers(0, 6),
    counts=st.lists(st.integers(0, 6), max_size=6),
    every=st.none() | st.integers(1, 4),
    scheduler=st.sampled_from(["serial", "threads"]),
)
def test_any_partition_appends_to_any_tail(new_place, before, counts, every, scheduler):
    place = new_place("memory")
    rows(range(before)).store(place.url)
    edges = np.cumsum([before, *counts]).tolist()
    spans = rz.transform(SCHEMA)(lambda span: map(row, span))(map(range, edges, edges[1:]))
    spans.store(place.url, mode="append", scheduler=scheduler, batch_size=1, commit_every=every)
    assert_holds(place, range(edges[-1]))


@IN_PROCESS
def test_an_empty_source_makes_an_empty_dataset(local, scheduler):
    assert list(rows([]).store(local.url, scheduler=scheduler).schema)[-2:] == ["meta/id", "text"]
    assert_holds(local, [])


def test_transforms_chain_and_iterate(local):
    pairs = rz.transform({"n": "int64"})(lambda n, step: rz.Columns(n=[n, n + step]))
    chained = rz.transform(SCHEMA)(lambda each: row(each["n"]))(pairs([1, 5], step=2))
    assert [int(each["meta/id"]) for each in chained] == [1, 3, 5, 7]
    chained.store(local.url, scheduler="threads")
    assert_holds(local, [1, 3, 5, 7])


@IN_PROCESS
def test_a_view_is_a_source(new_place, local, scheduler):
    ds = rows(range(30)).store(new_place("memory").url)
    copied(rz.concat([ds.select([7, 2]), ds])).store(local.url, scheduler=scheduler, batch_size=25)
    assert_holds(local, [7, 2, *range(30)])


@IN_PROCESS
def test_a_generator_may_reuse_its_buffer(local, scheduler):
    def reusing():
        item = {"n": np.array(0)}
        for n in range(20):
            item["n"][...] = n
            yield item

    ds = rz.transform({"n": "int64"})(dict)(reusing()).store(local.url, scheduler=scheduler)
    assert ds["n", :].tolist() == list(range(20))


def test_an_endless_source_is_drawn_in_bounded_waves(local):
    source = iter(range(10**12))
    with pytest.raises(KeyError):
        failing(5)(source).store(local.url, scheduler="threads", workers=2, batch_size=2)
    assert next(source) <= 6 + 2 * 4


@IN_PROCESS
def test_progress_attrs_and_message(local, scheduler, capsys):
    seen = []
    options = {"scheduler": scheduler, "batch_size": 2, "attrs": {"a": 1}, "message": "first"}
    ds = numbers(range(5)).store(local.url, progress=lambda *pair: seen.append(pair), **options)
    assert (seen[0], seen[-1], sorted(seen)) == ((0, 5), (5, 5), seen)
    assert (dict(ds.attrs), ds.history()[-1].message) == ({"a": 1}, "first")
    assert capsys.readouterr().err == ""
    numbers(range(5)).store(local.url, mode="append", progress=True, **options)
    assert "5/5" in capsys.readouterr().err


# Shards


def test_frames_move_undecoded_and_no_object_is_written_twice(local, rng, monkeypatch):
    samples = [rng.integers(0, 3, (rng.integers(1, 70) * 10**k, 3), "uint8") for k in (0, 3) * 6]
    schema = {"x": rz.Tensor((None, 3), "uint8", compression="zstd", shard_rows=4)}
    decoded, decode = [], ChunkCodec.decode

    def counted(codec, *arguments, **options):
        decoded.append(codec.dtype)
        return decode(codec, *arguments, **options)

    monkeypatch.setattr(ChunkCodec, "decode", counted)
    storage = Watched(local.storage())
    pipeline = rz.transform(schema)(lambda x: {"x": x})(samples)
    ds = pipeline.store(storage, scheduler="threads", workers=2, batch_size=1)
    assert set(decoded) == {np.dtype("int64")}  # the shapes
    written = [call[1] for call in storage.named("put")]
    assert len(written) == len(set(written))
    same(ds["x", :], samples)


def test_a_serial_job_writes_each_shard_once(local):
    storage = Watched(local.storage())
    rows(range(20)).store(storage)
    assert len(storage.named("put")) == len([key for key in local.keys() if "/c." in key])


def test_shards_are_sized_by_the_whole_job_and_not_by_its_first_sample(local):
    sized = rz.transform({"x": rz.Tensor((None,), "uint8", max_shape=(2**20,))})(
        lambda size: {"x": np.zeros(size, "uint8")}
    )
    sized([1] + [2**20] * 15).store(local.url, scheduler="threads", workers=1, batch_size=1)
    assert local.zarr()["x/data"].shards[0] == 32


@IN_PROCESS
@pytest.mark.parametrize("before", [0, 3])
def test_a_sample_that_outgrows_the_tile_is_not_scattered(local, scheduler, before):
    samples = [np.full((2, 2), i, "uint8") for i in range(6)]
    samples[4] = np.full((2, 30_000), 4, "uint8")
    keep = rz.transform({"x": rz.Tensor((None, None), "uint8")})(lambda x: {"x": x})
    keep(samples[:before]).store(local.url)
    options = {"scheduler": scheduler, "workers": 1, "batch_size": 1, "mode": "append"}
    same(keep(samples[before:]).store(local.url, **options)["x", :], samples)
    assert len([key for key in local.keys() if key.startswith("x/data/c")]) <= 16
    assert local.verify() == []


# Other writers, and the source


@IN_PROCESS
def test_rows_that_another_writer_appends_meanwhile_come_first(local, scheduler):
    rows(range(3)).store(local.url)

    def racing(i):
        if i == 8:
            with local.open("r+") as other:
                other.extend([row(50), row(51)])
        return row(i)

    rz.transform(SCHEMA)(racing)(range(3, 12)).store(local.url, mode="append", scheduler=scheduler)
    assert_holds(local, [0, 1, 2, 50, 51, *range(3, 12)])


@IN_PROCESS
def test_a_dataset_that_is_replaced_meanwhile_is_a_conflict(local, scheduler):
    rows(range(3)).store(local.url)

    def racing(i):
        local.create({"other": "int8"}, overwrite=True).close()
        return row(i)

    with pytest.raises(rz.ConflictError, match="replaced"):
        rz.transform(SCHEMA)(racing)([3]).store(local.url, mode="append", scheduler=scheduler)
    assert list(local.open().schema) == ["other"]
    assert not [key for key in local.keys() if "staged" in key]


def test_the_source_is_never_replaced_however_it_is_spelled(local, tmp_path):
    ds = rows(range(5)).store(local.url)
    (tmp_path / "link").symlink_to(local.url)
    for url in local.url, f"file://{local.url}/", f"{local.url}/x/..", tmp_path / "link":
        for source in ds, ds.select([1]), copied(ds):
            with pytest.raises(ArgumentError, match="own source"):
                copied(source).store(url, overwrite=True)
    assert_holds(local, range(5))


def test_the_source_on_a_bucket_is_known_by_another_spelling(new_place):
    place = new_place("minio")
    ds = rows(range(2)).store(place.url, storage_options=place.options)
    other = place.url.replace("s3://", "s3a://") + "//"
    with pytest.raises(ArgumentError, match="own source"):
        copied(ds).store(other, overwrite=True, storage_options=place.options)


@IN_PROCESS
def test_a_hidden_source_is_read_whole_before_it_is_replaced(local, scheduler):
    rows(range(9)).store(local.url)
    hidden = (local.open()[i] for i in reversed(range(9)))
    copied(hidden).store(local.url, overwrite=True, scheduler=scheduler, batch_size=2)
    assert_holds(local, range(8, -1, -1))


def test_a_failed_overwrite_leaves_the_old_dataset(local):
    rows(range(5)).store(local.url, attrs={"old": 1})
    with pytest.raises(rz.ExistsError):
        rows(range(2)).store(local.url)
    with pytest.raises(KeyError):
        failing(7)(range(9)).store(local.url, overwrite=True)
    assert_holds(local, range(5))
    ds = numbers([4]).store(local.url, overwrite=True)
    assert (list(ds.schema), dict(ds.attrs), ds["n", :].tolist()) == (["n"], {}, [4])
    assert not [key for key in local.keys() if key.startswith("x/")]


def test_what_is_not_a_dataset_is_never_overwritten(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(rz.ExistsError):
        numbers([1]).store(tmp_path, overwrite=True)
    assert os.listdir(tmp_path) == ["notes.txt"]


# Resuming


def test_a_killed_driver_resumes(local):
    script = f"""if True:
        import os, signal, sys, ragzarr as rz
        @rz.transform({{"n": "int64"}})
        def job(n):
            return os.kill(os.getpid(), signal.SIGKILL) if n == int(sys.argv[1]) else {{"n": n}}
        job(iter(range(25))).store({local.url!r}, commit_every=10, resume=True)
    """
    for at, length in (3, 0), (23, 20):
        assert subprocess.run([sys.executable, "-c", script, str(at)]).returncode == -signal.SIGKILL
        assert len(local.open()) == length
    ds = numbers(iter(range(25))).store(local.url, commit_every=10, resume=True)
    assert ds["n", :].tolist() == list(range(25))


def test_resuming_a_finished_job_adds_nothing_but_another_job_runs(local):
    numbers([]).store(local.url)
    for source in [1, 2], [1, 2], [3, 4], [1, 2], [1, 2, 5]:
        ds = numbers(source).store(local.url, mode="append", resume=True)
    assert ds["n", :].tolist() == [1, 2, 3, 4, 1, 2, 5]
    assert numbers(iter([3, 4])).store(local.url, mode="append", resume=True).version == ds.version
    with pytest.raises(ArgumentError, match="has more"):  # its length shows only now
        numbers(iter([3, 4, 9])).store(local.url, mode="append", resume=True)


def test_resuming_with_another_source_or_after_a_cut_is_refused(local):
    with pytest.raises(KeyError):
        failing(5)(range(9)).store(local.url, commit_every=4)
    for source, cause in (range(1, 9), "another first item"), (range(2), "has only 2"):
        with pytest.raises(ArgumentError, match=cause):
            rows(source).store(local.url, resume=True)
    with local.open("r+") as ds:
        ds.resize(3)
    with pytest.raises(ArgumentError, match="cut off"):
        rows(range(9)).store(local.url, resume=True)
    assert_holds(local, range(3))


@IN_PROCESS
def test_adding_tensors_and_appending_to_the_source_resume(local, scheduler):
    def extra(each, stop=None):
        assert each["meta/id"] != stop
        return {"extra": [each["meta/id"]] * 2}

    def again(each, stop=None):
        assert each["meta/id"] != stop
        return each

    rows(range(7)).store(local.url)
    options = {"scheduler": scheduler, "commit_every": 3, "resume": True}
    adding = rz.transform({"extra": rz.Tensor((None,), "int64", shard_rows=2)})(extra)
    for step, mode in (adding, "add_tensors"), (rz.transform(SCHEMA)(again), "append"):
        with pytest.raises(AssertionError):
            step(local.open(), stop=4).store(local.url, mode=mode, **options)
        for _ in range(2):
            ds = step(local.open()).store(local.url, mode=mode, **options)
    assert_holds(local, [*range(7)] * 2)
    same(ds["extra", :], [np.array([i, i]) for i in range(7)] * 2)


# Bad input


@IN_PROCESS
@pytest.mark.parametrize(
    ("result", "error", "cause"),
    [
        (7, rz.SchemaError, "must return a row"),
        ([[{"n": 1}]], rz.SchemaError, "gave a list"),
        ({"m": 1}, rz.SchemaError, 'no tensor "m"'),
        ({"n": 1.5}, rz.DTypeError, '"n" row 6'),
    ],
)
def test_a_bad_row_names_its_item(local, scheduler, result, error, cause):
    bad = rz.transform({"n": "int64"})(lambda n: result if n == 6 else {"n": n})
    with pytest.raises(error, match=f"(?s){cause}.*item 6"):
        bad(range(9)).store(local.url, scheduler=scheduler, batch_size=4)
    assert local.keys() == []


@IN_PROCESS
def test_new_tensors_need_one_row_for_each_row(local, scheduler):
    rows(range(4)).store(local.url)
    options = {"mode": "add_tensors", "scheduler": scheduler}
    for source in range(3), iter(range(3)), iter(range(5)):
        with pytest.raises(rz.ShapeError, match="each of the 4 rows"):
            numbers(source).store(local.url, **options)
    with pytest.raises(rz.ShapeError, match="item 0 gave 0"):
        rz.transform({"n": "int64"})(lambda n: None)(range(4)).store(local.url, **options)
    with pytest.raises(rz.SchemaError, match="already a tensor"):
        rows(range(4)).store(local.url, **options)
    assert local.open().version == 2
    assert_holds(local, range(4))


def test_an_append_must_fit_the_dataset(local):
    with pytest.raises(rz.NotFoundError):
        numbers([1]).store(local.url, mode="append")
    local.create({"n": "int8"}).close()
    with pytest.raises(rz.SchemaError, match="int64.*int8"):
        numbers([1]).store(local.url, mode="append")


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "w"},
        {"mode": "append", "overwrite": True},
        {"commit_every": 0},
        {"batch_size": 1.5},
        {"scheduler": "spark"},
        {"message": 3},
    ],
)
def test_bad_options_touch_nothing(local, options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        numbers([1]).store(local.url, **options)
    assert local.keys() == []


def test_bad_declarations_and_sources():
    with pytest.raises(ArgumentError, match="needs the schema"):
        rz.transform(row)
    with pytest.raises(rz.SchemaError):
        rz.transform({"x": "no dtype"})
    for source in "some/path", {"n": [1]}, 5:
        with pytest.raises(ArgumentError, match="source is a sequence"):
            numbers(source)


def test_a_task_that_always_kills_its_worker_names_its_items(local):
    fatal = rz.transform({"n": "int64"})(lambda _: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(WorkerError, match="items 0 to 2"):
        fatal(range(3)).store(local.url, scheduler="processes", workers=1, batch_size=3)
    assert local.keys() == []
