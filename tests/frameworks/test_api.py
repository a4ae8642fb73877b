import pytest

from tests.test_api import WITH_FRAMEWORKS, assert_kept


@pytest.mark.parametrize("module", WITH_FRAMEWORKS)
def test_names_are_documented_and_released_calls_still_fit(module):
    pytest.importorskip(module.rpartition(".")[2])
    assert_kept(module)
