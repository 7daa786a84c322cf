"""A pretrained recogniser hears the same through the loader as through librosa."""

import json

import librosa
import torch
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

import petaudio

MODEL = "facebook/wav2vec2-base-960h"


@torch.inference_mode()
def test_transcripts_are_the_same_as_through_librosa(data):
    processor, model = Wav2Vec2Processor.from_pretrained(MODEL), Wav2Vec2ForCTC.from_pretrained(MODEL).eval()

    def transcribe(values):
        return processor.batch_decode(model(values).logits.argmax(-1))[0]

    manifest = data / "nemo/an4/an4_train.json"
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    clips = [librosa.load(manifest.parent / row["audio_filepath"], sr=16000)[0] for row in rows]
    expected = [transcribe(processor(clip, sampling_rate=16000, return_tensors="pt").input_values) for clip in clips]

    spec = petaudio.make_transform_spec("asr", normalize=True)
    heard = [
        transcribe(audio[None, :length])  # This model was trained without a mask for padding.
        for batch in petaudio.make_torch_dataloader(manifest, spec, batch_size=8)
        for audio, length in zip(batch["audio"], batch["audio_lengths"], strict=True)
    ]
    same = sum(ours == theirs for ours, theirs in zip(heard, expected, strict=True))
    right = sum(ours.lower() == row["text"] for ours, row in zip(heard, rows, strict=True))
    print(f"\n{same} of {len(rows)} transcripts as through librosa; {right} are the manifest's, word for word")
    assert heard == expected and right
