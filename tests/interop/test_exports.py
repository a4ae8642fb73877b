import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ragzarr as rz
from ragzarr import interop
from ragzarr.interop import stored
from tests.interop.helpers import columns, exact, picture
from tests.support.checks import noise

TENSORS = {
    "flag": rz.Tensor((), "bool"),
    "half": rz.Tensor((), "float16", optional=True),
    "wave": rz.Tensor((), "complex64", optional=True),
    "matrix": rz.Tensor((2, 3), "float32", compression="gzip"),
    "maybe": rz.Tensor((2, 2), "uint64", optional=True),
    "boxes": rz.Tensor((None, 4), "float64", max_shape=(9, 4)),
    "a/grid": rz.Tensor((None, None), "complex128", optional=True),
    "a/wide": rz.Tensor((2, None), "bool"),
    "hollow": rz.Tensor((None, 0), "int8"),
    "价格": rz.Tensor((None,), "int16", optional=True),
}
FIELDS = {
    "text": (rz.Text(optional=True), ["é漢🙂", "", None]),
    "blob": (rz.Bytes(), [b"\0", b"", b"\xff"]),
    "photo": (
        rz.Image(encoding="jpeg"),
        [picture((3, 4, 3), 9, "JPEG"), np.ones((1, 2, 3), "u1"), []],
    ),
    "label": (rz.ClassLabel(["a", "b"], optional=True), ["b", None, 0]),
    "sound": (rz.Audio(8000), [[0.5], [], [1, -1]]),
    "labels": (rz.List(rz.ClassLabel(num_classes=5)), [[4, 1], [], [0]]),
    "words": (
        rz.List(rz.List(rz.Text(optional=True)), optional=True),
        [[["a", None], []], None, []],
    ),
    "frames": (rz.List(rz.Image(encoding="png")), [[picture((2, 2, 3), 7)], [], []]),
    "rings": (
        rz.List(rz.Tensor((None, None), "int8")),
        [[np.ones((0, 5), "i1")], [], [[[1]], [[2]]]],
    ),
}
FORMATS = {
    "parquet": (interop.to_parquet, interop.from_parquet),
    "arrow": (interop.to_arrow, interop.from_arrow),
    "numpy": (interop.to_numpy, interop.from_numpy),
}


@pytest.fixture
def dataset(new_place, rng):
    def sample(tensor, row):
        shape = [rng.integers(4) if size is None else size for size in tensor.shape]
        return None if tensor.optional and row % 4 == 1 else noise(rng, shape, tensor.dtype)

    place = new_place("memory")
    with place.create(TENSORS | {name: field for name, (field, _) in FIELDS.items()}) as made:
        made.extend(
            {name: [sample(tensor, row) for row in range(12)] for name, tensor in TENSORS.items()}
            | {name: values * 4 for name, (_, values) in FIELDS.items()}
        )
        made.resize(13)
        made.attrs["note"] = {"a": [1, "é"]}
    return place.open()


def assert_equal(found, expected):
    assert (found.schema, dict(found.attrs)) == (expected.schema, dict(expected.attrs))
    assert exact(found[:]) == exact(expected[:])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("rows", [None, [], [5, 1, 5]])
def test_exports_import_back_equal(dataset, format, rows, tmp_path, url):
    write, read = FORMATS[format]
    chosen = dataset if rows is None else dataset.select(rows)
    write(chosen, tmp_path / "out")
    assert_equal(read(tmp_path / "out").store(url), chosen)


@pytest.mark.parametrize("format", FORMATS)
def test_through_a_bucket(dataset, format, new_place, url):
    (write, read), place = FORMATS[format], new_place("minio")
    write(dataset, f"{place.url}/out", target_options=place.options)
    assert_equal(read(f"{place.url}/out", storage_options=place.options).store(url), dataset)


def test_other_tools_see_plain_columns(dataset, tmp_path):
    interop.to_parquet(dataset.url, tmp_path / "out.parquet", exclude=["a"])
    table = pq.read_table(tmp_path / "out.parquet")
    assert table["text"].to_pylist()[:3] == ["é漢🙂", "", None]
    assert table["photo"][0].as_py() == FIELDS["photo"][1][0]
    assert table["价格"].to_pylist() == columns(dataset)["价格"]
    assert not any(name.startswith("a/") for name in table.column_names)


