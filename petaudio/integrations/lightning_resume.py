"""Keeping Lightning's counters in line with a loader, for either of Lightning's two packages.

Lightning restores how many batches it has counted, and ends the epoch when that count reaches `len(loader)`. The
count is wrong at another world size, and depending on the release, for several of the moments at which a checkpoint
can be saved. So every checkpoint is read as one of three cases, which all releases run alike: in the middle of an
epoch, after its last batch, or between epochs.
"""

from collections.abc import Iterator, Mapping, Sized
from typing import Any

from petaudio.errors import OptionError
from petaudio.loading.loader import Loader, batches_left, detected_rank, may_end_early
from petaudio.loading.sampling.order import Rank

# The state of each training loader that has one, as Lightning lists them.
States = list[Any]


def data_rank(trainer: Any) -> Rank:
    """Give the share of the rows that the strategy wants here. Ranks that hold parts of one model have the same."""
    wanted = trainer.distributed_sampler_kwargs
    return Rank(wanted["rank"], wanted["num_replicas"]) if wanted else Rank(0, 1)


class ResumeHooks:
    _restored: States | None = None
    _epoch_is_over = False
    _between_epochs = False
    # The states before the latest step's batch, and after it. A loader itself may be a batch further.
    _before_step: States | None = None
    _after_step: States | None = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Keep one of these callbacks, ahead of any that saves. Lightning adds one, and its user may have too."""
        first = next(each for each in trainer.callbacks if isinstance(each, ResumeHooks))
        trainer.callbacks = [first, *(each for each in trainer.callbacks if not isinstance(each, ResumeHooks))]
        if stage == "fit":
            self._before_step = self._after_step = None

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Save the state after the last batch that was trained on, which an exception in a step leaves behind."""
        loop = checkpoint.get("loops", {}).get("fit_loop")
        if not loop or self._after_step is None:
            return
        batches = loop["epoch_loop.batch_progress"]
        inside_step = batches["current"]["processed"] < batches["current"]["ready"]
        loop["state_dict"]["combined_loader"] = self._before_step if inside_step else self._after_step
        if inside_step:
            batches["is_last_batch"] = False

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Correct the checkpoint's epochs now, since Lightning decides from them whether to train at all."""
        loop = checkpoint.get("loops", {}).get("fit_loop", {})
        states = loop.get("state_dict", {}).get("combined_loader", [])
        if trainer.state.fn != "fit" or not any(map(_is_ours, states)):
            return
        epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
        if not batches["total"]["ready"]:
            return
        if batches["total"]["completed"] < batches["total"]["processed"]:  # Saved in `on_train_batch_end`.
            loop["epoch_loop.state_dict"]["_batches_that_stepped"] += 1
        for scope in ("total", "current"):
            batches[scope] = dict.fromkeys(batches[scope], batches[scope]["processed"])
        self._restored, self._epoch_is_over = states, batches["is_last_batch"]
        # A stop at `max_steps` counts the epoch as processed, with batches still to come.
        finished = epochs["current"]["processed"] if self._epoch_is_over else epochs["current"]["started"] - 1
        self._between_epochs = self._epoch_is_over and finished >= epochs["current"]["started"]
        begun = finished if self._between_epochs else finished + 1
        for scope in ("total", "current"):
            epochs[scope] = {"ready": begun, "started": begun, "processed": finished, "completed": finished}

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        _require_trainers_rank(trainer, trainer.train_dataloader)
        states, self._restored = self._restored, None
        loop = trainer.fit_loop
        if states is None or not _trains_on_ours(trainer):
            return
        if self._between_epochs:
            loop.epoch_loop.restarting = False
            return
        done = limit = trainer.num_training_batches
        if not self._epoch_is_over:
            # Lightning has not, if the model asked for `estimated_stepping_batches` before the loops were restored.
            loop._combined_loader._load_state_dicts(states)
            done = min(limit, _batches_done(loop))
            iter(loop._data_fetcher)
        progress = loop.epoch_loop.batch_progress
        progress.current.ready = progress.current.started = done
        progress.current.processed = progress.current.completed = done
        progress.is_last_batch = loop._data_fetcher.done = done == limit
        self._before_step = self._after_step = states

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        _keep_overfit_batches(trainer, trainer.train_dataloader)
        if _trains_on_ours(trainer):
            self._before_step = self._after_step = _states(trainer)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if not _trains_on_ours(trainer):
            return
        fetcher = trainer.fit_loop._data_fetcher
        # A step may fetch its own batches, and Lightning fetches ahead of loaders that have no length.
        if not hasattr(fetcher, "prefetch_batches") or fetcher.length is None:
            self._before_step = self._after_step = None
            return
        self._before_step, self._after_step = self._after_step, _states(trainer)
        if any(map(may_end_early, _ours_among(trainer.train_dataloader))) and _ends_early(trainer):
            self._after_step = _states(trainer)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        _require_trainers_rank(trainer, trainer.val_dataloaders)
        if trainer.state.fn == "fit":
            _keep_overfit_batches(trainer, trainer.val_dataloaders)

    def on_test_start(self, trainer: Any, pl_module: Any) -> None:
        _require_trainers_rank(trainer, trainer.test_dataloaders)

    def on_predict_start(self, trainer: Any, pl_module: Any) -> None:
        _require_trainers_rank(trainer, trainer.predict_dataloaders)


