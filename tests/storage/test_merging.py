"""How many bytes a plan fetches for nothing."""

from hypothesis import given
from hypothesis import strategies as st

from ragzarr.storage.merging import merge_spans

KIB, MIB = 2**10, 2**20


def plan(gaps, **options):
    """For one object to each gap, with a byte wanted on either side."""
    spans = [(blob, at, 1) for gap in gaps for blob in [object()] for at in (0, gap + 1)]
    return merge_spans(spans, **options)[0]


def fetched(gaps, **options):
    return [request.wasted for request in plan(gaps, **options) if request.wasted]


def test_which_gaps_are_fetched():
    gaps = [32 * KIB, 32 * KIB + 1, 512 * KIB, 512 * KIB + 1]
    assert fetched(gaps) == gaps[:3]
    assert fetched(gaps, frugal=True) == gaps[:1]


def test_the_ration_goes_to_the_narrowest_gaps():
    assert fetched([500 * KIB] * 8 + [100 * KIB] * 40) == [100 * KIB] * 40


def test_even_gaps_use_the_whole_ration():
    assert fetched([128 * KIB] * 50) == [128 * KIB] * 32


@given(st.lists(st.tuples(st.integers(32 * KIB + 1, MIB), st.integers(1, MIB)), max_size=80))
def test_wide_gaps_are_rationed(steps):
    spans, at = [], 0
    for gap, length in steps:
        spans.append(("a", at + gap, length))
        at += gap + length
    requests, _ = merge_spans(spans)
    wasted = sum(each.stop - each.start for each in requests) - sum(span[2] for span in spans)
    assert wasted == sum(each.wasted for each in requests) <= 4 * MIB
    assert all(each.wasted <= MIB for each in requests)


def test_a_result_never_keeps_much_waste_alive():
    (dense,), _ = merge_spans([("a", 0, MIB), ("a", MIB + KIB, MIB)])
    (sparse,) = plan([KIB])
    assert (dense.shared, sparse.shared) == (False, True)
