"""Finding this process's rank: from torch.distributed, or from the variables that its launcher set.

A launcher's variables are inherited, so they prove nothing alone. `srun -n4 --pty bash` gives its shell those of task 0
of 4, and the other three shells end at once. Nor does SLURM_PTY_PORT prove the opposite, since real tasks that are
started from that shell inherit it. What tells them apart is which processes this one descends from.
"""

import contextlib
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import psutil

from petaudio.base.messages import announce
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.loading.sampling.order import Rank


class Launcher(NamedTuple):
    """A launcher's name, and its variables for the rank, the number of ranks, and the number on this machine."""

    name: str
    rank: str
    total: str
    local_total: str


TORCHRUN = Launcher("torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
# Under `sbatch` and `salloc`, SLURM_NTASKS is set for a lone process too; only `srun` sets the count of its step.
SLURM = Launcher("Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS_PER_NODE")
_LAUNCHERS = (
    TORCHRUN,
    Launcher("Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    Launcher("MPI", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    SLURM,
)
_PYTHON = re.compile(r"python[\d.]*")
_PROMPT = re.compile(r"-?(ba|da|fi|k|t?c|z)?sh|i?python[\d.]*")
_NOTEBOOK_SERVER = re.compile(r"jupyter[-_]?(lab|labhub|notebook|server)|notebook|\w+-singleuser|code-server")
_ALONE = Rank(0, 1)
_SETTLE = "pass shard_count=1 for all rows, or cur_shard and shard_count for a share"


class Detection(NamedTuple):
    """A process's `rank`, the `launcher` whose variables agree with it, and what there is to say of it.

    Of the three messages at most one is set: a `statement` of the rank, a `warning` of variables that were passed
    over, or a `refusal` where nothing tells whether they hold.
    """

    rank: Rank
    launcher: Launcher | None = None
    statement: str = ""
    warning: str = ""
    refusal: str = ""

    def report(self) -> None:
        """Say what was inferred, or refuse to guess."""
        if self.refusal:
            raise OptionError(self.refusal)
        if self.warning:
            warnings.warn(self.warning, PetaudioWarning, stacklevel=3)
        if self.statement:
            announce(self.statement, shown=not self.rank.number, file=sys.stderr)

    def local_ranks(self) -> int | None:
        """Count the ranks on this machine, if the launcher tells."""
        if self.launcher is SLURM and (tasks := os.environ.get("SLURM_GTIDS")):
            return len(tasks.split(","))
        return self.launcher and number_in(self.launcher.local_total)


def detect_rank() -> Detection:
    import torch.distributed  # A loader's own process is smaller without torch, and is told its rank.
    import torch.utils.data

    if (worker := torch.utils.data.get_worker_info()) and worker.num_workers > 1:
        refusal = (
            f"each of the {worker.num_workers} workers of torch's DataLoader would give the same rows; use petaudio's "
            "loader in its place, since that has workers of its own, or give each worker a cur_shard and shard_count"
        )
        return Detection(_ALONE, refusal=refusal)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank = Rank(torch.distributed.get_rank(), torch.distributed.get_world_size())
        launcher = next((each for each in _LAUNCHERS if _claim(each) == rank), None)
        return Detection(rank, launcher, _statement(rank, "torch.distributed"))
    found = Detection(_ALONE)
    for launcher in _LAUNCHERS:
        if not (claim := _claim(launcher)):
            continue
        if claim.total == 1:
            return Detection(claim, launcher)
        variables = f"{launcher.name}'s {launcher.rank}={claim.number} and {launcher.total}={claim.total}"
        lineage = _lineage()
        if holder := _lone_holder(launcher, lineage):
            warning = f"this process takes all rows, since it only inherits {variables} from {holder}; to choose, "
            found = Detection(_ALONE, warning=warning + _SETTLE)
        elif _may_be_from_a_slurm_shell(claim, lineage):
            refusal = f"{variables} may be those of one task among others, or be left from an interactive shell; "
            return Detection(_ALONE, refusal=refusal + _SETTLE)
        else:
            return Detection(claim, launcher, _statement(claim, f"{launcher.rank} and {launcher.total}"))
    return found


def number_in(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None


def _claim(launcher: Launcher) -> Rank | None:
    number, total = number_in(launcher.rank), number_in(launcher.total)
    return Rank(number, total) if number is not None and total and number < total else None


def _statement(rank: Rank, source: str) -> str:
    share = f"petaudio: loading the share of rank {rank.number} of {rank.total}, as told by {source}"
    return f"{share} (shard_count=1 loads all rows)" if rank.total > 1 else ""


def _lineage() -> list[psutil.Process]:
    """List this process and its ancestors, as far as they can be seen."""
    lineage = [psutil.Process()]
    with contextlib.suppress(psutil.Error):
        while parent := lineage[-1].parent():
            lineage.append(parent)
    return lineage


def _lone_holder(launcher: Launcher, lineage: Sequence[psutil.Process]) -> str | None:
    """Name a process of the lineage that runs no rank's program, and was itself started with the launcher's values."""
    for process in lineage:
        with contextlib.suppress(psutil.Error):
            if kind := _lone_kind(process):
                given = process.environ()
                if all(given.get(name) == os.environ[name] for name in (launcher.rank, launcher.total)):
                    return kind
    return None


def _lone_kind(process: psutil.Process) -> str | None:
    words = process.cmdline()
    # A start-up file is an option's value, and no program to run.
    names = [
        os.path.basename(word)
        for before, word in zip(["", *words], words, strict=False)
        if not before or not (word.startswith("-") or before in ("--rcfile", "--init-file"))
    ]
    if "slurm_script" in names[:2]:  # What slurmd calls its copy of a batch script.
        return "a batch script that did not start it with srun"
    if names[1:] and _PYTHON.fullmatch(names[0]):
        del names[0]
    if names and _NOTEBOOK_SERVER.fullmatch(names[0]):
        return "a notebook server"
    if len(names) == 1 and _PROMPT.fullmatch(names[0]) and process.terminal():
        return "an interactive shell"
    return None


def _may_be_from_a_slurm_shell(claim: Rank, lineage: Sequence[psutil.Process]) -> bool:
    """Whether this is the task that has Slurm's terminal, by its variables, and the task's process is out of sight."""
    has_terminal = "SLURM_PTY_PORT" in os.environ and not claim.number and claim == _claim(SLURM)
    return has_terminal and number_in("SLURM_TASK_PID") not in {process.pid for process in lineage}
