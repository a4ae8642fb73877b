"""Plans the requests for a set of byte ranges."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from ragzarr.storage.base import Blob, Span

# Fetching a gap for nothing costs less time than another request. Wide ones cost bandwidth and
# memory that a caller would notice, so they are rationed.
BRIDGED = 32 * 2**10  # a gap up to this needs no ration
_WIDE = 512 * 2**10
_WASTE_IN_REQUEST = 2**20
_WASTE_IN_PLAN = 4 * 2**20

_MOST = 16 * 2**20  # beyond this, requests side by side are faster than one


@dataclass
class Request:
    blob: Blob
    start: int
    stop: int
    wasted: int = 0  # bytes that no span wants
    overlaps: bool = False  # whether two spans want the same byte

    @property
    def shared(self) -> bool:
        """Whether spans must be copied out, since views would alias or keep much waste alive."""
        return self.overlaps or 8 * self.wasted > self.stop - self.start


def merge_spans(spans: Sequence[Span], *, frugal: bool = False) -> tuple[list[Request], list[int]]:
    """Requests in the order in which the spans first need them, and each span's request.

    If `frugal`, no wide gap is fetched.
    """
    places = sorted(range(len(spans)), key=lambda at: (id(spans[at][0]), spans[at][1]))
    allowed = set() if frugal else _after_wide_gaps(spans, places)
    merged: list[Request] = []
    found = [0] * len(spans)
    for position in places:
        blob, start, length = spans[position]
        last = merged[-1] if merged and merged[-1].blob is blob else None
        if last and _joins(last, start, start + length, wide=position in allowed):
            last.wasted += max(start - last.stop, 0)
            last.overlaps |= start < last.stop
            last.stop = max(last.stop, start + length)
        else:
            merged.append(Request(blob, start, start + length))
        found[position] = len(merged) - 1
    order = {number: rank for rank, number in enumerate(dict.fromkeys(found))}
    return [merged[number] for number in order], [order[number] for number in found]


def _after_wide_gaps(spans: Sequence[Span], places: list[int]) -> set[int]:
    """The spans whose gaps the ration covers: the narrowest, since each saves one request."""
    gaps = []
    for before, position in pairwise(places):
        (blob, start, length), (other, following, _) = spans[before], spans[position]
        if blob is other and BRIDGED < (gap := following - start - length) <= _WIDE:
            gaps.append((gap, position))
    gaps.sort()
    affordable = bisect_right(list(accumulate(gap for gap, _ in gaps)), _WASTE_IN_PLAN)
    return {position for _, position in gaps[:affordable]}


def _joins(request: Request, start: int, stop: int, *, wide: bool) -> bool:
    gap = start - request.stop
    near = gap <= BRIDGED or (wide and request.wasted + gap <= _WASTE_IN_REQUEST)
    return near and stop <= max(request.start + _MOST, request.stop)
