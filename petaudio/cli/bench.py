"""One pass of a loader, with nothing to train."""

import itertools
import os
from typing import Any

from tqdm import tqdm

from petaudio.api import loading
from petaudio.base.checks import require_int
from petaudio.loading.options import Sharding
from petaudio.loading.sampling.order import Rank
from petaudio.loading.stats import LoaderStats


def run_loader(
    dataset: Any, spec: Any, options: dict[str, Any], most_batches: int | None, progress: bool
) -> tuple[Rank, LoaderStats]:
    if most_batches is not None:
        require_int("batches", most_batches)
    if options.get("device") == "cuda" and (local_rank := os.environ.get("LOCAL_RANK")):
        options = options | {"device": f"cuda:{local_rank}"}
    options = {"join_splits": True} | options  # Nothing is trained.
    rank = Sharding(options.get("cur_shard"), options.get("shard_count")).rank()
    with loading.make_torch_dataloader(dataset, spec, **options) as loader:
        total = min(len(loader), most_batches or len(loader))
        with tqdm(desc="loading", total=total, unit=" batches", disable=not progress or rank.number > 0) as bar:
            for _ in itertools.islice(loader, total):
                bar.update()
        return rank, loader.stats
