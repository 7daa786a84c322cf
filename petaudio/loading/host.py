"""What the process can tell of its surroundings: its rank, its cores, its memory."""

import contextlib
import os
from pathlib import Path

import psutil

from petaudio.loading.sampling.order import Rank

# Inside `sbatch`, SLURM_NTASKS is set for a lone process too; only `srun` sets the count of its step.
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_LOCAL_RANK_VARIABLES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_NTASKS_PER_NODE")
_MAX_DEFAULT_WORKERS = 8
_DEFAULT_MEMORY_SHARE = 0.25


def detect_rank() -> Rank:
    import torch.distributed  # A loader's own process is smaller without torch, and is told its rank.

    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Rank(torch.distributed.get_rank(), torch.distributed.get_world_size())
    for names in _RANK_VARIABLES:
        number, total = map(_number, names)
        if number is not None and total and number < total:
            return Rank(number, total)
    return Rank(0, 1)


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(_MAX_DEFAULT_WORKERS, cores // _local_ranks()))


def default_budget() -> int:
    return int(_DEFAULT_MEMORY_SHARE * min(psutil.virtual_memory().available, cgroup_free_bytes()) / _local_ranks())


def cgroup_free_bytes(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """Find the room under the tightest limit on this process's cgroup or one above it. Cached files count as room."""
    free = float("inf")
    lines = membership.read_text().splitlines() if membership.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers:
            base, limit, usage, cache = root, "memory.max", "memory.current", "inactive_file"
        elif "memory" in controllers.split(","):
            base, limit, usage = root / "memory", "memory.limit_in_bytes", "memory.usage_in_bytes"
            cache = "total_inactive_file"
        else:
            continue
        group = Path(path.lstrip("/"))
        for folder in (base / step for step in (group, *group.parents)):
            with contextlib.suppress(OSError, ValueError):  # No such file, or no limit.
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                free = min(free, room + int(statistics.get(cache, 0)))
    return free


def _local_ranks() -> int:
    import torch

    told = next(filter(None, map(_number, _LOCAL_RANK_VARIABLES)), None)
    return told or min(detect_rank().total, max(1, torch.cuda.device_count()))


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None
