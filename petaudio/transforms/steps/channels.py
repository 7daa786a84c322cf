"""The steps that finish `LoadAudio`'s work where all channels have to be decoded first."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import Shapes
from petaudio.errors import AudioError
from petaudio.transforms.fields import Field, Fields
from petaudio.transforms.piece import Piece
from petaudio.transforms.steps.arguments import floats
from petaudio.transforms.steps.base import BuiltinStep, Known
from petaudio.transforms.work import for_each


@dataclass(frozen=True)
class ChooseChannels(BuiltinStep):
    """Take from `field` the channel whose number is in `column`; or with none, make it stereo."""

    field: str
    column: str | None

    title = "LoadAudio"

    def needs(self) -> Collection[str]:
        return (self.field, *filter(None, [self.column]))

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return {self.field: Field(np.float32, (None,) if self.column else (2, None))}

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        if not isinstance(audio := known.get(self.field), Shapes):
            return {}
        leading, height = ((), 1) if self.column else ((2,), 2)
        return {
            self.field: Shapes([leading] * len(audio.lengths), 0 * audio.lengths + height, audio.lengths, audio.rates)
        }

    def run(self, piece: Piece) -> None:
        numbers = piece.values(self.column) if self.column else [0] * len(piece)
        chosen = piece.each(self._chosen, floats(piece, self.field).heights.tolist(), numbers)
        audio = floats(piece, self.field)
        result = piece.allocate(self.field, self.output_shapes({self.field: audio})[self.field])
        piece.compute(functools.partial(for_each, _copy), result, audio, chosen)

    def _chosen(self, channels: int, number: Any) -> int | slice:
        if not self.column:
            if channels > 2:
                raise AudioError(f"it has {channels} channels, which have no one way to stereo; set channels='keep'")
            return slice(None)
        if number is None or isinstance(number, str) or number not in range(channels):
            raise AudioError(f"{self.column} is {number}, and its {channels} channel(s) count from 0; correct it")
        return int(number)


def _copy(result: np.ndarray, audio: np.ndarray, chosen: int | slice) -> None:
    result[...] = audio[chosen]
