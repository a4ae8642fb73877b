"""What holds for every kind of field."""

import copy
import json
import pickle

import numpy as np
import pytest

import ragzarr as rz
from ragzarr.schema import fields
from ragzarr.schema.catalog import Catalog
from tests.fields.cases import CASES
from tests.fields.helpers import equal, stored


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def batch(field, values):
    return np.stack(values) if field.stacks else values


def test_each_way_of_writing_reads_back(url, case):
    field, given, read = case[:3]
    with rz.create(url, {"x": field, "n": "int8"}, length=6) as ds:
        for row in range(3):
            ds["x", row] = given[row]
        ds["x", [5, 4, 3]] = given[::-1]
        for value in given:
            ds.append({"x": value, "n": 1})
        ds.extend({"x": given, "n": [2] * 3})
        ds.extend({"x": value, "n": 3} for value in given)
        equal(ds["x", :], batch(field, read * 5))
    ds = pickle.loads(pickle.dumps(rz.open(url)))
    equal(ds["x", :], batch(field, read * 5))
    equal(ds["x", [2, 0, 2]], batch(field, [read[2], read[0], read[2]]))
    equal(ds["x", -1], read[2])
    equal(ds[6], {"x": read[0], "n": np.array(1, np.int8)})
    equal(ds[1:3]["x"], batch(field, read[1:]))
    equal(list(ds["x"]), read * 5)
    equal([row["x"] for row in ds], read * 5)
    assert len(ds["x", 0:0]) == 0
    assert rz.verify(url) == []


def test_blank_rows(url, case):
    with rz.create(url, {"x": case.field}) as ds:
        ds.extend({"x": case.given})
        ds.resize(1)
        ds.resize(2)
        equal(ds["x", :], batch(case.field, [case.read[0], case.blank]))


def test_optional(url, case):
    field = case.field.replace(optional=True)
    with rz.create(url, {"x": field}, length=1) as ds:
        ds.extend({"x": [*case.given, None, case.given[0]]})
        ds.append({})
        ds["x", 5] = None
    found = rz.open(url)["x"]
    equal(found[:], [None, *case.read, None, None, None])
    assert found.present[:].tolist() == [False, True, True, True, False, False, False]


@pytest.mark.parametrize("none", [False, True])
def test_a_refused_value_names_its_row_and_changes_nothing(url, case, none):
    good, bad = case.given[1], None if none else case.bad
    with rz.create(url, {"n": "int8", "x": case.field}) as ds:
        ds.extend({"n": [0, 1, 2], "x": case.given})
        for row, call in [
            (3, lambda: ds.append({"n": 9, "x": bad})),
            (4, lambda: ds.extend({"n": [9, 9], "x": [good, bad]})),
            (4, lambda: ds.extend([{"n": 9, "x": good}, {"n": 9, "x": bad}])),
            (2, lambda: ds.__setitem__(2, {"n": 9, "x": bad})),
            (2, lambda: ds.__setitem__([0, 2], {"n": [9, 9], "x": [good, bad]})),
        ]:
            with pytest.raises((rz.DTypeError, rz.ShapeError), match=f'"x" row {row}: '):
                call()
        with pytest.raises(rz.ShapeError, match="3 rows, but 2"):
            ds["x", :] = [good, good]
        with pytest.raises(KeyError, match='"x" row 3: no value'):
            ds.append({"n": 9})
    equal(rz.open(url)[:], {"n": np.arange(3, dtype=np.int8), "x": batch(case.field, case.read)})


def test_the_declaration_survives(url, case):
    field = case.field.replace(shard_rows=4, compression="gzip")
    assert field != case.field
    rz.create(url, {"a": {"x": field}, "n": "int8"}).close()
    ds = rz.open(url)
    assert list(ds.schema.items()) == [("a/x", field), ("n", rz.Tensor((), "int8"))]
    assert "a/x" in ds
    assert repr(field) in repr(ds["a/x"])
    assert hash(pickle.loads(pickle.dumps(field))) == hash(field)
    assert fields.from_json(json.loads(json.dumps(fields.to_json(field)))) == field
    with pytest.raises(AttributeError):
        field.optional = True


def test_add_and_drop(url, case):
    with rz.create(url, {"n": "int8"}, length=2) as ds:
        ds.add_tensor("x", case.field)
        ds["x", 1] = case.given[0]
        for name in ("x", "X", "x/more"):
            with pytest.raises(rz.SchemaError):
                ds.add_tensor(name, "int8")
    with rz.open(url, "r+") as ds:
        equal(ds["x", :], batch(case.field, [case.blank, case.read[0]]))
        ds.drop_tensor("x")
        assert list(ds.schema) == ["n"]
        ds.rollback()
        assert ds.schema["x"] == case.field
        ds.drop_tensor("x")
        ds.add_tensor("x", rz.Tensor((None,), "uint8"))
    equal(rz.open(url)["x", 1], np.zeros(0, np.uint8))


def test_shapes_padded_and_packed(url, case):
    found = stored(url, case.field, case.given)
    if isinstance(case.blank, list):
        assert found.shapes[:].tolist() == [[len(each)] for each in case.read]
        assert found.max_shape == (max(map(len, case.read)),)
        with pytest.raises(rz.ShapeError, match="cannot be padded"):
            found.padded()
        return
    read = [each.encode() if isinstance(each, str) else each for each in case.read]
    read = [np.frombuffer(each, np.uint8) if isinstance(each, bytes) else each for each in read]
    plain = stored(f"{url}-plain", rz.Tensor(found.shape[1:], found.dtype), read)
    assert found.max_shape == plain.max_shape
    equal(found.shapes[:], plain.shapes[:])
    for rows in ([2, 0], []):
        equal(list(found.padded(rows, 5)), list(plain.padded(rows, 5)))
        equal(list(found.packed(rows)), list(plain.packed(rows)))
    rz.delete(f"{url}-plain")


def test_a_catalog_needs_no_dataset(case):
    catalog = pickle.loads(pickle.dumps(Catalog.parse({"x": case.field})))
    batches = catalog.encode({"x": case.given}, range(3))
    columns = [copy.deepcopy(batches[tensor].samples) for tensor in catalog.tensors["x"]]
    found = catalog.decode("x", columns, range(3))
    equal(found, batch(case.field, case.read))
