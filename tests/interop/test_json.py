"""JSON Lines and COCO."""

import gzip
import json

import pytest

import ragzarr as rz
from ragzarr import interop
from ragzarr.interop import jsonl, jsontext
from tests.interop.helpers import columns, lay_out, picture

ROWS = [{"text": "é漢\u2028🙂", "n": 1e22}, {"text": "", "n": 12}, {"text": "a\nb", "n": -0.5}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
SAVED = {
    "plain": "\n".join(LINES).encode(),
    "windows": "\r\n".join([*LINES, "", "\x1a"]).encode("utf-8-sig"),
    "old mac": "\r".join(LINES).encode(),
    "utf-16": "\r\n".join(LINES).encode("utf-16"),
    "joined": b"".join(f"{line}\n \n".encode("utf-8-sig") for line in LINES),
    "gzip": gzip.compress("\n".join(LINES).encode()),
    "list": json.dumps(ROWS, ensure_ascii=False).encode(),
    "indented": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
}


@pytest.fixture
def lines(tmp_path):
    def read(text, **options):
        return interop.from_jsonl(lay_out(tmp_path, {"a.jsonl": text}) / "a.jsonl", **options)

    return read


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("piece", [1, 2**20])
def test_lines_as_people_save_them(lines, form, piece, url, monkeypatch):
    monkeypatch.setattr(jsonl, "_RUN_BYTES", piece)
    monkeypatch.setattr(jsontext, "_PIECE", piece)
    assert columns(lines(SAVED[form]).store(url)) == {k: [row[k] for row in ROWS] for k in ROWS[0]}


def test_nesting_keeps_null_and_empty_apart(lines, url):
    rows = [
        {"v": [1, None], "box": [[1, 2], [3, 4.5]], "m": {"a": None}, "o": [{"t": "x"}, None]},
        {"v": [], "box": [], "m": None, "o": [], "big": 2**63},
        {"v": None, "box": [[5, 6]], "m": {"a": True}, "o": [{}]},
    ]
    dataset = lines("\n".join(map(json.dumps, rows))).store(url)
    assert dataset.schema["box"] == rz.Tensor((None, 2), "float64")
    assert columns(dataset) == {
        "v": [[1, None], [], None],
        "box": [[[1, 2], [3, 4.5]], [], [[5, 6]]],
        "m/_present": [True, False, True],
        "m/a": [None, None, True],
        "o/_present": [[True, False], [], [True]],
        "o/t": [["x", None], [], [None]],
        "big": [None, 2**63, None],
    }


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["1", '"n/a"'], "a number at a.jsonl line 1, but text at a.jsonl line 2"),
        (["0.5", str(2**53 + 1)], "too big"),
        (["-1", str(2**63)], "no 64-bit type"),
        (['"\\ud800"'], "surrogate"),
        (["[" * 40 + "]" * 40], "nested more than 16"),
        ([json.dumps(dict.fromkeys(map(str, range(1001)), 0))], "over 1000 different keys"),
    ],
)
def test_a_column_is_refused_by_name(lines, values, cause, url):
    text = "\n".join(f'{{"ok": 1, "bad one": {value}}}' for value in values)
    with pytest.raises(rz.SchemaError, match=f"'bad one' .*{cause}.*--exclude 'bad one'"):
        lines(text)
    assert columns(lines(text, exclude=["bad one"]).store(url)) == {"ok": [1] * len(values)}


@pytest.mark.parametrize("name", ["", "..", "__x", "A", "a/b"])
def test_a_name_that_no_tensor_may_have(lines, name):
    with pytest.raises(rz.SchemaError, match="--exclude") as caught:
        lines(json.dumps({"a": 1, name: 2}))
    assert f"(exclude={[name]})" in str(caught.value)


