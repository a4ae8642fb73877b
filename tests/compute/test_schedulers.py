import subprocess
import sys
import threading
import time

import psutil
import pytest

from ragzarr.compute.schedulers import open_runner
from ragzarr.errors import ArgumentError, MissingExtraError
from tests.compute.contract import AnyRunner, RemoteRunner


@pytest.fixture(scope="class")
def runner(request):
    with open_runner(request.cls.scheduler, 2) as runner:
        yield runner


class TestSerial(AnyRunner):
    scheduler = "serial"


class TestThreads(AnyRunner):
    scheduler = "threads"

    def test_tasks_run_at_once(self, runner):
        both = threading.Barrier(2, timeout=30)
        assert sorted(runner.map(lambda _: both.wait(), range(2))) == [0, 1]


class TestProcesses(RemoteRunner):
    scheduler = "processes"


def test_leaving_the_block_waits_for_an_abandoned_map():
    began, ended = threading.Event(), []

    def task(i):
        if i == 0:
            began.wait(30)
        else:
            began.set()
            time.sleep(0.1)
            ended.append(i)

    with open_runner("threads", 2) as runner:
        results = runner.map(task, range(2))
        next(results)
    assert ended == [1]


def test_a_script_needs_no_main_guard_and_leaves_no_worker(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import os, psutil\n"
        "from ragzarr.compute.schedulers import open_runner\n"
        "with open_runner('processes', 1) as runner:\n"
        "    (pid,) = runner.map(lambda _: os.getpid(), [0])\n"
        "print(pid, psutil.pid_exists(pid))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    pid, alive = done.stdout.split()
    assert alive == "False"
    assert not psutil.pid_exists(int(pid))


@pytest.mark.parametrize(
    ("scheduler", "workers", "cause"),
    [("spark", 1, "scheduler"), *(("threads", n, "workers") for n in (0, -1, 1.5, True, "2"))],
)
def test_bad_options(scheduler, workers, cause):
    with pytest.raises(ArgumentError, match=f"{cause} must be"), open_runner(scheduler, workers):
        pass


@pytest.mark.parametrize(("scheduler", "module"), [("dask", "distributed"), ("ray", "ray")])
def test_a_missing_extra_is_named(scheduler, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=rf"ragzarr\[{scheduler}\]"), open_runner(scheduler):
        pass
