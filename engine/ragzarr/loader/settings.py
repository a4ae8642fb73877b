"""The settings that decide which rows make which batch, and their checks."""

import os
import sys
from dataclasses import dataclass
from typing import Any

from ragzarr._arguments import integer
from ragzarr.errors import ArgumentError

MAX_BATCH = 2**24  # rows of one step, over all ranks

# A launcher's variables for the rank and the world size. Slurm sets the step's only under srun;
# the job's SLURM_NTASKS would make a lone process read just a part of the data.
_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


@dataclass(frozen=True)
class Settings:
    batch_size: int | None
    shuffle: bool = True
    seed: int = 0
    window: int | None = None
    rank: int = 0
    world_size: int = 1
    even: str = "pad"
    bucket_by: str | None = None
    max_elements: int | None = None

    def __post_init__(self) -> None:
        if self.batch_size is None and self.max_elements is None:
            raise ArgumentError("batch_size may be None only if max_elements is given.")
        if (self.batch_size or 1) * self.world_size > MAX_BATCH:
            raise ArgumentError(f"batch_size times world_size may be at most {MAX_BATCH}.")

    def binding(self) -> dict[str, Any]:
        """What a saved position depends on, as JSON."""
        found = {name: value for name, value in vars(self).items() if name != "rank"}
        if self.batch_size and not (self.window or self.bucket_by or self.max_elements):
            found["global_batch_size"] = found.pop("batch_size") * found.pop("world_size")
        return found


def rank_and_size(rank: Any, world_size: Any) -> tuple[int, int]:
    """Fills in what is None from torch.distributed, else from the launcher, else as one process."""
    if world_size is not None:
        world_size = integer("world_size", world_size, 1)
    if rank is None and world_size == 1:
        rank = 0
    if rank is None or world_size is None:
        found = _launched_as()
        if found is None and world_size is not None:
            raise ArgumentError(f"world_size is {world_size}, but no rank is given or set.")
        found = found or (0, 1)
        rank = found[0] if rank is None else rank
        world_size = integer("world_size", found[1], 1) if world_size is None else world_size
    if integer("rank", rank, 0) >= world_size:
        raise ArgumentError(f"rank {rank} must be less than world_size, which is {world_size}.")
    return int(rank), world_size


def _launched_as() -> tuple[int, int] | None:
    group = sys.modules.get("torch.distributed")  # if it was never imported, there is no group
    if group is not None and group.is_available() and group.is_initialized():
        return group.get_rank(), group.get_world_size()
    for rank_name, size_name in _VARIABLES:
        if size := os.environ.get(size_name):
            rank = os.environ.get(rank_name, "0" if size == "1" else "")
            try:
                return int(rank), int(size)
            except ValueError:
                raise ArgumentError(
                    f"The environment has {rank_name}={rank!r} and {size_name}={size!r}, which "
                    "are not both integers. Correct them, or pass rank and world_size."
                ) from None
    return None
