import pytest


@pytest.fixture
def url(new_place):
    return new_place("memory").url
