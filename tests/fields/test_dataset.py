"""Fields in a dataset: regions, bounds, races, and kinds from a later release."""

import json

import numpy as np
import pytest

import ragzarr as rz
from tests.fields.cases import CASES, DIGITS, PETS, PHOTOS
from tests.fields.helpers import equal, ramp, stored


def test_every_kind_on_every_back_end(place):
    schema = {name: case.field for name, case in CASES.items()}
    with rz.create(place.url, schema, storage_options=place.options) as ds:
        ds.extend({name: case.given for name, case in CASES.items()})
    ds = rz.open(place.url, storage_options=place.options)
    assert ds.schema == schema
    equal(list(ds), [{name: case.read[row] for name, case in CASES.items()} for row in range(3)])


def test_label_999_of_1000(url):
    found = stored(url, rz.ClassLabel(num_classes=1000), np.array([999, 0], np.int16))
    equal(np.asarray(found), np.array([999, 0]))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (3, "0 to 2"),
        (-1, "optional=True"),
        (1.5, "cannot hold"),
        ("dgo", "mean 'dog'"),
        (2**70, ""),
    ],
)
def test_no_write_gets_a_wrong_label_in(url, value, message):
    with rz.create(url, {"one": PETS, "many": rz.List(PETS)}) as ds:
        ds.append({"one": 1, "many": [1, 1]})
        for key, given in [
            (("one", 0), value),
            (("one", slice(None)), value),
            (("one", slice(None)), np.array([value])),
            (("one", 0, ...), value),
            (("many", 0), [0, value]),
            (("many", 0, 1), value),
            (("many", [0], slice(0, 1)), [[value]]),
        ]:
            with pytest.raises(rz.DTypeError, match=f"row 0: .*{message}"):
                ds[key] = given
        equal(ds[0], {"one": np.array(1), "many": np.array([1, 1])})


def test_a_class_name_is_broadcast(url):
    with rz.create(url, {"one": PETS, "many": rz.List(PETS), "text": rz.Text()}, length=2) as ds:
        ds["one", :] = "dog"
        ds["many", :] = [[0, 0], np.array(["cat"])]
        ds["many", :, -1] = "dog"
        equal(ds["one", :], np.array([1, 1]))
        equal(ds["many", :], [np.array([0, 1]), np.array([1])])
        with pytest.raises(rz.ShapeError, match="one sample a row"):
            ds["text", :] = "ab"


def test_regions(url):
    for encoding in (None, "png"):
        found = stored(url, rz.Image(encoding=encoding, optional=True), [*PHOTOS, None])
        equal(found[2, 1:, ::-1, 0], PHOTOS[2][1:, ::-1, 0].copy())
        equal(found[2:, -1], [PHOTOS[2][-1], None])
        with pytest.raises(IndexError, match='"x" row 0'):
            found[0, 2]
    found = stored(url, rz.Image((2, 2), encoding="png"), DIGITS)
    equal(found[:, 1], np.stack(DIGITS)[:, 1].copy())
    assert found[0:0, 1].shape == (0, 2)
    equal(np.asarray(found), np.stack(DIGITS))
    equal(stored(url, rz.Text(), ["é漢🙂", "a"])[:, 1:], ["漢🙂", ""])
    equal(stored(url, rz.List(rz.Text()), [["a", "b"]])[0, -1], "b")


def test_only_whole_values_of_an_encoded_field_are_written(url):
    with rz.create(url, {"raw": rz.Image(), "png": rz.Image(encoding="png"), "t": rz.Text()}) as ds:
        ds.append({"raw": PHOTOS[0], "png": PHOTOS[0], "t": "é"})
        ds["raw", 0, 0] = 9
        assert ds["raw", 0][:, 0, 0].tolist() == [9, PHOTOS[0][1, 0, 0]]
        for name in ("png", "t"):
            with pytest.raises(rz.ShapeError, match="whole value"):
                ds[name, 0, 0] = 9
        assert ds["png/bytes", 0, 1:4].tobytes() == b"PNG"
        for call in (
            lambda: ds.__setitem__(("png/shape", 0), [1, 1, 3]),
            lambda: ds.drop_tensor("png/bytes"),
            lambda: ds["png/bytes"].grow((10**6,)),
        ):
            with pytest.raises(rz.SchemaError, match='inside the field "png"'):
                call()


@pytest.mark.parametrize(
    ("field", "value", "small", "large"),
    [
        (rz.Image(max_shape=(4, 4, 3)), PHOTOS[1], (4, 4, 3), (5, 4, 3)),
        (rz.Image(max_shape=(4, 4, 3), encoding="png"), PHOTOS[1], (4, 4, 3), (5, 4, 3)),
        (rz.Text(max_shape=(2,)), "漢", (2,), (3,)),
        (rz.List(rz.Text(), max_length=1), ["a", "b"], (1,), (2,)),
        (rz.List("uint8", max_length=1), ramp((2,)), (1,), (2,)),
    ],
)
def test_grow(url, field, value, small, large):
    with rz.create(url, {"x": field}) as ds:
        assert ds["x"].max_shape == small
        with pytest.raises(rz.ShapeError, match='"x" row 0: .*exceed'):
            ds.append({"x": value})
        ds["x"].grow(large)
        grown = ds.schema["x"]
    with rz.open(url, "r+") as ds:
        assert ds.schema["x"] == grown != field
        assert ds["x"].max_shape == large
        ds.append({"x": value})
        equal(ds["x", 0], value)
        with pytest.raises(rz.ShapeError, match='"x": .* only grow'):
            ds["x"].grow(small)


