"""A clip and its class, with or without features."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from petaudio.base.checks import require_choice, require_flag, require_int, require_positive
from petaudio.errors import OptionError
from petaudio.storage.urls import PathLike
from petaudio.transforms.recipes.augmentor import augmentor_steps
from petaudio.transforms.recipes.recipe import Recipe
from petaudio.transforms.steps.augmentation import SpecAugment
from petaudio.transforms.steps.base import BuiltinStep
from petaudio.transforms.steps.features import MFCC, LogMel
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.normalizing import Normalize
from petaudio.transforms.steps.padding import Pad
from petaudio.transforms.steps.tokens import EncodeLabel
from petaudio.transforms.steps.waveforms import CropOrPad, Resample


def classification(
    *,
    training: bool,
    audio_root: PathLike | None = None,
    sample_rate: int = 16000,
    seconds: float | None = None,
    augmentor: Mapping[str, Any] | None = None,
    label_column: str = "label",
    labels: Sequence[Any] | None = None,
    label_separator: str | None = None,
    features: str | None = None,
    normalize: bool = False,
    spec_augment: Mapping[str, Any] | None = None,
    n_fft: int = 512,
    hop_length: int = 160,
    win_length: int | None = None,
    window: str = "hann",
    center: bool = True,
    pad_mode: str = "constant",
    n_mels: int = 64,
    fmin: float = 0.0,
    fmax: float | None = None,
    power: float = 2.0,
    floor: float = 1e-10,
    n_mfcc: int = 20,
    top_db: float | None = 80.0,
) -> Recipe:
    require_int("sample_rate", sample_rate)
    require_flag("normalize", normalize)
    steps: list[BuiltinStep] = [
        EncodeLabel(labels=labels, field=label_column, separator=label_separator),
        LoadAudio(audio_root=audio_root),
        Resample(sample_rate),
        *augmentor_steps(augmentor, training),
    ]
    if normalize and features is None:  # Before any padding, which must stay 0.
        steps.append(Normalize())
    if seconds is not None:
        require_positive("seconds", seconds)
        steps.append(CropOrPad(max(1, round(seconds * sample_rate)), random=training, lengths="audio_lengths"))
    outputs: tuple[str, ...] = ("audio", "audio_lengths", "label")
    if features is None:
        if spec_augment is not None:
            raise OptionError("spec_augment masks features, and there are none; set features='log_mel' or 'mfcc'")
    else:
        require_choice("features", features, ("log_mel", "mfcc"))
        mel: dict[str, Any] = {
            "into": "features",
            "n_fft": n_fft,
            "hop_length": hop_length,
            "win_length": win_length,
            "window": window,
            "center": center,
            "pad_mode": pad_mode,
            "n_mels": n_mels,
            "fmin": fmin,
            "fmax": fmax,
            "power": power,
        }
        steps.append(LogMel(floor=floor, **mel) if features == "log_mel" else MFCC(n_mfcc=n_mfcc, top_db=top_db, **mel))
        steps += [Normalize(field="features", method="per_band")] if normalize else []
        steps += [*_masks(spec_augment, training), Pad("features", lengths="feature_lengths")]
        outputs += ("features", "feature_lengths")
    if seconds is None:
        steps.append(Pad("audio", lengths="audio_lengths"))
    return Recipe(tuple(steps), outputs)


def _masks(options: Mapping[str, Any] | None, training: bool) -> list[BuiltinStep]:
    if options is None:
        return []
    if not isinstance(options, Mapping):
        raise OptionError(
            f"spec_augment={options!r:.60} must be a dict of SpecAugment's options; {{}} for its defaults"
        )
    for key in options:
        require_choice("spec_augment", key, (each.name for each in dataclasses.fields(SpecAugment)[1:-1]))
    step = SpecAugment(field="features", **options)
    return [step] if training else []
