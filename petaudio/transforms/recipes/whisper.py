"""Speech and its transcript, as Hugging Face's Whisper models take them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from petaudio.base.checks import require_flag, require_int
from petaudio.clips.names import TRANSCRIPT_COLUMNS
from petaudio.errors import OptionError
from petaudio.storage.urls import PathLike
from petaudio.transforms.recipes.augmentor import augmentor_steps
from petaudio.transforms.recipes.recipe import Recipe
from petaudio.transforms.recipes.text_columns import FindText, text_steps
from petaudio.transforms.steps.base import BuiltinStep
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.padding import Pad
from petaudio.transforms.steps.text import PickText
from petaudio.transforms.steps.waveforms import Resample
from petaudio.transforms.steps.whisper import SAMPLE_RATE, WhisperFeatures, WhisperLabels, WhisperMask

_IGNORED_BY_THE_LOSS = -100


def whisper(
    *,
    training: bool,
    audio_root: PathLike | None = None,
    tokenizer: Any = None,
    language: str | None = None,
    task: str | None = None,
    n_mels: int | None = None,
    max_label_tokens: int = 448,
    attention_mask: bool = False,
    augmentor: Mapping[str, Any] | None = None,
    text_column: str | Sequence[str] | None = None,
    text_fn: Callable[[str], str] | None = None,
) -> Recipe:
    require_int("max_label_tokens", max_label_tokens)
    require_flag("attention_mask", attention_mask)
    if isinstance(tokenizer, str):
        tokenizer = _processor(tokenizer, language, task)
    elif language or task:
        raise OptionError(
            "language and task go with a model's name as tokenizer; set them on a tokenizer that you load"
        )
    if n_mels is None:
        n_mels = getattr(getattr(tokenizer, "feature_extractor", None), "feature_size", 80)
    steps: list[BuiltinStep] = []
    if tokenizer is not None:
        steps += text_steps(FindText(PickText(TRANSCRIPT_COLUMNS)), text_column, text_fn)
        tokenizer = tokenizer.tokenizer if hasattr(tokenizer, "feature_extractor") else tokenizer
        steps.append(WhisperLabels(tokenizer=tokenizer, into="labels", most_tokens=max_label_tokens))
    steps += [LoadAudio(audio_root=audio_root), Resample(SAMPLE_RATE), *augmentor_steps(augmentor, training)]
    steps += [WhisperFeatures(n_mels=n_mels), *[WhisperMask()] * attention_mask]
    steps += [Pad("labels", value=_IGNORED_BY_THE_LOSS)] * (tokenizer is not None)
    outputs = ("input_features", *["attention_mask"] * attention_mask, *["labels"] * (tokenizer is not None))
    return Recipe(tuple(steps), outputs)


def _processor(name: str, language: str | None, task: str | None) -> Any:
    try:
        from transformers import WhisperProcessor

        return WhisperProcessor.from_pretrained(name, language=language, task=task)
    except (ImportError, OSError, ValueError) as error:
        raise OptionError(
            f"tokenizer={name!r} cannot be loaded ({error}); give a Whisper model's name or folder, and install the "
            "extra [transformers]"
        ) from error
