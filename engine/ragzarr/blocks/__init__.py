"""Split, merge, rechunk and compare dense N-d arrays that are larger than memory."""

from ragzarr.blocks.compare import Comparison, verify
from ragzarr.blocks.jobs import merge, plan, rechunk, split
from ragzarr.blocks.plans import Plan

__all__ = ["Comparison", "Plan", "merge", "plan", "rechunk", "split", "verify"]
