"""zarr-python with the Rust codec pipeline of zarrs."""

import zarr

from benchmarks.compare.adapters.zarr import Zarr

# Strict, so that nothing falls back to zarr-python's pipeline unseen.
zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline", "codec_pipeline.strict": True})


class Zarrs(Zarr):
    pass
