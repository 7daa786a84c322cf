"""Hugging Face's `Trainer` and `Seq2SeqTrainer`, taking petaudio's loaders as their datasets.

A loader shards and batches its own rows, so the Trainer's arguments on those have no effect on it.
"""

import itertools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeGuard

import torch
import transformers
from accelerate.utils import recursively_apply
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from petaudio.dataset.dataset import BaseDataset
from petaudio.errors import OptionError
from petaudio.loading.loader import Loader, assign_rank, batches_left, hand_to_trainer, start_epoch
from petaudio.loading.sampling.order import Rank

__all__ = ["Seq2SeqTrainer", "Trainer"]

_STATE_FILE = "petaudio_loader.json"


class _Batches(torch.utils.data.IterableDataset):
    """A loader's batches, where the Trainer expects a dataset. Its length is the rows of all ranks."""

    def __init__(self, loader: Loader, batches: Callable[[], Iterator[Any]]) -> None:
        self._loader, self._batches = loader, batches

    def __len__(self) -> int:
        return len(self._loader.dataset)

    def __iter__(self) -> Iterator[Any]:
        return self._batches()


class _DataLoader(torch.utils.data.DataLoader):
    def __init__(self, loader: Loader, batches: Callable[[], Iterator[Any]], collate: Callable[[Any], Any]) -> None:
        super().__init__(_Batches(loader, batches), batch_size=None, collate_fn=collate)
        self._loader = loader

    def __len__(self) -> int:
        return len(self._loader)


