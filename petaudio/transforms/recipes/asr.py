"""Speech and its transcript, as speech recognisers take them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from petaudio.base.checks import options_of, require_flag, require_whole
from petaudio.clips.names import TRANSCRIPT_COLUMNS
from petaudio.storage.urls import PathLike
from petaudio.transforms.recipes.augmentor import augmentor_steps
from petaudio.transforms.recipes.recipe import Recipe
from petaudio.transforms.recipes.text_columns import FindText, text_steps
from petaudio.transforms.steps.kaldi import KaldiFbank
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.normalizing import Normalize
from petaudio.transforms.steps.padding import Pad
from petaudio.transforms.steps.text import PickText
from petaudio.transforms.steps.tokens import Tokenize
from petaudio.transforms.steps.waveforms import Resample


def asr(
    *,
    training: bool,
    audio_root: PathLike | None = None,
    sample_rate: int = 16000,
    normalize: bool = False,
    augmentor: Mapping[str, Any] | None = None,
    text_column: str | Sequence[str] | None = None,
    text_fn: Callable[[str], str] | None = None,
    labels: Sequence[str] | None = None,
    tokenizer: Any = None,
    lowercase: bool = True,
    unknown_id: int | None = None,
    pad_id: int = 0,
    fbank: Mapping[str, Any] | None = None,
) -> Recipe:
    require_flag("normalize", normalize)
    require_whole("pad_id", pad_id)
    tokenized = labels is not None or tokenizer is not None
    pick = PickText(TRANSCRIPT_COLUMNS, missing="error" if tokenized else "empty")
    steps = text_steps(FindText(pick, optional=not tokenized and text_fn is None), text_column, text_fn)
    if tokenized:
        steps.append(Tokenize(labels=labels, tokenizer=tokenizer, lowercase=lowercase, unknown_id=unknown_id))
    steps += [LoadAudio(audio_root=audio_root), Resample(sample_rate), *augmentor_steps(augmentor, training)]
    if normalize:
        steps.append(Normalize())
    steps.append(Pad("audio", lengths="audio_lengths"))
    if tokenized:
        steps.append(Pad("tokens", lengths="token_lengths", value=pad_id))
    outputs = ("audio", "audio_lengths", *(("tokens", "token_lengths") if tokenized else ()), "text")
    if fbank is not None:
        fixed = {"into": "features", "sample_rate": sample_rate}
        features = options_of("fbank", {**fbank, **fixed} if isinstance(fbank, Mapping) else fbank, KaldiFbank)
        assert features
        steps += [features, Pad("features", axis=0, lengths="feature_lengths")]
        outputs += ("features", "feature_lengths")
    return Recipe(tuple(steps), outputs, frozenset({"text"}))
