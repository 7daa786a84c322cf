"""Text and mel targets, in the form that Tacotron 2 is trained on."""

import string
from collections.abc import Callable, Sequence
from typing import Any

from petaudio.base.checks import require_flag, require_int, require_whole
from petaudio.clips.names import TRANSCRIPT_COLUMNS
from petaudio.storage.urls import PathLike
from petaudio.transforms.recipes.recipe import Recipe
from petaudio.transforms.recipes.text_columns import FindText, text_steps
from petaudio.transforms.steps.features import LogMel
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.padding import GateTargets, Pad
from petaudio.transforms.steps.text import PickText
from petaudio.transforms.steps.tokens import Tokenize
from petaudio.transforms.steps.waveforms import Resample

# Models are trained on these ids, so nothing may move.
ENGLISH_SYMBOLS = ("<pad>", *"-!'(),.:;? ", *string.ascii_uppercase, *string.ascii_lowercase)


def tacotron(
    *,
    training: bool,
    audio_root: PathLike | None = None,
    sample_rate: int = 22050,
    n_fft: int = 1024,
    hop_length: int = 256,
    win_length: int | None = None,
    window: str = "hann",
    center: bool = True,
    pad_mode: str = "reflect",
    n_mels: int = 80,
    fmin: float = 0.0,
    fmax: float | None = 8000.0,
    power: float = 1.0,
    floor: float = 1e-5,
    mel_pad_value: float = 0.0,
    frames_per_step: int = 1,
    stft: bool = False,
    text_column: str | Sequence[str] | None = None,
    text_fn: Callable[[str], str] | None = None,
    labels: Sequence[str] | None = None,
    tokenizer: Any = None,
    lowercase: bool = True,
    unknown_id: int | None = None,
    pad_id: int = 0,
) -> Recipe:
    require_int("frames_per_step", frames_per_step)
    require_whole("pad_id", pad_id)
    require_flag("stft", stft)
    if labels is None and tokenizer is None:
        labels = ENGLISH_SYMBOLS
    steps = (
        *text_steps(FindText(PickText(TRANSCRIPT_COLUMNS), preferred=("normalized_text",)), text_column, text_fn),
        Tokenize(labels=labels, tokenizer=tokenizer, into="text_padded", lowercase=lowercase, unknown_id=unknown_id),
        LoadAudio(audio_root=audio_root),
        Resample(sample_rate),
        LogMel(
            into="mel_padded",
            magnitude="stft" if stft else None,
            n_fft=n_fft,
            hop_length=hop_length,
            win_length=win_length,
            window=window,
            center=center,
            pad_mode=pad_mode,
            n_mels=n_mels,
            fmin=fmin,
            fmax=fmax,
            power=power,
            floor=floor,
        ),
        GateTargets(field="mel_padded", into="gate_padded"),
        Pad("text_padded", lengths="input_lengths", value=pad_id, longest_first=True),
        Pad("mel_padded", lengths="output_lengths", value=mel_pad_value, multiple=frames_per_step),
        Pad("gate_padded", value=1, multiple=frames_per_step),
        *([Pad("stft", multiple=frames_per_step)] if stft else []),
    )
    outputs = ("text_padded", "input_lengths", "mel_padded", "gate_padded", "output_lengths")
    return Recipe(steps, (*outputs, "stft") if stft else outputs)
