# Databricks notebook source
# MAGIC %md
# MAGIC # NSynth, from JSON to training
# MAGIC
# MAGIC Set `source` to NSynth's `examples.json`, with `audio/` beside it.
# MAGIC The next cell installs petaudio from a Git folder at `/Workspace/Shared/petaudio`; put your own path there.

# COMMAND ----------

# MAGIC %pip install --quiet /Workspace/Shared/petaudio

# COMMAND ----------

dbutils.library.restartPython()

# COMMAND ----------

import torch

import petaudio

dbutils.widgets.text("source", "/Volumes/main/default/audio/nsynth/examples.json")
dbutils.widgets.text("output", "/Volumes/main/default/audio/datasets/nsynth")
source, output = dbutils.widgets.get("source"), dbutils.widgets.get("output")

# COMMAND ----------

# MAGIC %md
# MAGIC A function defined here can stand in a recipe. This one adds a feature for the model.

# COMMAND ----------


def mean_spectrum(row):
    return {"features": torch.from_numpy(row["spectrogram"]).mean(dim=1).log1p()}


spec = petaudio.make_transform_spec(
    ["nsynth", petaudio.steps.Map(mean_spectrum)], training=True, keep=["instrument_family"]
)
dataset = petaudio.convert(source, output, spec, overwrite=True)
dataset

# COMMAND ----------

# MAGIC %md
# MAGIC Rows that could not be converted are kept, each with its place and reason.

# COMMAND ----------

dataset.rejects()

# COMMAND ----------

device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Linear(513, 11).to(device)
optimizer = torch.optim.Adam(model.parameters(), 3e-3)
losses = []

with petaudio.make_torch_dataloader(
    dataset, spec, batch_size=64, shuffle=True, memory_budget="1GiB", device=device
) as loader:
    for epoch in range(3):
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(model(batch["features"]), batch["instrument_family"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {losses[-1]:.3f}")

loader.stats
