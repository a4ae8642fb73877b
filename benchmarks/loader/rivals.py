"""One adapter for each loader. Each gives shuffled batches of 64, packed into one array.

Packing makes every loader touch the bytes, which one that maps its files otherwise would not.
"""

import contextlib
import importlib.util
import logging
import os
import shutil
import tempfile
import warnings
from io import BytesIO

import numpy as np

import ragzarr as rz

os.environ.update(
    LITDATA_DISABLE_VERSION_CHECK="1",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)

BATCH = 64
SHARD_BYTES = 32 * 2**20  # what ragzarr aims at
NPY_ON_BUCKET = 2000  # files; at one request each, more would take minutes and tell no more


class Ragzarr:
    """`options` are storage options, and None on local disk."""

    name, module, stored_as = "ragzarr", "ragzarr", "ragzarr"
    window = None

    def write(self, folder, workload):
        with rz.create(folder, {"x": workload.tensor}, durable=False) as ds:
            ds.extend({"x": workload.samples})

    def settings(self, remote):
        return [{"threads": 8}] if remote else [{}]

    @contextlib.contextmanager
    def open(self, url, options, **settings):
        ds = rz.open(url, storage_options=options)
        loader = rz.Loader(
            ds, BATCH, window=self.window, even="exact", collate="packed", **settings
        )
        yield lambda: (len(batch["_rows"]) for batch in loader)


class RagzarrWindowed(Ragzarr):
    name, window = "ragzarr, window=2", 2

    def settings(self, remote):
        return [{}]


def _pack(samples):
    samples = [each["x"] for each in samples]
    return np.concatenate(samples, axis=None), np.array([each.shape for each in samples])


def _pack_to_share(samples):
    """A tensor leaves a worker through shared memory, which is faster than a pickle if large."""
    import torch

    values, shapes = _pack(samples)
    return (torch.from_numpy(values) if values.nbytes > 2**20 else values), shapes


def _epochs(make, dataset, workers, **more):
    loader = make(
        dataset,
        batch_size=BATCH,
        num_workers=workers,
        persistent_workers=workers > 0,
        collate_fn=_pack_to_share,
        **more,
    )
    return lambda: (len(shapes) for _, shapes in loader)


class _Peer:
    def settings(self, remote):
        return [{"workers": count} for count in ((0, 4) if remote else (0, 2))]


class _Files:
    def __init__(self, url, options):
        self.url, self.options, self.client = url, options, None
        self.count = int(self._load("count"))
        self.count = min(self.count, NPY_ON_BUCKET) if options else self.count
        self.client = None  # each worker makes its own

    def _load(self, name):
        if not self.options:
            return np.load(f"{self.url}/{name}.npy")
        from tests.support.servers import s3_client

        self.client = self.client or s3_client(self.options["endpoint_url"])
        bucket, key = f"{self.url}/{name}.npy".removeprefix("s3://").split("/", 1)
        return np.load(BytesIO(self.client.get_object(Bucket=bucket, Key=key)["Body"].read()))

    def __len__(self):
        return self.count

    def __getitem__(self, row):
        return {"x": self._load(row)}


class Npy(_Peer):
    name, module, stored_as = ".npy files", "torch", "npy"

    def write(self, folder, workload):
        os.makedirs(folder)
        for row, sample in enumerate(workload.samples):
            np.save(f"{folder}/{row}.npy", sample)
        np.save(f"{folder}/count.npy", len(workload.samples))

    def settings(self, remote):
        return [{"workers": 16}] if remote else super().settings(remote)

    @contextlib.contextmanager
    def open(self, url, options, workers):
        from torch.utils.data import DataLoader

        warnings.filterwarnings("ignore", "This DataLoader will create")
        yield _epochs(DataLoader, _Files(url, options), workers, shuffle=True)


class LitData(_Peer):
    name, module, stored_as = "LitData", "litdata", "litdata"

    def write(self, folder, workload):
        from litdata.streaming.cache import Cache

        os.makedirs(folder)
        cache = Cache(folder, chunk_bytes=SHARD_BYTES)
        for row, sample in enumerate(workload.samples):
            cache[row] = {"x": sample}
        cache.done()
        cache.merge()

    def settings(self, remote):
        """By default it decodes 256 samples at a time, which does not suit large ones."""
        counts = (0, 4) if remote else (0, 2)
        return [{"workers": n, "batch_decode": how} for n in counts for how in ("auto", 0)]

    @contextlib.contextmanager
    def open(self, url, options, workers, batch_decode):
        import litdata
        from litdata.streaming import downloader
        from torch.utils.data import DataLoader

        # Its fast S3 client has no public switch for a plain-HTTP endpoint such as ours.
        downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            remote = {"cache_dir": cache, "storage_options": options, "max_pre_download": 4}
            dataset = litdata.StreamingDataset(
                url, shuffle=True, batch_decode=batch_decode, **(remote if options else {})
            )
            # Its own StreamingDataLoader adds bookkeeping to this one.
            yield _epochs(DataLoader, dataset, workers)


class Mosaic(_Peer):
    name, module, stored_as = "MosaicML Streaming", "streaming", "mosaic"

    def write(self, folder, workload):
        from streaming import MDSWriter

        columns = {"x": f"ndarray:{workload.tensor.dtype.name}"}
        with MDSWriter(out=folder, columns=columns, size_limit=SHARD_BYTES) as writer:
            for sample in workload.samples:
                # It cannot store an array with no elements, so those get one row.
                writer.write({"x": sample if sample.size else np.zeros_like(sample, shape=(1, 4))})

    @contextlib.contextmanager
    def open(self, url, options, workers):
        import streaming
        from torch.utils.data import DataLoader

        logging.getLogger("streaming").setLevel(logging.ERROR)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            if options:
                os.environ["S3_ENDPOINT_URL"] = options["endpoint_url"]
            else:  # it refuses a folder that it has had open, so it gets links to the files
                shutil.copytree(url, cache, copy_function=os.symlink, dirs_exist_ok=True)
            dataset = streaming.StreamingDataset(
                remote=url if options else None, local=cache, shuffle=True, batch_size=BATCH
            )
            yield _epochs(DataLoader, dataset, workers)


OURS = [Ragzarr(), RagzarrWindowed()]
PEERS = [Npy(), LitData(), Mosaic()]


def installed(rival):
    return importlib.util.find_spec(rival.module) is not None
