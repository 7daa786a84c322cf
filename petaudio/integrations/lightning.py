"""A DataModule and a callback for `lightning.pytorch`. A loader itself goes straight to `Trainer.fit` without them."""

from lightning.pytorch import Callback, LightningDataModule

from petaudio.integrations.lightning_data import DataHooks
from petaudio.integrations.lightning_resume import ResumeHooks

__all__ = ["DataModule", "ExactResume"]


class ExactResume(ResumeHooks, Callback):
    """A callback that resumes a run at the next batch, wherever its checkpoint was saved and at any world size.

    Lightning keeps the training loader's state in its checkpoints, but ends epochs by its own counts, which this
    corrects. Lightning adds it to every Trainer wherever petaudio is installed, and so does `DataModule`. It leaves
    other loaders alone. Pass it yourself only with a bare loader and a petaudio that is merely on the path.

    | Checkpoint | Result |
    |---|---|
    | Restored on another number of ranks | The rest of the epoch is dealt anew, and `batch_idx` jumps to match |
    | Saved after a stop at `max_steps` | The epoch is finished first, and its `on_train_epoch_end` runs again |
    | Saved at an epoch's last batch, or after it | The next epoch is whole |
    | Restored by a model that reads `trainer.estimated_stepping_batches` | The state is still loaded |
    | Saved inside a step, as on an exception | That step's batch comes again |

    Of several training loaders, a shorter one that had ended already starts again, as it does under Lightning's default
    of cycling. Where a filter or skipping can end an epoch early, one batch is fetched ahead, so that validation and
    schedulers still run at the epoch's end. Under `overfit_batches`, every epoch gets the batches of epoch 0. A bare
    loader is refused if it would give this rank other rows than the strategy wants, as under tensor parallelism.

    Examples:
        >>> import lightning
        >>> from petaudio.integrations.lightning import ExactResume
        >>> trainer = lightning.Trainer(callbacks=[ExactResume()], accelerator="cpu", logger=False)
        >>> trainer.fit(model, loader, ckpt_path="last.ckpt")  # doctest: +SKIP
    """


class DataModule(DataHooks, LightningDataModule):
    """A Lightning DataModule with the loaders that `petaudio.make_dataloaders` makes of the same arguments.

    Each loader is made when Lightning asks for it, in its rank's own process, so this also works under `ddp_spawn`.
    Unless a shard is given, the rows are shared out as the Trainer's strategy asks: ranks that hold parts of one model
    get the same batches, and a Trainer on one device gets all rows. It adds `ExactResume` to its Trainer. Lightning
    moves the batches to the device and counts the epochs, so leave `num_epochs` at 1.

    Args:
        config: A YAML file, a dict or an OmegaConf config, with the sections `train_ds`, `validation_ds` and `test_ds`
            at its top or under `model`. A stage whose section has no manifest has no loader.
        overrides: Changes to the config, each as `"key=value"`. Default: none.
        **options: Options of the loader or of the recipe, such as `memory_budget` or `tokenizer`. They hold for all
            three loaders, and come before the config.

    Examples:
        >>> from petaudio.integrations.lightning import DataModule
        >>> config = {"recipe": "asr", "train_ds": {"manifest_filepath": dataset.url, "batch_size": 8}}
        >>> module = DataModule(config, ["train_ds.batch_size=4"])
        >>> len(module.train_dataloader())
        4
        >>> trainer.fit(model, datamodule=module)  # doctest: +SKIP
    """

    _resume = ExactResume
