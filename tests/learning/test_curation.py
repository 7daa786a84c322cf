"""The notebook that curates recordings, with the real Whisper."""

import json
import re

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
    print(f"\n{len(rows)} utterances and 6 copies gave {len(labelled)} pieces, and {len(corpus)} were kept")
    assert len(labelled) >= 36 and labelled["confidence"].between(0, 1).all()
    assert 15 <= len(corpus) <= len(labelled) - 6 and corpus["text"].is_unique
    spoken = {word for row in rows for word in row["text"].split() if len(word) > 3}
    assert len(spoken.intersection(re.findall(r"\w+", " ".join(corpus["text"]).lower()))) >= 3
    assert names["losses"][-1] < names["losses"][0]
