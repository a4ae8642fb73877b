"""Real data goes in by one call a tensor, and other Zarr readers get it back without ragzarr."""

import json
import subprocess
import sys
import wave

import numpy as np
import pytest
import tensorstore
import xarray
import zarr
from PIL import Image

import ragzarr as rz
from ragzarr.format.chunks import COMPRESSIONS
from ragzarr.format.spec import DTYPES
from tests.support.checks import noise, same, same_in_zarr

OUTSIDER = """
import sys, warnings
import numpy as np, tensorstore, zarr

warnings.simplefilter("error")
for url in sys.argv[1:]:
    group, expected = zarr.open_group(url, mode="r"), np.load(url + ".npz")
    for name, _ in group.groups():
        data, shapes = (
            tensorstore.open({"driver": "zarr3", "kvstore": f"file://{url}/{name}/{kind}"}).result()
            for kind in ("data", "shapes")
        )
        for i, shape in enumerate(shapes.read().result()):
            sample = expected[f"{name}/{i}"]
            for found in (
                group[f"{name}/data"][(i, *map(slice, group[f"{name}/shapes"][i]))],
                data[(i, *map(slice, shape))].read().result(),
            ):
                assert (found.shape, found.dtype) == (sample.shape, sample.dtype)
                assert found.tobytes() == sample.tobytes()
        print(name, len(group[f"{name}/data"].shape), i + 1)
assert "ragzarr" not in sys.modules
"""


def real_sets(data):
    coco = json.loads((data / "coco/instances.json").read_text())
    photos, boxes, clips = [], [], []
    for image in coco["images"]:
        with Image.open(data / "coco/images" / image["file_name"]) as photo:
            photos.append(np.array(photo))
        found = [each["bbox"] for each in coco["annotations"] if each["image_id"] == image["id"]]
        boxes.append(np.array(found, "float32").reshape(-1, 4))
    for path in sorted((data / "fsdd/recordings").glob("*.wav")):
        with wave.open(str(path)) as clip:
            clips.append(np.frombuffer(clip.readframes(clip.getnframes()), "<i2"))
    lines = (data / "text/peps.jsonl").read_bytes().splitlines()
    texts = [np.frombuffer(json.loads(line)["text"].encode(), "uint8") for line in lines]
    image = rz.Tensor((None, None, 3), "uint8", max_shape=(640, 640, 3))
    yield {"image": image, "boxes": rz.Tensor((None, 4), "float32")}, [photos, boxes]
    yield {"audio": rz.Tensor((None,), "int16")}, [clips]
    yield {"text": rz.Tensor((None,), "uint8", compression="zstd")}, [texts]


def test_real_data(data, tmp_path):
    urls = []
    for number, (schema, columns) in enumerate(real_sets(data)):
        urls.append(f"{tmp_path}/{number}")
        columns = dict(zip(schema, columns, strict=True))
        with rz.create(urls[-1], schema) as ds:
            ds.extend(columns)
        same(rz.open(urls[-1])[:], columns)
        assert rz.verify(urls[-1]) == []
        arrays = {f"{name}/{i}": each for name in columns for i, each in enumerate(columns[name])}
        np.savez(f"{urls[-1]}.npz", **arrays)
    output = subprocess.check_output([sys.executable, "-c", OUTSIDER, *urls], text=True)
    assert sorted(output.splitlines()) == ["audio 2 300", "boxes 3 33", "image 4 33", "text 2 85"]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_every_codec_and_dtype_in_zarr_and_tensorstore(local, rng, compression):
    options = {"compression": compression, "shard_rows": 2, "optional": True}
    schema, columns = {}, {}
    for dtype in DTYPES:
        schema[f"{dtype}/ragged"] = rz.Tensor((None, None), dtype, tile=(3, 40), **options)
        columns[f"{dtype}/ragged"] = [noise(rng, (4, 50), dtype), None, np.ones((2, 30), dtype)]
        schema[f"{dtype}/fixed"] = rz.Tensor((2,), dtype, **options)
        columns[f"{dtype}/fixed"] = [noise(rng, (2,), dtype), None, np.ones(2, dtype)]
    with local.create(schema) as ds:
        ds.extend(columns)
    same(local.open()[:], columns)
    group = local.zarr()
    for name, samples in columns.items():
        same_in_zarr(group, name, samples)
        spec = {"driver": "zarr3", "kvstore": f"file://{local.url}/{name}/data"}
        found = tensorstore.open(spec).result().read().result()
        assert found.tobytes() == group[f"{name}/data"][...].tobytes()


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "complex64"])
def test_array_metadata_is_what_zarr_python_writes(local, tmp_path, dtype, compression):
    local.create({"x": rz.Tensor((None, 2), dtype, max_shape=(9, 2), compression=compression)})
    ours = local.zarr()["x/data"]
    names = ("shape", "dtype", "chunks", "shards", "compressors", "fill_value")
    zarr.create_array(
        tmp_path / "theirs",
        **{name: getattr(ours, name) for name in names},
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=ours.metadata.dimension_names,
    )
    theirs = json.loads((tmp_path / "theirs/zarr.json").read_text())
    assert theirs.pop("storage_transformers") == []
    assert json.loads(local.storage().get("x/data/zarr.json")) == theirs


def test_zarr_and_xarray_open_it_without_warnings(local):
    with local.create({"g": {"x": rz.Tensor((None, 2), "int8"), "y": "int8"}, "g h": "int8"}) as ds:
        assert local.zarr()["g/x/data"].shape == (0, 0, 2)
        ds.append({"g/x": [[1, 2]], "g/y": 3, "g h": 4})
    assert sorted(dict(local.zarr().members(max_depth=None))) == [
        *("g", "g h", "g h/data", "g/x", "g/x/data", "g/x/shapes", "g/y", "g/y/data")
    ]
    tensor = xarray.open_zarr(f"{local.url}/g/x", chunks=None)
    assert tensor["data"].values.tolist() == [[[1, 2]]]
    assert tensor["shapes"].dims == ("row", "axis")
    assert xarray.open_datatree(local.url, engine="zarr")["g/y"]["data"].values.tolist() == [3]
