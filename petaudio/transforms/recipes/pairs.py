"""Several recordings of one row, cut at the same place, for enhancement, separation and voice conversion."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from petaudio.base.checks import require_int, require_names, require_number, require_positive
from petaudio.dataset.columns import other_audio_columns
from petaudio.errors import OptionError
from petaudio.storage.urls import PathLike
from petaudio.transforms.fields import Inputs
from petaudio.transforms.recipes.recipe import Recipe
from petaudio.transforms.steps.base import BuiltinStep
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.padding import Pad
from petaudio.transforms.steps.pairs import CropTogether
from petaudio.transforms.steps.waveforms import Resample

_REMEDY = "convert with audio_column=['noisy', 'clean'], or give the recipe columns="


@dataclass(frozen=True, kw_only=True)
class LoadEveryColumn(LoadAudio):
    """A stand-in for the steps that `build` makes, once a dataset has told its audio columns."""

    build: Callable[[Sequence[str]], Recipe]

    def expanded(self, inputs: Inputs) -> tuple[Sequence[BuiltinStep], Sequence[str]]:
        if not (inputs.audio_column and (others := other_audio_columns(inputs.names))):
            raise OptionError(f"the recipe 'pairs' needs several audio columns, and the rows have fewer; {_REMEDY}")
        return self.build([inputs.audio_column, *others])[:2]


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
    samples = None if seconds is None else max(1, round(seconds * sample_rate))
    crop = functools.partial(CropTogether, samples=samples, random=training, tolerance_seconds=tolerance_seconds)
    build = functools.partial(_steps, crop, sample_rate, audio_root, channels)
    if columns is None:
        return Recipe((LoadEveryColumn(audio_root=audio_root, channels=channels, build=build),), ())
    if len(set(columns := require_names("columns", columns))) < max(2, len(columns)):
        raise OptionError(f"columns={list(columns)} must name two or more different audio columns")
    return build(columns)


def _steps(
    crop: Callable[..., CropTogether], rate: int, root: PathLike | None, channels: str | int, columns: Sequence[str]
) -> Recipe:
    steps: list[BuiltinStep] = []
    for name in columns:
        steps += [LoadAudio(field=name, column=name, audio_root=root, channels=channels), Resample(rate, field=name)]
    steps.append(together := crop(tuple(columns), rate))
    return Recipe((*steps, *(Pad(name) for name in columns if together.samples is None)), (*columns, "lengths"))
