import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ragzarr as rz
from ragzarr.dataset import views
from ragzarr.dataset.rowmap import RowMap
from tests.recut.support import SCHEMA, holds, make_rows, store
from tests.support.checks import same
from tests.support.places import Place


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    rng = np.random.default_rng(0)
    rows = [make_rows(rng, 11), make_rows(rng, 7, first=100)]
    places = [Place("local", str(tmp_path_factory.mktemp("view"))) for _ in rows]
    return [(store(place, each), each) for place, each in zip(places, rows, strict=True)]


def indexes(length):
    ends = st.none() | st.integers(-length - 2, length + 2)
    return st.one_of(
        st.builds(slice, ends, ends, st.sampled_from([None, 1, 2, 3, -1, -2, 2**70])),
        st.lists(st.integers(-length, length - 1), max_size=12) if length else st.just([]),
        st.lists(st.booleans(), min_size=length, max_size=length).map(lambda x: np.array(x, bool)),
    )


def pick(rows, index):
    return (
        rows[index]
        if isinstance(index, slice)
        else [rows[at] for at in np.arange(len(rows))[index]]
    )


def nested(data, pair, depth):
    if depth == 0:
        return data.draw(st.sampled_from(pair))
    parts = [nested(data, pair, depth - 1) for _ in range(data.draw(st.integers(1, 3)))]
    rows = [row for _, each in parts for row in each]
    view = rz.concat([source for source, _ in parts])
    if data.draw(st.booleans()):
        return view, rows
    index = data.draw(indexes(len(rows)))
    return view.select(index), pick(rows, index)


@settings(max_examples=60)
@given(data=st.data())
def test_nested_views_hold_the_rows_of_their_model(pair, data):
    view, rows = nested(data, pair, 2)
    holds(view, rows)
    same([view[at] for at in range(-min(len(rows), 3), 0)], rows[-3:])
    index = data.draw(indexes(len(rows)))
    same(view["tokens", index], [row["tokens"] for row in pick(rows, index)])


READS = [
    lambda ds: ds[3],
    lambda ds: ds[2:9:2],
    lambda ds: ds[[5, 0, 5]],
    lambda ds: ds[0:0],
    lambda ds: ds.__getitems__([4, 1]),
    lambda ds: ds["meta/grid", :, 1:, 0],
    lambda ds: ds["image", 1, :-1, 1:],
    lambda ds: ds["boxes"][..., 0],
    lambda ds: np.asarray(ds["id"]),
    *(
        lambda ds, name=name, read=read: read(ds[name])
        for name in SCHEMA
        for read in (
            list,
            lambda tensor: tensor[np.int64(-1)],
            lambda tensor: tensor[[]],
            lambda tensor: list(tensor.padded(..., 7)),
            lambda tensor: list(tensor.padded(1)),
            lambda tensor: list(tensor.packed(slice(None, None, -1))),
            lambda tensor: list(tensor.packed([])),
            lambda tensor: [tensor.shapes[1:], tensor.shapes[2], np.asarray(tensor.present)],
        )
    ),
    lambda ds: ds["image"].shapes[:, 1],
]


def test_a_view_reads_as_a_dataset_of_the_same_rows_does(pair, local):
    order = [12, 3, 17, 0, 0, 11, 9, 14, 5, 16]
    view = rz.concat([ds for ds, _ in pair]).select(order)
    plain = store(local, pick(pair[0][1] + pair[1][1], order))
    for read in READS:
        same(read(view), read(plain))
    assert view.schema == plain.schema
    assert (view["boxes"].shape, view["boxes"].dtype) == (plain["boxes"].shape, np.float64)
    assert ("image" in view, "nothing" in view) == (True, False)
    same(list(pickle.loads(pickle.dumps(view))), list(plain))


def test_a_view_works_in_the_loader(pair):
    view = rz.concat([ds for ds, _ in pair]).select([12, 3, 17, 0, 0])
    found = {}
    for batch in rz.Loader(view, 2, tensors=["id"]):
        found.update(zip(batch["_rows"].tolist(), batch["id"].tolist(), strict=True))
    assert found == dict(enumerate([101, 3, 106, 0, 0]))


