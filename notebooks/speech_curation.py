# Databricks notebook source
# MAGIC %md
# MAGIC # From long recordings to a training set
# MAGIC
# MAGIC This notebook cuts recordings at their pauses, transcribes the pieces with Whisper, keeps the confident ones,
# MAGIC and trains on them. **The transcripts are model-labelled**: they are Whisper's, and nobody has checked them.
# MAGIC Set `source` to a folder of English recordings.
# MAGIC The next cell installs petaudio from a Git folder at `/Workspace/Shared/petaudio`; put your own path there.

# COMMAND ----------

# MAGIC %pip install --quiet /Workspace/Shared/petaudio

# COMMAND ----------

dbutils.library.restartPython()

# COMMAND ----------

import torch

import petaudio
from petaudio.steps import LoadAudio, MapBatches, Resample

dbutils.widgets.text("source", "/Volumes/main/default/audio/recordings")
dbutils.widgets.text("output", "/Volumes/main/default/audio/datasets/speech")
dbutils.widgets.text("model", "openai/whisper-tiny")
source, output, model_name = (dbutils.widgets.get(name) for name in ("source", "output", "model"))

# COMMAND ----------

# MAGIC %md
# MAGIC Each of Spark's Python workers calls `load_model` once, and then `transcribe` on batches of similar length. The
# MAGIC confidence is the geometric mean of the probabilities of a transcript's tokens.

# COMMAND ----------


def load_model():
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    device = "cuda" if torch.cuda.is_available() else "cpu"
    whisper = WhisperForConditionalGeneration.from_pretrained(model_name).to(device)
    return WhisperProcessor.from_pretrained(model_name), whisper


def transcribe(columns, model):
    processor, whisper = model
    features = processor(columns["audio"], sampling_rate=16000, return_tensors="pt").input_features
    result = whisper.generate(
        features.to(whisper.device), language="en", max_new_tokens=200, return_dict_in_generate=True, output_scores=True
    )
    scores = whisper.compute_transition_scores(result.sequences, result.scores, normalize_logits=True)
    spoken = result.sequences[:, -scores.shape[1] :] != processor.tokenizer.eos_token_id
    means = scores.where(spoken, 0).sum(1) / spoken.sum(1).clamp(min=1)
    texts = processor.batch_decode(result.sequences, skip_special_tokens=True)
    return {"text": [text.strip() for text in texts], "confidence": means.exp().tolist()}


# COMMAND ----------

# MAGIC %md
# MAGIC The pieces point into the recordings, so no audio is copied, and `update` writes only the two new columns. Of
# MAGIC pieces with the same transcript, such as a jingle's or those of a recording's copy, one is kept. A split keeps
# MAGIC all pieces of a recording on one side.

# COMMAND ----------

pieces = petaudio.convert(source, f"{output}/pieces", windows={"seconds": 30, "cut": "silence"}, overwrite=True)

label = MapBatches(transcribe, setup=load_model, writes={"text": (str, ()), "confidence": ("float32", ())})
labelling = petaudio.make_transform_spec([LoadAudio(), Resample(16000), label], keep=[], removed_fields=["audio"])
labelled = pieces.update(petaudio.apply(pieces, labelling), on="row_index")

kept = labelled.to_spark().where("confidence > 0.4 AND text != ''").dropDuplicates(["text"])
corpus = petaudio.convert(kept, f"{output}/corpus", overwrite=True)
sides = corpus.split({"train": 0.8, "validation": 0.2}, stable=False)
corpus

# COMMAND ----------

# MAGIC %md
# MAGIC A few steps of a small CTC model show that the rows can be trained on. Its labels are the characters that the
# MAGIC transcripts have.

# COMMAND ----------

labels = sorted(set(" ".join(corpus.to_pandas(["text"])["text"]).lower()))
spec = petaudio.make_transform_spec("asr", labels=labels, training=True)
network = torch.nn.Sequential(
    torch.nn.Conv1d(1, 64, 400, stride=320), torch.nn.ReLU(), torch.nn.Conv1d(64, 1 + len(labels), 3, padding=1)
)
optimizer = torch.optim.Adam(network.parameters(), 1e-2)
losses = []
with petaudio.make_torch_dataloader(
    sides["train"], spec, max_batch_seconds=60, steps_per_epoch=20, shuffle=True
) as loader:
    for batch in loader:
        scores = network(batch["audio"][:, None]).permute(2, 0, 1).log_softmax(-1)
        frames = (batch["audio_lengths"] - 400) // 320 + 1
        loss = torch.nn.functional.ctc_loss(
            scores, batch["tokens"], frames, batch["token_lengths"], blank=len(labels), zero_infinity=True
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
print(f"The loss went from {losses[0]:.2f} to {losses[-1]:.2f}")
