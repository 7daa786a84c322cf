"""Ranks and cores under launchers. The variables and the lineages of processes are mocks of what each one documents."""

import os
import subprocess
import sys
import warnings
from types import SimpleNamespace

import psutil
import pytest

import petaudio
from petaudio.loading import host, ranks
from tests.support import flat, numbered

ROWS = 120
JOB = {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 4, "SLURM_NTASKS_PER_NODE": 4}
TASK = JOB | {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 4, "SLURM_TASK_PID": 100, "SLURM_GTIDS": "0,1,2,3"}
TERMINAL = TASK | {"SLURM_PTY_PORT": 40405, "SLURM_JOB_NAME": "bash"}
TORCHRUN = {"RANK": 0, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 4}
MPI = {"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 4, "OMPI_COMM_WORLD_LOCAL_SIZE": 4}
SCRIPT, BATCH = "python train.py", "/bin/bash /var/spool/slurmd/job00007/slurm_script"
KERNEL = "python -m ipykernel_launcher -f kernel.json"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("numbered"), ROWS)


@pytest.fixture
def started(monkeypatch):
    """Take the place of the last of some processes, each a command and the variables that it adds. The first is 100."""

    def start(*processes, terminal="/dev/pts/0"):
        lineage, variables = [], {}
        for pid, (command, added) in enumerate(processes, 100):
            variables = variables | {name: str(value) for name, value in added.items()}
            process = SimpleNamespace(pid=pid, cmdline=command.split, environ=variables.copy, terminal=lambda: terminal)
            lineage.insert(0, process)
        monkeypatch.setattr(ranks, "_lineage", lambda: lineage)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return start


HEIRS = {
    "srun --pty bash": [("/usr/bin/bash", TERMINAL), (SCRIPT, {})],
    "with PMI": [("bash -l", TERMINAL | {"PMI_RANK": 0, "PMI_SIZE": 4}), ("make train", {}), (SCRIPT, {})],
    "with a start-up file": [("bash --rcfile x.sh", TERMINAL), (SCRIPT, {})],
    "srun --pty ipython": [("/env/bin/python3.11 /env/bin/ipython", TERMINAL)],
    "tmux in that shell": [("tmux", TERMINAL | {"SLURM_TASK_PID": 5}), ("-zsh", {}), (SCRIPT, {})],
    "a kernel from that shell": [("bash", TERMINAL), ("python /env/bin/jupyter-lab", {}), (KERNEL, {})],
    "srun jupyter": [("python /env/bin/jupyter-lab --no-browser", TASK), (KERNEL, {})],
    "JupyterHub": [("python /env/bin/batchspawner-singleuser jupyterhub-singleuser", TASK), (KERNEL, {})],
    "sbatch from that shell": [(BATCH, TERMINAL), (SCRIPT, {})],
    "a shell in a worker's pod": [("sh", {"RANK": 2, "WORLD_SIZE": 4}), (SCRIPT, {})],
    "a shell under mpirun": [("bash -i", MPI), (SCRIPT, {})],
}


@pytest.mark.parametrize("name", HEIRS)
def test_a_lone_process_that_inherits_a_ranks_variables_gets_all_rows_and_is_told(dataset, started, name):
    started(*HEIRS[name])
    loader = petaudio.make_torch_dataloader(dataset)
    with pytest.warns(petaudio.PetaudioWarning, match=r"takes all rows.*(Slurm|torchrun|MPI)'s.*shard_count") as heard:
        assert flat(loader) == flat(loader) == list(range(ROWS))
    assert len(heard) == 1


ALONE = {
    "salloc": [("bash", JOB), (SCRIPT, {})],
    "salloc's interactive step": [("bash", TERMINAL | {"SLURM_STEP_NUM_TASKS": 1}), (SCRIPT, {})],
    "sbatch without srun": [(BATCH, JOB | {"SLURM_PROCID": 0, "SLURM_TASK_PID": 100}), (SCRIPT, {})],
}


@pytest.mark.parametrize("name", ALONE)
def test_a_process_that_no_launcher_started_gets_all_rows_without_a_word(dataset, started, capsys, name):
    started(*ALONE[name])
    with warnings.catch_warnings(action="error", category=petaudio.PetaudioWarning):
        assert len(flat(petaudio.make_torch_dataloader(dataset))) == ROWS
    assert not capsys.readouterr().err


