"""Bringing Lightning's counters into line with a restored loader, for either of Lightning's two packages.

Lightning restores how many batches it has counted, and ends the epoch when that count reaches `len(loader)`. The
count is wrong at another world size, and depending on the release, for several of the moments at which a checkpoint
can be saved. So every checkpoint is read as one of three cases, which all releases run alike: in the middle of an
epoch, after its last batch, or between epochs.
"""

from collections.abc import Mapping
from typing import Any

from petaudio.errors import OptionError
from petaudio.loading.loader import Loader, batches_left, detected_rank
from petaudio.loading.sampling.order import Rank


def data_rank(trainer: Any) -> Rank:
    """Give the share of the rows that the strategy wants here. Ranks that hold parts of one model have the same."""
    wanted = trainer.distributed_sampler_kwargs
    return Rank(wanted["rank"], wanted["num_replicas"]) if wanted else Rank(0, 1)


class ResumeHooks:
    _restored: dict[str, Any] | None = None
    _epoch_is_over = False
    _between_epochs = False

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Correct the checkpoint's epochs now, since Lightning decides from them whether to train at all."""
        loop = checkpoint.get("loops", {}).get("fit_loop", {})
        states = loop.get("state_dict", {}).get("combined_loader", [])
        if trainer.state.fn != "fit" or len(states) != 1 or not _is_ours(states[0]):
            return
        epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
        if not batches["total"]["processed"]:
            return
        if batches["total"]["completed"] < batches["total"]["processed"]:  # Saved in `on_train_batch_end`.
            loop["epoch_loop.state_dict"]["_batches_that_stepped"] += 1
        for scope in ("total", "current"):
            batches[scope] = dict.fromkeys(batches[scope], batches[scope]["processed"])
        self._restored, self._epoch_is_over = states[0], batches["is_last_batch"]
        # A stop at `max_steps` counts the epoch as processed, with batches still to come.
        finished = epochs["current"]["processed"] if self._epoch_is_over else states[0]["epoch"]
        self._between_epochs = self._epoch_is_over and finished >= epochs["current"]["started"]
        begun = finished if self._between_epochs else finished + 1
        for scope in ("total", "current"):
            epochs[scope] = {"ready": begun, "started": begun, "processed": finished, "completed": finished}

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        _require_trainers_rank(trainer, trainer.train_dataloader)
        state, self._restored = self._restored, None
        loader, loop = trainer.train_dataloader, trainer.fit_loop
        if state is None or not isinstance(loader, Loader):
            return
        if self._between_epochs:
            loop.epoch_loop.restarting = False
            return
        done = limit = trainer.num_training_batches
        if not self._epoch_is_over:
            # Lightning has not, if the model asked for `estimated_stepping_batches` before the loops were restored.
            loader.load_state_dict(state)
            done = min(limit, len(loader) - batches_left(loader))
            iter(loop._data_fetcher)
        progress = loop.epoch_loop.batch_progress
        progress.current.ready = progress.current.started = done
        progress.current.processed = progress.current.completed = done
        progress.is_last_batch = loop._data_fetcher.done = done == limit

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        _require_trainers_rank(trainer, trainer.val_dataloaders)

    def on_test_start(self, trainer: Any, pl_module: Any) -> None:
        _require_trainers_rank(trainer, trainer.test_dataloaders)

    def on_predict_start(self, trainer: Any, pl_module: Any) -> None:
        _require_trainers_rank(trainer, trainer.predict_dataloaders)


def _require_trainers_rank(trainer: Any, loaders: Any) -> None:
    """Refuse a loader that has found another rank for itself than the strategy wants."""
    if isinstance(loaders, Mapping | list | tuple):
        for each in loaders.values() if isinstance(loaders, Mapping) else loaders:
            _require_trainers_rank(trainer, each)
    elif isinstance(loaders, Loader) and (found := detected_rank(loaders)) and found != (wanted := data_rank(trainer)):
        raise OptionError(
            f"the loader would give the rows of rank {found.number} of {found.total}, and "
            f"{type(trainer.strategy).__name__} wants those of rank {wanted.number} of {wanted.total}; use petaudio's "
            "DataModule, or give the loader the rank and num_replicas of trainer.distributed_sampler_kwargs as "
            "cur_shard and shard_count (on one device, shard_count=1)"
        )


def _is_ours(state: Any) -> bool:
    return isinstance(state, dict) and {"epoch", "stints"} <= state.keys()
