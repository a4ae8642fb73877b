"""One run of `copy`, `split` or `merge`: checked and planned in full before it writes."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ragzarr._sizes import format_size
from ragzarr.commit.snapshot import Snapshot
from ragzarr.compute.progress import BYTES, Meter, Progress, metered
from ragzarr.compute.recut import changes, planning, sorting
from ragzarr.compute.recut.output import Uploader
from ragzarr.compute.recut.planning import TensorPlan
from ragzarr.compute.recut.sources import Selection, pin
from ragzarr.compute.recut.targets import Target, refuse_overlaps
from ragzarr.compute.recut.tensors import TensorCopy
from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.joining import disputed_attrs, join
from ragzarr.dataset.rowmap import RowMap
from ragzarr.dataset.session import Session
from ragzarr.errors import ArgumentError
from ragzarr.format.manifest import Manifest, TensorMeta
from ragzarr.format.records import ShardGroup, group_shards
from ragzarr.storage.base import Storage
from ragzarr.tensor.cache import Cache

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """What a job does. `str(plan)` is a summary for people."""

    rows: dict[str, int]  # by target
    nbytes: int  # of the samples, unpadded and uncompressed
    moved: tuple[str, ...]  # tensors whose chunks keep their form
    recoded: tuple[str, ...]  # tensors that get another tile or codec, in some source at least
    temporary_bytes: int  # about the most that a shuffle puts in a temporary file
    max_mem: int
    least_mem: int
    dropped_attrs: tuple[str, ...]  # on which the sources disagree

    def __str__(self) -> str:
        lines = [("target", f"{url}: {rows:,} rows") for url, rows in self.rows.items()]
        least = f"{format_size(self.max_mem)} at most; {format_size(self.least_mem)} would do"
        lines += [
            ("samples", format_size(self.nbytes)),
            ("moves", ", ".join(self.moved)),
            ("recodes", ", ".join(self.recoded)),
            ("memory", least),
            ("temporary", format_size(self.temporary_bytes) if self.temporary_bytes else ""),
            ("drops", ", ".join(f"the attribute {key!r}" for key in self.dropped_attrs)),
        ]
        return "\n".join(f"{label:10}{text}" for label, text in lines if text)


class Job:
    """Making one reads shapes and writes no target."""

    def __init__(
        self,
        bases: Sequence[Dataset],
        parts: Sequence[tuple[Storage, RowMap]],
        budget: int,
        *,
        tensors: Any,
        layout: Mapping[str, Any],
        overwrite: bool,
        dry_run: bool,
    ) -> None:
        cache = Cache(planning.cache_bytes(budget))
        views = [pin(base, cache) for base in bases]
        found = changes.chosen(views, tensors)
        self._contents = changes.changed(views[0], join(found), layout)
        self._dropped = tuple(disputed_attrs(found))
        refuse_overlaps([storage for storage, _ in parts])
        self._targets = [Target(storage, overwrite=overwrite) for storage, _ in parts]
        for target in self._targets:
            target.check([view.snapshot for view in views], may_write=not dry_run)
        self._selections = [Selection(views, rows) for _, rows in parts]
        self._plans = [
            [
                planning.plan_tensor(selection, name, spec, self._contents.bounds[name], budget)
                for name, spec in self._contents.specs.items()
            ]
            for selection in self._selections
        ]
        remote = any(view.snapshot.storage.remote for view in views)
        uploads = any(storage.remote for storage, _ in parts)
        rows = sum(selection.memory for selection in self._selections)
        every = [plan for plans in self._plans for plan in plans]
        fixed, least = planning.least_memory(every, rows, buckets=remote + uploads, uploads=uploads)
        self._shares = planning.share_out(budget, fixed, least, remote=remote, uploads=uploads)
        self.plan = self._summary(every, budget, least)

    def _summary(self, every: list[TensorPlan], budget: int, least: int) -> Plan:
        recoded = {plan.name for plan in every if plan.recoded}
        pairs = list(zip(self._targets, self._selections, self._plans, strict=True))
        spilled = [
            plan.nbytes + 40 * selection.length  # a frame's header, checksum, key and length
            for _, selection, plans in pairs
            for plan in plans
            if plan.sorts and not sorting.fits(self._shares.room, plan.nbytes, selection.length)
        ]
        return Plan(
            {target.storage.url: selection.length for target, selection, _ in pairs},
            sum(plan.nbytes for plan in every),
            tuple(name for name in self._contents.specs if name not in recoded),
            tuple(name for name in self._contents.specs if name in recoded),
            max(spilled, default=0),
            budget,
            least,
            self._dropped,
        )

    def run(self, message: str, temp_dir: str | None, progress: bool | Progress) -> list[Dataset]:
        """Stages every target, and only then commits them."""
        if self._dropped:
            logger.warning(
                "The sources disagree on these attributes, so they are left out: %s",
                list(self._dropped),
            )
        with ExitStack() as stack:
            for target in self._targets:
                stack.callback(target.clean_up)
            with metered(progress, self.plan.nbytes, BYTES) as meter:
                staged = [self._stage(at, temp_dir, meter) for at in range(len(self._targets))]
            return [
                Dataset(
                    Session(target.storage, Snapshot(target.storage, target.commit(*each, message)))
                )
                for target, each in zip(self._targets, staged, strict=True)
            ]

    def _stage(
        self, at: int, temp_dir: str | None, meter: Meter
    ) -> tuple[Manifest, tuple[ShardGroup, ...]]:
        target, selection = self._targets[at], self._selections[at]
        done = sum(plan.nbytes for plans in self._plans[:at] for plan in plans)
        tensors: dict[str, TensorMeta] = {}
        with Uploader(target.staging, self._shares.part) as uploader:
            for plan in self._plans[at]:

                def report(share: float, done: int = done, size: int = plan.nbytes) -> None:
                    meter.reach(done + int(share * size))

                copy = TensorCopy(
                    selection, plan, self._shares, temp_dir or target.temp_dir(), report
                )
                tensors[plan.name] = copy.stage(uploader)
                done += plan.nbytes
        fields, attrs = self._contents.fields, self._contents.attrs
        manifest = Manifest(1, target.staging.commit, selection.length, tensors, fields, attrs)
        return manifest, group_shards(uploader.shards)


def checked_folder(temp_dir: str | os.PathLike[str] | None) -> str | None:
    if temp_dir is None:
        return None
    if not isinstance(temp_dir, str | os.PathLike) or not os.path.isdir(temp_dir):
        raise ArgumentError(f"temp_dir must be a local folder that exists, not {temp_dir!r}.")
    return os.path.abspath(temp_dir)
