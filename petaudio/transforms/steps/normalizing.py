"""The step that normalises waveforms and features."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.base.checks import require_choice, require_positive
from petaudio.errors import OptionError
from petaudio.transforms.fields import Field, Fields
from petaudio.transforms.piece import Piece
from petaudio.transforms.steps.arguments import floats, require_sequence, require_time_axis, same_lengths, same_shape
from petaudio.transforms.steps.base import BuiltinStep, Known
from petaudio.transforms.work import for_each

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Normalize(BuiltinStep):
    """Scale a waveform or features, by the row's own statistics or by those of a corpus.

    The field keeps its shape, and becomes float32. A batch's padding is added afterwards, so it does not count.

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
        time_axis: -1 for [bands, frames], or 0 for [frames, bands]. By default it is 0 after `KaldiFbank`, and
            otherwise -1, so give 0 for Kaldi's features that were stored.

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
        object.__setattr__(self, "field", name or self.field)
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
        object.__setattr__(self, "mean", tuple(mean.tolist()))
        object.__setattr__(self, "std", tuple(np.where(std, std, 1).tolist()))  # A band that never varies.

    @property
    def needs_time_axis(self) -> bool:
        return self.method == "per_band" or len(self.mean or ()) > 1

    @property
    def copies_rows(self) -> bool:  # type: ignore[override]
        return self.method == "per_band" and self.time_axis == 0

    def needs(self) -> Collection[str]:
        return (self.field,)

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        shape = fields[self.field].shape if self.field in fields else None
        if shape and None not in (bands := shape[1:] if self.time_axis == 0 else shape[:-1]):
            self._require_bands(int(np.prod(bands)))  # type: ignore[arg-type]
        return same_shape(fields, self.field)

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        return same_lengths(known, self.field)

    def run(self, piece: Piece) -> None:
        values = floats(piece, self.field, require_sequence)
        for bands in set((values.lengths if self.time_axis == 0 else values.heights).tolist()) if self.mean else ():
            self._require_bands(bands)
        piece.compute(self._fill, values, piece.allocate(self.field, values))

    def runs_on_device(self, fields: Fields, on_device: Collection[str]) -> bool:
        return self.field in on_device and self.time_axis != 0

    def device_arguments(self, piece: Piece, fields: Fields) -> tuple[Mapping[str, Shapes], np.ndarray]:
        return {self.field: floats(piece, self.field, require_sequence)}, np.empty((len(piece), 0))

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

    @functools.cached_property
    def _statistics(self) -> tuple[np.ndarray, np.ndarray, bool]:
        return np.array(self.mean, np.float32), np.array(self.std, np.float32), self.time_axis != 0 or not self.mean[1:]

    def _fill(self, values: Arrays, result: Arrays) -> Mapping[int, Exception] | None:
        from petaudio.audio.kernels.levels import scale_to_peak, shift_and_scale, standardize

        arrays, epsilon = (values.data, values.spans, result.data, result.spans), float(self.epsilon)
        if self.mean:
            shift_and_scale(*arrays, *self._statistics)
        elif self.method == "peak":
            scale_to_peak(*arrays, epsilon)
        elif self.copies_rows:
            return for_each(self._over_first_axis, values, result)
        else:
            standardize(*arrays, self.method == "per_band", epsilon)
        return None

    def _over_first_axis(self, values: np.ndarray, result: np.ndarray) -> None:
        if len(values):
            np.subtract(values, values.mean(axis=0, dtype=float).astype(np.float32), out=result)
            result /= np.sqrt(np.square(result).mean(axis=0, dtype=float) + self.epsilon).astype(np.float32)
