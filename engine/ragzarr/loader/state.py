"""A position as JSON, with what it takes to refuse it where it does not belong."""

from collections.abc import Mapping
from typing import Any

from ragzarr._arguments import integer
from ragzarr.errors import ArgumentError
from ragzarr.format.spec import MAX_SIZE
from ragzarr.loader.schedule import Position
from ragzarr.loader.settings import Settings

# Stands for the order as well as the keys: a state must never resume into another order.
FORMAT = 1
MAX_EPOCH = 2**62
MAX_WORKERS = 1024

_KEYS = ("format", "dataset", "settings", "epoch", "part", "step", "rows", "workers")


def save(at: Position, dataset: str, settings: Settings) -> dict[str, Any]:
    # The workers decide the order only in a windowed epoch that has begun.
    workers = at.workers if settings.window and at.mid_epoch else 1
    values = FORMAT, dataset, settings.binding(), at.epoch, at.part, at.step, at.length, workers
    return dict(zip(_KEYS, values, strict=True))


def load(state: Any, dataset: str, settings: Settings, length: int) -> Position:
    if not isinstance(state, Mapping) or "format" not in state:
        raise ArgumentError(f"Expected what Loader.state_dict() returns, not {state!r:.80}.")
    if state["format"] != FORMAT:
        raise ArgumentError(
            f"This state has format {state['format']!r:.20}, and this release reads {FORMAT}."
        )
    if absent := [key for key in _KEYS if key not in state]:
        raise ArgumentError(f"This state is damaged: it lacks {absent}.")
    if state["dataset"] != dataset:
        raise ArgumentError(
            "This state was saved for another dataset, or for other rows or tensors of this one."
        )
    _require_same(state["settings"], settings.binding())
    rows = state["rows"]
    at = Position(
        integer("The state's epoch", state["epoch"], 0, MAX_EPOCH),
        integer("The state's part", state["part"], 0, MAX_SIZE),
        integer("The state's step", state["step"], 0, MAX_SIZE),
        None if rows is None else integer("The state's rows", rows, 0, MAX_SIZE),
        integer("The state's workers", state["workers"], 1, MAX_WORKERS),
    )
    if at.length is None and at.mid_epoch:
        raise ArgumentError("This state is damaged: it has a step, but no number of rows.")
    if at.length is not None and at.length > length:
        raise ArgumentError(
            f"This state was saved with {at.length} rows, but the dataset has {length}. "
            "If rows were appended since it was opened, call refresh() on it."
        )
    return at


def _require_same(saved: Any, mine: dict[str, Any]) -> None:
    if not isinstance(saved, Mapping):
        raise ArgumentError(f"This state is damaged: its settings are {saved!r:.80}.")
    differences = [
        f"{name} was {saved[name]!r:.80} and is {value!r}"
        for name, value in mine.items()
        if name in saved and saved[name] != value
    ]
    if differences or set(saved) != set(mine):
        raise ArgumentError(
            "This state was saved with other settings: "
            f"{'; '.join(differences) or f'{dict(saved)!r:.300}'}. "
            "Build the loader as it was, or start an epoch afresh with set_epoch()."
        )
