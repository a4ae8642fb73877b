"""Ragged tensors on plain Zarr v3."""
