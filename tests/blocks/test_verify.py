import numpy as np
import pytest

from ragzarr import blocks
from ragzarr.errors import ArgumentError
from tests.blocks.stores import least, numbers, put

nan, inf = np.nan, np.inf


@pytest.mark.parametrize("tight", [True, False])
@pytest.mark.parametrize("other", ["npy", "zarr"])
@pytest.mark.parametrize(
    ("kind", "name"), [("hdf5-blocks", "a/1_0.hdf5"), ("zarr", "a.zarr/c/1/0")]
)
def test_the_first_block_that_differs_is_named(tmp_path, kind, name, other, tight):
    data = numbers((12, 12))
    changed = data.copy()
    changed[4, 9] = changed[7, 0] = changed[6, 2] = changed[11, 11] = -1
    a, b = put(tmp_path, kind, data, (4, 4)), put(tmp_path / "b", other, changed, (12, 5))
    budget = least(lambda max_mem: blocks.verify(a, b, max_mem=max_mem)) if tight else "1GB"
    result = blocks.verify(a, b, max_mem=budget)
    assert not result
    assert (result.block, result.index) == ((1, 0), (6, 2))
    assert str(result).endswith(f"{name}: at (6, 2), 75 against -1.")
    assert blocks.verify(a, data)


def test_a_single_file_is_judged_by_the_other_sides_blocks(tmp_path):
    a = np.array([1.0, 1.0, 2.0, 1.0])
    b = put(tmp_path, "npy-blocks", np.ones(4), (2,))
    assert str(blocks.verify(a, b)).endswith("1.npy: at (2,), 2.0 against 1.0.")
    assert not blocks.verify(a, b, rtol=0.5)  # relative to b
    assert blocks.verify(b, a, rtol=0.5)


def test_a_difference_deep_in_a_large_block():
    a = np.zeros((3, 700, 700), "f2")
    b = a.copy()
    b[2, 650, 3] = 1
    assert blocks.verify(a, b).index == (2, 650, 3)


@pytest.mark.parametrize(
    ("a", "b", "tolerance", "equal"),
    [
        ([nan, inf, 0.0], [-nan, inf, -0.0], {}, True),
        ([nan], [1.0], {"atol": 1e9}, False),
        ([1.0], [inf], {"rtol": 1}, False),
        ([1.0], [1.25], {"atol": 0.25}, True),
        ([1.0], [1.25], {"atol": 0.24}, False),
        (np.float16([60000]), np.float16([-60000]), {"rtol": 1.5}, False),
        (np.uint8([0]), np.uint8([255]), {"atol": 1}, False),
        (np.uint8([3]), np.uint8([4]), {"atol": 1}, True),
        ([2**62], [2**62 + 1], {}, False),
        (np.int8([-1]), np.uint8([255]), {}, False),
        (np.float16([1.5]), [1.5], {}, True),
        ([complex(nan, 0)], [complex(nan, 0)], {}, True),
        (np.array(["NaT"], "M8[s]"), np.array(["NaT"], "M8[ms]"), {}, True),
        (np.array([(1, nan)], "i1,f8"), np.array([(1, nan)], "i1,f8"), {}, True),
        (np.array([(1, 2)], "i1,f8"), np.array([(1, 3)], "i1,f8"), {}, False),
        (["ab"], ["ac"], {}, False),
        (1, 2, {}, False),
    ],
)
def test_values(a, b, tolerance, equal):
    assert bool(blocks.verify(np.asarray(a), np.asarray(b), **tolerance)) is equal


@pytest.mark.parametrize(("b", "what"), [(np.ones(3), "shapes"), (np.array(["1", "1"]), "dtypes")])
def test_arrays_that_cannot_be_compared_differ(b, what):
    result = blocks.verify(np.ones(2), b)
    assert not result
    assert f"The {what} differ" in str(result)


@pytest.mark.parametrize("value", [-1, nan, "0.1"])
def test_a_bad_tolerance(value):
    with pytest.raises(ArgumentError, match="rtol"):
        blocks.verify(np.ones(2), np.ones(2), rtol=value)
