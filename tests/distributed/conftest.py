"""Real Dask and Ray clusters that stay on loopback."""

import pytest

import tests.support  # noqa: F401 (sets what Ray reads when it is imported)

DASK_ON_LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


@pytest.fixture(scope="package")
def dask_cluster():
    """Two worker processes, which all the tests here share."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **DASK_ON_LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def dask_client(dask_cluster):
    """The default client, for one test."""
    with pytest.importorskip("distributed").Client(dask_cluster) as client:
        client.wait_for_workers(2)  # an earlier test may have killed one
        yield client


@pytest.fixture(scope="session")
def ray_home(tmp_path_factory):
    """Ray asks cloud metadata addresses what it runs on, unless it finds this file in HOME.

    One for the whole run: a second start expects the token that the first one left here.
    """
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return home


@pytest.fixture(scope="package")
def ray_offline(ray_home):
    """The module `ray`, not started. Every test that starts Ray needs this fixture."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(ray_home))
        patch.delenv("RAY_ADDRESS", raising=False)
        # By default Ray's workers give way to every other process, and starve beside other tests.
        patch.setenv("RAY_worker_niceness", "0")
        yield pytest.importorskip("ray")


@pytest.fixture(scope="package")
def ray_cluster(ray_offline):
    """The module `ray`, started with two CPUs. All the tests here share the cluster."""
    ray_offline.init(address="local", num_cpus=2, include_dashboard=False)
    yield ray_offline
    ray_offline.shutdown()
