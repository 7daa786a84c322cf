"""The `nsynth` workload as users write it without petaudio's steps. All call the same synthesiser."""

import functools
from pathlib import Path

import numpy as np
import soundfile
import torch

import petaudio

ARRAYS = ("spectrogram", "phase", "synth_spectrogram", "synth_phase")
N_FFT, HOP_LENGTH = 1024, 256


def librosa_features(path: Path, pitch: int, velocity: int) -> dict:
    import librosa

    audio, _ = librosa.load(path, sr=16000)
    features = {}
    for prefix, signal in (("", audio), ("synth_", petaudio.synthesize_note(pitch, velocity))):
        spectrum = librosa.stft(signal, n_fft=N_FFT, hop_length=HOP_LENGTH)
        features[f"{prefix}spectrogram"], features[f"{prefix}phase"] = np.abs(spectrum), np.angle(spectrum)
    return features


_WINDOW = torch.hann_window(N_FFT)


def torch_features(path: Path, pitch: int, velocity: int) -> dict:
    audio, _ = soundfile.read(path, dtype="float32")
    features = {}
    for prefix, signal in (("", audio), ("synth_", petaudio.synthesize_note(pitch, velocity))):
        spectrum = torch.stft(
            torch.from_numpy(signal), N_FFT, HOP_LENGTH, window=_WINDOW, pad_mode="constant", return_complex=True
        )
        features[f"{prefix}spectrogram"], features[f"{prefix}phase"] = spectrum.abs(), spectrum.angle()
    return features


def librosa_spec(audio_root: Path, spec_class: type = petaudio.TransformSpec) -> object:
    """A Petastorm user's own spec."""
    edits = [(name, np.float32, (513, 251), False) for name in ARRAYS]
    return spec_class(
        functools.partial(_add_features, audio_root), edits, selected_fields=[*ARRAYS, "pitch", "velocity"]
    )


def _add_features(audio_root: Path, frame):
    rows = [librosa_features(audio_root / f"{row.note_str}.wav", row.pitch, row.velocity) for row in frame.itertuples()]
    for name in ARRAYS:
        frame[name] = [np.ascontiguousarray(row[name]) for row in rows]
    return frame[[*ARRAYS, "pitch", "velocity"]]


class Notes(torch.utils.data.Dataset):
    def __init__(self, records: list[dict], audio_root: Path, features) -> None:
        self.records, self.audio_root, self.features = records, audio_root, features

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, number: int) -> dict:
        row = {key: self.records[number][key] for key in ("note_str", "pitch", "velocity")}
        return self.features(self.audio_root / f"{row['note_str']}.wav", row["pitch"], row["velocity"]) | row


def worst_errors(magnitude, phase, reference_magnitude, reference_phase) -> tuple[float, float]:
    """The error of magnitude as a share of the peak, and of phase in radians where magnitude is over 1e-3 of it."""
    peak = reference_magnitude.max()
    turn = np.asarray(phase, float) - reference_phase
    audible = reference_magnitude > 1e-3 * peak
    phase_error = np.abs((turn + np.pi) % (2 * np.pi) - np.pi)[audible].max(initial=0)
    return float(np.abs(np.asarray(magnitude) - reference_magnitude).max() / (peak or 1)), float(phase_error)
