"""Random changes for training that leave a field's times as they are."""

import numbers
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from petaudio.audio.arrays import FLOAT32, Arrays, Shapes
from petaudio.base.checks import require_int, require_number, require_probability, require_range
from petaudio.errors import TransformError
from petaudio.transforms.piece import Piece, require_array
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.step import Memory, Step
from petaudio.transforms.steps.base import DeviceStep, as_floats, floats, require_time_axis, time_axis_of

if TYPE_CHECKING:
    from torch import Tensor


def chosen_rows(piece: Piece, probability: float, lengths: np.ndarray, when_largest: bool) -> list[int]:
    """Draw the rows to change. An empty row draws too, and is never chosen.

    Where a piece is being measured, `when_largest` says whether a changed row takes the most memory.
    """
    if piece.draws.largest:
        drawn = [when_largest] * len(piece)
    else:
        drawn = [piece.generator(row).random() < probability for row in range(len(piece))]
    return [row for row, length in enumerate(lengths.tolist()) if drawn[row] and length]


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
        rows = unpadded.rows()
        rates = self._rates(values)
        for row in self._chosen(piece, unpadded):
            self._change(rows[row], piece.generator(row), rates[row])

    def _read(self, piece: Piece) -> Arrays:
        return floats(piece, self.field)

    def _rates(self, values: Arrays) -> list[int]:
        return [0] * len(values)

    def _chosen(self, piece: Piece, values: Arrays) -> list[int]:
        return chosen_rows(piece, self.probability, values.lengths, self.probability > 0)

    def _change(self, values: np.ndarray, random: np.random.Generator, rate: int) -> None:
        """Change one row in place."""
        raise NotImplementedError


@dataclass(kw_only=True)
class _Level(Augmentation):
    min_db: float
    max_db: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("min_db", self.min_db, "max_db", self.max_db)

    def _amplitude(self, random: np.random.Generator) -> np.float32:
        return np.float32(10 ** (random.uniform(self.min_db, self.max_db) / 20))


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

    def _change(self, values: np.ndarray, random: np.random.Generator, rate: int) -> None:
        values *= self._amplitude(random)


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

    def _change(self, values: np.ndarray, random: np.random.Generator, rate: int) -> None:
        amplitude = self._amplitude(random)
        noise = random.standard_normal(values.shape, np.float32)
        noise *= amplitude
        values += noise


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

    def _change(self, values: np.ndarray, random: np.random.Generator, rate: int) -> None:
        values = values.T if self._axis == 0 else values
        runs = self._runs(values.shape[-2], values.shape[-1], random)
        for run in runs[: self.freq_masks]:
            values[..., run, :] = self.value
        for run in runs[self.freq_masks :]:
            values[..., run] = self.value

    def runs_on_device(self, fields: Mapping[str, Field], on_device: Collection[str]) -> bool:
        if self.field not in on_device:
            return False
        return len(fields[self.field].shape or ()) == 2 and self._axis == fields[self.field].time_axis

    @property
    def device_argument_count(self) -> int:
        return 2 * (self.freq_masks + self.time_masks)

    def device_arguments(self, piece: Piece, fields: Mapping[str, Field]) -> tuple[Mapping[str, Shapes], np.ndarray]:
        values = self._read(piece)
        bands = (fields[self.field].shape or (0,))[0] or 0
        edges = np.zeros((len(values), self.device_argument_count))
        for row in self._chosen(piece, values):
            runs = self._runs(bands, int(values.lengths[row]), piece.generator(row))
            edges[row] = [edge for run in runs for edge in (run.start, run.stop)]
        return {self.field: values}, edges

    def run_on_device(self, values: "Tensor", arguments: "Tensor", host_arguments: np.ndarray) -> dict[str, "Tensor"]:
        from petaudio.audio import tensors

        bands = tensors.covered(arguments[:, 1 : 1 + 2 * self.freq_masks], values.shape[1])
        frames = tensors.covered(arguments[:, 1 + 2 * self.freq_masks :], values.shape[2])
        return {self.field: values.masked_fill(bands[:, :, None] | frames[:, None, :], self.value)}

    def _runs(self, bands: int, frames: int, random: np.random.Generator) -> list[slice]:
        """Draw the runs of bands, and then those of frames."""
        time_width = int(self.time_width * (1 if isinstance(self.time_width, numbers.Integral) else frames))
        sizes = [(bands, self.freq_width)] * self.freq_masks + [(frames, time_width)] * self.time_masks
        return [_run(size, widest, random) for size, widest in sizes]


def _require_features(field: str, value: Any) -> None:
    if require_array(field, value).ndim < 2:
        raise TransformError(
            f"{field!r} has one axis, and SpecAugment takes [bands, frames]; give it features as its field"
        )


def _run(size: int, widest: int, random: np.random.Generator) -> slice:
    width = int(random.integers(min(widest, size) + 1))
    start = int(random.integers(size - width + 1))
    return slice(start, start + width)
