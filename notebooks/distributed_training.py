# Databricks notebook source
# MAGIC %md
# MAGIC # Training on two processes with TorchDistributor
# MAGIC
# MAGIC This needs classic compute.
# MAGIC
# MAGIC Set `source` to NSynth's `examples.json`, with `audio/` beside it.
# MAGIC The next cell installs petaudio from a Git folder at `/Workspace/Shared/petaudio`; put your own path there.

# COMMAND ----------

# MAGIC %pip install --quiet /Workspace/Shared/petaudio

# COMMAND ----------

dbutils.library.restartPython()

# COMMAND ----------

from pyspark.ml.torch.distributor import TorchDistributor

import petaudio

dbutils.widgets.text("source", "/Volumes/main/default/audio/nsynth/examples.json")
dbutils.widgets.text("output", "/Volumes/main/default/audio/datasets/nsynth")
source, output = dbutils.widgets.get("source"), dbutils.widgets.get("output")

# COMMAND ----------

spec = petaudio.make_transform_spec("nsynth", training=True, keep=["instrument_family"])
dataset = petaudio.convert(source, output, spec, reader="petaudio", overwrite=True)
dataset

# COMMAND ----------

# MAGIC %md
# MAGIC The loader finds its rank. Every rank gets `len(loader)` batches, so none waits at the end of an epoch.
# MAGIC The budget is for each process.

# COMMAND ----------


def train(url, spec, use_gpu):
    import os

    import torch

    torch.distributed.init_process_group("nccl" if use_gpu else "gloo")
    device = f"cuda:{os.environ['LOCAL_RANK']}" if use_gpu else "cpu"
    if use_gpu:
        torch.cuda.set_device(device)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(513, 11).to(device))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    with petaudio.make_torch_dataloader(
        url, spec, batch_size=8, shuffle=True, memory_budget="512MiB", device=device
    ) as loader:
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(
                model(batch["spectrogram"].mean(dim=2).log1p()), batch["instrument_family"]
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    counts = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(counts, {"batches": loader.stats.batches, "rows": loader.stats.rows})
    torch.distributed.destroy_process_group()
    return counts


use_gpu = False
counts = TorchDistributor(num_processes=2, local_mode=True, use_gpu=use_gpu).run(train, dataset.url, spec, use_gpu)
counts
