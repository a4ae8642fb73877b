"""What a transform promises on every scheduler. A subclass sets `scheduler`."""

import os
import signal
import time

import numpy as np
import pytest

import ragzarr as rz
from ragzarr.errors import ArgumentError
from ragzarr.storage.local import LocalStorage
from tests.support.checks import same, same_in_zarr

SCHEMA = {
    "x": rz.Tensor((None, 2), "int32", shard_rows=4),
    "tiled": rz.Tensor((None, None), "uint8", tile=(2, 4), shard_rows=6, optional=True),
    "large": rz.Tensor((9000,), "int16", shard_rows=5),
    "meta": {"id": "int64"},
    "text": rz.Text(),
}


def maker():
    """A closure, so that it reaches workers that cannot import the tests."""

    def row(i):
        return {
            "x": np.arange(i % 5 * 2, dtype="int32").reshape(-1, 2) + i,
            "tiled": None if i % 4 == 1 else np.full((1 + i % 3, i % 6), i, "uint8"),
            "large": np.full(9000, i, "int16"),
            "meta/id": np.array(i),
            "text": f"é{i}",
        }

    return row


row = maker()
rows = rz.transform(SCHEMA)(row)


def assert_holds(place, numbers):
    """By ragzarr and by plain zarr, with nothing left in staging."""
    ds, expected = place.open(), [row(i) for i in numbers]
    assert len(ds) == len(expected)
    for found, wanted in zip(ds, expected, strict=True):
        assert found.pop("text") == wanted.pop("text")
        same({name: found[name] for name in wanted}, wanted)
    group = place.zarr()
    for name in ("x", "meta/id"):
        same_in_zarr(group, name, [each[name] for each in expected])
    assert place.verify() == []
    assert not [key for key in place.keys() if "staged" in key]


def failing(at):
    make = maker()

    def fail(i):
        if i == at:
            raise KeyError("no such photo")
        return make(i)

    return rz.transform(SCHEMA)(fail)


class AnyScheduler:
    scheduler = None

    def store(self, pipeline, place, **options):
        options = {"scheduler": self.scheduler, "workers": 2, "durable": False, **options}
        return pipeline.store(place.url, storage_options=place.options, **options)

    @pytest.mark.parametrize("kind", ["local", "minio"])
    def test_no_row_one_row_and_several_keep_their_order(self, new_place, kind):
        place, make = new_place(kind), maker()

        @rz.transform(SCHEMA)
        def spread(i, *, slow):
            time.sleep(0.1 * (i == slow))
            return [None, make(i), [make(i), make(i + 100), make(i + 200)]][i % 3]

        ds = self.store(spread(iter(range(14)), slow=1), place, batch_size=4)
        assert ds.version == 2
        assert_holds(place, [i + 100 * k for i in range(14) for k in range([0, 1, 3][i % 3])])

    def test_append_then_add_tensors_to_the_source(self, local):
        rows(range(5)).store(local.url)
        ds = self.store(rows([5, 6, 7, 8, 9]), local, mode="append", batch_size=2)
        files = {key: os.stat(f"{local.url}/{key}").st_ino for key in local.keys() if "/c." in key}

        @rz.transform({"flat": rz.Tensor((None,), "int32", shard_rows=4)})
        def flat(each):
            return {"flat": each["x"].ravel()}

        ds = self.store(flat(ds), local, mode="add_tensors", batch_size=3)
        same(ds["flat", :], [row(i)["x"].ravel() for i in range(10)])
        assert_holds(local, range(10))
        assert files == {key: os.stat(f"{local.url}/{key}").st_ino for key in files}

    def test_an_error_names_its_item_and_nothing_is_committed(self, local):
        with pytest.raises(KeyError, match="no such photo") as caught:
            self.store(failing(25)(range(40)), local, batch_size=10)
        assert caught.value.__notes__ == ["The transform fail was at item 25."]
        assert local.keys() == []

    def test_a_job_resumes_from_its_last_commit(self, local):
        options = {"commit_every": 6, "resume": True, "batch_size": 4}
        with pytest.raises(KeyError):
            self.store(failing(14)(range(17)), local, **options)
        assert_holds(local, range(12))
        self.store(failing(11)(range(17)), local, **options)  # so item 11 is not run again
        assert_holds(local, range(17))


class RemoteScheduler(AnyScheduler):
    def test_a_killed_worker_doubles_and_loses_no_row(self, local, tmp_path):
        make = maker()

        @rz.transform(SCHEMA)
        def dies_once(i):
            if i == 11 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            # A batch of columns is staged at once, so the dead worker leaves shards behind.
            return rz.Columns({name: [value] for name, value in make(i).items()})

        self.store(dies_once(range(14)), local, batch_size=6)
        assert (tmp_path / "killed").exists()
        assert_holds(local, range(14))

    def test_memory_is_refused_as_target_and_as_source(self, new_place, local):
        memory = new_place("memory")
        with pytest.raises(ArgumentError, match="only in this process"):
            self.store(rows(range(3)), memory)
        assert memory.keys() == []
        view = rows(range(3)).store(memory.url).select([2, 0])
        with pytest.raises(ArgumentError, match="only in this process"):
            self.store(rz.transform(SCHEMA)(dict)(view), local)
        assert local.keys() == []

    def test_the_driver_reads_and_writes_no_shard(self, local):
        url, driver = local.url, os.getpid()

        class Guarded(LocalStorage):
            def put(self, key, pieces):
                assert os.getpid() != driver or "staged" not in key
                super().put(key, pieces)

            def open(self, key, tail):
                found = super().open(key, tail)
                # The driver may read shapes, whose shards are tiny.
                assert os.getpid() != driver or found is None or found[0].size < 5000
                return found

        noisy = rz.transform({"x": rz.Tensor((None,), "float64", shard_rows=4)})(
            lambda i: {"x": np.random.default_rng(i).random(1000 + i)}
        )
        ds = noisy(range(9)).store(Guarded(url), scheduler=self.scheduler, workers=2, batch_size=3)
        same(rz.open(ds.url)["x", :], [each["x"] for each in noisy(range(9))])
