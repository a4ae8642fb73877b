"""What a job refuses, and what it leaves when it stops."""

import functools
import http.server
import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import ragzarr as rz
from tests.recut.support import SCHEMA, Watched, holds, make_rows, store
from tests.support.checks import noise, same

SMALL = {name: SCHEMA[name] for name in ("id", "tokens")}


@pytest.fixture
def source(rng, new_place):
    place = new_place("local")
    place.rows = make_rows(rng, 9, SMALL)
    store(place, place.rows, SMALL)
    return place


def test_a_target_is_replaced_only_when_asked_and_only_if_it_is_a_dataset(source, local, tmp_path):
    old = store(local, [{"old": [1]}], {"old": rz.Tensor((None,), "int8")}, note=1)
    with pytest.raises(rz.ExistsError, match="overwrite=True"):
        rz.copy(source.url, local.url)
    rz.copy(source.url, local.url, overwrite=True, dry_run=True)
    assert local.open().version == old.version
    assert dict(rz.copy(source.url, local.url, overwrite=True).attrs) == {}
    holds(rz.copy(source.url, local.url, rows=[3], overwrite=True), source.rows[3:4])
    assert local.verify() == []
    assert not [key for key in local.keys() if re.match(r"old|tokens/data/c\.[12]", key)]
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("keep")
    with pytest.raises(rz.ExistsError, match="notes.txt"):
        rz.copy(source.url, tmp_path / "mine", overwrite=True)
    assert os.listdir(tmp_path / "mine") == ["notes.txt"]


def test_a_target_that_is_the_source_is_refused_however_it_is_spelled(
    source, tmp_path, monkeypatch
):
    url, before = source.url, source.keys()
    (tmp_path / "link").symlink_to(url)
    monkeypatch.chdir(tmp_path)
    names = [
        f"{url}/",
        f"file://{url}",
        Path(url).name,
        "link",
        f"{url}/id/..",
        f"{url}/in",
        tmp_path,
    ]
    for name in names:
        for job in (
            functools.partial(rz.copy, source.open().select([0]), name),
            functools.partial(rz.merge, [url, url], name),
            functools.partial(rz.split, url, {"memory://none": 0.5, name: 0.5}),
        ):
            with pytest.raises(rz.Error, match="is the source"):
                job(overwrite=True)
    assert source.keys() == before


def test_the_source_is_recognised_through_a_server_and_a_backup_is_not(source, local):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    handler = functools.partial(Quiet, directory=source.url)
    shutil.copytree(source.url, local.url)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            with pytest.raises(rz.Error, match="is the source"):
                rz.copy(url, source.url, rows=[0], overwrite=True)
            holds(rz.copy(url, local.url, rows=[0], overwrite=True), source.rows[:1])
            with pytest.raises(rz.ReadOnlyError):
                rz.copy(local.url, url)
        finally:
            server.shutdown()
    holds(source.open(), source.rows)


def test_one_name_on_one_server_is_the_source_and_on_two_is_not(source, new_place):
    one, other = new_place("moto"), new_place("minio")
    rz.copy(source.url, one.url, storage_options=one.options, shard_rows=16)
    with pytest.raises(rz.Error, match="is the source"):
        rz.copy(
            one.open(),
            one.url.replace("s3:", "s3a:") + "/",
            storage_options=one.options,
            overwrite=True,
        )
    holds(rz.copy(one.open(), one.url, storage_options=other.options), source.rows)


@pytest.mark.parametrize("replacing", [False, True])
def test_a_job_stopped_at_any_write_leaves_the_old_state_or_all_of_the_new(
    source, new_place, replacing
):
    outcomes = set()
    for stop in itertools.count():
        target, writes = new_place("local"), itertools.count()
        if replacing:
            store(target, source.rows[:2], SMALL)
        before = target.keys()

        def interrupt(writes=writes, stop=stop):
            if next(writes) == stop:
                raise KeyboardInterrupt

        try:
            rz.copy(
                source.url, Watched(target.storage(), interrupt), shard_rows=16, overwrite=replacing
            )
            break
        except KeyboardInterrupt:
            pass
        length = len(target.open()) if replacing or any("log" in k for k in target.keys()) else None
        outcomes.add(length)
        if length is None:
            with pytest.raises(rz.NotFoundError):
                target.open()
        else:
            holds(target.open(), source.rows[:length])
        if stop < 3:  # while it staged
            assert target.keys() == before
    assert outcomes == {2 if replacing else None, 9}


def test_a_killed_job_leaves_no_dataset_and_can_run_again(source, local):
    script = (
        "import os, sys, ragzarr as rz\n"
        "die = lambda done, total: done > total / 2 and os.kill(os.getpid(), 9)\n"
        "rz.copy(*sys.argv[1:], progress=die)"
    )
    done = subprocess.run([sys.executable, "-c", script, source.url, local.url], check=False)
    assert done.returncode == -signal.SIGKILL
    assert local.keys()
    with pytest.raises(rz.NotFoundError):
        local.open()
    holds(rz.copy(source.url, local.url), source.rows)
    assert rz.vacuum(local.url, older_than=0) > 0


