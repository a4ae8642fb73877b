import base64
import io
from html.parser import HTMLParser

import numpy as np
import PIL.Image
import pytest
from click.testing import CliRunner

import ragzarr as rz
from ragzarr.cli.main import main
from tests.fields.cases import CASES, PETS
from tests.fields.helpers import ramp

MARKUP = "\"'><script>alert(1)<!-- &amp;"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append({"tag": tag, **dict(attrs)})

    def handle_data(self, data):
        self.text.append(data)

    def find(self, key, value):
        return [tag for tag in self.tags if tag.get(key) == value]


@pytest.fixture
def preview(tmp_path):
    def run(url, *options):
        page = tmp_path / "page.html"
        result = CliRunner().invoke(main, ["preview", str(url), "-o", str(page), *options])
        assert result.exit_code == 0, result.exc_info
        return Page(page.read_text(encoding="utf-8"))

    return run


def test_every_kind_is_shown_and_nothing_is_loaded(url, preview):
    with rz.create(url, {name: case.field for name, case in CASES.items()}) as ds:
        ds.extend({name: case.given for name, case in CASES.items()})
        ds.resize(4)
    page = preview(url)
    assert len(page.find("tag", "section")) == len(CASES)
    assert len(page.find("tag", "article")) == 4
    assert len(page.find("class", "wave")) == 4  # two clips of two channels
    assert "é漢🙂" in page.text
    assert not [tag for tag in page.tags if "href" in tag or tag["tag"] == "script"]
    sources = [tag["src"].split(",") for tag in page.tags if "src" in tag]
    assert {kind for kind, _ in sources} == {"data:image/png;base64"}
    first = PIL.Image.open(io.BytesIO(base64.b64decode(sources[0][1])))
    assert np.array_equal(first, CASES["image"].read[0])


def test_users_text_stays_text(tmp_path, preview):
    labels = rz.List(rz.ClassLabel([MARKUP]))
    schema = {MARKUP: rz.Text(), "b": rz.Bytes(), "i": rz.Image(), "box": rz.BBox(), "l": labels}
    with rz.create(tmp_path / MARKUP, schema) as ds:
        values = [MARKUP, MARKUP.encode(), ramp((9, 9, 3)), [[1, 1, 2, 2]], [MARKUP]]
        ds.append(dict(zip(schema, values, strict=True)))
        ds.attrs[MARKUP] = [MARKUP]
    page, summary = preview(tmp_path / MARKUP), Page(ds._repr_html_())
    assert not page.find("tag", "script")
    assert not summary.find("tag", "script")
    assert summary.text.count(MARKUP) == 2  # a name and an attribute
    assert page.text.count(MARKUP) == 9
    assert ": 1 row, version 2" in summary.text


@pytest.mark.parametrize(
    ("options", "box"),
    [
        ({}, [20, 20, 100, 30]),
        ({"format": "xyxy"}, [20, 20, 120, 50]),
        ({"format": "cxcywh"}, [70, 35, 100, 30]),
        ({"format": "yxyx", "normalized": True}, [0.2, 0.1, 0.5, 0.6]),
    ],
)
def test_boxes_lie_on_their_photo(url, preview, options, box):
    group = {"image": rz.Image(), "boxes": rz.BBox(**options), "labels": rz.List(PETS)}
    with rz.create(url, {"other": rz.Image(), "main": group}) as ds:
        main = {"image": ramp((100, 200, 3)), "boxes": [box], "labels": ["dog"]}
        ds.append({"other": ramp((9, 9, 3)), "main": main})
    page = preview(url)
    (drawn,) = page.find("class", "box")
    assert drawn["style"].startswith("left:10.00%;top:20.00%;width:50.00%;height:30.00%")
    assert page.text.count("dog") == 3  # on the box, in the row, and among the classes


def test_the_histogram_counts_rows(url, preview):
    with rz.create(url, {"x": rz.Tensor((None,), "int8", optional=True)}) as ds:
        ds.extend({"x": [[1], [1], None, [1, 2, 3]]})
    page = preview(url, "--rows", "0")
    assert [bar["title"] for bar in page.find("tag", "i")] == ["1: 2 rows", "2: 0 rows", "3: 1 row"]
    assert "None in 1 row." in page.text


def test_odd_values(url, preview):
    odd = np.resize([np.nan, np.inf, -1e308, 1e308], (300, 4))
    schema = {
        "image": rz.Image((None, None, None), "float64"),
        "boxes": rz.BBox(dtype="float64"),
        "sound": rz.Audio(None, (None, None), "float64"),
        "masks": rz.Mask((None, None, None), "bool"),
        "deep": rz.Tensor((2,) * 12, "complex64"),
    }
    with rz.create(url, schema) as ds:
        values = [odd.reshape(20, 10, 6), odd, odd, np.ones((2, 9, 9)), np.ones((2,) * 12)]
        ds.append(dict(zip(schema, values, strict=True)))
    page = preview(url)
    assert len(page.find("tag", "img")) == 2
    drawn = " ".join(tag.get("d", "") + tag.get("style", "") for tag in page.tags)
    assert "nan" not in drawn
    assert "inf" not in drawn


def test_empty_and_huge_datasets(url, preview):
    schema = {"x": rz.Text(), "big": rz.Tensor((10**5, 10**5), "uint8")}
    rz.create(url, schema).close()
    assert not preview(url).find("tag", "article")
    rz.create(url, schema, length=10**11, overwrite=True).close()
    page = preview(url, "--rows", "2")
    assert "Row 99,999,999,999" in page.text
    assert "From a sample of 131,072 rows." in page.text
    assert "Of shape (100000, 100000): too large to show." in page.text


def test_a_lost_shard_is_shown_in_its_place(tmp_path, preview):
    with rz.create(tmp_path / "ds", {"x": rz.Text(shard_rows=1)}) as ds:
        ds.extend({"x": ["lost", "kept"]})
    (tmp_path / "ds" / "x" / "data" / "c.0.0").unlink()
    page = preview(tmp_path / "ds")
    assert len(page.find("class", "error")) == 1
    assert "kept" in page.text


def test_no_dataset(tmp_path):
    result = CliRunner().invoke(main, ["preview", str(tmp_path), "-o", str(tmp_path / "p.html")])
    assert result.exit_code == 1
    assert result.output.startswith("Error: ")
    assert not (tmp_path / "p.html").exists()
