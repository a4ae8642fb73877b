"""Real processes that race, or are killed."""

import os
import random
import time

import pytest

from tests.commit import workers
from tests.commit.scenarios import check_next_writer
from tests.commit.workers import SCHEMA, context, row, whole


def test_a_writer_killed_at_100_random_moments(local):
    with local.create(SCHEMA) as ds:
        ds.append(row(1))
    chance, length, unpublished = random.Random(0), 1, 0
    for kill in range(100):
        receive, send = context.Pipe(duplex=False)
        writer = context.Process(target=workers.write_for_ever, args=(local, send))
        writer.start()
        send.close()
        assert os.read(receive.fileno(), 1)
        if kill % 2 == 0:  # let one commit through, which shows how long one takes just now
            started = time.monotonic()
            assert os.read(receive.fileno(), 1)
            pace, length = time.monotonic() - started, length + 2
        time.sleep(chance.random() * 1.5 * pace)
        writer.kill()
        writer.join()
        acknowledged = length + 2 * len(os.read(receive.fileno(), 10_000))
        receive.close()
        ds = local.open()
        length = len(ds)
        assert length in (acknowledged, acknowledged + 2)
        assert whole(ds[:]) == [length, *range(1, length)]
        unpublished += local.zarr()["id/data"].shape != (length,)
    assert unpublished, "no kill landed between a commit and the end of its publishing"
    check_next_writer(local)


def run_all(place, target, shares, meanwhile):
    children = [context.Process(target=target, args=(place, share)) for share in shares]
    try:
        for child in children:
            child.start()
        while any(child.is_alive() for child in children):
            meanwhile()
            time.sleep(0.3 if place.options else 0.05)
    finally:
        for child in children:
            child.kill()
            child.join()
    assert [child.exitcode for child in children] == [0] * len(shares)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("kind", ["local", "minio"])
def test_four_processes_append_50_commits_each(new_place, kind):
    place = new_place(kind)
    place.create(SCHEMA)
    reader, seen = place.open(), []

    def read():
        assert whole(reader[:]) == seen  # an old handle, on shards that have moved on
        reader.refresh()
        found = whole(reader[::-1])[::-1]
        assert found[: len(seen)] == seen
        seen[:] = found

    run_all(place, workers.append, [range(start, 200, 4) for start in range(4)], read)
    read()
    assert sorted(seen) == list(range(200))
    assert all([n for n in seen if n % 4 == k] == list(range(k, 200, 4)) for k in range(4))
    assert reader.version == 201
    check_next_writer(place)


@pytest.mark.parametrize("kind", ["local", "minio"])
def test_processes_write_disjoint_rows_of_one_shard(new_place, kind):
    place = new_place(kind)
    with place.create(SCHEMA) as ds:
        ds.extend([row(100)] * 16)
    reader = place.open()
    shares = [range(start, 16, 4) for start in range(4)]
    run_all(place, workers.assign, shares, lambda: (reader.refresh(), whole(reader[:])))
    assert whole(place.open()[:]) == list(range(16))
    check_next_writer(place)
