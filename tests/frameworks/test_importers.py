"""Hugging Face, PyTorch and TFDS datasets, made here. Nothing is downloaded."""

import os

import numpy as np
import PIL.Image
import pytest

import ragzarr as rz
from ragzarr import interop
from tests.interop.helpers import columns, picture

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")


@pytest.fixture
def datasets():
    return pytest.importorskip("datasets")


@pytest.mark.parametrize("form", ["plain", "stream", "splits", "saved"])
def test_hugging_face(datasets, form, tmp_path, local):
    (tmp_path / "a.png").write_bytes(picture((1, 1, 3), 7))
    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=["a", "b"]),
        "grid": datasets.Array2D((None, 2), "int16"),
        "objects": [
            {"tag": datasets.ClassLabel(names=["x", "y"]), "note": datasets.Value("string")}
        ],
    }
    rows = {
        "image": [picture((1, 1, 3), 5), str(tmp_path / "a.png"), None],
        "label": [1, -1, 0],
        "grid": [[[1, 2]], [[3, 4], [5, 6]], [[7, 8]]],
        "objects": [[{"tag": 1, "note": None}], [], None],
    }
    given = datasets.Dataset.from_dict(rows, datasets.Features(features)).select([2, 1, 0])
    if form == "saved":
        given.save_to_disk(tmp_path / "saved")
        source = interop.from_arrow(tmp_path / "saved")
    elif form == "splits":
        source = interop.from_huggingface(datasets.DatasetDict(a=given, b=given), split="b")
    else:
        source = interop.from_huggingface(given if form == "plain" else given.to_iterable_dataset())
    dataset = source.store(local.url)
    assert columns(dataset) == {
        "image": [None, [[[7, 7, 7]]], [[[5, 5, 5]]]],
        "label": [0, None, 1],
        "grid": rows["grid"][::-1],
        "objects/tag": [None, [], [1]],
        "objects/note": [None, [], [None]],
    }
    assert dataset.schema["grid"] == rz.Tensor((None, 2), "int16")
    assert dataset.schema["objects/tag"].inner.names == ("x", "y")


def test_a_hugging_face_stream_without_features(datasets, local):
    given = datasets.Dataset.from_dict({"n": range(9)}).to_iterable_dataset()
    source = interop.from_huggingface(given.map(lambda row: {"m": [row["n"]]}), num=2)
    assert columns(source.store(local.url)) == {"n": [0, 1], "m": [[0], [1]]}


def test_torch_map_style(local):
    torch = pytest.importorskip("torch")
    given = torch.utils.data.TensorDataset(torch.arange(6.0).reshape(3, 2), torch.arange(3))
    dataset = interop.from_torch(given, num=2).store(local.url, scheduler="threads")
    assert columns(dataset) == {"data": [[0, 1], [2, 3]], "label": [0, 1]}
    assert dataset.schema["data"] == rz.Tensor((2,), "float32")


def test_torch_stream(local):
    torch = pytest.importorskip("torch")

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return ({"image": PIL.Image.new("L", (n, 1), n), "id": {"n": n}} for n in (1, 2))

    found = columns(interop.from_torch(Stream()).store(local.url))
    assert found == {"image": [[[[1]]], [[[2], [2]]]], "id/n": [1, 2]}
    with pytest.raises(rz.SchemaError, match="id/n.*schema lacks"):
        interop.from_torch(Stream(), {"image": rz.Image()}).store(local.url, overwrite=True)


def test_a_torch_item_that_raises(local):
    class Failing:
        def __len__(self):
            return 3

        def __getitem__(self, at):
            return 2 // (1 - at), "x"

    with pytest.raises(interop.SourceError, match="Item 1 cannot be read"):
        interop.from_torch(Failing())
    source = interop.from_torch(Failing(), names=["n", "text"], skip_errors=True)
    assert columns(source.store(local.url)) == {"n": [2, -2], "text": ["x", "x"]}
    assert len(source.skipped) == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")
def test_tfds(tmp_path, local, monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
    kinds = tfds.features

    class TinyPhotos(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": kinds.Image(shape=(None, None, 3)),
                "label": kinds.ClassLabel(names=["a", "b"]),
                "text": kinds.Text(),
                "tokens": kinds.Tensor(shape=(None,), dtype=np.int32),
                "objects": kinds.Sequence({"box": kinds.BBoxFeature(), "name": kinds.Text()}),
            }
            return self.dataset_info_from_configs(
                features=kinds.FeaturesDict(features), disable_shuffling=True
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples(), "test": self._generate_examples()}

        def _generate_examples(self):
            for n in range(3):
                objects = [{"box": kinds.BBox(0.0, 0.25, 0.5, 1.0), "name": "q"}] * n
                row = {"image": picture((1, 1, 3), n), "label": n - 1, "text": "é" * n}
                yield n, {**row, "tokens": np.arange(n, dtype=np.int32), "objects": objects}

    dataset = interop.from_tfds(TinyPhotos(data_dir=tmp_path), split="train").store(local.url)
    assert columns(dataset) == {
        "image": [[[[n] * 3]] for n in range(3)],
        "label": [None, 0, 1],
        "text": ["", "é", "éé"],
        "tokens": [[], [0], [0, 1]],
        "objects/box": [[[0, 0.25, 0.5, 1]] * n for n in range(3)],
        "objects/name": [["q"] * n for n in range(3)],
    }
    assert dataset.schema["objects/box"] == rz.BBox(format="yxyx", normalized=True)
    assert dataset["image/bytes", 1].tobytes() == picture((1, 1, 3), 1)
    by_name = interop.from_tfds("tiny_photos", split="test", num=2, data_dir=tmp_path)
    assert by_name.store(local.url, overwrite=True)["text", :] == ["", "é"]
    with pytest.raises(ValueError, match="split must be one of"):
        interop.from_tfds("tiny_photos", data_dir=tmp_path)
