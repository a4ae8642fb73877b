"""Two handles, in orders that the test decides."""

import itertools
import os
import time
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

import ragzarr as rz
from tests.commit.scenarios import OLD, SCENARIOS, SCHEMA, check_next_writer, start, state
from tests.support.seam import WRITES, Watched


def test_two_appends_and_two_row_writes_all_land(place):
    place.create(SCHEMA)
    one, other = place.open("r+"), place.open("r+")
    one.append({"x": [1], "y": 1})
    other.append({"x": [2, 2], "y": 2})
    one.commit()
    other.commit()
    one.refresh()
    assert state(one) == state(other) == {"x": [[1], [2, 2]], "y": [1, 2]}
    one["x", 0], other["x", 1] = [3, 3, 3], [4]
    one.close()
    other.close()
    assert state(place.open())["x"] == [[3, 3, 3], [4]]
    check_next_writer(place)


def set_(name, row, value):
    return lambda ds: ds.__setitem__((name, row), value)


ACTIONS = {
    "append": lambda ds: ds.append({"x": [9], "y": 9}),
    "x0": set_("x", 0, [7, 7]),
    "x2": set_("x", 2, [8]),
    "y0": set_("y", 0, 6),
    "shrink": lambda ds: ds.resize(2),
    "lengthen": lambda ds: ds.resize(5),
    "grow": lambda ds: ds["x"].grow((9,)),
    "add": lambda ds: ds.add_tensor("z", rz.Tensor((), "int8", optional=True)),
    "add Z": lambda ds: ds.add_tensor("Z", rz.Tensor((), "int8", optional=True)),
    "drop": lambda ds: ds.drop_tensor("x"),
    "attr": lambda ds: ds.attrs.update(a=1),
    "attr 2": lambda ds: ds.attrs.update(a=2),
}

# The first to commit -> those that then clash.
CLASHES = {
    "append": ["shrink", "lengthen", "drop"],
    "x0": ["x0", "drop"],
    "x2": ["x2", "shrink", "drop"],
    "y0": ["y0"],
    "shrink": ["x2", "shrink", "lengthen", "drop"],
    "lengthen": ["shrink", "lengthen", "drop"],
    "add": ["add", "add Z"],
    "add Z": ["add", "add Z"],
    "drop": ["append", "x0", "x2", "lengthen", "grow", "drop"],
    "attr": ["attr 2"],
    "attr 2": ["attr"],
}


def everything(ds):
    return repr(ds[:]), ds.schema, dict(ds.attrs)


@pytest.mark.parametrize("first", ACTIONS)
def test_a_race_ends_as_taking_turns_would_or_in_a_conflict(new_place, first):
    for second in ACTIONS:
        raced, in_turn = new_place("memory"), new_place("memory")
        start(raced)
        start(in_turn)
        late = raced.open("r+")
        ACTIONS[second](late)
        for place in (raced, in_turn):
            with place.open("r+") as ds:
                ACTIONS[first](ds)
        if second in CLASHES.get(first, ()):
            with pytest.raises(rz.ConflictError, match="rollback"):
                late.commit()
            late.rollback()
        else:
            late.commit()
            with in_turn.open("r+") as ds:
                ACTIONS[second](ds)
        assert everything(late) == everything(raced.open()) == everything(in_turn.open()), second
        assert raced.verify() == []
        assert not [key for key in raced.keys() if "staged" in key]


def test_a_loser_rebuilds_only_the_shards_that_the_winner_touched(local):
    local.create(SCHEMA, length=8)
    storage = Watched(local.storage())
    late = rz.open(storage, "r+")
    late["x", :7] = [[row] for row in range(7)]
    with local.open("r+") as ds:
        ds["x", 7] = [7]
    late.close()
    assert len(storage.named("put")) == 4 + 1 + 2  # data and sidecar, then one of each again
    assert state(local.open())["x"] == [[row] for row in range(8)]


def test_first_writers_that_chose_different_layouts(local):
    local.create({"x": rz.Tensor((None,), "uint8")})
    one, other = local.open("r+"), local.open("r+")
    samples = [np.ones(3, "uint8"), np.arange(900_000).astype("uint8")]
    one.append({"x": samples[0]})
    other.append({"x": samples[1]})
    one.close()
    other.close()
    assert all(map(np.array_equal, local.open()["x", :], samples))
    check_next_writer(local)


def test_a_reader_moves_on_only_when_its_rows_were_replaced(place):
    start(place)
    reader, writer = place.open(), place.open("r+")
    with place.open("r+") as ds:
        ds[0] = {"x": [7, 7], "y": 7}
        ds.append({"x": [4], "y": 4})
    for handle in (reader, writer):
        assert (handle[1]["x"].tolist(), len(handle), handle.version) == ([2, 2], 3, 2)
    assert (reader[0]["x"].tolist(), reader[0]["y"], len(reader)) == ([7, 7], 7, 4)
    with pytest.raises(rz.ConflictError, match="row 0"):
        writer[0]
    writer.refresh()
    assert state(writer) == state(reader)


