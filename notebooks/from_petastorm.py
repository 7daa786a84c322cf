# Databricks notebook source
# MAGIC %md
# MAGIC # Moving from Petastorm
# MAGIC
# MAGIC Only the imports change. They were `from petastorm import TransformSpec` and
# MAGIC `from petastorm.spark import make_spark_converter`.
# MAGIC
# MAGIC Set `source` to NSynth's `examples.json`, with `audio/` beside it.
# MAGIC The next cell installs petaudio from a Git folder at `/Workspace/Shared/petaudio`; put your own path there.

# COMMAND ----------

# MAGIC %pip install --quiet /Workspace/Shared/petaudio

# COMMAND ----------

dbutils.library.restartPython()

# COMMAND ----------

import os

import librosa
import numpy as np
import pandas as pd

from petaudio import TransformSpec, make_spark_converter

dbutils.widgets.text("source", "/Volumes/main/default/audio/nsynth/examples.json")
dbutils.widgets.text("output", "/Volumes/main/default/audio/datasets/cache")
source, output = dbutils.widgets.get("source"), dbutils.widgets.get("output")

# COMMAND ----------

df = spark.createDataFrame(pd.read_json(source, orient="index")[["note_str", "pitch", "velocity", "sample_rate"]])
audio_folder = os.path.join(os.path.dirname(source), "audio")


def add_spectrogram(frame):
    clips = [librosa.load(os.path.join(audio_folder, f"{name}.wav"), sr=16000)[0] for name in frame["note_str"]]
    frame["spectrogram"] = [np.abs(librosa.stft(clip, n_fft=1024, hop_length=256)) for clip in clips]
    return frame


spec = TransformSpec(add_spectrogram, [("spectrogram", np.float32, (513, 251), False)], removed_fields=["note_str"])

# COMMAND ----------

# MAGIC %md
# MAGIC The setting `petastorm.spark.converter.parentCacheDirUrl` still works. Serverless refuses custom settings,
# MAGIC so the folder is an argument too. `transform_spec` is optional here: it sizes the row groups.

# COMMAND ----------

converter = make_spark_converter(df, parent_cache_dir_url=output, transform_spec=spec)
converter

# COMMAND ----------

# MAGIC %md
# MAGIC As in Petastorm, the loader is endless unless you give it `num_epochs`. `memory_budget` is new.

# COMMAND ----------

with converter.make_torch_dataloader(batch_size=16, transform_spec=spec, memory_budget="512MiB") as loader:
    batches = iter(loader)
    shapes = [tuple(next(batches)["spectrogram"].shape) for _ in range(4)]

shapes

# COMMAND ----------

converter.delete()
