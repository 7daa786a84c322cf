"""The step that cuts a row's recordings at the same place."""

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.errors import AudioError
from petaudio.transforms.fields import Field, Fields
from petaudio.transforms.piece import Piece
from petaudio.transforms.steps.arguments import floats, leading_axes
from petaudio.transforms.steps.base import BuiltinStep, Known


@dataclass(frozen=True)
class CropTogether(BuiltinStep):
    """Trim `fields` to the shortest, crop or pad them alike to any `samples`, and write their `lengths`.

    A row fails if they differ by more than `tolerance_seconds`, since they are then unlikely to be aligned.
    """

    fields: tuple[str, ...]
    sample_rate: int
    _: KW_ONLY
    samples: int | None
    random: bool
    tolerance_seconds: float

    def needs(self) -> Collection[str]:
        return self.fields

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        cut = {name: Field(np.float32, (*leading_axes(fields, name), self.samples)) for name in self.fields}
        return cut | {"lengths": Field(np.int64, ())}

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        found = {name: each for name in self.fields if isinstance(each := known.get(name), Shapes)}
        return {
            name: each.with_lengths(0 * each.lengths + (self.samples or each.lengths)) for name, each in found.items()
        }

    def run(self, piece: Piece) -> None:
        lengths = np.array([floats(piece, name).lengths for name in self.fields])
        if len(apart := np.flatnonzero(np.ptp(lengths, axis=0) > self.tolerance_seconds * self.sample_rate)):
            piece.fail({row: self._disagreement(lengths[:, row]) for row in apart.tolist()})
            lengths = np.delete(lengths, apart, axis=1)
        shortest, starts = lengths.min(axis=0), np.zeros(lengths.shape[1], np.int64)
        kept = np.minimum(shortest, self.samples or shortest)
        for row in np.flatnonzero(shortest > kept).tolist() if self.random else ():
            starts[row] = piece.generator(row).integers(shortest[row] - kept[row] + 1)
        for name in self.fields:
            audio = floats(piece, name)
            result = piece.allocate(name, audio.with_lengths(0 * kept + (self.samples or kept)))
            piece.compute(_copy, result, audio, starts, shortest)
        piece.columns["lengths"] = kept

    def _disagreement(self, lengths: np.ndarray) -> AudioError:
        each = " and ".join(
            f"{name} {length / self.sample_rate:,.3f} s" for name, length in zip(self.fields, lengths, strict=True)
        )
        return AudioError(f"its recordings disagree in length, with {each}; align them, or raise tolerance_seconds")


def _copy(result: Arrays, audio: Arrays, starts: np.ndarray, lengths: np.ndarray) -> None:
    trimmed = Arrays(audio, audio.data, audio.spans.copy())
    trimmed.lengths[:] = lengths
    result.copy_from(trimmed, starts)
