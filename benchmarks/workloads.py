"""The `nsynth` workload as a Petastorm user writes it, and how far spectra are from librosa's."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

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


def librosa_spec(audio_root: Path, spec_class: type = petaudio.TransformSpec, keep: Sequence[str] = ()) -> object:
    """A Petastorm user's own spec."""
    edits = [(name, np.float32, (513, 251), False) for name in ARRAYS]
    fields = [*ARRAYS, "pitch", "velocity", *keep]
    return spec_class(functools.partial(_add_features, audio_root, fields), edits, selected_fields=fields)


def _add_features(audio_root: Path, fields: list[str], frame):
    rows = [librosa_features(audio_root / f"{row.note_str}.wav", row.pitch, row.velocity) for row in frame.itertuples()]
    for name in ARRAYS:
        frame[name] = [np.ascontiguousarray(row[name]) for row in rows]
    return frame[fields]


def worst_errors(magnitude, phase, reference_magnitude, reference_phase) -> tuple[float, float]:
    """The error of magnitude as a share of the peak, and of phase in radians where magnitude is over 1e-3 of it."""
    peak = reference_magnitude.max()
    turn = np.asarray(phase, float) - reference_phase
    audible = reference_magnitude > 1e-3 * peak
    phase_error = np.abs((turn + np.pi) % (2 * np.pi) - np.pi)[audible].max(initial=0)
    return float(np.abs(np.asarray(magnitude) - reference_magnitude).max() / (peak or 1)), float(phase_error)
