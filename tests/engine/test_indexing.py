"""Rows are chosen as from a list, and regions as from an array."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import ragzarr as rz
from tests.support.checks import noise, same
from tests.support.seam import Watched

SAMPLES = [np.arange(row % 5, dtype="int32") + row for row in range(33)]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    url = tmp_path_factory.mktemp("rows") / "ds"
    schema = {"x": rz.Tensor((None,), "int32", shard_rows=8), "meta": {"id": "uint8"}}
    with rz.create(url, schema, durable=False) as created:
        created.extend({"x": SAMPLES, "meta": {"id": range(33)}})
    return rz.open(url)


@pytest.mark.parametrize(
    "index",
    [
        *np.s_[-2:, 0:0, 30:-1, 0:4:2, ::-1, 40:50, 5:2, 3:1:-5, ...],
        [np.int64(3)],
        [],
        [2, 0, 2, -1],
        range(30, 3, -9),
        np.array([1, 2, 3], "uint8"),
        np.arange(33) % 3 == 0,
    ],
    ids=repr,
)
def test_several_rows(ds, index):
    rows = np.arange(33)[index].tolist()
    expected = {"x": [SAMPLES[row] for row in rows], "meta/id": np.array(rows, "uint8")}
    same(ds[index], expected)
    same(ds["x", index], expected["x"])
    same(ds["x"][index], expected["x"])
    same(ds["x"].shapes[index], np.array([row % 5 for row in rows], "int64").reshape(-1, 1))


@pytest.mark.parametrize("index", [0, -1, -33, np.int64(3), np.uint8(7), np.array(4)], ids=repr)
def test_one_row(ds, index):
    same(ds[index], {"x": SAMPLES[index], "meta/id": np.array(range(33)[index], "uint8")})


@pytest.mark.parametrize(
    "index",
    [33, -34, [33], [-34], 2**70, [2**63], 1.0, [1.0], True, None, [[1]], [True], np.s_[::0], {1}],
    ids=repr,
)
def test_a_bad_row_is_an_index_error(ds, index):
    with pytest.raises(IndexError) as caught:
        ds["x", index]
    assert isinstance(caught.value, rz.Error)


@pytest.mark.parametrize("key", ["y", ("y", 0), "meta"])
def test_a_bad_name_is_a_key_error_that_lists_the_names(ds, key):
    with pytest.raises(KeyError, match="meta/id"):
        ds[key]


def test_iteration_and_numpy_conversion(ds):
    same([row["x"] for row in ds], SAMPLES)
    same(list(ds["x"]), SAMPLES)
    same(np.asarray(ds["meta/id"], "int64"), np.arange(33))
    with pytest.raises(rz.ShapeError, match="padded"):
        np.asarray(ds["x"])


def test_padded_and_packed(ds):
    batch, shapes = ds["x"].padded([2, 0, 3], pad_value=-1)
    same(batch, np.array([[2, 3, -1], [-1, -1, -1], [3, 4, 5]], "int32"))
    same(shapes, np.array([[2], [0], [3]]))
    same(ds["x"].packed(slice(0, 4))[0], np.array([1, 2, 3, 3, 4, 5], "int32"))
    assert ds["x"].padded([])[0].shape == (0, 0)
    assert ds["x"].packed([])[0].dtype == "int32"
    assert ds["meta/id"].padded([4])[0].tolist() == [4]
    with pytest.raises(rz.DTypeError, match="pad_value"):
        ds["x"].padded([0], pad_value=0.5)


def test_a_region_follows_the_true_shape(local, rng):
    photo = noise(rng, (480, 20, 3), "uint8")
    with local.create({"x": rz.Tensor((None, None, 3), "uint8", max_shape=(640, 640, 3))}) as ds:
        ds.extend({"x": [photo, photo[:5]]})
        same(ds["x", 0, 400:600], photo[400:])
        same(ds["x", 0, -10:], photo[-10:])
        same(ds["x", :, 3:9, 0], [photo[3:9, 0].copy(), photo[3:5, 0].copy()])
        with pytest.raises(IndexError, match='"x" row 0'):
            ds["x", 0, 500]
        with pytest.raises(rz.ShapeError, match='"x" row 1'):
            ds["x", :, 4:6] = np.zeros((2, 2, 20, 3))
        same(ds["x", 0], photo)


SHAPE = (7, 6, 5)


@st.composite
def any_index(draw):
    """Slices, integers, lists, masks, `...` and None, mixed."""
    items, count = [], draw(st.integers(0, 3))
    for size in SHAPE:
        picks = st.lists(st.integers(-size, size - 1), min_size=count, max_size=count)
        items.append(draw(st.one_of(st.slices(size), st.integers(-size, size - 1), picks)))
    mixed = st.sampled_from([items, items[:2], [..., items[2]], [items[0], None, ..., items[2]]])
    masks = st.sampled_from([SHAPE[:1], SHAPE[:2], SHAPE]).flatmap(lambda s: hnp.arrays(bool, s))
    return tuple(draw(st.one_of(mixed, mixed, masks.map(lambda mask: [mask]))))


@settings(max_examples=150)
@given(any_index(), st.sampled_from([SHAPE, (None, None, 5)]), st.sampled_from([None, (3, 4, 2)]))
def test_regions_obey_numpy(index, shape, tile):
    rng = np.random.default_rng(0)
    sample, tensor = noise(rng, SHAPE, "int16"), rz.Tensor(shape, "int16", tile=tile)
    with rz.create("memory://regions", {"x": tensor}, overwrite=True) as ds:
        ds.append({"x": sample})
        same(ds[("x", 0, *index)], np.array(sample[index], order="C"))
        ds[("x", 0, *index)] = sample[index] = noise(rng, np.shape(sample[index]), "int16")
        same(ds["x", 0], sample)
        ds.rollback()


@pytest.mark.parametrize("shape", [(None, None), (100, 100)])
def test_a_region_touches_only_its_tiles(local, rng, shape):
    sample = noise(rng, (100, 100), "uint8")
    with local.create({"x": rz.Tensor(shape, "uint8", tile=(10, 10), shard_rows=2)}) as ds:
        ds.append({"x": sample})
    storage = Watched(local.storage())
    with rz.open(storage, "r+") as ds:
        same(ds["x", 0, 5:15, ::90], sample[5:15, ::90].copy())
        opened = [key for _, key, _ in storage.named("open") if "/data/" in key]
        assert sorted(opened) == [f"x/data/c.0.{i}.{j}" for i in (0, 1) for j in (0, 9)]
        ds["x", 0, 50:55, 50:55] = sample[50:55, 50:55] = 1
    assert [call[2] for call in storage.named("copy")] == ["x/data/c.0.5.5"]
    same(local.open()["x", 0], sample)
