"""What a batch holds, for each layout, kind of tensor and field, with and without a transform."""

import itertools

import numpy as np
import pytest

import ragzarr as rz
from ragzarr.errors import ArgumentError
from tests.loader.common import numbered
from tests.support.checks import noise, same

SCHEMA = {
    "frames": rz.Tensor((None, 2), "float32"),
    "image": rz.Tensor((None, None, 3), "uint8"),
    "maybe": rz.Tensor((None,), "int16", optional=True),
    "meta": {"id": "uint32", "pair": rz.Tensor((2,), "int8", optional=True)},
}


@pytest.fixture
def ds(local, rng):
    with local.create(SCHEMA) as writer:
        for row in range(11):
            writer.append(
                {
                    "frames": noise(rng, (row % 4, 2), "float32"),
                    "image": noise(rng, (1 + row % 3, 5 - row % 5, 3), "uint8"),
                    "maybe": None if row % 3 == 0 else noise(rng, (row,), "int16"),
                    "meta": {"id": row, "pair": None if row % 2 else [row, 1]},
                }
            )
    return local.open()


@pytest.fixture(
    params=[{}, {"window": 1}, {"transform": dict}], ids=["full", "window", "transform"]
)
def load(request):
    """The batches of three ranks, with a short and an empty one among them."""

    def batches(ds, **options):
        options |= {"world_size": 3, "even": "exact", **request.param}
        return [batch for rank in range(3) for batch in rz.Loader(ds, 3, rank=rank, **options)]

    return batches


def test_lists_are_what_indexing_gives(ds, load):
    for batch in load(ds):
        same(batch, {**ds[batch["_rows"]], "_rows": batch["_rows"]})


def test_padded(ds, load):
    fills = {"frames": -1.5, "maybe": -7, "meta/pair": 9}
    for batch in load(ds, collate="padded", pad_value=fills, mask=True):
        rows = batch["_rows"]
        for name in ds.schema:
            values, shapes = ds[name].padded(rows, fills.get(name, 0))
            same(batch[name], values)
            if ds.schema[name].ragged:
                same(batch[f"{name}/shapes"], shapes)
                same(batch[name][batch[f"{name}/mask"]].ravel(), ds[name].packed(rows)[0])
            if ds.schema[name].optional:
                same(batch[f"{name}/present"], ds[name].present[rows])
        assert (batch["frames/mask"].ndim, batch["image/mask"].ndim) == (2, 3)
        assert len(batch) == 14


def test_packed(ds, load):
    for batch in load(ds, collate="packed"):
        assert (batch["frames"].shape[1:], batch["image"].ndim) == ((2,), 1)
        for name in "frames", "image", "maybe":
            offsets = batch[f"{name}/offsets"]
            assert (offsets.dtype, offsets[0], offsets[-1]) == (np.int32, 0, len(batch[name]))
            cuts = zip(itertools.pairwise(offsets), batch[f"{name}/shapes"], strict=True)
            found = [batch[name][start:stop].reshape(shape) for (start, stop), shape in cuts]
            blank = np.empty(0, "int16")
            same(found, [blank if each is None else each for each in ds[name, batch["_rows"]]])
        same(batch["meta/id"], batch["_rows"].astype("uint32"))


def test_tensors_chooses_names_and_groups(ds):
    batch = next(iter(rz.Loader(ds, 2, tensors=["meta", "frames", "meta/id"])))
    assert list(batch) == ["meta/id", "meta/pair", "frames", "_rows"]


@pytest.mark.parametrize("window", [None, 1])
@pytest.mark.parametrize("length", [3, 5000])
def test_a_repeated_row_is_an_array_of_its_own(local, window, length):
    with local.create({"x": rz.Tensor((None,), "int32")}) as writer:
        writer.append({"x": np.arange(length)})
    (batch,) = rz.Loader(local.open(), 3, window=window)
    batch["x"][0] += 1
    same(batch["x"][1:], [np.arange(length, dtype="int32")] * 2)


