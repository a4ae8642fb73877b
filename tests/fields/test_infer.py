import datetime
import itertools

import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ragzarr as rz
from ragzarr import List, Tensor, Text
from tests.fields.helpers import ramp

MAYBE = Tensor((), "int64", optional=True)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([True, False], Tensor((), "bool")),
        ([1, None], MAYBE),
        ([1, 0.5], Tensor((), "float64")),
        ([1, 2**63], Tensor((), "uint64")),
        ([np.uint8(1), np.int8(-1)], Tensor((), "int16")),
        ([np.uint64(1), -1], Tensor((), "int64")),
        (["a", np.str_("b")], Text()),
        ([b"a", None], rz.Bytes(optional=True)),
        ([ramp((2, 3, 3)), ramp((4, 3, 3))], Tensor((None, 3, 3), "uint8")),
        ([[1, 2], [3, 4]], Tensor((None,), "int64")),
        ([[], [[1, 2.5]], ramp((3, 2))], Tensor((None, 2), "float64")),
        ([[[1], [2, 3]]], List(Tensor((None,), "int64"))),
        ([[[]], [[[1, 2]]]], List(Tensor((None, 2), "int64"))),
        ([[None, 1], []], List(MAYBE)),
        ([["a"], np.array(["b", "c"]), None], List(Text(), optional=True)),
        ([[["a"], None]], List(List(Text(), optional=True))),
        ([PIL.Image.new("RGB", (2, 3)), PIL.Image.new("L", (1, 1))], rz.Image()),
        ([(ramp((5,), "int16"), 8000)], rz.Audio(8000, dtype="int16")),
        ([(np.ones(2), 8000), (np.ones((2, 2)), 16000)], rz.Audio(None, (None, None), "float64")),
    ],
)
def test_a_proposal_holds_its_values(url, values, expected):
    rows = [{"x": value} for value in values]
    assert rz.infer_schema(rows) == rz.infer_schema({"x": values}) == {"x": expected}
    with rz.create(url, {"x": expected}) as ds:
        ds.extend(rows)


def test_groups_and_missing_names(url):
    rows = [{"a": {"b": 1}, "c": "x"}, {"a": None, "c": "y"}, {"c": "z", "a/b": 2, "d": 3}]
    schema = rz.infer_schema(iter(rows))
    assert schema == {"a/b": MAYBE, "c": Text(), "d": MAYBE}
    with rz.create(url, schema) as ds:
        ds.extend(rows)
        assert ds["a/b", :] == [1, None, 2]


def test_limit():
    rows = ({"n": number} for number in itertools.count())
    assert rz.infer_schema(rows, limit=5) == {"n": Tensor((), "int64")}
    assert next(rows) == {"n": 5}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("coco/images/*", rz.Image(encoding="jpeg")),
        ("pngsuite/*.png", rz.Image((None, None, None), "uint16", encoding="png")),
        ("fsdd/recordings/0_*", rz.Audio(8000, dtype="int16")),
        ("wav_awkward/*.wav", rz.Audio(None, (None, None), "float64")),
    ],
)
def test_files(data, pattern, expected):
    assert rz.infer_schema({"x": sorted(data.glob(pattern))}) == {"x": expected}


def endless():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([], "no rows"),
        ([None], '"x": it is always None'),
        ([[], []], '"x": it is always None or empty'),
        ([1, "a"], '"x" row 1: got text, where there was a number'),
        ([ramp((2,)), ramp((2, 2))], '"x" row 1: got a sequence'),
        ([-1, 2**63], '"x": no dtype'),
        ([2**53 + 1, 0.5], '"x": no dtype'),
        ([[{"a": 1}]], "dict of lists"),
        ([1, {"a": 1}], "lies in the other"),
        ([datetime.date(2020, 1, 1)], '"x" row 0: no tensor or field holds a date'),
        ([endless()], "nested more than"),
    ],
)
def test_refusals(values, message):
    with pytest.raises(rz.SchemaError, match=message):
        rz.infer_schema([{"x": value} for value in values])


def plain(value):
    if isinstance(value, list):
        return list(map(plain, value))
    return value.tolist() if isinstance(value, np.ndarray) else value


@st.composite
def columns(draw):
    values = draw(st.sampled_from([st.integers(-9, 9), st.sampled_from(["", "a", "é漢"])]))
    example = draw(values)  # so that the column has a type
    for _ in range(draw(st.integers(0, 3))):
        values = st.lists(values | st.none() if draw(st.booleans()) else values, max_size=2)
        example = [example]
    return [*draw(st.lists(values | st.none(), max_size=3)), example]


@settings(max_examples=60)
@given(columns())
def test_any_nesting_reads_back(values):
    with rz.create("memory://infer", rz.infer_schema({"x": values})) as ds:
        ds.extend({"x": values})
        found = plain(ds["x", :])
    rz.delete("memory://infer")
    assert found == values
