"""From Parquet, through Ray Data, into ragzarr, and on to several training workers.

    python docs/examples/ray_training.py

The model is a bag of tokens that tells two made-up topics apart. Each epoch, every worker trains
on its own share of the rows, and their weights are then averaged.
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import ray

import ragzarr as rz
from ragzarr.interop.ray import write

VOCABULARY, WORKERS, EPOCHS = 100, 2, 3
SCHEMA = {"tokens": rz.Tensor((None,), "int32"), "topic": "int8"}


def make_parquet(folder):
    rng = np.random.default_rng(0)
    folder.mkdir()
    for number in range(2):
        topics = rng.integers(0, 2, 200)
        tokens = [rng.integers(0, 80, rng.integers(0, 50)) + 20 * topic for topic in topics]
        pq.write_table(pa.table({"tokens": tokens, "topic": topics}), folder / f"{number}.parquet")


def long_enough(table):
    return table.filter(pc.list_value_length(pc.field("tokens")) >= 5)


@ray.remote
def train(ds, rank, epoch, weights):
    """One worker's epoch. The handle arrives as a URL and a version, and reads for itself."""
    loader = rz.Loader(ds, 16, seed=0, rank=rank, world_size=WORKERS)
    loader.set_epoch(epoch)
    rows, losses = [], []
    for batch in loader:
        counts = np.stack([np.bincount(each, minlength=VOCABULARY) for each in batch["tokens"]])
        errors = 1 / (1 + np.exp(-counts @ weights)) - batch["topic"]
        weights = weights - 0.5 * counts.T @ errors / len(errors)
        rows += batch["_rows"].tolist()
        losses.append(np.mean(errors**2))
    return {"weights": weights, "rows": rows, "loss": np.mean(losses)}


def main(folder):
    """Returns the dataset, and each worker's report of each epoch."""
    make_parquet(folder / "parquet")
    documents = ray.data.read_parquet(str(folder / "parquet"))
    ds = write(
        documents.map_batches(long_enough, batch_format="pyarrow"), folder / "ds", schema=SCHEMA
    )

    weights, epochs = np.zeros(VOCABULARY), []
    for epoch in range(EPOCHS):
        reports = ray.get([train.remote(ds, rank, epoch, weights) for rank in range(WORKERS)])
        weights = np.mean([each["weights"] for each in reports], axis=0)
        epochs.append(reports)
    return ds, list(zip(*epochs, strict=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        ds, reports = main(Path(temporary))
        for rank, epochs in enumerate(reports):
            for epoch, each in enumerate(epochs):
                line = f"worker {rank}, epoch {epoch}: {len(each['rows'])} of {len(ds)} rows"
                print(f"{line}, loss {each['loss']:.3f}")
