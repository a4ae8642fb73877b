"""For each kind of field: three values as they are given, and as they read."""

from typing import NamedTuple

import numpy as np

import ragzarr as rz
from tests.fields.helpers import ramp, saved


class Case(NamedTuple):
    field: object
    given: list
    read: list
    blank: object
    bad: object


def exact(field, values, blank, bad):
    return Case(field, values, values, blank, bad)


def ints(*values):
    return np.array(values, np.int64)


PHOTOS = [ramp((2, 3, 3)), ramp((5, 1, 3)), ramp((4, 4, 3), step=3)]
NO_PHOTO = np.zeros((0, 0, 3), np.uint8)
DIGITS = [ramp((2, 2), step=step) for step in (1, 2, 3)]
BOXES = [ramp((count, 4), "float32") for count in (2, 0, 1)]
CLIPS = [ramp((count, 2), "int16", -9) for count in (4, 1, 0)]
PETS = rz.ClassLabel(["cat", "dog", "é漢🙂"])
MAYBE = rz.Tensor((), "int64", optional=True)

CASES = {
    "image": Case(rz.Image(), [saved(PHOTOS[0], "png"), *PHOTOS[1:]], PHOTOS, NO_PHOTO, b"junk"),
    "png": exact(rz.Image(encoding="png"), PHOTOS, NO_PHOTO, ramp((2, 2))),
    "fixed png": exact(
        rz.Image((2, 2), encoding="png"), DIGITS, np.zeros((2, 2), np.uint8), ramp((2, 3))
    ),
    "audio": Case(
        rz.Audio(8000, (None, 2), "int16"),
        [(CLIPS[0], 8000), *CLIPS[1:]],
        CLIPS,
        CLIPS[2],
        (CLIPS[0], 16000),
    ),
    "text": exact(rz.Text(), ["é漢🙂", "", "a\0b\r\n\0"], "", "\ud800"),
    "bytes": exact(rz.Bytes(), [b"\0\xff\0", b"", b"abc"], b"", "text"),
    "label": Case(
        PETS, ["é漢🙂", 0, np.uint8(1)], [np.array(n) for n in (2, 0, 1)], np.array(0), 3
    ),
    "bbox": Case(rz.BBox(), [BOXES[0].tolist(), [], BOXES[2]], BOXES, BOXES[1], [[1, 2, 3]]),
    "mask": exact(
        rz.Mask(), [each[..., 0].copy() for each in PHOTOS], np.zeros((0, 0), np.uint8), [[256]]
    ),
    "captions": exact(rz.List(rz.Text()), [["one", "", "漢"], [], [""]], [], "not a list"),
    "labels": Case(
        rz.List(PETS), [["dog", 0], [], ints(2)], [ints(1, 0), ints(), ints(2)], ints(), ["cow"]
    ),
    "polygons": exact(
        rz.List(rz.Tensor((None, 4), "float32")), [BOXES, [], BOXES[:1]], [], [ramp((1, 3))]
    ),
    "frames": exact(rz.List(rz.Image(encoding="png")), [PHOTOS, [], [NO_PHOTO]], [], [None]),
    "fixed frames": exact(
        rz.List(rz.Image((2, 2), encoding="png")),
        [np.stack(DIGITS)[:count] for count in (3, 0, 1)],
        np.zeros((0, 2, 2), np.uint8),
        [ramp((3, 2))],
    ),
    "nested": Case(
        rz.List(rz.List(MAYBE, optional=True)),
        [[[1, None], None, []], [], [[None]]],
        [[[np.array(1), None], None, []], [], [[None]]],
        [],
        [[1.5]],
    ),
    "table": exact(
        rz.List(rz.List(rz.List(rz.Text()))),
        [[[["a"], []], [], [["b", "c"]]], [[]], []],
        [],
        [["a"]],
    ),
}