class Trainer(transformers.Trainer):
    """A `transformers.Trainer` that takes petaudio's loaders where that one takes datasets.

    It has the same arguments, and needs the extra `transformers`. A loader may be the `train_dataset`, the
    `eval_dataset` or one in a dict of those, and the dataset that `predict` is given.

    - The loader shards and batches its rows, so `per_device_train_batch_size`, `data_collator` and the arguments
      `dataloader_*` have no effect.
    - Unless the loader was given a shard, ranks of one tensor-parallel or context-parallel group get the same batches.
      DeepSpeed's sequence parallelism is refused.
    - Fields that the model does not take are left out, unless you set `remove_unused_columns=False`.
    - Evaluation counts each row once on any number of ranks. Predictions come in the order of the steps, and not in
      the dataset's. `batch_eval_metrics` is refused.
    - Each checkpoint gets the loader's state, also the one saved on SIGTERM, and `resume_from_checkpoint` goes on with
      the next batch without reading any again. That needs the same number of batches in an epoch; otherwise set
      `ignore_data_skip=True`, which starts the checkpoint's epoch afresh.

    Examples:
        >>> import torch, transformers
        >>> from petaudio.integrations.transformers import Trainer
        >>> class Classifier(torch.nn.Linear):
        ...     def forward(self, audio, label):
        ...         return {"loss": torch.nn.functional.cross_entropy(super().forward(audio), label)}
        >>> spec = petaudio.make_transform_spec("classification", labels=["no", "yes"], seconds=1.0)
        >>> loader = petaudio.make_torch_dataloader(dataset, spec, batch_size=8, shuffle=True)
        >>> arguments = transformers.TrainingArguments("out/model", num_train_epochs=1, disable_tqdm=True)
        >>> result = Trainer(Classifier(16000, 2), arguments, train_dataset=loader).train()
        {'train_runtime': ...}
        >>> result.global_step
        2
    """

    _epoch = _blanks = _real_rows = 0
    _loss_is_next = False
    _before_step: tuple[int, Any] | None = None

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        if not _is_loader(loader := self.train_dataset):
            return super().train(resume_from_checkpoint, *args, **kwargs)
        with loader:
            return super().train(resume_from_checkpoint, *args, **kwargs)

    def get_train_dataloader(self) -> Any:
        if not isinstance(loader := self.train_dataset, Loader):
            return super().get_train_dataloader()
        self._adopt(loader)

        def batches() -> Iterator[Any]:
            loader.set_epoch(self._epoch)
            self._epoch += 1
            # On resuming, the Trainer throws away as many batches as it had trained on, so it is given blanks.
            blanks, self._blanks = self._blanks, 0
            yield from itertools.repeat(None, blanks)
            yield from loader

        return _DataLoader(loader, batches, self._for_training)

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(loader := self.train_dataset, Loader):
            self._before_step = self.state.global_step, loader.state_dict()
        return super().get_batch_samples(*args, **kwargs)

    def _init_training_state(
        self, max_steps: int, steps_per_epoch: int, epochs: int, checkpoint: str | None, trial: Any
    ) -> tuple[int, int]:
        """Give the epochs and the batches that are done.

        The Trainer works them out from its count of steps, which falls behind where a filter has emptied a batch.
        """
        counted = super()._init_training_state(max_steps, steps_per_epoch, epochs, checkpoint, trial)
        if not isinstance(loader := self.train_dataset, Loader):
            return counted
        self._before_step = None
        if not checkpoint or self.args.ignore_data_skip:
            self._epoch = int(self.state.epoch or 0)
            self._blanks = 0
            start_epoch(loader, self._epoch)
            return counted
        state = _saved_state(checkpoint, loader)
        loader.load_state_dict(state)
        self._epoch = state["epoch"]
        done = len(loader) - batches_left(loader)
        self._blanks = done - done % self.args.gradient_accumulation_steps
        return self._epoch, self._blanks

    def _save_checkpoint(self, model: Any, trial: Any, *args: Any, **kwargs: Any) -> None:
        """Add the loader's state. A callback could not, since none hears of the checkpoint that is saved on SIGTERM."""
        if isinstance(loader := self.train_dataset, Loader) and self.args.should_save:
            state = loader.state_dict()
            if self._before_step and self._before_step[0] == self.state.global_step:
                state = self._before_step[1]  # The step's batches are fetched, but the weights have not changed yet.
            folder = Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _STATE_FILE).write_text(json.dumps({"batches": len(loader), "state": state}))
        super()._save_checkpoint(model, trial, *args, **kwargs)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        own: Any = self.eval_dataset
        chosen = own[eval_dataset] if isinstance(eval_dataset, str) else own if eval_dataset is None else eval_dataset
        return self._evaluated(chosen) if _is_loader(chosen) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        return self._evaluated(test_dataset) if _is_loader(test_dataset) else super().get_test_dataloader(test_dataset)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, _DataLoader):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        step = self.prediction_step

        def noted(*given: Any, **named: Any) -> Any:
            loss, *_ = outputs = step(*given, **named)
            self._loss_is_next = loss is not None
            return outputs

        self.gather_function, self.prediction_step = self._gathered, noted  # type: ignore[method-assign]
        try:
            return super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            del self.prediction_step

    def _evaluated(self, loader: Loader) -> _DataLoader:
        if self.args.batch_eval_metrics:
            raise OptionError("batch_eval_metrics needs Accelerate's own loader to tell the last batch; turn it off")

        self._adopt(loader)

        def batches() -> Iterator[Any]:
            start_epoch(loader, 0)
            counts_here = self.args.process_index % self._ranks_per_replica() == 0
            repeated = loader.stats.repeated_rows
            with loader:
                for batch in loader:
                    before, repeated = repeated, loader.stats.repeated_rows
                    own_rows = len(next(iter(batch.values()))) - (repeated - before)
                    self._real_rows = own_rows if counts_here else 0
                    yield batch

        return _DataLoader(loader, batches, self._for_the_model)

    def _adopt(self, loader: Loader) -> None:
        """Check a loader, and give it the share of the rows that Accelerate would give this rank."""
        if self.get_sp_size() > 1:
            raise OptionError(
                "sequence parallelism (sp_size) turns each batch into several steps, which the loader's state cannot "
                "follow; use context parallelism (cp_size), or give the Trainer a torch Dataset"
            )
        group = self._ranks_per_replica()
        assign_rank(loader, Rank(self.args.process_index // group, self.args.world_size // group))
        hand_to_trainer(loader)

    def _ranks_per_replica(self) -> int:
        """Count the neighbouring ranks that work on one batch together."""
        return self.get_tp_size() * self.get_cp_size()

    def _for_training(self, batch: dict[str, Any] | None) -> dict[str, Any] | None:
        """Refuse a batch that leaves the model's decoder no input, unless a subclass's own loss may supply it."""
        has_decoder = getattr(getattr(self.model, "config", None), "is_encoder_decoder", False)
        has_own_loss = type(self).compute_loss is not transformers.Trainer.compute_loss
        if batch is not None and has_decoder and not has_own_loss and not {"labels", "decoder_input_ids"} & {*batch}:
            raise OptionError(
                f"the batches have no labels to train on, only {', '.join(batch)}; give the recipe 'whisper' a "
                "tokenizer, or with steps of your own, name the field of tokens 'labels'"
            )
        return self._for_the_model(batch)

    def _for_the_model(self, batch: dict[str, Any] | None) -> dict[str, Any] | None:
        """Apply `remove_unused_columns`, as the Trainer does to a dataset."""
        if batch is None or not self.args.remove_unused_columns:
            return batch
        self._set_signature_columns_if_needed()
        return {name: value for name, value in batch.items() if name in (self._signature_columns or ())}

    def _gathered(self, values: Any) -> Any:
        """Gather each rank's rows, which may differ in number. A batch that only keeps ranks in step has none."""
        rows, is_loss, self._loss_is_next = self._real_rows, self._loss_is_next, False
        counts = self.accelerator.gather(torch.tensor([rows], device=self.accelerator.device)).tolist()

        def gather(tensor: torch.Tensor) -> torch.Tensor:
            padded = tensor.new_zeros((max(1, *counts), *tensor.shape[1:]))
            padded[:rows] = tensor[0] if is_loss else tensor[:rows]
            parts = self.accelerator.gather(padded).chunk(len(counts))
            return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

        return recursively_apply(gather, values)


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):
    """A `transformers.Seq2SeqTrainer` that takes petaudio's loaders, as this module's `Trainer` does.

    Examples:
        Fine-tune Whisper:

        >>> import transformers
        >>> from petaudio.integrations.transformers import Seq2SeqTrainer
        >>> name = "openai/whisper-small"
        >>> model = transformers.WhisperForConditionalGeneration.from_pretrained(name)  # doctest: +SKIP
        >>> spec = petaudio.make_transform_spec("whisper", tokenizer=name, language="english")  # doctest: +SKIP
        >>> loader = petaudio.make_torch_dataloader(dataset, spec, batch_size=16, shuffle=True)  # doctest: +SKIP
        >>> arguments = transformers.Seq2SeqTrainingArguments("out/whisper", max_steps=1000)
        >>> Seq2SeqTrainer(model, arguments, train_dataset=loader).train()  # doctest: +SKIP
    """


def _is_loader(given: Any) -> TypeGuard[Loader]:
    if isinstance(given, BaseDataset):
        raise OptionError(f"{given.url} is a dataset, which has no batches; give make_torch_dataloader(dataset, spec)")
    return isinstance(given, Loader)


def _saved_state(folder: str | os.PathLike[str], loader: Loader) -> Any:
    afresh = "set ignore_data_skip=True to start an epoch afresh"
    try:
        saved = json.loads(Path(folder, _STATE_FILE).read_text())
    except (OSError, ValueError) as error:
        raise OptionError(
            f"{folder} has no whole {_STATE_FILE} ({error}); use another checkpoint, or {afresh}"
        ) from None
    if saved["batches"] != len(loader):
        raise OptionError(
            f"{folder} was saved with {saved['batches']:,} batches to an epoch, and this loader has {len(loader):,}, "
            f"so the Trainer would miscount its steps; use the same rows, ranks and batch size, or {afresh}"
        )
    return saved["state"]
