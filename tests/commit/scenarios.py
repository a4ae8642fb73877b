"""Commits of each kind, and ways to see the state that they leave."""

import numpy as np

import ragzarr as rz
from tests.support.checks import same_in_zarr

SCHEMA = {"x": rz.Tensor((None,), "int16", max_shape=(4,), shard_rows=2), "y": "int16"}


def start(place, **options):
    with place.create(SCHEMA, **options) as ds:
        ds.extend({"x": [[1], [2, 2], [3, 3, 3]], "y": [1, 2, 3]})


def _edit(change):
    def run(storage):
        with rz.open(storage, "r+") as ds:
            change(ds)

    return run


def _add(ds):
    ds.add_tensor("z", rz.Tensor((None,), "int8"))
    ds["z", 1] = [5]


OLD = {"x": [[1], [2, 2], [3, 3, 3]], "y": [1, 2, 3]}

# Name -> (a function that makes the commit through a Storage, the state after it).
SCENARIOS = {
    "append": (
        _edit(lambda ds: ds.extend({"x": [[4], [5, 5]], "y": [4, 5]})),
        {"x": [*OLD["x"], [4], [5, 5]], "y": [1, 2, 3, 4, 5]},
    ),
    "overwrite": (
        _edit(lambda ds: ds.__setitem__([0, 2], {"x": [[7, 7], [8]], "y": [7, 8]})),
        {"x": [[7, 7], [2, 2], [8]], "y": [7, 2, 8]},
    ),
    "resize": (_edit(lambda ds: ds.resize(1)), {"x": [[1]], "y": [1]}),
    "add": (_edit(_add), {**OLD, "z": [[], [5], []]}),
    "drop": (_edit(lambda ds: ds.drop_tensor("x")), {"y": [1, 2, 3]}),
    "replace": (
        lambda storage: rz.create(storage, {"x": "int8"}, length=2, overwrite=True),
        {"x": [0, 0]},
    ),
}


def state(ds):
    return {name: [each.tolist() for each in values] for name, values in ds[:].items()}


def check_next_writer(place, storage=None):
    """A commit goes through, and leaves the same data in ragzarr and in plain Zarr."""
    storage = storage or place.storage()
    with rz.open(storage, "r+") as ds:
        before = state(ds)
        ds.attrs["next"] = True
    ds, group = rz.open(storage), place.zarr()
    assert state(ds) == before
    assert sorted(dict(group.groups())) == sorted(before)
    for name, values in ds[:].items():
        same_in_zarr(group, name, list(map(np.asarray, values)))
    assert rz.verify(storage) == []
