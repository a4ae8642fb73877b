"""Fields against the files and the hand-written encoding that they replace."""

import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import ragzarr as rz
from benchmarks.timing import race, report
from tests.support.data import ABSENT, DATA


def write(url, field, values):
    with rz.create(url, {"x": field}, overwrite=True, durable=False) as ds:
        ds.extend({"x": values})


def pillow(paths):
    found = []
    for path in paths:
        with Image.open(path) as image:
            found.append(np.array(image))
    return found


def photos(folder):
    paths = sorted((DATA / "coco" / "images").glob("*.jpg"))
    field, url = rz.Image(encoding="jpeg"), folder / "photos"
    write(url, field, paths)
    size = sum(each.stat().st_size for each in url.rglob("*") if each.is_file())
    files = sum(each.stat().st_size for each in paths)
    detail = f"{size:,} / {files:,} bytes"
    report("photos: stored size / JPEG files", size / files, at_most=1.02, detail=detail)
    found = rz.open(url)["x"]
    times = race(
        {
            "pillow": lambda: pillow(paths),
            "read a batch": lambda: found[:],
            "read one by one": lambda: [found[row] for row in range(len(paths))],
            "check and write": lambda: write(folder / "again", field, paths),
        },
        repeats=9,
    )
    peer = times.pop("pillow")
    for name, seconds in times.items():
        detail = f"{len(paths) / seconds:,.0f} photos/s"
        report(f"photos: {name} / a Pillow loop", seconds / peer, detail=detail)


def text(folder):
    lines = (DATA / "text" / "pud_zh_en.jsonl").read_bytes().splitlines()
    rows = [json.loads(line).values() for line in lines]
    strings = [max((each for each in row if isinstance(each, str)), key=len) for row in rows] * 200
    plain, field = folder / "plain", folder / "text"

    def write_plain():
        arrays = [np.frombuffer(each.encode(), np.uint8) for each in strings]
        write(plain, rz.Tensor((None,), "uint8"), arrays)

    writes = race({"field": lambda: write(field, rz.Text(), strings), "plain": write_plain})
    reads = race(
        {
            "field": lambda: rz.open(field)["x", :],
            "plain": lambda: [each.tobytes().decode() for each in rz.open(plain)["x", :]],
        }
    )
    for name, times in (("write", writes), ("read", reads)):
        detail = f"{len(strings) / times['field']:,.0f} rows/s"
        ratio = times["field"] / times["plain"]
        report(f"text: {name} / a uint8 tensor coded by hand", ratio, detail=detail)


if __name__ == "__main__":
    if not DATA.is_dir():
        raise SystemExit(ABSENT)
    with tempfile.TemporaryDirectory() as scratch:
        photos(Path(scratch))
        text(Path(scratch))
