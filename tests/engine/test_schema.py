"""Declaring tensors, changing the schema, and the layouts that follow."""

import pickle
import tracemalloc

import numpy as np
import pytest

import ragzarr as rz
from ragzarr import errors
from tests.support.checks import noise, same, same_in_zarr


def nested(depth):
    schema = "int8"
    for _ in range(depth):
        schema = {"a": schema}
    return schema


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shape": (2, 3), "max_shape": (2, 4)}, "axis 1"),
        ({"shape": (None,), "max_shape": (2, 4)}, "1 axes"),
        ({"shape": (-1,)}, "Axis 0"),
        ({"shape": (1.5,)}, "Axis 0"),
        ({"shape": None}, "tuple"),
        ({"shape": (1,) * 32}, "31"),
        ({"dtype": "U3"}, "core Zarr dtype"),
        ({"dtype": object}, "core Zarr dtype"),
        ({"dtype": "bfloat16"}, "core Zarr dtype"),
        ({"dtype": None}, "core Zarr dtype"),
        ({"compression": "png"}, "compression"),
        ({"tile": (0,)}, "tile"),
        ({"tile": (2**40,)}, "1 GiB"),
        ({"shard_rows": 0}, "shard_rows"),
        ({"optional": "no"}, "optional"),
    ],
)
def test_a_bad_declaration(arguments, message):
    with pytest.raises(rz.SchemaError, match=message):
        rz.Tensor(**{"shape": (None,), "dtype": "int8", **arguments})


@pytest.mark.parametrize(
    "schema",
    [
        *(
            {name: "int8"}
            for name in ["", "..", "a/../b", "/a", "a//b", "a\\b", "a\n", "\ud800", 3]
        ),
        *({name: "int8"} for name in ["zarr.json", "a/ZARR.json", "_ragzarr", "__x", "x" * 256]),
        {"a": "int8", "A": "int8"},
        {"é": "int8", "e\u0301": "int8"},
        {"g/a": "int8", "G/b": "int8"},
        {"a": "int8", "a/b": "int8"},
        {"a/b": "int8", "a": {"b": "int8"}},
        {"a": "text"},
        nested(5000),
        ["a"],
    ],
    ids=lambda _: "",
)
def test_a_bad_schema_creates_nothing(local, schema):
    with pytest.raises(rz.SchemaError):
        local.create(schema)
    assert local.keys() == []


def test_awkward_names(place):
    names = ["Sepal Length", "价格", "a.b", "g/data", "g/shapes/c.0", "100% #1?", "[x]*"]
    with place.create(dict.fromkeys(names, rz.Tensor((None,), "int8"))) as ds:
        ds.append({name: [at] for at, name in enumerate(names)})
    assert {k: v.tolist() for k, v in place.open()[0].items()} == {
        name: [at] for at, name in enumerate(names)
    }
    group = place.zarr()
    assert [group[f"{name}/data"][0, 0] for name in names] == list(range(len(names)))
    assert place.verify() == []


def test_the_schema_comes_back_and_makes_another_dataset(new_place):
    schema = {"a/b": rz.Tensor([None, 2], ">i4", max_shape=[9, 2], compression="lz4", tile=(3, 2))}
    one, other = new_place("local"), new_place("local")
    one.create(schema)
    other.create(pickle.loads(pickle.dumps(one.open().schema)))
    assert other.open().schema == schema
    assert eval(repr(schema["a/b"]), {"Tensor": rz.Tensor}) == schema["a/b"]


@pytest.mark.parametrize("kind", [each for each in vars(errors).values() if isinstance(each, type)])
def test_errors_survive_pickling(kind):
    error = pickle.loads(pickle.dumps(kind('"x" row 3')))
    assert (type(error), str(error), isinstance(error, rz.Error)) == (kind, '"x" row 3', True)


@pytest.mark.parametrize("compression", ["auto", "gzip"])
def test_a_generous_max_shape_costs_nothing(local, rng, compression):
    sample = noise(rng, (2, 2, 3), "uint8")
    limits = (100_000, 100_000, 3)
    tensor = rz.Tensor((None, None, 3), "uint8", max_shape=limits, compression=compression)
    tracemalloc.start()
    with local.create({"x": tensor}) as ds:
        ds.append({"x": sample})
    same(local.open()["x", 0], sample)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 2**20
    assert sum(entry.size for entry in local.storage().list()) < 200_000
    same(local.zarr()["x/data"][0, :2, :2], sample)