@pytest.mark.parametrize(
    "bad",
    [
        b'{"a": ',
        b'{"a": "\xe9"}',
        b"7",
        b'{"a": 1, "a": 2}',
        b"[" * 10**5,
        b'{"a": 1%s}' % (b"0" * 5000),
    ],
    ids=["cut", "latin-1", "scalar", "twice", "deep", "long"],
)
def test_a_bad_line_names_itself(lines, bad, url):
    text = b'{"a": 1}\n%s\n{"a": 3}' % bad
    with pytest.raises(interop.SourceError, match="a.jsonl line 2: "):
        lines(text)
    source = lines(text, skip_errors=True)
    assert columns(source.store(url)) == {"a": [1, 3]}
    assert ["line 2" in message for message in source.skipped] == [True]


def coco(image=(), note=()):
    return {
        "annotations": [
            {"id": 1, "image_id": 8, "category_id": 90, "bbox": [0, 1, 2.1, 3], **dict(note)}
        ],
        "images": [
            {"id": 7, "file_name": "a.png", "width": 4, "height": 2},
            {"id": 8, "file_name": "b.png", "width": 4, "height": 2, **dict(image)},
        ],
        "categories": [{"id": 3, "name": "cat"}, {"id": 90, "name": "dog"}],
    }


@pytest.fixture
def folder(tmp_path):
    def make(document):
        photos = {f"val2017/{name}.png": picture((2, 4, 3), n) for n, name in enumerate("ab")}
        text = json.dumps(document, indent=1).encode("utf-16")
        return lay_out(tmp_path / "set", {**photos, "annotations/instances_val2017.json": text})

    return make


@pytest.mark.parametrize(
    "document",
    [
        coco(),
        coco(
            {"id": "8", "width": "4"}, {"id": 1.0, "category_id": "90", "bbox": ["0", 1, "2.1", 3]}
        ),
        coco({"file_name": "..\\val2017\\b.png"}),
    ],
)
@pytest.mark.parametrize("part", ["", "annotations/instances_val2017.json"])
def test_coco_in_its_usual_layout(folder, document, part, url):
    dataset = interop.from_coco(folder(document) / part, exclude=["file_name"]).store(url)
    found = columns(dataset)
    assert [image[0][0] for image in found.pop("image")] == [[0, 0, 0], [1, 1, 1]]
    assert found == {
        "id": [7, 8],
        "width": [4, 4],
        "height": [2, 2],
        "objects/id": [[], [1]],
        "objects/boxes": [[], [[0, 1, 2.1, 3]]],
        "objects/labels": [[], [1]],
    }
    assert dataset.schema["objects/labels"].inner.names == ("cat", "dog")


def test_coco_compressed_runs(folder, url):
    # 40 is 8 + 1 * 32; "K" is -5, and "2" is 2, each added to the last run but one.
    document = coco(note={"segmentation": {"size": [2, 4], "counts": "3X17K2"}})
    dataset = interop.from_coco(folder(document)).store(url)
    assert columns(dataset)["objects/rle"] == [[], [[3, 40, 7, 35, 9]]]


@pytest.mark.parametrize(
    ("document", "cause", "rows"),
    [
        (coco({"file_name": "../../secret.png"}), "leads outside", 1),
        (coco({"file_name": "/secret.png"}), "leads outside", 1),
        (coco({"file_name": "link.png"}), "leads outside", 1),
        (coco({"file_name": "gone.png"}), "no file .*gone.png", 1),
        (coco({"width": 2, "height": 4}), "boxes may not fit", 1),
        (coco(note={"image_id": 9}), "no image has the id 9", 2),
        (coco(note={"category_id": 4}), "no category has the id 4", 2),
        (coco(note={"bbox": [1, 2, 3]}), r'line 3 \(id 1\): "bbox"', 2),
    ],
)
def test_coco_faults(folder, document, cause, rows, tmp_path, url):
    source = folder(document)
    (tmp_path / "secret.png").write_bytes(picture((2, 4, 3)))
    (source / "val2017" / "link.png").symlink_to(tmp_path / "secret.png")
    with pytest.raises(interop.SourceError, match=cause):
        interop.from_coco(source)
    lenient = interop.from_coco(source, skip_errors=True)
    assert (len(lenient.store(url)), len(lenient.skipped)) == (rows, 1)
