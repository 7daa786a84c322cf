"""Where `cut="silence"` cuts real speech, against Silero VAD, whose package `silero-vad` must be installed.

The reference is model-labelled: it is what Silero takes for speech in the clean recording.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import soxr
import torch

import petaudio

RATE = 16000
FRAMES_PER_SECOND = 100
PAUSE_SECONDS = (0.3, 0.5, 0.8, 1.5, 3)
MARGIN_SECONDS = 0.05


def joined_speech(data: Path, random: np.random.Generator) -> np.ndarray:
    files = [*sorted(data.glob("ljspeech/wavs/*")), *sorted(data.glob("commonvoice/clips/*"))]
    parts = []
    for file in files + sorted(data.glob("fsdd/**/*.wav"))[::30]:
        samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
        pause = np.zeros(int(RATE * random.choice(PAUSE_SECONDS)), np.float32)
        parts += [soxr.resample(samples.mean(axis=1), rate, RATE), pause]
    return np.concatenate(parts)


def silero_spans(samples: np.ndarray) -> np.ndarray:
    from silero_vad import get_speech_timestamps, load_silero_vad

    options = {"return_seconds": True, "time_resolution": 3, "speech_pad_ms": 0}
    found = get_speech_timestamps(torch.from_numpy(samples), load_silero_vad(), **options)
    return np.array([(each["start"], each["end"]) for each in found])


def our_spans(samples: np.ndarray, seconds: int) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(f"{folder}/speech.wav", samples, RATE, "FLOAT")
        source = pd.DataFrame({"path": [f"{folder}/speech.wav"]})
        windows = {"seconds": seconds, "cut": "silence"}
        pieces = petaudio.convert(source, f"{folder}/out", windows=windows, progress=False).to_pandas()
    starts = pieces["window_start_seconds"]
    return np.stack([starts, starts + pieces["audio_frames"] / RATE], axis=1)


def frames_within(spans: np.ndarray, samples: int) -> np.ndarray:
    within = np.zeros(samples * FRAMES_PER_SECOND // RATE + 1, bool)
    for start, end in spans:
        within[round(start * FRAMES_PER_SECOND) : round(end * FRAMES_PER_SECOND)] = True
    return within


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with ljspeech, commonvoice and fsdd")
    random = np.random.default_rng(0)
    clean = joined_speech(parser.parse_args().data, random)
    reference = silero_spans(clean)
    speech = frames_within(reference, len(clean))
    level = np.sqrt(np.mean(clean[speech.repeat(RATE // FRAMES_PER_SECOND)[: len(clean)]] ** 2))
    noise = level * random.standard_normal(len(clean)).astype(np.float32)
    cases = [
        *(("Clean", seconds, clean) for seconds in (30, 10, 5)),
        ("30 dB quieter", 30, 0.0316 * clean),
        ("Noise 20 dB below the speech", 30, clean + 0.1 * noise),
        ("Noise 10 dB below the speech", 30, clean + 0.316 * noise),
    ]
    for name, seconds, samples in cases:
        spans = our_spans(samples, seconds)
        kept = frames_within(spans, len(clean))
        edges = np.unique(spans)[:, None]
        inside = ((reference[:, 0] + MARGIN_SECONDS < edges) & (edges < reference[:, 1] - MARGIN_SECONDS)).sum()
        shares = f"{kept[speech].mean():.2%} | {1 - kept[~speech].mean():.0%}"
        print(f"| {name} | {seconds} | {shares} | {inside} of {len(edges)} |")


if __name__ == "__main__":
    main()
