"""What the child processes of the race and kill tests run."""

import multiprocessing
import os

import numpy as np

import ragzarr as rz

SCHEMA = {"x": rz.Tensor((None,), "int64", shard_rows=16), "id": "int64"}

# A clean parent with ragzarr already imported, so that a child starts in milliseconds.
context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload([__name__, "tests.support.places", "pytest"])


def sample(number):
    return np.full(1 + number % 11, number, "int64")


def row(number):
    return {"x": sample(number), "id": number}


def whole(batch):
    """The ids, after checking that each row's tensors belong together."""
    for values, number in zip(batch["x"], batch["id"], strict=True):
        assert np.array_equal(values, sample(number))
    return batch["id"].tolist()


def append(place, numbers):
    with place.open("r+") as ds:
        for number in numbers:
            ds.append(row(number))
            ds.commit()


def assign(place, rows):
    with place.open("r+") as ds:
        for number in rows:
            ds[number] = row(number)
            ds.commit()


def write_for_ever(place, pipe):
    """Each commit appends two rows, and sets row 0 to the new length."""
    ds = place.open("r+", durable=True)
    os.write(pipe.fileno(), b".")
    while True:
        ds.extend([row(len(ds)), row(len(ds) + 1)])
        ds[0] = row(len(ds))
        ds.commit()
        os.write(pipe.fileno(), b".")
