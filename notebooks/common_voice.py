# Databricks notebook source
# MAGIC %md
# MAGIC # Common Voice, from raw files to a corpus that grows
# MAGIC
# MAGIC This notebook measures every clip, leaves out the silent, clipped and repeated ones, stores the rest at the
# MAGIC training rate, splits them by speaker, and then adds a later delivery. Set `source` and `delivery` to the
# MAGIC `validated.tsv` of a release and of a later delta, each with `clips/` beside it.
# MAGIC The next cell installs petaudio from a Git folder at `/Workspace/Shared/petaudio`; put your own path there.

# COMMAND ----------

# MAGIC %pip install --quiet /Workspace/Shared/petaudio

# COMMAND ----------

dbutils.library.restartPython()

# COMMAND ----------

import petaudio
from petaudio.steps import LoadAudio, Measure

dbutils.widgets.text("source", "/Volumes/main/default/audio/cv-corpus/en/validated.tsv")
dbutils.widgets.text("delivery", "/Volumes/main/default/audio/cv-corpus-delta/en/validated.tsv")
dbutils.widgets.text("output", "/Volumes/main/default/audio/datasets/common_voice")
source, delivery, output = (dbutils.widgets.get(name) for name in ("source", "delivery", "output"))

# COMMAND ----------

# MAGIC %md
# MAGIC The first conversion finds and checks every clip. `apply` then measures them on the executors. Its result is
# MAGIC lazy, so it is stored once, and queries do not decode the audio again.
# MAGIC
# MAGIC Every conversion here has `reader="petaudio"`. The default plans row groups small enough for Petastorm, which
# MAGIC holds whole groups after the transform. On a million clips that makes tens of thousands of groups, which Spark
# MAGIC reads slowly. petaudio's loader counts bytes, and needs no such care.

# COMMAND ----------


def measured(table, name):
    probed = petaudio.convert(table, f"{output}/{name}-probed", reader="petaudio", overwrite=True)
    measure = petaudio.make_transform_spec([LoadAudio(), Measure()], removed_fields=["audio"])
    petaudio.apply(probed.to_spark(), measure).write.mode("overwrite").parquet(folder := f"{output}/{name}-measured")
    return spark.read.parquet(folder)


def usable(clips):
    clips.createOrReplaceTempView("clips")
    return spark.sql("""
        SELECT * FROM clips
        WHERE silent_share < 0.9 AND clipped_share < 0.001
          AND path IN (SELECT min(path) FROM clips GROUP BY samples_hash)
    """)


first = measured(source, "first")
first.select("rms_db", "peak_db", "clipped_share", "silent_share").summary().show()

# COMMAND ----------

# MAGIC %md
# MAGIC Transcoding does once what training would do in every epoch: it decodes the MP3 files and resamples them.

# COMMAND ----------

spec = petaudio.make_transform_spec("asr")
corpus = petaudio.convert(
    usable(first),
    f"{output}/corpus",
    spec,
    transcode={"sample_rate": 16000, "channels": "mean", "format": "wav"},
    reader="petaudio",
    overwrite=True,
)
corpus

# COMMAND ----------

# MAGIC %md
# MAGIC A speaker's side depends on that speaker alone, so it holds as the corpus grows.

# COMMAND ----------

fractions = {"train": 0.8, "validation": 0.2}
before = corpus.split(fractions, by="client_id", seed=1)
print({name: len(part) for name, part in before.items()}, corpus.version, corpus.fingerprint)

# COMMAND ----------

# MAGIC %md
# MAGIC The delivery gets the same checks, less the clips that the corpus has already. It is transcoded as the corpus
# MAGIC was.

# COMMAND ----------

new = usable(measured(delivery, "delivery")).join(corpus.to_spark(["samples_hash"]), "samples_hash", "left_anti")
grown = petaudio.convert(new, corpus.url, append=True)
after = grown.split(fractions, by="client_id", seed=1)
grown

# COMMAND ----------

# MAGIC %md
# MAGIC Training reads the newest version. An earlier experiment can still open the one that it used.

# COMMAND ----------

with petaudio.make_torch_dataloader(after["train"], spec, max_batch_seconds=200, shuffle=True) as loader:
    batch = next(iter(loader))
print(batch["audio"].shape, len(petaudio.open_dataset(corpus.url, version=corpus.version)))
