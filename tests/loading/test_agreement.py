"""Two real ranks, which make their loaders alike or not."""

import pytest
import torch.distributed

import petaudio
from petaudio.loading import agreement
from tests.forks import ON_ONE_WORKER, on_two_ranks
from tests.support import flat, numbered


def outcomes(rank, folder):
    """The rows that each of several loaders gives this rank, or its refusal."""
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)

    def rows(name="a", **options):
        try:
            loader = petaudio.make_torch_dataloader(folder / name, **{"shuffle": True, "batch_size": 4} | options)
            torch.distributed.barrier()
            return flat(loader)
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
        found["alone"] = len(list(petaudio.make_torch_dataloader(folder / "a", batch_size=4)))
    found["after"] = rows()
    torch.distributed.barrier()
    return found


@ON_ONE_WORKER
@pytest.mark.ranks
def test_ranks_that_differ_are_refused_and_a_lone_loader_runs(tmp_path):
    numbered(tmp_path / "a", 40)
    numbered(tmp_path / "b", 41)
    first, second = on_two_ranks(outcomes, tmp_path)
    for name in ("alike", "after"):
        assert sorted(first[name] + second[name]) == list(range(40))
    for found in (first, second):
        assert "seed=1" in found["seed"] and "batch_size=5" in found["batch_size"]
        assert "another dataset" in found["dataset"]
    assert (len(first["own data"]), len(second["own data"]), first["alone"]) == (40, 41, 5)
