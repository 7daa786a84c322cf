"""What built-in steps share: getting their input in the form that they need, and a form that runs on a GPU."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from petaudio.audio.arrays import FLOAT32, Arrays, Shapes, filled
from petaudio.errors import AudioError, OptionError
from petaudio.transforms.piece import Piece
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.step import Step

if TYPE_CHECKING:
    from torch import Tensor

# Given a field's name and one row's value, this raises if the step cannot take the value.
Check = Callable[[str, Any], Any]


def require_waveform(field: str, value: Any) -> None:
    if not isinstance(value, np.ndarray) or value.ndim not in (1, 2):
        raise AudioError(
            f"{field!r} is {value!r:.60} and not a waveform; put LoadAudio before this step, or set the step's field "
            "to a waveform's name"
        )


def require_mono(field: str, value: Any) -> None:
    require_waveform(field, value)
    if value.ndim > 1:
        raise AudioError(
            f"{field!r} has an axis of channels, and this step takes mono; set LoadAudio's channels='mean'"
        )


def floats(piece: Piece, field: str, check: Check = require_waveform, axes: int = 1) -> Arrays:
    """Get a field as float32 arrays. Rows with so many `axes` are taken as they are, and others must pass `check`."""
    column = piece.column(field)
    if not isinstance(column, Arrays) or any(len(leading) + 1 != axes for leading in set(column.leading)):
        piece.each(functools.partial(check, field), piece.values(field))
    arrays = piece.arrays(field)
    if arrays.dtype == FLOAT32:
        return arrays
    converted = Arrays.empty(arrays.with_dtype(FLOAT32), piece.scratch)
    for place, row in zip(converted.rows(), arrays.rows(), strict=True):
        place[...] = row
    return converted


def as_floats(field: Field) -> Field:
    """Describe what a step writes that changes only the values of a field."""
    return dataclasses.replace(field, dtype=np.float32)


def require_time_axis(axis: Any) -> None:
    if axis not in (None, 0, -1):
        raise OptionError(f"time_axis={axis!r} must be 0 for [frames, bands], or -1 for [bands, frames]")


def time_axis_of(schema: Schema, field: str, step: Step, given: int | None) -> int:
    """Find a field's time axis: the one `given` as the step's option, or else the field's own."""
    axis = schema[field].time_axis if given is None else given
    if axis is None:
        raise OptionError(f"a function may have transposed {field!r}; give {step.title} time_axis=0 or -1")
    return axis


def sample_rates(audio: Shapes, field: str, step: Step, given: float | None, option: str = "sample_rate") -> Any:
    """Find each row's rate, or None: the one that earlier steps left, which must agree with one that is `given`."""
    if given is None:
        return audio.rates
    other = _other_rate(audio, given)
    if other:
        remedy = f"leave {option} out" + ("" if option == "source_rate" else f", or put Resample({given}) before it")
        raise OptionError(f"{step.title} has {option}={given}, and {field!r} is at {other:g} Hz there; {remedy}")
    return filled(len(audio.lengths), given)


def require_rates(
    audio: Shapes, field: str, step: Step, given: float | None, option: str = "sample_rate"
) -> np.ndarray:
    rates = sample_rates(audio, field, step, given, option)
    if not len(audio.lengths):  # Every row has failed.
        return audio.lengths
    if rates is None:
        raise OptionError(f"the sample rate of {field!r} is not known; give {step.title} a {option}")
    return np.asarray(rates)


def require_rate(audio: Shapes, field: str, step: Step, rate: int) -> None:
    """Refuse audio that is known to have another rate than the one that a step works at."""
    other = _other_rate(audio, rate)
    if other:
        remedy = f"put Resample({rate}) before it"
        if hasattr(step, "sample_rate") and audio.rates is not None and (audio.rates == other).all():
            remedy += ", or give it that sample_rate"
        raise OptionError(f"{step.title} works at {rate} Hz, and {field!r} is at {other:g} Hz there; {remedy}")


def _other_rate(audio: Shapes, rate: float) -> float | None:
    if audio.rates is None or not audio.certain:
        return None
    return min(set(audio.rates.tolist()) - {rate}, default=None)


class DeviceStep(Step):
    """A step that also has a form in torch, for a padded batch. There all features are [bands, frames]."""

    field: str

    def runs_on_device(self, fields: Mapping[str, Field], on_device: Collection[str]) -> bool:
        """Whether that form takes these fields, of which some are `on_device` already."""
        raise NotImplementedError

    @property
    def device_argument_count(self) -> int:
        return 0

    def device_arguments(self, piece: Piece, fields: Mapping[str, Field]) -> tuple[Mapping[str, Shapes], np.ndarray]:
        """Do the host's part: check the rows, and make their random draws.

        `fields` describes what the step writes. Returns the shapes of that, and the arguments as [rows, count].
        """
        raise NotImplementedError

    def run_on_device(self, values: "Tensor", arguments: "Tensor", host_arguments: np.ndarray) -> dict[str, "Tensor"]:
        """Do the device's part on padded `values`. The first of a row's arguments is its output's length."""
        raise NotImplementedError