def test_two_writers(url):
    rz.create(url, {"x": rz.List(rz.Text())}).close()
    with rz.open(url, "r+") as one, rz.open(url, "r+") as other:
        one.add_tensor("y", rz.Image(encoding="png", optional=True))
        one.append({"x": ["one"], "y": PHOTOS[0]})
        other.append({"x": ["other", "row"]})
    equal(rz.open(url)[:], {"x": [["other", "row"], ["one"]], "y": [None, PHOTOS[0]]})


def test_none_for_a_group(url):
    with rz.create(url, {"who": {"name": rz.Text(optional=True)}, "n": "int8"}) as ds:
        ds.append({"who": None, "n": 1})
        assert ds["who/name", 0] is None


@pytest.mark.parametrize(
    "document",
    [
        {"kind": "video"},
        {"kind": "text", "codec": "utf-16"},
        {"kind": "list", "inner": {"kind": "video"}},
        {"kind": "class_label", "num_classes": 3},
        {"kind": ["text"]},
    ],
)
def test_an_unknown_field_reads_as_tensors_and_refuses_writes(url, document):
    later = type("Later", (rz.Text,), {"document": lambda self: document})
    with rz.create(url, {"x": later(), "t": rz.Text()}, length=1) as ds:
        assert ds.schema == {"x": rz.Tensor((None,), "uint8"), "t": rz.Text()}
        ds["t", 0] = "known"
        equal(ds[0], {"x": np.zeros(0, np.uint8), "t": "known"})
        for call in (
            lambda: ds.append({"x": [1], "t": ""}),
            lambda: ds.extend({"x": [[1]], "t": [""]}),
            lambda: ds.__setitem__(("x", 0), [1]),
            lambda: ds.__setitem__(("x", 0, slice(None)), 1),
            lambda: ds["x"].grow((9,)),
            lambda: ds.drop_tensor("x"),
        ):
            with pytest.raises(rz.SchemaError, match="Upgrade ragzarr"):
                call()


def test_stored_text_that_is_not_utf8_is_damage(url):
    with rz.create(url, {"x": rz.Text()}, length=1) as ds:
        ds._session.write(lambda work: work.enqueue(0, {"x": np.array([255], np.uint8)}))
        with pytest.raises(rz.CorruptionError, match='"x" row 0'):
            ds[0]
        with pytest.raises(rz.CorruptionError, match='"x" row 0'):
            ds["x", :]


def nested(depth):
    return rz.List(nested(depth - 1)) if depth else "int8"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (rz.ClassLabel, "needs names"),
        (lambda: rz.ClassLabel(10), "num_classes="),
        (lambda: rz.ClassLabel("abc"), "list of str"),
        (lambda: rz.ClassLabel({"a", "b"}), "list of str"),
        (lambda: rz.ClassLabel(["a", "a"]), "2 times"),
        (lambda: rz.ClassLabel(["a"], num_classes=2), "1 names"),
        (lambda: rz.ClassLabel([]), "number of classes"),
        (lambda: rz.Image((None,)), "height, width"),
        (lambda: rz.Image(encoding="gif"), "encoding must"),
        (lambda: rz.Image(dtype="float32", encoding="png"), "uint8 or uint16"),
        (lambda: rz.Image(quality=90), "only with"),
        (lambda: rz.Audio(0), "sample_rate"),
        (lambda: rz.Audio(8000, dtype="uint8"), "dtype"),
        (lambda: rz.BBox((None, 5)), "shape"),
        (lambda: rz.BBox(format="ltrb"), "format"),
        (lambda: rz.Mask(dtype="float32"), "bools or integers"),
        (lambda: rz.Text(optional="yes"), "True or False"),
        (lambda: rz.List({"a": "int8"}), "dict of Lists"),
        (lambda: rz.List(rz.Text), r"Write Text\(...\)"),
        (lambda: nested(17), "16 deep"),
        (lambda: rz.Text, r"Write Text\(...\)"),
        (lambda: str, r"Text\(\)"),
    ],
)
def test_bad_declarations(url, make, message):
    with pytest.raises(rz.SchemaError, match=message):
        rz.create(url, {"x": make()})


def test_real_text(url, data):
    peps = (data / "text" / "peps.jsonl").read_bytes().splitlines()
    sentences = (data / "text" / "pud_zh_en.jsonl").read_bytes().splitlines()
    for lines in (peps, sentences):
        rows = list(map(json.loads, lines))
        with rz.create(url, rz.infer_schema(rows), overwrite=True) as ds:
            ds.extend(rows)
        assert list(rz.open(url)) == rows
