"""Commits: stage objects, append a record to the log, then publish to the Zarr keys."""
