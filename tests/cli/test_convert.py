"""import, export, info, verify, log and vacuum."""

import functools
import http.server
import json
import os
import threading
import zipfile

import numpy as np
import PIL.Image
import pytest
from click.testing import CliRunner

import ragzarr as rz
from ragzarr.cli.main import main
from tests.interop.helpers import columns, lay_out, picture

PHOTOS = {
    "dog/1.JPG": picture((8, 8), 9, "JPEG"),
    "cat/10.png": picture((2, 3, 3), 10),
    "cat/2.png": picture((1, 2, 3), 2),
    "cat/.DS_Store": b"",
    "cat/._2.png": b"",
    "notes.txt": b"",
}


def run(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    if code == 1:
        assert len(result.stderr.splitlines()) == 1
    return result.output


@pytest.fixture
def photos(tmp_path):
    return lay_out(tmp_path / "photos", PHOTOS)


@pytest.mark.parametrize(
    "options", [[], ["--decode"], ["--workers", 2], ["--scheduler", "threads"]]
)
def test_a_folder_of_photos(photos, options, local):
    (photos / "cat" / "loop").symlink_to(photos)
    output = run("import", photos, local.url, *options)
    assert "Imported 3 rows" in output
    assert "Ignored 3 stray files" in output
    dataset = local.open()
    assert dataset.schema["label"].names == ("cat", "dog")
    assert dataset.schema["image"].encoding == (None if "--decode" in options else "jpeg")
    assert dataset["path", :] == ["cat/2.png", "cat/10.png", "dog/1.JPG"]
    assert dataset["label", :].tolist() == [0, 0, 1]
    assert [image[0, 0].tolist() for image in dataset["image", :]] == [[2] * 3, [10] * 3, [9] * 3]


def test_splits_in_an_archive(tmp_path, local):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("set/train/b/1.png", "set/train/a/1.png", "set/test/1.png", "__MACOSX/1.png"):
            archive.writestr(name, picture((1, 1)))
    run("import", tmp_path / "a.zip", local.url, "--exclude", "image", "--exclude", "path")
    assert columns(local.open()) == {"split": [0, 1, 1], "label": [None, 0, 1]}
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../1.png", picture((1, 1)))
    assert "leads outside" in run("import", tmp_path / "a.zip", local.url, code=1)


@pytest.mark.parametrize("cut", [4, -12])
def test_an_unreadable_file(photos, cut, local, rng):
    PIL.Image.fromarray(rng.integers(0, 255, (32, 32), np.uint8)).save(photos / "dog" / "bad.jpg")
    (photos / "dog" / "bad.jpg").write_bytes((photos / "dog" / "bad.jpg").read_bytes()[:cut])
    assert "dog/bad.jpg" in run("import", photos, local.url, code=1)
    assert not os.path.exists(local.url) or not os.listdir(local.url)
    assert "dog/bad.jpg" in run("import", photos, local.url, "--skip-errors")
    assert len(local.open()) == 3
    run("import", photos, local.url, "--overwrite", code=1)
    assert (len(local.open()), local.verify()) == (3, [])


def test_mistakes(photos, tmp_path, local):
    assert "There is no file" in run("import", tmp_path / "absent", local.url, code=1)
    assert "--format" in run("import", photos / "notes.txt", local.url, code=1)
    assert "does not apply" in run("import", photos, local.url, "--one-per-file", code=2)
    assert "not a ragzarr dataset" in run("import", photos, photos, "--overwrite", code=1)
    assert "hunter2" not in run("info", local.url, "--storage-option", "hunter2", code=2)
    for command in ("info", "verify", "log", "vacuum"):
        assert "no ragzarr dataset" in run(command, local.url, code=1)
    (photos / "a.jsonl").write_text("{}")
    assert "mixes formats" in run("import", photos, local.url, code=1)
    run("import", photos, local.url, "--format", "images")
    assert "--overwrite" in run("import", photos / "cat", local.url, code=1)
    assert "--format" in run("export", local.url, tmp_path / "a.csv", code=2)


@pytest.mark.parametrize("name", ["out.parquet", "out.arrow", "out"])
def test_out_to_a_bucket_and_back(photos, name, local, new_place):
    place = new_place("minio")
    options = [
        f"--storage-option={key}={json.dumps(value)}" for key, value in place.options.items()
    ]
    options = [each.replace('"', "") if "{" not in each else each for each in options]
    run("import", photos, local.url)
    run("export", local.url, f"{place.url}/{name}", *options)
    run("import", f"{place.url}/{name}", f"{place.url}/back", *options)
    assert "No problems" in run("verify", f"{place.url}/back", *options)
    back = rz.open(f"{place.url}/back", storage_options=place.options)
    assert columns(back) == columns(local.open())


def test_a_file_on_the_web(tmp_path, new_place):
    place = new_place("minio")
    options = ["--storage-options", json.dumps(place.options)]  # the web server must not get these
    lay_out(tmp_path, {"a b.jsonl": '{"n": 1}\n{"n": 2}'})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            run(
                "import",
                f"http://127.0.0.1:{server.server_port}/a%20b.jsonl?sig=x",
                place.url,
                *options,
            )
        finally:
            server.shutdown()
    assert columns(place.open()) == {"n": [1, 2]}
    assert "sig" not in run("log", place.url, *options)


@pytest.fixture
def small(local):
    with local.create(
        {"a": {"x": rz.Tensor((None, 2), "int16", optional=True)}, "n": "int8"}
    ) as made:
        made.extend({"a/x": [np.ones((1, 2)), None, np.ones((5, 2))], "n": [1, 2, 3]})
        made.commit("first\n\x1b[2J")
    return local


def test_info(small):
    found = json.loads(run("info", small.url, "--json"))
    sizes = {entry.key: entry.size for entry in small.storage().list()}
    x = found["tensors"]["a/x"]
    assert (x["min_shape"], x["max_shape"], x["none"]) == ([1, 2], [5, 2], 1)
    assert (x["real_bytes"], x["padded_bytes"]) == (24, 60)
    assert x["stored_bytes"] == sum(
        n for key, n in sizes.items() if key[:2] == "a/" and "/c." in key
    )
    assert (found["rows"], found["real_bytes"], found["stored_bytes"]) == (
        3,
        27,
        sum(sizes.values()),
    )
    assert "(1-5, 2)" in run("info", small.url)


def test_log(small):
    entries = json.loads(run("log", small.url, "--json"))
    assert [(each["version"], each["rows"]) for each in entries] == [(2, 3), (1, 0)]
    assert run("log", small.url).splitlines()[1].endswith(r"first\n\x1b[2J")


def test_verify_and_vacuum(small):
    small.storage().put(f"_ragzarr/staged/{'0' * 32}/a.0", [b"left"])
    assert "Removed 0 objects" in run("vacuum", small.url)
    assert "Removed 1 object" in run("vacuum", small.url, "--older-than", "0s")
    run("vacuum", small.url, "--older-than", "soon", code=2)
    assert "No problems" in run("verify", small.url)
    small.storage().delete(["n/data/c.0"])
    assert "n/data/c.0" in run("verify", small.url, code=1)
