import os
import subprocess
import sys
import threading

import pytest

import ragzarr as rz
from ragzarr.tensor import threads


@pytest.fixture
def given(monkeypatch):
    def set_to(value):
        monkeypatch.setenv("RAGZARR_THREADS", value)
        threads._stop()
        threads._forget()

    yield set_to
    threads._stop()
    threads._forget()


def test_calls_overlap_keep_their_order_and_nest(given):
    given("3")
    together = threading.Barrier(3)

    def call(item):
        together.wait(30)
        return threads.spread(abs, [-item, item])

    assert threads.spread(call, range(6)) == [[item, item] for item in range(6)]


def test_one_thread_means_the_caller_alone(given):
    given("1")
    assert set(threads.spread(lambda _: threading.get_ident(), range(50))) == {
        threading.get_ident()
    }


@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_comes_after_the_running_calls_have_ended(given, in_caller):
    given("2")
    caller, together, failed, ended = (
        threading.get_ident(),
        threading.Barrier(2),
        threading.Event(),
        [],
    )

    def call(item):
        together.wait(30)
        if (threading.get_ident() == caller) == in_caller:
            failed.set()
            raise KeyError(item)
        failed.wait(30)
        ended.append(sum(range(10**6)))

    with pytest.raises(KeyError):
        threads.spread(call, range(2))
    assert len(ended) == 1


@pytest.mark.parametrize("value", ["0", "-1", "two", "1.5", "9" * 5000], ids=lambda text: text[:5])
def test_a_bad_setting_is_named(given, value):
    given(value)
    with pytest.raises(rz.Error, match="RAGZARR_THREADS"):
        threads.spread(abs, [1, 2])


def test_threads_work_on_both_sides_of_a_fork_and_at_exit():
    script = """
import atexit, os, threading
from ragzarr.tensor.threads import spread

def overlap():
    together = threading.Barrier(2)
    assert sorted(spread(lambda _: together.wait(30), [0, 1])) == [0, 1]

overlap()
child = os.fork()
assert threading.active_count() == 1
overlap()
if not child:
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
atexit.register(lambda: print(spread(abs, [-1, -2])))
"""
    settings = {**os.environ, "RAGZARR_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=settings, capture_output=True, text=True, check=False
    )
    assert (done.stdout, done.stderr) == ("[1, 2]\n", "")
