"""A clip and its class, with or without features."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from petaudio.base.checks import require_choice, require_flag, require_int, require_positive
from petaudio.errors import OptionError
from petaudio.storage.urls import PathLike
from petaudio.transforms.recipes.augmentor import augmentor_steps
from petaudio.transforms.stages import Recipe
from petaudio.transforms.step import Step
from petaudio.transforms.steps.augmentation import SpecAugment
from petaudio.transforms.steps.crops import CropOrPad
from petaudio.transforms.steps.features import MFCC, LogMel
from petaudio.transforms.steps.labels import EncodeLabel
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.moving import Resample
from petaudio.transforms.steps.normalizing import Normalize
from petaudio.transforms.steps.padding import Pad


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
    """Load a clip and its class, with or without log-mel or MFCC features.

    Audio is mixed to mono and resampled. The options from `n_fft` on need `features`, and mean what they do in
    librosa.

    Fields:
        - `audio`: float32 [B, samples], padded with 0.
        - `audio_lengths`: int64 [B], the samples that are not padding.
        - `label`: int64 [B]. With lists of classes or `label_separator`, multi-hot float32 [B, classes].
        - `features`: float32 [B, n_mels or n_mfcc, frames], padded with 0. Only with `features`.
        - `feature_lengths`: int64 [B], each clip's own frames. Only with `features`.

    Args:
        training: Whether `augmentor` and `spec_augment` act, and `seconds` cuts at a random place. It is False unless
            you set it.
        audio_root: The folder or URL where relative file names start, for data that `convert` did not write. None by
            default.
        sample_rate: The rate that audio is brought to, in Hz. The default is 16000.
        seconds: The length in seconds that each clip is cut or padded to; features then cover the padding too. By
            default clips keep their lengths.
        augmentor: The `augmentor` section of a NeMo config, which acts only in training; the recipe `asr` lists its
            keys. None by default.
        label_column: The column of classes, "label" by default.
        labels: All classes, in the order of their ids; any other is an error of its row. The values 3, 3.0 and "3" are
            the same class. By default the column must hold whole numbers, which are the ids. Multi-hot targets need
            this list.
        label_separator: The text between a row's several classes, such as "," for AudioSet's. By default a text is one
            class.
        features: "log_mel" for the natural logarithm of the mel spectrogram, or "mfcc". By default there are none.
        normalize: Whether each band of a clip's features gets zero mean and unit variance, or without features, the
            whole clip. False by default.
        spec_augment: A dict of options of the step `SpecAugment`, or `{}` for its defaults, to mask the features in
            training. None by default.
        n_fft: The length of a frame's FFT in samples, 512 by default.
        hop_length: The samples from one frame's start to the next, 160 by default.
        win_length: The window's length in samples, at most `n_fft`, which is the default.
        window: The window's name, as `scipy.signal.get_window` takes it. The default is "hann".
        center: Whether the clip gets `n_fft // 2` more samples at each end, so that each frame is centred on its time.
            True by default.
        pad_mode: What those added samples are: "constant" (zeros, the default), "reflect", "edge" or "symmetric".
        n_mels: The number of mel bands, 64 by default.
        fmin: The lower edge of the lowest band in Hz, 0 by default.
        fmax: The upper edge of the highest band in Hz. By default it is half the sample rate.
        power: The exponent of the magnitude: 2, the default, for power, or 1 for amplitude.
        floor: For "log_mel", the least value whose logarithm is taken. The default is 1e-10.
        n_mfcc: For "mfcc", the number of coefficients, 20 by default.
        top_db: For "mfcc", the decibels below the peak to which quieter bands are raised, 80 by default. None raises
            none.

    Returns:
        The recipe's steps and the names of its fields, of which `make_transform_spec` makes a spec.

    Examples:
        >>> spec = petaudio.make_transform_spec("classification", labels=["cat", "dog"], seconds=2, features="log_mel")
        >>> row = spec.apply(audio, 16000, label="dog")
        >>> int(row["label"]), row["features"].shape
        (1, (64, 201))
    """
    require_int("sample_rate", sample_rate)
    require_flag("normalize", normalize)
    fit: list[Step] = []
    if normalize and features is None:
        fit.append(Normalize())
    if seconds is not None:
        require_positive("seconds", seconds)
        samples = max(1, round(seconds * sample_rate))
        fit.append(CropOrPad(samples, random=training, lengths="audio_lengths", keep_transcript=True))
    mel: dict[str, Any] = {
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
    last: list[Step] = []
    outputs = ["audio", "audio_lengths", "label"]
    if features is None:
        options = [*mel, "floor", "n_mfcc", "top_db", "spec_augment"]
        unused = dict.fromkeys(options, "makes no features; set features='log_mel' or 'mfcc'")
    else:
        require_choice("features", features, ("log_mel", "mfcc"))
        if features == "log_mel":
            last.append(LogMel(into="features", floor=floor, **mel))
            unused = dict.fromkeys(["n_mfcc", "top_db"], "makes no cepstrum; set features='mfcc'")
        else:
            last.append(MFCC(into="features", n_mfcc=n_mfcc, top_db=top_db, **mel))
            unused = {"floor": "limits a cepstrum by top_db; set that"}
        if normalize:
            last.append(Normalize(field="features", method="per_band"))
        last += [*_masks(spec_augment, training), Pad("features", lengths="feature_lengths")]
        outputs += ["features", "feature_lengths"]
    if seconds is None:
        last.append(Pad("audio", lengths="audio_lengths"))
    return Recipe(
        text=[EncodeLabel(labels=labels, field=label_column, separator=label_separator)],
        load=[LoadAudio(audio_root=audio_root), Resample(sample_rate)],
        augment=augmentor_steps(augmentor, training),
        fit=fit,
        features=last,
        outputs=tuple(outputs),
        unused=unused,
    )


def _masks(options: Mapping[str, Any] | None, training: bool) -> list[Step]:
    if options is None:
        return []
    if not isinstance(options, Mapping):
        raise OptionError(
            f"spec_augment={options!r:.60} must be a dict of SpecAugment's options; {{}} for its defaults"
        )
    keys = [each.name for each in dataclasses.fields(SpecAugment) if each.name not in ("field", "time_axis")]
    for key in options:
        require_choice("spec_augment", key, keys)
    step = SpecAugment(field="features", **options)
    return [step] if training else []
