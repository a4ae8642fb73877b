import io

import numpy as np
import PIL.Image

import ragzarr as rz
from tests.support.checks import same


def equal(found, expected):
    """`same`, also for text and bytes."""
    if isinstance(expected, str | bytes):
        assert type(found) is type(expected)
        assert found == expected
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        equal(list(found.values()), list(expected.values()))
    elif isinstance(expected, list):
        assert isinstance(found, list)
        for one, other in zip(found, expected, strict=True):
            equal(one, other)
    else:
        same(found, expected)


def stored(url, field, values):
    """The field "x" of a reopened dataset with these values."""
    with rz.create(url, {"x": field}, overwrite=True, durable=False) as ds:
        ds.extend({"x": values})
    return rz.open(url)["x"]


def saved(image, format, **options):
    out = io.BytesIO()
    image = PIL.Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(out, format, **options)
    return out.getvalue()


def ramp(shape, dtype="uint8", step=7):
    return (np.arange(np.prod(shape, dtype=int)) * step).astype(dtype).reshape(shape)
