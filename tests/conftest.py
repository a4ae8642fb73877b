import uuid

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tests.support import servers
from tests.support.data import ABSENT, DATA
from tests.support.places import Place

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

BUCKETS = ["moto", "minio", "gcs"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    if not DATA.is_dir():
        pytest.skip(ABSENT)
    return DATA


@pytest.fixture(scope="session")
def moto_options():
    with servers.moto() as options:
        yield options


@pytest.fixture(scope="session")
def minio_options():
    if not servers.MINIO:
        pytest.skip(servers.NO_MINIO)
    with servers.minio() as options:
        yield options


@pytest.fixture(scope="session")
def gcs_options():
    with servers.fake_gcs() as options:
        yield options


@pytest.fixture
def new_place(request, tmp_path):
    """Makes an empty Place of a kind: "local", "memory", "moto", "minio" or "gcs"."""
    in_memory = []

    def make(kind):
        name = uuid.uuid4().hex[:12]
        if kind == "local":
            return Place(kind, str(tmp_path / name))
        if kind == "memory":
            in_memory.append(Place(kind, f"memory://{name}"))
            return in_memory[-1]
        url = f"{'gs' if kind == 'gcs' else 's3'}://{servers.BUCKET}/{name}"
        return Place(kind, url, request.getfixturevalue(f"{kind}_options"))

    yield make
    for place in in_memory:
        place.storage().delete(place.keys())


@pytest.fixture
def local(new_place):
    return new_place("local")


@pytest.fixture(params=["local", "memory", *BUCKETS])
def place(request, new_place):
    """Each back end in turn."""
    return new_place(request.param)


@pytest.fixture(params=BUCKETS)
def bucket(request, new_place):
    return new_place(request.param)
