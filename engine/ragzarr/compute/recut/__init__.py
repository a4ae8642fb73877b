"""Selecting, reordering and re-laying datasets within a memory budget. See docs/copying.md.

Each array of the target is made by one stream of stored chunks:

    source shards -> fetched as they are, or decoded and encoded -> sorted if need be -> staged

One commit then makes the whole target appear.
"""

from ragzarr.compute.recut.commands import copy, merge, split
from ragzarr.compute.recut.job import Plan

__all__ = ["Plan", "copy", "merge", "split"]
