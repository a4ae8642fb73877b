"""Bytes only, no I/O: frames, shards, grid arithmetic and metadata."""