def _trains_on_ours(trainer: Any) -> bool:
    return any(True for _ in _ours_among(trainer.train_dataloader))


def _states(trainer: Any) -> States:
    return trainer.fit_loop._combined_loader._state_dicts()


def _batches_done(loop: Any) -> int:
    """Count the epoch's batches that are done, by the loader that ends it. Where that is not ours, Lightning knows."""
    combined = loop._combined_loader
    if all(isinstance(each, Sized) for each in combined.flattened):
        deciding = (min if combined._mode == "min_size" else max)(combined.flattened, key=len)
        if isinstance(deciding, Loader):
            return len(deciding) - batches_left(deciding)
    return loop.epoch_loop.batch_progress.current.completed


def _ends_early(trainer: Any) -> bool:
    """Fetch the next batch ahead. If there is none, make Lightning count the one in hand as the epoch's last.

    It validates, and steps an epoch's scheduler, only when its count of batches reaches `len(loader)`.
    """
    loop = trainer.fit_loop
    fetcher, progress = loop._data_fetcher, loop.epoch_loop.batch_progress
    if progress.is_last_batch:
        return False
    if (ahead := next(fetcher.combined_loader, None)) is not None:
        fetcher.iterator = iter([ahead])
        return False
    progress.is_last_batch = fetcher.done = True
    progress.current.ready = trainer.num_training_batches
    progress.current.started = progress.current.processed = progress.current.completed = progress.current.ready - 1
    return True


def _keep_overfit_batches(trainer: Any, loaders: Any) -> None:
    """Under `overfit_batches`, give the batches of epoch 0 in every epoch."""
    if trainer.overfit_batches:
        for loader in _ours_among(loaders):
            loader.sampler.set_epoch(0)


def _require_trainers_rank(trainer: Any, loaders: Any) -> None:
    """Refuse a loader that has found another rank for itself than the strategy wants."""
    for loader in _ours_among(loaders):
        found, wanted = detected_rank(loader), data_rank(trainer)
        if found and found != wanted:
            raise OptionError(
                f"the loader would give the rows of rank {found.number} of {found.total}, and "
                f"{type(trainer.strategy).__name__} wants those of rank {wanted.number} of {wanted.total}; use "
                "petaudio's DataModule, or give the loader the rank and num_replicas of "
                "trainer.distributed_sampler_kwargs as cur_shard and shard_count (on one device, shard_count=1)"
            )


def _ours_among(loaders: Any) -> Iterator[Loader]:
    if isinstance(loaders, Loader):
        yield loaders
    elif isinstance(loaders, Mapping | list | tuple):
        for each in loaders.values() if isinstance(loaders, Mapping) else loaders:
            yield from _ours_among(each)


def _is_ours(state: Any) -> bool:
    return isinstance(state, dict) and {"epoch", "stints"} <= state.keys()
