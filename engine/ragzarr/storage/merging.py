"""Plans the requests for a set of byte ranges."""

from collections.abc import Sequence
from dataclasses import dataclass

from ragzarr.storage.base import Blob, Span

_GAP = 32 * 1024  # fetching this much for nothing costs less than another request
_MOST = 16 * 2**20  # beyond this, requests side by side are faster than one


@dataclass
class Request:
    blob: Blob
    start: int
    stop: int
    shared: bool = False  # whether two spans want the same byte


def merge_spans(spans: Sequence[Span]) -> tuple[list[Request], list[int]]:
    """Requests in the order in which the spans first need them, and each span's request."""
    merged: list[Request] = []
    found = [0] * len(spans)
    for position in sorted(range(len(spans)), key=lambda at: (id(spans[at][0]), spans[at][1])):
        blob, start, length = spans[position]
        last = merged[-1] if merged else None
        near = last and last.blob is blob and start <= last.stop + _GAP
        if last and near and start + length <= max(last.start + _MOST, last.stop):
            last.shared |= start < last.stop
            last.stop = max(last.stop, start + length)
        else:
            merged.append(Request(blob, start, start + length))
        found[position] = len(merged) - 1
    order = {number: rank for rank, number in enumerate(dict.fromkeys(found))}
    return [merged[number] for number in order], [order[number] for number in found]