TASKS = {
    "srun": [(SCRIPT, TASK)],
    "srun from an interactive shell, or with --pty": [(SCRIPT, TERMINAL)],
    "srun bash -c": [("bash -c train", TERMINAL), (SCRIPT, {})],
    "srun of a script": [("/bin/bash run.sh", TERMINAL), ("python -u -m train", {})],
    "srun of a notebook": [("python /env/bin/papermill a.ipynb", TASK), (KERNEL, {})],
    "torchrun in the shell": [("bash", TERMINAL), ("python /env/bin/torchrun train.py", {}), (SCRIPT, TORCHRUN)],
    "mpirun in a batch script": [(BATCH, JOB), ("mpirun python train.py", {}), (SCRIPT, MPI)],
    "variables typed at a prompt": [("-bash", {}), (SCRIPT, {"RANK": 0, "WORLD_SIZE": 4})],
}


@pytest.mark.parametrize("name", TASKS)
def test_real_tasks_get_their_share_and_say_so_once(dataset, started, capsys, name):
    started(*TASKS[name])
    loader = petaudio.make_torch_dataloader(dataset)
    assert flat(loader) == flat(loader) == list(range(ROWS // 4))
    assert capsys.readouterr().err.count("rank 0 of 4, as told by") == 1


def test_a_shell_that_reads_its_script_from_a_pipe_is_a_task(dataset, started):
    started(("bash", TASK | {"SLURM_PROCID": 3}), (SCRIPT, {}), terminal=None)
    assert flat(petaudio.make_torch_dataloader(dataset)) == list(range(90, ROWS))


def test_slurms_terminal_with_its_task_out_of_sight_is_refused_until_settled(dataset, monkeypatch):
    for name in ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_JOB_NAME", "SLURM_PTY_PORT"):
        monkeypatch.setenv(name, str(TERMINAL[name]))
    loader = petaudio.make_torch_dataloader(dataset)
    for _ in range(2):
        with pytest.raises(petaudio.PetaudioError, match=r"Slurm's SLURM_PROCID=0.*shard_count=1"):
            iter(loader)
    assert len(flat(petaudio.make_torch_dataloader(dataset, shard_count=1))) == ROWS
    monkeypatch.setenv("SLURM_TASK_PID", str(os.getppid()))
    assert len(flat(loader)) == ROWS // 4


@pytest.mark.skipif(sys.platform != "linux", reason="needs setsid")
def test_a_real_shell_on_a_terminal_is_known_by_what_it_was_started_with(monkeypatch):
    ours, theirs = os.openpty()
    variables = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4", "PATH": os.environ["PATH"]}
    with subprocess.Popen(["setsid", "--ctty", "sh"], stdin=theirs, stdout=theirs, stderr=theirs, env=variables) as run:
        try:
            os.read(ours, 1)  # Its prompt.
            monkeypatch.setattr(ranks, "_lineage", lambda: [psutil.Process(run.pid)])
            monkeypatch.setenv("SLURM_PROCID", "0"), monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
            assert "from an interactive shell" in ranks.detect_rank().warning
            monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
            assert ranks.detect_rank().rank == (0, 2)
        finally:
            run.kill(), os.close(ours), os.close(theirs)


@pytest.mark.parametrize(
    ("processes", "own", "parents", "workers", "sharing"),
    [
        ([(SCRIPT, TASK)], 6, 6, 6, 4),
        ([(SCRIPT, TASK)], 24, 24, 6, 4),
        ([(SCRIPT, TASK | {"SLURM_CPUS_ON_NODE": 12})], 12, 24, 3, 4),
        ([(SCRIPT, TASK | {"SLURM_CPUS_ON_NODE": 12, "SLURM_GTIDS": "0,2"})], 12, 12, 6, 2),
        ([(SCRIPT, MPI)], 6, 6, 6, 4),
        ([(SCRIPT, MPI)], 12, 24, 6, 4),
        ([(SCRIPT, TORCHRUN)], 6, 24, 6, 4),
        ([(SCRIPT, TORCHRUN)], 12, 12, 3, 4),
        (ALONE["sbatch without srun"], 6, 6, 6, 1),
        (HEIRS["srun --pty bash"], 24, 24, 8, 1),
    ],
)
def test_cores_and_memory_are_divided_once_among_the_ranks_that_share_them(
    dataset, started, monkeypatch, processes, own, parents, workers, sharing
):
    started(*processes)
    monkeypatch.setattr(os, "cpu_count", lambda: 24)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(parents if pid else own)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=16 << 30))
    monkeypatch.setattr(host, "cgroup_free_bytes", lambda: float("inf"))
    stats = petaudio.make_torch_dataloader(dataset).stats
    assert (stats.workers, stats.memory_budget) == (workers, (4 << 30) // sharing)
