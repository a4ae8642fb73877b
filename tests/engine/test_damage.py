"""Damage is named, and never read as data."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import ragzarr as rz
from ragzarr.format import strictjson
from tests.support.checks import noise, same

SCHEMA = {
    "x": rz.Tensor((None,), "int16", max_shape=(50,), shard_rows=64, optional=True),
    "image": rz.Tensor((None, None), "uint8", tile=(8, 8), shard_rows=64),
    "big": rz.Tensor((4, 4), "uint8", tile=(2, 4), shard_rows=64),
    "label": "int64",
}
OBJECTS = [
    "x/data/c.1.0",
    "x/shapes/c.0.0",
    "x/present/c.0",
    "image/data/c.0.1.0",
    "big/data/c.1.1.0",
    "label/data/c.0",
]


def fill(place):
    rng = np.random.default_rng(0)
    columns = {
        "x": [noise(rng, (1 + row % 9,), "int16") for row in range(128)],
        "image": [noise(rng, (9, 1 + row % 3), "uint8") for row in range(128)],
        "big": noise(rng, (128, 4, 4), "uint8"),
        "label": np.arange(128),
    }
    columns["x"][70][...] = 0
    with place.create(SCHEMA) as ds:
        ds.extend(columns)
    return columns


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


DAMAGE = {
    "lost": lambda data: None,
    "a bit in a chunk": lambda data: flip(data, 22),
    "a bit in the index": lambda data: flip(data, len(data) - 9),
    "cut short": lambda data: data[:-7],
    "emptied": lambda data: b"",
}


def check_named(place, key, how):
    storage = place.storage()
    good = storage.get(key)
    storage.delete([key])
    if (bad := DAMAGE[how](good)) is not None:
        storage.put(key, [bad])
    name = key.partition("/")[0]
    for read in (lambda x: x[:], lambda x: x[::-1], lambda x: [x[row] for row in (0, 64)]):
        with pytest.raises(rz.CorruptionError, match=key):
            read(place.open()[name])
    assert [problem for problem in place.verify() if key in problem]
    storage.replace(key, good, storage.token(key))


@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_object_is_named(local, how):
    columns = fill(local)
    for key in OBJECTS:
        check_named(local, key, how)
    same(local.open()[:], columns)
    assert local.verify() == []


def test_on_a_bucket_too(bucket):
    fill(bucket)
    for how, key in zip(DAMAGE, OBJECTS, strict=False):
        check_named(bucket, key, how)


def test_no_flipped_bit_gives_wrong_data(local):
    samples = [np.arange(row % 3, dtype="int64") + row for row in range(64)]
    with local.create({"x": rz.Tensor((None,), "int64", max_shape=(4,), shard_rows=64)}) as ds:
        ds.extend({"x": samples})
    refused = 0
    for key, step in (("x/data/c.0.0", 7), ("x/shapes/c.0.0", 5), ("zarr.json", 5)):
        path = Path(local.url, key)
        good = path.read_bytes()
        for at in range(0, len(good), step):
            path.write_bytes(flip(good, at))
            try:
                same(local.open()["x", :], samples)
            except rz.Error:
                refused += 1
        path.write_bytes(good)
    assert refused > 600


def test_a_shard_under_the_wrong_key_or_of_an_older_commit(local):
    fill(local)
    data = Path(local.url, "x/data")
    old = (data / "c.0.0").read_bytes()
    with local.open("r+") as ds:
        ds["x", 3] = [1]
    shutil.copy(data / "c.0.0", data / "c.1.0")
    (data / "c.0.0").write_bytes(old)
    for row, message in ((3, "sidecar"), (64, "another key")):
        with pytest.raises(rz.CorruptionError, match=message):
            local.open()["x", row]
    assert len(local.verify()) == 2


def test_a_damaged_row_can_be_overwritten(local):
    columns = fill(local)
    path = Path(local.url, "x/data/c.0.0")
    path.write_bytes(flip(path.read_bytes(), 16))
    with local.open("r+") as ds:
        ds["x", 0] = columns["x"][0]
    assert local.verify() == []


def test_shards_that_zarr_python_wrote_take_the_general_path(local):
    columns = fill(local)
    for path in ("x/data", "x/shapes", "image/data", "big/data", "label/data"):
        with zarr.config.set({"array.write_empty_chunks": True}):
            array = zarr.open_array(f"{local.url}/{path}", mode="r+")
            array[...] = array[...]
    same(local.open()[:], columns)
    same(local.open()["x", ::-1], columns["x"][::-1])


def test_verify_sees_what_only_other_readers_would(local):
    fill(local)
    stray = Path(local.url, "x/data/c.1.0").read_bytes()
    with local.open("r+") as ds:
        ds.resize(10)
    Path(local.url, "x/data/c.1.0").write_bytes(stray)
    Path(local.url, "label/data/zarr.json").write_text("{}")
    Path(local.url, "_ragzarr/log/000000000001").unlink()
    problems = "\n".join(local.verify())
    for text in ("c.1.0 has a stray chunk", "label/data/zarr.json is damaged", "0001 is lost"):
        assert text in problems


def edited(change, *, checksum=True):
    def edit(text):
        root = json.loads(text)
        state = root["attributes"]["ragzarr"]
        change(state, root)
        if checksum:
            body = {key: value for key, value in state.items() if key != "crc32c"}
            state["crc32c"] = strictjson.checksum({**body, "attrs": {}})
        return json.dumps(root)

    return edit


def first(**changes):
    return edited(lambda state, _: state["tensors"][0].update(changes))


def layout(**changes):
    return edited(lambda state, _: state["tensors"][0]["layout"].update(changes))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: "{}", "lacks"),
        (lambda text: "[" * 100_000, "nested"),
        (
            lambda text: text.replace(
                '"attributes":{', '"attributes":{"a":' + "[" * 200 + "]" * 200 + ",", 1
            ),
            "nested",
        ),
        (edited(lambda state, _: state.update(length=127), checksum=False), "checksum"),
        (edited(lambda state, _: state.update(length=10**30)), "length"),
        (edited(lambda state, _: state.update(tensors=3)), "damaged"),
        (
            edited(
                lambda _, root: root["consolidated_metadata"]["metadata"]["x/data"].update(
                    shape=[1, 1]
                )
            ),
            "x/data",
        ),
        (layout(tile=[10**12]), "1 GiB"),
        (layout(shard_rows=10**12), "shard_rows"),
        (layout(chunk_rows=0), "chunk_rows"),
        (first(name="../outside"), "cannot name"),
        (first(bound=[-1]), "bound"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_metadata_is_refused_and_can_be_rebuilt(local, edit, message):
    columns = fill(local)
    root = Path(local.url, "zarr.json")
    root.write_text(edit(root.read_text()))
    with pytest.raises(rz.CorruptionError, match=f"zarr.json.*(?<={message})"):
        local.open()
    assert "zarr.json" in local.verify()[0]
    rz.vacuum(local.url)
    same(local.open()[:], columns)


def test_vacuum_rebuilds_any_zarr_document(local):
    fill(local)
    for key in ("zarr.json", "x/data/zarr.json"):
        Path(local.url, key).unlink()
        assert key in local.verify()[0]
        rz.vacuum(local.url)
        assert local.verify() == []


def test_a_damaged_dataset_can_be_overwritten_or_deleted(local):
    for replace in (lambda: local.create(SCHEMA, overwrite=True), lambda: rz.delete(local.url)):
        shutil.rmtree(local.url, ignore_errors=True)
        fill(local)
        Path(local.url, "zarr.json").write_text("junk")
        replace()
        assert not [key for key in local.keys() if "/c." in key]


def test_a_newer_format_is_refused_and_left_alone(local):
    fill(local)
    root = Path(local.url, "zarr.json")
    root.write_text(edited(lambda state, _: state.update(format=2, tensors="?"))(root.read_text()))
    before = local.keys()
    for call in (rz.open, rz.delete, rz.vacuum, lambda url: rz.create(url, {}, overwrite=True)):
        with pytest.raises(rz.SchemaError, match="format 2.*Upgrade"):
            call(local.url)
    assert local.keys() == before


def test_a_lost_record_stops_an_old_writer(local):
    fill(local)
    late = local.open("r+")
    late["label", 0] = 5
    with local.open("r+") as ds:
        ds["label", 1] = 6
    Path(local.url, "_ragzarr/log/000000000003").unlink()
    with pytest.raises(rz.Error):
        late.commit()
    late.rollback()
    assert local.open()["label", :2].tolist() == [0, 6]
