"""Reading ahead: its bound, its errors and its end."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

import ragzarr as rz
from tests.loader.common import Watch, checked_rows, flat, loader_threads, numbered, rows_of, sample

each_shuffle = pytest.mark.parametrize("window", [None, 2])


def test_it_works_ahead_on_threads_but_only_so_far(local):
    made, threads = threading.Semaphore(0), set()

    def count(sample):
        threads.add(threading.current_thread())
        made.release()
        return sample

    loop = iter(rz.Loader(numbered(local, 40), 1, transform=count, threads=3, prefetch=5))
    next(loop)
    assert all(made.acquire(timeout=30) for _ in range(1 + 5))
    assert not made.acquire(timeout=0.1)
    next(loop)
    assert made.acquire(timeout=30)
    assert threading.current_thread() not in threads
    loop.close()


def test_the_next_window_loads_behind_the_present_one(local):
    numbered(local, 200, shard_rows=20)
    watch = Watch(ds := local.open())
    loop = iter(rz.Loader(ds, 2, window=2))
    next(loop)
    for _ in range(3000):
        if len(watch.shards()) >= 4:
            break
        threading.Event().wait(0.01)
    assert len(watch.shards()) == 4
    loop.close()


@each_shuffle
def test_leaving_a_loop_stops_the_threads(local, window):
    loader = rz.Loader(numbered(local, 40), 2, epochs=None, window=window, threads=3)
    for _ in loader:
        assert len(loader_threads()) >= 3
        break
    assert not loader_threads()

    def fail():
        for _ in loader:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert not loader_threads()
    list(rz.Loader(local.open(), 2, window=window, threads=3))
    assert not loader_threads()


def test_a_program_ends_with_a_loop_still_open_and_needs_no_torch(local):
    numbered(local, 40)
    program = (
        "import sys, ragzarr as rz\n"
        "loop = iter(rz.Loader(rz.open(sys.argv[1]), 2, epochs=None, window=2, threads=3))\n"
        "print(len(next(loop)['x']), 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", program, local.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert (done.stdout, done.stderr) == ("2 False\n", "")


@each_shuffle
@pytest.mark.parametrize("threads", [0, 3])
@pytest.mark.parametrize(
    ("error", "kind"),
    [(ValueError, ValueError), (KeyError, KeyError), (StopIteration, RuntimeError)],
)
def test_a_transforms_error_comes_in_turn_with_its_row(local, window, threads, error, kind):
    ds, broken, found = numbered(local, 20), True, []

    def fragile(sample):
        if broken and sample["y"] == 13:
            raise error("no good")
        return sample

    whole = rows_of(rz.Loader(ds, 2, window=window))
    loader = rz.Loader(ds, 2, window=window, threads=threads, transform=fragile)
    with pytest.raises(kind, match=r"row 13\b"):
        found.extend(batch["_rows"].tolist() for batch in loader)
    assert 13 in whole[len(found)]
    assert not loader_threads()
    broken = False
    assert found + checked_rows(loader) == whole  # the next loop tries that batch again


@each_shuffle
def test_damage_is_reported_with_its_row_and_object(local, window):
    numbered(local, 40, shard_rows=10)
    path = Path(local.url, "x/data/c.1.0")
    stored = bytearray(path.read_bytes())
    stored[stored.index(sample(13).tobytes())] ^= 1
    path.write_bytes(stored)
    found = []
    with pytest.raises(rz.CorruptionError, match=r"x/data/c\.1\.0.*row 13\)"):
        found.extend(
            checked_rows([batch])[0] for batch in rz.Loader(local.open(), 5, window=window)
        )
    assert 13 not in flat(found)
    assert not loader_threads()


@each_shuffle
def test_rows_that_are_cut_off_during_a_loop_are_reported(local, window):
    ds = numbered(local, 40)
    loop = iter(rz.Loader(ds, 2, window=window, shuffle=False, threads=0))
    next(loop)
    with local.open("r+") as writer:
        writer.resize(21)
    ds.refresh()
    with pytest.raises(IndexError, match=r"row 21\)"):
        list(loop)