@pytest.mark.parametrize("options", [{}, {"rows": [8, 3, 2, 1, 0]}, {"compression": "gzip"}])
@pytest.mark.parametrize("key", ["tokens/data/c.0.0", "tokens/shapes/c.0.0", "id/data/c.0"])
@pytest.mark.parametrize("lost", [False, True])
def test_damage_in_the_source_is_named_and_never_copied(source, local, key, lost, options):
    path = Path(source.url, key)
    data = bytearray(path.read_bytes())
    path.unlink()
    if not lost:
        at = data.index(b"ragzarr1") - 9  # in the last chunk
        data[at] ^= 1
        path.write_bytes(data)
    with pytest.raises(rz.CorruptionError, match=key):
        rz.copy(source.url, local.url, **options)
    assert not os.path.exists(local.url)


def once(action):
    """A `progress` that acts when the job has planned, and is about to write."""
    actions = [action]
    return lambda done, total: actions and actions.pop()()


@pytest.mark.parametrize("kind", ["local", "minio"])
def test_a_copy_is_of_one_commit_while_others_write(rng, new_place, kind):
    place, target, rows = new_place(kind), new_place("local"), make_rows(rng, 6, SMALL)
    store(place, rows, SMALL)

    def write(row):
        with place.open("r+") as ds:
            ds.append(rows[0])
            ds["tokens", row] = [1, 2, 3]

    made = rz.copy(place.open(), target.url, rows=slice(1, None), progress=once(lambda: write(0)))
    holds(made, rows[1:])
    with pytest.raises(rz.ConflictError, match="row 4 was replaced"):
        rz.copy(place.open(), target.url, overwrite=True, progress=once(lambda: write(4)))
    holds(target.open(), rows[1:])


def test_what_others_do_to_the_target_meanwhile_is_not_lost(source, local):
    with pytest.raises(rz.ExistsError):
        rz.copy(source.url, local.url, progress=once(lambda: store(local, source.rows[:1], SMALL)))

    def vacuum(done, total):
        if done == total:
            rz.vacuum(local.url, older_than=0)

    with pytest.raises(rz.ConflictError, match="vacuumed"):
        rz.copy(source.url, local.url, overwrite=True, progress=vacuum)
    holds(local.open(), source.rows[:1])


def test_a_view_of_rows_that_are_gone_is_refused(source, local):
    with source.open("r+") as ds:
        view = ds.select([8])
        ds.resize(3)
        with pytest.raises(IndexError, match="now has 3 rows"):
            rz.copy(view, local.url)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": [9]}, "Row 9"),
        ({"tensors": ["token"]}, 'Did you mean "tokens"'),
        ({"tensors": []}, "one or more"),
        ({"tensors": [3]}, "no tensor"),
        ({"tensors": "id", "tile": {"tokens": (4,)}}, "not among"),
        ({"tile": (2, 2)}, "no tensor has as many"),
        ({"tile": {"tokens": (0,)}}, '"tokens": tile'),
        ({"shard_rows": 0}, "shard_rows"),
        ({"compression": "rar"}, "compression"),
        ({"max_mem": "lots"}, "max_mem"),
        ({"max_mem": 0}, "The least that will do"),
        ({"temp_dir": "no/such/folder"}, "temp_dir"),
    ],
)
def test_bad_options_are_refused_before_any_write(source, local, options, message):
    with pytest.raises(rz.Error, match=message):
        rz.copy(source.url, local.url, **options)
    assert not os.path.exists(local.url)


def test_bad_sources_and_unknown_options_are_refused(source, local):
    with pytest.raises(TypeError, match="'shards'"):
        rz.copy(source.url, local.url, shards=3)
    for bad in (source.url, Path(source.url), [], [3], source.open()):
        with pytest.raises(rz.Error):
            rz.merge(bad, local.url)


@pytest.mark.parametrize(("count", "size"), [(2500, 4000), (16, 1_000_000)])
@pytest.mark.parametrize("options", [{}, {"compression": "zstd"}, {"tile": (150_000,)}])
def test_the_least_budget_that_is_named_is_enough_and_is_kept(rng, new_place, count, size, options):
    values = noise(rng, (count, size), "uint8")
    with new_place("local").create({"x": rz.Tensor((None,), "uint8")}) as ds:
        ds.extend({"x": values})
    order = rng.permutation(count)
    copy = functools.partial(
        rz.copy, ds.url, new_place("local").url, rows=order, durable=False, **options
    )
    with pytest.raises(rz.Error, match="too little") as refusal:
        copy(max_mem="1MB")
    least = int(re.search(r"is (\d+) bytes", str(refusal.value))[1])
    with pytest.raises(rz.Error, match="too little"):
        copy(max_mem=least - 1)
    tracemalloc.start()
    made = copy(max_mem=least)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= least < values.nbytes
    same(made["x"].padded()[0], values[order])


def test_a_full_temporary_disk_is_named(rng, new_place, monkeypatch, tmp_path):
    source, target = new_place("local"), new_place("local")
    with source.create({"x": rz.Tensor((500,), "int64")}) as ds:
        ds.extend({"x": np.ones((1000, 500), np.int64)})

    def full(dir):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(rz.StorageError, match=f"{tmp_path}: No space.*temp_dir"):
        rz.copy(source.url, target.url, rows=rng.permutation(1000), max_mem="5MB")
    assert not os.path.exists(target.url)
