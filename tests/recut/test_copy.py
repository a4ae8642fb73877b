"""What a copy holds."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ragzarr as rz
from ragzarr.compute.recut import planning
from ragzarr.compute.recut.batches import Frames, aligned
from ragzarr.compute.recut.sorting import Sorter
from ragzarr.format.chunks import COMPRESSIONS, ChunkCodec
from tests.recut.support import SCHEMA, Watched, holds, make_rows, store
from tests.support.checks import noise, same, same_in_zarr
from tests.support.places import Place

FAST = {"durable": False}


def sound(place, rows):
    holds(place.open(), rows)
    assert place.verify() == []


def test_a_copy_equals_its_source_in_plain_zarr_too(rng, new_place):
    rows, target = make_rows(rng, 21), new_place("local")
    source = store(new_place("local"), rows, title="é", sizes=[1, 2.0])
    made = rz.copy(source.url, target.url)
    holds(made, rows)
    sound(target, rows)
    assert (made.schema, dict(made.attrs)) == (source.schema, dict(source.attrs))
    assert [commit.message for commit in made.history()] == ["copy"]
    assert not [key for key in target.keys() if "staged" in key]
    for name in SCHEMA:
        same_in_zarr(target.zarr(), name, [row[name] for row in rows])
    with target.open("r+") as ds:  # it is an ordinary dataset
        ds.extend(rows[:3])
        ds[0] = rows[5]
    sound(target, [rows[5], *rows[1:], *rows[:3]])


@pytest.mark.parametrize(
    "kinds",
    [
        ("local", "minio"),
        ("moto", "gcs"),
        ("gcs", "memory"),
        ("memory", "moto"),
        ("minio", "local"),
    ],
)
def test_between_back_ends(rng, new_place, kinds):
    source, target = map(new_place, kinds)
    schema = {name: SCHEMA[name].replace(shard_rows=32) for name in ("id", "tokens", "boxes")}
    rows, order = make_rows(rng, 50, schema), rng.permutation(50)
    store(source, rows, schema)
    access = {"storage_options": source.options, "target_options": target.options}
    rz.copy(source.url, target.url, rows=order, compression={"boxes": None}, **access)
    sound(target, [rows[at] for at in order])


@st.composite
def specs(draw):
    shape = draw(st.lists(st.sampled_from([None, None, 0, 1, 3]), max_size=2))
    dtype = draw(st.sampled_from(["bool", "uint8", "int16", "float32", "complex128"]))
    return rz.Tensor(shape, dtype, optional=draw(st.booleans()), **draw(layouts(len(shape))))


def layouts(axes):
    options = {
        "tile": st.tuples(*[st.integers(3, 9)] * axes),
        "shard_rows": st.sampled_from([3, 8, 50]),
        "compression": st.sampled_from(COMPRESSIONS),
    }
    return st.fixed_dictionaries({}, optional=options)


@settings(max_examples=60)
@given(data=st.data(), spec=specs(), seed=st.integers(0, 9))
def test_any_rows_of_any_layouts_in_any_budget(data, spec, seed):
    rng, places = (
        np.random.default_rng(seed),
        [Place("memory", f"memory://recut/{n}") for n in "abc"],
    )
    other = spec.replace(optional=data.draw(st.booleans()), **data.draw(layouts(len(spec.shape))))
    # Far smaller than any budget gives, so that a few rows take many batches and sorted runs.
    shares = planning.Shares(*(data.draw(st.sampled_from([1, 30, 2000, 10**5])) for _ in "abc"))
    try:
        rows, handles = [], []
        for place, each in zip(places, (spec, other), strict=False):
            mine = make_rows(rng, data.draw(st.sampled_from([0, 1, 7, 32])), {"x": each})
            handles.append(store(place, mine, {"x": each}))
            rows += mine
        order = data.draw(
            st.sampled_from(
                [
                    np.arange(len(rows)),
                    rng.permutation(len(rows)),
                    np.flatnonzero(rng.random(len(rows)) < 0.5),
                    rng.integers(len(rows) or 1, size=2 * len(rows)),
                    np.arange(len(rows))[::-1][:9],
                ]
            )
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(planning.Shares, "of", lambda spare, remote: shares)
            changes = data.draw(layouts(len(spec.shape)))
            made = rz.copy(rz.concat(handles), places[2].url, rows=order, **changes)
        sound(places[2], [rows[at] for at in order])
        assert made.schema["x"] == spec.replace(optional=spec.optional or other.optional, **changes)
    finally:
        for place in places:
            place.storage().delete(place.keys())


@given(
    sizes=st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=20), max_size=8),
    alignment=st.sampled_from([1, 8]),
    room=st.sampled_from([1, 200, 3000, 10**6]),
    step=st.sampled_from([1, 1000, 10**5]),
)
def test_sorting_gives_each_frame_once_in_order_and_in_small_batches(sizes, alignment, room, step):
    rng = np.random.default_rng(0)
    keys, model, batches = iter(rng.permutation(200).tolist()), {}, []
    for lengths in map(np.array, sizes):
        mine = {next(keys): rng.bytes(size) for size in aligned(lengths, alignment)}
        model.update(zip(mine, zip(lengths.tolist(), mine.values(), strict=True), strict=True))
        batches.append(Frames(np.array(list(mine)), lengths, memoryview(b"".join(mine.values()))))
    found = list(Sorter(alignment, room, step, None).sort(batches))
    assert [key for each in found for key in each.keys] == sorted(model)
    assert [size for each in found for size in each.lengths] == [model[k][0] for k in sorted(model)]
    assert b"".join(each.data for each in found) == b"".join(model[k][1] for k in sorted(model))
    assert all(len(each.data) <= step or len(each.keys) == 1 for each in found)


def test_frames_move_without_decoding(rng, new_place, monkeypatch):
    rows, order = make_rows(rng, 60), rng.permutation(60)
    source, target = store(new_place("local"), rows), new_place("local")
    coded = set()
    for name in ("decode", "encode"):
        real = getattr(ChunkCodec, name)

        def spy(codec, *arguments, real=real):
            coded.add(codec.dtype.name)
            return real(codec, *arguments)

        monkeypatch.setattr(ChunkCodec, name, spy)
    tiled = ["tokens", "boxes", "image", "meta/grid"]
    rz.copy(source, target.url, rows=order, tensors=tiled, shard_rows=16, **FAST)
    assert coded == {"int64", "bool"}  # the sidecars
    sound(target, [{name: rows[at][name] for name in tiled} for at in order])


def test_a_shuffle_reads_its_source_once_in_large_pieces(rng, new_place):
    source, count = new_place("local"), 30_000
    values = noise(rng, (count, 60), "int32")
    with source.create({"x": rz.Tensor((None,), "int32"), "id": "int64"}) as ds:
        ds.extend({"x": values, "id": np.arange(count)})
    watched, order = Watched(source.storage()), rng.permutation(count)
    options = {"rows": order, "max_mem": "8MiB", **FAST}
    assert rz.copy(source.url, "memory://none", dry_run=True, **options).temporary_bytes > 7e6
    made = rz.copy(watched, new_place("local").url, **options)
    same(made["x"].padded()[0], values[order])
    same(made["id", :], order)
    assert len(watched.reads) < 300
    assert sum(watched.reads) < 1.1 * sum(entry.size for entry in source.storage().list())


def test_large_samples_are_retiled_in_less_memory_than_one_takes(rng, new_place):
    samples = [noise(rng, (2000 + 7 * n, 4100), "uint8") for n in range(2)]
    schema = {"x": rz.Tensor((None, None), "uint8", tile=(512, 256))}
    source = store(new_place("local"), [{"x": each} for each in samples], schema)
    made = rz.copy(
        source, new_place("local").url, rows=[1, 0], tile=(300, 400), max_mem="6MB", **FAST
    )
    same(made["x", :], samples[::-1])


def test_padding_is_never_built(new_place):
    schema = {"x": rz.Tensor((None, None, 3), "uint8", max_shape=(100_000, 100_000, 3))}
    rows = [{"x": np.ones((2, 2, 3), np.uint8)}]
    source, target = store(new_place("local"), rows, schema), new_place("local")
    holds(rz.copy(source, target.url, max_mem="4MB"), rows)
    assert sum(entry.size for entry in target.storage().list()) < 100_000


def test_options_by_name_and_for_all(rng, new_place):
    rows = make_rows(rng, 9)
    source = store(new_place("local"), rows)
    options = {
        "tensors": ["meta", "tokens"],
        "tile": 3,
        "shard_rows": {"meta/point": 2, "meta": 5},
        "compression": None,
    }
    plan = rz.copy(source, "memory://none", dry_run=True, **options)
    assert (plan.moved, plan.recoded) == ((), ("meta/grid", "meta/point", "tokens"))
    made = rz.copy(source, new_place("memory").url, **options)
    assert [(name, t.tile, t.shard_rows, t.compression) for name, t in made.schema.items()] == [
        ("meta/grid", (2, 3), 5, None),
        ("meta/point", None, 2, None),
        ("tokens", (3,), 4, None),
    ]
    holds(made, [{name: row[name] for name in made.schema} for row in rows])


def test_blank_rows_and_grown_bounds_carry_over(new_place):
    source, target = new_place("local"), new_place("local")
    with source.create(SCHEMA, length=13) as ds:
        ds["tokens"].grow((77,))
        ds["image", 9] = [[1, 2]]
    made = rz.copy(source.url, target.url)
    sound(target, list(source.open()))
    assert made["tokens"].max_shape == (77,)
    with target.open("r+") as ds:
        ds["tokens", 1] = range(500)
    assert target.open()["tokens", 1].tolist() == list(range(500))


def test_a_writable_handle_gives_its_pending_rows_and_keeps_them_pending(rng, new_place):
    rows, source, target = make_rows(rng, 14), new_place("local"), new_place("local")
    store(source, rows[:9])
    with source.open("r+") as ds:
        ds.extend(rows[9:])
        ds[2] = rows[2] = rows[13]
        ds.attrs["new"] = 1
        assert rz.copy(ds, target.url).attrs["new"] == 1
        assert len(source.open()) == 9
    sound(target, rows)
    sound(source, rows)


def test_progress_rises_to_the_total(rng, new_place):
    rows, calls = make_rows(rng, 60), []
    source = store(new_place("memory"), rows)
    rz.copy(
        source,
        new_place("memory").url,
        rows=rng.permutation(60),
        progress=lambda *a: calls.append(a),
    )
    total = sum(each.nbytes for row in rows for each in row.values() if each is not None)
    assert (calls[0], calls[-1]) == ((0, total), (total, total))
    assert calls == sorted(calls)
    assert len(set(calls)) > 20


def media(side, **options):
    return {
        "photo": rz.Image(max_shape=(side, side, 3), encoding="png", **options),
        "words": rz.List(rz.Text(), max_length=side),
        "frames": rz.List(rz.Tensor((None,), "int8", max_shape=(side,))),
        "title": rz.Text(**options),
        "label": rz.ClassLabel(["cat", "dog"]),
    }


def media_row(rng, side):
    photo, frames = noise(rng, (side, 2, 3), "uint8"), [noise(rng, side, "int8")]
    return {
        "photo": photo,
        "words": ["é漢🙂"] * side,
        "frames": frames,
        "title": "t" * side,
        "label": np.array(1),
    }


def test_fields_carry_over_and_widen(rng, new_place):
    rows = [
        media_row(rng, 2),
        media_row(rng, 5),
        {**media_row(rng, 1), "photo": None, "title": None},
    ]
    small = store(new_place("local"), rows[:1], media(2))
    large = store(new_place("local"), rows[1:], media(5, optional=True))
    view, target = rz.concat([small, large]), new_place("local")
    for found in (view, rz.merge([small, large], target.url)):
        assert found.schema == large.schema
        np.testing.assert_equal(list(found), rows)
        np.testing.assert_equal(found[[2, 0]]["title"], [None, "tt"])
        assert found["photo"].shapes[:2].tolist() == [[2, 2, 3], [5, 2, 3]]
        same(found["photo"].padded([1, 0])[0][1, :2], rows[0]["photo"])
    assert target.verify() == []
    made = rz.copy(view, new_place("local").url, rows=[1], tensors="photo", compression="zstd")
    assert made.schema == {"photo": large.schema["photo"].replace(compression="zstd")}
    same(made[0], {"photo": rows[1]["photo"]})
    assert list(rz.copy(view, new_place("local").url, tensors="photo/bytes").schema) == [
        "photo/bytes"
    ]


def test_fields_that_mean_different_things_clash(new_place):
    kinds = [
        rz.ClassLabel(["a", "b"]),
        rz.ClassLabel(["b", "a"]),
        rz.Tensor((), "int64"),
        rz.Text(),
    ]
    made = [new_place("memory").create({"x": kind}) for kind in kinds]
    for pair in itertools.permutations(made, 2):
        with pytest.raises(rz.SchemaError, match='"x" is'):
            rz.merge(pair, "memory://none")


def test_a_field_of_an_unknown_kind_carries_over(rng, new_place):
    rows, source, target = make_rows(rng, 5), new_place("local"), new_place("local")
    document = {"kind": "hologram", "max_shape": "of its own kind"}
    with source.create(SCHEMA) as ds:
        ds.extend(rows)
        ds._session.transaction.fields["meta"] = document
    rz.merge([source.url, source.open().select([3])], target.url)
    sound(target, [*rows, rows[3]])
    assert target.open()._session.view.fields == {"meta": document}
    with pytest.raises(rz.SchemaError, match="hologram"), target.open("r+") as ds:
        ds.append(rows[0])
