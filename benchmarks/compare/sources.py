"""The workloads by name: the four seeded ones, and the real sets, each whole and unrepeated."""

import json
import wave

import numpy as np

import ragzarr as rz
from benchmarks import workloads
from benchmarks.workloads import NoDataError, Workload
from tests.support.data import ABSENT, DATA


def _files(pattern):
    paths = sorted(DATA.glob(pattern))
    if not paths:
        raise NoDataError(ABSENT)
    return paths


def _photos():
    from PIL import Image

    photos = [np.array(Image.open(path).convert("RGB")) for path in _files("coco/images/*.jpg")]
    return (None, None, 3), photos


def _digits():
    def frames(path):
        with wave.open(str(path)) as sound:
            return np.frombuffer(sound.readframes(sound.getnframes()), np.int16)

    return (None,), [frames(path) for path in _files("fsdd/recordings/*.wav")]


def _vowels():
    lines = [
        line
        for path in _files("japanese_vowels/*.ts")
        for line in path.read_text("utf-8").partition("@data")[2].split()
    ]
    channels = ([part.split(",") for part in line.split(":")[:-1]] for line in lines)
    return (None, 12), [np.array(series, np.float32).T.copy() for series in channels]


def _texts(name, key):
    with _files(f"text/{name}.jsonl")[0].open(encoding="utf-8") as lines:
        return (None,), [np.frombuffer(json.loads(line)[key].encode(), np.uint8) for line in lines]


_REAL = {
    "photos": _photos,
    "digits": _digits,
    "vowels": _vowels,
    "peps": lambda: _texts("peps", "text"),
    "sentences": lambda: _texts("pud_zh_en", "zh"),
}
SEEDED, REAL = workloads.NAMES, tuple(_REAL)
NOISE = "noise"  # bytes that no codec changes, so that they can be found in a file and damaged
WORKLOADS = (*SEEDED, *REAL, NOISE)


def load(name, scale):
    """`scale` multiplies the number of samples of a seeded workload."""
    if name in SEEDED:
        return workloads.load(name, scale)
    if name == NOISE:
        rng = np.random.default_rng(0)
        shape, samples = (None,), [rng.integers(0, 256, 2000 + n, np.uint8) for n in range(64)]
    else:
        shape, samples = _REAL[name]()
    largest = tuple(np.max([sample.shape for sample in samples], axis=0).tolist())
    return Workload(name, rz.Tensor(shape, samples[0].dtype, max_shape=largest), samples)


def save(workload, path):
    """For `restore` in other processes, and several times faster than a pickle."""
    shapes = [sample.shape for sample in workload.samples]
    with open(path, "wb") as file:
        np.save(file, shapes)
        file.writelines(workload.samples)


def restore(name, tensor, path):
    """Each sample is an array of its own, as a user's would be."""
    with open(path, "rb") as file:
        samples = [np.empty(shape, tensor.dtype) for shape in np.load(file).tolist()]
        for sample in samples:
            file.readinto(sample)
    return Workload(name, tensor, samples)
