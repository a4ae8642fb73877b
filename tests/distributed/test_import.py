import pytest

from tests.cli.test_convert import PHOTOS, run
from tests.interop.helpers import columns, lay_out


@pytest.mark.parametrize(
    ("scheduler", "fixture"), [("dask", "dask_client"), ("ray", "ray_cluster")]
)
def test_the_command_imports_on_a_cluster(tmp_path, new_place, request, scheduler, fixture):
    request.getfixturevalue(fixture)
    photos = lay_out(tmp_path / "photos", {**PHOTOS, "dog/torn.png": b"not an image"})
    serial, parallel = new_place("local"), new_place("local")
    run("import", photos, serial.url, "--skip-errors")
    output = run("import", photos, parallel.url, "--skip-errors", "--scheduler", scheduler)
    assert "Imported 3 rows" in output
    assert "dog/torn.png" in output
    assert columns(parallel.open()) == columns(serial.open())
