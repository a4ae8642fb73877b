"""ragzarr.blocks beside plain Dask. Run it with `python -m benchmarks.rechunk`."""
