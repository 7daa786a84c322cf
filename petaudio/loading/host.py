"""What the process can tell of its surroundings: its cores and its memory."""

import contextlib
import os
from pathlib import Path

import psutil

from petaudio.loading.ranks import TORCHRUN, Detection, detect_rank, number_in

_MAX_DEFAULT_WORKERS = 8
_DEFAULT_MEMORY_SHARE = 0.25


def default_workers() -> int:
    """Count this rank's cores: those it is bound to, and at most its share of those that the machine's ranks have."""
    found, own = detect_rank(), _cores(0)
    shared = own
    if found.launcher is TORCHRUN:
        with contextlib.suppress(OSError):
            shared = _cores(os.getppid())
    elif found.launcher:
        shared = number_in("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1
    return max(1, min(_MAX_DEFAULT_WORKERS, own, max(own, shared) // _local_ranks(found)))


def default_budget() -> int:
    available = min(psutil.virtual_memory().available, cgroup_free_bytes())
    return int(_DEFAULT_MEMORY_SHARE * available / _local_ranks(detect_rank()))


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


def _cores(pid: int) -> int:
    return len(os.sched_getaffinity(pid)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _local_ranks(found: Detection) -> int:
    import torch

    return found.local_ranks() or min(found.rank.total, max(1, torch.cuda.device_count()))
