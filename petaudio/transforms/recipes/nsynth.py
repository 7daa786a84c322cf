"""The spectra of a recorded note, beside those of the same note synthesised."""

from petaudio.base.checks import require_int, require_positive
from petaudio.clips.nsynth import AUDIO_COLUMN
from petaudio.storage.urls import PathLike
from petaudio.transforms.stages import Recipe
from petaudio.transforms.steps.columns import WholeNumbers
from petaudio.transforms.steps.crops import CropOrPad
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.moving import Resample
from petaudio.transforms.steps.spectral import Spectrogram
from petaudio.transforms.steps.synthesis import SynthesizeNote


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
    """Make the spectra of a recorded note, and those of the same note synthesised from its pitch and velocity.

    The data needs NSynth's columns `note_str`, `pitch` and `velocity`. Audio is mixed to mono and resampled. Spectra
    are those of `librosa.stft`, with 513 bins and 251 frames by default, and the synthesised sound is that of
    `petaudio.synthesize_note`.

    Fields:
        - `spectrogram`: float32 [B, bins, frames], the recording's linear magnitude.
        - `phase`: float32 [B, bins, frames], its phase in radians.
        - `synth_spectrogram`: float32 [B, bins, frames], the synthesised note's linear magnitude.
        - `synth_phase`: float32 [B, bins, frames], its phase in radians.
        - `note_str`: a list of B names.
        - `pitch`: int64 [B], the MIDI pitch.
        - `velocity`: int64 [B], the MIDI velocity.

    Args:
        training: Whether a longer recording is cut at a random place. It is False unless you set it, which keeps the
            start.
        audio_root: The folder or URL where relative file names start, for data that `convert` did not write. None by
            default.
        sample_rate: The rate of both sounds in Hz, 16000 by default.
        seconds: The length of both sounds in seconds, 4 by default. The recording is cut or padded to it.
        n_fft: The length of a frame's FFT in samples, 1024 by default. There are `n_fft // 2 + 1` bins.
        hop_length: The samples from one frame's start to the next, 256 by default.
        win_length: The window's length in samples, at most `n_fft`, which is the default.
        window: The window's name, as `scipy.signal.get_window` takes it. The default is "hann".
        center: Whether the clip gets `n_fft // 2` more samples at each end, so that each frame is centred on its time.
            True by default.
        pad_mode: What those added samples are: "constant" (zeros, the default), "reflect", "edge" or "symmetric".
        held_seconds: The seconds from the synthesised note's start to its release, 3 by default.
        harmonics: How many harmonics of a sawtooth its tone has, 16 by default.
        attack_seconds: The seconds in which its envelope rises to 1, 0.01 by default.
        decay_seconds: The seconds in which that then falls to `sustain`, 0.3 by default.
        sustain: The level at which it stays while the note is held, from 0 to 1. The default is 0.6.
        release_seconds: The seconds in which it falls to 0 after the release, 0.5 by default.
        soundfont: The path of a local .sf2 file, whose preset then plays the note for `held_seconds` with its own
            envelope. That needs `pip install --no-deps tinysoundfont`, whose one dependency is only for playback. The
            font is loaded once for the process, outside the memory budget. None by default.
        preset: The number of the SoundFont's preset, 0 by default.
        bank: The number of the bank that holds that preset, 0 by default.

    Returns:
        The recipe's steps and the names of its fields, of which `make_transform_spec` makes a spec.

    Examples:
        >>> spec = petaudio.make_transform_spec("nsynth", n_fft=512)
        >>> row = spec.apply(audio, 16000, pitch=69, velocity=100)
        >>> row["spectrogram"].shape, row["synth_phase"].shape
        ((257, 251), (257, 251))
    """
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

    note = SynthesizeNote(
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
    )
    if soundfont is None:
        unused = dict.fromkeys(["preset", "bank"], "plays no SoundFont; give it a soundfont")
    else:
        tone = ["harmonics", "attack_seconds", "decay_seconds", "sustain", "release_seconds"]
        unused = dict.fromkeys(tone, "plays the SoundFont's own tone; leave soundfont out")
    return Recipe(
        text=[WholeNumbers(("pitch", "velocity"))],
        load=[LoadAudio(audio_root=audio_root), Resample(sample_rate)],
        fit=[CropOrPad(round(seconds * sample_rate), random=training, keep_transcript=True)],
        features=[spectrogram(""), note, spectrogram("synth_")],
        outputs=("spectrogram", "phase", "synth_spectrogram", "synth_phase", AUDIO_COLUMN, "pitch", "velocity"),
        unused=unused,
    )
