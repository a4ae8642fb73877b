"""What goes in comes out, bit for bit, or is refused whole."""

import array
import copy
import warnings
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import ragzarr as rz
from ragzarr.format.spec import DTYPES
from ragzarr.schema.casting import cast
from tests.support.checks import noise, same, same_in_zarr


def stored(place, tensor, batch):
    with place.create({"x": tensor}) as ds:
        ds.extend({"x": batch})
    return place.open()


@pytest.mark.parametrize("batch", [[[1, 2], [3, 4]], np.arange(6).reshape(2, 3), ((1, 2), (3, 4))])
def test_an_even_batch_is_still_a_list_of_samples(local, batch):
    ds = stored(local, rz.Tensor((None,), "int64"), batch)
    same(ds["x", :], list(np.array(batch)))


@pytest.mark.parametrize(
    "shapes",
    [[(3, 2), (3, 4)], [(1, 2, 3), (2, 1, 5)], [(0, 4), (2, 4), (0, 4)], [(0, 4), (3, 0), (0, 0)]],
)
def test_shapes_that_numpy_cannot_stack(place, rng, shapes):
    batch = [noise(rng, shape, "float32") for shape in shapes]
    ds = stored(place, rz.Tensor([None] * len(shapes[0]), "float32"), batch)
    same(ds["x", :], batch)
    same([ds["x", row] for row in range(len(batch))], batch)
    same_in_zarr(place.zarr(), "x", batch)


def test_an_empty_list_is_an_empty_sample(local):
    same(stored(local, rz.Tensor((None, 4), "int8"), [[]])["x", 0], np.empty((0, 4), "int8"))


@pytest.mark.parametrize("shape", [(), (2,), (None,), (None, None), (5000,), (0,)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_in_any_memory_layout(local, rng, dtype, shape):
    sample = noise(rng, [6 if size is None else size for size in shape], dtype)
    swapped = sample.byteswap().view(sample.dtype.newbyteorder())
    strided = np.stack([sample, sample], axis=-1)[..., 0]
    batch = [sample, swapped, strided, np.array(sample, order="F")] * 15
    ds = stored(local, rz.Tensor(shape, dtype), batch)
    same([ds["x", row] for row in range(4)], [sample] * 4)
    assert [each.tobytes() for each in ds["x", :]] == [sample.tobytes()] * 60
    assert local.verify() == []


def test_a_shorter_overwrite_leaves_zeros(place):
    with place.create({"x": rz.Tensor((None,), "int32", max_shape=(6,))}) as ds:
        ds.extend({"x": [[1, 2, 3, 4], [5, 6, 7]]})
        ds.commit()
        ds["x", 0:2] = [[9], [8, 8]]
    assert [each.tolist() for each in place.open()["x", :]] == [[9], [8, 8]]
    assert place.zarr()["x/data"][:].tolist() == [[9, 0, 0, 0, 0, 0], [8, 8, 0, 0, 0, 0]]


@pytest.mark.parametrize("shape", [(None,), (3,), (9000,)])
@pytest.mark.parametrize("count", [3, 5000])
def test_inputs_are_unchanged_and_may_be_reused(local, rng, shape, count):
    count = min(count, 50) if shape == (9000,) else count
    block = noise(rng, (count, shape[0] or 3), "int32")
    before, batch = block.copy(), list(block)
    with local.create({"x": rz.Tensor(shape, "int32")}) as ds:
        ds.extend({"x": batch})
        ds.extend({"x": block})
        ds.append({"x": batch[0]})
        ds["x", 1] = batch[1]
        same(block, before)
        same(batch, list(before))
        block[...] = 0
    same(np.array(local.open()["x", :]), np.concatenate([before, before, before[:1]]))


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("shape", [(None,), (2,)])
def test_changing_a_result_changes_nothing_else(local, shape, mode):
    values = [[row, row] for row in range(100)]
    stored(local, rz.Tensor(shape, "int16"), values)
    ds = local.open(mode)
    for index in (slice(None), [3, 3, 4]):
        batch = ds["x", index]
        expected = copy.deepcopy(batch[1:])
        batch[0][...] = -1
        same(batch[1:], expected)
    ds["x", 5][...] = -1
    ds["x"].shapes[:][...] = 0
    assert [each.tolist() for each in ds["x", :]] == values


def test_one_oversized_sample_refuses_its_whole_batch(local):
    old = [np.full(2, row, "int32") for row in range(4)]
    stored(local, rz.Tensor((None,), "int32", max_shape=(6,)), old)
    with local.open("r+") as ds:
        with pytest.raises(rz.ShapeError, match=r'"x" row 2: shape \(9,\).*\(6,\).*grow\(\(9,\)\)'):
            ds["x", :] = [[1], [2], range(9), [4]]
        same(ds["x", :], old)
        ds["x", :] = [[1], [2], range(6), [4]]
    assert local.open()["x"].shapes[:, 0].tolist() == [1, 1, 6, 1]


@pytest.mark.parametrize(
    ("shape", "value"),
    [
        ((3, 1), np.ones((1, 3))),
        ((None, None, 3), np.ones((4, 4))),
        ((None,), 1),
        ((None, None), [[1], [1, 2]]),
        ((None, 4), np.ones((0, 3))),
        ((), [1]),
    ],
)
def test_a_wrong_shape_is_refused(local, shape, value):
    with local.create({"x": rz.Tensor(shape, "uint8")}, length=1) as ds:
        for write in (
            lambda: ds.append({"x": value}),
            lambda: ds.extend({"x": [value]}),
            lambda: ds.__setitem__(("x", 0), value),
        ):
            with pytest.raises(rz.ShapeError, match='"x" row'):
                write()
    assert (len(ds), ds.version) == (1, 1)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int16", [0.9, -1.7, np.nan]),
        ("uint8", [300]),
        ("uint8", [1.5]),
        ("uint8", np.array([-1], "int8")),
        ("float32", [1e300]),
        ("float32", [2**24 + 1]),
        ("float64", [2**63 - 1]),
        ("float64", [2**53 + 1, 0.5]),
        ("float64", [10**400]),
        ("float64", [1j]),
        ("complex64", [1e300j]),
        ("int64", [2.0**63]),
        ("int64", [2**63, -1]),
        ("uint64", [2**64]),
        ("bool", [2]),
        ("int32", ["1"]),
        ("int32", [None]),
        ("int32", None),
        ("float64", [Fraction(1, 3)]),
        ("int64", np.array(["2020-01-01"], "datetime64[D]")),
        ("int32", np.ma.masked_array([1, 2], [0, 1])),
    ],
)
def test_a_value_that_does_not_fit_is_refused(local, dtype, value):
    with local.create({"x": rz.Tensor((None,), dtype)}) as ds:
        with pytest.raises(rz.DTypeError, match='"x" row 1'):
            ds.extend({"x": [[0], value]})
        assert len(ds) == 0


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("uint8", 4 * np.ones(2), [4, 4]),
        ("int64", [2**53 + 1, 1.0], [2**53 + 1, 1]),
        ("uint64", [2**64 - 1, 0], [2**64 - 1, 0]),
        ("float64", [2**80], [2.0**80]),
        ("float16", [0.1, np.inf, 1e-30], [np.float16(0.1), np.inf, 0]),
        ("float32", [1 + 0j], [1]),
        ("bool", [1, 0.0, True], [True, False, True]),
        ("uint8", bytearray("é漢🙂".encode()), list("é漢🙂".encode())),
        ("int32", array.array("h", [1, -2]), [1, -2]),
    ],
)
def test_a_value_that_fits_is_converted(local, dtype, value, expected):
    assert stored(local, rz.Tensor((None,), dtype), [value])["x", 0].tolist() == expected