def test_a_declaration_is_ignored_once_its_column_has_changed(dataset, tmp_path, url):
    interop.to_arrow(dataset, tmp_path / "out.arrow")
    with pa.ipc.open_file(tmp_path / "out.arrow") as reader:
        field = reader.schema.field("label").with_type(pa.float32())
    pq.write_table(pa.table([[7.5]], schema=pa.schema([field])), tmp_path / "changed.parquet")
    assert columns(interop.from_parquet(tmp_path / "changed.parquet").store(url)) == {
        "label": [7.5]
    }


@pytest.mark.parametrize("most", [1, 200, 500, 4000])
def test_numpy_files_are_full_and_within_the_limit(
    most, new_place, rng, tmp_path, url, monkeypatch
):
    monkeypatch.setattr(stored, "WINDOW", 7)
    samples = [noise(rng, (size,), "int16") for size in [*rng.integers(0, 60, 40), 3000, 0, 5]]
    with new_place("memory").create({"x": rz.Tensor((None,), "int16"), "n": "int64"}) as made:
        made.extend({"x": samples, "n": np.arange(43)})
    manifest = interop.to_numpy(made.url, tmp_path / "out", max_file_size=most)
    assert manifest == json.loads((tmp_path / "out" / "manifest.json").read_text())
    start = 0
    for entry in manifest["tensors"]["x"]:
        size = max((tmp_path / "out" / entry[kind]).stat().st_size for kind in ("file", "shapes"))
        assert size <= most or entry["rows"] == 1
        own, start = samples[start : start + entry["rows"]], start + entry["rows"]
        assert np.array_equal(np.load(tmp_path / "out" / entry["file"]), np.concatenate(own))
        assert start == 43 or size + max(samples[start].nbytes, 8) > most
    numbers = [np.load(tmp_path / "out" / entry["file"]) for entry in manifest["tensors"]["n"]]
    assert np.concatenate(numbers).tolist() == list(range(43))
    assert_equal(interop.from_numpy(tmp_path / "out").store(url), rz.open(made.url))


@pytest.mark.parametrize(
    "name", ["../secret.npy", "/secret.npy", "flag/../../secret.npy", "link.npy"]
)
def test_a_manifest_cannot_lead_outside(dataset, name, tmp_path):
    manifest = interop.to_numpy(dataset, tmp_path / "out")
    np.save(tmp_path / "secret.npy", np.ones(13, bool))
    (tmp_path / "out" / "link.npy").symlink_to(tmp_path / "secret.npy")
    manifest["tensors"]["flag"][0]["file"] = name
    (tmp_path / "out" / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(interop.SourceError, match="leads outside"):
        interop.from_numpy(tmp_path / "out")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "manifest.json is empty"),
        ("\0" * 99, "manifest.json is empty"),
        ('{"format": "ragzarr-numpy-1"}', "manifest.json .* the entry 'schema' is missing"),
    ],
    ids=["empty", "zeroed", "cut"],
)
def test_a_damaged_manifest_is_named(dataset, text, cause, tmp_path):
    interop.to_numpy(dataset, tmp_path / "out")
    (tmp_path / "out" / "manifest.json").write_text(text)
    with pytest.raises(interop.SourceError, match=cause):
        interop.from_numpy(tmp_path / "out")


@pytest.mark.parametrize("format", FORMATS)
def test_a_target_is_never_lost(dataset, format, tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(rz.ExistsError):
        FORMATS[format][0](dataset, tmp_path / "out")
    assert (tmp_path / "out").read_text() == "mine"


@pytest.mark.parametrize("format", FORMATS)
def test_a_failed_export_leaves_nothing(format, local, tmp_path):
    with local.create({"a": "int8", "b": "int8"}) as made:
        made.append({"a": 1, "b": 2})
    local.storage().delete(["b/data/c.0"])
    (tmp_path / "exports").mkdir()
    with pytest.raises(rz.CorruptionError):
        FORMATS[format][0](local.url, tmp_path / "exports" / "out")
    assert not any(path.is_file() for path in (tmp_path / "exports").rglob("*"))
