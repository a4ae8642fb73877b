"""Real Dask and Ray clusters that stay on loopback."""

import os

import pytest

# Ray reads these when it is imported.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testkey",
    AWS_SECRET_ACCESS_KEY="testsecret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE="/dev/null",
    AWS_SHARED_CREDENTIALS_FILE="/dev/null",
    GCSFS_NO_TELEMETRY="1",
    NO_GCE_CHECK="true",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    DO_NOT_TRACK="1",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
)


@pytest.fixture(scope="class")
def dask_client():
    """The default client, on two worker processes. A class of tests shares one."""
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def ray_home(tmp_path_factory):
    """Ray asks cloud metadata addresses what it runs on, unless it finds this file in HOME.

    One for the whole run: a second start expects the token that the first one left here.
    """
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return home


@pytest.fixture(scope="class")
def ray_offline(ray_home):
    """The module `ray`, not started. Every test that starts Ray needs this fixture."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(ray_home))
        patch.delenv("RAY_ADDRESS", raising=False)
        yield pytest.importorskip("ray")


@pytest.fixture(scope="class")
def ray_cluster(ray_offline):
    """The module `ray`, started with two CPUs. A class of tests shares one cluster."""
    ray_offline.init(address="local", num_cpus=2, include_dashboard=False)
    yield ray_offline
    ray_offline.shutdown()
