"""A fixed length of audio and its caption, for contrastive training."""

from collections.abc import Callable, Sequence

from petaudio.base.checks import require_flag
from petaudio.storage.urls import PathLike
from petaudio.transforms.recipes.recipe import Recipe
from petaudio.transforms.recipes.text_columns import CAPTION_COLUMNS, FindText, text_steps
from petaudio.transforms.steps.columns import DropEmpty
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.text import PickText
from petaudio.transforms.steps.waveforms import CropOrPad, Resample


def clap(
    *,
    training: bool,
    audio_root: PathLike | None = None,
    sample_rate: int = 48000,
    samples: int = 10000,
    text_column: str | Sequence[str] | None = None,
    text_fn: Callable[[str], str] | None = None,
    all_captions: bool = False,
) -> Recipe:
    require_flag("all_captions", all_captions)
    choose = "all" if all_captions else "random" if training else "first"
    steps = (
        *text_steps(FindText(PickText(CAPTION_COLUMNS, choose=choose, missing="drop")), text_column, text_fn),
        LoadAudio(audio_root=audio_root),
        Resample(sample_rate),
        CropOrPad(samples, random=training, lengths="audio_lengths"),
        DropEmpty("audio_lengths"),
    )
    return Recipe(steps, ("audio", "audio_lengths", "text"))
