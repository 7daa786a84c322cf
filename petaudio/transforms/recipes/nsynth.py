"""The spectra of a recorded note, beside those of the same note synthesised."""

from petaudio.base.checks import require_int, require_positive
from petaudio.clips.nsynth import AUDIO_COLUMN
from petaudio.storage.urls import PathLike
from petaudio.transforms.recipes.recipe import Recipe
from petaudio.transforms.steps.columns import WholeNumbers
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.spectral import Spectrogram
from petaudio.transforms.steps.waveforms import CropOrPad, Resample, SynthesizeNote


def nsynth(
    *,
    training: bool,
    audio_root: PathLike | None = None,
    sample_rate: int = 16000,
    seconds: float = 4.0,
    n_fft: int = 1024,
    hop_length: int = 256,
    win_length: int | None = None,
    window: str = "hann",
    center: bool = True,
    pad_mode: str = "constant",
    held_seconds: float = 3.0,
    harmonics: int = 16,
    attack_seconds: float = 0.01,
    decay_seconds: float = 0.3,
    sustain: float = 0.6,
    release_seconds: float = 0.5,
    soundfont: PathLike | None = None,
    preset: int = 0,
    bank: int = 0,
) -> Recipe:
    require_int("sample_rate", sample_rate)
    require_positive("seconds", seconds)

    def spectrogram(prefix: str) -> Spectrogram:
        return Spectrogram(
            field=f"{prefix}audio",
            magnitude=f"{prefix}spectrogram",
            phase=f"{prefix}phase",
            n_fft=n_fft,
            hop_length=hop_length,
            win_length=win_length,
            window=window,
            center=center,
            pad_mode=pad_mode,
        )

    steps = (
        WholeNumbers(("pitch", "velocity")),
        LoadAudio(audio_root=audio_root),
        Resample(sample_rate),
        CropOrPad(round(seconds * sample_rate), random=training),
        spectrogram(""),
        SynthesizeNote(
            sample_rate=sample_rate,
            seconds=seconds,
            held_seconds=held_seconds,
            harmonics=harmonics,
            attack_seconds=attack_seconds,
            decay_seconds=decay_seconds,
            sustain=sustain,
            release_seconds=release_seconds,
            soundfont=soundfont,
            preset=preset,
            bank=bank,
        ),
        spectrogram("synth_"),
    )
    return Recipe(
        steps, ("spectrogram", "phase", "synth_spectrogram", "synth_phase", AUDIO_COLUMN, "pitch", "velocity")
    )
