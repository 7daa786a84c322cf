"""Getting a step's input from a piece, in the form that the step needs. A row that lacks that form fails."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from petaudio.audio.arrays import FLOAT32, Arrays, Shapes
from petaudio.errors import AudioError, OptionError, TransformError
from petaudio.transforms.fields import Field, Fields
from petaudio.transforms.piece import Piece
from petaudio.transforms.steps.base import BuiltinStep, Known
from petaudio.transforms.work import NeedsValuesError

# Given a field's name and one row's value, returns the value or raises.
Check = Callable[[str, Any], np.ndarray]


def require_sequence(field: str, value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray) or not value.ndim:
        raise TransformError(
            f"{field!r} is {value!r:.60} and not an array of numbers; put the step that makes one, "
            "such as LoadAudio or Tokenize, before this step"
        )
    return value


def require_waveform(field: str, value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray) or value.ndim not in (1, 2):
        raise AudioError(
            f"{field!r} is {value!r:.60} and not a waveform; put LoadAudio before this step, or set the step's field "
            "to a waveform's name"
        )
    return value


def require_mono(field: str, value: Any) -> np.ndarray:
    if require_waveform(field, value).ndim > 1:
        raise AudioError(
            f"{field!r} has an axis of channels, and this step takes mono; set LoadAudio's channels='mean'"
        )
    return np.asarray(value)


def require_time_axis(axis: Any) -> None:
    if axis not in (None, 0, -1):
        raise OptionError(f"time_axis={axis!r} must be 0 for [frames, bands], or -1 for [bands, frames]")


def floats(piece: Piece, field: str, check: Check = require_waveform) -> Arrays:
    """Get a field as float32 arrays. `check` may look only at the number of a value's axes."""
    column = piece.columns.get(field)
    if isinstance(column, Arrays) and column.dtype == FLOAT32 and _passes(check, frozenset(map(len, column.leading))):
        return column
    if piece.work:
        raise NeedsValuesError
    rows = piece.each(functools.partial(check, field), piece.values(field))
    shapes, column = Shapes.of(rows), piece.column(field)
    if isinstance(column, Arrays):
        shapes.rates, shapes.certain = column.rates, column.certain
    else:
        shapes.rates, shapes.certain = piece.rates.get(field) if rows else shapes.lengths, False
    arrays = Arrays.empty(shapes, piece.scratch)
    for place, row in zip(arrays.rows(), rows, strict=True):
        place[...] = row
    return arrays


@functools.cache
def _passes(check: Check, leading_axes: frozenset[int]) -> bool:
    try:
        return all(check("", np.empty((0,) * (axes + 1))) is not None for axes in leading_axes)
    except (AudioError, TransformError):
        return False


def sample_rates(audio: Shapes, field: str, step: BuiltinStep, option: str, given: int | None) -> np.ndarray | None:
    """Find each row's rate: the one that earlier steps left, which must agree with one `given` as the step's option."""
    if given is None:
        return audio.rates
    if audio.rates is not None and audio.certain and (others := set(audio.rates.tolist()) - {given}):
        remedy = f"leave {option} out" + ("" if option == "source_rate" else f", or put Resample({given}) before it")
        raise OptionError(f"{step.title} has {option}={given}, and {field!r} is at {min(others)} Hz there; {remedy}")
    return 0 * audio.lengths + given


def require_rate(audio: Shapes, field: str, step: BuiltinStep, rate: int) -> None:
    """Refuse audio that is known to have another rate than the one that a step works at."""
    if audio.rates is not None and audio.certain and (others := set(audio.rates.tolist()) - {rate}):
        can_follow = hasattr(step, "sample_rate") and len(set(audio.rates.tolist())) == 1
        raise OptionError(
            f"{step.title} works at {rate} Hz, and {field!r} is at {min(others)} Hz there; "
            f"put Resample({rate}) before it" + ", or give it that sample_rate" * can_follow
        )


def require_rates(audio: Shapes, field: str, step: BuiltinStep, option: str, given: int | None) -> np.ndarray:
    if (rates := sample_rates(audio, field, step, option, given)) is None:
        raise OptionError(f"the sample rate of {field!r} is not known; give {step.title} a {option}")
    return rates


def leading_axes(fields: Fields, field: str) -> tuple[int | None, ...]:
    """Give the described axes of a field but the last: for a waveform, its channels if it has that axis."""
    return (fields[field].shape or ())[:-1] if field in fields else ()


def fixed_length(fields: Fields, field: str) -> int | None:
    return (fields[field].shape or (None,))[-1] if field in fields else None


def same_shape(fields: Fields, field: str) -> dict[str, Field]:
    """Describe what a step writes that changes only the values of `field`."""
    return {field: Field(np.float32, fields[field].shape if field in fields else None)}


def same_lengths(known: Known, field: str) -> dict[str, Shapes]:
    """Give the output shapes of such a step."""
    return {field: shapes.with_lengths(shapes.lengths)} if isinstance(shapes := known.get(field), Shapes) else {}
