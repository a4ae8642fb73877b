import os

import pytest


@pytest.fixture
def choose_transport(monkeypatch):
    """Makes handles opened afterwards read ranges of S3 objects by "obstore" or "signed"."""

    def choose(name):
        monkeypatch.setenv("RAGZARR_OBSTORE", "1" if name == "obstore" else "0")
        for variable in [each for each in os.environ if each.lower().endswith("_proxy")]:
            monkeypatch.delenv(variable)

    return choose


@pytest.fixture(params=["obstore", "signed"])
def transport(request, choose_transport):
    choose_transport(request.param)
    return request.param