def test_a_cached_index_never_returns_another_row(place):
    with place.create({"x": rz.Tensor((None,), "int16", shard_rows=4)}) as ds:
        ds.extend({"x": [[1], [2], [3], [4]]})
    reader = place.open()
    reader["x", 0]
    with place.open("r+") as ds:
        ds["x", 0] = []  # the others slide into each other's places
    assert [each.tolist() for each in reader["x", 1:]] == [[2], [3], [4]]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_read_sees_one_commit_wherever_another_lands(new_place, scenario):
    commit, new = SCENARIOS[scenario]
    for number in itertools.count():
        place = new_place("local")
        start(place)

        def meanwhile(at, name, arguments, done, number=number, place=place):
            if (at, done) == (number, False):
                commit(place.storage())

        storage = Watched(place.storage(), meanwhile)
        assert state(rz.open(storage)) in (OLD, new)
        if len(storage.calls) <= number:
            break


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_reader_at_each_step_of_a_commit(local, scenario):
    commit, new = SCENARIOS[scenario]
    start(local)
    seen, waiting = [], []

    def look(number, name, arguments, done):
        seen.append(state(local.open()))
        assert all(state(old) in (OLD, new) for old in waiting)
        waiting[:] = [local.open()]

    commit(Watched(local.storage(), look))
    assert [key for key, _ in itertools.groupby(seen)] == [OLD, new]


@pytest.mark.parametrize("scenario", ["overwrite", "drop"])
def test_a_publisher_paused_at_each_step_damages_nothing(new_place, scenario):
    """On MinIO, which has no lock to hold, and enforces conditions."""
    commit, _ = SCENARIOS[scenario]
    for step in itertools.count():
        place = new_place("minio")
        direct = place.storage()
        start(replace(place, url=direct))
        paused, steps = Watched(direct), itertools.count()

        def overtake(number, name, arguments, done, paused=paused, steps=steps, step=step):
            # Between two calls that only look, a pause is the same as at the first of them.
            published = any(call[0] == "create" for call in paused.calls[:number])
            waits = name in WRITES or name != paused.calls[number - 1][0]
            if published and waits and not done and next(steps) == step:
                with rz.open(paused.inner, "r+") as ds:
                    if "x" not in ds:
                        ds.add_tensor("x", SCHEMA["x"])
                    ds.resize(6)
                    ds[:] = {"x": [[-1, -1]] * 6, "y": [-1] * 6}

        paused.hook = overtake
        commit(paused)
        if next(steps) <= step:
            break
        assert state(rz.open(direct)) == {"x": [[-1, -1]] * 6, "y": [-1] * 6}
        assert rz.verify(direct) == []
        assert place.zarr()["x/data"][:, 1].tolist() == [-1] * 6
    assert step > 6


def test_vacuum_revokes_abandoned_staging(place):
    start(place)
    slow = place.open("r+")
    slow.extend({"x": [[4]] * 4, "y": [4] * 4})
    staged = [key for key in place.keys() if "staged" in key]
    assert rz.vacuum(place.url, older_than=timedelta(hours=1), storage_options=place.options) == 0
    assert rz.vacuum(place.url, older_than=0, storage_options=place.options) == len(staged) > 0
    with pytest.raises(rz.ConflictError, match="vacuumed"):
        slow.close()
    assert state(place.open()) == OLD
    assert not [key for key in place.keys() if "staged" in key]


def test_vacuum_spares_a_writer_that_staged_lately(local):
    start(local)
    with local.open("r+") as busy:
        busy.extend({"x": [[4]] * 4, "y": [4] * 4})
        oldest = next(key for key in local.keys() if "staged" in key)
        os.utime(f"{local.url}/{oldest}", (time.time() - 10**6,) * 2)
        assert rz.vacuum(local.url) == 0
    assert len(local.open()) == 7


def test_vacuum_at_each_step_of_a_commit(new_place):
    commit, new = SCENARIOS["append"]
    for number in itertools.count():
        place = new_place("memory")
        start(place)

        def clean(at, name, arguments, done, number=number, place=place):
            if (at, done) == (number, False):
                rz.vacuum(place.url, older_than=0)

        storage, expected = Watched(place.storage(), clean), new
        try:
            commit(storage)
        except rz.ConflictError:
            expected = OLD
        assert state(place.open()) == expected
        assert place.verify() == []
        if len(storage.calls) <= number:
            break


def test_two_creators(new_place):
    for number in itertools.count():
        place, made = new_place("memory"), []

        def create(schema, storage, made=made):
            try:
                rz.create(storage, schema)
                made.append(list(schema))
            except rz.ExistsError:
                pass

        def rival(at, name, arguments, done, number=number, place=place):
            if (at, done) == (number, False):
                create({"b": "int8"}, place.storage())

        storage = Watched(place.storage(), rival)
        create({"a": "int8"}, storage)
        assert made == [list(place.open().schema)]
        if len(storage.calls) <= number:
            break