def test_bad_use_gets_a_clear_error(pair):
    ds = pair[0][0]
    view = ds.select([4, 2])
    for index in (2, [0, -3], [True], 0.5, (0, 1), slice(0, 1, 0)):
        with pytest.raises(IndexError):
            view[index]
    for index in ([11], [0.5], [[0]], [True], "id", slice(0, 1, 0), slice("a", None)):
        with pytest.raises(IndexError):
            ds.select(index)
    with pytest.raises(KeyError, match="imag"):
        view["imag"]
    with pytest.raises(rz.ShapeError, match="padded"):
        np.asarray(view["tokens"])
    with pytest.raises(rz.ReadOnlyError):
        view["id", 0] = 1
    with pytest.raises(rz.ReadOnlyError):
        view["id"][0] = 1
    with pytest.raises(TypeError):
        view.attrs["a"] = 1
    for bad in ([], ds, [ds.url], ds.url, None):
        with pytest.raises(rz.Error):
            rz.concat(bad)


def test_a_view_keeps_its_rows(local):
    with local.create({"id": "int64"}) as ds:
        ds.extend({"id": [0, 1, 2]})
        index = np.array([2, 0])
        views_ = [ds.select(index), ds.select(slice(None)), ds.select(1)]
        index[:] = 1
        ds.append({"id": 3})
        assert [view["id", :].tolist() for view in views_] == [[2, 0], [0, 1, 2], [1]]


def test_slices_of_a_huge_dataset_take_no_memory(local):
    ds = local.create({"id": "int64"}, length=10**12)
    tracemalloc.start()
    view = rz.concat([ds.select(slice(None, None, -3)), ds]).select(slice(5, None, 2))
    views.identity(view)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(view) == len(range(5, 10**12 + 333333333334, 2))
    assert peak < 10**5
    assert view["id", -1] == 0


def test_concat_widens_bounds_and_keeps_agreed_attributes(new_place):
    narrow = {"x": rz.Tensor((None,), "int8", max_shape=(2,)), "y": "int8"}
    wide = {
        "y": rz.Tensor((), "int8", optional=True),
        "x": rz.Tensor((None,), "int8", max_shape=(5,)),
    }
    one = store(new_place("memory"), [{"x": [1], "y": 1}], narrow, unit="m", part=1, own=True)
    other = store(new_place("memory"), [{"x": [1] * 5}], wide, unit="m", part=1.0)
    view = rz.concat([one, other])
    assert view.schema == {"x": wide["x"], "y": wide["y"]}
    assert view["x"].max_shape == (5,)
    assert view.attrs == {"unit": "m", "own": True}
    assert list(view[1]) == list(view[1:]) == ["x", "y"]
    same(view["y", :], [np.array(1, np.int8), None])
    same(view["y", :1], [np.array(1, np.int8)])  # the schema decides the container


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"x": rz.Tensor((None,), "int16")}, "int8 .* int16"),
        ({"x": rz.Tensor((None, 2), "int8")}, r"\(None,\) .* \(None, 2\)"),
        ({"x": rz.Tensor((None,), "int8"), "y": "int8"}, 'only the second has "y"'),
        ({"y": "int8"}, 'only the first has "x"'),
    ],
)
def test_concat_refuses_schemas_that_clash(new_place, schema, message):
    one = new_place("memory").create({"x": rz.Tensor((None,), "int8")})
    with pytest.raises(rz.SchemaError, match=message):
        rz.concat([one, new_place("memory").create(schema)])


def test_identity_follows_the_rows_and_not_how_they_were_chosen(pair, local):
    (ds, rows), (other, _) = pair
    alike = [
        ds.select(slice(1, 9, 2)),
        rz.open(ds.url).select([1, 3, 5, 7]),
        rz.concat([ds.select([1]), ds.select(slice(3, 8, 2))]),
    ]
    assert len(set(map(views.identity, alike))) == 1
    different = [ds, other, alike[0], ds.select([1, 3, 7, 5]), ds.select([1, 3, 5])]
    different += [other.select([1, 3, 5]), rz.concat([ds, other]), rz.concat([other, ds])]
    assert len(set(map(views.identity, different))) == len(different)
    before = views.identity(store(local, rows), ["meta"])
    with local.open("r+") as writer:
        writer.extend(rows)
        writer.add_tensor("more", "int8")
    assert views.identity(local.open(), ["meta"]) == before


@given(st.lists(st.lists(st.integers(0, 3), max_size=4), max_size=3), st.lists(st.integers(0, 3)))
def test_digests_are_equal_only_for_equal_rows(parts, flat):
    pieces = RowMap(np.array(part, np.int64) for part in parts)
    joined = [row for part in parts for row in part]
    assert pieces.digest() == RowMap([np.array(joined, np.int64)]).digest()
    assert (pieces.digest() == RowMap([np.array(flat, np.int64)]).digest()) == (joined == flat)
