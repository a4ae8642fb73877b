import os
import subprocess
import sys

import pytest

from ragzarr.compute.schedulers import open_runner
from ragzarr.errors import ArgumentError
from tests.compute.contract import RemoteRunner
from tests.distributed.conftest import DASK_ON_LOOPBACK


class BorrowedCluster(RemoteRunner):
    @pytest.mark.skipif(not os.path.isdir("/proc/self/cwd"), reason="needs Linux's /proc")
    def test_a_folder_that_differs_on_the_workers_is_refused(self, runner, tmp_path, monkeypatch):
        # As on two machines, this path exists everywhere but is not the same folder.
        monkeypatch.chdir(tmp_path)
        with pytest.raises(ArgumentError, match="do not have that folder"):
            runner.require_shared("/proc/self/cwd/out")

    def test_workers_limits_the_share_of_the_cluster(self, runner):
        assert runner.workers == 2
        source = iter(range(9))
        with open_runner(runner.name, 1) as narrow:
            assert next(narrow.map(str, source)) == "0"
        assert next(source) == 1
        assert list(runner.map(str, [7])) == ["7"]  # the cluster outlives its borrower


class TestDask(BorrowedCluster):
    @pytest.fixture
    def runner(self, dask_client):
        with open_runner("dask") as runner:
            yield runner

    def test_the_callers_workers_are_used(self, runner, dask_client):
        dask_client.run(lambda: os.environ.update(WHOSE="caller"))
        assert list(runner.map(lambda name: os.environ[name], ["WHOSE"])) == ["caller"]


def test_an_interrupt_does_not_wait_for_dask_workers_that_are_gone():
    distributed = pytest.importorskip("distributed")

    def interrupted():
        yield 1
        raise KeyboardInterrupt

    with (
        distributed.LocalCluster(n_workers=0, **DASK_ON_LOOPBACK) as cluster,
        distributed.Client(cluster),
        open_runner("dask") as runner,
        pytest.raises(KeyboardInterrupt),
    ):
        list(runner.map(str, interrupted()))


class TestRay(BorrowedCluster):
    @pytest.fixture
    def runner(self, ray_cluster):
        with open_runner("ray") as runner:
            yield runner


STARTS_ITS_OWN = """
import os, sys, psutil
from ragzarr.compute.schedulers import open_runner

me = psutil.Process()
with open_runner(sys.argv[1], 1) as runner:
    (pid,) = runner.map(lambda _: os.getpid(), [0])
    worker = psutil.Process(pid)
    hosts = {
        connection.laddr.ip.removeprefix("::ffff:")
        for process in (me, *me.children(recursive=True))
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
assert hosts == {"127.0.0.1"}, hosts
psutil.wait_procs([worker], timeout=30)
assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE
"""


@pytest.mark.parametrize("scheduler", ["dask", "ray"])
def test_a_cluster_is_started_on_loopback_and_stopped(scheduler, request):
    """In another process, since this one is attached to the shared clusters."""
    if scheduler == "ray":
        request.getfixturevalue("ray_offline")
    else:
        pytest.importorskip("distributed")
    subprocess.run([sys.executable, "-c", STARTS_ITS_OWN, scheduler], check=True)
