"""Two real ranks, which make their loaders alike or not."""

import json
import subprocess
import sys

import pytest

from tests.support import numbered

RANK = """
import json, sys, torch.distributed, petaudio
from petaudio.loading import agreement

folder, rank = sys.argv[1], int(sys.argv[2])
torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)


def rows(name="a", **options):
    try:
        loader = petaudio.make_torch_dataloader(f"{folder}/{name}", **{"shuffle": True, "batch_size": 4} | options)
        torch.distributed.barrier()
        return [row for batch in loader for row in batch["id"].tolist()]
    except petaudio.errors.OptionError as error:
        return str(error)


found = {
    "alike": rows(),
    "seed": rows(seed=rank),
    "batch_size": rows(batch_size=4 + rank),
    "dataset": rows("ab"[rank]),
    "own data": rows("ab"[rank], seed=rank, shard_count=1),
}
agreement._WAIT_SECONDS = 0.2
if rank == 0:
    found["alone"] = len(list(petaudio.make_torch_dataloader(f"{folder}/a", batch_size=4)))
found["after"] = rows()
print(json.dumps(found))
torch.distributed.barrier()
"""


@pytest.mark.ranks
def test_ranks_that_differ_are_refused_and_a_lone_loader_runs(tmp_path):
    numbered(tmp_path / "a", 40)
    numbered(tmp_path / "b", 41)
    command = [sys.executable, "-c", RANK, str(tmp_path)]
    ranks = [subprocess.Popen([*command, str(rank)], stdout=subprocess.PIPE, text=True) for rank in range(2)]
    try:
        first, second = (json.loads(rank.communicate(timeout=240)[0].splitlines()[-1]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    for name in ("alike", "after"):
        assert sorted(first[name] + second[name]) == list(range(40))
    for found in (first, second):
        assert "seed=1" in found["seed"] and "batch_size=5" in found["batch_size"]
        assert "another dataset" in found["dataset"]
    assert (len(first["own data"]), len(second["own data"]), first["alone"]) == (40, 41, 5)
