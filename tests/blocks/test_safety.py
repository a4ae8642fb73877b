"""Damaged sources, targets that exist, and jobs that are cut off."""

import os
import subprocess
import sys

import fsspec
import h5py
import numpy as np
import pytest
import zarr

from ragzarr import blocks, errors
from tests.blocks.stores import TARGETS, assert_holds, files, numbers, put, target

DATA, CHUNKS = numbers((7, 8)), (3, 3)


def interrupt(done, total):
    if done:
        raise KeyboardInterrupt


@pytest.fixture(params=["ours", "foreign"])
def folder(request, tmp_path):
    if request.param == "foreign":
        return put(tmp_path, "npy-blocks", DATA, CHUNKS)
    blocks.split(DATA, tmp_path / "a", CHUNKS, format="npy")
    return tmp_path / "a"


@pytest.mark.parametrize("name", ["0_0.npy", "1_1.npy", "2_2.npy"])
@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (os.remove, errors.CorruptionError),
        (lambda path: np.save(path, np.zeros((3, 5), "i4")), errors.ShapeError),
        (lambda path: np.save(path, np.zeros(3, "i4")), errors.ShapeError),
        (lambda path: np.save(path, np.load(path).astype("f4")), errors.DTypeError),
        (lambda path: os.truncate(path, path.stat().st_size - 1), errors.CorruptionError),
        (lambda path: path.write_bytes(b""), errors.CorruptionError),
    ],
    ids=["missing", "misshapen", "axes", "dtype", "short", "empty"],
)
def test_a_bad_block_is_named_before_any_write(folder, name, damage, error):
    damage(folder / name)
    with pytest.raises(error, match=name):
        blocks.merge(folder, folder.parent / "out.npy")
    assert os.listdir(folder.parent) == ["a"]


def test_a_lost_last_row_of_blocks_is_noticed(tmp_path):
    blocks.split(DATA, tmp_path / "a", CHUNKS)
    for path in tmp_path.glob("a/2_*"):
        path.unlink()
    with pytest.raises(errors.CorruptionError, match=r"2_0.hdf5 is missing, and 2 more"):
        blocks.merge(tmp_path / "a", tmp_path / "out.npy")


@pytest.mark.parametrize("name", ["0_0.hdf5", "0_0_0.npy", "00_0.npy", ".blocks.json"])
def test_a_stray_file_is_named(folder, name):
    (folder / name).write_text("{}")
    with pytest.raises(errors.Error, match=name):
        blocks.merge(folder, folder.parent / "out.npy")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("hdf5-blocks", "a/1_1.hdf5"),
        ("zarr", "a.zarr/c/1/1"),
        ("zarr-plain", "a.zarr/c/1/1"),
        ("zarr", "a.zarr/zarr.json"),
        ("hdf5", "a.h5"),
    ],
)
def test_an_object_cut_short_is_named(tmp_path, kind, name):
    source = put(tmp_path, kind, DATA, CHUNKS)
    os.truncate(tmp_path / name, (tmp_path / name).stat().st_size - 5)
    with pytest.raises(errors.CorruptionError, match=name):
        blocks.rechunk(source, tmp_path / "out.npy", None)
    assert len(os.listdir(tmp_path)) == 1


@pytest.mark.parametrize("kind", TARGETS)
def test_a_target_is_replaced_only_when_asked_and_whole(tmp_path, kind):
    new = target(tmp_path, kind, CHUNKS)
    with pytest.raises(KeyboardInterrupt):
        blocks.rechunk(DATA, **new, progress=interrupt)
    assert not os.listdir(tmp_path)

    blocks.rechunk(DATA, **new)
    with pytest.raises(errors.ExistsError, match="overwrite=True"):
        blocks.rechunk(-DATA, **new)
    with pytest.raises(KeyboardInterrupt):
        blocks.rechunk(-DATA, **new, overwrite=True, progress=interrupt)
    assert_holds(tmp_path, kind, DATA, CHUNKS)

    blocks.rechunk(-DATA[:4], **new, overwrite=True)
    assert_holds(tmp_path, kind, -DATA[:4], CHUNKS)
    blocks.rechunk(new["target"], **target(tmp_path, kind, (2, 5)), overwrite=True)
    assert_holds(tmp_path, kind, -DATA[:4], (2, 5))
    assert len(os.listdir(tmp_path)) == 1


@pytest.mark.parametrize("name", ["out", "a.h5:/copy"])
def test_a_killed_job_leaves_no_target_and_the_next_one_tidies(tmp_path, name):
    source, new = put(tmp_path, "hdf5", DATA), f"{tmp_path}/{name}"
    code = (
        "import os, sys; from ragzarr import blocks\n"
        "blocks.rechunk(*sys.argv[1:], 3, progress=lambda done, _: done and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", code, source, new]).returncode == 9
    assert list(tmp_path.glob(".*.partial"))
    with pytest.raises(errors.NotFoundError):
        blocks.verify(new, DATA)
    blocks.rechunk(source, new, 3)
    assert blocks.verify(new, DATA)
    assert not list(tmp_path.glob(".*"))
    with h5py.File(tmp_path / "a.h5") as file:
        assert set(file) <= {"data", "copy"}


def test_a_second_job_for_one_target_is_refused(tmp_path):
    def rival(done, total):
        with pytest.raises(errors.ConflictError, match="Another job"):
            blocks.split(-DATA, tmp_path / "a", CHUNKS)

    blocks.split(DATA, tmp_path / "a", CHUNKS, progress=rival)
    assert_holds(tmp_path, "hdf5-blocks", DATA, CHUNKS)


