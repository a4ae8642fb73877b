"""A system that reads wrong values gets no figure."""

import gc

import numpy as np
import pytest

from benchmarks.compare import sources
from benchmarks.compare.adapters.ragzarr import Ragzarr
from benchmarks.compare.checks import WrongValuesError
from benchmarks.compare.places import Folder
from benchmarks.compare.trial import Trial


@pytest.fixture
def trial(tmp_path):
    trial = Trial(Ragzarr, sources.load(sources.NOISE, 1), Folder(str(tmp_path)), "x", seconds=0)
    yield trial
    trial.adapter.close()
    gc.unfreeze()


@pytest.mark.parametrize(
    ("operation", "method", "spoil"),
    [
        ("batches", "take", lambda found: found[::-1]),
        ("batches", "take", lambda found: found[1:]),
        ("batches", "take", lambda found: [each.tobytes() for each in found]),
        ("single", "one", lambda found: found ^ 1),
        ("single", "one", lambda found: found.view(np.int8)),
        ("open", "one", lambda found: found[None]),
        ("padded", "padded", lambda found: found[::-1]),
        ("padded", "padded", lambda found: np.concatenate([found[:, :-1], found[:, -1:] | 1], 1)),
        ("write", "take", lambda found: found[::-1]),
    ],
)
def test_wrong_values_are_caught(trial, monkeypatch, operation, method, spoil):
    assert trial.measure(operation, 1) > 0
    honest = getattr(Ragzarr, method)
    monkeypatch.setattr(Ragzarr, method, lambda *arguments: spoil(honest(*arguments)))
    with pytest.raises(WrongValuesError):
        trial.measure(operation, 1)


def test_a_scan_that_ends_early_is_caught(tmp_path):
    class Short(Ragzarr):
        def scan(self, start, stop):
            return super().scan(start, stop - 1)

    with pytest.raises(WrongValuesError, match="ended after 63 rows"):
        Trial(Short, sources.load(sources.NOISE, 1), Folder(str(tmp_path)), "x")
