"""format1.tar.gz was written once, from SCHEMA and ROWS. Every release must read it.

Never write it again: add another archive for a new format or a new kind of field.
"""

import io
import tarfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import zarr

import ragzarr as rz
from tests.fields.helpers import equal, ramp

SCHEMA = {
    "image": rz.Image(max_shape=(4, 4, 3), shard_rows=2),
    "png": rz.Image((None, None), "uint16", encoding="png", optional=True, shard_rows=2),
    "jpeg": rz.Image(encoding="jpeg", quality=90, shard_rows=2),
    "audio": rz.Audio(8000, (None, 2), "int16", shard_rows=2),
    "text": rz.Text(shard_rows=2),
    "bytes": rz.Bytes(optional=True, shard_rows=2),
    "label": rz.ClassLabel(["cat", "犬"], shard_rows=2),
    "objects/boxes": rz.BBox(format="xyxy", shard_rows=2),
    "objects/labels": rz.List(rz.ClassLabel(num_classes=5), max_length=9, shard_rows=2),
    "mask": rz.Mask(dtype="bool", shard_rows=2),
    "captions": rz.List(rz.Text(optional=True), shard_rows=2),
    "nested": rz.List(rz.List("int8"), shard_rows=2),
    "frames": rz.List(rz.Image(encoding="png"), shard_rows=2),
}
ROWS = [
    {
        "image": ramp((row + 1, 2, 3)),
        "png": [ramp((2, 3), "uint16", 999), None, ramp((1, 1), "uint16")][row],
        "jpeg": np.full((row + 1, 3, 3), 128, np.uint8),  # which every decoder gives exactly
        "audio": ramp((row, 2), "int16", -300),
        "text": "é漢🙂"[:row],
        "bytes": [b"\0\xff", b"", None][row],
        "label": np.array(row % 2),
        "objects/boxes": ramp((row, 4), "float32"),
        "objects/labels": np.arange(row),
        "mask": np.eye(row + 1, dtype=bool),
        "captions": ["a 猫", None, "b"][: row + 1],
        "nested": [ramp((size,), "int8") for size in range(row + 1)],
        "frames": [ramp((1, size + 1, 3)) for size in range(row)],
    }
    for row in range(3)
]


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(Path(__file__).with_name("format1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "format1"


def test_it_reads_and_takes_more_rows(folder):
    assert rz.verify(folder) == []
    with rz.open(folder, "r+") as ds:
        assert ds.schema == SCHEMA
        equal(list(ds), ROWS)
        ds.extend(ROWS)
    equal(list(rz.open(folder)), ROWS * 2)


def test_plain_zarr_decodes_it_as_the_docs_say(folder):
    group = zarr.open_group(folder, mode="r")

    def sample(name, row):
        return group[f"{name}/data"][(row, *map(slice, group[f"{name}/shapes"][row]))]

    fields = group.attrs["ragzarr"]["fields"]
    assert fields["label"]["names"][group["label/data"][1]] == "犬"
    assert fields["audio"] == {"kind": "audio", "sample_rate": 8000}
    assert sample("text", 2).tobytes().decode() == "é漢"
    assert np.array_equal(PIL.Image.open(io.BytesIO(sample("png/bytes", 0))), ROWS[0]["png"])
    assert group["png/shape/data"][0].tolist() == [2, 3]
    assert sample("captions/valid", 2).tolist() == [True, False, True]
    assert sample("captions/sizes", 2).tolist() == [[5], [1]]
    assert sample("captions/values", 2).tobytes().decode() == "a 猫b"
    assert sample("nested/lengths", 2).tolist() == [0, 1, 2]
    assert sample("nested/item/values", 2).tolist() == [0, 0, 7]
