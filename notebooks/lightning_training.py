# Databricks notebook source
# MAGIC %md
# MAGIC # Lightning on two processes with TorchDistributor
# MAGIC
# MAGIC This needs classic compute. Run again with more `epochs`, it goes on from its last checkpoint, on any number of
# MAGIC processes.
# MAGIC
# MAGIC Set `source` to NSynth's `examples.json`, with `audio/` beside it.
# MAGIC The next cell installs petaudio from a Git folder at `/Workspace/Shared/petaudio`; put your own path there.

# COMMAND ----------

# MAGIC %pip install --quiet "/Workspace/Shared/petaudio[lightning]"

# COMMAND ----------

dbutils.library.restartPython()

# COMMAND ----------

from pyspark.ml.torch.distributor import TorchDistributor

import petaudio

dbutils.widgets.text("source", "/Volumes/main/default/audio/nsynth/examples.json")
dbutils.widgets.text("output", "/Volumes/main/default/audio/runs/nsynth")
dbutils.widgets.text("epochs", "2")
source, output, epochs = dbutils.widgets.get("source"), dbutils.widgets.get("output"), dbutils.widgets.get("epochs")

# COMMAND ----------

try:
    dataset = petaudio.open_dataset(f"{output}/dataset")
except petaudio.PetaudioError:
    dataset = petaudio.convert(source, f"{output}/dataset", reader="petaudio")
dataset

# COMMAND ----------

config = {
    "recipe": "classification",
    "transform": {"label_column": "instrument_family", "seconds": 2.0, "features": "log_mel"},
    "train_ds": {"manifest_filepath": dataset.url, "batch_size": 8, "memory_budget": "512MiB"},
}


def train(config, folder, epochs, processes, use_gpu):
    import lightning
    import torch

    from petaudio.integrations.lightning import DataModule

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(64, 11)

        def training_step(self, batch):
            return torch.nn.functional.cross_entropy(self.layer(batch["features"].mean(dim=2)), batch["label"])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 3e-3)

    trainer = lightning.Trainer(
        accelerator="gpu" if use_gpu else "cpu",
        devices=processes,
        strategy="ddp",
        max_epochs=epochs,
        logger=False,
        callbacks=[lightning.pytorch.callbacks.ModelCheckpoint(folder, every_n_train_steps=2, save_last=True)],
    )
    trainer.fit(Classifier(), datamodule=DataModule(config), ckpt_path="last")
    return {"steps": trainer.global_step, "rows": trainer.train_dataloader.stats.rows}


# COMMAND ----------

processes, use_gpu = 2, False
distributor = TorchDistributor(num_processes=processes, local_mode=True, use_gpu=use_gpu)
first_rank = distributor.run(train, config, f"{output}/checkpoints", int(epochs), processes, use_gpu)
first_rank
