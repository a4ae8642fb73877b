import pytest

from ragzarr import blocks
from tests.blocks.stores import assert_holds, numbers, put, target


@pytest.mark.parametrize(
    ("scheduler", "fixture"), [("dask", "dask_client"), ("ray", "ray_cluster")]
)
def test_the_parts_of_a_plan_run_on_a_cluster(tmp_path, request, scheduler, fixture):
    request.getfixturevalue(fixture)
    data, chunks = numbers((64, 128, 128)), (8, 50, 128)
    source = put(tmp_path / "in", "hdf5-blocks", data, (16, 64, 32))
    for kind in "zarr", "hdf5", "npy-blocks":
        plan = blocks.rechunk(source, **target(tmp_path / kind, kind, chunks), scheduler=scheduler)
        assert plan.workers == 2
        assert_holds(tmp_path / kind, kind, data, chunks)
