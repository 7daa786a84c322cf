"""A Lightning model that notes the rows that it is given."""

import torch


def learner_class(pl):
    """`pl` is either of Lightning's packages."""

    class Learner(pl.LightningModule):
        def __init__(self, asks_for_steps=False):
            super().__init__()
            self.layer, self.asks_for_steps = torch.nn.Linear(1, 1), asks_for_steps
            self.trained, self.validated, self.tested = [], [], []

        def training_step(self, batch, number):
            self.trained.append((self.current_epoch, number, batch["id"].tolist()))
            return self.layer(batch["id"].float()[:, None] / 100).square().mean()

        def validation_step(self, batch, number):
            self.validated.append((self.current_epoch, batch["id"].tolist()))

        def test_step(self, batch, number):
            self.tested += batch["id"].tolist()

        def configure_optimizers(self):
            if self.asks_for_steps:
                assert self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters(), 0.1)

    return Learner


def make_trainer(pl, *callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    saves = any(isinstance(each, pl.callbacks.ModelCheckpoint) for each in callbacks)
    return pl.Trainer(accelerator="cpu", callbacks=list(callbacks), enable_checkpointing=saves, **quiet | options)
