"""Several recordings of one row, cut at the same place, for enhancement, separation and voice conversion."""

import functools
from collections.abc import Sequence
from typing import Any

from petaudio.base.checks import require_int, require_names, require_number, require_positive
from petaudio.errors import OptionError
from petaudio.storage.urls import PathLike
from petaudio.transforms.stages import Recipe
from petaudio.transforms.steps.crops import Align, CropOrPad
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.moving import Resample
from petaudio.transforms.steps.padding import Pad


def pairs(
    *,
    training: bool,
    audio_root: PathLike | None = None,
    columns: Sequence[str] | None = None,
    sample_rate: int = 16000,
    seconds: float | None = None,
    channels: str | int = "mean",
    tolerance_seconds: float = 0.01,
) -> Recipe:
    """Load several recordings of each row, cut at the same place, for enhancement, separation and voice conversion.

    Convert the data with a list of audio columns, such as `audio_column=["noisy", "clean"]`. Filters and buckets go by
    the length of the first.

    Fields:
        - `<column>`: float32 [B, samples], padded with 0. There is one for each audio column, with its name.
        - `lengths`: int64 [B], the samples that are not padding, which are the same in all of a row's recordings.

    Args:
        training: Whether `seconds` cuts at a random place. It is False unless you set it, which keeps the start.
        audio_root: The folder or URL where relative file names start, for data that `convert` did not write. None by
            default.
        columns: The audio columns to load, two or more. By default they are all of the dataset's. Plain Parquet and
            Petastorm's readers need them listed.
        sample_rate: The rate that audio is brought to, in Hz. The default is 16000.
        seconds: The length in seconds that every recording is cut or padded to. By default rows keep their lengths.
        channels: "mean", the default, mixes to mono, and a number from 0 takes that channel. "keep" and "stereo" give
            [B, channels, samples], as the step `LoadAudio` describes.
        tolerance_seconds: The seconds by which a row's recordings may differ in length, 0.01 by default. Within that
            they are trimmed to the shortest, and beyond it the row is an error.

    Returns:
        The recipe's steps and the names of its fields, of which `make_transform_spec` makes a spec.

    Examples:
        >>> spec = petaudio.make_transform_spec("pairs", columns=["noisy", "clean"], seconds=0.5)
        >>> row = spec.apply(audio + 0.01, 16000, clean=audio)
        >>> row["noisy"].shape, row["clean"].shape, int(row["lengths"])
        ((8000,), (8000,), 8000)
    """
    require_int("sample_rate", sample_rate)
    require_number("tolerance_seconds", tolerance_seconds)
    if seconds is not None:
        require_positive("seconds", seconds)
    if columns is None:
        for_columns = functools.partial(
            _for_columns,
            training=training,
            audio_root=audio_root,
            sample_rate=sample_rate,
            seconds=seconds,
            channels=channels,
            tolerance_seconds=tolerance_seconds,
        )
        return Recipe(load=[LoadAudio(audio_root=audio_root, channels=channels)], for_columns=for_columns)
    names = require_names("columns", columns)
    if len(set(names)) < max(2, len(names)):
        raise OptionError(f"columns={list(names)} must name two or more different audio columns")
    loads = [LoadAudio(field=name, column=name, audio_root=audio_root, channels=channels) for name in names]
    load = [*loads, Resample(sample_rate, field=names), Align(names, sample_rate, tolerance_seconds)]
    if seconds is None:
        pads = [Pad(names[0], lengths="lengths"), *(Pad(name) for name in names[1:])]
        return Recipe(load=load, features=pads, outputs=(*names, "lengths"))
    samples = max(1, round(seconds * sample_rate))
    crop = CropOrPad(samples, field=names, random=training, lengths="lengths", keep_transcript=True)
    return Recipe(load=load, fit=[crop], outputs=(*names, "lengths"))


def _for_columns(columns: Sequence[str], **options: Any) -> Recipe:
    if len(columns) < 2:
        raise OptionError(
            "the recipe 'pairs' needs several audio columns, and the rows have fewer; convert with "
            "audio_column=['noisy', 'clean'], or give the recipe columns="
        )
    return pairs(columns=columns, **options)
