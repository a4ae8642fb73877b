"""The four seeded workloads."""

from dataclasses import dataclass

import numpy as np

import ragzarr as rz
from tests.support.data import ABSENT, DATA

NAMES = ("images", "audio", "tokens", "boxes")


class NoDataError(Exception):
    """A workload's source files are absent, so a benchmark skips it."""


@dataclass
class Workload:
    name: str
    tensor: rz.Tensor
    samples: list

    @property
    def nbytes(self):
        return sum(sample.nbytes for sample in self.samples)


def load(name, scale=1.0):
    """`scale` multiplies the number of samples."""
    make, count = _MAKERS[name]
    return Workload(name, *make(np.random.default_rng(0), int(count * scale)))


def _lengths(rng, count, median, sigma, most):
    return rng.lognormal(np.log(median), sigma, count).astype(int).clip(1, most)


def _images(rng, count):
    from PIL import Image

    paths = sorted((DATA / "coco" / "images").glob("*.jpg"))
    if not paths:
        raise NoDataError(ABSENT)
    photos = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
    samples = []
    for _ in range(count):
        photo = photos[rng.integers(len(photos))]
        height, width = (rng.integers(200, min(side, 640) + 1) for side in photo.shape[:2])
        top, left = (
            rng.integers(photo.shape[0] - height + 1),
            rng.integers(photo.shape[1] - width + 1),
        )
        samples.append(photo[top : top + height, left : left + width].copy())
    return rz.Tensor((None, None, 3), "uint8", max_shape=(640, 640, 3)), samples


def _audio(rng, count):
    time = np.arange(560_000)
    sound = (6000 * np.sin(time / 9) + rng.normal(0, 900, len(time))).astype(np.int16)
    lengths = _lengths(rng, count, 56_000, 0.7, 560_000)
    samples = [sound[rng.integers(560_001 - n) :][:n].copy() for n in lengths]
    return rz.Tensor((None,), "int16", max_shape=(560_000,)), samples


def _tokens(rng, count):
    lengths = _lengths(rng, count, 200, 1.0, 8192)
    # Word frequencies fall off as 1 / rank.
    stream = np.exp(rng.random(lengths.sum()) * np.log(50_000)).astype(np.int32)
    samples = [part.copy() for part in np.split(stream, np.cumsum(lengths)[:-1])]
    return rz.Tensor((None,), "int32", max_shape=(8192,)), samples


def _boxes(rng, count):
    heights = (rng.geometric(1 / 8, count) - 1).clip(0, 100)
    samples = [rng.random((height, 4), np.float32) * 640 for height in heights]
    return rz.Tensor((None, 4), "float32", max_shape=(100, 4)), samples


_MAKERS = {
    "images": (_images, 400),
    "audio": (_audio, 1500),
    "tokens": (_tokens, 100_000),
    "boxes": (_boxes, 100_000),
}
