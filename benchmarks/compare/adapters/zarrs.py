"""zarr-python with the Rust codec pipeline of zarrs.

A request takes up one of its threads, so on a bucket it gets many more threads than cores.
"""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import zarr

from benchmarks.compare.adapters.base import CONNECTIONS
from benchmarks.compare.adapters.zarr import Zarr

# Strict, so that nothing falls back to zarr-python's pipeline unseen.
zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline", "codec_pipeline.strict": True})
# On a bucket, that each array has connections of its own. There is only one array.
warnings.filterwarnings("ignore", "Successfully reconstructed a store")


class Zarrs(Zarr):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        if self.bucket:
            os.environ.setdefault("RAYON_NUM_THREADS", str(CONNECTIONS))

    def open(self):
        super().open()
        if self.bucket:
            self.runner.get_loop().set_default_executor(ThreadPoolExecutor(CONNECTIONS))
