"""Whisper hears the same through the loader as through its own processor, and learns from it."""

import json

import librosa
import torch
from transformers import Seq2SeqTrainingArguments, WhisperForConditionalGeneration, WhisperProcessor

import petaudio
from petaudio.cli.main import main
from petaudio.integrations.transformers import Seq2SeqTrainer
from tests.support import REPOSITORY

MODEL = "openai/whisper-tiny"
PROMPT = {"language": "english", "task": "transcribe"}


@torch.inference_mode()
def test_transcripts_and_labels_are_the_same_as_through_the_processor(data):
    processor, model = (
        WhisperProcessor.from_pretrained(MODEL, **PROMPT),
        WhisperForConditionalGeneration.from_pretrained(MODEL),
    )
    manifest = data / "nemo/an4/an4_train.json"
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    clips = [librosa.load(manifest.parent / row["audio_filepath"], sr=16000)[0] for row in rows]
    (batch,) = petaudio.make_torch_dataloader(
        manifest, petaudio.make_transform_spec("whisper", tokenizer=MODEL, **PROMPT)
    )
    heard, expected = (
        processor.batch_decode(model.generate(features, max_new_tokens=24, **PROMPT), skip_special_tokens=True)
        for features in (
            batch["input_features"],
            processor(clips, sampling_rate=16000, return_tensors="pt").input_features,
        )
    )
    print(f"\n{sum(map(str.__eq__, heard, expected))} of {len(rows)} transcripts as through the processor")
    assert heard == expected and all(heard)
    for labels, row in zip(batch["labels"], rows, strict=True):
        start = [model.config.decoder_start_token_id]
        assert start + labels[labels != -100].tolist() == processor.tokenizer(row["text"]).input_ids


def test_the_settings_file_converts_for_it(data, tmp_path):
    words = ["convert", str(data / "nemo/an4/an4_train.json"), str(tmp_path), "--engine", "local"]
    assert main([*words, "--config", str(REPOSITORY / "conf/whisper.yaml")]) == 0


def test_the_loss_falls(data, tmp_path):
    spec = petaudio.make_transform_spec("whisper", tokenizer=WhisperProcessor.from_pretrained(MODEL, **PROMPT))
    train, held_out = (
        petaudio.make_torch_dataloader(
            data / "nemo/an4/an4_train.json", spec, batch_size=2, filters=("text", side, "r")
        )
        for side in (">=", "<")
    )
    options = {"max_steps": 8, "learning_rate": 5e-5, "save_strategy": "no", "report_to": [], "use_cpu": True}
    model = WhisperForConditionalGeneration.from_pretrained(MODEL)
    trainer = Seq2SeqTrainer(
        model, Seq2SeqTrainingArguments(tmp_path, **options), train_dataset=train, eval_dataset=held_out
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    after = trainer.evaluate()["eval_loss"]
    print(f"\nThe loss on {len(held_out.dataset)} clips that were held out went from {before:.2f} to {after:.2f}")
    assert after < 0.8 * before
