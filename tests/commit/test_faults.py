"""A commit is all or nothing, whichever call fails."""

import errno
import itertools
import os
from contextlib import suppress
from dataclasses import replace

import pytest

import ragzarr as rz
from tests.commit.scenarios import OLD, SCENARIOS, SCHEMA, check_next_writer, start, state
from tests.support.seam import WRITES, Died, Watched, failing


def fail_each_call(new_place, kind, scenario, modes, *, only=None):
    commit, new = SCENARIOS[scenario]
    place = new_place(kind)
    start(place)
    clean = Watched(place.storage())
    commit(clean)
    assert state(place.open()) == new
    numbers = [at for at, call in enumerate(clean.calls) if only is None or call[0] in only]
    outcomes = []
    for number, (after, dies) in itertools.product(numbers, modes):
        if after and clean.calls[number][0] not in WRITES:
            continue  # a read has no effect, so this equals failing before it
        place = new_place(kind)
        storage = place.storage()
        start(replace(place, url=storage))
        acknowledged = False
        with suppress(rz.StorageError, Died):
            commit(Watched(storage, failing(number, after=after, dies=dies)))
            acknowledged = True
        outcomes.append(state(rz.open(storage)))
        assert outcomes[-1] in ([new] if acknowledged else [OLD, new]), clean.calls[number]
        check_next_writer(place, storage)
    assert OLD in outcomes
    assert new in outcomes


# The handle of a process that died was, of course, dropped with its writes pending.
pytestmark = pytest.mark.filterwarnings("ignore:.*never committed")


@pytest.mark.parametrize("dies", [False, True])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_each_call_fails_in_turn(new_place, scenario, dies):
    fail_each_call(new_place, "local", scenario, [(False, dies), (True, dies)])


@pytest.mark.parametrize("scenario", ["overwrite", "drop", "replace"])
def test_each_write_to_a_bucket_is_the_last(new_place, scenario):
    # Dying before a write leaves what dying after the one before it does.
    fail_each_call(new_place, "minio", scenario, [(False, True)], only=WRITES)


@pytest.mark.parametrize("after", [False, True])
def test_a_writer_that_tries_again_commits_exactly_once(new_place, after):
    for number in itertools.count():
        place = new_place("local")
        start(place)
        storage = Watched(place.storage())
        ds = rz.open(storage, "r+")
        ds.append({"x": [4], "y": 4})
        first = len(storage.calls) + number

        def two_calls_fail(at, name, arguments, done, first=first):
            if (at, done) in ((first, after), (first + 1, False)):
                raise rz.StorageError("injected")

        storage.hook = two_calls_fail
        for _ in range(3):
            with suppress(rz.StorageError):
                ds.commit()
        assert state(place.open()) == {"x": [*OLD["x"], [4]], "y": [1, 2, 3, 4]}
        assert place.zarr()["y/data"][:].tolist() == [1, 2, 3, 4]
        if len(storage.calls) <= first:
            break
    assert number > 15


def test_rollback_keeps_the_staging_of_a_commit_in_doubt(local):
    start(local)

    def lose_the_answer(number, name, arguments, done):
        if done and storage.named("create"):
            raise rz.StorageError("injected")

    storage = Watched(local.storage(), lose_the_answer)
    ds = rz.open(storage, "r+")
    ds.append({"x": [4], "y": 4})
    with pytest.raises(rz.StorageError, match="not known"):
        ds.commit()
    with pytest.raises(rz.StorageError, match="no known outcome"):
        ds.append({"x": [5], "y": 5})
    storage.hook = None
    ds.rollback()
    assert state(ds)["x"] == [*OLD["x"], [4]]
    check_next_writer(local)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_full_disk(new_place, monkeypatch, scenario):
    commit, new = SCENARIOS[scenario]
    real = os.writev
    for room in itertools.count():
        place = new_place("local")
        start(place)
        calls = itertools.count()

        def writev(file, pieces, calls=calls, room=room):
            if next(calls) < room:
                return real(file, pieces)
            os.write(file, b"".join(pieces)[:5])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(os, "writev", writev)
            try:
                commit(place.storage())
                break
            except rz.StorageError as error:
                message = str(error)
        assert "No space left" in message
        assert state(place.open()) == (new if "is committed" in message else OLD)
        check_next_writer(place)
    assert room >= 2


def test_buffered_rows_outlive_a_full_disk(local):
    def full(number, name, arguments, done):
        if name == "put":
            raise rz.StorageError("No space left on device")

    storage = Watched(local.storage())
    with rz.create(storage, SCHEMA) as ds:
        ds.append({"x": [1], "y": 1})
        storage.hook = full
        with pytest.raises(rz.StorageError):
            ds.extend({"x": [[9]] * 5, "y": [9] * 5})
        with pytest.raises(rz.StorageError):
            ds.close()
        storage.hook = None
        ds.extend({"x": OLD["x"][1:], "y": [2, 3]})
    assert state(local.open()) == OLD
    check_next_writer(local)


@pytest.mark.parametrize("action", ["create", "delete"])
def test_an_interrupted_create_or_delete_can_be_finished(new_place, action):
    for number in itertools.count():
        place = new_place("local")
        if action == "delete":
            start(place)
        storage = Watched(place.storage(), failing(number, after=True, dies=True))
        with suppress(Died):
            rz.delete(storage) if action == "delete" else rz.create(storage, SCHEMA)
            break
        with suppress(rz.NotFoundError):
            assert state(place.open()) == (OLD if action == "delete" else {"x": [], "y": []})
        start(place, overwrite=True)
        assert state(place.open()) == OLD
        assert place.verify() == []
    assert number > 10


def test_a_file_system_without_hard_links(local, monkeypatch):
    def link(source, target):
        raise OSError(errno.EPERM, "no links here")

    monkeypatch.setattr(os, "link", link)
    start(local)
    assert not local.storage().create("zarr.json", b"")
    assert state(local.open()) == OLD
    check_next_writer(local)