@pytest.mark.parametrize("name", ["a.npy", "a.h5", "a.zarr", "a"])
def test_a_file_that_appears_meanwhile_is_kept(tmp_path, name):
    with pytest.raises(errors.ExistsError):
        blocks.rechunk(
            DATA, tmp_path / name, -1, progress=lambda *_: (tmp_path / name).write_text("mine")
        )
    assert files(tmp_path) == {tmp_path / name: b"mine"}


@pytest.mark.parametrize(
    "name", ["notes", "notes.zarr", "numbers.zarr", "group.zarr", "text.h5", "a.h5:/group", "d.npy"]
)
def test_overwrite_never_removes_anything_else(tmp_path, name):
    for path in "notes/notes.txt", "notes.zarr/notes.txt", "numbers.zarr/1", "text.h5", "d.npy/x":
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text("keep")
    zarr.create_group(tmp_path / "group.zarr")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["group/x"] = 1
    before = files(tmp_path)
    with pytest.raises(errors.ExistsError, match="never replaced"):
        blocks.rechunk(DATA, f"{tmp_path}/{name}", -1, overwrite=True)
    assert files(tmp_path) == before


@pytest.mark.parametrize("kind", ["memory", "minio", "gcs"])
def test_a_store_that_cannot_rename(new_place, kind):
    place = new_place(kind)
    url, options = place.url, place.options
    fs, root = fsspec.url_to_fs(url, use_listings_cache=False, **options)
    job = {"storage_options": options}
    with pytest.raises(KeyboardInterrupt):
        blocks.rechunk(DATA, url, CHUNKS, progress=interrupt, **job)
    assert not fs.find(root)

    blocks.rechunk(DATA, url, CHUNKS, **job)
    keys = fs.find(root)
    with pytest.raises(errors.ExistsError):
        blocks.rechunk(DATA, url, CHUNKS, **job)
    with pytest.raises(KeyboardInterrupt):
        blocks.rechunk(-DATA, url, 2, overwrite=True, progress=interrupt, **job)
    assert fs.find(root) == keys
    for chunks, count in ((7, 2), 4), ((4, 8), 2):  # onto itself, under each spelling of keys
        blocks.rechunk(url, f"{url}/", chunks, overwrite=True, **job)
        assert len(fs.find(root)) == count + 1
        store = zarr.storage.FsspecStore.from_url(url, options, read_only=True)
        np.testing.assert_array_equal(zarr.open_array(store, mode="r")[...], DATA)

    fs.rm(f"{root}/zarr.json")
    with pytest.raises(errors.NotFoundError):
        blocks.verify(url, DATA, **job)
    with pytest.raises(errors.ExistsError, match="unfinished"):
        blocks.rechunk(DATA, url, CHUNKS, **job)
    fs.pipe_file(f"{root}/notes.txt", b"keep")
    with pytest.raises(errors.ExistsError, match="notes.txt"):
        blocks.rechunk(DATA, url, CHUNKS, overwrite=True, **job)
    fs.rm(root, recursive=True)

    store = zarr.storage.FsspecStore.from_url(url, options)
    zarr.create_array(store, data=DATA, chunks=(2, 2), shards=(4, 4))
    assert blocks.verify(url, DATA, **job)
    fs.rm(root, recursive=True)


def test_a_star_in_a_url_is_no_pattern(new_place):
    url = new_place("memory").url
    for name, chunks in ("ab", 2), ("a*", 2), ("a*", 4):
        blocks.rechunk(DATA, f"{url}/{name}", chunks, overwrite=True)
    assert blocks.verify(f"{url}/ab", DATA)
    assert blocks.verify(f"{url}/a*", DATA)


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"source": "nowhere.npy"}, errors.NotFoundError, "nowhere.npy"),
        ({"source": "a.h5:/other"}, errors.NotFoundError, "/other.*holds: data"),
        ({"source": "empty"}, errors.NotFoundError, "no block files"),
        ({"source": 3}, errors.ArgumentError, "path or a URL"),
        ({"source": np.array([None])}, errors.DTypeError, "fixed size"),
        ({"source": np.array(["text"])}, errors.DTypeError, "HDF5 cannot hold"),
        ({"source": DATA, "scheduler": "processes"}, errors.ArgumentError, "source's path"),
        ({"target": "memory://a", "scheduler": "processes"}, errors.ArgumentError, "this process"),
        ({"target": "memory://a.h5:/data"}, errors.ArgumentError, "must be local"),
        ({"target": "b.h5:/"}, errors.ArgumentError, "root group"),
        ({"target": "b.npy"}, errors.ArgumentError, "one block"),
        ({"target": "b.h5", "format": "npy"}, errors.ArgumentError, "named as hdf5"),
        ({"target": "."}, errors.ArgumentError, "working directory"),
        ({"target": "a.h5/b"}, errors.StorageError, "a.h5/b"),
        ({"source": np.broadcast_to(0, (10**4,) * 2)}, errors.ArgumentError, "limit is 10,000,000"),
        ({"format": "tiff"}, errors.ArgumentError, "format"),
        ({"compression": "zip"}, errors.ArgumentError, "compression"),
        ({"scheduler": "spark"}, errors.ArgumentError, "scheduler"),
    ],
)
def test_bad_arguments_change_nothing(tmp_path, monkeypatch, change, error, cause):
    put(tmp_path, "hdf5", DATA)
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    before = files(tmp_path)
    with pytest.raises(error, match=cause):
        blocks.rechunk(**{"source": "a.h5", "target": "out", "chunks": 2} | change)
    assert files(tmp_path) == before
