"""The step that normalises waveforms and features."""

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from petaudio.audio.arrays import FLOAT32, Arrays, Shapes
from petaudio.base.checks import require_choice, require_positive
from petaudio.errors import OptionError
from petaudio.transforms.piece import Piece, require_array
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.step import Memory
from petaudio.transforms.steps.base import DeviceStep, as_floats, floats, require_time_axis, time_axis_of

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class Normalize(DeviceStep):
    """Scale a waveform or features, by the row's own statistics or by those of a corpus.

    The field keeps its shape, and becomes float32. Padding does not count, and stays as it is.

    Args:
        name: Another way to give `field`, as in `Normalize("mel")`. None by default.
        field: The array to change, "audio" by default.
        method: "standard", the default, gives `(x - mean) / sqrt(variance + epsilon)` over the whole row. "per_band"
            does so for each band or channel over time. "peak" divides by the largest magnitude, or by `epsilon` if that
            is larger.
        epsilon: The small number that keeps silence from being divided by 0. The default is 1e-7.
        mean: A corpus's mean, as one number or one for each band, such as `petaudio.feature_statistics` gives. With
            this or `std`, the result is `(x - mean) / std`, and `method` cannot be set. None by default.
        std: A corpus's standard deviation, in the same form. A band whose deviation is 0 is divided by 1. None by
            default.
        time_axis: -1 for [bands, frames], or 0 for [frames, bands]. By default it is the field's own: 0 after
            `KaldiFbank` or with `Pad(field, axis=0)`, and otherwise -1.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.Normalize(method="peak")])
        >>> round(float(abs(spec.apply(0.1 * audio, 16000)["audio"]).max()), 3)
        1.0
    """

    name: InitVar[str | None] = None
    _: KW_ONLY
    field: str = "audio"
    method: str = "standard"
    epsilon: float = 1e-7
    mean: Any = None
    std: Any = None
    time_axis: int | None = None

    def __post_init__(self, name: str | None) -> None:
        self.field = name or self.field
        require_choice("method", self.method, ("standard", "per_band", "peak"))
        require_positive("epsilon", self.epsilon)
        require_time_axis(self.time_axis)
        if self.mean is None and self.std is None:
            return
        if self.method != "standard":
            raise OptionError(
                f"mean and std take the place of the row's own, so method={self.method!r} cannot be set; leave it out"
            )
        try:
            given = (
                np.asarray(0 if self.mean is None else self.mean, float),
                np.asarray(1 if self.std is None else self.std, float),
            )
            mean, std = map(np.ravel, np.broadcast_arrays(*given))
        except (TypeError, ValueError) as error:
            raise OptionError(
                f"mean and std must be numbers, or as many of each as there are bands ({error})"
            ) from None
        if not (mean.size and np.isfinite(mean).all() and np.isfinite(std).all() and (std >= 0).all()):
            raise OptionError("mean and std must be finite, and std not negative")
        self.mean = tuple(mean.tolist())
        self.std = tuple(np.where(std, std, 1).tolist())  # A band that never varies.

    def bind(self, schema: Schema) -> None:
        self.reads = [self.field]
        field = schema[self.field]
        is_by_band = self.method == "per_band" or len(self.mean or ()) > 1
        if is_by_band or field.time_axis is not None:
            self._axis = time_axis_of(schema, self.field, self, self.time_axis)
        else:
            self._axis = 0 if self.time_axis is None else self.time_axis
        self._is_over_first_axis = self.method == "per_band" and self._axis == 0
        self.memory = Memory(row_copies=2 if self._is_over_first_axis else 0)
        if field.shape:
            bands: Any = field.shape[1:] if self._axis == 0 else field.shape[:-1]
            if None not in bands:
                self._require_bands(int(np.prod(bands)))
        schema[self.field] = as_floats(field)

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes]:
        return {self.field: shapes[self.field].with_dtype(FLOAT32)}

    def run(self, piece: Piece) -> None:
        values = floats(piece, self.field, require_array)
        if self.mean:
            for bands in set((values.lengths if self._axis == 0 else values.heights).tolist()):
                self._require_bands(bands)
        result = piece.allocate(self.field, values)
        if values.valid is not None:
            result.copy_from(values)
            values = result = result.shortened(values.valid, self._axis)
        self._fill(values, result)

    def runs_on_device(self, fields: Mapping[str, Field], on_device: Collection[str]) -> bool:
        return self.field in on_device and self._axis == fields[self.field].time_axis

    def device_arguments(self, piece: Piece, fields: Mapping[str, Field]) -> tuple[Mapping[str, Shapes], np.ndarray]:
        return {self.field: piece.arrays(self.field)}, np.empty((len(piece), 0))

    def run_on_device(self, values: "Tensor", arguments: "Tensor", host_arguments: np.ndarray) -> dict[str, "Tensor"]:
        from petaudio.audio import tensors

        if not self.mean:
            return {self.field: tensors.normalize(values, arguments[:, 0], self.method, self.epsilon)}
        mean, std = (tensors.constant(each, values.device)[:, None] for each in (self.mean, self.std))
        return {self.field: (values - mean) / std}

    def _require_bands(self, bands: int) -> None:
        if self.mean and len(self.mean) not in (1, bands):
            raise OptionError(
                f"Normalize has {len(self.mean)} means, and {self.field!r} has {bands} bands; take them from "
                "feature_statistics with the same steps, or set time_axis"
            )

    def _fill(self, values: Arrays, result: Arrays) -> None:
        from petaudio.audio.kernels.levels import scale_to_peak, shift_and_scale, standardize

        arrays = (values.data, values.spans, result.data, result.spans)
        if self.mean:
            by_line = self._axis != 0 or len(self.mean) == 1
            shift_and_scale(*arrays, np.array(self.mean, np.float32), np.array(self.std, np.float32), by_line)
        elif self.method == "peak":
            scale_to_peak(*arrays, float(self.epsilon))
        elif self._is_over_first_axis:
            for row, place in zip(values.rows(), result.rows(), strict=True):
                self._over_first_axis(row, place)
        else:
            standardize(*arrays, self.method == "per_band", float(self.epsilon))

    def _over_first_axis(self, values: np.ndarray, result: np.ndarray) -> None:
        if len(values):
            np.subtract(values, values.mean(axis=0, dtype=float).astype(np.float32), out=result)
            result /= np.sqrt(np.square(result).mean(axis=0, dtype=float) + self.epsilon).astype(np.float32)
