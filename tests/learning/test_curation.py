"""The notebook that curates recordings, with the real Whisper."""

import json

import librosa
import numpy as np
import soundfile

from tests.integrations.test_databricks import run_notebook


def test_whisper_labels_the_pieces_of_long_recordings(spark, data, tmp_path):
    manifest = data / "nemo/an4/an4_train.json"
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    clips = [librosa.load(manifest.parent / row["audio_filepath"], sr=16000)[0] for row in rows]
    (source := tmp_path / "recordings").mkdir()
    for number in range(6):  # The last is a copy of the first.
        joined = np.concatenate([np.pad(clip, 16000) for clip in clips[number % 5 :: 5]])
        soundfile.write(source / f"{number}.flac", joined, 16000)
    names, _ = run_notebook("speech_curation", spark, source=source, output=tmp_path, model="openai/whisper-tiny")
    labelled, corpus = names["labelled"].to_pandas(), names["corpus"].to_pandas()
    labelled = labelled.sort_values(["audio_uri", "window_start_seconds"])
    heard = [text.lower().strip(" .") for text in labelled["text"]]
    said = [row["text"] for number in range(6) for row in rows[number % 5 :: 5]]
    right = sum(first == second for first, second in zip(heard, said, strict=True))
    print(f"\n{right} of {len(said)} pieces have the words of their utterance, and {len(corpus)} are kept")
    assert right >= 32 and labelled["confidence"].between(0, 1).all()
    assert corpus["text"].is_unique and set(corpus["text"]) == set(labelled.query("confidence > 0.4")["text"])
    assert names["losses"][-1] < names["losses"][0]
