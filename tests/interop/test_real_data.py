"""Real data goes in by the command, and equals what another reader gives."""

import json
import struct
import tarfile

import numpy as np
import PIL.Image
import PIL.ImageOps
import png
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import ragzarr as rz
from ragzarr.cli.main import main
from tests.interop.helpers import columns, exact, plain


@pytest.fixture
def imported(data, url):
    def run(source):
        result = CliRunner().invoke(main, ["import", str(data / source), url, "--overwrite"])
        assert result.exit_code == 0, result.output
        assert rz.verify(url) == []
        return rz.open(url)

    return run


def read_png(path):
    """Through pypng, with few bits scaled to 8 and a transparent colour as a channel."""
    width, height, rows, info = png.Reader(bytes=path.read_bytes()).read()
    pixels = np.array([list(row) for row in rows]).reshape(height, width, -1)
    if info.get("palette") and info["planes"] == 1 and not info["greyscale"]:
        return np.array(info["palette"])[pixels[..., 0]]
    most = 2 ** info["bitdepth"] - 1
    if "transparent" in info:
        opaque = (pixels != info["transparent"]).any(axis=2, keepdims=True)
        pixels = np.concatenate([pixels, opaque * most], axis=2)
    return pixels * max(255 // most, 1)


def test_pngs(data, imported):
    rows = list(imported("pngsuite"))
    assert len(rows) == 161
    for row in rows:
        assert row["image"].tolist() == read_png(data / "pngsuite" / row["path"]).tolist()
        assert row["bit_depth"] == (16 if row["path"].endswith("16.png") else 8)


def test_jpegs(data, imported):
    rows = list(imported("jpeg_awkward"))
    assert len(rows) == 11
    for row in rows:
        with PIL.Image.open(data / "jpeg_awkward" / row["path"]) as image:
            assert np.array_equal(row["image"], PIL.ImageOps.exif_transpose(image).convert("RGB"))


def read_wav(path):
    """(frames scaled to -1..1, rate), straight from the RIFF chunks."""
    raw = path.read_bytes()
    order, at, chunks = ">" if raw[:4] == b"RIFX" else "<", 12, {}
    while at + 8 <= len(raw):
        name, size = struct.unpack_from(f"{order}4sI", raw, at)
        if size == 2**32 - 1:
            (size,) = struct.unpack_from("<Q", chunks[b"ds64"], 8)
        chunks[name], at = raw[at + 8 : at + 8 + size], at + 8 + size + size % 2
    code, channels, rate, _, _, bits = struct.unpack_from(f"{order}HHIIHH", chunks[b"fmt "])
    code, body, width = chunks[b"fmt "][24] if code == 0xFFFE else code, chunks[b"data"], bits // 8
    if code == 3:
        values = np.frombuffer(body, f"{order}f{width}").astype(float)
    elif code == 7:  # G.711 u-law
        byte = (~np.frombuffer(body, np.uint8)).astype(int)
        size = ((((byte & 15) << 3) + 132) << (byte >> 4 & 7)) - 132
        values = np.where(byte & 128, -size, size) / 2**15
    elif width == 1:
        values = np.frombuffer(body, np.uint8) / 128 - 1
    else:
        ends = "big" if order == ">" else "little"
        cells = (body[at : at + width] for at in range(0, len(body), width))
        values = np.array([int.from_bytes(cell, ends, signed=True) for cell in cells])
        values = values / 2 ** (bits - 1)
    return values.reshape(-1, channels), rate


def test_awkward_wavs(data, imported):
    rows = list(imported("wav_awkward"))
    assert len(rows) == 13
    for row in rows:
        frames, rate = read_wav(data / "wav_awkward" / row["path"])
        assert (row["audio"].tolist(), row["sample_rate"]) == (frames.tolist(), rate)


def test_spoken_digits(data, imported):
    dataset = imported("fsdd")
    assert (len(dataset), dataset.schema["audio"]) == (300, rz.Audio(8000, (None,), "int16"))
    for row in dataset:
        assert np.array_equal(row["audio"] / 2**15, read_wav(data / "fsdd" / row["path"])[0][:, 0])


def test_coco(data, imported):
    dataset, folder = imported("coco"), data / "coco"
    objects, captions = (
        json.loads((folder / f"{n}.json").read_text()) for n in ("instances", "captions")
    )
    names = {each["id"]: each["name"] for each in objects["categories"]}
    labels = dataset.schema["objects/labels"].inner.names
    for row, image in zip(dataset, objects["images"], strict=True):
        with PIL.Image.open(folder / "images" / image["file_name"]) as photo:
            assert np.array_equal(row.pop("image"), photo)
        own = [each for each in objects["annotations"] if each["image_id"] == image["id"]]
        assert [labels[n] for n in row.pop("objects/labels")] == [
            names[a["category_id"]] for a in own
        ]
        outlines = zip(row.pop("objects/polygons"), row.pop("objects/rle"), own, strict=True)
        for polygons, runs, each in outlines:
            if each["iscrowd"]:
                assert (polygons, runs.tolist()) == (None, each["segmentation"]["counts"])
            else:
                assert ([p.ravel().tolist() for p in polygons], runs) == (
                    each["segmentation"],
                    None,
                )
        assert plain(row) == {
            **image,
            **{f"objects/{key}": [each[key] for each in own] for key in ("id", "area", "iscrowd")},
            "objects/boxes": [each["bbox"] for each in own],
            "captions": [
                c["caption"] for c in captions["annotations"] if c["image_id"] == image["id"]
            ],
        }
    result = CliRunner().invoke(main, ["info", dataset.url, "--json"])
    files = sum(path.stat().st_size for path in (folder / "images").iterdir())
    assert files < json.loads(result.output)["tensors"]["image"]["stored_bytes"] <= 1.02 * files


@pytest.mark.parametrize("name", ["peps", "pud_zh_en"])
def test_text(data, imported, name):
    lines = (data / "text" / f"{name}.jsonl").read_bytes().splitlines()
    assert plain(list(imported(f"text/{name}.jsonl"))) == list(map(json.loads, lines))


@pytest.mark.parametrize("name", ["photos", "signals", "versioned"])
def test_hub1(data, imported, name):
    dataset = imported(f"hub1/{name}.tar.gz")
    with tarfile.open(data / "hub1" / f"{name}.tar.gz") as archive:
        expected = dict(np.load(archive.extractfile(f"{name}/expected.npz")))
    assert set(dataset.schema) == {key.rpartition("/")[0] for key in expected}
    for number, row in enumerate(dataset):
        for tensor, value in row.items():
            wanted = expected.pop(f"{tensor}/{number}", None)
            if wanted is None:
                assert value == "" if isinstance(value, str) else not value.any()
            elif isinstance(value, str) or value.dtype == np.int64:
                assert plain(value) == wanted.tolist()
            else:
                assert exact(value) == exact(wanted)
    assert not expected


def leaf(value, kind, path):
    """What a nested value has at a column's path."""
    if pa.types.is_struct(kind) and path == ["_present"]:
        return value is not None
    if value is None:
        return None
    if pa.types.is_map(kind):
        at = ["key", "value"].index(path[0])
        return [leaf(pair[at], (kind.key_type, kind.item_type)[at], path[1:]) for pair in value]
    if pa.types.is_list(kind):
        return [leaf(item, kind.value_type, path) for item in value]
    return leaf(value[path[0]], kind.field(path[0]).type, path[1:]) if path else value


def test_parquet(data, imported):
    paths = sorted((data / "parquet").glob("*.parquet"))
    assert len(paths) == 15
    for path in paths:
        found, table = columns(imported(path)), pq.read_table(path)
        leaves = [name for name in found if not name.endswith("/_present")]
        assert len(leaves) == pq.read_metadata(path).num_columns
        for name, values in found.items():
            top, *rest = name.split("/")
            column = table[top].cast("int64") if top == "timestamp_col" else table[top]
            # As text, so that NaN equals itself and -0.0 differs from 0.0.
            assert repr(values) == repr([leaf(v, column.type, rest) for v in column.to_pylist()])


def test_japanese_vowels_through_the_api(data, url):
    text = (data / "japanese_vowels" / "JapaneseVowels_TRAIN.ts").read_text()
    rows = [
        {"series": np.array([each.split(",") for each in channels], float).T, "speaker": speaker}
        for *channels, speaker in (line.split(":") for line in text.split("@data")[1].split())
    ]
    schema = {
        "series": rz.Tensor((None, 12), "float64"),
        "speaker": rz.ClassLabel(list("123456789")),
    }
    with rz.create(url, schema) as dataset:
        dataset.extend(rows)
    dataset = rz.open(url)
    assert exact(dataset["series", :]) == exact([row["series"] for row in rows])
    assert np.bincount(dataset["speaker", :]).tolist() == [30] * 9
