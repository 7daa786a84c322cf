# Databricks notebook source
# MAGIC %md
# MAGIC # How many rows may a row group hold?
# MAGIC
# MAGIC Set `source` to NSynth's `examples.json`, with `audio/` beside it.
# MAGIC The next cell installs petaudio from a Git folder at `/Workspace/Shared/petaudio`; put your own path there.

# COMMAND ----------

# MAGIC %pip install --quiet "/Workspace/Shared/petaudio[plot]"

# COMMAND ----------

dbutils.library.restartPython()

# COMMAND ----------

import os

import matplotlib.pyplot as plt
import pandas as pd

import petaudio

dbutils.widgets.text("source", "/Volumes/main/default/audio/nsynth/examples.json")
dbutils.widgets.text("output", "/Volumes/main/default/audio/datasets/nsynth_plain")
source, output = dbutils.widgets.get("source"), dbutils.widgets.get("output")

# COMMAND ----------

# MAGIC %md
# MAGIC The plan runs the real transform on a sample, and shows its arithmetic.

# COMMAND ----------

notes = pd.read_json(source, orient="index")[["note_str", "pitch", "velocity"]]
df = spark.createDataFrame(notes)
spec = petaudio.make_transform_spec("nsynth", audio_root=os.path.dirname(source))

plan = petaudio.plan_row_groups(df, spec, memory_budget="1GiB", workers_count=4, batch_size=64)
plan

# COMMAND ----------

# MAGIC %md
# MAGIC Petastorm transforms whole groups, so its memory grows with them.
# MAGIC petaudio's loader keeps to its budget at any size.

# COMMAND ----------

sizes = [2**power for power in range(10)]
figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
axes.loglog(sizes, [plan.petastorm_bytes(rows) / 2**30 for rows in sizes], "o-", base=2, label="Petastorm, predicted")
axes.axhline(plan.memory_budget / 2**30, color="tab:red", label="budget")
axes.axvline(plan.rows_per_group, color="gray", linestyle=":", label=f"planned: {plan.rows_per_group} rows")
axes.set(xlabel="rows per group", ylabel="peak memory (GiB)")
for axis in (axes.xaxis, axes.yaxis):
    axis.set_major_formatter("{x:g}")
axes.legend()
plt.show()

# COMMAND ----------

# MAGIC %md
# MAGIC To keep your own writer, give it the plan's options.

# COMMAND ----------

df.write.options(**plan.spark_options).mode("overwrite").parquet(output)
dataset = petaudio.open_dataset(output)
dataset
