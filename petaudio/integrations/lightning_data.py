"""A DataModule's hooks, for either of Lightning's two packages."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from petaudio.integrations.config import TEST, TRAIN, VALIDATION, Config
from petaudio.integrations.dataloaders import plan_loaders
from petaudio.integrations.lightning_resume import data_rank

if TYPE_CHECKING:
    from petaudio.loading.loader import Loader

_HOOKS = {TRAIN: "train_dataloader", VALIDATION: "val_dataloader", TEST: "test_dataloader"}


class DataHooks:
    """A DataModule's hooks. Loaders are made when Lightning asks for them, which is in each rank's own process."""

    trainer: Any
    _resume: type

    def __init__(self, config: Config, overrides: Sequence[str] = (), **options: Any) -> None:
        super().__init__()
        self._plans = plan_loaders(config, overrides, options)
        for name in _HOOKS.keys() - self._plans.keys():
            setattr(self, _HOOKS[name], None)  # Lightning takes this for no hook, and refuses a hook that gives None.

    def setup(self, stage: str) -> None:
        if self.trainer is not None and not any(isinstance(each, self._resume) for each in self.trainer.callbacks):
            self.trainer.callbacks.insert(0, self._resume())

    def train_dataloader(self) -> "Loader":
        return self._make(TRAIN)

    def val_dataloader(self) -> "Loader":
        return self._make(VALIDATION)

    def test_dataloader(self) -> "Loader":
        return self._make(TEST)

    def _make(self, name: str) -> "Loader":
        return self._plans[name].make(None if self.trainer is None else data_rank(self.trainer))
