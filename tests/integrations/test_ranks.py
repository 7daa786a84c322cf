"""Real processes over gloo. One clip is corrupt, so one rank loses a row in every epoch."""

import json
import socket
import subprocess
import sys

import pytest
import torch.distributed.run

from tests.forks import FORKS, ON_ONE_WORKER
from tests.integrations.test_databricks import run_notebook
from tests.support import REPOSITORY, convert, write_lines, write_noise

ROWS, CORRUPT = 45, 17
SOUND = [row for row in range(ROWS) if row != CORRUPT]

pytestmark = pytest.mark.ranks


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    clips = [write_noise(folder / f"{row}.wav", 0.05 + row % 5 / 50, seed=row) for row in range(ROWS)]
    rows = [{"id": row, "odd": row % 2, "audio_filepath": clip.name} for row, clip in enumerate(clips)]
    dataset = convert(write_lines(folder / "clips.json", rows), folder / "dataset", rows_per_group=7)
    clips[CORRUPT].write_bytes(b"no longer audio")
    return dataset.url


def torchrun_options(ranks):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    return [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]


def seen_by_ranks(kind, ranks, folder):
    return [json.loads((folder / f"{kind}-{rank}.json").read_text()) for rank in range(ranks)]


def launch_from_the_command_line(kind, ranks, url, folder):
    """What each rank saw. Each is a new interpreter."""
    command = [sys.executable, "-m", "torch.distributed.run", *torchrun_options(ranks)]
    command += ["-m", "tests.integrations.rank_program", kind, url, folder]
    with subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        try:
            output, _ = run.communicate(timeout=300)
        finally:
            run.terminate()  # torchrun then ends its ranks, which a kill would leave hanging.
    assert run.returncode == 0, output
    return seen_by_ranks(kind, ranks, folder)


def launch(kind, ranks, url, folder, program="rank_program.py"):
    """What each rank saw. torchrun forks them, so that none imports its trainer anew."""
    arguments = [*torchrun_options(ranks), "--start-method=fork", "--run-path"]
    arguments += [str(REPOSITORY / "tests/integrations" / program), kind, url, str(folder)]
    run = FORKS.Process(target=torch.distributed.run.main, args=[arguments])
    run.start()
    try:
        run.join(300)
    finally:
        run.terminate()
    assert run.exitcode == 0
    return seen_by_ranks(kind, ranks, folder)


def rows_in(batches_of_ranks):
    """Sorted, after a check that the ranks had equal counts of batches."""
    assert len(set(map(len, batches_of_ranks))) == 1
    assert all(batch for batches in batches_of_ranks for batch in batches)
    return sorted(row for batches in batches_of_ranks for batch in batches for row in batch)


def in_epoch(steps, epoch):
    return [step[-1] for step in steps if step[0] == epoch]


@ON_ONE_WORKER
@pytest.mark.parametrize("start", [launch, pytest.param(launch_from_the_command_line, marks=pytest.mark.slow)])
def test_ranks_under_torchrun_keep_in_step(url, tmp_path, start):
    seen = start("torchrun", 3, url, tmp_path)
    assert rows_in([rank["fours"] for rank in seen]) == SOUND
    assert sorted(set(rows_in([rank["bucketed"] for rank in seen]))) == SOUND
    ones = rows_in([rank["ones"] for rank in seen])
    assert len(ones) == ROWS and sorted(set(ones)) == SOUND  # A row is repeated in the batch that would be empty.


@ON_ONE_WORKER
def test_accelerate_does_not_shard_again_saves_the_state_and_runs_the_manuals_whole_schedule(url, tmp_path):
    seen = launch("accelerate", 2, url, tmp_path)
    assert rows_in([rank["prepared"] for rank in seen]) == SOUND
    assert all(rank["prepared"] == rank["alone"] and rank["restored"] == rank["unbroken"] for rank in seen)
    assert rows_in([rank["before"] + rank["restored"] for rank in seen]) == SOUND
    steps = 2 * len(seen[0]["prepared"])
    for rank in seen:
        assert rank["rates"] == pytest.approx([0.001 * (1 - step / steps) for step in range(steps + 1)])


@ON_ONE_WORKER
def test_lightning_shards_as_its_strategy_asks_and_goes_from_two_ranks_to_three(url, tmp_path):
    two = launch("lightning", 2, url, tmp_path)
    for stage in ("trained", "validated"):
        assert all(rows_in([in_epoch(rank[stage], epoch) for rank in two]) == SOUND for epoch in (0, 1))
    (first, second), others = (rank["tensor parallel"] for rank in two)
    assert first == second and others == [first, second] and rows_in([first]) == SOUND
    three = launch("lightning", 3, url, tmp_path)
    for step in range(1, 7):
        runs = [rank[str(step)] for rank in three]
        before = rows_in([in_epoch(rank["trained"], 0)[:step] for rank in two])
        assert sorted(before + rows_in([in_epoch(run["trained"], 0) for run in runs])) == SOUND, step
        assert rows_in([in_epoch(run["trained"], 1) for run in runs]) == SOUND
        assert step == 6 or rows_in([in_epoch(run["validated"], 0) for run in runs]) == SOUND


@pytest.mark.own_spark
@pytest.mark.slow
def test_the_lightning_notebook_trains_on_two_processes(spark, notes, tmp_path, monkeypatch):
    monkeypatch.setenv("PET_LOCAL_ADDR", "127.0.0.1")
    names, _ = run_notebook("lightning_training", spark, source=notes, output=tmp_path, epochs=2)
    assert names["first_rank"] == {"steps": 6, "rows": 40} and (tmp_path / "checkpoints/last.ckpt").exists()