def shards_of(place, name="x"):
    found = place.storage().list(f"{name}/data")
    return {entry.key: entry.modified for entry in found if "/c." in entry.key}


def test_growing_changes_only_metadata(local):
    with local.create({"x": rz.Tensor((None, 2), "int8", max_shape=(3, 2))}) as ds:
        ds.append({"x": [[1, 2]]})
        ds.commit()
        before = shards_of(local)
        ds["x"].grow((10, 2))
        ds.commit()
        assert shards_of(local) == before
        with pytest.raises(rz.ShapeError, match="only grow"):
            ds["x"].grow((9, 2))
        with pytest.raises(rz.SchemaError, match="axis 1"):
            ds["x"].grow((10, 3))
        ds.append({"x": np.ones((10, 2))})
    assert local.open()["x"].max_shape == local.open().schema["x"].max_shape == (10, 2)
    same_in_zarr(local.zarr(), "x", [np.array([[1, 2]], "int8"), np.ones((10, 2), "int8")])


@pytest.mark.parametrize(
    ("limits", "first", "later"),
    [(None, (4,), (400_000,)), ((4,), (4,), (400_000,)), (None, (90_000, 1), (1, 90_000))],
)
def test_a_misleading_start_does_not_scatter_a_later_sample(local, rng, limits, first, later):
    samples = [noise(rng, first, "uint8"), noise(rng, later, "uint8")]
    with local.create({"x": rz.Tensor([None] * len(first), "uint8", max_shape=limits)}) as ds:
        ds.append({"x": samples[0]})
        ds.commit()
        reader = local.open()
        if limits:
            ds["x"].grow(later)
        ds.append({"x": samples[1]})
    assert len(shards_of(local)) < (5 if len(first) == 1 else 150)
    same(reader["x", 0], samples[0])
    same(local.open()["x", :], samples)
    assert local.open()["x"].max_shape == tuple(map(max, first, later))
    assert local.verify() == []


def test_shrinking_never_brings_data_back(place):
    schema = {"x": rz.Tensor((None,), "int8", shard_rows=2), "y": "int8"}
    with place.create(schema) as ds:
        ds.extend({"x": [[1], [2], [3], [4]], "y": [1, 2, 3, 4]})
        for length in (4, 1, 4):
            ds.resize(length)
            ds.commit()
    assert [each.tolist() for each in place.open()["x", :]] == [[1], [], [], []]
    assert place.zarr()["x/data"][:].ravel().tolist() == [1, 0, 0, 0]
    assert place.zarr()["y/data"][:].tolist() == place.open()["y", :].tolist() == [1, 0, 0, 0]


def test_blank_rows_cost_nothing(local):
    with local.create({"x": rz.Tensor((None,), "int8"), "y": "int8"}, length=10**12) as ds:
        ds[-1] = {"x": [1], "y": 2}
        ds.commit()
        assert (ds["x", -1].tolist(), ds["x", 10**11].tolist(), ds["y", -1]) == ([1], [], 2)
        assert local.verify() == []
        ds.resize(1)
    assert len(local.keys()) < 20


def test_dropping_removes_only_the_tensors_own_objects(place):
    with place.create({"g": {"x": rz.Tensor((None,), "int8")}, "y": "int8"}) as ds:
        ds.append({"g/x": [1], "y": 1})
        ds.commit()
        place.storage().put("g/x/data/notes.txt", [b"mine"])
        ds.drop_tensor("g/x")
        ds.add_tensor("z", rz.Tensor((None,), "int8"))
        with pytest.raises(rz.SchemaError):
            ds.add_tensor("Y", "int8")
    assert [key for key in place.keys() if key.startswith("g")] == ["g/x/data/notes.txt"]
    same(place.open()[0], {"y": np.array(1, "int8"), "z": np.empty(0, "int8")})


def test_attrs_are_json_and_commit_with_the_data(local):
    with local.create({"x": "int8"}) as ds:
        ds.attrs.update(classes=("猫", "dog"), mean=np.float32(0.5), gone=1)
        del ds.attrs["gone"]
        for value in (float("nan"), {1: 2}, b"x", "\ud800", nested(5000)):
            with pytest.raises(rz.DTypeError, match="bad"):
                ds.attrs["bad"] = value
        with pytest.raises(rz.SchemaError):
            ds.attrs["ragzarr"] = 1
        assert local.open().attrs == {}
    assert local.open().attrs == {"classes": ["猫", "dog"], "mean": 0.5}
    assert local.zarr().attrs["classes"] == ["猫", "dog"]