def test_a_column_of_mixed_scalars_is_checked_one_by_one(local):
    with local.create({"x": "float32"}) as ds, pytest.raises(rz.DTypeError, match="row 1"):
        ds.extend({"x": [0.5, 2**24 + 1]})


@settings(max_examples=600)
@given(st.sampled_from(DTYPES), st.sampled_from(DTYPES), st.data())
def test_casting_agrees_with_pythons_exact_arithmetic(source, target, data):
    value = data.draw(hnp.arrays(source, ()))
    with warnings.catch_warnings(action="ignore"):
        forced = value.astype(target).item()
    given, rounds = value.item(), value.dtype.kind in "fc" and np.dtype(target).kind in "fc"
    if rounds:
        halves = [(given.real, forced.real), (given.imag, forced.imag)]
        fits = all(np.isfinite(a) == np.isfinite(b) for a, b in halves)
        fits = fits and (np.dtype(target).kind == "c" or given.imag == 0)
    else:
        fits = forced == given
    if fits:
        assert repr(cast(value, np.dtype(target)).item()) == repr(forced)
    else:
        with pytest.raises(rz.DTypeError):
            cast(value, np.dtype(target))


def test_only_a_scalar_is_broadcast_and_only_into_fixed_tensors(local):
    schema = {"fixed": rz.Tensor((2,), "int8"), "label": "int8", "x": rz.Tensor((None,), "int8")}
    with local.create(schema, length=3) as ds:
        ds["fixed", 1:] = ds["label", [0, 2]] = 7
        ds["fixed", 0] = 1
        for name, value in [("fixed", [1, 2]), ("fixed", [[1, 2]]), ("label", [1]), ("x", 1)]:
            with pytest.raises(rz.ShapeError):
                ds[name, :] = value
        assert ds["fixed", :].tolist() == [[1, 1], [7, 7], [7, 7]]
        assert ds["label", :].tolist() == [7, 0, 7]


@pytest.mark.parametrize("shape", [(), (2,), (9000,), (None,)])
def test_none_empty_and_zero_stay_distinct(local, shape):
    zero = np.zeros([size or 0 for size in shape], "int16")
    with local.create({"x": rz.Tensor(shape, "int16", optional=True)}, length=1) as ds:
        ds.extend({"x": [zero + 1, zero, None]})
        ds.append({})
        ds.commit()
        ds["x", 1] = None
    same(ds := local.open()["x", :], [None, None, zero, None, None])
    assert local.open()["x"].present[:].tolist() == [each is not None for each in ds]
    same_in_zarr(local.zarr(), "x", ds)