def test_a_transform_may_change_names_shapes_and_types(local):
    def change(sample):
        x = sample["x"]
        return {"x": np.outer(x, [1, 2]), "y": x[:1], "size": len(x), "text": f"#{sample['_rows']}"}

    ds = numbered(local, 6)
    (listed,) = rz.Loader(ds, 6, shuffle=False, transform=change)
    (padded,) = rz.Loader(ds, 6, shuffle=False, transform=change, collate="padded", pad_value=-1)
    same(listed["x"], [np.outer(x, [1, 2]) for x in ds["x", :]])
    assert isinstance(listed["y"], list)
    assert padded["x"].shape == (6, 11, 2)
    assert padded["x"][0, :2].tolist() == [[0, 0], [-1, -1]]
    for batch in listed, padded:
        assert batch["size"].tolist() == padded["x/shapes"][:, 0].tolist() == [1, 8, 4, 11, 7, 3]
        assert batch["text"] == ["#0", "#1", "#2", "#3", "#4", "#5"]
        assert "_seed" not in batch


def test_a_transforms_seed_depends_on_the_seed_the_epoch_and_the_row(local):
    ds = numbered(local, 6)

    def seeds(batch_size, **options):
        loader = rz.Loader(
            ds, batch_size, epochs=2, transform=lambda s: {"s": s["_seed"]}, **options
        )
        return {pair for batch in loader for pair in zip(batch["_rows"], batch["s"], strict=True)}

    assert seeds(2) == seeds(3, window=1)
    assert len({seed for _, seed in seeds(2) | seeds(2, seed=1)}) == 24


@pytest.mark.parametrize(
    ("transform", "kind", "message"),
    [
        (lambda sample: None, ArgumentError, "must return a dict.*row 0"),
        (lambda sample: {f"k{sample['y']}": 1}, ArgumentError, "earlier row.*row 1"),
        (lambda sample: {"z": np.ones((1,) * int(sample["y"]))}, rz.ShapeError, "rows 0, 1"),
        (lambda sample: {**sample, "x/shapes": 1}, ArgumentError, "would replace"),
    ],
)
def test_a_bad_result_of_a_transform_is_explained(local, transform, kind, message):
    loader = rz.Loader(numbered(local, 2), 2, shuffle=False, transform=transform, collate="padded")
    with pytest.raises(kind, match=message):
        list(loader)


def test_a_tensor_with_a_reserved_name_is_refused(local):
    with local.create({"_rows": "int8", "y": "int8"}, length=1) as ds:
        with pytest.raises(ArgumentError, match="_rows"):
            rz.Loader(ds, 1)
        assert len(list(rz.Loader(ds, 1, tensors="y"))) == 1


@pytest.fixture
def fields(local, rng):
    schema = {
        "photo": rz.Image(encoding="png", optional=True),
        "icon": rz.Image((2, 2, 3), encoding="png"),
        "text": rz.Text(),
        "words": rz.List(rz.Text()),
        "label": rz.ClassLabel(["a", "b"]),
    }
    with local.create(schema) as writer:
        for row in range(11):
            writer.append(
                {
                    "photo": None if row == 4 else noise(rng, (2 + row % 2 * 5, 3, 3), "uint8"),
                    "icon": noise(rng, (2, 2, 3), "uint8"),
                    "text": "é漢🙂" * row,
                    "words": ["w"] * (row % 3),
                    "label": "ab"[row % 2],
                }
            )
    return local.open()


@pytest.mark.parametrize("collate", ["list", "padded"])
def test_fields_are_decoded(fields, load, collate):
    for source in fields, rz.concat([fields.select([3, 4]), fields.select(slice(9))]):
        for batch in load(source, collate=collate, bucket_by="photo"):
            rows = batch["_rows"]
            expected = source[rows]
            assert (batch["text"], batch["words"]) == (expected["text"], expected["words"])
            same(batch["icon"], expected["icon"])
            same(batch["label"], expected["label"])
            photos = expected["photo"] if collate == "list" else source["photo"].padded(rows)[0]
            same(batch["photo"], photos)


def test_a_fields_own_tensor_loads_undecoded(fields):
    for batch in rz.Loader(fields, 4, tensors=["icon", "icon/bytes"], max_elements=10**6):
        same(batch["icon"], fields["icon", batch["_rows"]])
        assert all(each.tobytes().startswith(b"\x89PNG") for each in batch["icon/bytes"])
