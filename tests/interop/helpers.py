"""Shared by the importers' tests."""

import io

import numpy as np
import PIL.Image


def plain(value):
    """With arrays as lists."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def columns(dataset):
    return plain(dataset[:])


def exact(value):
    """A form in which equal means equal bit for bit, with shapes and dtypes."""
    if isinstance(value, dict):
        return [(key, exact(each)) for key, each in value.items()]
    if isinstance(value, list):
        return list(map(exact, value))
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.name, value.tobytes()
    return value


def picture(shape, value=0, format="PNG"):
    out = io.BytesIO()
    PIL.Image.fromarray(np.full(shape, value, np.uint8)).save(out, format)
    return out.getvalue()


def lay_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
