"""A DataModule and a callback for `pytorch_lightning`. A loader itself goes straight to `Trainer.fit` without them."""

from pytorch_lightning import Callback, LightningDataModule

from petaudio.integrations.lightning_data import DataHooks
from petaudio.integrations.lightning_resume import ResumeHooks

__all__ = ["DataModule", "ExactResume"]


class ExactResume(ResumeHooks, Callback):
    """A callback that resumes a run at the next batch, wherever its checkpoint was saved and at any world size."""


class DataModule(DataHooks, LightningDataModule):
    """The loaders of `petaudio.make_dataloaders`, from the same arguments. It adds `ExactResume` to its Trainer."""

    _resume = ExactResume
