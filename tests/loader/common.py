"""A dataset whose every value tells its row, and ways to look at what a loader did."""

import threading

import numpy as np

import ragzarr as rz


def sample(row, length=None):
    return np.arange(1 + row * 7 % 11 if length is None else length, dtype="int32") + 1000 * row


def columns(rows):
    return {"x": [sample(row) for row in rows], "y": np.array(rows, "int64")}


def numbered(place, count, shard_rows=4):
    schema = {"x": rz.Tensor((None,), "int32", shard_rows=shard_rows), "y": "int64"}
    with place.create(schema) as ds:
        ds.extend(columns(range(count)))
    return place.open()


def rows_of(batches):
    return [batch["_rows"].tolist() for batch in batches]


def checked_rows(batches):
    """As `rows_of`, once each listed batch of `numbered` is seen to hold those rows' values."""
    found = []
    for batch in batches:
        rows = batch["_rows"].tolist()
        assert batch["y"].tolist() == rows
        assert [each.tolist() for each in batch["x"]] == [sample(row).tolist() for row in rows]
        found.append(rows)
    return found


def flat(batches):
    return [row for batch in batches for row in batch]


def loader_threads():
    return [each for each in threading.enumerate() if each.name == "ragzarr-loader"]


class Watch:
    """Records, at the storage seam, the shards that a handle opens and the bytes it asks for."""

    def __init__(self, ds):
        self.keys, self.spans = [], []
        storage = ds._session.storage
        open_shard, gather = storage.open, storage.gather

        def opening(key, tail):
            self.keys.append(key)
            return open_shard(key, tail)

        def gathering(spans):
            self.spans += [(getattr(blob, "key", ""), start, size) for blob, start, size in spans]
            return gather(spans)

        storage.open, storage.gather = opening, gathering

    def shards(self, array="x/data"):
        keys = (key.removeprefix(f"{array}/c.") for key in self.keys if key.startswith(array))
        return {int(key.split(".")[0]) for key in keys}

    def bytes(self, array="x/data"):
        return sum(size for key, _, size in self.spans if array in key)
