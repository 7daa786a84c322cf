"""Random changes for training that leave a field's times as they are."""

import math
import numbers
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from petaudio.audio.arrays import FLOAT32, Arrays, Shapes
from petaudio.base.checks import require_int, require_number, require_probability, require_range
from petaudio.errors import TransformError
from petaudio.transforms.draws import between, is_chosen, whole_numbers
from petaudio.transforms.piece import Piece, require_array
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.step import Memory, Step
from petaudio.transforms.steps.base import DeviceStep, as_floats, floats, require_time_axis, time_axis_of

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(kw_only=True)
class Augmentation(Step):
    """The base of steps that change the values of `field` with some `probability`. Padding stays as it is."""

    field: str = "audio"
    probability: float = 1.0

    augments = True
    memory = Memory(row_copies=2)

    def __post_init__(self) -> None:
        require_probability("probability", self.probability)

    def bind(self, schema: Schema) -> None:
        self.reads = [self.field]
        self._axis = 0 if schema[self.field].time_axis == 0 else -1
        schema[self.field] = as_floats(schema[self.field])

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes]:
        return {self.field: shapes[self.field].with_dtype(FLOAT32)}

    def run(self, piece: Piece) -> None:
        values = self._read(piece)
        result = piece.allocate(self.field, values)
        result.copy_from(values)
        unpadded = result if result.valid is None else result.shortened(result.valid, self._axis)
        rows, draws = self._draw(piece, unpadded)
        if len(rows):
            self._change(unpadded if len(rows) == len(unpadded) else unpadded[rows], draws, piece, rows)

    def _read(self, piece: Piece) -> Arrays:
        return floats(piece, self.field)

    @property
    def _draw_count(self) -> int:
        """How many random numbers a change takes."""
        return 1

    def _draw(self, piece: Piece, values: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """Choose the rows to change, which are never empty, and give their random numbers as [count, rows]."""
        draws = piece.uniform(1 + self._draw_count)
        chosen = is_chosen(piece, draws[:, 0], self.probability, self.probability > 0)
        (rows,) = (chosen & (values.lengths > 0)).nonzero()
        return rows, draws.take(rows, axis=0).T[1:]

    def _change(self, values: Arrays, draws: np.ndarray, piece: Piece, rows: np.ndarray) -> None:
        """Change `values` in place, which are some `rows` of a piece."""
        raise NotImplementedError


@dataclass(kw_only=True)
class _Level(Augmentation):
    min_db: float
    max_db: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("min_db", self.min_db, "max_db", self.max_db)

    def _amplitudes(self, draws: np.ndarray) -> np.ndarray:
        return np.asarray(10 ** (between(draws, self.min_db, self.max_db) / 20))


@dataclass(kw_only=True)
class RandomGain(_Level):
    """Amplify a waveform by a gain that is drawn evenly from a range of decibels.

    Nothing is clipped, so samples may pass 1.

    Args:
        min_db: The least gain in dB, -10 by default.
        max_db: The greatest gain in dB, 10 by default.
        field: The waveform to change, "audio" by default.
        probability: The chance that a row is changed, from 0 to 1. By default every row is.

    Examples:
        >>> spec = petaudio.make_transform_spec(["asr", steps.RandomGain(min_db=-20, max_db=-20)])
        >>> np.allclose(spec.apply(audio, 16000)["audio"], audio / 10)
        True
    """

    min_db: float = -10.0
    max_db: float = 10.0

    def _change(self, values: Arrays, draws: np.ndarray, piece: Piece, rows: np.ndarray) -> None:
        from petaudio.audio.kernels.augmentation import amplify

        amplify(values.data, values.spans, self._amplitudes(draws[0]))


@dataclass(kw_only=True)
class WhiteNoise(_Level):
    """Add Gaussian noise to a waveform, at a level that is drawn evenly from a range of decibels.

    The level does not depend on the clip's own. For a signal-to-noise ratio, use `AddNoise`.

    Args:
        min_db: The noise's least RMS in dB of full scale, -90 by default.
        max_db: The noise's greatest RMS in dB of full scale, -46 by default.
        field: The waveform to change, "audio" by default.
        probability: The chance that a row is changed, from 0 to 1. By default every row is.

    Examples:
        >>> spec = petaudio.make_transform_spec(["asr", steps.WhiteNoise(min_db=-20, max_db=-20)])
        >>> round(float((spec.apply(audio, 16000)["audio"] - audio).std()), 2)
        0.1
    """

    min_db: float = -90.0
    max_db: float = -46.0

    @property
    def _draw_count(self) -> int:
        return 2

    def _change(self, values: Arrays, draws: np.ndarray, piece: Piece, rows: np.ndarray) -> None:
        from petaudio.audio.kernels.augmentation import add_white_noise
        from petaudio.audio.kernels.random import NOISE_PAIRS

        counters = whole_numbers(draws[1], 1 << 62)
        block = np.empty(2 * NOISE_PAIRS, np.float32)
        add_white_noise(values.data, values.spans, self._amplitudes(draws[0]), counters, block)


@dataclass(kw_only=True)
class SpecAugment(Augmentation, DeviceStep):
    """Mask random runs of bands and random runs of frames in features.

    Each mask's width is drawn evenly from 0 to its limit, and masks may overlap. Beside a recipe, give it the name
    of the recipe's features.

    Args:
        field: The features to change, "mel" by default.
        freq_masks: The number of runs of bands, 2 by default.
        freq_width: The most bands in one run, 15 by default.
        time_masks: The number of runs of frames, 2 by default.
        time_width: The most frames in one run if it is an int, or their share of the row's frames if it is a float. The
            default is 0.05.
        value: What the masked cells are set to, 0 by default.
        time_axis: -1 for [bands, frames], or 0 for [frames, bands]. By default it is the field's own: 0 after
            `KaldiFbank` or with `Pad(field, axis=0)`, and otherwise -1.
        probability: The chance that a row is changed, from 0 to 1. By default every row is.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.LogMel(), steps.SpecAugment(time_masks=0)])
        >>> masked_bands = (spec.apply(audio, 16000)["mel"] == 0).all(axis=1)
        >>> 0 < int(masked_bands.sum()) <= 30
        True
    """

    field: str = "mel"
    freq_masks: int = 2
    freq_width: int = 15
    time_masks: int = 2
    time_width: int | float = 0.05
    value: float = 0.0
    time_axis: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("freq_masks", "freq_width", "time_masks"):
            require_int(name, getattr(self, name), 0)
        if isinstance(self.time_width, numbers.Integral):
            require_int("time_width", self.time_width, 0)
        else:
            require_probability("time_width", self.time_width)
        require_number("value", self.value)
        require_time_axis(self.time_axis)

    def bind(self, schema: Schema) -> None:
        super().bind(schema)
        self._axis = time_axis_of(schema, self.field, self, self.time_axis)

    def _read(self, piece: Piece) -> Arrays:
        return floats(piece, self.field, _require_features, axes=2)

    @property
    def _draw_count(self) -> int:
        return 2 * (self.freq_masks + self.time_masks)

    def _change(self, values: Arrays, draws: np.ndarray, piece: Piece, rows: np.ndarray) -> None:
        band_axis = 1 if self._axis == 0 else -2
        runs = self._runs(values.along(band_axis), values.along(self._axis), draws)
        _mask(values, band_axis, runs[:, : self.freq_masks], self.value)
        _mask(values, self._axis, runs[:, self.freq_masks :], self.value)

    def runs_on_device(self, fields: Mapping[str, Field], on_device: Collection[str]) -> bool:
        if self.field not in on_device:
            return False
        return len(fields[self.field].shape or ()) == 2 and self._axis == fields[self.field].time_axis

    @property
    def device_argument_count(self) -> int:
        return self._draw_count

    def device_arguments(self, piece: Piece, fields: Mapping[str, Field]) -> tuple[Mapping[str, Shapes], np.ndarray]:
        values = self._read(piece)
        bands = (fields[self.field].shape or (0,))[0] or 0
        edges = np.zeros((len(values), self.device_argument_count))
        rows, draws = self._draw(piece, values)
        runs = self._runs(np.full(len(rows), bands), values.lengths[rows], draws)
        edges[rows] = runs.reshape(len(rows), self.device_argument_count)
        return {self.field: values}, edges

    def run_on_device(self, values: "Tensor", arguments: "Tensor", host_arguments: np.ndarray) -> dict[str, "Tensor"]:
        from petaudio.audio import tensors

        bands = tensors.covered(arguments[:, 1 : 1 + 2 * self.freq_masks], values.shape[1])
        frames = tensors.covered(arguments[:, 1 + 2 * self.freq_masks :], values.shape[2])
        return {self.field: values.masked_fill(bands[:, :, None] | frames[:, None, :], self.value)}

    def _runs(self, bands: np.ndarray, frames: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Give the starts and stops of each row's runs of bands, and then those of frames, as [rows, runs, 2]."""
        is_count = isinstance(self.time_width, numbers.Integral)
        time_widths = np.minimum(frames, self.time_width) if is_count else (self.time_width * frames).astype(np.int64)
        masks = [self.freq_masks, self.time_masks]
        sizes = np.repeat([bands, frames], masks, axis=0)
        widest = np.repeat([np.minimum(bands, self.freq_width), time_widths], masks, axis=0)
        widths = whole_numbers(draws[::2], widest + 1)
        starts = whole_numbers(draws[1::2], sizes - widths + 1)
        return np.array([starts, starts + widths]).T


def _mask(values: Arrays, axis: int, runs: np.ndarray, value: float) -> None:
    from petaudio.audio.kernels.augmentation import mask_runs

    gaps = np.array([_lines_in_step(leading, axis) for leading in values.leading])
    mask_runs(values.data, values.spans, runs.copy(), np.array(values.along(axis)), gaps, float(value))


def _lines_in_step(leading: tuple[int, ...], axis: int) -> int:
    """Count the lines of a row that one step on an axis passes. A step on the last axis stays within its line."""
    axis %= len(leading) + 1
    return 0 if axis == len(leading) else math.prod(leading[axis + 1 :])


def _require_features(field: str, value: Any) -> None:
    if require_array(field, value).ndim < 2:
        raise TransformError(
            f"{field!r} has one axis, and SpecAugment takes [bands, frames]; give it features as its field"
        )
