"""Generated notes in NSynth's layout: `examples.json` and `audio/<note_str>.wav`."""

import json
import os
from pathlib import Path

import numpy as np
import soundfile

import petaudio

FAMILIES = ("bass", "brass", "flute", "guitar", "keyboard", "mallet", "organ", "reed")
VELOCITIES = (25, 50, 75, 100, 127)


def write_notes(folder: Path, count: int, *, distinct: int | None = None) -> Path:
    """Return the path of `examples.json`. Past `distinct` notes, files are hard links to earlier ones."""
    examples, audio = folder / "examples.json", folder / "audio"
    if examples.exists() and len(json.loads(examples.read_text())) == count:
        return examples
    audio.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    records: list[dict] = []
    for number in range(count):
        original = records[number % distinct] if distinct and number >= distinct else None
        family = original["instrument_family"] if original else int(random.integers(len(FAMILIES)))
        pitch = original["pitch"] if original else int(random.integers(24, 85))
        velocity = original["velocity"] if original else int(random.choice(VELOCITIES))
        instrument = f"{FAMILIES[family]}_synthetic_{number:05}"
        name = f"{instrument}-{pitch:03}-{velocity:03}"
        path = audio / f"{name}.wav"
        path.unlink(missing_ok=True)
        if original:
            os.link(audio / f"{original['note_str']}.wav", path)
        else:
            note = petaudio.synthesize_note(pitch, velocity, harmonics=2 + 3 * family, sustain=0.1 + 0.1 * family)
            soundfile.write(path, note + 1e-3 * random.standard_normal(len(note), np.float32), 16000, "PCM_16")
        records.append(
            {
                "note": number,
                "note_str": name,
                "pitch": pitch,
                "velocity": velocity,
                "sample_rate": 16000,
                "instrument": number,
                "instrument_str": instrument,
                "instrument_family": family,
                "instrument_family_str": FAMILIES[family],
                "instrument_source": 2,
                "instrument_source_str": "synthetic",
                "qualities": [int(family % 2), *[0] * 9],
                "qualities_str": ["bright"] if family % 2 else [],
            }
        )
    examples.write_text(json.dumps({record["note_str"]: record for record in records}, indent=2))
    return examples
